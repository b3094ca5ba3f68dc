"""Computes the Hessian, or an estimate of it, from the rows.

`solvers.ordinal` registers its own versions of the functions that dispatch on the objective.
"""

from collections.abc import Sequence
from functools import partial, singledispatch
from itertools import pairwise

import numpy as np

from tflogreg.solvers.data.blocks import Block, add_square
from tflogreg.solvers.methods.estimates import DAMPING, BlockDiagonal, Diagonal, Matrix, Pooled
from tflogreg.solvers.objective import Objective, Point

_NEARLY_ALL = 30.0  # At this share, a row with 1/30 of the mean curvature is sure to stay.
_LEAST_LEVEL = 1e-30  # Any less would allow steps that the line search can't shorten enough.
_MAX_SPREAD = 1e3  # A score's curvature is taken to be at least the mean over this.

type Columns = Sequence[np.ndarray] | None
"""For each score, the columns of the design to use, which include the intercept's. None is all."""


def _curvatures(objective: Objective, block: Block, point: Point) -> np.ndarray:
    # Labels that rounding has left just under 0 can make a curvature negative.
    return block.weighted(np.maximum(objective.hessians(block, point).diagonal(), 0.0))


def features_among(objective: Objective, columns: np.ndarray) -> np.ndarray:
    """These columns without the intercept's."""
    return columns[:-1] if objective.design.intercept else columns


def score_grams(
    objective: Objective, point: Point, share: float, dtype: np.dtype, columns: Columns = None
) -> list[np.ndarray]:
    """The lower triangle of each score's own block of the loss's Hessian."""
    design, k = objective.design, objective.num_scores

    def add(block: Block, grams: list[np.ndarray]) -> None:
        for score, curvatures in enumerate(_curvatures(objective, block, point).T):
            weights = curvatures * block.thinned(curvatures, share) if share < 1 else curvatures
            features = features_among(objective, columns[score]) if columns else None
            block.add_gram(grams[score], weights, features)

    return design.grams(add, [*map(len, columns)] if columns else [design.width] * k, dtype, k)


@singledispatch
def by_score(
    objective: Objective, point: Point, share: float, dtype: np.dtype, columns: Columns = None
) -> BlockDiagonal:
    """A matrix for each score. For a separable family, that is the Hessian."""
    grams = score_grams(objective, point, share, dtype, columns)
    own: Sequence = columns or [slice(objective.design.width)] * len(grams)
    matrices = [damped(objective, *pair, share) for pair in zip(grams, own, strict=True)]
    return BlockDiagonal(matrices, columns)


@singledispatch
def full(
    objective: Objective, point: Point, share: float, dtype: np.dtype, columns: Columns = None
) -> BlockDiagonal:
    """The Hessian of a family whose scores are coupled, as one matrix."""
    design, k = objective.design, objective.num_scores
    own = columns or [np.arange(design.width)] * k
    used = np.unique(np.concatenate(own)) if columns else None
    places = [slice(None) if used is None else np.searchsorted(used, chosen) for chosen in own]
    spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, own)]).tolist())]
    size = spans[-1].stop
    # A float32 Hessian is not exact anyway, so it can do without most rows that are well fitted.
    kept = _NEARLY_ALL if share == 1 and dtype == np.float32 else share

    def add(block: Block, grams: list[np.ndarray]) -> None:
        hessians = objective.hessians(block, point)
        curvatures, coupling = hessians.diagonal(), hessians.coupling()
        weights = block.weights * block.thinned(curvatures.sum(1) * block.weights, kept)
        features = None if used is None else features_among(objective, used)
        for rows, x in block.dense_pieces(np.sqrt(weights), features, dtype, size):
            x = np.ascontiguousarray(x.T)
            parts, spread = [x[place] for place in places], np.empty((size, x.shape[1]), dtype)
            # The last term gives each score's own block, which the others get wrong.
            for sign, factors in [*coupling, (0.0, np.sqrt(curvatures))]:
                by_score = factors[rows].T.astype(dtype, "C")
                for part, span, factor in zip(parts, spans, by_score, strict=True):
                    np.multiply(part, factor, out=spread[span])
                if sign:
                    add_square(grams[0], spread.T, sign)
            for gram, span in zip(grams[1:], spans, strict=True):
                add_square(gram, spread[span].T)

    gram, *blocks = design.grams(add, [size, *map(len, own)], dtype, k)
    for block, span in zip(blocks, spans, strict=True):
        gram[span, span] = block
    indices = np.concatenate([score * design.width + chosen for score, chosen in enumerate(own)])
    matrix = damped(objective, gram, indices % design.width, share)
    return BlockDiagonal([matrix], columns and [indices])


