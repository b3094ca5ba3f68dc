"""Chunks of rows, kept in memory up to a limit and in a temporary file beyond it."""

import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
from scipy import sparse

from tflogreg.solvers.data.rows import Names, Rows, join
from tflogreg.validation import check_finite, check_weights

STREAM_MEMORY: float = 2**26
"""The bytes of a stream that stay in memory. The rest goes to a temporary file."""

_CHUNK_ENTRIES, _CHUNK_ROWS = 2**23, 2**18  # These bound the memory that reading a stream takes.


class Spool:
    """Reads batches of rows once, checks them, and holds them in chunks for repeated passes.

    Rows of weight 0 are left out. At most `memory` bytes stay in memory.

    Attributes:
        squares: The sum of the squares of each feature.
    """

    def __init__(self, batches: Iterable[Rows], memory: float, names: Names = None) -> None:
        self.names, self._room = names, memory
        self.squares: Any = 0.0
        self._chunks: list[Rows | Callable[[], Rows]] = []
        self._file: IO[bytes] | None = None
        first_row = 0
        for chunk in _regroup(batches):
            check_weights(chunk.weights, "sample_weight", first_row)
            kept = chunk if chunk.weights.all() else chunk.take(chunk.weights > 0)
            squares = _column_squares(kept.features)
            if not np.isfinite(squares).all():
                rows = range(first_row, first_row + len(chunk.weights))
                check_finite(chunk.features, names, rows, counted=chunk.weights > 0)
            first_row += len(chunk.weights)
            if len(kept.weights):
                self.append(kept, squares)

    def __len__(self) -> int:
        return len(self._chunks)

    def __iter__(self) -> Iterator[Rows]:
        return (chunk() if callable(chunk) else chunk for chunk in self._chunks)

    @property
    def in_memory(self) -> bool:
        """Whether nothing had to go to the file."""
        return self._file is None

    def append(self, rows: Rows, squares: np.ndarray) -> None:
        """Adds a chunk, whose features have these sums of squares."""
        self.squares = np.minimum(self.squares + squares, np.finfo(np.float64).max / 4)
        self._room -= sum(array.nbytes for array in _arrays(rows) if array is not None)
        self._chunks.append(rows if self._room >= 0 else self._write(rows))

    def _write(self, rows: Rows) -> Callable[[], Rows]:
        """Writes the rows, and returns a function that maps them back into memory."""
        places: list[tuple | None] = []
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the spool
                weakref.finalize(self, self._file.close)
            for array in _arrays(rows):
                start = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
                places.append(None if array is None else (array.dtype, start, array.shape))
                if array is not None:
                    self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The rows don't fit in the temporary folder {tempfile.gettempdir()}. Set TMPDIR "
                f"to a folder with room for a copy of the features. Received: {error}"
            ) from error
        return partial(_read, self._file, rows.features.shape, places)


def _arrays(rows: Rows) -> tuple[np.ndarray | None, ...]:
    x = rows.features
    return *rows[1:], *((x.data, x.indices, x.indptr) if sparse.issparse(x) else (x,))


def _read(file: IO[bytes], shape: tuple[int, int], places: list[tuple | None]) -> Rows:
    def mapped(dtype: np.dtype, start: int, shape: tuple[int, ...]) -> np.ndarray:
        if not all(shape):
            return np.empty(shape, dtype)
        return np.asarray(np.memmap(file, dtype, "r", start, shape))

    arrays: list[Any] = [place and mapped(*place) for place in places]
    labels, weights, offset, *parts = arrays
    features = parts[0] if len(parts) == 1 else sparse.csr_array(tuple(parts), shape)
    return Rows(features, labels, weights, offset)


def _column_squares(x: Any) -> np.ndarray:
    if sparse.issparse(x):
        with np.errstate(over="ignore"):
            return np.bincount(x.indices, np.square(x.data, dtype=np.float64), x.shape[1])
    dtype = np.promote_types(x.dtype, np.float32)
    return np.einsum("ij,ij->j", x, x, dtype=dtype, casting="same_kind").astype(np.float64)


def _regroup(batches: Iterable[Rows]) -> Iterator[Rows]:
    """The same rows, with large batches split evenly and small ones joined."""
    waiting: list[Rows] = []
    fullness, width = 0.0, None
    for batch in batches:
        count, columns = batch.features.shape
        width = columns if width is None else width
        if columns != width:
            raise ValueError(
                f"Every batch must have the same number of features. Received: {width}, then "
                f"{columns}"
            )
        # A sparse entry takes three times the memory of a float32.
        entries = batch.features.size * (3 if sparse.issparse(batch.features) else 1)
        size = max(entries / _CHUNK_ENTRIES, count / _CHUNK_ROWS)
        pieces = min(int(np.ceil(size)), count)
        for piece in range(pieces):
            if waiting and fullness + size / pieces > 1.0:
                yield Rows._make(map(join, zip(*waiting, strict=True)))
                waiting, fullness = [], 0.0
            rows = slice(count * piece // pieces, count * (piece + 1) // pieces)
            waiting.append(batch if pieces == 1 else batch.take(rows))
            fullness += size / pieces
    if waiting:
        yield Rows._make(map(join, zip(*waiting, strict=True)))
