"""Checks of the arrays and data frames that users supply."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflogreg import validation

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def checked_part(part: str, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The rows and labels of the `"train"` or `"test"` part, as arrays."""
    x, y = _checked_rows(f"x_{part}", x), _checked_labels(f"y_{part}", y)
    if len(x) != len(y):
        raise ValueError(
            f"`x_{part}` and `y_{part}` must have one length. Received: {len(x)} and {len(y)}."
        )
    return x, y


def in_column_order(x_test: Any, x_train: Any) -> Any:
    """A test data frame with its columns in the training frame's order. Arrays pass unchanged."""
    if not (hasattr(x_train, "columns") and hasattr(x_test, "columns")):
        return x_test
    columns = list(x_train.columns)
    if different := set(columns) ^ set(x_test.columns):
        raise ValueError(
            "`x_train` and `x_test` must have the same columns. Received: "
            f"{sorted(map(str, different))[:10]} in only one of them. If they come from "
            "`pd.get_dummies`, call it once, before you split the rows."
        )
    return x_test if columns == list(x_test.columns) else x_test[columns]


def _checked_rows(name: str, given: Any) -> np.ndarray:
    x = np.asarray(given)
    if x.dtype.kind == "O" and x.ndim == 2:  # A data frame whose columns differ in type.
        x = validation.as_numbers(given, name, "Encode text with `pd.get_dummies`.")
    if x.ndim < 2 or x.size == 0 or x.dtype.kind not in "biuf":
        raise ValueError(
            f"`{name}` must be numbers, as images or as rows of shape (N, features). "
            f"Received: shape {x.shape}, dtype {x.dtype}."
        )
    if x.dtype.kind == "f":
        # The extremes reveal NaN and infinity without making a copy of the data.
        largest = float(np.abs([x.min(), x.max()]).max())
        if not np.isfinite(largest):
            validation.check_finite(x, getattr(given, "columns", None), subject=f"`{name}`")
        if largest > _FLOAT32_MAX:
            raise ValueError(f"`{name}` must fit in float32: rescale it. Received: {largest:g}.")
    elif x.min() >= 0 and x.max() <= 255:
        return x.astype(np.uint8, copy=False)
    return x.astype(x.dtype.newbyteorder("="), copy=False)


def _checked_labels(name: str, given: Any) -> np.ndarray:
    y = np.asarray(given)
    if y.ndim == 2 and y.shape[1] > 1 and hasattr(given, "columns"):
        # The output of `pd.get_dummies`, which has a column for each class.
        is_one_hot = ((y == 1).sum(axis=1) == 1) & ((y == 0).sum(axis=1) == y.shape[1] - 1)
        if not is_one_hot.all():
            raise ValueError(
                f"`{name}` has a column for each class, so each row must mark exactly one. "
                f"Received: {y[is_one_hot.argmin()].tolist()} in row {is_one_hot.argmin()}."
            )
        y = np.array(list(given.columns))[(y == 1).argmax(axis=1)]
    if y.ndim == 0 or y.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"`{name}` must have shape (N,) or (N, 1). Received: shape {y.shape}. "
            "For one-hot labels, take `argmax(axis=1)`."
        )
    y = y.reshape(-1)
    if y.dtype.kind == "O":
        if (missing := next((i for i, v in enumerate(y) if v is None or v != v), None)) is not None:
            raise ValueError(f"`{name}` must be complete. Received: no label in row {missing}.")
        y = np.array(y.tolist())
    if y.dtype.kind == "S":
        return np.char.decode(y)
    if y.dtype.kind == "f":
        whole = np.isfinite(y) & (y == np.round(y))
        if not whole.all():
            row = whole.argmin()
            raise ValueError(
                f"`{name}` must hold classes: whole numbers or strings. "
                f"Received: {y[row]} in row {row}."
            )
        return y.astype(np.int64)
    return y
