"""A start for weak L1 penalties on wide data, reached through stronger ones.

From zero, a weak penalty lets more features in than the rows can determine, and the active set
then needs thousands of steps to shed them. Under a slowly falling penalty they never enter.
"""

import dataclasses
import math

import numpy as np

from tflogreg.solvers.descent import Budget, descend
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.preconditioner import Preconditioner
from tflogreg.solvers.smoothing import smoothest

_ROWS_PER_FEATURE = 3  # With more, a direct fit is as fast.
_RATIO, _MAX_STAGES, _TOL = 5.0, 8, 1e-2


def cold_start(objective: Objective, preconditioner: Preconditioner, budget: Budget) -> np.ndarray:
    """The parameters to start from when no earlier fit offers any."""
    design, penalty = objective.design, objective.penalty
    theta = np.zeros(objective.shape)
    if not penalty.l1 or design.num_rows >= _ROWS_PER_FEATURE * design.width:
        return theta
    objective = smoothest(objective)
    with np.errstate(all="ignore"):
        ratios = np.abs(objective.at(theta).gradient) / objective.l1
    # A penalty this many times stronger leaves every weight at zero.
    headroom = ratios.max(where=np.isfinite(ratios), initial=1.0)
    for power in range(int(math.log(headroom, _RATIO)), 0, -1)[:_MAX_STAGES]:
        stronger = dataclasses.replace(penalty, l1=penalty.l1 * _RATIO**power)
        stage = Objective(design, objective.family, stronger)
        theta = descend(stage, preconditioner, theta, _TOL, budget).point.theta
    return theta
