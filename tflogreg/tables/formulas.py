"""Model formulas, which formulaic parses and evaluates. It is imported only when one is used."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.errors import FormulaicError, FormulaParsingError
from formulaic.parser.types import Term

from tflogreg.tables.columns import Column, read_column
from tflogreg.tables.frames import Table, unknown_column

# The advice for each of R's functions that a formula here doesn't have.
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
        """Reports formulaic's errors as `ValueError`. Callers check for NaN and infinity later."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (FormulaicError, SyntaxError) as error:
            # The later lines repeat the formula with a terminal's colour codes.
            reason = str(error).split("\n")[0]
            if isinstance(error, SyntaxError):
                reason = (
                    "A function's arguments must be valid Python. Write a column whose name has "
                    'spaces or is a keyword as `Q("name")`, as in `C(Q("class"))`.'
                )
            elif isinstance(error, FormulaParsingError) and "|" in self.text:
                reason += (
                    " There are no random effects such as `(1 | group)`. For errors that allow for "
                    'groups of rows, leave that term out and pass `cluster="group"` to `fit`.'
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
        matrix = evaluate(terms, columns, int(is_known.sum()), {}, "numpy")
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


@transforms.stateful_transform
def _categorical(data: Any, *args: Any, levels: Any = None, _state: Any = None, **more: Any) -> Any:
    """formulaic's `C`, but an unseen level is an error and an unused one gets no coefficient."""
    column = read_column(getattr(data, "name", None) or "C(...)", data)
    if "levels" not in _state:
        _state["levels"] = column.levels() if levels is None else list(levels)
    values = pd.Categorical.from_codes(column.codes(_state["levels"]), _state["levels"])
    return transforms.C(pd.Series(values), *args, **more)


def evaluate(terms: Any, columns: Sequence[Column], num_rows: int, state: Any, output: str) -> Any:
    """formulaic's matrix for these terms. It adds what the transforms learn to `state`."""

    def widened(values: Any) -> Any:  # A power of a narrow integer type could overflow.
        wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(values.dtype.kind)
        return values.astype(wide, copy=False) if wide else values

    index = pd.RangeIndex(num_rows)
    frame = pd.DataFrame({c.name: widened(c.values) for c in columns}, index, copy=False)
    spec = formulaic.ModelSpec(
        formulaic.SimpleFormula(terms), na_action="ignore", output=output, transform_state=state
    )
    # formulaic's own `Q` fails inside a transform that learns from the rows.
    matrix = spec.get_model_matrix(frame, context={"C": _categorical, "Q": frame.__getitem__})
    state.update(matrix.model_spec.transform_state)
    return matrix
