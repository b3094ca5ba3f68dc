"""How the features change when one column of a table does, which marginal effects need."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg.tables.coding import Variable
from tflogreg.tables.columns import Column
from tflogreg.tables.data import Features
from tflogreg.tables.inputs import Inputs

_STEP = 1e-5  # The relative step of a central difference, near the cube root of float64's epsilon.
_AGREEMENT = (
    1e-7  # A difference is final once a step of twice the size gives the same, this nearly.
)
_SHRINK, _MAX_ROUNDS = 30, 24
_LEAST_STEP = 1e-11  # A smaller share of a value would be lost in its rounding.


def variables(
    features: Features, names: list[str], rows: Inputs, indicators: Collection[int]
) -> list[Variable]:
    """The inputs that have effects.

    A feature counts as a category if its column holds booleans, or if it is among the `indicators`,
    which held only 0 and 1 in the fit.
    """
    if features.coding is not None:
        found = features.coding.variables
    else:
        pairs = enumerate(zip(names, features.columns or names, strict=True))
        found = [Variable("slope", [name], [i], column) for i, (name, column) in pairs]

    def is_boolean(name: Any) -> bool:
        if rows.table is None or rows.table.names.count(name) != 1:
            return False
        return rows.table.column(name).take(rows.rows).values.dtype == bool

    def is_category(v: Variable) -> bool:
        return v.kind == "slope" and (v.features[0] in indicators or is_boolean(v.column))

    return [v._replace(kind="dummies") if is_category(v) else v for v in found]


def features_of(variable: Variable, coding: Any) -> list[int]:
    """The positions of the features that a variable enters."""
    if variable.kind in ("slope", "dummies"):
        return list(variable.features)
    return features_reading(variable.column, coding)


def features_reading(column: Any, coding: Any) -> list[int]:
    """The positions of the features that a formula computes from a column."""
    reads = [column in factor.expression.columns for factor in coding.factors]
    terms = [term for term in coding.terms if any(reads[i] for i in term.factors)]
    return [i for term in terms for i in term.features or ()]


def recoded(rows: Inputs, coding: Any, values: Mapping[Any, Any]) -> Any:
    """The features with some columns replaced, each by numbers or by one level in every row.

    It is `None` if a term is then missing in some row.
    """
    count, columns = rows.x.shape[0], []
    # The offset's column comes last in `rows.columns`, and isn't coded.
    for name, column in zip(coding.columns, rows.columns, strict=False):
        column = column.take(rows.rows)._replace(name=name)
        columns.append(_replaced(column, values[name], count) if name in values else column)
    x, kept = coding.matrix(columns, count)
    return x if kept is None else None


def _replaced(column: Column, values: Any, count: int) -> Column:
    if not column.has_levels or isinstance(values, np.ndarray):
        return Column(column.name, "number", np.broadcast_to(values, count).copy())
    levels = pd.Categorical(column.values).categories.union([values], sort=False)
    is_ordered = getattr(column.values, "ordered", False)
    codes = np.full(count, levels.get_loc(values))
    return Column(column.name, "category", pd.Categorical.from_codes(codes, levels, is_ordered))


def at(rows: Inputs, coding: Any, variable: Variable, values: Any) -> Any:
    """The features with a variable set to these numbers, or to this level in every row."""
    if (x := recoded(rows, coding, {variable.column: values})) is None:
        raise no_effect(variable)
    return x


def derivative(rows: Inputs, coding: Any, variable: Variable) -> sparse.coo_array:
    """The derivative of each row's features by a column, by central differences.

    Each entry's step shrinks until it has settled. So the logarithm of a skewed column gets the
    tiny steps that it needs near 0, and a spline of the same column isn't lost in rounding.
    """
    column = next(column for column in rows.columns if column.name == variable.column)
    values, (low, high) = column.take(rows.rows).numbers().astype(np.float64), variable.values
    spread, sizes = high - low or 1.0, np.abs(values)
    steps = _STEP * np.clip(sizes, 1e-4 * spread, 0.1 * spread)
    # Beyond the training range, a step mustn't cross 0, where a logarithm or a root ends.
    is_beyond = ((values < low) | (values > high)) & (values != 0)
    steps = np.where(is_beyond, np.minimum(steps, sizes / 4), steps)
    positions = np.arange(len(values)) if rows.rows is None else rows.rows

    def difference(own: np.ndarray, factor: float) -> Any:
        some, middle = rows._replace(x=rows.x[own, :0], rows=positions[own]), values[own]
        above, below = middle + factor * steps[own], middle - factor * steps[own]
        # A spline isn't defined beyond the training range, so a step stops at its ends.
        above = np.where(middle <= high, np.minimum(above, high), above)
        below = np.where(middle >= low, np.maximum(below, low), below)
        change = at(some, coding, variable, above) - at(some, coding, variable, below)
        # Where a term fills in a missing value, there is nothing to vary.
        scales = np.divide(1, above - below, out=np.zeros(len(own)), where=above > below)
        return sparse.diags_array(scales) @ change

    own = np.arange(len(values))
    finer, coarser = difference(own, 1), difference(own, 2)
    row, feature = (abs(finer) + abs(coarser)).nonzero()
    rounding = 100 * np.finfo(float).eps * np.abs(_entries(rows.x, row, feature))
    slopes, errors, unsettled = np.zeros(len(row)), np.zeros(len(row)), np.arange(len(row))
    for _ in range(_MAX_ROUNDS):
        places = np.searchsorted(own, row[unsettled]), feature[unsettled]
        slopes[unsettled] = _entries(finer, *places)
        errors[unsettled] = np.abs(slopes[unsettled] - _entries(coarser, *places))
        is_rough = (errors > _AGREEMENT * np.abs(slopes)) & (errors * steps[row] > rounding)
        steps = steps / _SHRINK
        unsettled = unsettled[(is_rough & (steps > _LEAST_STEP * sizes)[row])[unsettled]]
        if not (own := np.unique(row[unsettled])).size:
            break
        finer, coarser = difference(own, 1), difference(own, 2)
    if not (np.bincount(feature, errors) <= 1e-2 * np.bincount(feature, np.abs(slopes))).all():
        raise no_effect(variable)
    return sparse.coo_array((slopes, (row, feature)), rows.x.shape)


def _entries(x: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.ravel(x[rows, columns]) if len(rows) else np.zeros(0)


def no_effect(variable: Variable) -> ValueError:
    """The error for a variable whose effect isn't defined."""
    return ValueError(
        f"`marginal_effects` can't vary {variable.names[0]!r}: the formula cuts it into steps or "
        "levels and also uses it in another term, or a term is infinitely steep in some row. Make "
        "that term a column of its own, and fit again."
    )
