"""The searches along a path of penalties for the one with the lowest held-out loss."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tflogreg.solvers.solution import Fit

_TIE = 1e-12  # Losses that differ by less than this share differ only by rounding.

_PATIENCE = 2  # A coarse path stops after this many steps that don't improve.
_NEGLIGIBLE_GAIN = 0.002  # A step must add this share of the path's gain to count as improving.
# When the held-out rows are all classified correctly, their loss falls for ever as the penalty
# weakens, and the model only grows overconfident. So it also stops at this share of the first loss.
_NEGLIGIBLE_LOSS = 0.01

# A loss is clearly worse than the lowest if it exceeds it by its standard error and by this share.
_CLEAR_RISE = 0.01
# A path is extended while a power of ten gains this share of the first loss.
_SMALLEST_GAIN = 1e-4


class Step(NamedTuple):
    """One strength, with each fold's fit and held-out loss. An undefined loss is NaN."""

    strength: float
    fits: Sequence[Fit]
    losses: Sequence[float]


class UndefinedLoss(ValueError):
    """No strength has a loss on the held-out rows."""


class Curve(NamedTuple):
    """Each step's mean loss and its standard error, over the folds on which it is defined."""

    means: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, losses: ArrayLike) -> Curve:
        """The curve of losses that have a row for each step and a column for each fold."""
        table = np.asarray(losses, np.float64)
        table = table[:, ~np.isnan(table).all(0)]
        count = table.shape[1]
        with np.errstate(all="ignore"):  # One fold has no standard error.
            means = table.sum(1) / count
            errors = np.sqrt(np.square(table - means[:, None]).sum(1) / (count * (count - 1)))
        if np.isnan(means).all():
            raise UndefinedLoss("No penalty has a score on the test folds.")
        return cls(means, errors)

    @property
    def best(self) -> int:
        """The step with the lowest loss. Ties go to the earlier one."""
        lowest = np.nanmin(self.means)
        return int(np.argmax(self.means <= lowest + _TIE * abs(lowest)))

    @property
    def within_one_error(self) -> int:
        """The first step whose loss is within one standard error of the best one's."""
        best = self.best
        return int(np.argmax(self.means <= self.means[best] + np.nan_to_num(self.errors[best])))


def search_folds(
    advance: Callable[[int], list[Step]],
    strengths: Sequence[float],
    reserve: Sequence[float] = (),
    *,
    patience: float | None = None,
) -> list[Step]:
    """The steps of a cross-validated path.

    Args:
        advance: Fits and scores so many more of `strengths` and then of `reserve`.
        strengths: The path, strongest first.
        reserve: Weaker strengths, which are tried while the last step is best and still gains.
        patience: The rest of the path is left out once the loss has been clearly worse than its
            lowest over this many powers of ten. By default all of it is fitted.
    """
    steps: list[Step] = []
    allowed = len(strengths)
    if patience is not None:
        allowed = max(round(patience / math.log10(strengths[0] / strengths[1])), 1)
    # The path can't turn in fewer steps than are due, so none is fitted in vain.
    due = allowed + 1
    while due > 0 and len(steps) < len(strengths):
        steps += advance(min(due, len(strengths) - len(steps)))
        due = allowed - _steps_clearly_worse(steps)
    for _ in reserve:
        if not _is_still_gaining(steps):
            break
        steps += advance(1)
    return steps


def _steps_clearly_worse(steps: Sequence[Step]) -> int:
    """The number of steps at the end whose loss is clearly worse than an earlier one's."""
    try:
        curve = Curve.of([step.losses for step in steps])
    except UndefinedLoss:  # A score such as precision may be defined only under weaker penalties.
        return 0
    best = curve.best
    margin = np.fmax(curve.errors[best], _CLEAR_RISE * abs(curve.means[best]))
    is_worse = curve.means[best:] > curve.means[best] + margin
    return int(np.argmin(is_worse[::-1]))


def _is_still_gaining(steps: Sequence[Step]) -> bool:
    if len(steps) == 1:
        return True
    curve = Curve.of([step.losses for step in steps])
    decades = math.log10(steps[-2].strength / steps[-1].strength)
    least = _SMALLEST_GAIN * decades * abs(curve.means[0])
    return curve.best == len(steps) - 1 and curve.means[-2] - curve.means[-1] > least


def search(steps: Iterable[Step]) -> tuple[list[Step], int]:
    """The steps of a coarse path until its loss stops falling, and the position of the best.

    It suits costly fits on one held-out set. Ties go to the stronger penalty.
    """
    taken = list(_while_improving(steps))
    return taken, Curve.of([step.losses for step in taken]).best


def _while_improving(steps: Iterable[Step]) -> Iterator[Step]:
    first, lowest, steps_without_gain = math.nan, math.inf, 0
    for step in steps:
        yield step
        loss = float(np.mean(step.losses))
        first = loss if math.isnan(first) else first
        # Under the strongest penalties, the loss may not have begun to move.
        has_moved = abs(first - loss) > _NEGLIGIBLE_GAIN * first
        has_improved = lowest - loss > _NEGLIGIBLE_GAIN * abs(first - loss)
        steps_without_gain = steps_without_gain + 1 if has_moved and not has_improved else 0
        lowest = min(lowest, loss)
        if steps_without_gain == _PATIENCE or loss <= _NEGLIGIBLE_LOSS * first:
            return
