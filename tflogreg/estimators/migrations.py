"""Upgrades the estimators that earlier releases pickled. No other module knows their old paths.

Releases 0.1 and 0.2 pickled internal classes by their module paths. Each such path is entered in
`sys.modules`, where `pickle` looks first, with stand-ins that only hold their fields. A pickle
names the estimator's own class before those, so this module is always imported in time.
"""

import ast
import re
import sys
import types
from collections import namedtuple
from typing import Any

import numpy as np

from tflogreg import families
from tflogreg.inference.evidence import term_names

type State = dict[str, Any]


class Record:
    """Stands in for a dataclass."""


Variable = namedtuple("Variable", ["kind", "names", "features", "column", "values"])

OLD_MODULES: dict[str, dict[str, type]] = {
    # Release 0.1:
    "tflogreg.estimators.inference": {"Evidence": Record},
    "tflogreg.solvers.inference": {"Information": Record},
    # Release 0.2:
    "tflogreg.estimators.coding": {"ColumnCoding": Record, "Variable": Variable},
    "tflogreg.estimators.evidence": {"Evidence": Record},
    "tflogreg.estimators.formula_coding": {"FormulaCoding": Record},
    "tflogreg.estimators.formulas": {"Formula": Record},
    "tflogreg.estimators.training": {"Features": Record},
    "tflogreg.solvers.information": {"Information": Record},
    "tflogreg.solvers.profiles": {"Profile": Record},
}
"""No real module can have one of these paths, because its stand-in would hide it."""

for _path, _classes in OLD_MODULES.items():
    sys.modules[_path] = types.ModuleType(_path)
    vars(sys.modules[_path]).update(_classes)


def upgrade(state: State) -> State:
    """An estimator's pickled state, in the current format or a later one."""
    if "_format" not in state:
        state["_format"] = 2 if "formula" in state else 1
    for number, step in {1: _from_release_0_1, 2: _from_release_0_2}.items():
        if state["_format"] == number:
            step(state)
            state["_format"] += 1
    return state


def _from_release_0_1(state: State) -> None:
    """It had no tables, and stored the evidence's link by name."""
    if "coef_" in state:
        state["_features"], state["_event_sign"] = types.SimpleNamespace(coding=None), 1
    if not isinstance(state.get("_evidence", ""), str):
        evidence = state["_evidence"] = types.SimpleNamespace(**vars(state["_evidence"]))
        evidence.link = families.LINKS[evidence.link]()


def _from_release_0_2(state: State) -> None:
    """It stored records as objects, which become dictionaries."""
    _keep_penalties(state)
    if "coef_" not in state:
        return
    state["_penalty"] = _fields(state["_penalty"])
    features = state["_features"] = _fields(state["_features"])
    if features["coding"] is not None:
        coding = features["coding"] = _fields(features["coding"])
        coding["variables"] = [variable._asdict() for variable in coding["variables"]]
        if "formula" in coding:
            features["coding"] = _formula_coding(coding)
        else:
            coding["levels"] = {name: {"levels": own} for name, own in coding["levels"].items()}
    if not isinstance(state.get("_evidence", ""), str):
        evidence = state["_evidence"] = _fields(state["_evidence"])
        evidence["information"] = _fields(evidence["information"])
        has_intercept = evidence["has_intercept"] = len(evidence["terms"]) > state["coef_"].shape[1]
        evidence["terms"] = term_names(evidence["terms"][has_intercept:], has_intercept)
        if evidence.get("profiles"):
            evidence["profiles"] = [_fields(profile) for profile in evidence["profiles"]]


def _keep_penalties(state: State) -> None:
    """Release 0.2 never standardised, and its cross-validation spread its strengths otherwise."""
    if "penalties" not in state:
        return
    if np.ndim(state["penalties"]) == 0:
        state["standardize"] = False
    if "penalties_" in state:
        if np.ndim(state["penalties"]) == 0:  # So that fitting again tries the same strengths.
            state["penalties"], state["standardize"] = state["penalties_"].tolist(), None
        state["l1_ratio_"] = float(state["l1_ratio"])
        state["_l1_ratios"] = np.full(len(state["penalties_"]), state["l1_ratio_"])
        # It made no path on all the rows, so the folds' mean count stands in.
        state["_nonzero"] = state["coef_paths_"].any(2).sum(2).mean(0).round().astype(int)


