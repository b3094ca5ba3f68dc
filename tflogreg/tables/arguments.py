"""Reads `X` when it is an array, and the arguments that have a value for each row."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from tflogreg import validation
from tflogreg.matrices import dense
from tflogreg.tables import columns
from tflogreg.tables.columns import Column
from tflogreg.tables.frames import Table


def as_matrix(x: Any) -> Any:
    """An array or sparse matrix of numbers, as a dense or CSR matrix. It may hold NaN."""
    # scikit-learn's check words its errors as its users expect, but takes longer than predicting
    # a few rows does.
    if type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype.kind in "fiub":
        return x
    x = check_array(x, "csr", dtype=None, ensure_all_finite=False, input_name="X")
    advice = "To have text coded as levels, pass `X` as a data frame."
    return x if sparse.issparse(x) else validation.as_numbers(x, "X", advice)


def read_argument(name: str, value: Any, table: Table | None, num_rows: int) -> Column:
    """An argument that has a value for each row, and may be given as the name of a column."""
    if isinstance(value, str):
        if table is None:
            raise ValueError(
                f"`{name}` can be the name of a column only if `X` is a data frame. Pass the "
                f"values themselves. Received: {name}={value!r}"
            )
        return table.column(value, f"`{name}`")
    if name != "y" and np.isscalar(value):
        value = np.full(num_rows, value)
    if name == "y" and isinstance(value, pd.Series):
        value = columns.as_pandas(value)
        if pd.api.types.is_string_dtype(value.dtype):
            value = value.to_numpy(object)  # Labels are taken as they are, even blank ones.
    if not columns.is_series(value):
        value = np.asarray(dense(value))
    shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
    if shape[:1] != (num_rows,) or len(shape) > (2 if name == "y" else 1):
        raise ValueError(
            f"`{name}` must have one value for each of the {num_rows:,} rows of `X`. "
            f"Received: `{name}` of shape {shape}"
        )
    # An array of labels keeps its dtype, which becomes that of the predictions.
    if isinstance(value, np.ndarray) and (name == "y" or value.dtype.kind in "fiub"):
        is_number = value.dtype.kind in "fiub" or columns.holds_numbers(value)
        return Column(name, "number" if is_number else "other", value)
    return columns.read_column(name, value)


def check_in_line(X: Any, arguments: dict[str, Any]) -> None:
    """Raises if the index of a pandas argument says that its rows aren't those of `X`.

    Rows are matched by position. An index of 0, 1, 2, ... may be one that pandas made up, so it
    conflicts only with the same labels in another order.
    """
    given = {"X": X, **arguments}.items()
    indexes = {name: v.index for name, v in given if isinstance(v, pd.Series | pd.DataFrame)}
    for (first, ours), (name, theirs) in itertools.combinations(indexes.items(), 2):
        if len(ours) != len(theirs) or ours.equals(theirs):
            continue
        is_made_up = any(index.equals(pd.RangeIndex(len(index))) for index in (ours, theirs))
        if is_made_up and set(ours) != set(theirs):
            continue
        raise ValueError(
            f"The index of `{name}` differs from that of `{first}`, so their rows are out of line. "
            f"Pass `{name}.loc[{first}.index]` to match them by label, or `{name}.to_numpy()` to "
            f"match them by position. Received: indexes that start {theirs[:5].tolist()} and "
            f"{ours[:5].tolist()}"
        )


def as_weights(name: str, column: Column) -> np.ndarray:
    """Weights or numbers of trials, as finite floats of at least 0."""
    values = column.numbers().astype(np.float64, copy=False)
    validation.check_weights(values, name)
    return values


def as_offset(column: Column) -> np.ndarray:
    """An offset, as finite floats."""
    values = column.numbers().astype(np.float64, copy=False)
    validation.check_finite(values, subject="`offset`")
    return values
