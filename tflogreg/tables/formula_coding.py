"""Codes the columns of a table by a formula, the same way at every call."""

import copy
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg.tables.coding import Variable, dummy_name, is_worth_sparse
from tflogreg.tables.columns import Column
from tflogreg.tables.formulas import Formula, columns_of, evaluate, outcome
from tflogreg.tables.frames import Table


@dataclass
class FormulaCoding:
    """The right side of a formula, with what it learnt from the training rows.

    Attributes:
        levels: The levels of each text or category column that stands alone in a term.
        numeric: The columns that held numbers and aren't declared as categories.
        state: What the transforms learnt, such as a spline's knots and the levels of `C(...)`.
        unstable: A feature whose value in one row depends on the other rows, if there is one.
    """

    formula: Formula
    columns: list[Any]
    levels: dict[Any, list[Any]]
    numeric: list[Any]
    output: str
    intercept: bool = True
    names: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    unstable: str | None = None
    indicators: list[bool] = field(default_factory=list)

    @classmethod
    def learn(
        cls,
        formula: Formula,
        terms: Any,
        columns: Sequence[Column],
        num_rows: int,
        is_grouped: bool,
    ) -> tuple[FormulaCoding, Any]:
        """The coding of these training columns, and their features."""
        by_name = {column.name: column for column in columns}
        reads = {f.expr: columns_of(f, list(by_name)) for term in terms for f in term.factors}
        alone = [column for column in columns if column.name in reads]
        for column in alone:
            column.check_feature(may_be_identifier=not is_grouped)
        levels = {column.name: column.levels() for column in alone if column.has_levels}
        sizes = {name: len(own) for name, own in levels.items()}
        declared = {expr: names for expr, names in reads.items() if expr.startswith("C(")}
        for expr, names in declared.items():
            sizes[expr] = math.prod(len(pd.unique(by_name[name].values)) for name in names)
        width = sum(math.prod(sizes.get(f.expr, 1) for f in term.factors) for term in terms)
        numeric = [c.name for c in columns if c.kind == "number"]
        output = "sparse" if is_worth_sparse(width, len(terms)) else "numpy"
        coding = cls(formula, list(by_name), levels, numeric, output)
        try:
            matrix = coding._evaluate(terms, columns, num_rows, coding.state)
        except ValueError:
            for column in columns:  # Text where numbers were meant is the likeliest cause.
                if not any(column.name in names for names in declared.values()):
                    column.check_feature(may_be_identifier=False)
            raise
        spec = matrix.model_spec
        for factor in spec.factor_contrasts:
            if factor.expr not in sizes and not factor.expr.startswith("hashed("):
                raise ValueError(
                    "A term that gives text or a category must be written as `C(...)`, so that its "
                    f"levels are remembered. Received: {factor.expr!r}"
                )
        coding.intercept = any(term == "1" for term in terms)
        coding.names = list(spec.column_names[coding.intercept :])
        coding.variables = _variables(spec, reads, by_name, coding.intercept)
        coding.indicators = [
            all(factor in spec.factor_contrasts for factor in term.factors)
            for term, features in spec.term_indices.items()
            for _ in features
        ][coding.intercept :]
        x = coding._features(matrix)
        if any(
            names and not re.fullmatch(r"C\(\w+\)|[^(]*", expr) for expr, names in reads.items()
        ):
            coding.unstable = coding._unstable_feature(terms, columns, x)
        return coding, x

    def matrix(self, columns: Sequence[Column], num_rows: int) -> Any:
        """The features of rows without missing values."""
        if self.unstable:
            raise ValueError(
                "This fit can't be applied to other rows, because a term's value in one row "
                "depends on the others. Use `center(...)` or `scale(...)`, which remember their "
                f"rows, or compute the column beforehand. Received: {self.unstable!r}"
            )
        state = copy.deepcopy(self.state)
        return self._features(self._evaluate(self.formula.parse()[1], columns, num_rows, state))

    def outcome(self, table: Table) -> Column | None:
        """The left side of the formula in another table, if it has a left side."""
        left = self.formula.parse()[0]
        return None if left is None else outcome(self.formula, left, table)

    def _evaluate(self, terms: Any, columns: Sequence[Column], num_rows: int, state: Any) -> Any:
        def as_in_training(column: Column) -> Column:
            if column.name in self.levels:
                levels = self.levels[column.name]
                is_ordered = getattr(column.values, "ordered", False)
                values = pd.Categorical.from_codes(column.codes(levels), levels, is_ordered)
                return Column(column.name, "category", values)
            return (
                column._replace(values=column.numbers()) if column.name in self.numeric else column
            )

        columns = [as_in_training(column) for column in columns]
        with self.formula.errors():
            return evaluate(terms, columns, num_rows, state, self.output)

    def _features(self, matrix: Any) -> Any:
        if self.output == "numpy":
            return np.asarray(matrix)[:, int(self.intercept) :].astype(np.float64)
        x = sparse.csr_array(matrix[:, int(self.intercept) :], dtype=np.float64)
        return x if is_worth_sparse(x.shape[1], x.nnz / x.shape[0]) else x.toarray()

    def _unstable_feature(self, terms: Any, columns: Sequence[Column], x: Any) -> str | None:
        """The name of a feature that depends on other rows, as `I(x - x.mean())` does, or `None`.

        Such a feature changes when a few of the rows are coded on their own.
        """
        # Use the row at each column's upper quartile. A row at the mean, median, minimum or maximum
        # could keep its value by coincidence.
        rows = np.arange(min(x.shape[0], 3))
        if self.numeric:
            rank, numeric = 3 * x.shape[0] // 4, (c for c in columns if c.name in self.numeric)
            rows = np.unique([np.argpartition(column.values, rank)[rank] for column in numeric])
        few = [column.take(rows) for column in columns]
        try:
            alone = self._features(self._evaluate(terms, few, len(rows), copy.deepcopy(self.state)))
        except ValueError:
            return self.formula.text
        alone, among = (m.toarray() if sparse.issparse(m) else m for m in (alone, x[rows]))
        differs = ~np.isclose(alone, among, 1e-7, 1e-9 * np.abs(among).max(initial=0)).all(0)
        return self.names[differs.argmax()] if differs.any() else None


