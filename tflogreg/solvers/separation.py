"""Finds out whether an unpenalised fit has a finite optimum.

When some direction separates rows from the other classes, the loss only flattens along it, and
the steps stop wherever the gain has become too small to see. So the weights are pushed further
out and fitted again: an optimum pulls them back, and a separating direction leaves them there.
"""

import numpy as np

from tflogreg.solvers import newton
from tflogreg.solvers.blocks import Block
from tflogreg.solvers.descent import Budget, descend, magnitude
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.preconditioner import Preconditioner

_PUSH = 1.25
_MOVED = 0.03
_MAX_STEPS = 5000


def is_possible(objective: Objective) -> bool:
    """A penalty rules separation out, and so does a loss that reaches 0."""
    return not (objective.penalty.on_kernel or objective.has_margin)


def tolerance(objective: Objective) -> float:
    """The gap at which even a single separated row has next to no loss left."""
    return 1e-5 / objective.design.num_rows


def _is_clearly_curved(objective: Objective, point: Point) -> bool:
    """Whether a sample of the rows already shows that no direction is flat."""
    design = objective.design
    if (
        not objective.family.separable
        or design.width > 512
        or design.sample_size == design.num_rows
    ):
        return False
    share = design.sample_size / design.num_rows
    lowers = newton.score_hessians(objective, point.theta, share, design.gram_dtype)
    return all(np.linalg.eigvalsh(lower)[0] > 1e-4 for lower in lowers)


def separating_features(
    objective: Objective, preconditioner: Preconditioner, point: Point, tol: float
) -> np.ndarray | None:
    """The features along which the loss falls for ever, strongest first. None if there are none."""
    design = objective.design
    negligible = 1e3 * tolerance(objective) * magnitude(objective, point) * design.total_weight
    origin = np.zeros_like(point.theta)

    def saturated(block: Block) -> np.ndarray:
        pulls = np.abs(objective.losses(block, point.theta)[1]) * block.weights[:, None]
        is_faint = pulls < negligible
        # In one-vs-one, most scores have no part in a row's loss.
        return is_faint & (objective.losses(block, origin)[1] != 0) if is_faint.any() else is_faint

    if _is_clearly_curved(objective, point):
        return None
    if not design.total(lambda block: (saturated(block).sum(),), objective.num_scores)[0]:
        return None
    again = descend(objective, preconditioner, _PUSH * point.theta, tol, Budget(_MAX_STEPS))
    drift = objective.by_score(again.point.theta - point.theta)

    def moved(block: Block) -> tuple[int]:
        scores = block.scores(objective.by_score(point.theta))
        is_far = np.abs(block.scores(drift)) > _MOVED * (1.0 + np.abs(scores))
        return ((is_far & saturated(block)).sum() if is_far.any() else 0,)

    if not design.total(moved, objective.num_scores)[0]:
        return None
    sizes = np.abs(drift[:, : design.num_features]).max(0)
    return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= 0.05 * sizes.max())]
