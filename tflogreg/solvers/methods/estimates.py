"""Positive definite estimates of the objective's Hessian, and what the methods do with them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack, qr

from tflogreg.solvers.data import machine
from tflogreg.solvers.data.blocks import WIDE

DAMPING = {np.dtype(np.float32): 1e-6, np.dtype(np.float64): 1e-13}
"""The share of its diagonal that is added to a matrix, to outweigh its rounding errors."""

LEAST_CURVATURE = 1e-20
"""Along a direction with less than this share, the gradient itself is mostly rounding error."""

_LEAST_SHARED = 200  # A smaller part is as quick to factorise anew.
# A shared factor leaves out this share of a part's indices, and serves until it lacks the second.
_LOOSE, _MAX_BORDER = 0.08, 0.2


class Matrix:
    """A symmetric matrix, of which the lower triangle is read, plus a ridge and some damping."""

    def __init__(
        self, lower: np.ndarray, ridge: np.ndarray, damping: np.ndarray, threads: int = 1
    ) -> None:
        self._lower, self.ridge, self.damping, self._threads = lower, ridge, damping, threads
        self.diagonal = lower.diagonal() + ridge + damping
        self._last_part: tuple[np.ndarray, Matrix] | None = None
        self._core: _Core | None = None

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
            return _solve_factored(factor, rows)
        size = np.abs(rows).max() or 1.0  # A gradient may be too small for float32.
        return size * _solve_factored(factor, rows / size).astype(np.float64)

    def with_ridge_times(self, factor: float) -> Matrix:
        """The same matrix under a penalty that is so many times as strong."""
        matrix = Matrix(self._lower, factor * self.ridge, self.damping, self._threads)
        matrix.diagonal = self.diagonal + (factor - 1) * self.ridge
        return matrix

    def exceeds(self, diagonal: np.ndarray) -> bool:
        """Whether the matrix, without its ridge, is clearly above this diagonal one."""
        margin = diagonal + 10 * DAMPING[self._lower.dtype] * self._lower.diagonal()
        return not lapack.dpotrf(self._lower - np.diag(margin), lower=True, clean=False)[1]

    def restricted(self, kept: np.ndarray, firmness: np.ndarray | None = None) -> Matrix:
        """The rows and columns with these increasing indices.

        Successive parts often differ only in a few indices, those of least `firmness`, and then
        share the factor of the others.
        """
        if not (self._last_part and np.array_equal(self._last_part[0], kept)):
            core = None if firmness is None else self._core_of(kept, firmness)
            self._last_part = kept, _Bordered(self, kept, core) if core else self._part(kept)
        return self._last_part[1]

    def _part(self, kept: np.ndarray) -> Matrix:
        part = Matrix(_take(self._lower, kept), self.ridge[kept], self.damping[kept], self._threads)
        part.diagonal = self.diagonal[kept]
        return part

    def _core_of(self, kept: np.ndarray, firmness: np.ndarray) -> _Core | None:
        """The factor of most of these indices, if sharing one is worthwhile."""
        if len(kept) < _LEAST_SHARED or self._lower.dtype != np.float64:
            return None
        least = (1 - _MAX_BORDER) * len(kept)
        if self._core and least <= self._core.covers[kept].sum() == self._core.size < len(kept):
            return self._core
        firm = kept[firmness[kept] > np.sort(firmness[kept])[int(_LOOSE * len(kept))]]
        self._core = _Core(self._lower, firm, self._part(firm)) if len(firm) >= least else None
        return self._core

    def times(self, rows: np.ndarray) -> np.ndarray:
        """The matrix times each row."""
        lower = np.asarray(self._lower, np.float64)
        added = (self.diagonal - lower.diagonal()) * rows
        if rows.ndim == 1:
            return blas.dsymv(1.0, lower, rows, lower=True) + added
        return blas.dsymm(1.0, lower, rows.T, lower=True).T + added

    def root(self) -> np.ndarray:
        """The upper triangular `R` for which the matrix is `Rᵀ·R`."""
        return np.tril(self._cholesky).T


class _Core:
    """The Cholesky factor of a part of a matrix, and the rows that would extend it."""

    def __init__(self, lower: np.ndarray, indices: np.ndarray, part: Matrix) -> None:
        self.factor, self.damping, self.size = part._cholesky, part.damping, len(indices)
        self.covers = np.zeros(len(lower), bool)
        self.covers[indices] = True
        self._lower, self._indices = lower, indices
        self._rows: dict[int, np.ndarray] = {}

    def rows(self, others: np.ndarray) -> np.ndarray:
        """The factor's row for each of these other indices."""
        if new := [index for index in others.tolist() if index not in self._rows]:
            own, lower = self._indices[:, None], self._lower
            entries = lower[np.maximum(own, new), np.minimum(own, new)]
            solved = blas.dtrsm(1.0, self.factor, entries, lower=True)
            self._rows.update(zip(new, solved.T, strict=True))
        return np.array([self._rows[index] for index in others.tolist()])


