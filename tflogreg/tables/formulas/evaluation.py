"""Evaluates an expression one operation at a time.

That shows which rows lack its value, and whether a row's value can depend on other rows. A
statistic of the training rows is remembered, and is a constant from then on.
"""

import ast
import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.tables.columns import read_column
from tflogreg.tables.formulas import operations, rows, transforms, weighted
from tflogreg.tables.formulas.operations import Accessor
from tflogreg.tables.formulas.rows import Rows, map_rows, rows_in
from tflogreg.tables.formulas.transforms import NAMESPACE, State

_NOT_STORED = "It uses a statistic that this fit didn't store. Fit again."
_TRANSFORMS = ("I", "C", "hashed", *transforms.LEARNING)
_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.MatMult: operator.matmul},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}


@functools.lru_cache(1024)
def _tree(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


@functools.lru_cache(4096)
def _identifiers(node: ast.expr) -> frozenset[str]:
    """The identifiers of the columns that this part of an expression reads."""
    names = (n.id for n in ast.walk(node) if isinstance(n, ast.Name))
    return frozenset(name for name in names if name[0] == "_" and name[1:].isdigit())


@functools.lru_cache(4096)
def _compiled(node: ast.expr) -> Any:
    return compile(ast.Expression(node), "<formula>", "eval")


_key = functools.lru_cache(4096)(ast.unparse)


@functools.lru_cache(1024)
def handles_missing(code: str) -> bool:
    """Whether an expression may have a value in a row where one of its columns has none."""
    nodes = list(ast.walk(_tree(code)))
    words = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "arg")}
    is_logical = any(isinstance(node, ast.BitAnd | ast.BitOr) for node in nodes)
    return is_logical or not words.isdisjoint(operations.HANDLE_MISSING)


