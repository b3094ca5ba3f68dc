"""The values that one or two columns take in a plot of effects, and the features at each."""

import numbers
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tflogreg.matrices import dense
from tflogreg.tables import variations
from tflogreg.tables.coding import ColumnCoding
from tflogreg.tables.columns import Column
from tflogreg.tables.data import Features
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import abridged

_EVEN_POINTS, _QUANTILES = 50, 21  # The quantiles add points where a skewed column has its rows.
_FEW_VALUES = 5  # With more, a number that splits the curves is shown at `_TYPICAL` quantiles.
_TYPICAL = (0.1, 0.5, 0.9)


class Axis(NamedTuple):
    """A column, the values to set it to, and the positions of the features that it enters."""

    name: Any
    values: list[Any]
    has_levels: bool
    features: list[int]


class Grid:
    """Every pair of a value of `column` and a value of `by`, as found in the `counted` rows."""

    def __init__(
        self,
        features: Features,
        names: list[str],
        rows: Inputs,
        counted: np.ndarray,
        column: Hashable,
        by: Hashable | None,
    ) -> None:
        self._coding: Any = features.coding
        self._rows, self._counted = rows, counted
        self._names = self._coding.columns if self._coding else features.columns or names
        self.along = self._axis("column", column)
        self.by = None if by is None else self._axis("by", by)
        if self.by and self.by.name == self.along.name:
            raise ValueError(f"`by` must name another column than `column`. Received: {by=}")
        self.features = self.along.features + (self.by.features if self.by else [])

    def matrices(self) -> Iterator[Any]:
        """The features of all the rows at each pair: every value of `column` for each of `by`."""
        for group in [{self.by.name: value} for value in self.by.values] if self.by else [{}]:
            for value in self.along.values:
                yield self._at({self.along.name: value, **group})

    def _at(self, values: dict[Any, Any]) -> Any:
        if self._coding is not None:
            if (x := variations.recoded(self._rows, self._coding, values)) is None:
                raise ValueError(
                    "`plot_effect` needs every term to have a value in every row, but the formula "
                    f"makes one missing. Pass rows for which it doesn't. Received: {values}"
                )
            return x
        x, places = self._rows.x, [self._names.index(name) for name in values]
        if not sparse.issparse(x):
            x = x.copy()
            x[:, places] = list(values.values())
            return x
        new, is_kept = np.zeros((1, x.shape[1])), np.ones(x.shape[1])
        new[0, places], is_kept[places] = list(values.values()), 0.0
        ones = sparse.csr_array(np.ones((x.shape[0], 1)))
        return x @ sparse.diags_array(is_kept) + ones @ sparse.csr_array(new)

    def _axis(self, argument: str, name: Any) -> Axis:
        names = self._names
        if name not in names and isinstance(name, numbers.Integral) and name in range(len(names)):
            name = names[name]
        if name not in names:
            raise ValueError(
                f"`{argument}` must name one of the columns that the fit uses, {abridged(names)}. "
                f"Received: {argument}={name!r}"
            )
        column, features, factors = self._read(name)
        column = column.take(self._counted & ~column.missing())
        if not (column.has_levels or column.kind == "number"):
            raise ValueError(
                f"`{argument}` must name a column of numbers or levels. Make the term that reads "
                f"it a column of its own, and fit again. Received: {argument}={name!r}"
            )
        is_declared = any(factor.expression.declares_levels for factor in factors)
        if column.has_levels or is_declared or column.is_indicator():
            return Axis(name, self._levels(column, factors), True, features)
        seen = np.unique(values := column.numbers())
        if argument == "by":
            if len(seen) > _FEW_VALUES:
                seen = np.unique(np.quantile(values, _TYPICAL, method="nearest"))
            return Axis(name, seen.tolist(), False, features)
        if len(seen) < 2:
            raise ValueError(
                f"The plot covers the range of {name!r} in `X`, so it needs two values of it. Add "
                f"rows for the lowest and the highest to show. Received: {seen.tolist()}"
            )
        # A term that makes levels of the numbers may know only the numbers that occur.
        is_cut = any(factor.levels for factor in factors)
        shares = np.linspace(0, 1, _EVEN_POINTS if is_cut else _QUANTILES)
        points = np.quantile(seen, shares, method="nearest")
        if not is_cut:
            points = np.append(points, np.linspace(float(seen[0]), float(seen[-1]), _EVEN_POINTS))
        return Axis(name, np.unique(points).tolist(), False, features)

    def _read(self, name: Any) -> tuple[Column, list[int], list[Any]]:
        """The column in the complete rows, its features, and the formula's factors that read it."""
        coding, rows, position = self._coding, self._rows, self._names.index(name)
        if coding is None:
            return Column(name, "number", dense(rows.x[:, [position]])[:, 0]), [position], []
        column = rows.columns[position].take(rows.rows)
        if isinstance(coding, ColumnCoding):
            return column, list(coding.variables[position].features), []
        factors = [factor for factor in coding.factors if name in factor.expression.columns]
        return column, variations.features_reading(name, coding), factors

    def _levels(self, column: Column, factors: list[Any]) -> list[Any]:
        """The column's levels, in the fit's order where it has one."""
        codings = [factor.levels for factor in factors if factor.levels]
        if isinstance(self._coding, ColumnCoding) and column.name in self._coding.levels:
            codings = [self._coding.levels[column.name]]
        order = {level: i for own in codings[:1] for i, level in enumerate(own.levels)}
        return sorted(column.levels(), key=lambda level: order.get(level, len(order)))