def _formula_coding(old: State) -> State:
    """Release 0.2 stored a formula as text, with formulaic's state for all its terms together."""
    from tflogreg.tables.formulas import parsing, transforms  # These import formulaic.

    text, columns = old["formula"].text, old["columns"]
    # It didn't list the columns of the outcome or of removed terms, so any word may name one.
    words = re.findall(r"`([^`]*)`|Q\(.(.*?).\)|([\w.]+)", text)
    others = {word for found in words for whole in found for word in (whole, *whole.split("."))}
    names = [*columns, *old["formula"].available, *(others - transforms.NAMESPACE.keys())]
    # Its `.` stood for the columns that have features of their own, even if the outcome read them.
    plain = {part.partition("[")[0] for name in old["names"] for part in name.split(":")}
    dot = [n for n in old["formula"].available if n in columns and (n in plain or n not in text)]
    *left, right = re.split(r"~(?![^(]*\))", text, maxsplit=1)
    formula = parsing.parse(right, names, dot, old["intercept"])
    outcome = parsing.parse(f"{''.join(left)} ~ 1", names, [], True).outcome
    used = list(dict.fromkeys(factor for own, _ in formula.terms for factor in own))
    return {
        "left": outcome and _factor(outcome, {**old, "state": {}, "levels": {}}),
        "factors": [_factor(expression, old) for expression in used],
        "terms": [
            {
                "name": ":".join(factor.name for factor in own),
                "factors": [used.index(factor) for factor in own],
                "features": None,
                "multiplier": multiplier,
            }
            for own, multiplier in formula.terms
        ],
        **{name: old[name] for name in ("intercept", "names", "variables")},
    }


def _factor(expression: Any, old: State) -> State:
    """A factor that computes what it did in release 0.2, since the coefficients were fitted so."""
    tree = ast.parse(expression.code, mode="eval")
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    found = {call: _old_state(call, expression.columns, old["state"]) for call in calls}
    tree = _OldArithmetic().visit(tree)
    state = {ast.unparse(call): own for call, own in found.items() if own is not None}
    levels = old["levels"].get(expression.columns[0]) if expression.is_column else None
    for own in state.values():
        levels = own.get("levels", levels)
    for call in calls:
        if getattr(call.func, "id", None) == "hashed":
            size = [*call.args[1:], *(k.value for k in call.keywords if k.arg == "levels")][0]
            levels = list(range(eval(ast.unparse(size), {})))
    types = {name: "number" if name in old["numeric"] else None for name in expression.columns}
    if expression.declares_levels:
        types[expression.columns[0]] = "levels"
    for own in re.findall(r"_(\d+)\.cat\.codes", expression.code):
        state[f"_{own}.cat.codes"] = old["levels"].get(expression.columns[int(own)])
    return {
        "expression": vars(expression) | {"code": ast.unparse(tree)},
        "types": types,
        "state": state,
        "levels": levels and {"levels": levels},
        "is_row_wise": expression.name not in (old["unstable"] or "") or expression.is_column,
    }


def _old_state(call: ast.Call, columns: tuple[Any, ...], states: State) -> State | None:
    """What formulaic stored for a call. Its key spells each column in either of two ways."""

    def spellings(identifier: re.Match[str]) -> str:
        name = str(columns[int(identifier[1])])
        safe = re.sub(r"\W", "_", name)
        return f"(?:_?{re.escape(safe)}|{re.escape(f'Q({name!r})')})"

    pattern = re.sub(r"(?<!\w)_(\d+)\b", spellings, re.escape(ast.unparse(call)))
    return next((state for key, state in states.items() if re.fullmatch(pattern, key)), None)


class _OldArithmetic(ast.NodeTransformer):
    """Keeps the dtypes of a column's sums, products and powers, and the old meaning of `exp10`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        method = {ast.Add: "__add__", ast.Mult: "__mul__", ast.Pow: "__pow__"}.get(type(node.op))
        if method is None or not re.search(r"\b_\d", ast.unparse(node.left)):
            return node
        return ast.Call(ast.Attribute(node.left, method), [node.right], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "exp10":
            return ast.Call(ast.Attribute(node.args[0], "__pow__"), [ast.Constant(10)], [])
        return node


def _fields(record: Any) -> State:
    return dict(vars(record))  # A copy, since two estimators in one pickle may share a record.
