"""The plain hinge, which has no curvature, as a sequence of ever less smoothed ones."""

import dataclasses
from typing import Any

import numpy as np

from tflogreg.families import Family, Hinge
from tflogreg.solvers.descent import Budget, Ending, Outcome, descend, magnitude
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.preconditioner import Preconditioner

HINGE_GAP = 1e-3
"""The fit ends provably this close to the optimum, both relatively and absolutely."""

_FIRST, _LAST, _RATIO = 1.0, 1e-9, 0.25
_NUDGE = 0.01


def has_kink(family: Family) -> bool:
    """Whether the family's loss is the plain hinge."""
    return getattr(family, "loss", None) == Hinge()


def _smoothed(objective: Objective, smoothing: float) -> Objective:
    family: Any = objective.family
    smooth = dataclasses.replace(family, loss=Hinge(smoothing))
    return Objective(objective.design, smooth, objective.penalty)


def descend_in_stages(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    tol: float,
    budget: Budget,
) -> Outcome:
    """Like `descend`, which solves each stage."""
    smoothing, previous = _FIRST, None
    while True:
        stage = _smoothed(objective, smoothing)
        smooth, ending = descend(stage, preconditioner, theta, tol, budget)
        point = objective.at(smooth.theta)
        # The smoothed optimum is convex in the smoothing, so its tangent bounds the plain optimum.
        nudged = _smoothed(objective, smoothing * (1.0 + _NUDGE)).at(smooth.theta)
        bound = smooth.value + (smooth.value - nudged.value) / _NUDGE
        allowed = 0.8 * HINGE_GAP * min(magnitude(objective, point), 1.0)
        if ending is not Ending.OPTIMUM or point.value - bound <= allowed:
            return Outcome(point, ending)
        if smoothing < _LAST:
            return Outcome(point, Ending.ROUNDING)
        theta = smooth.theta
        if previous is not None:
            # The optimum moves in a straight line while the same rows are on the parabola.
            ahead = theta + _RATIO * (theta - previous)
            theta = np.where((ahead * theta > 0) | (objective.l1 == 0), ahead, 0.0)
        smoothing, previous = smoothing * _RATIO, smooth.theta
