"""Reads a linear combination of coefficients, such as `"g[T.c] - g[T.b]"`, whatever their names."""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tflogreg.validation import abridged

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SIGNS = r"[-+*/()=\s]"


class Combination(NamedTuple):
    """Weights for the rows of a summary's table, and the value that the test takes as the null.

    Attributes:
        label: Its row in the result: the text or, for a multinomial fit, a class and the text.
    """

    label: Any
    weights: np.ndarray
    null: float = 0.0


def read(given: Any, index: pd.Index) -> list[Combination]:
    """The combinations in a text, a dictionary from names to weights, or a list of either."""
    items = list(given) if isinstance(given, list | tuple | pd.Index | np.ndarray) else [given]
    if not items or not all(isinstance(item, str | Mapping) and item for item in items):
        raise ValueError(
            'A contrast must be text such as "g[T.c] - g[T.b]", a dictionary from the names of '
            f"coefficients to their weights, or a list of those. Received: {given!r}"
        )
    found = [combination for item in items for combination in _read_one(item, index)]
    for label, weights, null in found:
        if not (weights.any() and np.isfinite(weights).all() and np.isfinite(null)):
            raise ValueError(f"A contrast needs finite weights, not all 0. Received: {label!r}")
    return found


def _read_one(item: str | Mapping[Any, float], index: pd.Index) -> list[Combination]:
    if not isinstance(index, pd.MultiIndex):
        return [_combine(item, {name: i for i, name in enumerate(index)}, len(index))]
    # A feature's name stands for its coefficient in each class, and "class:feature" for one.
    classes, features = index.unique(0).tolist(), index.unique(1).tolist()
    names: dict[Any, int] = {f"{own}:{feature}": i for i, (own, feature) in enumerate(index)}
    names |= {pair: i for i, pair in enumerate(index)}
    names |= {feature: len(index) + i for i, feature in enumerate(features)}
    text, weights, null = _combine(item, names, len(index) + len(features))
    of_one, of_each = weights[: len(index)], weights[len(index) :]
    if not of_each.any():
        return [Combination(("", text), of_one, null)]
    if of_one.any():
        raise ValueError(
            'In a multinomial contrast, write every name as "class:feature", or none. '
            f"Received: {text!r}"
        )
    rows = np.kron(np.eye(len(classes)), of_each)
    return [Combination((own, text), row, null) for own, row in zip(classes, rows, strict=True)]


def _combine(item: str | Mapping[Any, float], names: dict[Any, int], size: int) -> Combination:
    if isinstance(item, str):
        sides = [_evaluate(side, item, size) for side in _as_python(item, names).split("=", 1)]
        total = sides[0] - sum(sides[1:])
        if sides[0][-1]:
            raise ValueError(
                f'A contrast takes a constant only after "=", as in "x = 1". Received: {item!r}'
            )
        return Combination(item, total[:-1], -total[-1])
    weights = np.zeros(size)
    for name, weight in item.items():
        if name not in names:
            raise _unknown(name, names)
        weights[names[name]] += weight
    text = " ".join(f"{weight:+g}*{name}" for name, weight in item.items())
    return Combination(text.removeprefix("+"), weights)


def _as_python(text: str, names: dict[Any, int]) -> str:
    """The text with `_3` for the name at position 3. The longest name that fits is taken."""
    if text in names:
        return f"_{names[text]}"
    known = sorted((name for name in names if isinstance(name, str) and name), key=len)[::-1]
    either = "|".join(map(re.escape, known))
    # A name that is a number, as that of an unnamed column, is a multiplier before `*`.
    token = re.compile(
        rf"`({either})`|({_NUMBER}(?=\s*\*)|/\s*{_NUMBER}|=\s*-?{_NUMBER}\s*$)"
        rf"|({either})(?={_SIGNS}|$)|({_NUMBER}(?={_SIGNS}|$)|{_SIGNS})"
    )
    parts, position = [], 0
    while position < len(text):
        if not (found := token.match(text, position)):
            raise _unknown(text[position:], names)
        name = found[1] or found[3]
        parts.append(f" _{names[name]} " if name else re.sub(r"\s", " ", found[0]))
        position = found.end()
    return "".join(parts)


def _evaluate(code: str, text: str, size: int) -> np.ndarray:
    """The weights of a linear expression, and then its constant."""

    def value(node: ast.AST) -> np.ndarray:
        match node:
            case ast.Name(id=name):
                return np.eye(1, size + 1, int(name[1:]))[0]
            case ast.Constant(value=int() | float() as number):
                return np.append(np.zeros(size), float(number))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
                return value(node.operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=operator):
                left, right = value(node.left), value(node.right)
                if isinstance(operator, ast.Add | ast.Sub):
                    return left + right if isinstance(operator, ast.Add) else left - right
                if isinstance(operator, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                    return left * right[-1] if left[:-1].any() else right * left[-1]
                if isinstance(operator, ast.Div) and right[-1] and not right[:-1].any():
                    return left / right[-1]
        raise SyntaxError

    try:
        return value(ast.parse(code.strip(), mode="eval").body)
    except SyntaxError, RecursionError:
        raise ValueError(
            'A contrast must be a sum of coefficients times numbers, such as "(a + b) / 2 - c". '
            f"A dictionary from names to weights works too. Received: {text!r}"
        ) from None


def _unknown(rest: Any, names: dict[Any, int]) -> ValueError:
    known = abridged([name for name in names if isinstance(name, str)], 20)
    return ValueError(
        f"A contrast must name coefficients as the summary does: {known}. A reference level has "
        f"no coefficient, so leave it out. Received: {rest!r}"
    )
