"""How the features change when one column of a table does, which marginal effects need."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg.tables.coding import Variable
from tflogreg.tables.columns import Column
from tflogreg.tables.data import Features
from tflogreg.tables.inputs import Inputs

_STEP = 1e-5  # The relative step of a central difference, near the cube root of float64's epsilon.


def variables(features: Features, names: list[str], rows: Inputs) -> list[Variable]:
    """The inputs that have effects. A column of booleans counts as a category."""
    if features.coding is not None:
        found = features.coding.variables
    else:
        pairs = enumerate(zip(names, features.columns or names, strict=True))
        found = [Variable("slope", [name], [i], column) for i, (name, column) in pairs]

    def is_boolean(name: Any) -> bool:
        if rows.table is None or rows.table.names.count(name) != 1:
            return False
        return rows.table.column(name).take(rows.rows).values.dtype == bool

    return [
        v._replace(kind="dummies") if v.kind == "slope" and is_boolean(v.column) else v
        for v in found
    ]


def features_of(variable: Variable, coding: Any) -> list[int]:
    """The positions of the features that a variable enters."""
    if variable.kind in ("slope", "dummies"):
        return list(variable.features)
    reads = [variable.column in factor.expression.columns for factor in coding.factors]
    terms = [term for term in coding.terms if any(reads[i] for i in term.factors)]
    return [i for term in terms for i in term.features or ()]


def recoded(rows: Inputs, coding: Any, variable: Variable, values: Any) -> Any:
    """The features with one column replaced by these numbers, or by this level in every row."""
    count = rows.x.shape[0]
    columns = {column.name: column.take(rows.rows) for column in rows.columns}
    own = columns[variable.column]
    if own.has_levels and variable.kind == "levels":
        levels = pd.Categorical(own.values).categories.union([values], sort=False)
        is_ordered = getattr(own.values, "ordered", False)
        codes = np.full(count, levels.get_loc(values))
        new = Column(own.name, "category", pd.Categorical.from_codes(codes, levels, is_ordered))
    else:
        new = Column(own.name, "number", np.broadcast_to(values, count).copy())
    x, kept = coding.matrix([new if n == own.name else columns[n] for n in coding.columns], count)
    if kept is not None:
        raise no_effect(variable)
    return x


def derivative(rows: Inputs, coding: Any, variable: Variable) -> Any:
    """The derivative of each row's features by a column, by central differences."""
    column = next(column for column in rows.columns if column.name == variable.column)
    values, (low, high) = column.take(rows.rows).numbers().astype(np.float64), variable.values
    spread = high - low or 1.0

    def difference(step: np.ndarray) -> Any:
        # A spline isn't defined beyond the training range, so a step stops at its ends.
        above = np.where(values <= high, np.minimum(values + step, high), values + step)
        below = np.where(values >= low, np.maximum(values - step, low), values - step)
        change = recoded(rows, coding, variable, above) - recoded(rows, coding, variable, below)
        # Where a term fills in a missing value, there is nothing to vary.
        return sparse.diags(np.nan_to_num(1 / (above - below))) @ change

    step = _STEP * np.clip(np.abs(values), 1e-4 * spread, 0.1 * spread)
    finer, coarser = difference(step), difference(2 * step)
    sizes, errors = (np.ravel(abs(m).sum(0)) for m in (finer, finer - coarser))
    if not (errors <= 1e-2 * sizes).all():
        raise no_effect(variable)
    return finer


def no_effect(variable: Variable) -> ValueError:
    """The error for a variable whose effect isn't defined."""
    return ValueError(
        f"`marginal_effects` can't vary {variable.names[0]!r}: the formula cuts it into steps or "
        "levels and also uses it in another term. Make that cut a column of its own, and fit again."
    )
