"""One form for a column of pandas, polars or Arrow, and the checks of what it holds."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from tflogreg.tables import spellings
from tflogreg.validation import abridged, as_floats

_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_OBJECTS = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}


class Column(NamedTuple):
    """One column. Text and categories are a `pd.Categorical`, in which blank text is missing."""

    name: Hashable
    kind: Literal["number", "text", "category", "date", "other"]
    values: Any

    @property
    def has_levels(self) -> bool:
        """Whether it is text or a category."""
        return self.kind in ("text", "category")

    def is_indicator(self) -> bool:
        """Whether it holds booleans, or both of the numbers 0 and 1 and no others."""
        if self.kind != "number" or self.values.dtype == bool:
            return self.kind == "number"
        is_one = self.values == 1
        return bool(is_one.any() and not is_one.all() and (is_one | (self.values == 0)).all())

    def missing(self) -> np.ndarray:
        """Whether each row has no value."""
        return np.asarray(pd.isna(self.values))

    def take(self, rows: np.ndarray | None) -> Column:
        """These rows, or all of them for `None`."""
        if rows is None:
            return self
        values = self.values[rows]
        # Integers and booleans with missing values are held as objects. These rows may have none
        # missing, and then get their own dtype back.
        is_object = self.kind == "number" and values.dtype == object
        return self._replace(values=_numbers(values) if is_object else values)

    def levels(self) -> list[Any]:
        """The values that occur: in a category's own order, and otherwise sorted."""
        values = pd.Categorical(self.values)
        counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories))
        return values.categories[counts > 0].tolist()

    def codes(self, levels: list[Any], unknown: int = -1) -> np.ndarray:
        """Each row's position in `levels`, for a column without missing values.

        Any other value is an error, unless `unknown` gives it a code.
        """
        values, position = pd.Categorical(self.values), {level: i for i, level in enumerate(levels)}
        known = [position.get(level, unknown) for level in values.categories.tolist()]
        codes = np.array([*known, -1], np.int32)[values.codes]
        if (codes < 0).any():
            unseen = np.asarray(values[codes < 0][:1]).tolist()[0]
            raise ValueError(
                f"Column {self.name!r} has a level that the fit didn't see, so it has no "
                f"coefficient. Expected one of {abridged(levels)}. Correct or drop those rows, "
                'merge rare levels into one before fitting, or fit with handle_unknown="average". '
                f"Received: {unseen!r}"
            )
        return codes

    def numbers(self) -> np.ndarray:
        """The values as an array of numbers, with NaN where one is missing."""
        if self.kind == "number":
            return as_floats(self.values) if self.values.dtype == object else self.values
        if self.kind == "category" and self.values.categories.dtype.kind in "biuf":
            return read_column(self.name, np.asarray(self.values)).numbers()
        if self.missing().all():
            return np.full(len(self.values), np.nan)
        if self.kind != "other":  # `check_feature` has more specific errors than the one below.
            self.check_feature(may_be_identifier=False)
        examples = self.levels() if self.has_levels else self.values[:3].tolist()
        raise ValueError(
            f"Column {self.name!r} must hold numbers. Convert it with `pandas.to_numeric`. "
            f"Received: {abridged(examples)}"
        )

    def check_feature(self, may_be_identifier: bool = True) -> None:
        """Raises for a column that can't be a feature, or that would be coded by mistake."""
        if self.kind == "date":
            raise spellings.date_error(self.name, self.values[0])
        if self.kind == "other":
            raise ValueError(
                f"Column {self.name!r} must hold numbers, text or a category. Convert it or drop "
                f"it. Received: {self.values[0]!r}"
            )
        if self.kind == "text":
            codes = self.values.codes
            counts = np.bincount(codes[codes >= 0])
            spellings.check_text(self.name, self.levels(), counts[counts > 0], may_be_identifier)


def is_series(values: Any) -> bool:
    """Whether `values` is a column of pandas, polars or Arrow."""
    if isinstance(values, np.ndarray | list):
        return False
    is_pandas = isinstance(values, pd.Series | pd.Categorical)
    return is_pandas or _is_arrow(values) or nw.dependencies.is_into_series(values)


