"""Fits data that has more features than rows in the space that its rows span.

Without an L1 term the optimal weights are a combination of the rows, by the representer theorem. A
factor of the rows' inner products then serves as a square design with the same optimum (Hastie and
Tibshirani, 2004).
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tflogreg.matrices import dense, slices
from tflogreg.solvers.data import machine
from tflogreg.solvers.data.blocks import WIDE
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows, with_values
from tflogreg.solvers.data.spool import Spool
from tflogreg.solvers.factors import Factors, FeaturePenalties
from tflogreg.solvers.methods.descent import Outcome, StepCounter
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import descend_in_stages
from tflogreg.solvers.objective import Objective

_MIN_FEATURES = 64  # With fewer, a direct fit is as fast.
_MAX_SPREAD = 1e3  # A feature this many times the median's size stays out of the inner products.
_MAX_PART_WIDTH = 2048  # So many features are scaled at a time.


def is_wide(objective: Objective) -> bool:
    """Whether the optimum lies in the span of fewer rows than there are features."""
    design = objective.design
    square_width = design.num_rows + len(objective.by_feature.free)
    has_few_rows = design.num_features > max(1.25 * square_width, _MIN_FEATURES)
    is_plain = not (objective.has_l1 or objective.family.has_thresholds)
    return has_few_rows and design.is_local and is_plain


def _inner_products(x: Any, factors: np.ndarray, threads: int) -> np.ndarray:
    """Those of the rows, with each feature multiplied by its factor."""
    if sparse.issparse(x):
        x = with_values(x, x.data * factors[x.indices])
        return (x @ x.T).toarray()

    def of_part(columns: slice) -> np.ndarray:
        part = x[:, columns] * factors[columns] if (factors[columns] != 1).any() else x[:, columns]
        return part @ part.T

    parts = slices(len(factors), min(math.ceil(len(factors) / 2), _MAX_PART_WIDTH))
    return reduce(np.add, machine.in_parallel(of_part, parts, threads))


class RowSpace:
    """The square design that stands for a wide one, for all the fits of a path."""

    def __init__(self, objective: Objective) -> None:
        design, free = objective.design, objective.by_feature.free
        x, labels, weights, offset = design.whole()
        self._equalizers = equalizers = objective.by_feature.equalizers
        # Features that are unpenalised, or would drown the others in the inner products, stay as
        # columns of their own.
        sizes = np.maximum(design.units.typical, design.units.peak) * np.abs(equalizers)
        large = np.flatnonzero(sizes > _MAX_SPREAD * np.median(sizes))[: design.num_rows]
        self._own = np.union1d(large, free)
        own = dense(x[:, self._own]) * equalizers[self._own]
        self._factors = equalizers.copy()
        self._factors[self._own] = 0.0
        products = np.nan_to_num(_inner_products(x, self._factors, design.threads))
        with machine.blas_threads(design.threads if len(products) > WIDE else 1):
            factor, order, rank, _ = linalg.lapack.dpstrf(products.T, lower=True)
        factor, order = np.tril(factor[:, :rank]), order - 1
        # The `_basis` rows span all the others, and `_triangle` is their part of the factor.
        self._x, self._basis, self._triangle = x, order[:rank], factor[:rank]
        rows = Rows(np.hstack([factor[np.argsort(order)], own]), labels, weights, offset)
        self._square = Design(
            Spool([rows], np.inf), intercept=design.intercept, center=design.centered
        )
        is_penalized = np.append(np.ones(rank), ~np.isin(self._own, free))
        self._by_feature = FeaturePenalties(self._square, Factors(is_penalized))
        self._preconditioner: Preconditioner | None = None

    def descend(
        self, objective: Objective, theta: np.ndarray, tol: float, steps: StepCounter
    ) -> Outcome:
        """Like `descend_in_stages`. The caller still has to judge the result on its own design."""
        design, theta, rank = objective.design, objective.by_score(theta), len(self._basis)
        small = Objective(self._square, objective.family, objective.penalty, self._by_feature)
        self._preconditioner = self._preconditioner or Preconditioner(small)
        start = np.zeros(small.shape)
        if theta.any():
            weights = (theta[:, : design.num_features] / self._equalizers).T
            scores = (self._x @ (weights * self._factors[:, None]))[self._basis]
            kernel = np.vstack(
                [linalg.solve_triangular(self._triangle, scores, lower=True), weights[self._own]]
            )
            start = self._square.from_user(kernel, theta[:, -1]).reshape(small.shape)
        outcome = descend_in_stages(small, self._preconditioner, start, tol, steps)

        kernel, bias = self._square.to_user(small.by_score(outcome.theta), np.float64)
        shares = np.zeros((design.num_rows, len(theta)))
        shares[self._basis] = linalg.solve_triangular(
            self._triangle, kernel[:rank], "T", lower=True
        )
        weights = shares.T @ self._x * self._factors
        weights[:, self._own] = kernel[rank:].T
        parts = [weights * self._equalizers] + [bias[:, None]] * design.intercept
        return outcome._replace(theta=np.hstack(parts).reshape(objective.shape))
