"""The container for rows, and the checks that rows pass as they arrive."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tflogreg.validation import as_numbers

type Names = Sequence[Any] | None


class Position(int):
    """Stands for the name of a feature that has none, in a design of some of the features."""


class Rows(NamedTuple):
    """A dense or CSR matrix of features, with a label and a weight for each row.

    `offset`, if there is one, holds a number for each row that is added to its score.
    """

    features: Any
    labels: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None = None

    def take(self, rows: slice | np.ndarray) -> Rows:
        """Some of the rows."""
        return Rows._make(part if part is None else part[rows] for part in self)


def join(parts: Sequence[Any]) -> Any:
    """The rows of dense or sparse arrays, one after another."""
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def with_values(x: Any, values: np.ndarray) -> Any:
    """A CSR matrix that has `values` in the places of the entries of `x`."""
    return sparse.csr_array((values, x.indices, x.indptr), x.shape)


def feature_names(indices: Sequence[int] | np.ndarray, names: Names) -> str:
    """The first few of some features, as messages call them."""
    called = [i if names is None else names[i] for i in indices[:5]]
    shown = [
        f"feature {n if names is None or isinstance(n, Position) else repr(str(n))}" for n in called
    ]
    more = len(indices) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def check_lengths(num_rows: int, **arrays: np.ndarray | None) -> None:
    """Raises unless each of `arrays` has an entry for each row."""
    for argument, array in arrays.items():
        if array is not None and array.shape[:1] != (num_rows,):
            raise ValueError(
                f"`{argument}` must have one entry for each of the {num_rows} rows of `x`. "
                f"Received: `{argument}` of shape {array.shape}"
            )


def from_arrays(x: Any, labels: Any, weights: Any, offset: Any) -> Rows:
    """A user's arrays as rows, with their types and shapes checked."""
    x, labels = as_numbers(x, "x"), as_numbers(labels, "y")
    if x.ndim != 2:
        raise ValueError(f"`x` must be a matrix, one row an example. Received: shape {x.shape}")
    weights = np.ones(x.shape[0]) if weights is None else np.asarray(weights, np.float64)
    offset = None if offset is None else as_numbers(offset, "offset").astype(np.float64)
    check_lengths(x.shape[0], y=labels, sample_weight=weights, offset=offset)
    if offset is not None and not (offset.ndim == 1 and np.isfinite(offset[weights > 0]).all()):
        raise ValueError(f"`offset` must be one finite number for each row. Received: {offset}")
    if labels.ndim == 1 and labels.dtype.kind == "f" and np.any(labels % 1 != 0):
        row = np.argmax(labels % 1 != 0)
        raise ValueError(f"`y` must hold class indices. Received: {labels[row]} in row {row}")
    return Rows(x, labels.astype(np.intp if labels.ndim == 1 else np.float64), weights, offset)
