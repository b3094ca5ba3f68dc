"""Sums over the processes that share the rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Workers:
    """The processes that each hold a shard of the rows: by default, only this one.

    Every worker must make the same calls in the same order. They do, because each decision of the
    solver rests on sums that all of them share.
    """

    all_reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
    count: int = 1
    index: int = 0

    def sum(self, *arrays: Any) -> tuple[Any, ...]:
        """Each array's sum over the workers, in one exchange."""
        if self.count == 1:
            return arrays
        local = [np.asarray(array) for array in arrays]
        flat = np.concatenate([array.ravel() for array in local], dtype=np.float64)
        parts = np.split(self.all_reduce(flat), np.cumsum([array.size for array in local])[:-1])
        return tuple(
            part.reshape(array.shape).astype(array.dtype)
            for part, array in zip(parts, local, strict=True)
        )

    def gather(self, array: Any) -> np.ndarray:
        """Every worker's array, stacked along a new first axis."""
        stacked = np.zeros((self.count, *np.shape(array)))
        stacked[self.index] = array
        return self.sum(stacked)[0]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Turns an error on one worker into an error on all, who would otherwise wait for it."""
        try:
            yield
        except Exception:
            self.gather(True)
            raise
        failed = np.flatnonzero(self.gather(False))
        if failed.size:
            raise ValueError(f"Worker {failed[0]} could not read its shard: see its error.")
