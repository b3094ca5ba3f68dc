"""The loop that every method shares."""

import enum
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tflogreg.solvers.methods import line_search, proximal, verdict
from tflogreg.solvers.methods.lbfgs import History, dot
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.objective import Objective, Point

_NOISE = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-12}  # In a value, relatively.
_FLAT_AT_KINKS = 0.2  # Newton's method on a hinge gains most from stopping at the right kink.
_WHITENED_TOL = 1e-11  # Scores of features that nearly cancel are too noisy for less.
# After this many steps in which damping was this share of the curvature, it is holding them back.
_MAX_DAMPED_STEPS, _DAMPED = 3, 0.2
_FAR = 10.0
_PATIENCE = 20  # A descent is stuck after this many steps without progress, or more if it is long.


class Ending(enum.Enum):
    """Why the steps stopped."""

    OPTIMUM = enum.auto()
    LIMIT = enum.auto()
    ROUNDING = enum.auto()


class Outcome(NamedTuple):
    """The last parameters, the objective there, why they are the last, and a hinge's smoothing."""

    theta: np.ndarray
    value: float
    ending: Ending
    smoothing: float | None = None


class StepCounter:
    """Counts the steps of all the descents that make up one fit, and reports each."""

    def __init__(self, limit: int, on_step: Callable[[float], None] | None = None) -> None:
        self.limit, self.taken, self._on_step = limit, 0, on_step

    def count(self, value: float) -> None:
        """Notes a step that reached this value of the objective."""
        self.taken += 1
        if self._on_step:
            self._on_step(value)


