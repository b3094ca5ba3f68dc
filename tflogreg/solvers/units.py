"""Takes the offsets and units out of the features, so that the solver never meets them.

Each feature is shifted by a median and divided by a power of two near the geometric mean of what
is left. Neither follows an outlier, a constant feature becomes exactly 0, and a feature that is
mostly 0 stays so.
"""

from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from tflogreg.solvers.blocks import aligned_empty, cached_slices, with_values
from tflogreg.solvers.rows import join
from tflogreg.solvers.spool import Spool
from tflogreg.solvers.threads import in_parallel
from tflogreg.solvers.workers import Workers

_SAMPLE_ROWS = 256
_MAX_EXPONENT = 30  # Scaled values stay below 2³⁰ or so, and their squares fit in float32.


def measure(spool: Spool, workers: Workers, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's shift and scale, the same on every worker."""
    num_rows = sum(len(chunk.weights) for chunk in spool)
    stride = max(num_rows // _SAMPLE_ROWS, 1)
    sample = join([chunk.features[::stride].astype(np.float64) for chunk in spool])
    is_sparse = sparse.issparse(sample)

    shift = _medians(sample) if center and num_rows else np.zeros(sample.shape[1])
    shift = workers.gather(shift)[workers.gather(num_rows).argmax()]

    if is_sparse:
        by_chunk = (_exponents(_shifted(chunk.features, shift)) for chunk in spool)
        sums = workers.sum(*reduce(np.add, by_chunk))
    else:
        sums = workers.sum(*_exponents(sample - shift))
        unseen = np.flatnonzero(sums[1] == 0)
        if unseen.size:
            rare = (_exponents(chunk.features[:, unseen] - shift[unseen]) for chunk in spool)
            sums[0][unseen], sums[1][unseen] = workers.sum(*reduce(np.add, rare))
    exponents = np.round(sums[0] / np.maximum(sums[1], 1))
    if not is_sparse:
        peaks = workers.gather(np.abs(sample - shift).max(0, initial=0)).max(0)
        exponents = np.where(
            peaks, np.maximum(exponents, np.frexp(peaks)[1] - _MAX_EXPONENT), exponents
        )
    return shift, np.exp2(np.clip(exponents, -1000, 1000))


def _medians(sample: Any) -> np.ndarray:
    count, width = sample.shape
    medians, columns = np.zeros(width), np.arange(width)
    if sparse.issparse(sample):
        columns = np.flatnonzero(np.bincount(sample.indices, minlength=width) >= count / 2)
        sample = sample[:, columns].toarray()
    medians[columns] = np.partition(sample, (count - 1) // 2, axis=0)[(count - 1) // 2]
    return medians


def _exponents(x: Any) -> np.ndarray:
    """For each column, the sum of the binary exponents of its non-zeros, and their number."""
    if not sparse.issparse(x):
        return np.stack([np.frexp(x)[1].sum(0), np.count_nonzero(x, axis=0)])
    ones = np.ones(x.shape[0])
    return np.stack([with_values(x, v).T @ ones for v in (np.frexp(x.data)[1], x.data != 0)])


def _shifted(x: Any, shift: np.ndarray) -> Any:
    x = x.astype(np.float64, copy=False)
    if not shift.any():
        return x
    return x - sparse.csr_array(np.ones((x.shape[0], 1))) @ sparse.csr_array(shift[None])


def standardize(
    x: Any, shift: np.ndarray, scale: np.ndarray, dtype: np.dtype, intercept: bool
) -> Any:
    """`(x - shift) / scale` as a block holds it."""
    if sparse.issparse(x):
        x = _shifted(x, shift)
        return with_values(x, x.data / scale[x.indices])
    count, width = x.shape
    out = aligned_empty((count, width + intercept), dtype)
    # The offset goes before any rounding to a narrower dtype.
    exact = np.promote_types(x.dtype, dtype)
    if exact == np.float32 and np.abs(np.log2(scale)).max(initial=0) > 100:
        exact = np.dtype(np.float64)
    offset, factor = shift.astype(exact), (1.0 / scale).astype(exact)

    def fill(stretch: list[slice]) -> None:
        for rows in stretch:
            np.multiply(x[rows] - offset, factor, out=out[rows, :width], casting="same_kind")
            out[rows, width:] = 1.0

    slices = list(cached_slices(count, width))
    # Threads mostly share the cost of touching new memory, so each gets a long stretch of it.
    stretches = [slices[start : start + 8] for start in range(0, len(slices), 8)]
    list((in_parallel if len(stretches) > 1 else map)(fill, stretches))
    return out
