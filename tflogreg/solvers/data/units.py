"""Measures the features' offsets, sizes and extreme values.

The methods don't depend on the features' units, so most data is used as it is, without a copy. A
feature is shifted only if its offset would cost digits, and scaled only if its square might leave
the range of float32.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tflogreg.matrices import dense, slices
from tflogreg.solvers.data.rows import join, with_values
from tflogreg.solvers.data.spool import Spool
from tflogreg.solvers.data.workers import Workers

_OUTLIER = 2.0**14  # A value this many times the typical size outweighs any sample of rows.
_SAMPLE_ENTRIES, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2**13, 8, 64
_MAX_OFFSET = 8.0  # In typical sizes. It costs a Gram matrix 6 bits.
_MAX_SIZE = 2.0**20  # Beyond this or its inverse, a feature is scaled.
_MAX_PEAK_EXPONENT = 400  # The square of the largest value must fit in float64.
_CACHED_ENTRIES = 2**17  # A temporary array of this size stays in the processor's cache.


class Units(NamedTuple):
    """The solver sees the features `(x - shift) / scale`.

    Attributes:
        shift: 0, or a value of the feature.
        scale: A power of two, so that dividing by it is exact.
        typical: The geometric mean of the sizes of the non-zero values that the solver sees.
        peak: The largest of those sizes for a feature with an outlier, and 0 for any other.
    """

    shift: np.ndarray
    scale: np.ndarray
    typical: np.ndarray
    peak: np.ndarray

    @property
    def change_nothing(self) -> bool:
        """Whether the solver sees the features as they are."""
        return not self.shift.any() and bool((self.scale == 1).all())

    def apply(self, x: Any, dtype: np.dtype) -> Any:
        """A copy of `x` in the solver's units. It is rounded to `dtype` only at the end."""
        if sparse.issparse(x):
            x = shifted(x, self.shift)
            return with_values(x, x.data / self.scale[x.indices])
        if self.change_nothing:
            return x.astype(dtype, "C")
        out = np.empty(x.shape, dtype)
        for rows in slices(len(x), max(_CACHED_ENTRIES // x.shape[1], 1)):
            np.divide(x[rows] - self.shift, self.scale, out=out[rows], casting="same_kind")
        return out

    def clip(self, x: Any, limit: float) -> Any:
        """A copy of `x`, in its own units, in which no value exceeds `limit` typical sizes.

        The extreme values of one row shrink by one factor, so they keep their proportions.
        """
        columns = np.flatnonzero(self.peak > limit * self.typical)
        x = x.astype(np.float64)
        part = sparse.coo_array(shifted(x[:, columns], self.shift[columns]))
        excess = np.abs(part.data) / limit / (self.typical * self.scale)[columns[part.col]]
        largest = np.ones(x.shape[0])
        np.maximum.at(largest, part.row, excess)
        rows, chosen = part.row[excess > 1], columns[part.col[excess > 1]]
        x[rows, chosen] = self.shift[chosen] + part.data[excess > 1] / largest[rows]
        return x


def measure(spool: Spool, workers: Workers, center: bool) -> Units:
    """The units of the rows, which are the same on every worker."""
    width, num_rows = len(spool.squares), sum(len(chunk.weights) for chunk in spool)
    count = min(max(_SAMPLE_ENTRIES // max(width, 1), _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    stride = max(num_rows // count, 1)
    sample = join([chunk.features[::stride].astype(np.float64) for chunk in spool])

    # The sampled value nearest to 0 is never a fill value, and makes a constant feature exactly 0.
    nearest = np.zeros(width)
    if center and num_rows:
        low, high = dense(sample.min(0)).ravel(), dense(sample.max(0)).ravel()
        nearest = np.minimum(np.maximum(low, 0.0), high)
    if workers.count > 1:
        nearest = workers.gather(nearest)[workers.gather(num_rows).argmax()]

    def deviations(columns: np.ndarray) -> Iterable[Any]:
        for x, *_ in spool:
            yield shifted(x if len(columns) == width else x[:, columns], nearest[columns])

    def remeasure(columns: np.ndarray, ceiling: Any = None) -> None:
        by_chunk = (_exponents(x, ceiling) for x in deviations(columns))
        sums[columns], counts[columns] = workers.sum(*reduce(np.add, by_chunk))
        typical[columns] = _geometric_mean(sums[columns], counts[columns])

    sums, counts, squares = workers.sum(*_exponents(shifted(sample, nearest)), spool.squares)
    typical, peak = _geometric_mean(sums, counts), np.zeros(width)
    is_rare = counts < _MIN_SAMPLE_ROWS / 2
    if is_rare.any():
        remeasure(np.flatnonzero(is_rare | (is_rare.mean() > 0.5)))
    # No value exceeds the root of the sum of squares, so most features need no closer look.
    suspects = np.flatnonzero((np.sqrt(squares) > _OUTLIER * typical) | _is_far_from_1(typical))
    if suspects.size:
        peaks = [dense(abs(x).max(0)).ravel() for x in deviations(suspects) if x.shape[0]]
        peak[suspects] = workers.gather(np.max([peak[suspects], *peaks], 0)).max(0)
        peak[peak / _OUTLIER <= typical] = 0.0
    if peak.any():
        remeasure(np.flatnonzero(peak), _OUTLIER * typical[peak > 0])
    shift = np.where((np.abs(nearest) / _MAX_OFFSET > typical) | (counts == 0), nearest, 0.0)
    smallest_scale = np.exp2(np.frexp(peak)[1] - _MAX_PEAK_EXPONENT) * (peak > 0)
    scale = np.where(_is_far_from_1(typical), np.maximum(typical, smallest_scale), 1.0)
    return Units(shift, scale, typical / scale, peak / scale)


def _is_far_from_1(sizes: np.ndarray) -> np.ndarray:
    return (sizes > _MAX_SIZE) | (sizes < 1 / _MAX_SIZE)


def _geometric_mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.exp2(np.clip(np.rint(sums / np.maximum(counts, 1)), -1000, 1000))


def _exponents(x: Any, ceiling: Any = None) -> np.ndarray:
    """For each column, the sum of the binary exponents of its non-zeros, and their number."""
    is_sparse = sparse.issparse(x)
    values = x.data if is_sparse else x
    if ceiling is not None:
        values = values * (np.abs(values) < (ceiling[x.indices] if is_sparse else ceiling))
    terms = np.frexp(values)[1], values != 0
    sums = [np.bincount(x.indices, t, x.shape[1]) if is_sparse else t.sum(0) for t in terms]
    return np.array(sums, np.float64)


def shifted(x: Any, shift: np.ndarray) -> Any:
    """`x - shift` in float64. Each shifted column of a sparse matrix is filled."""
    x = x.astype(np.float64, copy=False)
    if not shift.any():
        return x
    if not sparse.issparse(x):
        return x - shift
    return x - sparse.csr_array(np.ones((x.shape[0], 1))) @ sparse.csr_array(shift[None])
