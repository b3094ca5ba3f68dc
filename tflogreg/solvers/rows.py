"""Checks the rows as they arrive, and regroups them into chunks of a size that suits a pass."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import psutil
from scipy import sparse

from tflogreg.solvers.spool import Rows, Spool

STREAM_MEMORY: float = 2**26
"""The bytes of a stream that stay in memory. The rest goes to a temporary file."""

_CHUNK_ENTRIES = 2**23
_CHUNK_NON_ZEROS = 2**21
_CHUNK_ROWS = 2**16

Names = Sequence[Any] | None


def free_memory() -> float:
    """The bytes that one copy of the features may take."""
    return psutil.virtual_memory().available / 2


def feature_name(index: int, names: Names) -> str:
    """A feature, as messages call it."""
    return f"feature {index}" if names is None else f"feature {str(names[index])!r}"


def as_numbers(values: Any, argument: str) -> Any:
    """`values` as a CSR matrix if they are sparse, else as an array, of real numbers."""
    array = sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    problem = f"`{argument}` must hold real numbers. Received: dtype {array.dtype}"
    if array.dtype.kind not in "OV":  # Mixed columns of a data frame, and bfloat16.
        raise ValueError(problem)
    if array.dtype == object:
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array)  # A later check names the place.
    try:
        return array.astype(np.float64 if array.dtype == object else np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{problem} ({error})") from None


def check_lengths(num_rows: int, **arrays: np.ndarray | None) -> None:
    """Raises unless each of `arrays` has an entry for each row."""
    for argument, array in arrays.items():
        if array is not None and array.shape[:1] != (num_rows,):
            raise ValueError(
                f"`{argument}` must have one entry for each of the {num_rows} rows of `x`. "
                f"Received: `{argument}` of shape {array.shape}"
            )


def collect(batches: Iterable[Rows], memory: float, names: Names = None) -> Spool:
    """Reads `batches` once, leaving out the rows of weight 0."""
    spool = Spool(memory)
    first_row = 0
    for chunk in _regroup(batches):
        _check_values(chunk, first_row, names)
        first_row += len(chunk.weights)
        if chunk.weights.any():
            spool.append(chunk if chunk.weights.all() else chunk.take(chunk.weights > 0))
    return spool


def _chunk_rows(x: Any) -> int:
    if not sparse.issparse(x):
        return int(np.clip(_CHUNK_ENTRIES // max(x.shape[1], 1), 64, _CHUNK_ROWS))
    # Each chunk costs a pass over all the columns, so it has at least that many entries.
    wanted = max(_CHUNK_NON_ZEROS, x.shape[1]) * x.shape[0] // max(x.nnz, 1)
    return int(np.clip(wanted, 64, 4 * _CHUNK_ROWS))


def _regroup(batches: Iterable[Rows]) -> Iterator[Rows]:
    waiting: list[Rows] = []
    fullness, width = 0.0, None
    for batch in batches:
        count, columns = batch.features.shape
        width = columns if width is None else width
        if columns != width:
            raise ValueError(
                f"Every batch must have the same number of features. Received: {width}, then "
                f"{columns}"
            )
        size = _chunk_rows(batch.features)
        pieces = -(-count // size)
        for piece in range(pieces):
            start, stop = count * piece // pieces, count * (piece + 1) // pieces
            if waiting and fullness + (stop - start) / size > 1.0:
                yield Rows(*map(join, zip(*waiting, strict=True)))
                waiting, fullness = [], 0.0
            waiting.append(batch if pieces == 1 else batch.take(slice(start, stop)))
            fullness += (stop - start) / size
    if waiting:
        yield Rows(*map(join, zip(*waiting, strict=True)))


def join(parts: Sequence[Any]) -> Any:
    """The rows of dense or sparse arrays, one after another."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def check_weights(weights: np.ndarray, first_row: int = 0) -> None:
    """Raises for the first weight that is negative or not finite."""
    bad = np.argwhere(~(np.isfinite(weights) & (weights >= 0)))
    if bad.size:
        raise ValueError(
            "`sample_weight` must be finite and at least 0. "
            f"Received: {weights[tuple(bad[0])]} in row {first_row + bad[0, 0]}"
        )


def _check_values(chunk: Rows, first_row: int, names: Names) -> None:
    x = chunk.features
    check_weights(chunk.weights, first_row)
    if x.dtype.kind != "f":
        return
    # A row's sum shows a NaN or an infinity in it, several times faster than a look at each entry.
    with np.errstate(all="ignore"):
        sums = x @ np.ones(x.shape[1], np.promote_types(x.dtype, np.float32))
    for row in np.flatnonzero(~np.isfinite(sums) & (chunk.weights > 0)):
        values = x[[row]].toarray()[0] if sparse.issparse(x) else x[row]
        for column in np.flatnonzero(~np.isfinite(values)):
            raise ValueError(
                "The features must hold no NaN or infinity: impute such values, or drop their "
                f"rows. Received: {values[column]} in row {first_row + row}, "
                f"{feature_name(int(column), names)}"
            )
