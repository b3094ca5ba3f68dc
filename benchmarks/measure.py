"""Timing, memory and table helpers for the benchmarks."""

import itertools
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def medians(
    calls: Mapping[str, Callable[[], Any]], repeats: int = 5, seconds: float = 0.0
) -> dict[str, float]:
    """Each call's median time over at least `repeats` rounds and `seconds` in all.

    The calls take turns, so that a slow spell of the machine falls on all of them.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < repeats or time.perf_counter() < deadline:
        for name, call in calls.items():
            times[name].append(timed(call)[0])
        rounds += 1
    return {name: statistics.median(values) for name, values in times.items()}


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """So that no run inherits another's compilations or heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, values)))


def random_shapes(seed: int, count: int = 8) -> list[tuple[int, int]]:
    """Shapes of 0.5 to 16 million logits, with widths spread from 2 to 32,000 classes."""
    random = np.random.default_rng(seed)
    widths = 2 * 16_000 ** ((np.arange(count) + random.random(count)) / count)
    sizes = 500_000 * 32 ** random.random(count)
    pairs = zip(sizes, map(int, widths), strict=True)
    return [(int(size / width) + 1, width) for size, width in pairs]


def parsed_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("x")))


def _status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def peak_memory() -> int:
    """The most bytes that this process has had resident (Linux)."""
    return _status_bytes("VmHWM")


def added_memory(call: Callable[[], Any]) -> int:
    """The most bytes that a call adds to this process (Linux). It resets `peak_memory`."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    call()
    return peak_memory() - before


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
