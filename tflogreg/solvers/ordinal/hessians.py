"""An ordinal objective's versions of the functions that estimate a Hessian."""

from typing import Any

import numpy as np

from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.methods import hessians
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
