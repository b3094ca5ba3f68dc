"""Fits the plain hinge, which has no curvature, as a sequence of ever less smoothed ones.

The smoothing is Huber's, as Chapelle (2007) used it to train support vector machines by Newton's
method.
"""

import numpy as np

from tflogreg.solvers.methods.descent import Ending, Outcome, StepCounter
from tflogreg.solvers.methods.preconditioned import descend
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.objective import Objective

HINGE_GAP = 1e-3
"""The fit ends this close to the optimum, both relatively and absolutely."""

WIDEST = 1.0
_NARROWEST, _RATIO = 1e-9, 0.25
_NUDGE = 0.01  # The relative change in the smoothing that measures the optimum's slope.
_STAGE_TOL, _LAST_STAGE_TOL = 1e-4, 1e-6


def smoothed(objective: Objective, smoothing: float) -> Objective:
    """The objective with its kinks smoothed, if it has any."""
    if not objective.family.has_kink:
        return objective
    family = objective.family.smoothed(smoothing)
    return Objective(objective.design, family, objective.penalty, objective.by_feature)


def descend_in_stages(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    tol: float,
    steps: StepCounter,
    smoothing: float | None = None,
) -> Outcome:
    """Like `descend`, but a loss with a kink ends within `HINGE_GAP`, whatever `tol` is."""
    if not objective.family.has_kink:
        return descend(objective, preconditioner, theta, tol, steps)
    previous, is_last, smoothing = None, smoothing is not None, smoothing or WIDEST
    while True:
        # More digits than the smoothing leaves are worth having only where they cost nothing.
        stage_tol = _LAST_STAGE_TOL if is_last else _STAGE_TOL
        stage_tol = min(tol, _LAST_STAGE_TOL) if preconditioner.is_newton else stage_tol
        stage, confirm = smoothed(objective, smoothing), stage_tol <= _LAST_STAGE_TOL
        theta, smooth_value, ending, _ = descend(
            stage, preconditioner, theta, stage_tol, steps, confirm
        )
        outcome = Outcome(theta, objective.in_float64.value(theta), ending, smoothing)
        if ending is not Ending.OPTIMUM:
            return outcome
        # The smoothed optimum is convex in the smoothing, so its tangent bounds the plain optimum.
        nudged = smoothed(objective.in_float64, smoothing * (1.0 + _NUDGE)).value(theta)
        gap = outcome.value - smooth_value - (smooth_value - nudged) / _NUDGE
        is_last = gap <= 0.7 * HINGE_GAP * min(objective.magnitude(outcome.value), 1.0)
        if is_last and confirm:
            return outcome
        if is_last:
            continue
        if smoothing < _NARROWEST:
            return outcome._replace(ending=Ending.ROUNDING)
        if previous is not None:
            # The optimum moves in a straight line while the same rows are on the parabola.
            theta = objective.extrapolated(previous, theta, _RATIO)
        smoothing, previous = smoothing * _RATIO, outcome.theta
