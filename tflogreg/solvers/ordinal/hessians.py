"""An ordinal objective's versions of the functions that estimate a Hessian."""

from typing import Any

import numpy as np
from scipy import linalg

from tflogreg.solvers.data.blocks import Block, symmetric
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.units import Units
from tflogreg.solvers.methods import hessians, whitening
from tflogreg.solvers.methods.estimates import BlockDiagonal
from tflogreg.solvers.objective import Point
from tflogreg.solvers.ordinal.objective import OrdinalObjective


def _by_gaps(block: Block, springs: list[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's second derivative by its location and each gap, and each gap's own curvature."""
    lower, upper, gap = springs
    y, classes = block.labels, np.arange(1, count - 1)[:, None]
    crossed = (y > classes) * -(lower + upper) - (y == classes) * upper
    return crossed.T, np.bincount(y, gap, count)[1:-1] - crossed.sum(1)


@hessians.full.register
@hessians.by_score.register
def _matrix(
    objective: OrdinalObjective, point: Point, share: float, dtype: np.dtype, columns: Any = None
) -> BlockDiagonal:
    design, count = objective.design, objective.family.num_classes
    own = columns[0] if columns else np.arange(design.width)
    features = own[own < design.num_features]
    size = len(features)

    def add(block: Block, grams: list[np.ndarray]) -> None:
        springs = objective.hessians(block, point)
        curvatures = np.maximum(springs[0] + springs[1], 0.0)
        if share < 1:  # The same rows serve for every entry, so that the matrix stays definite.
            kept = block.thinned(block.weights, share)
            springs, curvatures = [kept * spring for spring in springs], kept * curvatures
        gram = np.zeros((size + 1, size + 1), order="F")
        block.add_gram(gram, curvatures, features if columns else None)
        whole, gaps = grams[0], slice(size, -1)
        whole[:size, :size] += gram[:-1, :-1]
        whole[-1, :size] += gram[-1, :-1]
        whole[-1, -1] += gram[-1, -1]
        crossed, diagonal = _by_gaps(block, springs, count)
        sums = block.sums(crossed) if count > 2 else np.empty((0, design.width))
        whole[gaps, :size] += sums[:, features]
        whole[-1, gaps] += sums[:, -1]
        # To a later gap's rows, an earlier gap is only a move of the location.
        whole[gaps, gaps] += np.diag(diagonal) - np.tri(count - 2, k=-1) * sums[:, -1:]

    (gram,) = design.grams(add, [len(own)], np.float64)
    return BlockDiagonal([hessians.damped(objective, gram, own, share)], columns)


@hessians.curvature_moments.register
def _moments(objective: OrdinalObjective, block: Block, point: Point) -> list[np.ndarray]:
    springs = objective.hessians(block, point)
    curvatures = np.maximum(springs[0] + springs[1], 0.0)[:, None]
    crossed, diagonal = _by_gaps(block, springs, objective.family.num_classes)
    sums = np.insert(block.sums(curvatures)[0], -1, crossed.sum(0))
    squares = np.insert(block.square_sums(curvatures)[0], -1, diagonal)
    return [curvatures.sum(0)[:, None], sums[None], squares[None]]


@whitening.whitened_design.register
def _whitened(objective: OrdinalObjective, used: np.ndarray) -> tuple[Design, np.ndarray]:
    # The features are centred first, so that the intercept can stay a column of ones.
    design = objective.design
    features = used[used < design.num_features]
    size, gram = len(features), symmetric(design.gram(features=features))
    order, means = np.roll(np.arange(size + 1), 1), gram[-1, :-1]
    columns = np.append(design.width - 1, features)
    factor = hessians.damped(objective, gram[np.ix_(order, order)], columns, 1.0, ridge=0).root()
    root = np.eye(len(used))
    root[:size, :size], root[-1, :size] = factor[1:, 1:], means
    inverse = linalg.solve_triangular(factor[1:, 1:], np.eye(size), check_finite=False)

    def rows(block: Block) -> Rows:
        pieces = block.dense_pieces(np.ones_like(block.weights), features, np.float64, size + 1)
        x = np.vstack([np.empty((0, size)), *((x[:, :-1] - means) @ inverse for _, x in pieces)])
        return Rows(x, block.labels, block.weights, block.offset)

    zeros, ones = np.zeros(size), np.ones(size)
    units = Units(shift=zeros, scale=ones, typical=ones, peak=zeros)
    return design.with_rows(map(rows, design.blocks()), units=units), root
