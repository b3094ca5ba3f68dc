"""Turns a user's array into real numbers, and finds the place of a value that isn't valid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from tflogreg.matrices import dense


class NotNumbersError(ValueError, TypeError):
    """An array holds something else. scikit-learn's checks expect a `TypeError` for that."""


def as_numbers(values: Any, argument: str, advice: str = "") -> Any:
    """`values` as real numbers, with NaN for a missing one: an array or, if sparse, a CSR matrix.

    `advice` is a sentence for the error that text or other objects give.
    """
    array = sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    subject, received = f"`{argument}`", f"dtype {array.dtype}"
    if array.dtype.kind in "OV":
        try:
            return as_floats(array)
        except (TypeError, ValueError) as error:
            received += f" ({error})"
        names = list(getattr(values, "columns", ()))
        for name, column in zip(names, array.T, strict=False):
            try:
                as_floats(column)
            except TypeError, ValueError:
                subject = f"Column {name!r} of {subject}"
                break
    problem = f"{subject} must hold real numbers. {advice}".strip()
    raise NotNumbersError(f"{problem} Received: {received}")


def as_floats(array: np.ndarray) -> np.ndarray:
    """Objects as float64, with NaN for a missing one, or bfloat16 as float32."""
    if array.dtype != object:
        return array.astype(np.float32)
    import pandas as pd  # It is slow to import, and only objects need it.

    return np.where(pd.isna(array), np.nan, array).astype(np.float64)


def check_finite(
    x: Any,
    names: Sequence[Any] | None = None,
    rows: Sequence[int] | np.ndarray | None = None,
    *,
    subject: str = "The features",
    counted: np.ndarray | bool = True,
) -> None:
    """Raises for the first NaN or infinity in an array or a CSR matrix.

    Args:
        x: The values, with the rows on the first axis.
        names: The names of a matrix's columns.
        rows: The position of each row among the user's rows.
        subject: What the message calls the values.
        counted: Whether each row is to be checked.
    """
    if x.dtype.kind != "f" or not x.size:
        return
    matrix = x if x.ndim == 2 else x.reshape(len(x), -1)
    with np.errstate(all="ignore"):  # The rows' sums show such a value, and take little memory.
        sums = matrix @ np.ones(matrix.shape[1], np.promote_types(x.dtype, np.float32))
    for row in np.flatnonzero(~np.isfinite(sums) & counted).tolist():
        values = dense(matrix[[row]])[0]
        if np.isfinite(values).all():  # Only the sum overflowed.
            continue
        column = int(np.isfinite(values).argmin())
        place = f"row {row if rows is None else rows[row]}"
        if x.ndim == 2:
            place += f", feature {column if names is None else repr(str(names[column]))}"
        elif x.ndim > 2:
            place += f", at {tuple(map(int, np.unravel_index(column, x.shape[1:])))}"
        raise ValueError(
            f"{subject} must be finite, with no NaN or infinity. Drop or fill such rows, and check "
            f"any transform for values outside its domain. Received: {values[column]} in {place}"
        )


def check_weights(weights: np.ndarray, argument: str, first_row: int = 0) -> None:
    """Raises for the first weight or count that is negative or not finite."""
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        place = tuple(np.argwhere(~is_valid)[0])
        raise ValueError(
            f"`{argument}` must hold finite, non-negative numbers, with no NaN or infinity. "
            f"Received: {weights[place]} in row {first_row + place[0]}"
        )


def abridged(values: Sequence[Any], most: int = 8) -> str:
    """A list for a message, of which only the start is shown."""
    shown = repr(list(values[:most]))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
