"""Computes a Hessian to twice the digits, for features that nearly cancel.

A Gram matrix squares the condition number, so in float64 it can't tell apart features that agree
to seven digits. Its Cholesky factor still makes them far less alike. The Hessian of the features
divided by that factor is accurate, and the two factors together are a root of the true Hessian.
This is the shifted Cholesky QR of Fukaya and others (2020).
"""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
from scipy import linalg

from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.units import Units
from tflogreg.solvers.methods import hessians
from tflogreg.solvers.methods.estimates import LEAST_CURVATURE, BlockDiagonal, RootMatrix
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.solution import Penalty


@singledispatch
def whitened_design(objective: Objective, used: np.ndarray) -> tuple[Design, np.ndarray]:
    """The design `X[:, used]·U⁻¹`, and the triangular matrix `U`."""
    design, features = objective.design.in_float64, hessians.features_among(objective, used)
    root = hessians.damped(objective, design.gram(features=features), used, 1.0, ridge=0).root()
    inverse = linalg.solve_triangular(root, np.eye(len(used)), check_finite=False)

    def rows(block: Block) -> Rows:
        pieces = block.dense_pieces(np.ones_like(block.weights), features, np.float64, len(used))
        x = np.vstack([np.empty((0, len(used))), *(piece @ inverse for _, piece in pieces)])
        return Rows(x, block.labels, block.weights, block.offset)

    zeros, ones = np.zeros(len(used)), np.ones(len(used))
    units = Units(shift=zeros, scale=ones, typical=ones, peak=zeros)
    return design.with_rows(map(rows, design.blocks()), intercept=False, units=units), root


def estimate(
    make: Callable,
    objective: Objective,
    point: Point,
    share: float,
    columns: hessians.Columns = None,
) -> BlockDiagonal:
    """The estimate that `make` gives, on at least these `columns`, from the whitened features."""
    design = objective.design
    used = np.unique(np.concatenate(columns)) if columns else np.arange(design.width)
    if not np.array_equal(design.cache.get("whitened", [None])[0], used):
        design.cache["whitened"] = used, *whitened_design(objective, used)
    _, whitened, root = design.cache["whitened"]
    theta = objective.by_score(point.theta)[:, used] @ root.T
    unpenalized = type(objective)(whitened, objective.family, Penalty())
    matrices = []
    for matrix in make(unpenalized, Point(theta, point.value, theta), share, np.float64).matrices:
        scores = np.arange(len(matrix.diagonal) // len(used))
        indices = (scores[:, None] * design.width + used).ravel()
        factor = (matrix.root().reshape(-1, len(used)) @ root).reshape(len(indices), -1)
        damping = LEAST_CURVATURE * np.square(factor).sum(0)
        matrices.append(RootMatrix(factor, objective.ridge[indices], damping))
    return BlockDiagonal(matrices, columns and [indices] * len(matrices))