def _is_arrow(values: Any) -> bool:
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(values, arrow.Array | arrow.ChunkedArray)


def holds_numbers(values: np.ndarray) -> bool:
    """Whether an array of objects holds only numbers and missing values."""
    return pd.api.types.infer_dtype(values.ravel()) in _NUMERIC_OBJECTS


def read_column(name: Hashable, values: Any) -> Column:
    """The column that a series of any library, or a list or array of one dimension, holds."""
    values = as_pandas(values)
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(name, "category", values.array)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return Column(name, "number", values.to_numpy())
    if dtype.kind in "mM":
        return Column(name, "date", values.array)
    inferred = "string" if isinstance(dtype, pd.StringDtype) else None
    if inferred is None:
        values = values.to_numpy(object, na_value=None)
        inferred = pd.api.types.infer_dtype(values)
    if inferred in _NUMERIC_OBJECTS:
        return Column(name, "number", _numbers(values))
    if (
        inferred in ("date", "datetime")
        and len({getattr(v, "tzinfo", 0) for v in values if v}) == 1
    ):
        return Column(name, "date", pd.to_datetime(values).array)  # That gives it `.dt`.
    if inferred in _DATE_OBJECTS:
        return Column(name, "date", values)
    if inferred != "string":
        # A spreadsheet gives a mixture of numbers and text where one cell has a note in it.
        if not all(np.isscalar(value) or value is None for value in values):
            return Column(name, "other", values)
        values = np.array([None if value is None else str(value) for value in values], object)
    codes, levels = pd.factorize(values, sort=True)
    text = pd.Categorical.from_codes(codes, pd.Index(levels, object), validate=False)
    blanks = [level for level in text.categories.tolist() if not level.strip()]
    return Column(name, "text", text.remove_categories(blanks) if blanks else text)


def as_pandas(values: Any) -> pd.Series:
    """Any column as a series of pandas's own dtypes, with its time zone and order of levels."""
    if isinstance(values, pd.Series):
        if not isinstance(values.dtype, pd.ArrowDtype):
            return values
        values = nw.dependencies.get_pyarrow().array(values)
    if _is_arrow(values):
        return values.to_pandas(integer_object_nulls=True, date_as_object=False)
    if isinstance(values, pd.Categorical | pd.Index) or not is_series(values):
        return pd.Series(values)
    # polars's own conversion would need Arrow to be installed.
    series = nw.from_native(values, series_only=True)
    if zone := getattr(series.dtype, "time_zone", None):
        return pd.Series(series.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    # A polars `Categorical` has no order of its own, unlike an `Enum`.
    if series.dtype == nw.Enum or series.dtype == nw.Categorical:
        levels = series.cat.get_categories().to_list() if series.dtype == nw.Enum else None
        text = series.cast(nw.String).to_numpy()
        return pd.Series(pd.Categorical(text, levels, ordered=levels is not None))
    # NumPy would turn integers with a missing value into floats.
    if not (series.dtype.is_nested() or (series.dtype.is_integer() and series.null_count())):
        return pd.Series(series.to_numpy())
    return pd.Series(series.to_list(), dtype=object)


def _numbers(objects: np.ndarray) -> np.ndarray:
    """Converts objects to a numeric dtype. Integers or booleans with missing values stay objects.

    The only numeric dtype for those is float, which would change their values or their levels'
    names.
    """
    inferred = pd.api.types.infer_dtype(objects)
    if inferred not in ("integer", "boolean"):
        return as_floats(objects)
    return objects if pd.isna(objects).any() else np.array(objects.tolist())


def check_complete(columns: Sequence[Column], advice: str) -> None:
    """Raises for the first missing value."""
    for column in columns:
        if (missing := column.missing()).any():
            raise ValueError(
                f"Column {column.name!r} has missing values (NaN, null or blank). {advice} "
                f"Received: {missing.sum():,} of them, the first in row {missing.argmax()}"
            )
