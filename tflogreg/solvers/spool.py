"""Chunks of rows, kept in memory up to a limit and in a temporary file beyond it."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse


class Rows(NamedTuple):
    """A dense or CSR matrix of features, with a label and a weight for each row."""

    features: Any
    labels: np.ndarray
    weights: np.ndarray

    def take(self, rows: slice | np.ndarray) -> "Rows":
        """Some of the rows."""
        return Rows(self.features[rows], self.labels[rows], self.weights[rows])

    def arrays(self) -> tuple[np.ndarray, ...]:
        """The plain arrays that hold the data."""
        x = self.features
        parts = (x.data, x.indices, x.indptr) if sparse.issparse(x) else (x,)
        return self.labels, self.weights, *parts


class _Stored(NamedTuple):
    """Where a chunk is in the file: the offset, dtype and shape of each of its arrays."""

    shape: tuple[int, int]
    places: list[tuple[int, np.dtype, tuple[int, ...]]]


class Spool:
    """A sequence of chunks that holds at most `memory` bytes of them in memory."""

    def __init__(self, memory: float) -> None:
        self.memory = memory
        self._size = 0
        self._chunks: list[Rows | _Stored] = []
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._chunks)

    def __getitem__(self, index: int) -> Rows:
        chunk = self._chunks[index]
        return chunk if isinstance(chunk, Rows) else self._map(chunk)

    def __iter__(self) -> Iterator[Rows]:
        return (self[index] for index in range(len(self)))

    @property
    def in_memory(self) -> bool:
        """Whether nothing had to go to the file."""
        return self._file is None

    def append(self, rows: Rows) -> None:
        """Adds a chunk."""
        self._size += sum(array.nbytes for array in rows.arrays())
        self._chunks.append(rows if self._size <= self.memory else self._write(rows))

    def drain(self) -> Iterator[Rows]:
        """Yields each chunk for the last time, so that its memory can be used again."""
        while self._chunks:
            yield self[0]
            del self._chunks[0]
        if self._file is not None:
            self._file.close()

    def _write(self, rows: Rows) -> _Stored:
        places = []
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the spool
                weakref.finalize(self, self._file.close)
            for array in rows.arrays():
                padding = -self._file.tell() % mmap.ALLOCATIONGRANULARITY
                places.append((self._file.seek(padding, 1), array.dtype, array.shape))
                self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The rows don't fit in the temporary folder {tempfile.gettempdir()}. Set TMPDIR "
                f"to a folder with room for two copies of the features. Received: {error}"
            ) from error
        return _Stored(rows.features.shape, places)

    def _map(self, stored: _Stored) -> Rows:
        assert self._file is not None
        # Copy-on-write, because TensorFlow only borrows memory that is writable.
        labels, weights, *parts = (
            np.asarray(np.memmap(self._file, dtype, "c", offset, shape))
            if all(shape)
            else np.empty(shape, dtype)
            for offset, dtype, shape in stored.places
        )
        features = parts[0] if len(parts) == 1 else sparse.csr_array(tuple(parts), stored.shape)
        return Rows(features, labels, weights)
