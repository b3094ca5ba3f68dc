"""Applies one operation of a formula, and says whether it works row by row.

Only the operations that are listed here count as doing so. Any other may depend on other rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.tables.formulas.rows import Rows, has_rows, map_rows, ndim, rows_in


def _names(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


ARITHMETIC = _names(
    "add sub mul pow neg pos radd rsub rmul rpow subtract multiply power square negative",
    "positive reciprocal",
)
"""These can overflow in integers, or mean something else for booleans."""

OPERATORS = ARITHMETIC | _names(
    "truediv floordiv mod div divide rdiv rtruediv rfloordiv rmod and_ or_ invert lshift rshift",
    "eq ne lt le gt ge __add__ __sub__ __mul__ __pow__ abs round exp10",
)

ROW_WISE_METHODS = OPERATORS | _names(
    "clip between astype copy to_numpy values array infer_objects fillna combine_first",
    "isin map apply replace",
)
ROW_WISE_NUMPY = _names(
    "clip round around fix trunc sinc i0 real nan_to_num isclose isposinf isneginf asarray array",
    "float32 float64 int32 int64 column_stack isin digitize interp searchsorted polyval",
)
"""NumPy's functions that aren't ufuncs, all of which work row by row."""

TAKE_LOOKUPS = _names("isin map replace digitize interp searchsorted polyval")
"""Their constants may be lists or dictionaries. Elsewhere a list would be matched by position."""

ACROSS_ROWS = _names("cat get_dummies extractall repeat freq")
"""The members of `.str` and `.dt` that don't work row by row."""

ROW_WISE_OF_CATEGORIES = _names("add_categories set_categories reorder_categories")

MISSING_TESTS = {"isna": True, "isnull": True, "isnan": True, "notna": False, "notnull": False}

SEE_MISSING = _names(
    "fillna combine_first replace nan_to_num fmax fmin isfinite",
    "ffill bfill interpolate shift diff lag transform",
)
"""They are given the missing rows too, as NaN."""

MISSING_OPTIONS = _names("na fill_value")
"""So is a call with one of these options."""

MAKE_MISSING = _names("map apply")
"""A NaN from these, or from those above, is missing. One from `np.log(-1)` is an error."""

HANDLE_MISSING = (
    SEE_MISSING | MISSING_OPTIONS | set(MISSING_TESTS) | _names("where mask select case_when")
)


class Accessor:
    """A series' `.str`, `.dt` or `.cat`, before one of its members is named."""

    def __init__(self, values: Any, name: str) -> None:
        self.values, self.name = pd.Series(values), name

    def member(self, name: str) -> Any:
        """That member. Text has `.cat` too."""
        values = self.values.astype("category") if self.name == "cat" else self.values
        return getattr(getattr(values, self.name), name)


