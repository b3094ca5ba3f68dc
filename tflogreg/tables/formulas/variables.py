"""How each column enters the terms of a fitted formula, which its marginal effect depends on."""

from collections.abc import Mapping, Sequence
from typing import Any

from tflogreg.tables.coding import Term, Variable
from tflogreg.tables.columns import Column
from tflogreg.tables.formulas.factors import Factor
from tflogreg.tables.levels import dummy_name


def variables(
    factors: Sequence[Factor],
    terms: Sequence[Term],
    names: list[str],
    columns: Mapping[Any, Column],
) -> list[Variable]:
    """A variable for each of these training columns. Those of one lone term share it."""
    terms_of: dict[Any, list[Term]] = {name: [] for name in columns}
    for term in terms:
        for name in {name for i in term.factors for name in factors[i].expression.columns}:
            terms_of[name].append(term)
    found: dict[tuple[str, ...], Variable] = {}
    for name, column in columns.items():
        term, *_ = terms_of[name]
        own = [factors[i] for t in terms_of[name] for i in t.factors]
        own = [factor for factor in own if name in factor.expression.columns]
        first = min(own, key=lambda factor: factor.expression.name)
        label, features = first.expression.name, list(term.features or ())
        labels = [names[i] for i in features]
        is_alone = len(term.factors) == 1
        is_alone &= all(terms_of[other] == [term] for other in first.expression.columns)
        if is_alone and first.levels and all(own.startswith(f"{label}[T.") for own in labels):
            variable = Variable("dummies", labels, features)
        elif is_alone and len(labels) == 1 and not first.levels:
            source = name if first.expression.is_column else label
            variable = Variable("slope", labels, features, source)
        else:
            variable = _in_several_features(column.take(~column.missing()), own, first, names)
        found.setdefault((variable.kind, *variable.names), variable)
    return list(found.values())


def _in_several_features(
    column: Column, factors: list[Factor], first: Factor, names: list[str]
) -> Variable:
    name, is_bool = str(column.name), column.is_indicator()
    is_declared = any(factor.expression.declares_levels for factor in factors)
    if is_bool and not first.levels:
        # A boolean that is the same in every row has both values too, and no estimable effect.
        values = [False, True] if column.values.dtype == bool else column.levels()
        return Variable("levels", [name], (), column.name, values)
    if column.has_levels or is_bool or is_declared:
        label = first.expression.name if first.levels else name
        levels = first.levels.levels if first.levels else column.levels()
        if set(levels) <= set(column.levels()):
            # The reference is the level without a coefficient, which a contrast may have chosen.
            coded = set(names)
            levels = sorted(levels, key=lambda level: dummy_name(label, level) in coded)
            labels = [dummy_name(label, level) for level in levels[1:]]
            return Variable("levels", labels, (), column.name, levels)
    elif (
        column.kind == "number"
        and len(column.values)
        and not any(factor.levels for factor in factors)
    ):
        bounds = float(column.values.min()), float(column.values.max())
        return Variable("number", [name], (), column.name, bounds)
    return Variable("opaque", [name])
