"""Model formulas, which formulaic parses and evaluates. It is imported only when one is used."""

import ast
import copy
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.errors import FormulaicError
from formulaic.parser.types import Term
from scipy import sparse

from tflogreg.estimators.coding import Variable, dummy_name, is_worth_sparse
from tflogreg.estimators.tables import Column, Table, read_column, unknown_column

# What users of R write, and what to write here.
_R_FUNCTIONS = {
    "offset": "Pass it to `fit` as `offset`.",
    "cbind": "Put the successes on the left, and pass the totals to `fit` as `trials`.",
    "factor": "Write `C(column)`.",
    "relevel": 'Write `C(column, contr.treatment("level"))`.',
    "ns": "Write `cr(column, df=4, constraints='center')` or `bs(column, df=4)`.",
    "sqrt": "Write `np.sqrt(column)`.",
}


@dataclass(frozen=True)
class Formula:
    """A formula as text, which is parsed again when needed so that pickles hold plain values.

    Attributes:
        text: The formula as the user wrote it.
        available: The columns that a `.` stands for, apart from the outcome.
        fit_intercept: False removes the intercept, as `- 1` in the text does.
    """

    text: str
    available: tuple[str, ...]
    fit_intercept: bool

    def parse(self) -> tuple[Any, Any]:
        """The factor that is the outcome, or `None`, and the terms on the right."""
        with self.errors():
            parsed: Any = formulaic.Formula.from_spec(
                self.text if self.fit_intercept else f"{self.text} - 1",
                context={"__formulaic_variables_available__": self.available},
            )
        left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
        if not isinstance(right, formulaic.SimpleFormula) or isinstance(left, tuple):
            raise ValueError(
                "`formula` must have one part on each side, without `|`. For errors that allow for "
                f"groups of rows, pass `cluster` to `fit`. Received: {self.text!r}"
            )
        if not right:
            raise ValueError(f"`formula` must have a term on the right. Received: {self.text!r}")
        factors = [factor for term in left or () for factor in term.factors]
        if len(factors) > 1:
            raise ValueError(
                "`formula` must have one outcome on the left. For counts, put the successes there, "
                f"and pass the totals to `fit` as `trials`. Received: {self.text!r}"
            )
        return (factors[0] if factors else None), right

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Reports formulaic's errors as `ValueError`. The callers find NaN and infinities."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (FormulaicError, SyntaxError) as error:
            # A syntax error goes on to show the formula in a terminal's colours.
            reason = str(error).split("\n")[0]
            if isinstance(error, SyntaxError):
                reason = (
                    "A function's arguments must be valid Python. Write a column whose name has "
                    'spaces or is a keyword as `Q("name")`, as in `C(Q("class"))`.'
                )
            raise ValueError(f"The formula {self.text!r} can't be used. {reason}") from error


def columns_of(factor: Any, names: Sequence[Any]) -> list[str]:
    """The columns that a factor reads.

    formulaic's own list leaves out a column that has a transform's name, such as `scale`.
    """
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    tree = ast.parse(re.sub(r"`(.*?)`", lambda quoted: f"Q({quoted[1]!r})", factor.expr).strip())
    nodes: list[Any] = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions: list[Any] = [call.func for call in calls if isinstance(call.func, ast.Name)]
    for function in functions:
        if function.id in _R_FUNCTIONS:
            raise ValueError(
                f"A formula has no function `{function.id}`. {_R_FUNCTIONS[function.id]} "
                f"Received: {factor.expr!r}"
            )
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise ValueError(
            "Inside a function, `^` is Python's exclusive or. Write a power as `**`. "
            f"Received: {factor.expr!r}"
        )
    used = [ast.literal_eval(c.args[0]) for c in calls if getattr(c.func, "id", None) == "Q"]
    local = {n.arg for n in nodes if isinstance(n, ast.arg)}
    local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.Name) and node not in functions and node.id not in local:
            if node.id in names:
                used.append(node.id)
            elif dotted := [n for n in names if str(n).startswith(f"{node.id}.")]:
                raise ValueError(
                    "Inside a function, a name with a dot in it needs backticks, as in "
                    f"np.log(`{dotted[0]}`). Received: {factor.expr!r}"
                )
            elif node.id not in (*transforms.TRANSFORMS, "float", "int", "str", "bool"):
                raise unknown_column(node.id, names, "the formula")
    return list(dict.fromkeys(used))