def apply(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """Calls a function or, for `None`, the first argument's method of that name.

    It returns the result, and whether that is sure to depend in each row on that row alone.
    """
    given = list(rows_in([args, kwargs]))
    if not given:
        return function(*args, **kwargs), True
    known = np.logical_and.reduce([x.known for x in given])
    owner = args[0].values if function is None else None
    is_row_wise = _is_row_wise(name, owner, function, args, kwargs)
    sees_missing = not MISSING_OPTIONS.isdisjoint(kwargs)
    if not isinstance(owner, Accessor):
        sees_missing |= name in SEE_MISSING
    keeps_dtype = function is None and name in ("fillna", "combine_first", "replace", "shift")

    def operand(x: Rows) -> Any:
        if isinstance(x.values, Accessor):
            inner = Rows(x.values.values, x.known)
            return Accessor(
                inner.with_gaps() if sees_missing else inner.within(known).values, x.values.name
            )
        if sees_missing and ndim(x) == 1:
            values = x.with_gaps(as_floats=not keeps_dtype)
            return values.astype(object) if values.dtype == "category" else values
        values = x.within(known).values
        if name == "map" and isinstance(args[-1], dict) and _kind(values) == "O":
            return values.astype("category")  # Levels that are renamed keep their order.
        if isinstance(values, pd.Series) and values.dtype == "category" and not values.cat.ordered:
            values = pd.Series(np.asarray(values))  # So that it acts as text or numbers would.
        return widened(values)

    result = widened(_call(name, function, *map_rows(operand, [args, kwargs])))
    if sees_missing and has_rows(result, len(known)):
        known = np.ones_like(known)
    found = Rows(result, known)
    is_row_wise &= ndim(found) > 0
    if sees_missing or name in MAKE_MISSING or isinstance(owner, Accessor) or not is_row_wise:
        found = found.without_gaps()
    return found, is_row_wise


def _is_row_wise(name: str, owner: Any, function: Any, args: list[Any], kwargs: Any) -> bool:
    arguments = [*args, *kwargs.values()]
    given = [x for x in arguments if isinstance(x, Rows)]
    constants = [x for x in arguments if not isinstance(x, Rows)]
    if function is np.column_stack:
        return all(isinstance(x, Rows) for x in args[0])
    if any(rows_in(constants)) or "limit" in kwargs:
        return False
    if isinstance(owner, Accessor):
        is_listed = (
            name in ROW_WISE_OF_CATEGORIES if owner.name == "cat" else name not in ACROSS_ROWS
        )
        return is_listed and len(given) == 1 and "infer" not in map(str, constants)
    if name in TAKE_LOOKUPS:
        if len(given) > 1:
            return False
    elif any(isinstance(x, dict) or np.ndim(x) for x in constants):
        return False
    if len(set(map(ndim, given))) > 1:  # NumPy would match one's rows with the other's columns.
        return False
    if name == "apply":  # It also takes the name of any method.
        return isinstance(owner, pd.Series) and all(map(callable, constants))
    if owner is not None:
        return name in ROW_WISE_METHODS
    if isinstance(function, np.ufunc):
        return function.signature is None
    return name in OPERATORS or (name in ROW_WISE_NUMPY and function is getattr(np, name))


def widened(value: Any) -> Any:
    """Narrow numbers as int64 or float64."""
    if not isinstance(value, pd.Series | np.ndarray):
        return value
    if value.dtype.kind in "iuf" and value.dtype not in (np.int64, np.float64):
        fits = value.dtype.kind != "f" and not (np.asarray(value) >= 2.0**63).any()
        return value.astype(np.int64 if fits else np.float64)
    return value


def _arithmetic(function: Callable[..., Any], *operands: Any) -> Any:
    """The result in float64. That of integers is an integer again if it is exactly one.

    That keeps the names of levels, as in `C(year - 2000)`.
    """
    kinds = [np.dtype(type(x)).kind if type(x) in (int, bool) else _kind(x) for x in operands]
    pairs = zip(operands, kinds, strict=True)
    result = function(*(x * 1.0 if kind in "biu" else x for x, kind in pairs))
    if all(kind in "biu" for kind in kinds):
        values = np.asarray(result)
        if ((np.abs(values) < 2**53) & (values == values.round())).all():
            return result.astype(np.int64)
    return result


def _kind(value: Any) -> str:
    return value.dtype.kind if hasattr(value, "dtype") else "O"


def _call(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    def call(*args: Any) -> Any:
        if function is not None:
            return function(*args, **kwargs)
        owner = args[0]
        method = owner.member(name) if isinstance(owner, Accessor) else getattr(owner, name)
        return method(*args[1:], **kwargs)

    if name in ARITHMETIC:
        return _arithmetic(call, *args)
    if isinstance(function, np.ufunc) and not function.types[0].startswith("?"):
        # NumPy would compute with booleans in float16.
        args = [x.astype(np.int64) if _kind(x) == "b" else x for x in args]
    return call(*args)
