"""Steps for an objective with an L1 term: proximal Newton steps on a working set.

The method is that of Lee, Sun and Saunders (2014), and the working set grows as in skglm (Bertrand
and others, 2022). Where the Hessian is only estimated, L-BFGS corrects the step within its orthant,
much as in OWL-QN (Andrew and Gao, 2007).
"""

from collections.abc import Iterator

import numpy as np

from tflogreg.solvers.methods import lasso
from tflogreg.solvers.methods.estimates import BlockDiagonal, Diagonal, Estimate, Matrix
from tflogreg.solvers.methods.lbfgs import History, dot
from tflogreg.solvers.objective import Objective, Point

_LEAST_ENTERING = 32  # Fewer would save less than the extra steps cost.
_NEAR = 0.9  # A weight may leave 0 in this step if its gradient is this share of its penalty.


def working_set(objective: Objective, point: Point) -> np.ndarray:
    """Marks the non-zero weights, and at most as many again of those most eager to leave 0."""
    chosen = (point.theta != 0) | (objective.l1 == 0)
    for own, eagerness in zip(chosen, np.abs(point.gradient) / objective.l1, strict=True):
        eager = np.flatnonzero(~own & (eagerness > _NEAR))
        limit = max(int(own.sum()), _LEAST_ENTERING)
        if len(eager) > limit:
            eager = eager[np.argpartition(-eagerness[eager], limit)[:limit]]
        own[eager] = True
    if objective.design.intercept:
        objective.by_score(chosen)[:, -1] = True
    return chosen


def restricted(estimate: BlockDiagonal, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Matrix]]:
    """Each block of the estimate on the `chosen` parameters, with their flat indices."""
    count = len(estimate.matrices)
    rows = count if estimate.columns else chosen.size // len(estimate.matrices[0].diagonal)
    for index, own in enumerate(chosen.reshape(rows, -1)):
        matrix = estimate.matrices[index % count]
        columns = estimate.columns[index] if estimate.columns else np.arange(len(own))
        kept = np.flatnonzero(own[columns])
        if kept.size:
            block = matrix if len(kept) == len(columns) else matrix.restricted(kept)
            yield index * len(own) + columns[kept], block


def step(objective: Objective, estimate: Estimate, history: History, point: Point) -> np.ndarray:
    """A step towards the minimum of the quadratic model plus the L1 term."""
    theta, steepest = point.theta, objective.steepest(point)
    chosen, l1 = working_set(objective, point), np.broadcast_to(objective.l1, theta.shape)
    proximal = _minimum(estimate, chosen, theta, point.gradient, l1)
    step = history.correct(proximal, steepest)
    if not history.count:
        return step
    # The correction may neither bring back a weight that the model sets to 0 nor change a sign.
    step = np.where(((theta + step) * (theta + proximal) > 0) | (l1 == 0), step, -theta)
    return np.where(dot(step, steepest) < 0, step, proximal)


def _minimum(
    estimate: Estimate, chosen: np.ndarray, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray
) -> np.ndarray:
    """The step to the minimum of the estimate's model, which moves only the `chosen` weights."""
    if isinstance(estimate, Diagonal):
        shape, curvature = estimate.diagonal.shape, estimate.diagonal
        slope, at, bound = estimate.centered(gradient), theta.reshape(shape), l1.reshape(shape)
        step = np.clip(-at, -(slope + bound) / curvature, -(slope - bound) / curvature)
        return estimate.uncentered(step * chosen.reshape(shape)).reshape(theta.shape)
    step, arrays = np.zeros(theta.size), [array.ravel() for array in (theta, gradient, l1)]
    for indices, matrix in restricted(estimate, chosen):
        step[indices] = lasso.minimize(matrix, *(array[indices] for array in arrays))
    return step.reshape(theta.shape)
