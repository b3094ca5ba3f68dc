"""Reads the rows that a fitted estimator is applied to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tflogreg.tables.arguments import as_matrix, as_offset, check_in_line, read_argument
from tflogreg.tables.coding import Coded
from tflogreg.tables.columns import Column, check_complete
from tflogreg.tables.data import Features
from tflogreg.tables.frames import Table
from tflogreg.validation import check_finite


class Inputs(NamedTuple):
    """The features of the complete rows. Only a fit with a formula accepts incomplete ones.

    Attributes:
        x: The features, dense or CSR. Those of an array aren't yet checked for NaN.
        offset: What is added to the event's score, or `None`.
        table: The table that they came from, if they did.
        columns: The columns that `x` was coded from, with all their rows.
        rows: The positions of the rows of `x` in the table, or `None` if they are all of them.
    """

    x: Any
    offset: np.ndarray | None
    table: Table | None = None
    columns: tuple[Column, ...] = ()
    rows: np.ndarray | None = None

    @property
    def num_rows(self) -> int:
        """The number of rows that were given."""
        return self.x.shape[0] if self.table is None else self.table.num_rows

    def check_complete(self, advice: str) -> None:
        """Raises if any row was left out."""
        if self.rows is not None:
            left_out = np.ones(self.num_rows, bool)
            left_out[self.rows] = False
            check_complete([c for c in self.columns if c.missing()[left_out].any()], advice)
            raise ValueError(
                f"A term of the formula has missing values. {advice} "
                f"Received: {left_out.sum():,} of them, the first in row {left_out.argmax()}"
            )

    def aligned(self, values: np.ndarray) -> np.ndarray:
        """Values for the complete rows, with NaN in the places of the others."""
        if self.rows is None:
            return values
        everywhere = np.full((self.num_rows, *values.shape[1:]), np.nan, values.dtype)
        everywhere[self.rows] = values
        return everywhere


def read(features: Features, X: Any, offset: Any, check_columns: Callable[[Any], None]) -> Inputs:
    """The features of `X`, coded as in the fit.

    `check_columns` gets an array, or an empty frame whose names differ from the fit's. It raises
    if the fit can't take those columns.
    """
    table, coding, named = Table.of(X), features.coding, features.named or {}
    check_in_line(X, {"offset": offset})
    columns: list[Column] = []
    x = None
    if table is None:
        if coding is not None:
            raise ValueError(
                "`X` must be a data frame, because the fit coded its features from the columns "
                f"{coding.columns}. Received: {type(X)}"
            )
        x = as_matrix(X)
        check_columns(x)
    else:
        others = [*named.values(), offset if isinstance(offset, str) else None]
        names = [name for name in table.names if name not in others]
        if coding is not None and features.has_formula:
            names = coding.columns
        elif names != features.columns:
            check_columns(empty_frame(names))
        if not table.num_rows:
            raise ValueError("`X` must have at least one row. Received: an empty table")
        x = table.numbers(names) if coding is None else None
        columns = [table.column(name) for name in names] if x is None else []
    num_rows = x.shape[0] if table is None else table.num_rows  # type: ignore[union-attr]
    offsets = _read_offset(features, offset, table, num_rows)
    rows = None
    if features.has_formula:
        required = set(coding.required)  # type: ignore[union-attr]
        needed = [column for column in columns if column.name in required] + offsets
        missing = np.any([np.zeros(num_rows, bool), *(column.missing() for column in needed)], 0)
        rows = np.flatnonzero(~missing) if missing.any() else None
    elif columns:
        check_complete(columns, "Drop or fill those rows.")
    if x is None:
        x, rows = _coded(features, columns, rows, num_rows)
    values = as_offset(offsets[0].take(rows)) if offsets else None
    return Inputs(x, values, table, (*columns, *offsets), rows)


def empty_frame(names: list[Any]) -> pd.DataFrame:
    """A frame with these columns, for scikit-learn's checks of their names."""
    return pd.DataFrame(np.zeros((1, len(names))), columns=names)


def _coded(
    features: Features, columns: list[Column], rows: np.ndarray | None, num_rows: int
) -> Coded:
    if features.coding is None:
        return Coded(np.column_stack([column.numbers() for column in columns]), None)
    num_rows = num_rows if rows is None else len(rows)
    if not num_rows:
        return Coded(np.empty((0, len(features.coding.names))), rows)
    if not features.has_formula:  # Columns whose names aren't text are matched by position.
        columns = [
            c._replace(name=n) for c, n in zip(columns, features.coding.columns, strict=True)
        ]
    x, kept = features.coding.matrix([column.take(rows) for column in columns], num_rows)
    if kept is not None:
        rows = kept if rows is None else rows[kept]
    check_finite(x, features.coding.names, rows)
    return Coded(x, rows)


def _read_offset(
    features: Features, offset: Any, table: Table | None, num_rows: int
) -> list[Column]:
    """The offset's column in a list of one, or an empty list if there is no offset."""
    if offset is None:
        if "offset" not in features.given:
            return []
        offset = (features.named or {}).get("offset")
        if offset is None or table is None or offset not in table.names:
            source = f" `X` has no column {offset!r}, which held it." if offset else ""
            raise ValueError(
                f"The fit had an offset, so predictions need one too.{source} Pass `offset` as an "
                "array or the name of a column, or offset=0 for none."
            )
    return [read_argument("offset", offset, table, num_rows)]
