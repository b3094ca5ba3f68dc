"""The search along a path of penalties for the one with the lowest held-out loss."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tflogreg.solvers.solution import Fit

_TIE = 1e-12  # Losses that differ by less than this share differ only by rounding.

_PATIENCE = 2  # A path that may stop early does so after this many steps that don't improve.
_NEGLIGIBLE_GAIN = 0.002  # A step must add this share of the path's gain to count as improving.
# When the held-out rows are all classified correctly, their loss falls for ever as the penalty
# weakens, and the model only grows overconfident. So it also stops at this share of the first loss.
_NEGLIGIBLE_LOSS = 0.01

_MOST_ADDED = 12  # A path is extended at most this many times, each time by a factor of ten.
_SMALLEST_GAIN = 1e-7  # It stops growing when the loss falls by less than this.


class Step(NamedTuple):
    """One strength, with each fold's fit and held-out loss. An undefined loss is NaN."""

    strength: float
    fits: Sequence[Fit]
    losses: Sequence[float]


class UndefinedLoss(ValueError):
    """No strength has a loss on the held-out rows."""


def search(
    walk: Callable[[Sequence[float], Step | None], Iterable[Step]],
    strengths: Sequence[float],
    *,
    stop_early: bool = False,
    extend: bool = False,
) -> tuple[list[Step], int]:
    """The steps that were tried, strongest first, and the position of the best one.

    The best has the lowest mean loss over the folds. Ties go to the stronger penalty.

    Args:
        walk: Fits and scores the given strengths in order. It also gets a neighbouring step to
            start from, if there is one.
        strengths: The path, strongest first.
        stop_early: Whether to leave out the rest of the path once the loss has stopped falling.
        extend: Whether to add strengths for as long as the best is at one of the path's ends.
    """
    walked = walk(strengths, None)
    steps = list(_while_improving(walked) if stop_early else walked)
    for _ in range(_MOST_ADDED if extend else 0):
        end = _improving_end(_mean_losses(steps))
        if end is None:
            break
        (added,) = walk([steps[end].strength * (0.1 if end else 10.0)], steps[end])
        steps.insert(len(steps) if end else 0, added)
    return steps, _best(_mean_losses(steps))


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


def _mean_losses(steps: Sequence[Step]) -> np.ndarray:
    """Each step's mean loss, over the folds on which the loss is defined."""
    losses = np.column_stack([step.losses for step in steps])
    losses = losses[~np.isnan(losses).all(1)]
    if not len(losses) or np.isnan(means := losses.mean(0)).all():
        raise UndefinedLoss("No penalty has a score on the test folds.")
    return means


def _best(losses: np.ndarray) -> int:
    lowest = np.nanmin(losses)
    return int(np.argmax(losses <= lowest + _TIE * abs(lowest)))


def _improving_end(losses: np.ndarray) -> int | None:
    """The index of the end at which the loss is lowest and still falling (0 or -1), or `None`."""
    if len(losses) == 1:
        return -1
    best = _best(losses)
    if best == 0 and losses[1] - losses[0] > _SMALLEST_GAIN:
        return 0
    return -1 if best == len(losses) - 1 and losses[-2] - losses[-1] > _SMALLEST_GAIN else None
