"""Computes a Hessian to twice the digits, for features that nearly cancel.

A Gram matrix squares the condition number, so in float64 it can't tell apart features that agree
to seven digits. Its Cholesky factor still makes them far less alike. The Hessian of the features
divided by that factor is accurate, and the two factors together are a root of the true Hessian.
This is the shifted Cholesky QR of Fukaya and others (2020).
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from tflogreg.solvers.data.blocks import Block, symmetric
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.units import Units
from tflogreg.solvers.methods import hessians
from tflogreg.solvers.methods.estimates import LEAST_CURVATURE, BlockDiagonal, RootMatrix
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.solution import Penalty


def _whitened_design(objective: Objective, used: np.ndarray) -> tuple[Design, np.ndarray]:
    """The design `X[:, used]·U⁻¹`, and the matrix `U`.

    The features are centred first, so that an intercept stays a column of ones.
    """
    design = objective.design.in_float64
    features, first = used[used < design.num_features], int(design.intercept)
    size, gram = len(features), symmetric(design.gram(features=features))
    columns = np.append(used[len(used) - first :], features)
    factor = hessians.damped(objective, np.roll(gram, first, (0, 1)), columns, 1.0, ridge=0).root()
    root, means = np.eye(len(used)), gram[-1, :size] * first
    root[:size, :size] = factor[first:, first:]
    root[-1, :size] += means
    inverse = linalg.solve_triangular(root[:size, :size], np.eye(size), check_finite=False)

    def rows(block: Block) -> Rows:
        pieces = block.dense_pieces(np.ones_like(block.weights), features, np.float64, len(gram))
        x = np.vstack([np.empty((0, size)), *((x[:, :size] - means) @ inverse for _, x in pieces)])
        return Rows(x, block.labels, block.weights, block.offset)

    zeros, ones = np.zeros(size), np.ones(size)
    units = Units(shift=zeros, scale=ones, typical=ones, peak=zeros)
    chunks = map(rows, design.blocks())
    return design.with_rows(chunks, intercept=design.intercept, units=units), root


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
        design.cache["whitened"] = used, *_whitened_design(objective, used)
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
