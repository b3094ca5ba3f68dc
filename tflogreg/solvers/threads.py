"""Keeps BLAS's threads out of the way of TensorFlow's and ours.

After each call, however small, BLAS's threads spin for a while in case another follows. A pass
over the data that has to share the cores with them takes up to twice as long.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

WIDE = 1024
"""A matrix wider than this is worth all of BLAS's threads."""

_THREADS = min(os.cpu_count() or 1, 8)


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like `map`, over threads, and reading only a few items ahead."""
    running: deque[Future] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > _THREADS:
                yield running.popleft().result()
        yield from (future.result() for future in running)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The limit is the process's, so fits in several threads share it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._votes = threading.Lock(), 0
        self._limiter: Any = None

    def _vote(self, vote: int) -> None:
        with self._lock:
            was_limited = self._votes > 0
            self._votes += vote
            if self._votes > 0 and not was_limited:
                self._limiter = _blas().limit(limits=1)
            elif was_limited and self._votes <= 0:
                self._limiter.restore_original_limits()

    @contextmanager
    def voting(self, vote: int) -> Iterator[None]:
        self._vote(vote)
        try:
            yield
        finally:
            self._vote(-vote)


_LIMIT = _Limit()


def serial_blas() -> Any:
    """A context in which BLAS uses one thread."""
    return _LIMIT.voting(1)


def blas_for(width: int) -> Any:
    """A context that gives BLAS its threads back, if a matrix of this width is worth them."""
    return _LIMIT.voting(-1 if width > WIDE else 0)