def outcome(formula: Formula, factor: Any, table: Table) -> Column:
    """The left side of the formula. It is missing wherever a column that it reads is."""
    columns = [table.column(name, "the formula") for name in columns_of(factor, table.names)]
    if factor.eval_method.value == "lookup":
        return columns[0]
    is_known = ~np.any([np.zeros(table.num_rows, bool), *(c.missing() for c in columns)], 0)
    columns, terms = [column.take(is_known) for column in columns], [Term([factor])]
    with formula.errors():
        matrix = _evaluate(terms, columns, int(is_known.sum()), {}, "numpy")
    values = np.asarray(matrix)
    if contrasts := matrix.model_spec.factor_contrasts:
        codes = np.full(table.num_rows, -1)
        codes[is_known] = values.argmax(1)
        levels = contrasts[factor].levels
        return Column(factor.expr, "category", pd.Categorical.from_codes(codes, levels))
    if values.shape[1] != 1:
        raise ValueError(f"The outcome must be one column. Received: {factor.expr!r}")
    if is_known.all():
        return read_column(factor.expr, values[:, 0])
    objects = np.full(table.num_rows, None)
    objects[is_known] = values[:, 0]
    return read_column(factor.expr, objects)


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

    @classmethod
    def learn(
        cls,
        formula: Formula,
        terms: Any,
        columns: Sequence[Column],
        num_rows: int,
        is_grouped: bool,
    ) -> tuple["FormulaCoding", Any]:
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
            if column.name in self.numeric and column.kind == "category":
                column = read_column(column.name, np.asarray(column.values))
            return (
                column._replace(values=column.numbers()) if column.name in self.numeric else column
            )

        columns = [as_in_training(column) for column in columns]
        with self.formula.errors():
            return _evaluate(terms, columns, num_rows, state, self.output)

    def _features(self, matrix: Any) -> Any:
        if self.output == "numpy":
            return np.asarray(matrix)[:, int(self.intercept) :].astype(np.float64)
        x = sparse.csr_array(matrix[:, int(self.intercept) :], dtype=np.float64)
        return x if is_worth_sparse(x.shape[1], x.nnz / x.shape[0]) else x.toarray()

    def _unstable_feature(self, terms: Any, columns: Sequence[Column], x: Any) -> str | None:
        """Finds a term such as `I(x - x.mean())`, which has other values on a few rows alone."""
        # The rows with the largest values have the least typical mean, median and rank.
        rows = np.arange(min(x.shape[0], 3))
        if self.numeric:
            largest = [np.argmax(c.values) for c in columns if c.name in self.numeric]
            rows = np.unique(largest)
        few = [column.take(rows) for column in columns]
        alone = self._features(self._evaluate(terms, few, len(rows), copy.deepcopy(self.state)))
        alone, among = (m.toarray() if sparse.issparse(m) else m for m in (alone, x[rows]))
        differs = ~np.isclose(alone, among, 1e-7, 1e-9 * np.abs(among).max(initial=0)).all(0)
        return self.names[differs.argmax()] if differs.any() else None


@transforms.stateful_transform
def _categorical(data: Any, *args: Any, levels: Any = None, _state: Any = None, **more: Any) -> Any:
    """formulaic's `C`, but an unseen level is an error and an unused one gets no coefficient."""
    column = read_column(getattr(data, "name", None) or "C(...)", data)
    if "levels" not in _state:
        _state["levels"] = column.levels() if levels is None else list(levels)
    values = pd.Categorical.from_codes(column.codes(_state["levels"]), _state["levels"])
    return transforms.C(pd.Series(values), *args, **more)


def _evaluate(terms: Any, columns: Sequence[Column], num_rows: int, state: Any, output: str) -> Any:
    """formulaic's matrix for these terms. It adds what the transforms learn to `state`."""

    def widened(values: Any) -> Any:  # So that a power of small integers can't overflow.
        wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(values.dtype.kind)
        return values.astype(wide, copy=False) if wide else values

    index = pd.RangeIndex(num_rows)
    frame = pd.DataFrame({c.name: widened(c.values) for c in columns}, index, copy=False)
    spec = formulaic.ModelSpec(
        formulaic.SimpleFormula(terms), na_action="ignore", output=output, transform_state=state
    )
    matrix = spec.get_model_matrix(frame, context={"C": _categorical})
    state.update(matrix.model_spec.transform_state)
    return matrix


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
