"""Finds a length for each group's step that meets Wolfe's conditions.

It goes by slopes. For a convex function they say as much as values do, and they stay accurate
where the values differ by less than their rounding (Hager and Zhang, 2005).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tflogreg.solvers.methods.lbfgs import dot
from tflogreg.solvers.objective import Objective, Point

FLAT = 0.8
"""A length will do once the slope has shrunk to this share of the first."""

_MAX_TRIALS = 40  # The lengths change ever faster, so these span the range of float64.
_SUFFICIENT_DECREASE = 1e-4  # The usual share of the gain that the first slope predicts.
_LONGEST = 1e12  # Along a direction without curvature, the slope never flattens.
_EXPLAINED = 2 * math.log(2)  # The logit's first step predicts a decrease of R²/2 from log 2.
_SHORT, _WELL_PREDICTED = 1e-5, 1e-3  # Shares of the objective, and of the first slope.


class Move(NamedTuple):
    """A better point, with each group's step length and its slopes along the whole move."""

    point: Point
    length: np.ndarray
    first_slope: np.ndarray
    last_slope: np.ndarray

    @property
    def is_settled(self) -> bool:
        """Whether the move was so short, and so well predicted, that the Hessian is unchanged."""
        first = -float(self.first_slope.sum())
        is_short = first < _SHORT * self.point.value
        return is_short and float(np.abs(self.last_slope).sum()) < _WELL_PREDICTED * first


def stretch(objective: Objective, point: Point, last: Move | None, decrease: float) -> float:
    """A factor for a Newton step that predicts this `decrease`.

    Far from the optimum the curvature falls as the rows are fitted, so every step is too short.
    The share by which it is too short shrinks in proportion to the step. From zero, it follows
    from the share of the loss that the step explains, as it does for two Gaussian classes.
    """
    if last is None:
        is_cold = objective.family.separable and not point.theta.any()
        return 1 / max(1 - _EXPLAINED * decrease / point.value, 0.4) if is_cold else 1.0
    first, length = min(float(last.first_slope.sum()), -1e-300), float(last.length.max())
    shortfall = length * first / min(first - float(last.last_slope.sum()), first / 2) - 1
    return 1 + 2 * min(max(shortfall, 0), 1) * min(-2 * decrease * length / first, 1) ** 0.5


def _slopes(objective: Any, point: Point, step: np.ndarray, side: float) -> np.ndarray:
    """Each group's slope along `step`, just after the point (side 1) or just before (side -1)."""
    gradient = point.gradient
    if objective.has_l1:
        gradient = gradient + np.copysign(
            objective.l1, np.where(point.theta, point.theta, side * step)
        )
    slopes = dot(gradient, step)
    return np.where(np.isfinite(slopes), slopes, 1e300)


def search(
    objective: Any, start: Point, step: np.ndarray, noise: float, flat: float = FLAT
) -> Move | None:
    """A move along `step`, or None if rounding hides any gain. Values are good to `noise`."""
    first = np.minimum(_slopes(objective, start, step, 1.0), 0.0)
    descends = first < 0
    if not descends.any():
        return None
    slack = -flat * first
    if len(first) > 1:  # A group that has next to nothing to gain isn't worth another pass.
        slack -= 0.1 * first.mean()
    length, best = descends.astype(np.float64), None
    low, high, low_slope, high_slope = 0.0 * first, np.inf - first, first, 1.0 - first
    for trial in range(_MAX_TRIALS):
        point = objective.at(start.theta + length * step)
        slope = descends * _slopes(objective, point, step, -1.0)
        enough = start.value + _SUFFICIENT_DECREASE * float(np.vdot(length, first)) + noise
        if not (objective.is_convex or point.value <= enough):
            slope = np.maximum(slope, -first)  # Beyond a hump the slope may be falling again.
        is_better = point.value <= enough or (np.isfinite(point.value) and (slope <= 0).all())
        if is_better and (np.abs(slope) <= slack).all():
            return Move(point, length, length * first, length * slope)
        longest = _longest(objective, start.theta, step)
        too_far = slope > (slack if is_better else 0.0)
        too_short = (slope < -slack) & (length < longest) & (high > 1.5 * length)
        if is_better and not too_far.any():
            best = Move(point, length, length * first, length * slope)
        if not (too_far | too_short).any():
            break
        low, low_slope = np.where(too_short, length, low), np.where(too_short, slope, low_slope)
        high, high_slope = np.where(too_far, length, high), np.where(too_far, slope, high_slope)
        guess = np.minimum(_between(low, high, low_slope, high_slope, trial), longest)
        length = np.where(too_far | too_short, guess, length)
    return best


def _longest(objective: Any, theta: np.ndarray, step: np.ndarray) -> np.ndarray | float:
    """Under L1, a step may grow only while no weight passes through 0."""
    if not objective.has_l1:
        return _LONGEST
    reach = np.where((theta * step < 0) & (objective.l1 > 0), -theta / step, _LONGEST)
    return np.clip(reach.min(1, keepdims=True), 1.0, _LONGEST)


def _between(
    low: np.ndarray, high: np.ndarray, low_slope: np.ndarray, high_slope: np.ndarray, trial: int
) -> np.ndarray:
    """The next length to try. The right one may be many orders of magnitude away."""
    share = np.minimum(np.maximum(low_slope / (low_slope - high_slope), 0.1), 0.9)
    secant = low + (high - low) * share
    bracketed = np.where(high > 20 * low, np.sqrt(low * high), secant)
    shorter = np.where(low == 0, secant * 0.2 ** max(trial - 1, 0), bracketed)
    return np.where(np.isinf(high), low * 4.0 ** (1 + trial), shorter)
