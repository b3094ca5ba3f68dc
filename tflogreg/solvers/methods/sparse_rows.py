"""Fits a large sparse design that has more features than rows, with vectors of the rows' length.

The weights are `Xᵀ·a` for some shares `a`, one for each row and score. The steps are exactly those
of L-BFGS on the weights, but they are carried out on the shares and on the scores `X·Xᵀ·a`, so the
history is small and the line search takes no product (Chapelle, 2007).
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from tflogreg.solvers.data import machine
from tflogreg.solvers.data.rows import with_values
from tflogreg.solvers.methods.descent import Descent, Ending, Step, StepCounter
from tflogreg.solvers.objective import Objective, Point

# Nothing here makes up for features of very different sizes. So no feature's sum of squares may
# exceed a row's by more than this factor, as it would in raw counts but doesn't in TF-IDF.
_MAX_IMBALANCE = 1e3
_MAX_STEPS = 200  # A problem that takes more needs a preconditioner.
_NOISE = 1e-12  # The relative rounding error of a value.
_PARTS = 2  # Each part costs a sum of the scores, so more threads gain little.


def suits(objective: Objective) -> bool:
    """Whether a wide problem is one for this method."""
    design, penalty = objective.design, objective.penalty
    if not (design.is_sparse and penalty.l2) or penalty.on_bias or objective.family.has_kink:
        return False
    squares = _squares(objective)
    is_balanced = squares.max() <= _MAX_IMBALANCE * squares.sum() / design.num_rows
    return is_balanced and not objective.by_feature.free.size


def _squares(objective: Objective) -> np.ndarray:
    """Each feature's sum of squares, in the units in which all weights have one penalty."""
    design = objective.design
    return design.squares * np.square(objective.by_feature.equalizers / design.scale)


class SparseRowSpace:
    """The objective as a function of each score's shares, centred scores and intercept."""

    has_l1, is_convex = False, True

    def __init__(self, objective: Objective) -> None:
        design = objective.design
        x, self._labels, weights, offset = design.whole()
        self._equalizers = equalizers = objective.by_feature.equalizers
        self._x = with_values(x, x.data * equalizers[x.indices]) if (equalizers != 1).any() else x
        self._weights, self._offset = weights / design.num_rows, 0.0 if offset is None else offset
        self._family, self._design = objective.family, design
        self._n, self._k = design.num_rows, objective.num_scores
        self.shape = objective.shape[0], self._k // objective.shape[0] * (2 * self._n + 1)
        # The products only steer the steps, so float32 will do. Each thread takes some columns.
        columns = sparse.csc_array(self._x, dtype=np.float32)
        cuts = np.searchsorted(columns.indptr, np.linspace(0, columns.nnz, _PARTS + 1))
        self._parts = [columns[:, start:stop] for start, stop in pairwise(cuts)]
        curvature = self._family.terms(self._labels, np.zeros((self._n, self._k))).curvature
        self._level = float(self._weights @ curvature.diagonal().mean(1))
        self._theta = np.zeros(self.shape)  # Each fit of a path starts where the last one ended.

    def _split(self, vector: np.ndarray) -> list[np.ndarray]:
        """Views of the shares, the scores and the intercepts, each with a row for each score."""
        return np.split(vector.reshape(self._k, -1), [self._n, 2 * self._n], 1)

    def _centered(self, by_row: np.ndarray) -> np.ndarray:
        """With an intercept, the features' means are taken out, which helps the steps."""
        return by_row - by_row.mean(1, keepdims=True) if self._design.intercept else by_row

    def at(self, theta: np.ndarray) -> Point:
        """The gradient by the weights is `Xᵀ·r`, and a step changes the value by `r·Δscores`."""
        shares, scores, bias = self._split(theta)
        values, slopes, _ = self._family.terms(self._labels, (scores + (bias + self._offset)).T, 1)
        gradient = np.zeros(self.shape)
        _, residuals, by_bias = self._split(gradient)
        np.multiply(slopes.T, self._weights, out=residuals)
        by_bias[:, 0] = residuals.sum(1) * self._design.intercept
        residuals += self._ridge * shares - by_bias / self._n
        penalty = 0.5 * self._ridge * np.einsum("ij,ij", shares, scores)
        return Point(theta, float(self._weights @ values + penalty), gradient)

    def steepest_descent(self, gradient: np.ndarray) -> np.ndarray:
        """The step of steepest descent in the weights."""
        _, residuals, by_bias = self._split(gradient)
        step, size = np.empty(self.shape), np.abs(residuals).max() or 1.0
        shares, scores, bias = self._split(step)
        thin = (residuals / size).T.astype(np.float32, "C")
        threads = self._design.threads
        products: Any = sum(machine.in_parallel(lambda x: x @ (x.T @ thin), self._parts, threads))
        shares[:], bias[:] = residuals, by_bias * (self._stiffness / self._level)
        np.multiply(self._centered(products.T), size, out=scores)
        step /= -self._stiffness
        return step

    def descend(
        self, objective: Objective, tol: float, steps: StepCounter
    ) -> tuple[np.ndarray, bool]:
        """New parameters, and whether they seem to be within `tol`. The caller judges them."""
        design, self._ridge = self._design, 2 * objective.penalty.l2
        self._stiffness = self._ridge + self._level * _squares(objective).sum() / self._n**2
        descent = _SteepestDescent(self, self.at(self._theta), tol)
        is_close = descent.run(steps, _MAX_STEPS) is Ending.OPTIMUM
        self._theta = descent.point.theta
        shares, _, bias = self._split(self._theta)
        weights = self._centered(shares) @ self._x
        last = [bias - weights @ self._x.mean(0)[:, None]] * design.intercept
        return np.hstack([weights * self._equalizers, *last]).reshape(objective.shape), is_close


class _SteepestDescent(Descent):
    @property
    def noise(self) -> float:
        return _NOISE * self.point.value

    def propose(self) -> Step:
        return self.corrected(self.objective.steepest_descent(self.point.gradient))
