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


@hessians.full.register
@hessians.by_score.register
def _matrix(
    objective: OrdinalObjective, point: Point, share: float, dtype: np.dtype, columns: Any = None
) -> BlockDiagonal:
    design = objective.design
    own = columns[0] if columns else np.arange(design.width)
    features = own[own < design.num_features] if columns else None

    def add(block: Block, grams: list[np.ndarray]) -> None:
        kept = block.thinned(block.weights, share) if share < 1 else 1.0
        forms = objective.hessians(block, point).scaled(kept)
        forms.add_gram(grams[0], block, features)

    (gram,) = design.grams(add, [len(own)], np.float64)
    return BlockDiagonal([hessians.damped(objective, gram, own, share)], columns)


@hessians.curvature_moments.register
def _moments(objective: OrdinalObjective, block: Block, point: Point) -> list[np.ndarray]:
    forms = objective.hessians(block, point)
    curvatures = forms.location[:, None]
    crossed, diagonal = forms.by_gap()
    sums = np.insert(block.sums(curvatures)[0], -1, crossed)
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
