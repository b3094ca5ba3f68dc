"""The objective of an ordinal model."""

import math
from typing import Any

import numpy as np

from tflogreg.families import Ordinal, Terms, TwoClass
from tflogreg.families.ordinal import Interval, IntervalTerms
from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.factors import FeaturePenalties
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.ordinal.design import ThresholdDesign
from tflogreg.solvers.solution import Penalty


class OrdinalObjective(Objective):
    """An objective with one score a row, its location. It is infinite unless every gap is positive.

    A row's loss depends on two thresholds alone, so a pass takes no longer with more classes.
    """

    design: ThresholdDesign
    family: Ordinal

    def __init__(
        self,
        design: ThresholdDesign,
        family: Ordinal,
        penalty: Penalty,
        by_feature: FeaturePenalties | None = None,
    ) -> None:
        super().__init__(design, TwoClass(family.link), penalty, by_feature)
        self.family = family

    def origin(self) -> np.ndarray:
        """Weights of 0, and thresholds that give each class its share of the rows."""
        design, count = self.design, self.family.num_classes

        def sums(block: Block) -> list[Any]:
            offset = 0.0 if block.offset is None else block.weights @ block.offset
            return [np.bincount(block.labels, block.weights, count), offset]

        shares, offset = design.mean(sums)
        theta, thresholds = np.zeros(self.shape), self.family.thresholds_for(shares)
        theta[0, design.gaps] = np.maximum(np.diff(thresholds), shares[1:-1])
        theta[0, -1] = -thresholds[0] - offset
        return theta

    def times(self, block: Block, theta: np.ndarray) -> np.ndarray:
        """How far each of the family's scores is above the row's location, without the offset."""
        scores = self.family.scores(block.times(theta)[:, 0], self.design.rises(theta))
        return scores - scores[:, :1]

    def terms(self, block: Block, theta: np.ndarray, order: int) -> Terms:
        scores = self.family.scores(block.scores(theta)[:, 0], self.design.rises(theta))
        return self.family.terms(block.labels, scores, order)

    def _intervals(self, block: Block, theta: np.ndarray, order: int) -> IntervalTerms:
        y, rises, locations = block.labels, self.design.rises(theta), block.scores(theta)[:, 0]
        gaps = np.concatenate([[0.0], theta[0, self.design.gaps], [0.0]]).take(y)
        ends = np.concatenate([[0.0], rises, rises[-1:]])
        lower, upper = ends.take(y) - locations, ends[1:].take(y) - locations
        interval = Interval(lower, upper, gaps, y == 0, y == len(rises))
        return self.family.interval_terms(interval, order)

    def _is_ordered(self, theta: np.ndarray) -> bool:
        return bool((theta[0, self.design.gaps] > 0).all())

    def at(self, theta: np.ndarray) -> Point:
        design, theta, count = self.design, theta.reshape(self.shape), self.family.num_classes
        if not self._is_ordered(theta):
            return Point(theta, math.inf, theta * math.nan)
        keeps = self.keeps_hessians and (design.is_local or design.chunks)
        kept: dict[int, Any] | None = {} if keeps else None

        def sums(block: Block) -> list[Any]:
            found, weights = self._intervals(block, theta, 2 if keeps else 1), block.weights
            if kept is not None:
                kept[block.index] = found[4:]
            pulls = weights * found.by_location
            # A gap moves its own class's upper end, and both ends of every later class.
            by_gap = np.bincount(block.labels, weights * found.by_upper, count)[1:-1]
            by_gap = by_gap - _of_later_classes(np.bincount(block.labels, pulls, count))
            return [weights @ found.value, block.sums(pulls[:, None])[0], by_gap]

        loss, by_column, by_gap = design.mean(sums)
        gradient = np.concatenate([by_column[:-1], by_gap, by_column[-1:]]) + self.ridge * theta
        return Point(theta, float(loss) + self._penalty(theta), gradient, kept)

    def value(self, theta: np.ndarray) -> float:
        theta = theta.reshape(self.shape)
        if not self._is_ordered(theta):
            return math.inf
        (loss,) = self.design.mean(lambda b: [b.weights @ self._intervals(b, theta, 0).value])
        return float(loss) + self._penalty(theta)

    def hessians(self, block: Block, point: Point) -> list[np.ndarray]:
        """The weighted springs of each row, as in `IntervalTerms`."""
        kept = point.hessians
        springs = kept[block.index] if kept else self._intervals(block, point.theta, 2)[4:]
        return [block.weights * spring for spring in springs]

    def extrapolated(self, before: np.ndarray, last: np.ndarray, share: float) -> np.ndarray:
        ahead = super().extrapolated(before, last, share)
        return ahead if self._is_ordered(ahead) else last


def _of_later_classes(by_class: np.ndarray) -> np.ndarray:
    """For each gap, the sum over the classes that lie wholly above it."""
    return by_class[:1:-1].cumsum(0)[::-1]
