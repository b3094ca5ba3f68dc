"""The weighted variances of the features, without a copy of them."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from tflogreg.matrices import slices
from tflogreg.solvers.data import machine
from tflogreg.solvers.data.rows import with_values
from tflogreg.solvers.data.spool import Spool
from tflogreg.solvers.data.units import Units
from tflogreg.solvers.data.workers import Workers

_PIECE_ENTRIES, _MIN_PIECE_ROWS = 2**18, 16  # A piece stays in the processor's cache.
_CANCELLED = 1e-3  # A variance under this share of the mean square has lost too many digits.
_ROUNDING = 1e-10  # Under this share, it is the rounding error of a constant's.


def variances(spool: Spool, units: Units, workers: Workers, threads: int) -> np.ndarray:
    """Those of the features in the solver's units. A constant's is exactly 0."""

    def pieces() -> Iterator[tuple[Any, np.ndarray]]:
        for x, _, weights, _ in spool:
            step = max(_PIECE_ENTRIES * len(weights) // max(x.size, 1), _MIN_PIECE_ROWS)
            if sparse.issparse(x) or len(weights) <= step:
                yield x, weights
            else:
                yield from ((x[rows], weights[rows]) for rows in slices(len(x), step))

    def moments(change: Callable[[Any], Any]) -> tuple[np.ndarray, np.ndarray]:
        def sums(piece: tuple[Any, np.ndarray]) -> np.ndarray:
            x, weights = piece
            is_ready = x.dtype == np.float64 and units.change_nothing
            x = change(x if is_ready else units.apply(x, np.dtype(np.float64)))
            squares = with_values(x, np.square(x.data)) if sparse.issparse(x) else np.square(x)
            shares = weights / total_weight
            return np.array([shares @ x, shares @ squares])

        means, squares = workers.sum(*reduce(np.add, machine.in_parallel(sums, pieces(), threads)))
        return means, squares

    (total_weight,) = workers.sum(sum(chunk.weights.sum() for chunk in spool))
    with machine.blas_threads(1):
        means, squares = moments(lambda x: x)
        result = squares - means**2
        unsure = np.flatnonzero(result < _CANCELLED * squares)
        if unsure.size:  # These features are almost never 0, so a sparse matrix may be filled.
            errors, squares = moments(lambda x: x[:, unsure] - means[None, unsure])
            exact = squares - errors**2
            result[unsure] = np.where(exact > _ROUNDING * squares, exact, 0.0)
    return result
