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
from tflogreg.solvers.ordinal.forms import Forms, to_gaps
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
        locations, gaps = block.scores(theta)[:, 0], theta[0, self.design.gaps]
        interval = Interval.of_classes(block.labels, locations, gaps)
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
                kept[block.index] = Forms.of_springs(block.labels, count, found)
            pulls = weights * found.by_location
            by_class = (
                np.bincount(block.labels, v, count) for v in (pulls, weights * found.by_upper)
            )
            by_gap = to_gaps(*by_class)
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

    def hessians(self, block: Block, point: Point) -> Forms:
        """The Hessian of each row's loss, times that row's weight."""
        if point.hessians:
            return point.hessians[block.index].scaled(block.weights)
        found = self._intervals(block, point.theta, 2)
        return Forms.of_springs(block.labels, self.family.num_classes, found).scaled(block.weights)

    def extrapolated(self, before: np.ndarray, last: np.ndarray, share: float) -> np.ndarray:
        ahead = super().extrapolated(before, last, share)
        return ahead if self._is_ordered(ahead) else last
