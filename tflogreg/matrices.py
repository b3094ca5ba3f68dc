"""Small operations on a matrix that may be dense or sparse, and on its rows in blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse


def slices(count: int, size: int) -> Iterator[slice]:
    """The blocks of `count` rows, each of `size` but the last."""
    return (slice(start, start + size) for start in range(0, count, size))


def dense(x: Any) -> Any:
    """A sparse matrix as an array. Anything else is left as it is."""
    return x.toarray() if sparse.issparse(x) else x


def side_by_side(parts: Sequence[Any]) -> Any:
    """The columns of all the parts, as a CSR matrix if any of them is sparse."""
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], "csr")
    return np.hstack(parts)
