"""Positive definite stand-ins for the Hessian: what the solver multiplies by and solves with."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from tflogreg.solvers.blocks import symmetric
from tflogreg.solvers.threads import blas_for

_OUTLIER_SPIKE = 1e3


class Matrix:
    """A symmetric matrix, of which only the lower triangle is read, plus a diagonal.

    Like `Diagonal`, it acts on each row of an array of shape `(count, size)`.
    """

    def __init__(self, lower: np.ndarray, ridge: np.ndarray, factor: float = 1.0) -> None:
        self._lower, self._ridge, self._factor = lower, ridge, factor
        self.size = len(ridge)

    @cached_property
    def _cholesky(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor of the matrix scaled to a unit diagonal, and that scale."""
        scale = (self._factor * self._lower.diagonal().astype(np.float64) + self._ridge) ** -0.5
        potrf = get_lapack_funcs("potrf", (self._lower,))
        root = (scale * self._factor**0.5).astype(self._lower.dtype)
        # Rounding can leave a singular matrix slightly indefinite.
        for damping in [0.0, *np.geomspace(30 * np.finfo(root.dtype).eps, self.size, 12)]:
            scaled = np.multiply(self._lower, root[:, None], order="F")
            scaled *= root
            np.fill_diagonal(scaled, 1.0 + damping)
            with blas_for(self.size):
                cholesky, failed = potrf(scaled, lower=True, overwrite_a=True, clean=False)
            if not failed:
                break
        return cholesky, scale

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """The inverse times each row."""
        cholesky, scale = self._cholesky
        right = (rows * scale).astype(cholesky.dtype, copy=False)
        if len(rows) == 1:
            trsv = get_blas_funcs("trsv", (cholesky,))
            half = trsv(cholesky, right[0], lower=True)
            return trsv(cholesky, half, lower=True, trans=True)[None] * scale
        potrs = get_lapack_funcs("potrs", (cholesky,))
        return potrs(cholesky, right.T, lower=True)[0].T * scale

    def times(self, rows: np.ndarray) -> np.ndarray:
        """The matrix times each row."""
        symv = get_blas_funcs("symv", (self._lower,))
        products = [symv(self._factor, self._lower, row, lower=True) for row in rows]
        return np.array(products) + self._ridge * rows

    def restrict(self, indices: np.ndarray) -> "Matrix":
        """The rows and columns with these increasing indices."""
        lower = self._lower.T.take(indices, 0).take(indices, 1).T
        return Matrix(lower, self._ridge[indices], self._factor)

    def plus(self, diagonal: np.ndarray) -> "Matrix":
        """The matrix with more on its diagonal."""
        return Matrix(self._lower, self._ridge + diagonal, self._factor)


class Diagonal:
    """A diagonal plus the outer product of one vector, which accounts for the features' means."""

    def __init__(self, diagonal: np.ndarray, vector: np.ndarray) -> None:
        self._diagonal, self._vector = diagonal, vector
        self.size = len(diagonal)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """The inverse times each row, by the Sherman–Morrison formula."""
        scaled = self._vector / self._diagonal
        along = np.einsum("ij,j->i", rows, scaled) / (1.0 + np.einsum("j,j", scaled, self._vector))
        return rows / self._diagonal - along[:, None] * scaled

    def times(self, rows: np.ndarray) -> np.ndarray:
        """The matrix times each row."""
        along = np.einsum("ij,j->i", rows, self._vector)
        return rows * self._diagonal + along[:, None] * self._vector

    def restrict(self, indices: np.ndarray) -> "Diagonal":
        """The rows and columns with these indices."""
        return Diagonal(self._diagonal[indices], self._vector[indices])

    def plus(self, diagonal: np.ndarray) -> "Diagonal":
        """The matrix with more on its diagonal."""
        return Diagonal(self._diagonal + diagonal, self._vector)


class Metric:
    """A block-diagonal matrix. A single part is repeated along the whole diagonal.

    `spike` is the loss's largest curvature along a feature, over that along a typical one.
    """

    def __init__(self, parts: Sequence[Matrix | Diagonal], spike: float) -> None:
        self._parts = parts
        self.has_outlier = spike > _OUTLIER_SPIKE

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """The inverse times the flattened `vectors`, in their shape."""
        return self._apply("solve", vectors)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The matrix times the flattened `vectors`, in their shape."""
        return self._apply("times", vectors)

    def _apply(self, method: str, vectors: np.ndarray) -> np.ndarray:
        by_part = vectors.reshape(len(self._parts), -1, self._parts[0].size)
        results = [getattr(p, method)(v) for p, v in zip(self._parts, by_part, strict=True)]
        return np.stack(results).reshape(vectors.shape)

    def restrict(self, indices: np.ndarray) -> list[Matrix | Diagonal]:
        """The blocks that are left of the rows and columns with these increasing indices."""
        owners, within = np.divmod(indices, self._parts[0].size)
        return [
            self._parts[owner % len(self._parts)].restrict(within[owners == owner])
            for owner in np.unique(owners)
        ]


def assemble(lowers: list[np.ndarray], count: int) -> np.ndarray:
    """The matrix of `count` by `count` symmetric blocks, given those of `np.tril_indices`."""
    width = len(lowers[0])
    matrix = np.empty((count, width, count, width), lowers[0].dtype)
    for lower, a, b in zip(lowers, *np.tril_indices(count), strict=True):
        matrix[a, :, b] = matrix[b, :, a] = symmetric(lower)
    return matrix.reshape(count * width, -1).T
