"""The threads and the memory that a fit may use.

A pass over the rows runs in our own threads, one block each. BLAS is held to one thread meanwhile,
because its threads keep spinning after every call and would take the cores from ours.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from tflogreg import memory

_MAX_THREADS = 8  # Memory bandwidth and the interpreter's lock leave little to gain from more.
_LARGEST_REUSED_BYTES = 31 * 2**20  # glibc's threshold goes no higher than 32 MiB.

# The limit on BLAS belongs to the whole process. Only the thread that holds this lock changes it,
# so that concurrent fits can't restore each other's limits in the wrong order.
_BLAS_LOCK = threading.RLock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """The threads to use: no more than the CPU affinity, a cgroup or a limit on BLAS allows."""
    blas_limits = [library.num_threads for library in _blas().lib_controllers]
    return min(joblib.cpu_count(), max(blas_limits, default=_MAX_THREADS), _MAX_THREADS)


@cache
def repacks_small_products() -> bool:
    """Whether BLAS repacks the factors of even a small product, as OpenBLAS does with AVX2."""
    return all(library.get("architecture") in ("Haswell", "Zen") for library in _blas().info())


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Sets the number of BLAS's threads, unless a fit in another thread has already done so."""
    if not _BLAS_LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        _BLAS_LOCK.release()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    # A forked child inherits no threads, so each process has a pool of its own.
    return ThreadPoolExecutor(threads, "tflogreg", initializer=np.seterr, initargs=("ignore",))


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator:
    """Like `map`, but over threads. It reads only a few items ahead."""
    if threads == 1:
        return map(function, items)
    return _pool(os.getpid(), threads).map(function, items, buffersize=2 * threads)


@cache
def reuse_freed_memory() -> None:
    """Makes the temporary arrays of a pass reuse each other's memory, which is 3 times as fast.

    glibc returns freed memory to the system, and has to fault it in again, until the process has
    once freed a block that is larger. See the dynamic `M_MMAP_THRESHOLD` in `man mallopt`.
    """
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


def spare_memory() -> float:
    """The bytes that a copy of the features may take, which is half of the free memory."""
    return memory.free() / 2
