"""Fits data that has more features than rows in the space that its rows span.

Without an L1 term the optimal weights are a combination of the rows, by the representer theorem. A
factor of the rows' inner products then serves as a square design with the same optimum (Hastie and
Tibshirani, 2004).
"""

import numpy as np
from scipy import linalg, sparse

from tflogreg.solvers.data import machine
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows, with_values
from tflogreg.solvers.methods.descent import Outcome, StepCounter
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import descend_in_stages
from tflogreg.solvers.objective import Objective

_MIN_FEATURES = 64  # With fewer, a direct fit is as fast.
_MAX_ROWS, _MAX_SPARSE_ROWS = 4096, 512


def is_wide(objective: Objective) -> bool:
    """Whether the optimum lies in the span of fewer rows than there are features."""
    design = objective.design
    has_few_rows = design.num_features > max(1.25 * design.num_rows, _MIN_FEATURES)
    return has_few_rows and design.is_local and not objective.has_l1 and not design.has_outliers


def has_few_rows(design: Design) -> bool:
    """Whether factorising the rows' inner products is affordable."""
    return design.num_rows <= (_MAX_SPARSE_ROWS if design.is_sparse else _MAX_ROWS)


def rows_in_user_scale(design: Design) -> Rows:
    """The rows with the scale of the user's features, in which all weights have one penalty."""
    rows = design.whole()
    x, scale = rows.features, design.scale
    if (scale != 1).any():
        x = with_values(x, x.data * scale[x.indices]) if design.is_sparse else x * scale
    return rows._replace(features=x)


class RowSpace:
    """The square design that stands for a wide one, for all the fits of a path."""

    def __init__(self, design: Design) -> None:
        self._x, labels, weights, offset = rows_in_user_scale(design)
        with machine.blas_threads(design.threads):
            products = self._x @ self._x.T
            products = products.toarray() if sparse.issparse(products) else products
            factor, order, rank, _ = linalg.lapack.dpstrf(np.nan_to_num(products).T, lower=True)
        factor, order = np.tril(factor[:, :rank]), order - 1
        # The `_basis` rows span all the others, and `_triangle` is their part of the factor.
        self._basis, self._triangle = order[:rank], factor[:rank]
        self._square = Design.from_arrays(
            factor[np.argsort(order)],
            labels,
            weights,
            offset=offset,
            intercept=design.intercept,
            center=design.centered,
        )
        self._preconditioner: Preconditioner | None = None

    def descend(
        self, objective: Objective, theta: np.ndarray, tol: float, steps: StepCounter
    ) -> Outcome:
        """Like `descend_in_stages`. The caller still has to judge the result on its own design."""
        design, theta = objective.design, objective.by_score(theta)
        small = Objective(self._square, objective.family, objective.penalty)
        self._preconditioner = self._preconditioner or Preconditioner(small)
        kernel, bias = np.zeros((len(self._basis), len(theta))), theta[:, -1] * design.intercept
        if theta.any():
            scores = self._x @ (theta[:, : design.num_features] / design.scale).T
            kernel = linalg.solve_triangular(self._triangle, scores[self._basis], lower=True)
        start = self._square.from_user(kernel, bias).reshape(small.shape)
        outcome = descend_in_stages(small, self._preconditioner, start, tol, steps)

        kernel, bias = self._square.to_user(small.by_score(outcome.theta), np.float64)
        shares = np.zeros((design.num_rows, len(theta)))
        shares[self._basis] = linalg.solve_triangular(self._triangle, kernel, "T", lower=True)
        parts = [(shares.T @ self._x) * design.scale] + [bias[:, None]] * design.intercept
        return outcome._replace(theta=np.hstack(parts).reshape(objective.shape))
