"""The rows of a problem, ready for repeated passes."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from tflogreg.solvers import rows, threads, units
from tflogreg.solvers.blocks import Block, DenseBlock, SparseBlock, symmetric
from tflogreg.solvers.spool import Rows, Spool
from tflogreg.solvers.workers import Workers

_ALWAYS_FLOAT64 = 2**21  # Up to this many entries, float32 would save next to nothing.
_MAX_PARALLEL_GRAMS = 2**22  # Entries, of which each thread then holds its own.


class Design:
    """Features without their offsets and units, with labels and weights, in blocks of rows.

    One design serves any number of fits, whatever their family and penalty. The solver's
    parameters, `theta`, have a row for each score, with the intercept last.

    Args:
        spool: This worker's rows, from `rows.collect`. It is emptied.
        intercept: Whether there is a bias.
        center: Whether the bias may absorb the offsets, as it may unless it is penalised.
        dtype: The dtype in which the weights will be stored. By default, that of the features.
        feature_names: The names to use in messages.
        workers: The processes that hold the other rows.
        affine: A factor and an offset that turn the rows into the features that the weights see.
    """

    def __init__(
        self,
        spool: Spool,
        *,
        intercept: bool = True,
        center: bool = True,
        dtype: DTypeLike | None = None,
        feature_names: rows.Names = None,
        workers: Workers | None = None,
        affine: tuple[Any, Any] = (1.0, 0.0),
    ) -> None:
        self.workers = workers or Workers()
        self.intercept, self.centered = intercept, intercept and center
        self.feature_names = feature_names
        self.num_features, self.is_sparse, is_float32 = _agree_on_layout(spool, self.workers)
        self.width = self.num_features + intercept
        self.dtype: np.dtype = np.dtype(dtype or (np.float32 if is_float32 else np.float64))

        counts = sum(_counts(chunk) for chunk in spool)
        num_rows, self.entries, self.total_weight = self.workers.sum(counts)[0].tolist()
        self.num_rows = int(num_rows)
        is_large = self.entries > _ALWAYS_FLOAT64
        is_narrow = is_large and self.dtype != np.float64 and not self.is_sparse
        self.product_dtype: np.dtype = np.dtype(np.float32 if is_narrow else np.float64)
        self.gram_dtype: np.dtype = np.dtype(
            self.product_dtype if self.width > threads.WIDE else np.float64
        )

        shift, scale = units.measure(spool, self.workers, self.centered)
        self.shift, self.scale = shift * affine[0] + affine[1], scale * affine[0]
        self._spool = Spool(min(spool.memory, rows.free_memory()) if is_large else math.inf)
        for x, labels, weights in spool.drain():
            x = units.standardize(x, shift, scale, self.product_dtype, intercept)
            self._spool.append(Rows(x, labels, weights))
        self._blocks = list(self._read()) if self._spool.in_memory else None

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        labels: Any,
        weights: Any = None,
        *,
        feature_names: rows.Names = None,
        **options: Any,
    ) -> "Design":
        """The design of a dense or sparse matrix. `options` are the constructor's.

        `labels` are class indices, or rows of floats for the families that take them.
        """
        x, labels = rows.as_numbers(features, "x"), rows.as_numbers(labels, "y")
        if x.ndim != 2:
            raise ValueError(f"`x` must be a matrix, one row an example. Received: shape {x.shape}")
        weights = np.ones(x.shape[0]) if weights is None else np.asarray(weights, np.float64)
        rows.check_lengths(x.shape[0], y=labels, sample_weight=weights)
        if labels.ndim == 1 and labels.dtype.kind == "f" and np.any(labels % 1 != 0):
            row = np.argmax(labels % 1 != 0)
            raise ValueError(f"`y` must hold class indices. Received: {labels[row]} in row {row}")
        labels = labels.astype(np.int32 if labels.ndim == 1 else np.float64)
        spool = rows.collect([Rows(x, labels, weights)], math.inf, feature_names)
        return cls(spool, feature_names=feature_names, **options)

    def _read(self) -> Iterator[Block]:
        kind = SparseBlock if self.is_sparse else DenseBlock
        devices = self.workers.devices
        for index, chunk in enumerate(self._spool):
            yield kind(chunk, self.intercept, devices[index % len(devices)], seed=index)

    def blocks(self, values_a_row: int = 1) -> Iterator[Block]:
        """This worker's blocks, small enough for arrays with that many values a row."""
        for block in self._blocks or self._read():
            yield from block.pieces(values_a_row)

    def total(
        self, function: Callable[[Block], tuple[Any, ...]], values_a_row: int = 1
    ) -> tuple[np.ndarray, ...]:
        """The sums of what `function` returns, over all the blocks of all the workers."""
        each = threads.in_parallel if len(self._spool) > 1 else map
        with threads.serial_blas():
            results = each(function, self.blocks(values_a_row))
            sums = next(results)
            for result in results:
                sums = tuple(a + b for a, b in zip(sums, result, strict=True))
        return self.workers.sum(*sums)

    def grams(
        self,
        row_weights: Callable[[Block], np.ndarray],
        count: int = 1,
        dtype: DTypeLike = np.float64,
    ) -> list[np.ndarray]:
        """The lower triangle of `Xᵀ·diag(w)·X` for each of the `count` columns of row weights."""

        def zeros() -> list[np.ndarray]:
            return [np.zeros((self.width, self.width), dtype, "F") for _ in range(count)]

        def add(block: Block, lowers: list[np.ndarray]) -> tuple[np.ndarray, ...]:
            by_column = np.ascontiguousarray(row_weights(block).T)
            with threads.blas_for(self.width):
                for lower, weights in zip(lowers, by_column, strict=True):
                    block.add_gram(lower, weights)
            return tuple(lowers)

        if self.width <= threads.WIDE and count * self.width**2 < _MAX_PARALLEL_GRAMS:
            return list(self.total(lambda block: add(block, zeros()), count))
        lowers = zeros()
        for block in self.blocks(count):
            add(block, lowers)
        return list(self.workers.sum(*lowers))

    def gram(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """The weighted mean of each row's outer product with itself."""
        (lower,) = self.grams(
            lambda block: block.weights[:, None] / self.total_weight, dtype=dtype or self.gram_dtype
        )
        return symmetric(lower).astype(np.float64, copy=False)

    @cached_property
    def sampled_gram(self) -> np.ndarray:
        """The lower triangle of an estimate of `gram`, from about `sample_size` rows."""
        share = self.sample_size / self.num_rows
        return self.grams(
            lambda block: block.thin(block.weights[:, None] / self.total_weight, share),
            dtype=self.gram_dtype,
        )[0]

    @property
    def sample_size(self) -> int:
        """Enough rows for a Gram matrix to precondition well, at the cost of a few passes."""
        return min(self.num_rows, max(2 * self.width, 2**28 // self.width**2, 4096))

    def to_user(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias in the user's units, rounded to `dtype`."""
        with np.errstate(all="ignore"):
            kernel = (theta[:, : self.num_features] / self.scale).T.astype(self.dtype, order="C")
            # From the rounded kernel, so that the bias makes up for its error times the offsets.
            bias = theta[:, -1] - self._offsets(kernel) if self.intercept else np.zeros(len(theta))
            return kernel, bias.astype(self.dtype)

    def from_user(self, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`."""
        theta = kernel.T.astype(np.float64) * self.scale
        if not self.intercept:
            return theta
        return np.column_stack([theta, bias.astype(np.float64) + self._offsets(kernel)])

    def with_biases_centered(self, theta: np.ndarray) -> np.ndarray:
        """`theta`, with one number added to every score so that the user's biases sum to zero."""
        theta = theta.copy()
        theta[:, -1] -= np.mean(theta[:, -1] - self._offsets((theta[:, :-1] / self.scale).T))
        return theta

    def _offsets(self, kernel: np.ndarray) -> np.ndarray:
        return np.einsum("j,jk->k", self.shift, kernel.astype(np.float64))


def _counts(chunk: Rows) -> np.ndarray:
    return np.array([len(chunk.weights), chunk.features.size, chunk.weights.sum()])


def _agree_on_layout(spool: Spool, workers: Workers) -> tuple[int, bool, bool]:
    """The number of features, whether they are sparse, and whether float32.

    A worker without rows gets an empty chunk, so that it takes part in every sum.
    """
    layout = [-1] * 4
    if len(spool):
        x, labels, _ = spool[0]
        label_columns = labels.shape[1] if labels.ndim == 2 else 0
        layout = [x.shape[1], sparse.issparse(x), x.dtype == np.float32, label_columns]
    layouts = workers.gather(layout).astype(int)
    layouts = layouts[layouts[:, 0] >= 0]
    if not len(layouts):
        raise ValueError("There is nothing to fit: the data has no rows, or every weight is zero.")
    if (layouts[:, :2] != layouts[0, :2]).any():
        raise ValueError(
            "Every worker must have the same features, all dense or all sparse. "
            f"Received: {layouts[:, 0].tolist()} features"
        )
    width, is_sparse, is_float32, label_columns = layouts[0].tolist()
    if not len(spool):
        x = sparse.csr_array((0, width)) if is_sparse else np.empty((0, width))
        labels = np.empty((0, label_columns)) if label_columns else np.empty(0, np.int32)
        spool.append(Rows(x, labels, np.empty(0)))
    return width, bool(is_sparse), bool(is_float32)
