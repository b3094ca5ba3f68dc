"""The products that a pass takes with one chunk of rows, dense or sparse."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse
from scipy.linalg import get_blas_funcs

from tflogreg.solvers.spool import Rows
from tflogreg.solvers.threads import WIDE

_ALIGNMENT = 64
_SMALL = 2**18  # Below this many entries, a call to TensorFlow takes longer than the product.
_CACHED = 2**17  # Entries of a temporary that stays in the processor's cache.
_MAX_ROW_VALUES = 2**21


def aligned_empty(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """An uninitialised matrix whose memory TensorFlow can use without a copy."""
    size = shape[0] * shape[1] * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def cached_slices(count: int, width: int, least: int = 1) -> Iterator[slice]:
    """Slices of `count` rows, few enough each to stay in the processor's cache."""
    step = max(_CACHED // max(width, 1), least)
    return (slice(start, start + step) for start in range(0, count, step))


def symmetric(lower: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this lower triangle."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


class Block(ABC):
    """Rows of the design matrix `X`, whose last column is the intercept's if there is one.

    `theta` has a row for each score. Arguments and results are float64.
    """

    def __init__(self, rows: Rows, intercept: bool, device: str | None, seed: int) -> None:
        self._rows, self._intercept, self._device, self._seed = rows, intercept, device, seed
        self.features, self.labels, self.weights = rows
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def pieces(self, values_a_row: int) -> Iterator["Block"]:
        """The block, in pieces if an array with that many values a row would be large."""
        # Whole multiples of 16 rows keep the alignment.
        step = 16 * max(_MAX_ROW_VALUES // values_a_row // 16, 1)
        if len(self.weights) <= step:
            yield self
            return
        for start in range(0, len(self.weights), step):
            rows = self._rows.take(slice(start, start + step))
            yield type(self)(rows, self._intercept, self._device, self._seed + start)

    def thin(self, weights: np.ndarray, share: float) -> np.ndarray:
        """An unbiased copy of `weights` in which only about `share` of the rows are not 0.

        Heavy rows are the likeliest to stay.
        """
        if share >= 1.0:
            return weights
        importance, wanted = np.abs(weights).sum(1), share * len(weights)
        if wanted >= np.count_nonzero(importance):
            return weights
        chance = np.minimum(importance / importance.sum() * wanted, 1.0)
        kept = np.random.default_rng(self._seed).random(len(weights)) < chance
        return weights * np.divide(1.0, chance, out=np.zeros_like(chance), where=kept)[:, None]

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """`X·thetaᵀ`, read-only. The curvature is often wanted where the loss just was."""
        last = self._last
        if last is None or not np.array_equal(last[0], theta):
            scores = self._scores(theta)
            scores.flags.writeable = False
            last = theta.copy(), scores
            self._last = last if theta.size + scores.size < self.features.size / 4 else None
        return last[1]

    @abstractmethod
    def _scores(self, theta: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def sums(self, by_row: np.ndarray) -> np.ndarray:
        """`by_rowᵀ·X`."""

    @abstractmethod
    def square_sums(self, by_row: np.ndarray) -> np.ndarray:
        """The same, with each entry of `X` squared."""

    @abstractmethod
    def add_gram(self, lower: np.ndarray, weights: np.ndarray) -> None:
        """Adds `Xᵀ·diag(weights)·X` to the lower triangle of a Fortran-ordered matrix."""


class DenseBlock(Block):
    """Holds the intercept's column of ones among its features."""

    @cached_property
    def _tensor(self) -> tf.Tensor:
        # The identity moves it to an accelerator, if there is one.
        return tf.identity(tf.experimental.dlpack.from_dlpack(self.features.__dlpack__()))

    def _product(self, small: np.ndarray, on_left: bool) -> np.ndarray:
        small = np.ascontiguousarray(small, self.features.dtype)
        if self.features.size < _SMALL:
            product = small @ self.features if on_left else self.features @ small
        else:
            with tf.device(self._device):
                operands = (small, self._tensor) if on_left else (self._tensor, small)
                product = tf.raw_ops.MatMul(a=operands[0], b=operands[1])
        return np.asarray(product, np.float64)

    def _scores(self, theta: np.ndarray) -> np.ndarray:
        return self._product(theta.T, on_left=False)

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        # Transposing the thin factor is six times faster than transposing X.
        return self._product(by_row.T, on_left=True)

    def square_sums(self, by_row: np.ndarray) -> np.ndarray:
        x = self.features
        total = np.zeros((by_row.shape[1], x.shape[1]))
        for rows in cached_slices(len(x), x.shape[1], least=64):
            total += by_row[rows].T.astype(x.dtype) @ np.square(x[rows])
        return total

    def add_gram(self, lower: np.ndarray, weights: np.ndarray) -> None:
        # BLAS has a symmetric product, which is half the work. TensorFlow has none.
        syrk = get_blas_funcs("syrk", (lower,))
        for sign in (1.0, -1.0):
            chosen = np.flatnonzero(sign * weights > 0)
            roots = np.sqrt(sign * weights[chosen]).astype(lower.dtype)
            for rows in cached_slices(len(chosen), len(lower), least=512):
                scaled = self.features.take(chosen[rows], 0).astype(lower.dtype, copy=False)
                scaled *= roots[rows, None]
                if len(lower) > WIDE:
                    syrk(sign, scaled.T, beta=1.0, c=lower, lower=True, overwrite_c=True)
                else:  # The same routine, through NumPy, which lets other threads run meanwhile.
                    lower += sign * (scaled.T @ scaled).T


class SparseBlock(Block):
    """Leaves the intercept's column of ones implicit."""

    def _scores(self, theta: np.ndarray) -> np.ndarray:
        scores = self.features @ theta[:, : self.features.shape[1]].T
        return scores + theta[:, -1] if self._intercept else scores

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        return self._sums(self.features, by_row)

    def square_sums(self, by_row: np.ndarray) -> np.ndarray:
        return self._sums(with_values(self.features, np.square(self.features.data)), by_row)

    def _sums(self, x: Any, by_row: np.ndarray) -> np.ndarray:
        sums = (x.T @ by_row).T
        return np.column_stack([sums, by_row.sum(0)]) if self._intercept else sums

    def add_gram(self, lower: np.ndarray, weights: np.ndarray) -> None:
        chosen = np.flatnonzero(weights)
        x, weights = self.features[chosen], weights[chosen]
        weighted = with_values(x, x.data * np.repeat(weights, np.diff(x.indptr)))
        lower[: x.shape[1], : x.shape[1]] += (x.T @ weighted).toarray()
        if self._intercept:
            lower[-1] += self._sums(x, weights[:, None])[0]


def with_values(x: Any, values: np.ndarray) -> Any:
    """A CSR matrix with the entries of `x` in their places, and other values."""
    return sparse.csr_array((values, x.indices, x.indptr), x.shape)
