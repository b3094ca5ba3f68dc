"""Statistics of weighted rows, which equal those of the rows repeated by their weights."""

from collections.abc import Callable
from typing import Any

import numpy as np


def as_counts(weights: np.ndarray) -> np.ndarray | None:
    """How many rows each stands for, or `None` if that is always 1.

    Weights that aren't whole numbers are no counts, so their scale is taken out.
    """
    if (weights != weights.round()).any():
        weights = weights / weights.mean()
    return None if (weights == 1).all() else weights


def mean(x: np.ndarray, counts: np.ndarray) -> Any:
    """The mean along the first axis."""
    return counts @ x / counts.sum()


def var(x: np.ndarray, counts: np.ndarray, ddof: float) -> Any:
    """The variance along the first axis."""
    return counts @ np.square(x - mean(x, counts)) / (counts.sum() - ddof)


def quantile(x: np.ndarray, counts: np.ndarray, q: Any = 0.5) -> Any:
    """The quantiles, with NumPy's linear interpolation."""
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    # A quantile is the mean over a window of one row's width, which also suits fractional counts.
    starts = np.asarray(q, float)[..., None] * (ends[-1] - 1)
    shares = np.diff(np.clip(ends - starts, 0, 1), prepend=0)
    first = x[order][(shares > 0).argmax(-1)]  # Measuring from it keeps a tied value exact.
    return (first + np.sum(shares * (x[order] - first[..., None]), -1))[()]


STATISTICS: dict[str, Callable[..., Any]] = {
    "mean": mean,
    "average": mean,
    "sum": lambda x, counts: counts @ x,
    "count": lambda x, counts: counts.sum(),
    "len": lambda x, counts: counts.sum(),
    "var": var,
    "std": lambda x, counts, ddof: np.sqrt(var(x, counts, ddof)),
    "median": quantile,
    "quantile": quantile,
    "percentile": lambda x, counts, q: quantile(x, counts, np.divide(q, 100)),
    "min": lambda x, counts: x.min(),
    "max": lambda x, counts: x.max(),
    "ptp": lambda x, counts: np.ptp(x),
}
"""The statistics that a formula remembers, by their names in pandas and NumPy."""
