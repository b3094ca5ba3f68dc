"""Fits data with values, such as fill values, that are too extreme for the steps to get past.

Such a value acts in one of two ways, whatever its size. Either its row ends so far on the right
side that it has no loss, or it pins its feature's weight to almost 0. So the fit is made with the
value clipped, which changes the optimum by a few parts in `LIMIT`, and then carried over.
"""

import numpy as np

from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.methods.descent import Ending, Outcome, StepCounter
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import HINGE_GAP, descend_in_stages
from tflogreg.solvers.methods.verdict import GOOD_ENOUGH
from tflogreg.solvers.objective import Objective

LIMIT = 2.0**30
"""The largest value that is fitted as it is, in units of its feature's typical size."""

_PINNED_SCORE = 1e3  # A weight that gives a clipped value a smaller score is pinned by it.
_BALANCED = 0.01  # Terms whose sum is under this share of their size have cancelled.


def are_in(design: Design) -> bool:
    """Whether any value is beyond the limit."""
    return design.has_outliers and bool((design.units.peak > LIMIT * design.units.typical).any())


def carry_over(
    objective: Objective, clipped: Design, fitted: Outcome, tol: float, steps: StepCounter
) -> Outcome:
    """The optimum of `objective`, from the outcome of its fit to the `clipped` design."""
    design, units = objective.design, objective.design.units
    kernel, bias = clipped.to_user(fitted.theta.reshape(-1, design.width), np.float64)
    theta = design.from_user(kernel, bias)
    shrinkage = np.minimum(LIMIT * units.typical / units.peak, 1.0)
    weights = theta[:, : design.num_features]
    # The extreme rows keep the scores that pinned weights gave them.
    is_pinned = np.abs(weights) * LIMIT * units.typical < _PINNED_SCORE
    if not objective.family.separable:
        is_pinned = is_pinned.all(0)
    weights *= np.where(is_pinned, shrinkage, 1.0)
    theta = theta.reshape(objective.shape)

    value, size = objective.value(theta), objective.magnitude(fitted.value)
    slack = 0.1 * (HINGE_GAP if objective.family.has_kink else GOOD_ENOUGH) * size
    carried = Outcome(theta, value, fitted.ending)
    if fitted.ending is not Ending.OPTIMUM:
        return carried
    if value <= fitted.value + slack and not (is_pinned & (shrinkage < 1) & (weights != 0)).any():
        return carried
    finished = carried._replace(ending=Ending.ROUNDING)
    if np.isfinite(units.peak**2).all():
        finished = descend_in_stages(objective, Preconditioner(objective), theta, tol, steps)
    best = finished if finished.value < value or np.isnan(value) else carried
    if best.value <= fitted.value + slack:
        return best._replace(ending=Ending.OPTIMUM)
    if finished.ending is Ending.OPTIMUM and _pulls_cancel(objective, finished.theta):
        return finished
    return best._replace(ending=Ending.ROUNDING)


def _pulls_cancel(objective: Objective, theta: np.ndarray) -> bool:
    """Whether the gradient by each extreme feature is small beside the rows' terms in it."""
    design = objective.design

    def squares(block: Block) -> list[np.ndarray]:
        pulls = block.weighted(objective.terms(block, theta, 1).gradient)
        return [block.square_sums(np.square(pulls))]

    sizes = np.sqrt(design.total(squares, objective.num_scores)[0]) / design.num_rows
    slopes = np.abs(objective.by_score(objective.steepest(objective.at(theta))))
    extreme = np.flatnonzero(design.units.peak)
    return bool((slopes[:, extreme] <= _BALANCED * sizes[: len(slopes), extreme]).all())
