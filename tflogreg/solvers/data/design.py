"""The rows of a problem, ready for repeated passes."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from tflogreg.solvers.data import machine, moments, rows
from tflogreg.solvers.data.blocks import WIDE, Block
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.spool import Spool
from tflogreg.solvers.data.units import Units, measure
from tflogreg.solvers.data.workers import Workers

LARGE = 2**21
"""Up to this many entries, float32 and other libraries' products would save next to nothing."""

_BLOCK_ENTRIES = 2**21  # A block stays in the shared cache between a pass's two products.
_CONVERTED_ENTRIES = 2**18  # The same, for a block that is converted anew in every pass.
_BLOCK_SCORES, _MAX_BLOCK_SCORES = 2**15, 2**18  # A loss's temporary arrays stay in a core's cache.
_MAX_PARALLEL_GRAM_ENTRIES = 2**22  # Each thread holds its own copy of the Gram matrices.
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Design:
    """Features, labels and weights, in blocks of rows.

    One design serves any number of fits, whatever their family and penalty. The solver's
    parameters, `theta`, have a row for each score, with the intercept last.

    Args:
        spool: This worker's rows. They are not copied, and must not change during a fit.
        intercept: Whether there is a bias.
        center: Whether the bias may absorb the features' offsets, as it may unless it is penalised.
        dtype: The dtype of the weights. By default it is that of the features, or float64 where
            float32 weights would lose the optimum.
        workers: The processes that hold the other rows.
        affine: A factor and an offset that turn the rows into the features that the weights see.
        place: Takes a large dense block and its index, and returns an object that computes the
            block's products with NumPy arrays through `@`, on either side.
        units: The features' units, if they are known.
    """

    def __init__(
        self,
        spool: Spool,
        *,
        intercept: bool = True,
        center: bool = True,
        dtype: DTypeLike | None = None,
        workers: Workers | None = None,
        affine: tuple[Any, Any] = (1.0, 0.0),
        place: Callable[[np.ndarray, int], Any] | None = None,
        units: Units | None = None,
    ) -> None:
        machine.reuse_freed_memory()
        self._spool, self.workers, self.feature_names = spool, workers or Workers(), spool.names
        self.intercept, self.centered = intercept, intercept and center
        self.num_features, self.is_sparse, is_float32 = _agree_on_layout(spool, self.workers)
        self.width = self.num_features + intercept
        self.dtype: np.dtype = np.dtype(dtype or (_FLOAT32 if is_float32 else _FLOAT64))
        self.is_dtype_fixed = dtype is not None

        counts = np.sum([(len(w), x.size, w.sum()) for x, _, w, _ in spool], 0)
        num_rows, self.entries, self.total_weight = self.workers.sum(counts)[0].tolist()
        self.num_rows, self._own_entries = int(num_rows), counts[1]
        self.threads = machine.thread_count() if self.entries > _CONVERTED_ENTRIES else 1

        self.units = units or measure(spool, self.workers, self.centered)
        self.shift = self.units.shift * affine[0] + affine[1]
        self.scale = self.units.scale * affine[0]
        self.typical = np.append(self.units.typical, [1.0] * intercept)
        self.has_outliers, self.squares = bool(self.units.peak.any()), spool.squares

        is_large = self.entries > LARGE and not self.is_sparse
        is_narrow = is_large and self.dtype != _FLOAT64 and not self.has_outliers
        self.product_dtype: np.dtype = _FLOAT32 if is_narrow else _FLOAT64
        self._place = place if is_large else None
        self._affine, self._may_copy = affine, True
        self._blocks: dict[int, list[Block]] = {}
        self.cache: dict[Any, Any] = {}
        """What the methods derive from the features alone, and share between fits."""

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        labels: Any,
        weights: Any = None,
        *,
        offset: Any = None,
        feature_names: rows.Names = None,
        **options: Any,
    ) -> Design:
        """The design of a dense or sparse matrix. `options` are the constructor's.

        `labels` are class indices, or rows of floats for the families that take them. `offset`
        holds a number for each row that is added to its score.
        """
        checked = rows.from_arrays(features, labels, weights, offset)
        return cls(Spool([checked], math.inf, feature_names), **options)

    @property
    def in_float64(self) -> Design:
        """The same design, with NumPy's float64 products of the rows as they were given."""
        if self.product_dtype == _FLOAT64:
            return self
        wide = copy.copy(self)
        wide.product_dtype, wide._place, wide._may_copy, wide._blocks = _FLOAT64, None, False, {}
        vars(wide).pop("chunks", None)
        return wide

    def clipped(self, limit: float) -> Design:
        """The design in which no value exceeds `limit` times its feature's typical size."""
        clip = self.units.clip
        chunks = (chunk._replace(features=clip(chunk.features, limit)) for chunk in self._spool)
        return self.with_rows(
            chunks, intercept=self.intercept, center=self.centered, affine=self._affine
        )

    def of_features(self, features: np.ndarray) -> Design:
        """The design of only the features with these indices."""
        names = self.feature_names
        chunks = (chunk._replace(features=chunk.features[:, features]) for chunk in self._spool)
        affine = tuple(np.broadcast_to(part, self.num_features)[features] for part in self._affine)
        units = Units._make(part[features] for part in self.units)
        design = self.with_rows(
            chunks, intercept=self.intercept, center=self.centered, affine=affine, units=units
        )
        design.feature_names = [rows.Position(i) if names is None else names[i] for i in features]
        return design

    def with_rows(self, chunks: Iterable[Rows], **options: Any) -> Design:
        """A design of other rows, which are held as these are. `options` are the constructor's."""
        # Asking for the free memory takes milliseconds, and a copy of a small design always fits.
        is_small = self._own_entries <= 2 * LARGE
        memory = self._spool.in_memory and (math.inf if is_small else machine.spare_memory())
        spool = Spool(chunks, memory, self.feature_names)
        return Design(spool, dtype=self.dtype, workers=self.workers, **options).in_float64

    @cached_property
    def chunks(self) -> list[Rows] | None:
        """This worker's rows as the solver sees them, or None if they can't stay in memory."""
        if not self._spool.in_memory:
            return None
        chunks = list(self._stored_chunks())
        if all(self._is_ready(chunk.features) for chunk in chunks):
            return chunks
        size = self._own_entries * self.product_dtype.itemsize
        if not self._may_copy or (self._own_entries > LARGE and size > machine.spare_memory()):
            return None
        features = [chunk.features for chunk in chunks]
        converted = machine.in_parallel(self._convert, features, min(self.threads, len(chunks)))
        return [chunk._replace(features=x) for chunk, x in zip(chunks, converted, strict=True)]

    @property
    def is_local(self) -> bool:
        """Whether all the rows are in this process's memory."""
        return self.workers.count == 1 and self._spool.in_memory

    def whole(self) -> Rows:
        """This worker's rows in one piece, in the solver's units and in float64."""
        whole = Rows._make(map(rows.join, zip(*self._stored_chunks(), strict=True)))
        x, wide = whole.features, self.in_float64
        return whole if wide._is_ready(x) else whole._replace(features=wide._convert(x))

    def _stored_chunks(self) -> Iterator[Rows]:
        mean_weight = self.total_weight / self.num_rows
        return (chunk._replace(weights=chunk.weights / mean_weight) for chunk in self._spool)

    def _is_ready(self, x: Any) -> bool:
        suits_blas = self.is_sparse or (x.flags.aligned and x.itemsize in x.strides)
        return self.units.change_nothing and suits_blas and x.dtype == self.product_dtype

    def _convert(self, x: Any) -> Any:
        return self.units.apply(x, self.product_dtype)

    def blocks(self, num_scores: int = 1) -> Iterable[Block]:
        """This worker's blocks, of a size that suits this many scores a row."""
        if self.chunks is None:
            return self._split(self._stored_chunks(), num_scores)
        if num_scores not in self._blocks:
            self._blocks[num_scores] = list(self._split(self.chunks, num_scores))
        return self._blocks[num_scores]

    def num_blocks(self, num_scores: int) -> float:
        """About how many blocks all the workers have."""
        return max(self.entries / _BLOCK_ENTRIES, self.num_rows / self._block_rows(num_scores), 1)

    def _block_rows(self, num_scores: int) -> float:
        """The most rows of a block. Small ones pay only in NumPy, and for a small gradient."""
        rows = math.inf if self._place else max(_BLOCK_SCORES / num_scores, 32 * self.width)
        return min(rows, _MAX_BLOCK_SCORES / num_scores)

    def _split(self, chunks: Iterable[Rows], num_scores: int) -> Iterator[Block]:
        index = 0
        for chunk in chunks:
            x, count = chunk.features, len(chunk.weights)
            convert = None if self.chunks or self._is_ready(x) else self._convert
            place = None if convert else self._place
            entries = _CONVERTED_ENTRIES if convert else x.size if place else _BLOCK_ENTRIES
            # Each block returns a whole gradient, which should cost less than its products.
            least_rows = 4 if self.is_sparse else 256 if convert else 64
            entries = max(entries, self.width * least_rows, 1)
            pieces = math.ceil(max(x.size / entries, count / self._block_rows(num_scores), 1))
            pieces += pieces % 2 if pieces > 1 else 0  # An even number suits two threads or more.
            step = max(math.ceil(count / pieces), 1)
            for start in range(0, max(count, 1), step):
                piece = chunk if pieces == 1 else chunk.take(slice(start, start + step))
                yield Block(piece, index, self.intercept, convert, place)
                index += 1

    def mean(self, function: Callable[[Block], Sequence[Any]], num_scores: int = 1) -> list[Any]:
        """The sums of what `function` returns for each block, over the number of rows."""
        return [total / self.num_rows for total in self.total(function, num_scores)]

    def total(self, function: Callable[[Block], Sequence[Any]], num_scores: int = 1) -> Sequence:
        """The sums of what `function` returns, over all the blocks of all the workers."""
        blocks = self.blocks(num_scores)
        if isinstance(blocks, list) and len(blocks) == 1:
            return self.workers.sum(*function(blocks[0]))
        with machine.blas_threads(1):
            results = machine.in_parallel(function, blocks, self.threads)
            sums = next(results)
            for result in results:
                sums = [a + b for a, b in zip(sums, result, strict=True)]
        return self.workers.sum(*sums)

    def grams(
        self,
        add: Callable[[Block, list[np.ndarray]], None],
        sizes: Sequence[int],
        dtype: DTypeLike,
        num_scores: int = 1,
    ) -> list[np.ndarray]:
        """The means of the matrices of these sizes to which `add` adds each block's share."""

        def summed(blocks: Iterable[Block]) -> list[np.ndarray]:
            grams = [np.zeros((size, size), dtype, "F") for size in sizes]
            for block in blocks:
                add(block, grams)
            return grams

        if max(sizes) <= WIDE and sum(size**2 for size in sizes) < _MAX_PARALLEL_GRAM_ENTRIES:
            return self.mean(lambda block: summed([block]), num_scores)
        with machine.blas_threads(self.threads):
            grams = self.workers.sum(*summed(self.blocks(num_scores)))
        return [np.divide(gram, self.num_rows, out=gram) for gram in grams]

    def gram(
        self, dtype: DTypeLike = np.float64, share: float = 1.0, features: np.ndarray | None = None
    ) -> np.ndarray:
        """The lower triangle of the weighted mean of `x·xᵀ`, from about `share` of the rows."""

        def add(block: Block, grams: list[np.ndarray]) -> None:
            block.add_gram(grams[0], block.weights * block.thinned(block.weights, share), features)

        return self.grams(
            add, [self.width if features is None else len(features) + self.intercept], dtype
        )[0]

    @cached_property
    def spreads(self) -> np.ndarray:
        """The features' weighted standard deviations, in the user's units. A constant's is 0."""
        return np.sqrt(
            moments.variances(self._spool, self.units, self.workers, self.threads)
        ) * np.abs(self.scale)

    def to_user(self, theta: np.ndarray, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias in the user's units, rounded to `dtype`."""
        with np.errstate(all="ignore"):
            kernel = (theta[:, : self.num_features] / self.scale).T.astype(dtype)
            # The bias comes from the rounded kernel, to make up for its error times the offsets.
            bias = theta[:, -1] - self.shift @ kernel if self.intercept else np.zeros(len(theta))
            return kernel, bias.astype(dtype)

    def from_user(self, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The inverse of `to_user`."""
        last = [(bias + self.shift @ kernel)[:, None]] * self.intercept
        return np.concatenate([kernel.T * self.scale, *last], 1)


def _agree_on_layout(spool: Spool, workers: Workers) -> tuple[int, bool, bool]:
    """The number of features, whether they are sparse, and whether they are float32.

    A worker without rows gets an empty chunk, so that it takes part in every sum.
    """
    own = [-1] * 4
    if len(spool):
        x, labels, *_ = next(iter(spool))
        label_columns = labels.shape[1] if labels.ndim == 2 else 0
        own = [x.shape[1], sparse.issparse(x), x.dtype == np.float32, label_columns]
    layouts = [layout for layout in workers.gather(own).astype(int).tolist() if layout[0] >= 0]
    if not layouts:
        raise ValueError("There is nothing to fit: the data has no rows, or every weight is zero.")
    if any(layout[:2] != layouts[0][:2] for layout in layouts):
        raise ValueError(
            "Every worker must have the same features, all dense or all sparse. "
            f"Received: {[layout[0] for layout in layouts]} features"
        )
    width, is_sparse, is_float32, label_columns = layouts[0]
    if not len(spool):
        x = sparse.csr_array((0, width)) if is_sparse else np.empty((0, width))
        labels = np.empty((0, label_columns)) if label_columns else np.empty(0, np.int32)
        spool.append(Rows(x, labels, np.empty(0)), np.zeros(width))
    return width, bool(is_sparse), bool(is_float32)
