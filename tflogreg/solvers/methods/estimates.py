"""Positive definite estimates of the objective's Hessian, and what the methods do with them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack, qr

from tflogreg.solvers.data import machine
from tflogreg.solvers.data.blocks import WIDE, symmetric

DAMPING = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-13}
"""The share of its diagonal that is added to a matrix, to outweigh its rounding errors."""

LEAST_CURVATURE = 1e-20
"""Along a direction with less than this share, the gradient itself is mostly rounding error."""


class Matrix:
    """A symmetric matrix, of which the lower triangle is read, plus a ridge and some damping."""

    def __init__(
        self, lower: np.ndarray, ridge: np.ndarray, damping: np.ndarray, threads: int = 1
    ) -> None:
        self._lower, self.ridge, self.damping, self._threads = lower, ridge, damping, threads
        self.diagonal = lower.diagonal() + ridge + damping
        self._last_part: tuple[np.ndarray, Matrix] | None = None

    @cached_property
    def _cholesky(self) -> np.ndarray:
        dtype = self._lower.dtype
        if dtype == np.float32 and not 1e-25 < self.diagonal.min() <= self.diagonal.max() < 1e25:
            dtype = np.dtype(np.float64)
        potrf = lapack.spotrf if dtype == np.float32 else lapack.dpotrf
        # Rounding can leave a singular matrix indefinite by more than the damping.
        for _ in range(16):
            matrix = self._lower.astype(dtype, "F")
            matrix.ravel("K")[:: len(matrix) + 1] = self.diagonal
            if len(matrix) > WIDE:
                with machine.blas_threads(self._threads):
                    factor, failed = potrf(matrix, lower=True, overwrite_a=True, clean=False)
            else:
                factor, failed = potrf(matrix, lower=True, overwrite_a=True, clean=False)
            if not failed:
                break
            self.diagonal, self.damping = self.diagonal + 9 * self.damping, 10 * self.damping
        return factor

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """The inverse times each row."""
        factor = self._cholesky
        if factor.dtype == np.float64:
            return lapack.dpotrs(factor, rows.T, lower=True)[0].T
        size = np.abs(rows).max() or 1.0  # A gradient may be too small for float32.
        if rows.size > len(factor):
            solved = lapack.spotrs(factor, rows.T / size, lower=True)[0]
        else:  # For one vector, two triangular solves are several times faster.
            half = blas.strsv(factor, rows.ravel() / size, lower=True)
            solved = blas.strsv(factor, half, lower=True, trans=True)
        return size * solved.T.astype(np.float64).reshape(rows.shape)

    def exceeds(self, diagonal: np.ndarray) -> bool:
        """Whether the matrix, without its ridge, is clearly above this diagonal one."""
        margin = diagonal + 10 * DAMPING[self._lower.dtype] * self._lower.diagonal()
        return not lapack.dpotrf(self._lower - np.diag(margin), lower=True, clean=False)[1]

    def restricted(self, kept: np.ndarray) -> Matrix:
        """The rows and columns with these increasing indices."""
        # Successive steps often have the same active weights, and can then share the factor.
        if self._last_part and np.array_equal(self._last_part[0], kept):
            return self._last_part[1]
        lower = self._lower.T.take(kept, 0).take(kept, 1).T
        matrix = Matrix(lower, self.ridge[kept], self.damping[kept], self._threads)
        matrix.diagonal = self.diagonal[kept]
        self._last_part = kept, matrix
        return matrix

    @cached_property
    def dense(self) -> np.ndarray:
        """The whole matrix, in float64."""
        matrix = symmetric(self._lower).astype(np.float64, copy=False)
        np.fill_diagonal(matrix, self.diagonal)
        return matrix

    def times(self, rows: np.ndarray) -> np.ndarray:
        """The matrix times each row."""
        return rows @ self.dense

    def root(self) -> np.ndarray:
        """The upper triangular `R` for which the matrix is `Rᵀ·R`."""
        return np.tril(self._cholesky).T


class RootMatrix(Matrix):
    """The matrix `factorᵀ·factor`, whose solves and products don't square the rounding errors."""

    def __init__(self, factor: np.ndarray, ridge: np.ndarray, damping: np.ndarray) -> None:
        super().__init__(factor.T @ factor, ridge, damping)
        self._factor = factor

    @cached_property
    def _cholesky(self) -> np.ndarray:
        stacked = np.vstack([self._factor, np.diag(np.sqrt(self.ridge + self.damping))])
        return qr(stacked, mode="r", check_finite=False)[0][: len(self.ridge)].T

    def restricted(self, kept: np.ndarray) -> RootMatrix:
        return RootMatrix(self._factor[:, kept], self.ridge[kept], self.damping[kept])

    def times(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self._factor.T @ self._factor + rows * (self.ridge + self.damping)


class BlockDiagonal:
    """A matrix for each score, one that all the scores share, or one for all the parameters.

    Attributes:
        columns: For each matrix, the parameters that it covers, if it doesn't cover all of its own.
    """

    def __init__(
        self, matrices: Sequence[Matrix], columns: Sequence[np.ndarray] | None = None
    ) -> None:
        self.matrices, self.columns = matrices, columns

    def centered(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the coordinates of the matrices."""
        return gradient

    def damping_along(self, step: np.ndarray) -> float:
        """The part of `stepᵀ·matrix·step` that is only damping."""
        rows: Any = step.reshape(len(self.matrices), -1)
        if self.columns:
            rows = [row[own] for row, own in zip(rows, self.columns, strict=True)]
        return sum(
            float((np.square(row).reshape(-1, len(matrix.damping)) @ matrix.damping).sum())
            for matrix, row in zip(self.matrices, rows, strict=True)
        )

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse times the parameters `vectors`, in their shape."""
        size = len(self.matrices[0].diagonal)
        if len(self.matrices) == 1:
            return self.matrices[0].solve(vectors.reshape(-1, size)).reshape(vectors.shape)
        pairs = zip(self.matrices, vectors.reshape(-1, size), strict=True)
        return np.concatenate([matrix.solve(row) for matrix, row in pairs]).reshape(vectors.shape)


class Diagonal:
    """For each score, a matrix that is diagonal once the features' means are taken out.

    Both arrays have a row for each score. `means` is 0 for the intercept, and everywhere if there
    is no intercept to absorb them.
    """

    def __init__(self, diagonal: np.ndarray, means: np.ndarray) -> None:
        self.diagonal, self._means = diagonal, means

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse times the parameters `vectors`, in their shape."""
        return self.uncentered(self.centered(vectors) / self.diagonal).reshape(vectors.shape)

    def damping_along(self, step: np.ndarray) -> float:
        """A diagonal needs no damping."""
        return 0.0

    def centered(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient by the weights of the centred features."""
        gradient = gradient.reshape(self.diagonal.shape)
        return gradient - self._means * gradient[:, -1:]

    def uncentered(self, step: np.ndarray) -> np.ndarray:
        """Turns a step of those weights, in place, into a step of the parameters."""
        step[:, -1] -= np.einsum("ij,ij->i", self._means, step)
        return step


class Pooled(BlockDiagonal):
    """One covariance matrix for all the scores, each with its own means and its own diagonal."""

    def __init__(self, matrix: Matrix, own: Diagonal) -> None:
        super().__init__([matrix])
        self._own, self._factors = own, np.sqrt(matrix.diagonal / own.diagonal)

    def centered(self, gradient: np.ndarray) -> np.ndarray:
        return self._own.centered(gradient)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        step = self._factors * super().solve(self._factors * self.centered(vectors))
        return self._own.uncentered(step).reshape(vectors.shape)


type Estimate = BlockDiagonal | Diagonal
