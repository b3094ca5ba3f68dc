"""The Hessian for Newton's method, and its cheaper estimates for preconditioning L-BFGS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tflogreg.solvers.blocks import Block
from tflogreg.solvers.metrics import Diagonal, Matrix, Metric, assemble
from tflogreg.solvers.objective import Objective

Estimate = Callable[[np.ndarray], Metric]
"""The loss's curvature, waiting for one score's ridge to be added."""


def hessian(objective: Objective, theta: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The mean loss's Hessian by all the parameters of a coupled family, from a share of rows."""
    a, b = np.tril_indices(objective.num_scores)

    def weights(block: Block) -> np.ndarray:
        return block.thin(objective.curvatures(block, theta, diagonal=False)[:, a, b], share)

    return assemble(objective.design.grams(weights, len(a)), objective.num_scores)


def score_hessians(
    objective: Objective, theta: np.ndarray, share: float, dtype: np.dtype
) -> list[np.ndarray]:
    """The lower triangle of each score's own block of the Hessian."""

    def weights(block: Block) -> np.ndarray:
        by_score = objective.curvatures(block, theta, diagonal=True).T
        return np.column_stack([block.thin(column[:, None], share) for column in by_score])

    return objective.design.grams(weights, objective.num_scores, dtype)


@dataclass
class _Dense:
    """Lower triangles, each to be multiplied by `factor`, from `share` of the rows."""

    objective: Objective
    lowers: list[np.ndarray]
    share: float
    factor: float = 1.0

    def __call__(self, ridge: np.ndarray) -> Metric:
        design = self.objective.design
        parts, spike = [], 0.0
        # Enough to keep the gradient's rounding errors from causing long steps where all is flat.
        damping = 1e-6 if design.product_dtype == np.float32 else 1e-13
        for lower in self.lowers:
            diagonal = self.factor * lower.diagonal().astype(np.float64).reshape(-1, design.width)
            typical = _typical(diagonal, design.intercept)
            spike = max(spike, diagonal.max() / typical)
            extra = ridge + damping * (diagonal + typical)
            if self.share < 1.0:
                # A sample can miss a rare feature: allow it the curvature of one sampled row.
                extra += np.maximum(typical / (self.share * design.num_rows) - diagonal, 0.0)
            parts.append(Matrix(lower, extra.ravel(), self.factor))
        return Metric(parts, spike)


def _typical(diagonal: np.ndarray, intercept: bool) -> float:
    """The curvature along a feature of unit size. A hinge may have none at all."""
    return float(diagonal[:, -1].mean() if intercept else np.median(diagonal)) or 1.0


def full(objective: Objective, theta: np.ndarray, share: float) -> Estimate:
    """The Hessian of a coupled family."""
    return _Dense(objective, [hessian(objective, theta, share)], share)


def by_score(objective: Objective, theta: np.ndarray, share: float) -> Estimate:
    """A matrix for each score: the Hessian of a separable family."""
    lowers = score_hessians(objective, theta, share, objective.design.gram_dtype)
    return _Dense(objective, lowers, share)


def shared(objective: Objective, theta: np.ndarray, share: float) -> Estimate:
    """One matrix for all the scores, from each row's mean curvature."""
    design = objective.design

    def weights(block: Block) -> np.ndarray:
        curvatures = objective.curvatures(block, theta, diagonal=True)
        return block.thin(curvatures.mean(1, keepdims=True), share)

    return _Dense(objective, design.grams(weights, dtype=design.gram_dtype), share)


def scaled_gram(objective: Objective, theta: np.ndarray, share: float) -> Estimate:
    """The design's own sampled Gram matrix, which all its fits share, times the mean curvature."""
    design, k = objective.design, objective.num_scores
    (total,) = design.total(lambda b: (objective.curvatures(b, theta, diagonal=True).sum(),), k)
    return _Dense(objective, [design.sampled_gram], share, float(total) / k or 1.0)


def diagonal(objective: Objective, theta: np.ndarray, share: float) -> Estimate:
    """For each score, the features' means and variances under its curvature."""

    def moments(block: Block) -> tuple[np.ndarray, ...]:
        curvatures = objective.curvatures(block, theta, diagonal=True)
        return curvatures.sum(0)[:, None], block.sums(curvatures), block.square_sums(curvatures)

    totals, sums, squares = objective.design.total(moments, objective.num_scores)
    totals = np.where(totals, totals, 1.0)
    means = sums / np.sqrt(totals)
    # The intercept has no variance, and the formula for the inverse divides by it.
    variances = np.maximum(squares - np.square(means), 1e-6 * squares)
    # A rare feature's curvature changes most with its few rows' scores: allow it one mean row's.
    variances += totals / objective.design.num_rows

    def metric(ridge: np.ndarray) -> Metric:
        parts = [Diagonal(v + ridge, m) for v, m in zip(variances, means, strict=True)]
        return Metric(parts, (variances / totals).max())

    return metric