class _Bordered(Matrix):
    """A part of a matrix that solves by block elimination, from the factor of most of its rows."""

    def __init__(self, whole: Matrix, kept: np.ndarray, core: _Core) -> None:
        self._whole_lower, self._kept, self._threads = whole._lower, kept, whole._threads
        self._last_part = self._core = None
        self._factor, self._in_core = core.factor, core.covers[kept]
        rest = kept[~self._in_core]
        self._border = core.rows(rest).T
        self._rest = schur = whole._part(rest)
        overlap = self._border.T @ self._border
        schur._lower, schur.diagonal = schur._lower - overlap, schur.diagonal - overlap.diagonal()
        _ = schur._cholesky  # This may add damping.
        self.ridge, self.damping = whole.ridge[kept], np.empty(len(kept))
        self.damping[self._in_core], self.damping[~self._in_core] = core.damping, schur.damping
        self.diagonal = whole.diagonal[kept] + (self.damping - whole.damping[kept])

    @cached_property
    def _lower(self) -> np.ndarray:  # type: ignore[override]
        return _take(self._whole_lower, self._kept)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        if rows.ndim > 1:
            return np.array([self.solve(row) for row in rows])
        half, solved = blas.dtrsv(self._factor, rows[self._in_core], lower=True), rows.copy()
        rest = solved[~self._in_core] = self._rest.solve(rows[~self._in_core] - half @ self._border)
        half -= self._border @ rest
        solved[self._in_core] = blas.dtrsv(self._factor, half, lower=True, trans=True)
        return solved


def _take(lower: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return lower.T.take(kept, 0).take(kept, 1).T


def _solve_factored(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    is_single = factor.dtype == np.float32
    if rows.size > len(factor):
        return (lapack.spotrs if is_single else lapack.dpotrs)(factor, rows.T, lower=True)[0].T
    # For one vector, two triangular solves are several times faster.
    trsv = blas.strsv if is_single else blas.dtrsv
    half = trsv(factor, rows.ravel(), lower=True)
    return trsv(factor, half, lower=True, trans=True).reshape(rows.shape)


class RootMatrix(Matrix):
    """The matrix `factorᵀ·factor`, whose solves and products don't square the rounding errors."""

    def __init__(self, factor: np.ndarray, ridge: np.ndarray, damping: np.ndarray) -> None:
        super().__init__(factor.T @ factor, ridge, damping)
        self._factor = factor

    @cached_property
    def _cholesky(self) -> np.ndarray:
        stacked = np.vstack([self._factor, np.diag(np.sqrt(self.ridge + self.damping))])
        return qr(stacked, mode="r", check_finite=False)[0][: len(self.ridge)].T

    def restricted(self, kept: np.ndarray, firmness: np.ndarray | None = None) -> RootMatrix:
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
