"""Where a fit starts: from the optima under stronger penalties."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tflogreg.solvers.descent import Budget, descend
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.preconditioner import Preconditioner
from tflogreg.solvers.smoothing import smoothest
from tflogreg.solvers.solution import Penalty

_ROWS_PER_FEATURE = 3  # With more, a direct fit is as fast.
_RATIO, _MAX_STAGES, _TOL = 5.0, 8, 1e-2


def warm_start(objective: Objective, earlier: Sequence[tuple[Penalty, np.ndarray]]) -> np.ndarray:
    """The last optimum of a path, moved on once more if the penalty falls at a steady rate."""
    if len(earlier) < 2:
        return earlier[-1][1]
    (first, before), (second, last) = earlier[-2:]
    a, b, c = (penalty.l1 + penalty.l2 for penalty in (first, second, objective.penalty))
    is_steady = math.isclose(a * c, b * b, rel_tol=0.2)
    return objective.extrapolated(before, last, 1.0) if is_steady else last


def cold_start(objective: Objective, preconditioner: Preconditioner, budget: Budget) -> np.ndarray:
    """The parameters to start from when no earlier fit offers any.

    From zero, a weak L1 penalty lets more features in than the rows of wide data can determine, and
    shedding them takes thousands of steps. Under a slowly falling penalty they never enter.
    """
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
