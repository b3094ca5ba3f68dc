"""Fits data that has more features than rows in the space that its rows span.

Without an L1 term the optimal weights are a combination of the rows, by the representer theorem. A
factor of the rows' inner products then serves as a square design with the same optimum (Hastie and
Tibshirani, 2004).
"""

from functools import reduce
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tflogreg.solvers.data import machine
from tflogreg.solvers.data.blocks import WIDE
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows, with_values
from tflogreg.solvers.data.spool import Spool
from tflogreg.solvers.methods.descent import Outcome, StepCounter
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import descend_in_stages
from tflogreg.solvers.objective import Objective

_MIN_FEATURES = 64  # With fewer, a direct fit is as fast.
_MAX_SPREAD = 1e3  # A feature this many times the median's size stays out of the inner products.


def is_wide(objective: Objective) -> bool:
    """Whether the optimum lies in the span of fewer rows than there are features."""
    design = objective.design
    has_few_rows = design.num_features > max(1.25 * design.num_rows, _MIN_FEATURES)
    return has_few_rows and design.is_local and not objective.has_l1


def rows_in_user_scale(design: Design) -> Rows:
    """The rows with the scale of the user's features, in which all weights have one penalty."""
    rows = design.whole()
    x, scale = rows.features, design.scale
    if (scale != 1).any():
        x = with_values(x, x.data * scale[x.indices]) if design.is_sparse else x * scale
    return rows._replace(features=x)


def _inner_products(x: Any, threads: int) -> np.ndarray:
    if sparse.issparse(x):
        return (x @ x.T).toarray()
    parts = np.array_split(x, 2, axis=1)
    return reduce(np.add, machine.in_parallel(lambda part: part @ part.T, parts, threads))


class RowSpace:
    """The square design that stands for a wide one, for all the fits of a path."""

    def __init__(self, design: Design) -> None:
        x, labels, weights, offset = rows_in_user_scale(design)
        # Features that would drown the others in the inner products stay as columns of their own.
        sizes = np.maximum(design.units.typical, design.units.peak) * np.abs(design.scale)
        self._large = np.flatnonzero(sizes > _MAX_SPREAD * np.median(sizes))[: design.num_rows]
        large = sparse.csr_array(x[:, self._large]).toarray()
        if self._large.size:
            is_kept = ~np.isin(np.arange(len(sizes)), self._large)
            x = with_values(x, x.data * is_kept[x.indices]) if design.is_sparse else x * is_kept
        products = np.nan_to_num(_inner_products(x, design.threads))
        with machine.blas_threads(design.threads if len(products) > WIDE else 1):
            factor, order, rank, _ = linalg.lapack.dpstrf(products.T, lower=True)
        factor, order = np.tril(factor[:, :rank]), order - 1
        # The `_basis` rows span all the others, and `_triangle` is their part of the factor.
        self._x, self._basis, self._triangle = x, order[:rank], factor[:rank]
        rows = Rows(np.hstack([factor[np.argsort(order)], large]), labels, weights, offset)
        self._square = Design(
            Spool([rows], np.inf), intercept=design.intercept, center=design.centered
        )
        self._preconditioner: Preconditioner | None = None

    def descend(
        self, objective: Objective, theta: np.ndarray, tol: float, steps: StepCounter
    ) -> Outcome:
        """Like `descend_in_stages`. The caller still has to judge the result on its own design."""
        design, theta, rank = objective.design, objective.by_score(theta), len(self._basis)
        small = Objective(self._square, objective.family, objective.penalty)
        self._preconditioner = self._preconditioner or Preconditioner(small)
        start = np.zeros(small.shape)
        if theta.any():
            weights = (theta[:, : design.num_features] / design.scale).T
            scores = (self._x @ weights)[self._basis]
            kernel = np.vstack(
                [linalg.solve_triangular(self._triangle, scores, lower=True), weights[self._large]]
            )
            start = self._square.from_user(kernel, theta[:, -1]).reshape(small.shape)
        outcome = descend_in_stages(small, self._preconditioner, start, tol, steps)

        kernel, bias = self._square.to_user(small.by_score(outcome.theta), np.float64)
        shares = np.zeros((design.num_rows, len(theta)))
        shares[self._basis] = linalg.solve_triangular(
            self._triangle, kernel[:rank], "T", lower=True
        )
        weights = shares.T @ self._x
        weights[:, self._large] = kernel[rank:].T
        parts = [weights * design.scale] + [bias[:, None]] * design.intercept
        return outcome._replace(theta=np.hstack(parts).reshape(objective.shape))
