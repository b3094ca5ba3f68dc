"""Finds a length for each group's step.

It goes by slopes, which for a convex function say as much as values, and still do where the
values differ by less than their rounding.
"""

import numpy as np

from tflogreg.solvers.lbfgs import dot
from tflogreg.solvers.objective import Objective, Point

_MAX_TRIALS = 40
_FLAT = 0.8  # A length will do once the slope has shrunk to this share of the first.
_FLAT_AT_KINKS = 0.2  # Newton's method on a hinge gains most from stopping at the right kink.


def _slopes(objective: Objective, point: Point, step: np.ndarray, side: float) -> np.ndarray:
    """Each group's slope along `step`, just after the point (side 1) or just before (side -1)."""
    gradient = point.gradient
    if objective.has_l1:
        gradient = gradient + objective.l1 * np.sign(
            np.where(point.theta, point.theta, side * step)
        )
    with np.errstate(all="ignore"):
        return np.nan_to_num(dot(gradient, step), nan=1e300, posinf=1e300, neginf=1e300)


def search(
    objective: Objective, start: Point, step: np.ndarray, noise: float, is_newton: bool
) -> Point | None:
    """A better point along `step`, or None if rounding hides it. Values are good to `noise`."""
    first = _slopes(objective, start, step, 1.0)
    descends = first < 0
    if not descends.any():
        return None
    # A group that has next to nothing to gain isn't worth another pass over the data.
    flat = _FLAT_AT_KINKS if objective.has_margin and is_newton else _FLAT
    slack = -flat * first - 0.1 * first[descends].sum() / len(first) * (len(first) > 1)
    # Beyond a proximal step, the zeros that it lands on would be lost.
    longest = 1.0 if objective.has_l1 else 1e12
    length, best = descends.astype(np.float64), None
    low, high = np.zeros_like(first), np.full_like(first, np.inf)
    low_slope, high_slope = first, np.ones_like(first)
    for trial in range(_MAX_TRIALS):
        point = objective.at(start.theta + length * step)
        slope = np.where(descends, _slopes(objective, point, step, -1.0), 0.0)
        is_better = np.isfinite(point.value) and (
            (slope <= 0).all() or point.value <= start.value + 1e-4 * np.sum(length * first) + noise
        )
        too_far = descends & (slope > (slack if is_better else 0.0))
        too_short = descends & (slope < -slack) & (length < longest) & (high > 1.5 * length)
        if is_better and not too_far.any():
            best = point
        if not (too_far | too_short).any():
            break
        low, low_slope = np.where(too_short, length, low), np.where(too_short, slope, low_slope)
        high, high_slope = np.where(too_far, length, high), np.where(too_far, slope, high_slope)
        guess = _between(low, high, low_slope, high_slope, trial)
        length = np.where(too_far | too_short, guess, length)
    return best


def _between(
    low: np.ndarray, high: np.ndarray, low_slope: np.ndarray, high_slope: np.ndarray, trial: int
) -> np.ndarray:
    """The next length to try. The right one may be many orders of magnitude away."""
    with np.errstate(all="ignore"):
        secant = low + (high - low) * np.clip(low_slope / (low_slope - high_slope), 0.1, 0.9)
        return np.select(
            [np.isinf(high), low == 0, high > 20 * low],
            [low * 4.0 ** (1 + trial), secant * 0.2 ** max(trial - 1, 0), np.sqrt(low * high)],
            secant,
        )
