"""The objective of a design, a family and a penalty, as a function of the parameters."""

from typing import Any, NamedTuple

import numpy as np

from tflogreg.families import Family
from tflogreg.families.terms import Terms
from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.factors import FeaturePenalties
from tflogreg.solvers.solution import Penalty

_MAX_FACTOR = 1e300  # Any stronger penalty leaves the same weight of 0.


class Point(NamedTuple):
    """Parameters, the objective there, and the gradient of all of it but the L1 term.

    `hessians` holds what the pass kept for making the Hessian, such as the rows' own by block.
    """

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    hessians: Any = None


class Objective:
    """The weighted mean loss plus the penalty, in the design's units.

    Parameters have the shape `(groups, size)`. Each group is a problem of its own, which gets its
    own steps: a separable family has one for each score, and any other family has one in all.

    Attributes:
        l1: The factor of each parameter's absolute value, for one group.
        ridge: The curvature that the L2 penalty gives each parameter of one group.
        has_kinks: Whether the curvature jumps, as it does under L1 or a hinge.
        is_narrow: Whether the passes run in float32.
        keeps_hessians: Whether points keep the rows' Hessians, which Newton's method needs next.
    """

    is_convex = True

    def __init__(
        self,
        design: Design,
        family: Family,
        penalty: Penalty,
        by_feature: FeaturePenalties | None = None,
    ) -> None:
        self.design, self.family, self.penalty = design, family, penalty
        self.by_feature = by_feature = by_feature or FeaturePenalties(design)
        self.num_scores = family.num_scores
        groups = self.num_scores if family.separable else 1
        self.shape = groups, self.num_scores // groups * design.width
        self.has_l1 = bool(penalty.l1 or penalty.bias_l1)
        self.has_kinks = self.has_l1 or family.has_margin
        self.is_narrow, self.keeps_hessians = design.product_dtype == np.float32, False

        def factors(kernel: float, bias: float, sizes: np.ndarray) -> np.ndarray:
            by_score = np.full((self.num_scores // groups, design.width), bias, np.float64)
            by_score[:, : design.num_features] = kernel and np.minimum(kernel * sizes, _MAX_FACTOR)
            return by_score.ravel()

        self.l1 = factors(penalty.l1, penalty.bias_l1, by_feature.absolute)
        self.ridge = factors(2.0 * penalty.l2, 2.0 * penalty.bias_l2, by_feature.squared)

    @property
    def in_float64(self) -> Objective:
        """The same objective, on `Design.in_float64`."""
        if not self.is_narrow:
            return self
        return Objective(self.design.in_float64, self.family, self.penalty, self.by_feature)

    def by_score(self, theta: np.ndarray) -> np.ndarray:
        """Parameters with a row for each score."""
        return theta.reshape(self.num_scores, self.design.width)

    def origin(self) -> np.ndarray:
        """The parameters of a fit that has learnt nothing yet."""
        return np.zeros(self.shape)

    def times(self, block: Block, theta: np.ndarray) -> np.ndarray:
        """The part of each row's scores that is linear in the parameters."""
        return block.times(self.by_score(theta))

    def terms(self, block: Block, theta: np.ndarray, order: int) -> Terms:
        """Each row's loss and its derivatives by the scores, without the row's weight."""
        return self.family.terms(block.labels, block.scores(self.by_score(theta)), order)

    def at(self, theta: np.ndarray) -> Point:
        """The value and the gradient, from one pass over the rows."""
        keeps = self.keeps_hessians and (self.design.is_local or self.design.chunks)
        kept: dict[int, Any] | None = {} if keeps else None

        def sums(block: Block) -> tuple[float, np.ndarray]:
            values, gradients, hessians = self.terms(block, theta, 1 if kept is None else 2)
            if kept is not None:
                kept[block.index] = hessians
            return block.weights @ values, block.sums(block.weighted(gradients))

        theta = theta.reshape(self.shape)
        loss, gradient = self.design.mean(sums, self.num_scores)
        gradient = gradient.reshape(self.shape) + self.ridge * theta
        return Point(theta, float(loss) + self._penalty(theta), gradient, kept)

    def value(self, theta: np.ndarray) -> float:
        """The value alone, which takes half the work."""
        (loss,) = self.design.mean(
            lambda block: [block.weights @ self.terms(block, theta, 0).value], self.num_scores
        )
        return float(loss) + self._penalty(theta.reshape(self.shape))

    def hessians(self, block: Block, point: Point) -> Any:
        """The Hessian of each row's loss by its scores."""
        if point.hessians is not None:
            return point.hessians[block.index]
        return self.terms(block, point.theta, 2).curvature

    def magnitude(self, value: float) -> float:
        """What gaps are relative to. With an unpenalised feature the objective may tend to 0."""
        is_bounded = self.penalty.on_kernel and not self.by_feature.free.size
        return max(value, 1e-100 if is_bounded else 1e-3)

    def steepest(self, point: Point) -> np.ndarray:
        """The smallest subgradient, which is 0 exactly at an optimum."""
        if not self.has_l1:
            return point.gradient
        return smallest_subgradient(point.theta, point.gradient, self.l1)

    def extrapolated(self, before: np.ndarray, last: np.ndarray, share: float) -> np.ndarray:
        """`last`, plus a share of the move that led to it. Under L1 a weight stops at zero."""
        ahead = last + share * (last - before)
        return np.where((ahead * last > 0) | (self.l1 == 0), ahead, 0.0)

    def centered(self, theta: np.ndarray) -> np.ndarray:
        """`theta` with the least penalty that a common shift of the class scores allows.

        Without L1, the scores then sum to zero.
        """
        if not self.family.shift_invariant:
            return theta
        by_score, k = self.by_score(theta), self.num_scores
        shift = by_score.sum(0) / k
        if self.has_l1:
            # Between two of a feature's weights its penalty is a parabola. The best shift is the
            # median of the weights and of those parabolas' lowest points (Li and Osher, 2009).
            used = np.flatnonzero(by_score.any(0))
            reach = np.arange(k, -k - 1, -2)[:, None] * self.l1[used] / (k * self.ridge[used])
            lowest = shift[used] + np.where(np.isnan(reach), 0.0, reach)
            shift[used] = np.partition(np.vstack([by_score[:, used], lowest]), k, axis=0)[k]
        return (by_score - shift).reshape(self.shape)

    def recentered(self, point: Point) -> Point:
        """The point at `centered` parameters. The loss is the same, so this takes no pass."""
        if not self.family.shift_invariant:
            return point
        theta = self.centered(point.theta)
        value = point.value + self._penalty(theta) - self._penalty(point.theta)
        gradient = point.gradient + self.ridge * (theta - point.theta)
        return Point(theta, value, gradient, point.hessians)

    def _penalty(self, theta: np.ndarray) -> float:
        ridge = 0.5 * float(np.vdot(self.ridge * theta, theta))
        return ridge + float((np.abs(theta) @ self.l1).sum()) if self.has_l1 else ridge


def smallest_subgradient(theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """That of a smooth function with this gradient, plus `Σ l1·|theta|`."""
    at_zero = np.minimum(np.maximum(-gradient, -l1), l1)
    return gradient + np.where(theta, np.copysign(l1, theta), at_zero)