def _variables(
    spec: Any, reads: dict[str, list[str]], columns: dict[Any, Column], intercept: bool
) -> list[Variable]:
    """How each column enters the terms of a fitted formula."""
    levels = {factor.expr: list(state.levels) for factor, state in spec.factor_contrasts.items()}
    terms_of = {
        name: [t for t in spec.term_indices if any(name in reads[f.expr] for f in t.factors)]
        for name in columns
    }
    variables: list[Variable] = []
    for name, column in columns.items():
        term = terms_of[name][0]
        factors = {f.expr for t in terms_of[name] for f in t.factors if name in reads[f.expr]}
        names = [spec.column_names[i] for i in spec.term_indices[term]]
        features = [i - intercept for i in spec.term_indices[term]]
        expr = min(factors)
        is_alone = len(term.factors) == 1 and all(terms_of[n] == [term] for n in reads[expr])
        is_dummies = all(own.startswith(f"{expr}[T.") for own in names)
        is_bool = column.values.dtype == bool
        quoted = "|".join(map(re.escape, [name, f"`{name}`", f"Q('{name}')"]))
        is_declared = any(re.match(rf"C\(({quoted})[,)]", factor) for factor in factors)
        if is_alone and expr in levels and is_dummies:
            variable = Variable("dummies", names, features)
        elif is_alone and len(names) == 1 and expr not in levels:
            variable = Variable("slope", names, features, expr)
        elif column.has_levels or is_bool or is_declared:
            expr = expr if expr in levels else name
            own = levels.get(expr) or column.levels()
            # The reference is the level without a coefficient, which a contrast may have chosen.
            own = sorted(own, key=lambda level: dummy_name(expr, level) in spec.column_names)
            names = [dummy_name(expr, level) for level in own[1:]]
            is_named_plainly = is_bool and expr not in levels
            variable = Variable("levels", [name] if is_named_plainly else names, (), name, own)
            if not set(own) <= set(column.levels()):
                variable = Variable("opaque", [name])
        elif column.kind == "number" and not factors & levels.keys():
            bounds = float(column.values.min()), float(column.values.max())
            variable = Variable("number", [name], (), name, bounds)
        else:
            variable = Variable("opaque", [name])
        if variable not in variables:
            variables.append(variable)
    return variables
