"""A value that some of the rows lack, and the operations that have a result for such rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.tables.formulas.transforms import Levels


@dataclass(frozen=True)
class Rows:
    """A value that was computed from columns. Any other value in an expression is a constant.

    Attributes:
        values: An entry for each known row: a series, an array, or a dictionary of arrays.
        known: Whether each row of the table has a value.
        fields: The names of the columns of a matrix, if they aren't 0, 1, and so on.
        levels: The options of `C(...)`, if that made it.
    """

    values: Any
    known: np.ndarray
    fields: Any = None
    levels: Levels | None = None

    def within(self, known: np.ndarray) -> Rows:
        """Without the rows that aren't in `known`."""
        kept = known[self.known]
        if kept.all() or not has_rows(self.values, len(kept)):
            return self
        if isinstance(self.values, dict):
            values: Any = {field: column[kept] for field, column in self.values.items()}
        elif isinstance(values := self.values[kept], pd.Series):
            values = values.reset_index(drop=True)
        return replace(self, values=values, known=self.known & known)

    def with_gaps(self, as_floats: bool = False) -> Any:
        """The values of all the rows, with NaN for the missing ones.

        Integers and booleans become objects, so that `without_gaps` can restore their dtype.
        """
        if self.known.all():
            return self.values
        values = pd.Series(self.values).set_axis(np.flatnonzero(self.known))
        if values.dtype.kind in "biu":
            values = values.astype(float if as_floats else object)
        return values.reindex(range(len(self.known)))

    def filled(self, value: bool) -> np.ndarray:
        """The truth of all the rows, with this value for the missing ones."""
        everywhere = np.full(len(self.known), value)
        everywhere[self.known] = self.values
        return everywhere

    def without_gaps(self) -> Rows:
        """Without the rows whose value is NaN."""
        if ndim(self) != 1:
            return self
        known = self.known.copy()
        known[known] = np.asarray(pd.notna(self.values))
        rows = self.within(known)
        if rows.values.dtype == object:
            return replace(rows, values=pd.Series(rows.values).infer_objects())
        return rows


def has_rows(values: Any, count: int) -> bool:
    """Whether there is an entry for each of so many rows."""
    if isinstance(values, dict):
        return bool(values) and all(has_rows(column, count) for column in values.values())
    is_array = isinstance(values, np.ndarray | pd.Series | pd.DataFrame | pd.Categorical)
    return is_array and values.shape[:1] == (count,)


def ndim(x: Rows) -> int:
    """The number of axes of an array with an entry for each known row, or else 0."""
    return np.ndim(x.values) if has_rows(x.values, int(np.count_nonzero(x.known))) else 0


def rows_in(value: Any) -> Iterator[Rows]:
    """Those in a value, or in its lists and dictionaries."""
    if isinstance(value, Rows):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from rows_in(item)


def map_rows(function: Callable[[Rows], Any], value: Any) -> Any:
    """The value with the function applied to each of its `rows_in`."""
    if isinstance(value, dict):
        return {key: map_rows(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_rows(function, item) for item in value)
    return function(value) if isinstance(value, Rows) else value


def is_missing(x: Rows) -> Rows:
    """Whether each row lacks a value."""
    missing = replace(x, values=np.asarray(pd.isna(x.values))).filled(True)
    return Rows(pd.Series(missing), np.ones(len(missing), bool))


def logical(is_or: bool, a: Rows, b: Rows) -> Rows:
    """`a | b` or `a & b`. As in R, one side can decide the result where the other is missing."""
    first, second = a.filled(not is_or), b.filled(not is_or)
    values = first | second if is_or else first & second
    known = (a.known & b.known) | (values == is_or)
    return Rows(pd.Series(values[known]), known)


def where(condition: Rows, a: Any, b: Any) -> Rows:
    """`a` where the condition holds and else `b`. Only the side that is chosen needs a value."""
    sides = (x.with_gaps() if isinstance(x, Rows) else x for x in (a, b))
    # NumPy would otherwise turn a NaN that stands beside text into the text "nan".
    sides = (np.array(x, object) if isinstance(x, str) else x for x in sides)
    values = np.where(condition.filled(False), *sides)
    return Rows(pd.Series(values[condition.known]), condition.known).without_gaps()
