"""A factor of a formula, with what it learnt from the training rows."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts
from scipy import sparse

from tflogreg.tables.columns import Column, read_column
from tflogreg.tables.formulas import evaluation, operations
from tflogreg.tables.formulas.parsing import Expression
from tflogreg.tables.formulas.rows import Rows, has_rows
from tflogreg.tables.formulas.transforms import Levels, State
from tflogreg.tables.levels import LevelCoding


@dataclass
class Factor:
    """One of the values whose product is a term.

    Attributes:
        types: What each column that it computes with held in training: "bool", "int", "float",
            "number" for any of those, "text", "levels" if it is only looked up among them, or the
            order of a category. New rows are converted to that, so dtypes change no result.
        state: The statistics that it remembers.
        levels: Its levels, unless it is numeric.
        is_row_wise: Whether its value in a row is sure not to depend on the rows beside it.
    """

    expression: Expression
    types: dict[Any, Any] = field(default_factory=dict)
    state: State = field(default_factory=dict)
    levels: LevelCoding | None = None
    is_row_wise: bool = True

    @classmethod
    def of(cls, expression: Expression, columns: Mapping[Any, Column]) -> Factor:
        """A factor that is yet to learn from these training columns."""
        types = {name: _type(columns[name]) for name in expression.columns}
        if expression.is_column and columns[expression.columns[0]].kind == "number":
            types[expression.columns[0]] = "number"
        elif expression.is_column or expression.declares_levels:
            types[expression.columns[0]] = "levels"
        return cls(expression, types)

    def required(self) -> tuple[Any, ...]:
        """The columns without which it is sure to have no value."""
        return () if evaluation.handles_missing(self.expression.code) else self.expression.columns

    def evaluate(
        self, columns: Mapping[Any, Column], num_rows: int, weights: np.ndarray | None = None
    ) -> Rows:
        """Its values. Given the rows' weights, it learns whatever it doesn't yet remember."""
        code, names = self.expression.code, self.expression.columns
        if self.expression.is_column:  # These rows are complete, and need no series.
            column = columns[names[0]]
            is_numeric = self.types[names[0]] == "number"
            return Rows(column.numbers() if is_numeric else column.values, np.ones(num_rows, bool))
        inputs = [_as_in_training(columns[name], self.types.get(name)) for name in names]
        run = evaluation.Evaluation(inputs, names, self.state, weights)
        try:
            value = run.run(code)
        except Exception as error:  # The user's own code can raise anything.
            reason = str(error).split("\n")[0]
            raise ValueError(
                f"The formula's term {self.expression.name!r} can't be computed. "
                f"{type(error).__name__}: {reason}"
            ) from error
        if not isinstance(value, Rows):
            run.is_row_wise &= not np.ndim(value)
            value = Rows(
                value if np.ndim(value) else np.full(num_rows, value), np.ones(num_rows, bool)
            )
        if isinstance(value.values, list | pd.api.extensions.ExtensionArray):
            value = replace(value, values=pd.Series(value.values))
        if not has_rows(value.values, int(value.known.sum())):
            raise ValueError(
                f"The formula's term {self.expression.name!r} must give a value for each row. "
                f"Received: {type(value.values)}"
            )
        if weights is not None:
            self.is_row_wise = run.is_row_wise
        return value

    def column(self, value: Rows) -> Column:
        """Its values as one column. That is named after the table's column, if it reads one."""
        own = self.expression.columns
        if np.ndim(value.values) != 1:
            raise ValueError(f"Expected one column of values. Received: {self.expression.name!r}")
        return read_column(own[0] if len(own) == 1 else self.expression.name, value.values)

    def numbers(self, value: Rows) -> tuple[list[str], np.ndarray]:
        """The suffix of each numeric feature's name, and the features."""
        values, fields = value.values, value.fields
        if isinstance(values, dict | pd.DataFrame):
            values, fields = np.column_stack([values[key] for key in values]), list(values)
        if np.ndim(values) == 2:
            suffixes = [f"[{name}]" for name in fields or range(values.shape[1])]
            return suffixes, np.asarray(values, np.float64)
        if values.dtype.kind not in "biuf":
            column = read_column(self.expression.name, values)
            if column.kind == "text" or (
                column.kind == "category" and column.values.categories.dtype.kind not in "biuf"
            ):
                raise ValueError(
                    "A term that gives text or a category must be written as `C(...)`, so that its "
                    f"levels are remembered. Received: {self.expression.name!r}"
                )
            values = column.numbers()
        return [""], np.asarray(values, np.float64)[:, None]

    def contrast(self, options: Levels | None, is_reduced: bool) -> tuple[list[str], Any]:
        """The suffix of each feature's name, and the features of each of its levels' codes.

        `is_reduced` says that other terms span the intercept.
        """
        assert self.levels is not None
        if options is None or options.contrasts is None or len(self.levels.levels) == 1:
            return self.levels.dummies(is_reduced)
        if is_reduced not in self._contrasts:
            suffixes, table = _contrast(options.contrasts, self.levels.levels, is_reduced)
            self._contrasts[is_reduced] = suffixes, self.levels.extended(table)
        return self._contrasts[is_reduced]

    @functools.cached_property
    def _contrasts(self) -> dict[bool, Any]:
        return {}


def _contrast(scheme: Any, levels: list[Any], is_reduced: bool) -> tuple[list[str], Any]:
    scheme = scheme() if isinstance(scheme, type) else scheme
    if not isinstance(scheme, contrasts.Contrasts):
        scheme = contrasts.CustomContrasts(scheme)
    pattern = scheme.get_factor_format(levels, is_reduced)
    names = scheme.get_coding_column_names(levels, is_reduced)
    table = sparse.csr_array(scheme.get_coding_matrix(levels, is_reduced, sparse=True), dtype=float)
    if table.shape[0] != len(levels):
        raise ValueError(f"A contrast must have a row for each of the levels {levels}.")
    return [pattern.format(name="", field=name) for name in names], table


def _type(column: Column) -> Any:
    if column.kind == "number":
        kind = pd.api.types.infer_dtype(column.values)
        return {"boolean": "bool", "integer": "int"}.get(kind, "float")
    if column.kind == "category" and column.values.ordered:
        return column.values.categories.tolist()
    return "text" if column.kind == "text" else None


def _as_in_training(column: Column, kind: Any) -> Rows:
    """The known values of a column, as a series of the type that it had in training."""
    known = ~column.missing()
    column = column.take(None if known.all() else known)
    values = column.values
    if isinstance(kind, list):
        values = pd.Categorical.from_codes(column.codes(kind), kind, ordered=True)
    elif kind == "text" and column.kind == "number" and len(values):
        raise ValueError(
            f"Column {column.name!r} must hold text, as it did in the fit. Convert it with "
            f"`astype(str)`. Received: {values[0]}"
        )
    elif kind == "text" or (kind is None and column.kind == "text"):
        values = pd.array(np.asarray(values, object), "str")
    elif kind not in (None, "levels"):
        values = operations.widened(column.numbers())
        if kind == "float":
            values = values.astype(np.float64, copy=False)
        elif kind != "number":
            with np.errstate(invalid="ignore"):
                exact = values.astype(kind, copy=False)
            values = exact if (exact == values).all() else values
    return Rows(pd.Series(values, copy=False), known)