def pooled(objective: Objective, point: Point, share: float, dtype: np.dtype) -> BlockDiagonal:
    """One matrix for all the scores: the design's Gram matrix times the mean curvature."""
    design, k = objective.design, objective.num_scores
    if (share, dtype) not in design.cache:
        design.cache[share, dtype] = design.gram(dtype, share)
    gram, width = design.cache[share, dtype], slice(design.width)

    def moments(block: Block) -> list[np.ndarray]:
        curvatures = _curvatures(objective, block, point)
        return [curvatures.sum(0)[:, None], block.sums(curvatures)]

    totals, sums = design.mean(moments, k)
    level = float(totals.mean()) or 1.0
    if objective.has_l1 or not design.centered:
        return BlockDiagonal([damped(objective, gram * level, width, share)])
    covariance = gram - np.outer(gram[-1], gram[-1] / gram[-1, -1]).T
    covariance[-1, -1] = gram[-1, -1]
    covariance *= level
    matrix = damped(objective, covariance, width, share)
    totals = np.maximum(totals, level / _MAX_SPREAD)
    means = sums / totals
    means[:, -1] = 0.0
    own = (matrix.diagonal - matrix.ridge) * (totals / level) + matrix.ridge
    return Pooled(matrix, Diagonal(own, means))


@singledispatch
def curvature_moments(objective: Objective, block: Block, point: Point) -> list[np.ndarray]:
    """For each score, the sums of the curvature times 1, each column, and each column's square."""
    curvatures = _curvatures(objective, block, point)
    return [curvatures.sum(0)[:, None], block.sums(curvatures), block.square_sums(curvatures)]


def diagonal(objective: Objective, point: Point, share: float, dtype: np.dtype) -> Diagonal:
    """For each score, the features' means and variances under its curvature."""
    design, moments = objective.design, partial(curvature_moments, objective, point=point)
    totals, sums, squares = design.mean(moments, objective.num_scores)
    totals, ridge = np.where(totals, totals, 1.0), objective.ridge[: design.width]
    means = np.zeros_like(sums)
    if design.intercept and not objective.penalty.bias_l1:
        means[:, :-1] = sums[:, :-1] / (totals + ridge[-1])
    variances = np.maximum(squares - sums * means, DAMPING[design.product_dtype] * squares)
    # A rare feature's curvature changes fast with its few rows' scores, so it gets one more row's.
    return Diagonal(variances + totals / design.num_rows * design.typical**2 + ridge, means)


def damped(
    objective: Objective,
    gram: np.ndarray,
    columns: np.ndarray | slice,
    share: float,
    ridge: float = 1,
) -> Matrix:
    """A Gram matrix of these columns, from `share` of the rows, made safely positive definite."""
    design = objective.design
    diagonal, squares = gram.diagonal(), design.typical[columns] ** 2
    # This is a feature's curvature if its rows are ordinary ones. A hinge may have none at all.
    level = diagonal[-1] if design.intercept else len(gram) and np.median(diagonal / squares)
    ordinary = max(float(level) or 1.0, _LEAST_LEVEL) * squares + np.finfo(np.float64).tiny
    damping = DAMPING[gram.dtype] * (diagonal + ordinary)
    matrix = Matrix(gram, ridge * objective.ridge[columns], damping, design.threads)
    if share < 1:  # A sample can miss a rare feature, which then gets one sampled row's curvature.
        matrix.diagonal += np.maximum(ordinary / (share * design.num_rows) - diagonal, 0.0)
    return matrix
