"""The products that a pass takes with one block of rows, dense or sparse."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import get_blas_funcs

from tflogreg.matrices import dense, slices
from tflogreg.solvers.data import machine
from tflogreg.solvers.data.rows import Rows, with_values

WIDE = 1024
"""A Gram matrix wider than this is updated in place, by all of BLAS's threads."""

_CACHED_ENTRIES = 2**17  # A temporary array of this size stays in the processor's cache.
_MAX_UNPACKED_PRODUCT = 10**6  # OpenBLAS doesn't repack for up to this many multiplications.
_FEW_COLUMNS = 1 / 32  # It pays to gather the columns that L1 uses, up to this share of them.
_FEW_VECTORS, _MAX_REREAD_ENTRIES = 3, 2**19  # The shared cache holds so many entries.
_NARROW = 24  # Rows up to this length are faster to handle by column.
_MIN_GRAM_ROWS = 512  # With fewer rows, updating the Gram matrix costs more than the product.


class Block:
    """Rows of the design matrix `X`, whose column of ones for the intercept is last and implicit.

    Args:
        rows: The rows, with weights that average 1 over the design.
        index: The block's place in the design.
        intercept: Whether `X` has the column of ones.
        convert: Turns the rows' features into the solver's, if they aren't that already.
        place: Turns those into the operand of `@` in a pass, if that is another object.
    """

    def __init__(
        self,
        rows: Rows,
        index: int,
        intercept: bool,
        convert: Callable[[Any], Any] | None = None,
        place: Callable[[np.ndarray, int], Any] | None = None,
    ) -> None:
        self._features, self.labels, self.weights, self.offset = rows
        self.index, self.intercept, self._convert, self._place = index, intercept, convert, place
        self._is_weighted = bool((self.weights != 1).any())

    @cached_property
    def features(self) -> Any:
        """`X` without the column of ones."""
        return self._convert(self._features) if self._convert else self._features

    @cached_property
    def _operand(self) -> Any:
        x = self.features
        if self._place:
            return self._place(x, self.index)
        is_large = x.size > _CACHED_ENTRIES and not sparse.issparse(x) and x.flags.c_contiguous
        return _InSlices(x) if is_large else x

    def weighted(self, by_row: np.ndarray) -> np.ndarray:
        """A matrix with each row multiplied by that row's weight."""
        return by_row * self.weights[:, None].astype(by_row.dtype) if self._is_weighted else by_row

    def times(self, theta: np.ndarray) -> np.ndarray:
        """`X·thetaᵀ`, in the dtype of the features."""
        theta = theta.astype(self.features.dtype, copy=False)
        x, weights = self.features, theta[:, : self.features.shape[1]]
        is_wide = x.shape[1] > WIDE and not (self._place or sparse.issparse(x))
        if is_wide and np.count_nonzero(is_used := weights.any(0)) < _FEW_COLUMNS * x.shape[1]:
            product = x[:, is_used] @ weights[:, is_used].T
        else:
            product = self._operand @ weights.T
        # NumPy is slow along short rows, so the result is laid out by column.
        return np.add(product, theta[:, -1] if self.intercept else 0, order="F")

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """The same, plus the rows' offsets."""
        scores = self.times(theta)
        if self.offset is not None:
            scores += self.offset[:, None]
        return scores

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        """`by_rowᵀ·X`, in float64."""
        by_row = by_row.astype(self.features.dtype, copy=False)
        return self._with_intercept(by_row.T @ self._operand, by_row)

    def square_sums(self, by_row: np.ndarray) -> np.ndarray:
        """The same, with each entry of `X` squared."""
        x = self.features
        squares = with_values(x, np.square(x.data)) if sparse.issparse(x) else np.square(x)
        return self._with_intercept(by_row.T.astype(x.dtype) @ squares, by_row)

    def _with_intercept(self, sums: np.ndarray, by_row: np.ndarray) -> np.ndarray:
        last = [by_row.sum(0)[:, None]] * self.intercept
        return np.concatenate([sums, *last], 1, dtype=np.float64)

    def thinned(self, importance: np.ndarray, share: float) -> np.ndarray:
        """A factor for each row that keeps about `share` of them, and leaves sums unbiased.

        A row's chance of staying is in proportion to its `importance`, so a `share` above 1 drops
        only rows that hardly count. A `share` of 1 keeps them all.
        """
        total = importance.sum()
        if share == 1 or not 0 < total < np.inf:
            return (importance != 0).astype(importance.dtype)
        chance = np.minimum(importance * (share * len(importance) / total), 1.0)
        return (self._draws < chance) / np.maximum(chance, self._draws)

    @cached_property
    def _draws(self) -> np.ndarray:
        return 1.0 - np.random.default_rng(self.index).random(len(self.weights), np.float32)

    def dense_pieces(
        self, factors: np.ndarray, columns: np.ndarray | None, dtype: Any, width: int
    ) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
        """The rows of `X` times their `factors`, a few at a time, and which rows those are.

        Rows whose factor is 0 are left out. `columns` chooses among the features.
        """
        x = self.features if columns is None else self.features[:, columns]
        kept = None if factors.all() else np.flatnonzero(factors)
        is_narrow, width = width <= _NARROW, max(width, 1)
        step = max(_CACHED_ENTRIES // width, _MIN_GRAM_ROWS)
        step = _MAX_UNPACKED_PRODUCT // width**2 if is_narrow else step
        for some in slices(len(factors if kept is None else kept), step):
            rows = some if kept is None else kept[some]
            by_row = factors[rows, None].astype(dtype, copy=False)
            can_take = isinstance(x, np.ndarray) and x.flags.c_contiguous
            part = x.take(rows, 0) if can_take and isinstance(rows, np.ndarray) else dense(x[rows])
            piece = np.empty(
                (len(by_row), x.shape[1] + self.intercept), dtype, "F" if is_narrow else "C"
            )
            if is_narrow or part.dtype != dtype:  # A product is slow to convert or transpose.
                piece[:, : x.shape[1]], piece[:, x.shape[1] :] = part, 1.0
                piece *= by_row
            else:
                np.multiply(part, by_row, out=piece[:, : x.shape[1]])
                piece[:, x.shape[1] :] = by_row
            yield rows, piece

    def add_gram(
        self, gram: np.ndarray, weights: np.ndarray, columns: np.ndarray | None = None
    ) -> None:
        """Adds `Xᵀ·diag(weights)·X` to the lower triangle of a Fortran-ordered `gram`."""
        if not sparse.issparse(self.features):
            for sign in (1, -1) if weights.min(initial=0) < 0 else (1,):
                roots = np.sqrt(np.maximum(sign * weights, 0))
                for _, piece in self.dense_pieces(roots, columns, gram.dtype, len(gram)):
                    add_square(gram, piece, sign)
            return
        kept = np.flatnonzero(weights)
        x = self.features if columns is None else self.features[:, columns]
        x, weights = (x, weights) if len(kept) == len(weights) else (x[kept], weights[kept])
        weighted = with_values(x, x.data * np.repeat(weights, np.diff(x.indptr)))
        gram[: x.shape[1], : x.shape[1]] += (x.T @ weighted).toarray()
        if self.intercept:
            gram[-1] += np.append(weights @ x, weights.sum())


class _InSlices:
    """A dense matrix that takes its products with a thin one a few rows at a time.

    BLAS repacks both factors of a large product, which doubles its cost when one of them is thin.
    """

    __array_ufunc__ = None  # This makes NumPy leave `array @ self` to this class.

    def __init__(self, x: np.ndarray) -> None:
        self._x = x

    def _slices(self, thinness: int) -> tuple[np.ndarray, int]:
        """A stack of equal slices, if they are worth having, and the number of rows in it."""
        count, width = self._x.shape
        size = _MAX_UNPACKED_PRODUCT // (width * thinness)
        is_worth_it = 1 < thinness <= size and not machine.repacks_small_products()
        covered = count // size * size if is_worth_it else 0
        return self._x[:covered].reshape(-1, size or 1, width), covered

    def _suits_vectors(self, thinness: int) -> bool:
        """Whether reading the matrix once for each vector is faster than repacking it."""
        is_few = thinness <= _FEW_VECTORS and self._x.size <= _MAX_REREAD_ENTRIES
        return is_few and machine.repacks_small_products()

    def __matmul__(self, thin: np.ndarray) -> np.ndarray:
        if self._suits_vectors(thin.shape[1]):
            return np.matvec(self._x, thin.T).T
        slices, covered = self._slices(thin.shape[1])
        if not covered:
            return np.dot(thin.T, self._x.T).T
        product = np.empty((len(self._x), thin.shape[1]), thin.dtype)
        thin = np.ascontiguousarray(thin)
        np.matmul(slices, thin, out=product[:covered].reshape(*slices.shape[:2], thin.shape[1]))
        np.dot(self._x[covered:], thin, out=product[covered:])
        return product

    def __rmatmul__(self, thin: np.ndarray) -> np.ndarray:
        if self._suits_vectors(len(thin)):
            return np.vecmat(thin, self._x)
        slices, covered = self._slices(len(thin))
        if not covered or slices.shape[1] < 8 * len(thin):  # Summing the slices would cost more.
            return np.dot(thin, self._x)
        left = np.ascontiguousarray(thin.T[:covered]).reshape(*slices.shape[:2], -1)
        return (left.swapaxes(1, 2) @ slices).sum(0) + thin[:, covered:] @ self._x[covered:]


def add_square(gram: np.ndarray, rows: np.ndarray, sign: float = 1.0) -> None:
    """Adds `sign·rowsᵀ·rows` to a Fortran-ordered `gram`, of which the lower triangle counts."""
    if len(gram) > WIDE:
        syrk = get_blas_funcs("syrk", (gram,))
        syrk(sign, rows.T, beta=1.0, c=gram, lower=True, overwrite_c=True)
        return
    # NumPy calls that routine too, and lets other threads run meanwhile. Given a copy, it calls the
    # general product instead, which is faster while it needs no repacking.
    other = rows.copy("K") if rows.size * len(gram) <= _MAX_UNPACKED_PRODUCT else rows
    (np.add if sign > 0 else np.subtract)(gram, np.dot(rows.T, other).T, out=gram)


def symmetric(lower: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this lower triangle."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
