"""The descent of an `Objective`, whose steps come from a `Preconditioner`.

Its precision rises from float32 to float64, and then through estimates of the Hessian that resolve
ever more directions.
"""

import numpy as np

from tflogreg.solvers.methods import line_search, proximal, verdict
from tflogreg.solvers.methods.descent import (
    Descent,
    Ending,
    Outcome,
    Step,
    StepCounter,
    Verdict,
    predicting,
)
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.progress import Progress
from tflogreg.solvers.objective import Objective, Point

_NOISE = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-12}  # In a value, relatively.
_WHITENED_TOL = 1e-11  # Scores of features that nearly cancel are too noisy for less.
_FLAT_AT_KINKS = 0.2  # Newton's method on a hinge gains most from stopping at the right kink.
_FAR = 10.0  # At zero a score loses about 1, so a start that loses this much may be worse.
# After this many steps in which damping was this share of the curvature, it is holding them back.
_MAX_DAMPED_STEPS, _DAMPED = 3, 0.2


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
    the predicted gap is believed, which will do for the start of another descent.
    """
    preconditioner.prepare(objective)
    point = objective.at(theta)
    if not point.value < _FAR * objective.num_scores:
        zero = objective.at(objective.origin())
        point = point if point.value < zero.value else zero
    if not objective.is_narrow and verdict.is_evident(objective, point, tol):
        return Outcome(point.theta, point.value, Ending.OPTIMUM)
    preconditioner.begin(objective, point)
    descent = _Preconditioned(objective, point, tol, preconditioner, confirm)
    ending = descent.run(steps)
    theta, value, *_ = descent.point
    if descent.objective.is_narrow and confirm:
        value = objective.in_float64.value(theta)
    return Outcome(theta, value, ending)


class _Preconditioned(Descent):
    objective: Objective

    def __init__(
        self,
        objective: Objective,
        point: Point,
        tol: float,
        preconditioner: Preconditioner,
        confirm: bool,
    ) -> None:
        super().__init__(objective, point, tol)
        self._preconditioner, self._confirm, self._damped_steps = preconditioner, confirm, 0
        self._last_move: line_search.Move | None = None

    @property
    def _size(self) -> float:
        return self.objective.magnitude(self.point.value)

    @property
    def noise(self) -> float:
        return _NOISE[self.objective.design.product_dtype] * self._size

    @property
    def _target(self) -> float:
        """The predicted gap at which a point is worth judging."""
        return max(self.tol, _WHITENED_TOL * self._preconditioner.is_whitened) * self._size

    @property
    def _allowed(self) -> float:
        """The gap that the gradient must then show."""
        return verdict.allowed_gap(self.tol) * self._size

    def propose(self) -> Step:
        objective, point, estimate = self.objective, self.point, self._preconditioner.estimate
        if objective.has_l1:
            change = proximal.step(objective, estimate, self.history, point)
            return predicting(change, objective.steepest(point))
        # Only the ridge curves along a common shift of all the scores, so the steps avoid it.
        return self.corrected(-objective.centered(estimate.solve(point.gradient)))

    def judge(self, step: Step) -> Verdict:
        objective, point, is_exact = self.objective, self.point, self._preconditioner.is_exact
        gap = step.decrease if is_exact or not step.decrease else self.progress.gap()
        if not gap <= self._target:
            return Verdict.GO_ON
        if not self._confirm:
            return Verdict.STOP
        bound = verdict.ridge_bound(objective, point, self._preconditioner.estimate)
        is_proven = bound <= self._allowed
        if not (is_proven or verdict.is_credible(objective, point, gap, is_exact, self._allowed)):
            return Verdict.GO_ON
        if objective.is_narrow or (not is_proven and self._may_hide_gain(step)):
            return Verdict.RAISE_PRECISION
        return Verdict.STOP

    def is_good_enough(self, step: Step) -> bool:
        if self.objective.is_narrow:
            return False
        if verdict.ridge_bound(self.objective, self.point) + step.decrease <= self._allowed:
            return True
        return verdict.DISTRUST * step.decrease <= self._allowed and not self._may_hide_gain(step)

    def _may_hide_gain(self, step: Step) -> bool:
        return verdict.behind_damping(
            self.objective, self._preconditioner.estimate, self.point, step.change, self._allowed
        )

    def search(self, step: Step) -> line_search.Move | None:
        objective, point, change = self.objective, self.point, step.change
        at_kinks = objective.family.has_margin and self._preconditioner.is_whole
        flat = _FLAT_AT_KINKS if at_kinks else line_search.FLAT
        self._preconditioner.prepare(objective)
        if not (self.history.count or objective.has_kinks):
            change = change * line_search.stretch(objective, point, self._last_move, step.decrease)
        return line_search.search(objective, point, change, self.noise, flat)

    def follow(self, move: line_search.Move) -> None:
        objective, preconditioner, before = self.objective, self._preconditioner, self.point
        steps_left = self.progress.steps_left(self._target)
        # Only the penalty acts along a common shift of the scores, too weakly for the steps.
        self.point = objective.recentered(move.point) if objective.has_l1 else move.point
        damping = preconditioner.estimate.damping_along(move.point.theta - before.theta)
        self._damped_steps += damping > _DAMPED * float((move.last_slope - move.first_slope).sum())
        if self._damped_steps >= _MAX_DAMPED_STEPS:
            self._widen()
            if self._sharpen():
                return
        was_settled, self._last_move = self._last_move and self._last_move.is_settled, move
        if preconditioner.is_whole and not (objective.has_kinks or was_settled) and move.is_settled:
            return  # The Hessian hasn't changed, so it serves for one more step.
        if preconditioner.advance(objective, self.point, steps_left):
            self.history.clear()
        else:
            self.history.add(before, move.point, move.first_slope)

    def finish(self, step: Step) -> None:
        # Newton's last step doubles the digits, and a proximal one makes the zeros exact.
        if not self._confirm:
            return
        objective, last = self.objective, self.point._replace(theta=self.point.theta + step.change)
        is_smooth = not (objective.family.has_margin or objective.design.has_outliers)
        if is_smooth and step.decrease < self.noise:  # So short a step needs no pass to check it.
            self.point = last
        elif self._preconditioner.is_whole or objective.has_l1:
            last = last._replace(value=objective.value(last.theta))
            self.point = last if last.value <= self.point.value + self.noise else self.point

    def raise_precision(self) -> bool:
        return self._widen() or self._sharpen()

    def _widen(self) -> bool:
        """Goes on in float64, and says whether that is a change."""
        if not self.objective.is_narrow:
            return False
        self.objective, self.progress = self.objective.in_float64, Progress()
        self.point = self.objective.at(self.point.theta)
        return True

    def _sharpen(self) -> bool:
        """Goes on with an estimate that resolves more directions, and says whether there is one."""
        if not self._preconditioner.sharpen(self.objective, self.point):
            return False
        self.history.clear()
        self.progress, self._damped_steps = Progress(), 0
        return True
