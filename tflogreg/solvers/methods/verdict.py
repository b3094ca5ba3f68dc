"""Decides whether a point is the optimum, when the steps have almost nothing left to gain.

The decrease that a step predicts rests on an estimate of the Hessian, which can be blind in two
ways. Its damping, or a diagonal's ignorance of correlations, hides a direction along which features
nearly cancel. And one outlier's curvature, which vanishes as soon as that row is fitted, hides the
pull of all the other rows. The gradient shows both, so the verdict rests on the gradient.
"""

import numpy as np

from tflogreg.solvers.methods import proximal
from tflogreg.solvers.methods.estimates import LEAST_CURVATURE, Diagonal, Estimate
from tflogreg.solvers.objective import Objective, Point

GOOD_ENOUGH = 1e-6
"""The relative gap that a converged fit is sure to be within, unless `tol` allows more."""

# For a problem that is too large for any matrix, this stands in for `LEAST_CURVATURE`. It is as
# small as L-BFGS can resolve.
_LEAST_CURVATURE_BY_DIAGONAL = 1e-14
DISTRUST = 1e3
"""An inexact Hessian may predict a decrease that is this many times too small."""

_NO_GAP = 1e-24  # A relative decrease this small is the gradient's rounding.
_FILTERS = 3  # After more, a matrix's own rounding errors could erase a hidden direction.
_ORDINARY_CURVATURE = 0.01  # A low guess at the curvature of the ordinary rows, over the objective.
_TOL_SLACK = 10  # A bound on the gap is looser than its estimate, so it may be this times `tol`.


def allowed_gap(tol: float) -> float:
    """The relative gap that the gradient must show, once the estimated one is under `tol`."""
    return max(_TOL_SLACK * tol, GOOD_ENOUGH)


def ridge_bound(objective: Objective, point: Point, estimate: Estimate | None = None) -> float:
    """The most that the weights can still gain, given the L2 penalty: the duality gap.

    The intercept gains only what an estimate predicts, as no other feature can hide it.
    """
    if not objective.penalty.l2 or objective.by_feature.free.size:
        return np.inf
    features = objective.design.num_features
    slopes = objective.steepest(point)
    slopes = estimate.centered(slopes) if estimate and not objective.has_l1 else slopes
    slopes = objective.by_score(slopes)[:, :features]
    return 0.5 * float(np.einsum("ij,ij->j", slopes, slopes) @ (1.0 / objective.ridge[:features]))


def is_evident(objective: Objective, point: Point, tol: float) -> bool:
    """Whether the gradient alone shows that a point is within `tol`, with no Hessian."""
    allowed = tol * objective.magnitude(point.value)
    return (
        ridge_bound(objective, point) <= allowed and _behind_outliers(objective, point) <= allowed
    )


def is_credible(
    objective: Objective, point: Point, gap: float, is_exact: bool, allowed: float
) -> bool:
    """Whether an estimated gap shows the true one to be `allowed`, apart from damping."""
    if not is_exact and DISTRUST * gap > allowed:
        return False
    is_zero = gap <= _NO_GAP * objective.magnitude(point.value)
    return is_zero or _behind_outliers(objective, point) <= allowed


def _behind_outliers(objective: Objective, point: Point) -> float:
    """The most that one weight could gain if only rows of ordinary size gave it curvature."""
    design = objective.design
    curvature = _ORDINARY_CURVATURE * objective.magnitude(point.value) * design.typical**2
    squares = np.square(objective.by_score(objective.steepest(point))).max(0)
    return float((squares / (curvature + objective.ridge[: design.width] + 1e-300)).max(initial=0))


def behind_damping(
    objective: Objective, estimate: Estimate, point: Point, step: np.ndarray, allowed: float
) -> bool:
    """Whether more than `allowed` may be gained along directions that `estimate` can't resolve."""
    steepest = objective.steepest(point)
    if isinstance(estimate, Diagonal):
        features, ridge = objective.design.num_features, objective.ridge[: objective.design.width]
        least = ridge + _LEAST_CURVATURE_BY_DIAGONAL * estimate.diagonal
        gains = 0.5 * np.square(estimate.centered(steepest)) / least
        return not gains[:, :features].sum() <= allowed
    after = point.theta + step
    steepest = estimate.centered(point.gradient + objective.l1 * np.sign(after))
    blocks = list(proximal.restricted(estimate, (after != 0) | (objective.l1 == 0)))
    residuals = [steepest.ravel()[indices] for indices, _ in blocks]
    # Multiplying by `damping·matrix⁻¹` keeps the part of the gradient that meets only the damping,
    # and shrinks every other part.
    for _ in range(_FILTERS):
        bound = 0.0
        for residual, (_, matrix) in zip(residuals, blocks, strict=True):
            residual[:] = matrix.solve(residual) * matrix.damping
            least = matrix.ridge + LEAST_CURVATURE * matrix.diagonal
            bound += 0.5 * float(residual @ (residual / least))
        if bound <= allowed:
            return False
    return True
