"""The cumulative-link family, for classes that have an order (McCullagh, 1980)."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tflogreg.families import arguments, hessians
from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.base import Family
from tflogreg.families.binary import Link
from tflogreg.families.terms import Terms

MAX_ORDERED_CLASSES = 1000
"""The solver holds a matrix with an entry for each pair of thresholds."""

# This acts as an infinite rise in a loss, which the converter to ONNX would turn into NaN.
_ENDLESS = 1000.0


class Interval(NamedTuple):
    """What lies between two thresholds, as seen from a row's location.

    The first class has no lower end, and the last no upper one. Such an end repeats the other.
    """

    lower: Array
    upper: Array
    gap: Array
    """`upper - lower`, taken from the thresholds, since a far location rounds it away."""
    is_first: Array
    is_last: Array

    @classmethod
    def of_classes(cls, labels: np.ndarray, locations: np.ndarray, gaps: np.ndarray) -> Interval:
        """Those of the labelled classes, for thresholds that start at 0 and have these gaps."""
        widths = np.concatenate([[0.0], gaps, [0.0]])
        ends = np.concatenate([[0.0], widths.cumsum()])
        lower, upper = ends.take(labels) - locations, ends[1:].take(labels) - locations
        return cls(lower, upper, widths.take(labels), labels == 0, labels == len(gaps) + 1)


class IntervalTerms(NamedTuple):
    """Minus the log-probability of an interval, and its derivatives.

    The Hessian is that of three springs, which join the location and the two thresholds.
    """

    value: Array
    by_location: Array = None
    by_lower: Array = None
    by_upper: Array = None
    lower_spring: Array = None
    upper_spring: Array = None
    gap_spring: Array = None


@dataclass(frozen=True)
class Ordinal(Family):
    """`P(y ≤ k) = F(θₖ - η)`, where `F` is the probability that the link `cumulative` gives.

    A row's scores are its location `η`, and then the rising thresholds `θ`, which all rows share.

    >>> from tflogreg.families import Logit
    >>> Ordinal(Logit(), 3).probabilities(np.array([[0.0, -1.0, 1.0]])).round(4)
    array([[0.2689, 0.4621, 0.2689]])
    """

    cumulative: Link
    num_classes: int

    has_thresholds: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.whole_number("num_classes", self.num_classes, 2, MAX_ORDERED_CLASSES)
        if not isinstance(self.cumulative, Link):
            raise TypeError(
                f"`cumulative` must be a link, such as `Logit()`. Received: {self.cumulative!r}"
            )

    @property
    def convex(self) -> bool:
        return _has_log_concave_density(self.cumulative)

    @property
    def link(self) -> Link:
        return self.cumulative

    @property
    def is_likelihood(self) -> bool:
        return True

    @staticmethod
    def scores(locations: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The scores of the rows that have these locations."""
        scores = np.empty((len(locations), len(thresholds) + 1), locations.dtype, "F")
        scores[:, 0], scores[:, 1:] = locations, thresholds
        return scores

    def thresholds_for(self, counts: np.ndarray) -> np.ndarray:
        """Thresholds that give the classes about these shares, at a location of 0."""
        below, above = np.cumsum(counts)[:-1], np.cumsum(counts[::-1])[-2::-1]
        return np.interp(np.log(below) - np.log(above), *_log_odds(self.cumulative))

    @quiet
    def terms(self, labels: Array, scores: Array, order: int = 2) -> Terms:
        xp, last = namespace(scores), self.num_classes - 1
        places = xp.marks(labels, self.num_classes)
        is_first, is_last = places[..., :1], places[..., last:]
        ends = xp.pick(scores, xp.maximum(labels, 1)), xp.pick(scores, xp.minimum(labels + 1, last))
        found = self._between(is_first, is_last, scores[..., :1], *ends, order)
        if order == 0:
            return Terms(found.value[..., 0])
        is_lower, is_upper = places[..., 1:], places[..., :last]
        by_threshold = xp.where(is_lower, found.by_lower, xp.where(is_upper, found.by_upper, 0.0))
        curvature = hessians.Springs(is_lower, is_upper, *found[4:]) if order == 2 else None
        return Terms(found.value[..., 0], xp.concat([found.by_location, by_threshold]), curvature)

    @quiet
    def log_probabilities(self, scores: Array) -> Array:
        xp, last = namespace(scores), self.num_classes - 1
        lower = xp.concat([scores[..., 1:2], scores[..., 1:]])
        upper = xp.concat([scores[..., 1:], scores[..., last:]])
        one, zeros = xp.zeros_like(scores[..., :1]) + 1.0, xp.zeros_like(scores[..., 1:])
        is_first, is_last = xp.concat([one, zeros]) > 0.0, xp.concat([zeros, one]) > 0.0
        return -self._between(is_first, is_last, scores[..., :1], lower, upper, 0).value

    def decision_values(self, scores: Array) -> Array:
        return self.log_probabilities(scores)

    def _between(
        self, is_first: Array, is_last: Array, at: Array, lower: Array, upper: Array, order: int
    ) -> IntervalTerms:
        def formula(at: Array, lower: Array, upper: Array) -> Sequence[Array]:
            interval = Interval(lower - at, upper - at, upper - lower, is_first, is_last)
            return [term for term in self.interval_terms(interval, order) if term is not None]

        return IntervalTerms(*namespace(at).in_float64(formula, at, lower, upper))

    @quiet
    def interval_terms(self, interval: Interval, order: int = 2) -> IntervalTerms:
        """The terms of each interval, up to `order`.

        Its probability is that of the tail beyond its near end, less that beyond its far end.
        Taking the tail that it lies in, and working with the links' losses `L`, leaves
        `L(near) - log(1 - exp(-rise))`, where `rise = L(far) - L(near)`.
        """
        lower, upper, gap, is_first, is_last = interval
        xp, link = namespace(lower), self.cumulative
        is_high = is_last | (~is_first & (lower + upper > 2.0 * link.threshold))
        high = xp.astype(is_high, lower.dtype)
        start, reach = xp.where(is_high, lower, upper), xp.where(is_high, gap, -gap)
        near = link.terms(1.0 - high, high, start)
        far = link.terms(1.0 - high, high, xp.where(is_high, upper, lower))
        # An end class is a whole tail, and so in effect is one whose far end overflows.
        is_tail = is_first | is_last | (far.value > float(xp.finfo(lower).max))
        rise, slope_rise = _rises(near, far, start, reach, ~is_tail)
        rise = xp.where(is_tail, _ENDLESS, rise)
        beyond, within = xp.exp(-rise), -xp.expm1(-rise)
        is_wide = beyond < 0.5
        log_within = xp.log1p(-xp.where(is_wide, beyond, 0.0))
        value = near.value - xp.where(is_wide, log_within, xp.log(within))
        if order == 0:
            return IntervalTerms(value)

        odds = beyond / within
        pull = odds * xp.where(is_tail, 0.0, slope_rise)
        by_near, by_far = near.gradient / within, odds * xp.where(is_tail, 0.0, -far.gradient)
        by_ends = xp.where(is_high, by_near, by_far), xp.where(is_high, by_far, by_near)
        if order == 1:
            return IntervalTerms(value, pull - near.gradient, *by_ends)
        at_near = near.curvature / within - by_near * pull
        at_far = xp.where(is_tail, 0.0, far.gradient * pull / within - far.curvature * odds)
        springs = xp.where(is_high, at_near, at_far), xp.where(is_high, at_far, at_near)
        return IntervalTerms(value, pull - near.gradient, *by_ends, *springs, -by_near * by_far)


