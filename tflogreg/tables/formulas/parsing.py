"""Reads a formula's text into factors and terms, in which safe identifiers stand for columns."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError

from tflogreg.tables.formulas.transforms import NAMESPACE
from tflogreg.tables.frames import unknown_column

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(rf"`[^`]*`|{_STRING}|%in%|[\w.]+|.", re.DOTALL)
_PYTHON_TOKEN = re.compile(rf"`[^`]*`|{_STRING}|\w+")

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
class Expression:
    """A column, or Python code that computes a value from columns.

    Attributes:
        name: What the user sees.
        code: Python in which `_0` stands for the first of `columns`, `_1` for the next, and so on.
        columns: The names of the columns that it reads.
    """

    name: str
    code: str
    columns: tuple[Any, ...]

    @property
    def is_column(self) -> bool:
        """Whether it is a column as it stands."""
        return self.code == "_0"

    @property
    def declares_levels(self) -> bool:
        """Whether it is `C(...)` of a column as it stands."""
        return self.code.startswith(("C(_0)", "C(_0,"))


class Formula(NamedTuple):
    """The two sides of a formula. Each term is its factors, and a number that multiplies them."""

    outcome: Expression | None
    terms: list[tuple[list[Expression], float]]
    intercept: bool

    def columns(self) -> list[Any]:
        """The columns that either side reads."""
        factors = [self.outcome, *(factor for own, _ in self.terms for factor in own)]
        return list(dict.fromkeys(name for f in factors if f for name in f.columns))


def parse(text: str, names: Sequence[Any], dot: Sequence[Any], intercept: bool) -> Formula:
    """The formula over a table with these column names.

    A `.` stands for the columns in `dot` that the outcome doesn't read. `intercept=False` removes
    the intercept, as `- 1` in the text does.
    """
    columns = {str(name): name for name in names} | {n: n for n in names if isinstance(n, str)}
    identifiers: dict[Expression, str] = {}

    def identify(expression: Expression) -> str:
        return identifiers.setdefault(expression, f"f{len(identifiers)}")

    parts = _split(text, columns)
    left = parts[: parts.index("~")] if "~" in parts else []
    taken = {name for part in left if isinstance(part, Expression) for name in part.columns}
    safe = "".join(f" {identify(p)} " if isinstance(p, Expression) else p for p in parts)
    rest = [identify(_column(name)) for name in dot if name not in taken] if "." in parts else []
    outcome, terms = _expand(text, safe if intercept else f"{safe} - 1", rest)
    factors = {identifier: expression for expression, identifier in identifiers.items()}
    found = []
    for term in terms:
        numbers = [float(f.expr) for f in term.factors if f.expr not in factors]
        own = [factors[f.expr] for f in term.factors if f.expr in factors]
        if outcome and factors[outcome] in own:
            raise ValueError(
                f"The outcome {factors[outcome].name!r} can't predict itself. Take it out of the "
                f"right side. Received: {text!r}"
            )
        found.append((own, numbers[0] if numbers else 1.0))
    has_intercept = any(not own for own, _ in found)
    return Formula(factors.get(outcome), [term for term in found if term[0]], has_intercept)


def _expand(text: str, safe: str, dot: list[str]) -> tuple[Any, Any]:
    """The outcome's identifier or `None`, and formulaic's terms, for a formula of identifiers."""
    try:
        context = {"__formulaic_variables_available__": dot}
        parsed: Any = formulaic.Formula.from_spec(safe, context=context)
    except FormulaicError as error:
        reason = "Check that each operator has its terms, and each bracket its partner."
        if "|" in safe:
            reason = (
                "There are no random effects such as `(1 | group)`. For errors that allow for "
                'groups of rows, leave that term out and pass `cluster="group"` to `fit`.'
            )
        elif re.search(r"""['"]|(?<![\w.])(?![01](?![\w.]))\d""", safe):
            reason += " Write a column's name in backticks if it isn't a Python name."
        raise ValueError(f"The formula {text!r} can't be used. {reason}") from error
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not isinstance(right, formulaic.SimpleFormula) or isinstance(left, tuple):
        raise ValueError(
            "`formula` must have one part on each side, without `|`. For errors that allow for "
            f"groups of rows, pass `cluster` to `fit`. Received: {text!r}"
        )
    if not right:
        raise ValueError(f"`formula` must have a term on the right. Received: {text!r}")
    outcomes = [factor.expr for term in left or () for factor in term.factors]
    if len(outcomes) > 1 or not all(outcome.startswith("f") for outcome in outcomes):
        raise ValueError(
            "`formula` must have one outcome on the left. For counts, put the successes there, "
            f"and pass the totals to `fit` as `trials`. Received: {text!r}"
        )
    return (outcomes[0] if outcomes else None), right


def _split(text: str, columns: dict[str, Any]) -> list[Any]:
    """The formula's factors as expressions, and its operators and numbers as text."""
    tokens, parts, start = [*_TOKEN.findall(text), ""], list[Any](), 0
    while token := tokens[start]:
        end = start + 1
        is_word = re.fullmatch(r"[\w.]+", token) and not re.fullmatch(r"[\d.]+", token)
        if token == "{":
            end = _end_of_brackets(tokens, start)
            parts.append(_python("".join(tokens[start + 1 : end - 1]), columns, text))
        elif is_word and tokens[end] in ("(", "["):
            while tokens[end] in ("(", "[") or re.match(r"\.\w", tokens[end]):
                end = end + 1 if tokens[end][0] == "." else _end_of_brackets(tokens, end)
            parts.append(_python("".join(tokens[start:end]), columns, text))
        elif is_word and token not in columns and token.partition(".")[0] in columns:
            parts.append(_python(token, columns, text))  # Such as `when.dt.hour`.
        elif is_word or (token[0] == "`" and len(token) > 1):
            parts.append(_column(_find(token.strip("`"), columns)))
        else:
            parts.append(token)
        start = end
    return parts


def _end_of_brackets(tokens: list[str], start: int) -> int:
    depth = 0
    for end, token in enumerate(tokens[start:-1], start + 1):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if not depth:
            return end
    return len(tokens) - 1


def _column(name: Any) -> Expression:
    return Expression(str(name), "_0", (name,))


def _find(name: Any, columns: dict[str, Any]) -> Any:
    if str(name) not in columns:
        raise unknown_column(name, list(columns.values()), "the formula")
    return columns[str(name)]


def _python(source: str, columns: dict[str, Any], text: str) -> Expression:
    """The expression for a factor that is written in Python."""
    quoted: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        # Python would also rewrite some letters in a name, such as the micro sign.
        if match[0][0] == "`" or (match[0] in columns and not match[0].isascii()):
            quoted[alias := f"_quoted_{len(quoted)}_"] = match[0]
            return f" {alias} "
        return match[0]

    try:
        tree = ast.parse(_PYTHON_TOKEN.sub(hide, source).strip(), mode="eval")
    except SyntaxError as error:
        raise ValueError(
            f"The formula {text!r} can't be used. A function's arguments must be valid Python. "
            "Write a column whose name has spaces or is a keyword in backticks, or as in "
            f'`C(Q("class"))`. Received: {source!r}'
        ) from error
    name = re.sub(r"_quoted_\d+_", lambda alias: quoted.get(alias[0], alias[0]), ast.unparse(tree))
    renamer = _Renamer(tree, name, columns, quoted)
    return Expression(name, ast.unparse(renamer.visit(tree)), tuple(renamer.used))


class _Renamer(ast.NodeTransformer):
    """Replaces each mention of a column by its identifier, and lists those columns in `used`."""

    def __init__(
        self, tree: ast.AST, name: str, columns: dict[str, Any], quoted: dict[str, str]
    ) -> None:
        self._name, self._columns, self._quoted = name, columns, quoted
        self.used: list[Any] = []
        nodes: list[Any] = list(ast.walk(tree))
        self._local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._local |= {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        # In these places, a name means a function, a module or a type even if a column has it.
        self._no_columns = []
        for node in nodes:
            match node:
                case ast.Call(ast.Name("C"), [_, contrast, *_]):
                    self._no_columns += [node.func, contrast]
                case ast.Call(ast.Attribute(_, "astype"), [dtype]):
                    self._no_columns.append(dtype)
                case ast.Call(place) | ast.Attribute(ast.Name("np" | "contr") as place):
                    self._no_columns.append(place)
                case ast.BitXor():
                    raise ValueError(
                        "Inside a function, `^` is Python's exclusive or. Write a power as `**`. "
                        f"Received: {name!r}"
                    )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(column)]):
                return self._identifier(column)
            case ast.Call(ast.Name(function)) if function not in {*NAMESPACE, *self._local}:
                advice = _R_FUNCTIONS.get(function, "Compute that column beforehand.")
                raise ValueError(
                    f"A formula has no function `{function}`. {advice} Received: {self._name!r}"
                )
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self._quoted:
            return self._identifier(self._quoted[name].strip("`"))
        if name in self._local or (name in NAMESPACE and node in self._no_columns):
            return node
        if name not in self._columns:
            if dotted := [column for column in self._columns if column.startswith(f"{name}.")]:
                raise ValueError(
                    "Inside a function, a name with a dot in it needs backticks, as in "
                    f"np.log(`{dotted[0]}`). Received: {self._name!r}"
                )
            if name in NAMESPACE:
                return node
        return self._identifier(name)

    def _identifier(self, name: Any) -> ast.Name:
        if (column := _find(name, self._columns)) not in self.used:
            self.used.append(column)
        return ast.Name(f"_{self.used.index(column)}", ast.Load())
