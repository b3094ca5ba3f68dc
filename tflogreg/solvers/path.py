"""The search along a path of penalties for the one with the lowest held-out loss."""

import math
from collections.abc import Callable, Sequence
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


def search(
    advance: Callable[[int], list[Step]], length: int, due: Callable[[Sequence[Step]], int]
) -> list[Step]:
    """The steps of a path of up to `length` strengths, from the strongest.

    `advance` fits and scores so many more of them. `due` is one of the two rules below. From the
    steps so far, it says how many more are sure to be needed, so that none is fitted in vain.
    """
    steps: list[Step] = []
    while (count := min(due(steps), length - len(steps))) > 0:
        steps += advance(count)
    return steps


def until_turned(planned: Sequence[float], patience: float | None, steps: Sequence[Step]) -> int:
    """The rule for a fine path. It goes beyond the `planned` strengths while the loss still falls.

    It ends early once the loss has been clearly worse than its lowest over `patience` powers of
    ten, if that is given.
    """
    left = len(planned) - len(steps)
    if left <= 0:
        return int(_is_still_gaining(steps))
    if patience is None:
        return left
    allowed = max(round(patience / math.log10(planned[0] / planned[1])), 1)
    return min(allowed - _steps_clearly_worse(steps) if steps else allowed + 1, left)


def while_improving(steps: Sequence[Step]) -> int:
    """The rule for a coarse path of costly fits, which ends once the loss stops falling."""
    losses = [float(np.mean(step.losses)) for step in steps]

    def is_idle(i: int) -> bool:
        least = _NEGLIGIBLE_GAIN * abs(losses[0] - losses[i])
        # Under the strongest penalties, the loss may not have begun to move.
        has_moved = abs(losses[0] - losses[i]) > _NEGLIGIBLE_GAIN * losses[0]
        return has_moved and not min(losses[:i]) - losses[i] > least

    if losses and losses[-1] <= _NEGLIGIBLE_LOSS * losses[0]:
        return 0
    return int(len(losses) < _PATIENCE or not all(map(is_idle, range(len(losses))[-_PATIENCE:])))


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
