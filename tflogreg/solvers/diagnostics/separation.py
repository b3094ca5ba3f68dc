"""Finds out whether an unpenalised fit has a finite optimum (Albert and Anderson, 1984).

When some direction separates rows from the other classes, the loss only flattens along it, and
the steps stop wherever the gain has become too small to see. So the weights are pushed further
out and fitted again: an optimum pulls them back, and a separating direction leaves them there.
"""

import numpy as np

from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.data.rows import feature_names
from tflogreg.solvers.diagnostics import collinearity
from tflogreg.solvers.methods.descent import StepCounter
from tflogreg.solvers.methods.preconditioned import descend
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.objective import Objective

_PUSH = 1.25
_MOVED = 0.03  # A score that stays this share further out was not pulled back.
_NAMED = 0.05  # A feature is named if its weight drifts by this share of the largest drift.
_MAX_STEPS = 5000
_MARGIN = 1e3  # A loss or a curvature this many times the fit's gap is not one that vanishes.


def is_possible(objective: Objective) -> bool:
    """A loss that reaches 0 rules it out. Under a penalty, only the free features are judged."""
    return not (objective.penalty.on_kernel or objective.family.has_margin)


def tolerance(objective: Objective) -> float:
    """The gap at which even a single separated row has next to no loss left."""
    return 1e-5 / objective.design.num_rows


def is_clearly_curved(
    objective: Objective, preconditioner: Preconditioner, theta: np.ndarray, tol: float
) -> bool:
    """Whether no direction is flat at an optimum, which rules out separation and collinearity."""
    design = objective.design
    hessian = None if design.has_outliers else preconditioner.cheap_hessian(objective, theta)
    if hessian is None:
        return False
    least = max(_MARGIN * tol, 1e-7) * np.tile(
        design.typical**2, objective.shape[1] // design.width
    )
    # One score is held fixed if a common shift of them all would be flat.
    kept = np.arange(len(least) - design.width * objective.family.shift_invariant)
    return all(matrix.restricted(kept).exceeds(least[kept]) for matrix in hessian.matrices)


def explanation(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    value: float,
    tol: float,
) -> str | None:
    """A message that names the features along which the loss falls for ever, if there are any."""
    design, k = objective.design, objective.num_scores
    negligible = _MARGIN * tolerance(objective) * objective.magnitude(value) * design.num_rows

    def saturated(block: Block) -> np.ndarray:
        is_faint = np.abs(block.weighted(objective.terms(block, theta, 1).gradient)) < negligible
        # In one-vs-one, most scores have no part in a row's loss.
        return is_faint & (objective.family.gradient(block.labels, np.zeros(is_faint.shape)) != 0)

    if not design.total(lambda block: [saturated(block).sum()], k)[0]:
        return None
    again = descend(objective, preconditioner, _PUSH * theta, tol, StepCounter(_MAX_STEPS))
    drift = objective.by_score(again.theta - theta)

    def moved(block: Block) -> list[int]:
        scores = objective.times(block, theta)
        is_far = np.abs(objective.times(block, drift)) > _MOVED * (1.0 + np.abs(scores))
        return [(is_far & saturated(block)).sum() if is_far.any() else 0]

    if not design.total(moved, k)[0]:
        return None
    # Weights also drift where they change no probability, and that separates nothing.
    drift = collinearity.effective(design, drift)
    if objective.family.shift_invariant:
        drift = drift - drift.mean(0)
    sizes = np.abs(drift * design.typical)[:, : design.num_features].max(0)
    features = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _NAMED * sizes.max())]
    return (
        "No finite optimum exists, because of separation: some or all rows are separated from "
        f"the other classes by {feature_names(features, design.feature_names)}, so the loss keeps "
        "falling as the weights grow. Add an `l2` penalty."
    )