class Evaluation:
    """One evaluation of an expression.

    Args:
        columns: The values of `_0`, `_1`, and so on.
        names: The names of those columns, for errors.
        state: What the expression remembers, by the code of each call that does.
        weights: Each row's weight in what is learnt, or `None` if nothing may be learnt.

    Attributes:
        is_row_wise: Whether each row's value is sure to depend on that row and `state` alone.
    """

    def __init__(
        self, columns: list[Rows], names: Any, state: State, weights: np.ndarray | None
    ) -> None:
        self._columns = {f"_{i}": column for i, column in enumerate(columns)}
        self._names, self._state, self._weights = names, state, weights
        self.is_row_wise = True

    def run(self, code: str) -> Any:
        """The expression's value, which is `Rows` unless it is a constant."""
        with np.errstate(all="ignore"):  # The features are checked for NaN and infinity later.
            return self._value(_tree(code))

    def _value(self, node: Any) -> Any:
        if not _identifiers(node):
            return eval(_compiled(node), dict(NAMESPACE))
        match node:
            case ast.Name(identifier):
                return self._columns[identifier]
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(self._value, items))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return self._operator(op, self._value(left), self._value(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._operator(op, self._value(operand))
            case ast.Attribute(owner, name):
                return self._attribute(node, self._value(owner), name)
            case ast.Subscript(owner, index):
                return self._subscript(self._value(owner), self._value(index))
            case ast.Call(_, args, keywords) if all(keyword.arg for keyword in keywords) and (
                not any(isinstance(arg, ast.Starred) for arg in args)
            ):
                first, was_row_wise = [self._value(arg) for arg in args[:1]], self.is_row_wise
                rest = [self._value(arg) for arg in args[1:]]
                kwargs = {keyword.arg: self._value(keyword.value) for keyword in keywords}
                if first and getattr(node.func, "id", None) in _TRANSFORMS:
                    self.is_row_wise = was_row_wise  # A transform remembers its options.
                return self._call(node, first + rest, kwargs)

        def as_python(*columns: Any) -> Any:  # Such as a comprehension.
            return eval(_compiled(node), NAMESPACE | dict(zip(self._columns, columns, strict=True)))

        return self._apply("", as_python, list(self._columns.values()), {})

    def _operator(self, op: ast.AST, *operands: Any) -> Any:
        is_boolean = [isinstance(x, Rows) and np.asarray(x.values).dtype == bool for x in operands]
        if isinstance(op, ast.BitAnd | ast.BitOr) and all(is_boolean):
            return rows.logical(isinstance(op, ast.BitOr), *operands)
        return self._apply(_OPERATORS[type(op)].__name__, _OPERATORS[type(op)], list(operands), {})

    def _attribute(self, node: ast.expr, owner: Any, name: str) -> Any:
        if not isinstance(owner, Rows):
            return getattr(owner, name)
        values = owner.values
        if name in ("str", "dt", "cat") and not isinstance(values, Accessor):
            return Rows(Accessor(values, name), owner.known)
        if isinstance(values, Accessor):
            if (values.name, name) == ("cat", "codes"):
                return Rows(self._codes(node, values), owner.known)
            self.is_row_wise &= values.name == "dt" and name not in operations.ACROSS_ROWS
            return Rows(operations.widened(values.member(name)), owner.known)
        is_column = isinstance(values, pd.DataFrame) and name in values.columns
        self.is_row_wise &= is_column or name in ("values", "array")
        return Rows(operations.widened(getattr(values, name)), owner.known)

    def _codes(self, node: ast.expr, categories: Accessor) -> pd.Series:
        """`.cat.codes`, by the levels of the training rows."""
        column = read_column(self._names[int(min(_identifiers(node))[1:])], categories.values)
        levels = self._remember(node, lambda: categories.member("categories").tolist())
        if levels is None:  # An older fit didn't store them, so the dtype must say.
            if column.kind != "category":
                raise ValueError(_NOT_STORED)
            levels = categories.values.cat.categories.tolist()
        return pd.Series(column.codes(levels), dtype=np.int64)

    def _subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Rows) and not any(rows_in(index)):
            values = owner.values
            if isinstance(values, Accessor):
                return Rows(values.member("__getitem__")(index), owner.known).without_gaps()
            is_column = isinstance(values, dict | pd.DataFrame) and isinstance(index, int | str)
            if is_column or (isinstance(index, tuple) and index[0] == slice(None)):
                return Rows(values[index], owner.known)
        return self._apply("getitem", operator.getitem, [owner, index], {})

    def _call(self, node: Any, args: list[Any], kwargs: State) -> Any:
        owner = function = None
        if isinstance(node.func, ast.Attribute):
            name, owner = node.func.attr, self._value(node.func.value)
            if isinstance(owner, Rows):
                args = [owner, *args]
            else:
                owner, function = None, getattr(owner, name)
        else:
            name, function = getattr(node.func, "id", ""), self._value(node.func)
            if isinstance(function, Rows):
                function = function.values
            elif name in _TRANSFORMS:
                return self._transform(node, name, args, kwargs)
        is_accessed = owner is not None and isinstance(owner.values, Accessor)
        if not is_accessed and (result := self._special(node, name, args, kwargs)) is not None:
            return result
        return self._apply(name, function, args, kwargs)

    def _special(self, node: Any, name: str, args: list[Any], kwargs: State) -> Any:
        """The result of a choice between values, a test for missing ones, or a statistic."""
        is_method = isinstance(node.func, ast.Attribute) and bool(_identifiers(node.func))
        statistic = name.removeprefix("nan")
        match name, [*args, *(kwargs[k] for k in ("other", "default") if k in kwargs)]:
            case _, [Rows() as x] if name in operations.MISSING_TESTS:
                missing = rows.is_missing(x)
                return (
                    missing
                    if operations.MISSING_TESTS[name]
                    else Rows(~missing.values, missing.known)
                )
            case (("where" | "mask"), [Rows() as x, Rows() as test, *other]) if is_method:
                sides = [x, other[0] if other else np.nan]
                return self._where(test, *(sides if name == "where" else sides[::-1]))
            case "where", [Rows() as test, a, b] if not is_method:
                return self._where(test, a, b)
            case "select", [[*tests], [*choices], *default]:
                return self._cases(zip(tests, choices, strict=True), default[0] if default else 0)
            case "case_when", [Rows() as x, [*cases]]:
                return self._cases(cases, x)
            case _, [Rows() as x, *_] if statistic in (*weighted.STATISTICS, "mode", "nunique"):
                if rows.ndim(x) == 1 and len([*rows_in([args, kwargs])]) == 1:
                    return self._statistic(node, statistic, x, is_method, args[1:], kwargs)
        return None

    def _where(self, test: Rows, a: Any, b: Any) -> Rows:
        self.is_row_wise &= all(isinstance(x, Rows) or np.isscalar(x) or x is None for x in (a, b))
        return rows.where(test, a, b)

    def _cases(self, cases: Any, result: Any) -> Any:
        for test, choice in reversed(list(cases)):
            result = self._where(test, choice, result)
        return result

    def _statistic(
        self, node: Any, name: str, x: Rows, is_method: bool, args: list[Any], kwargs: State
    ) -> Any:
        """A statistic of the training rows, or `None` for one with options that we can't weigh."""
        is_numeric = np.asarray(x.values).dtype.kind in "biuf"
        is_quantile = name in ("quantile", "percentile")
        if kwargs.keys() - {"q", "ddof"} or len(args) > is_quantile:
            return None
        if not (is_numeric or name in ("min", "max", "mode", "nunique", "count", "len")):
            return None
        if name in ("std", "var"):
            kwargs = {"ddof": int(is_method and isinstance(x.values, pd.Series))} | kwargs

        def learn() -> Any:
            values, counts = self._training(x.without_gaps())
            counts = np.ones(len(values)) if counts is None else counts
            if name in ("mode", "nunique"):
                totals = pd.Series(counts).groupby(np.asarray(values)).sum()
                return len(totals) if name == "nunique" else [*totals.index[totals == totals.max()]]
            values = np.asarray(values, np.float64) if is_numeric else values
            return weighted.STATISTICS[name](values, counts, *args, **kwargs)

        value = self._remember(node, learn)
        if name == "mode":
            return pd.Series(value)
        is_listed = is_quantile and np.ndim(value) and is_method  # pandas indexes it by the shares.
        return pd.Series(value, [*args, *kwargs.values()][0]) if is_listed else value

    def _transform(self, node: ast.Call, name: str, args: list[Any], kwargs: State) -> Any:
        x, *options = args or [kwargs.pop("x" if "x" in kwargs else "data")]
        if not isinstance(x, Rows):
            raise ValueError(f"`{name}` must be given a column.")
        if any(rows_in([options, kwargs])):  # Such as `levels=g.unique()`, which stays as it was.
            given = map_rows(lambda option: option.values, [options, kwargs])
            store: Any = self._state.get if self._weights is None else self._state.setdefault
            options, kwargs = store(f"options of {_key(node)}", given)
        if name == "I":
            return x
        if name in ("C", "hashed"):
            values, levels = NAMESPACE[name](x.values, *options, **kwargs)
            return Rows(values, x.known, levels=levels)
        if not isinstance(x.values, dict):
            x = replace(x, values=np.asarray(x.values, np.float64))
        state = self._remember(
            node, lambda: transforms.learn(name, *self._training(x), options, kwargs)
        )
        result = NAMESPACE[name](x.values, *options, _state=dict(state), **kwargs)
        if isinstance(result, dict):
            return Rows(dict(result.items()), x.known)
        is_named = name == "poly" and bool(state)
        return Rows(
            np.asarray(result), x.known, range(1, result.shape[1] + 1) if is_named else None
        )

    def _training(self, x: Rows) -> tuple[Any, np.ndarray | None]:
        """The values to learn from, and how many rows each stands for."""
        assert self._weights is not None
        # An infinity is left out here, so that the error names its own row.
        counted = self._weights > 0
        if isinstance(x.values, np.ndarray) and x.values.ndim == 1 and x.values.dtype.kind == "f":
            counted[x.known] &= np.isfinite(x.values)
        x = x.within(counted)
        return x.values, weighted.as_counts(self._weights[x.known])

    def _remember(self, node: ast.expr, learn: Callable[[], Any]) -> Any:
        if (key := _key(node)) not in self._state:
            if self._weights is None:
                raise ValueError(_NOT_STORED)
            self._state[key] = learn()
        return self._state[key]

    def _apply(self, name: str, function: Any, args: list[Any], kwargs: State) -> Any:
        result, is_row_wise = operations.apply(name, function, args, kwargs)
        self.is_row_wise &= is_row_wise
        return result
