"""The plain hinge, which has no curvature, as a sequence of ever less smoothed ones."""

import dataclasses
from typing import Any

import numpy as np

from tflogreg.families import Family, Hinge
from tflogreg.solvers.descent import Budget, Ending, Outcome, descend, magnitude
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.preconditioner import Preconditioner

HINGE_GAP = 1e-3
"""The fit ends this close to the optimum, both relatively and absolutely."""

_FIRST, _LAST, _RATIO = 1.0, 1e-9, 0.25
_NUDGE = 0.01


def has_kink(family: Family) -> bool:
    """Whether the family's loss is the plain hinge."""
    return getattr(family, "loss", None) == Hinge()


def _smoothed(objective: Objective, smoothing: float) -> Objective:
    family: Any = objective.family
    smooth = dataclasses.replace(family, loss=Hinge(smoothing))
    return Objective(objective.design, smooth, objective.penalty)


def smoothest(objective: Objective) -> Objective:
    """The objective of the first stage. Any other loss is left as it is."""
    return _smoothed(objective, _FIRST) if has_kink(objective.family) else objective


def descend_in_stages(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    tol: float,
    budget: Budget,
) -> Outcome:
    """Like `descend`, which solves each stage. It ends within `HINGE_GAP`, whatever `tol` is."""
    smoothing, previous, is_last = _FIRST, None, False
    while True:
        stage = _smoothed(objective, smoothing)
        # More digits than the smoothing leaves are worth having only where they cost nothing.
        stage_tol = min(tol, 1e-6) if preconditioner.is_newton else 1e-6 if is_last else 1e-4
        smooth, ending = descend(stage, preconditioner, theta, stage_tol, budget)
        point = objective.at(smooth.theta)
        if ending is not Ending.OPTIMUM:
            return Outcome(point, ending)
        # The smoothed optimum is convex in the smoothing, so its tangent bounds the plain optimum.
        nudged = _smoothed(objective, smoothing * (1.0 + _NUDGE)).at(smooth.theta)
        bound = smooth.value + (smooth.value - nudged.value) / _NUDGE
        if point.value - bound <= 0.7 * HINGE_GAP * min(magnitude(objective, point), 1.0):
            if is_last or stage_tol <= 1e-6:
                return Outcome(point, ending)
            theta, is_last = smooth.theta, True
            continue
        if smoothing < _LAST:
            return Outcome(point, Ending.ROUNDING)
        theta = smooth.theta
        if previous is not None:
            # The optimum moves in a straight line while the same rows are on the parabola.
            theta = objective.extrapolated(previous, theta, _RATIO)
        smoothing, previous, is_last = smoothing * _RATIO, smooth.theta, False
