"""Chooses where a fit starts: at or beyond the optima under stronger penalties."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tflogreg.solvers.methods.descent import StepCounter
from tflogreg.solvers.methods.preconditioned import descend
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import WIDEST, smoothed
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.solution import Penalty

_ROWS_PER_FEATURE = 3  # With more, a direct fit is as fast.
_FEW = 8  # So many weights may enter at the first stage.
_RATIO, _MAX_STAGES, _STAGE_TOL = 4, 8, 1e-2


def is_steady(penalties: Sequence[Penalty]) -> bool:
    """Whether the last three penalties fall at a steady rate."""
    if len(penalties) < 3:
        return False
    a, b, c = (penalty.l1 + penalty.l2 for penalty in penalties[-3:])
    return math.isclose(a * c, b * b, rel_tol=0.2)


def warm_start(objective: Objective, optima: Sequence[np.ndarray], steady: bool) -> np.ndarray:
    """The last optimum of a path, moved on once more if the penalty falls at a steady rate."""
    return objective.extrapolated(optima[-2], optima[-1], 1.0) if steady else optima[-1]


def cold_start(
    objective: Objective, preconditioner: Preconditioner, steps: StepCounter
) -> np.ndarray:
    """The parameters to start from when no earlier fit offers any.

    From zero, a weak L1 penalty lets in more features than the few rows on a hinge's margin can
    determine. If it falls slowly, they never enter (Friedman, Hastie and Tibshirani, 2010).
    """
    design, penalty = objective.design, objective.penalty
    theta = objective.origin()
    is_wide = design.num_rows < _ROWS_PER_FEATURE * design.width
    if not (is_wide and penalty.l1 and objective.family.has_margin):
        return theta
    objective = smoothed(objective, WIDEST)
    ratios = np.abs(objective.at(theta).gradient) / objective.l1
    # A penalty this many times stronger leaves all but a few weights at zero.
    headroom = np.sort(np.append([1.0] * _FEW, ratios[np.isfinite(ratios)]))[-_FEW]
    for power in range(min(int(math.log(headroom, _RATIO)), _MAX_STAGES), 0, -1):
        stronger = dataclasses.replace(penalty, l1=penalty.l1 * _RATIO**power)
        stage = Objective(design, objective.family, stronger, objective.by_feature)
        theta = descend(stage, preconditioner, theta, _STAGE_TOL, steps, confirm=False).theta
    return theta
