"""Bounds how many shapes get compiled, however many a program uses."""

from collections import Counter, defaultdict
from collections.abc import Hashable

import tensorflow as tf

_MAX_LENGTHS = 4  # shapes compiled whole that differ from one another in one axis
_MAX_SHAPES = 24  # shapes, and block widths, compiled for one kernel
_MAX_GRAPHS = 12  # further fixed shapes whose graphs go through blocks
_MAX_COUNTED = 512  # eager shapes whose calls are counted


class Budget:
    """The shapes that have been granted a compilation. `rows=None` stands for blocks."""

    def __init__(self) -> None:
        self._granted: defaultdict[Hashable, set[tuple[int | None, int]]] = defaultdict(set)
        self._eager_calls: Counter[Hashable] = Counter()
        self._traced_shapes: defaultdict[Hashable, set[tuple[int, int]]] = defaultdict(set)

    def admits(self, kernel: Hashable, rows: int | None, width: int) -> bool:
        """Whether to compile for this shape. `kernel` stands for all else that fixes a trace."""
        granted = self._granted[kernel, rows is None]
        if (rows, width) in granted:
            return True
        # A graph is built to be run again. An eager shape first has to come back.
        if tf.executing_eagerly() and not self._has_come_back((kernel, rows, width)):
            return False
        lengths = sum(rows is not None and (r == rows or w == width) for r, w in tuple(granted))
        if lengths >= _MAX_LENGTHS or len(granted) >= _MAX_SHAPES:
            return False
        granted.add((rows, width))
        return True

    def is_retracing(self, kernel: Hashable, rows: int, width: int) -> bool:
        """Whether every length seems to get its own graph, too short-lived to repay a loop."""
        if tf.executing_eagerly():
            return False
        seen = self._traced_shapes[kernel]
        if len(seen) < _MAX_GRAPHS:
            seen.add((rows, width))
        return (rows, width) not in seen

    def _has_come_back(self, key: Hashable) -> bool:
        if len(self._eager_calls) > _MAX_COUNTED:
            self._eager_calls.clear()
        self._eager_calls[key] += 1
        return self._eager_calls[key] > 2