class Progress:
    """Estimates the gap to the optimum from the decreases that the steps predict."""

    def __init__(self) -> None:
        self._decreases: list[float] = []
        self._last_decrease = self._least_value = math.inf  # These date from the last progress.
        self._idle_steps = 0

    def record(self, decrease: float, value: float, noise: float) -> None:
        """Notes the predicted decrease at a point with this value."""
        self._decreases.append(max(decrease, 1e-300))
        self._idle_steps += 1
        if decrease < 0.9 * self._last_decrease or value < self._least_value - noise:
            self._last_decrease, self._idle_steps = decrease, 0
            self._least_value = min(value, self._least_value)

    def gap(self) -> float:
        """An inexact Hessian predicts too little, and more so the longer the fit takes."""
        return 2.0 * sum(self._decreases[-1 - len(self._decreases) // 20 :])

    def steps_left(self, target: float) -> float:
        """The steps until the decrease reaches `target`, at the recent rate."""
        span = min(max(len(self._decreases) // 4, 3), len(self._decreases) - 1)
        rate = math.log(self._decreases[-1 - span] / self._decreases[-1]) / max(span, 1)
        distance = math.log(self._decreases[-1] / target)
        return distance / rate if rate > 0 and distance > -math.log(verdict.DISTRUST) else math.inf

    @property
    def is_stuck(self) -> bool:
        """Whether many steps have gained nothing."""
        return self._idle_steps > _PATIENCE + len(self._decreases) // 4


def descend(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    tol: float,
    steps: StepCounter,
    confirm: bool = True,
) -> Outcome:
    """Steps from `theta` until the objective is within `tol` of its minimum, relatively.

    Float32 products may steer the steps, but the last point is judged in float64. Without `confirm`
    it is not judged at all, which will do for the start of another descent.
    """
    preconditioner.prepare(objective)
    point = objective.at(theta)
    # At zero each score loses about 1, so a start that loses far more is worse than none.
    if not point.value < _FAR * objective.num_scores:
        zero = objective.at(np.zeros_like(theta))
        point = point if point.value < zero.value else zero
    if not objective.is_narrow and verdict.is_evident(objective, point, tol):
        return Outcome(point.theta, point.value, Ending.OPTIMUM)
    preconditioner.begin(objective, point)
    descent = _Descent(objective, preconditioner, point, tol, confirm)
    while descent.outcome is None:
        descent.iterate(steps)
    return descent.outcome


class _Descent:
    """The state that one iteration passes to the next."""

    outcome: Outcome | None = None
    last_move: line_search.Move | None = None

    def __init__(
        self,
        objective: Objective,
        preconditioner: Preconditioner,
        point: Point,
        tol: float,
        confirm: bool,
    ) -> None:
        self.objective, self.preconditioner, self.point = objective, preconditioner, point
        self.tol, self.confirm = tol, confirm
        self.history, self.progress, self.damped_steps = History(objective.shape), Progress(), 0

    def iterate(self, steps: StepCounter) -> None:
        """Takes a step, refines the method, or sets `outcome`."""
        objective, preconditioner, point = self.objective, self.preconditioner, self.point
        size = objective.magnitude(point.value)
        noise = _NOISE[objective.design.product_dtype] * size
        target = max(self.tol, _WHITENED_TOL * preconditioner.is_whitened) * size
        allowed = max(10 * self.tol, verdict.GOOD_ENOUGH) * size
        step, decrease = self._propose()
        self.progress.record(decrease, point.value, noise)
        estimate, is_exact = preconditioner.estimate, preconditioner.is_exact
        gap = decrease if is_exact or not decrease else self.progress.gap()
        is_hidden = partial(verdict.behind_damping, objective, estimate, point, step, allowed)
        if gap <= target:
            if not self.confirm:
                return self._end(Ending.OPTIMUM)
            is_proven = verdict.ridge_bound(objective, point, estimate) <= allowed
            if is_proven or verdict.is_credible(objective, point, gap, is_exact, allowed):
                if objective.is_narrow:
                    return self._widen()
                if is_proven or not is_hidden():
                    return self._finish(step, decrease, noise)
                if self._sharpen():
                    return None
        if steps.taken >= steps.limit:
            return self._end(Ending.LIMIT)
        if not self.progress.is_stuck:
            at_kinks = objective.family.has_margin and preconditioner.is_whole
            flat = _FLAT_AT_KINKS if at_kinks else line_search.FLAT
            preconditioner.prepare(objective)
            if not (self.history.count or objective.has_kinks):
                step = step * line_search.stretch(objective, point, self.last_move, decrease)
            if move := line_search.search(objective, point, step, noise, flat):
                steps.count(move.point.value)
                return self._follow(move, self.progress.steps_left(target))
            if self.history.count:
                return self.history.clear()
        # Rounding hides any further gain.
        if objective.is_narrow:
            return self._widen()
        is_proven = verdict.ridge_bound(objective, point) + decrease <= allowed
        if is_proven or (verdict.DISTRUST * decrease <= allowed and not is_hidden()):
            self._end(Ending.OPTIMUM)
        elif not self._sharpen():
            self._end(Ending.ROUNDING)

    def _propose(self) -> tuple[np.ndarray, float]:
        """A step, and the decrease that it predicts."""
        objective, estimate, history = self.objective, self.preconditioner.estimate, self.history
        if objective.has_l1:
            step = proximal.step(objective, estimate, history, self.point)
        else:
            # Only the ridge curves along a common shift of all the scores, so the steps avoid it.
            own_step = -objective.centered(estimate.solve(self.point.gradient))
            step = history.correct(own_step, self.point.gradient)
        return step, 0.5 * float(np.abs(dot(step, objective.steepest(self.point))).sum())

    def _follow(self, move: line_search.Move, steps_left: float) -> None:
        """Goes to the end of a move, and learns what it shows of the curvature."""
        objective, preconditioner, before = self.objective, self.preconditioner, self.point
        # Only the penalty acts along a common shift of the scores, too weakly for the steps.
        self.point = objective.recentered(move.point) if objective.has_l1 else move.point
        damping = preconditioner.estimate.damping_along(move.point.theta - before.theta)
        self.damped_steps += damping > _DAMPED * float((move.last_slope - move.first_slope).sum())
        if self.damped_steps >= _MAX_DAMPED_STEPS and self._sharpen():
            return
        was_settled, self.last_move = self.last_move and self.last_move.is_settled, move
        if preconditioner.is_whole and not (objective.has_kinks or was_settled) and move.is_settled:
            return
        if preconditioner.advance(objective, self.point, steps_left):
            self.history.clear()
        else:
            self.history.add(before, move.point, move.first_slope)

    def _widen(self) -> None:
        """Goes on in float64."""
        self.objective, self.progress = self.objective.in_float64, Progress()
        self.point = self.objective.at(self.point.theta)

    def _sharpen(self) -> bool:
        """Goes on with an estimate that resolves more directions, and says whether there is one."""
        if self.objective.is_narrow:
            self._widen()
        if not self.preconditioner.sharpen(self.objective, self.point):
            return False
        self.history.clear()
        self.progress, self.damped_steps = Progress(), 0
        return True

    def _finish(self, step: np.ndarray, decrease: float, noise: float) -> None:
        # Newton's last step doubles the digits, and a proximal one makes the zeros exact.
        objective, theta, value = self.objective, self.point.theta + step, self.point.value
        is_smooth = not (objective.family.has_margin or objective.design.has_outliers)
        if is_smooth and decrease < noise:  # So short a step needs no pass to check it.
            self.point = self.point._replace(theta=theta)
        elif self.preconditioner.is_whole or objective.has_l1:
            last = self.point._replace(theta=theta, value=objective.value(theta))
            self.point = last if last.value <= value + noise else self.point
        self._end(Ending.OPTIMUM)

    def _end(self, ending: Ending) -> None:
        theta, value, *_ = self.point
        if self.objective.is_narrow and self.confirm:
            value = self.objective.in_float64.value(theta)
        self.outcome = Outcome(theta, value, ending)