def _rises(near: Terms, far: Terms, start: Array, reach: Array, counts: Array) -> Sequence[Array]:
    """How much the loss and its slope grow over `reach`, in the places that `counts` marks.

    Between close ends a difference would cancel, so the derivative is integrated instead. Each rule
    takes over where its own error falls below that of the difference.
    """
    xp, eps = namespace(start), float(namespace(start).finfo(start).eps)
    rise, slope_rise = far.value - near.value, far.gradient - near.gradient
    excess = xp.abs(reach) - math.sqrt(eps) * xp.abs(start)
    is_close = counts & (excess < (720.0 * eps) ** (1 / 5))
    if xp.is_known_false(is_close):
        return rise, slope_rise
    correction = reach / 6.0 * (near.curvature - far.curvature)
    integral = 0.5 * reach * (near.gradient + far.gradient + correction)
    slope_integral = 0.5 * reach * (near.curvature + far.curvature)
    is_closer = excess < (12.0 * eps) ** (1 / 3)
    return xp.where(is_close, integral, rise), xp.where(is_closer, slope_integral, slope_rise)


@functools.cache
@quiet
def _log_odds(link: Link) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds that the link gives on a grid of scores, and that grid."""
    grid = np.sinh(np.linspace(-5.0, 5.0, 1001))
    positive, negative = link.values(grid)
    is_finite = np.isfinite(negative - positive)
    return (negative - positive)[is_finite], grid[is_finite]


@functools.cache
@quiet
def _has_log_concave_density(link: Link) -> bool:
    """Whether every interval's loss is convex (Pratt, 1981), judged on a grid of scores."""
    grid = np.linspace(-12.0, 12.0, 481)
    positive = np.asarray(grid < link.threshold, np.float64)
    _, slope, curvature = link.terms(positive, 1.0 - positive, grid)
    # This is the derivative of the log-density, which must never rise.
    return not (np.diff(curvature / slope - slope) > 1e-6).any()
