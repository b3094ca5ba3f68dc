"""Codes the columns of a table by a formula, the same way at every call."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.tables import blocks
from tflogreg.tables.blocks import Block
from tflogreg.tables.coding import Coded, Term, Variable
from tflogreg.tables.columns import Column, read_column
from tflogreg.tables.formulas import products, transforms
from tflogreg.tables.formulas.factors import Factor
from tflogreg.tables.formulas.parsing import Formula
from tflogreg.tables.formulas.rows import Rows
from tflogreg.tables.formulas.variables import variables
from tflogreg.tables.frames import Table
from tflogreg.tables.levels import LevelCoding, Unseen

type Columns = Mapping[Any, Column]


@dataclass
class FormulaCoding:
    """A formula, with what it learnt from the training rows.

    Attributes:
        left: The outcome, if the formula names it.
        factors: The distinct factors of the right side, at the positions that `terms` gives.
        indicators: Whether each feature is made of levels and booleans alone, and so has no unit.
    """

    left: Factor | None
    factors: list[Factor]
    terms: list[Term]
    intercept: bool
    names: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    indicators: list[bool] = field(default_factory=list)

    @classmethod
    def of(cls, formula: Formula, columns: Columns) -> FormulaCoding:
        """A coding that is yet to learn from these training columns."""
        used = dict.fromkeys(factor for own, _ in formula.terms for factor in own)
        positions = {factor: i for i, factor in enumerate(used)}
        terms = [
            Term(":".join(f.name for f in own), [positions[f] for f in own], None, multiplier)
            for own, multiplier in formula.terms
        ]
        left = Factor.of(formula.outcome, columns) if formula.outcome else None
        return cls(left, [Factor.of(f, columns) for f in used], terms, formula.intercept)

    @functools.cached_property
    def columns(self) -> list[Any]:
        """The columns that the right side reads."""
        return list(dict.fromkeys(n for factor in self.factors for n in factor.expression.columns))

    @functools.cached_property
    def required(self) -> list[Any]:
        """The columns without which a row is sure to lack a term."""
        return list(dict.fromkeys(name for factor in self.factors for name in factor.required()))

    def learn(
        self, columns: Columns, weights: np.ndarray, is_grouped: bool, unseen: Unseen
    ) -> Coded:
        """Learns from the rows of positive weight, which have the required columns, and codes them.

        `is_grouped` says that the rows are counts of trials, so each may have its own level.
        """
        counted = weights > 0
        values = self._learn_values(columns, weights, counted) if counted.any() else []
        known = np.logical_and.reduce([counted, *(value.known for value in values)])
        if not known.any():
            return Coded(None, np.flatnonzero(known))
        if (known != counted).any():
            # Transforms learn from the rows that are fitted. The statistics are kept, since they
            # may have decided which rows those are.
            calls = tuple(f"{name}(" for name in transforms.LEARNING)
            for factor in self.factors:
                factor.state = {k: v for k, v in factor.state.items() if not k.startswith(calls)}
            values = self._learn_values(columns, weights * known, known)
            known = np.logical_and.reduce([known, *(value.known for value in values)])
        rows = None if known.all() else np.flatnonzero(known)
        values = [value.within(known) for value in values]
        columns = {name: columns[name].take(rows) for name in self.columns}
        for factor, value in zip(self.factors, values, strict=True):
            column = columns[factor.expression.columns[0]] if factor.expression.is_column else None
            if column is not None:
                column.check_feature(may_be_identifier=not is_grouped)
            if value.levels or (column is not None and column.has_levels):
                listed = value.levels.levels if value.levels else None
                column = factor.column(value)
                factor.levels = LevelCoding.learn(column, weights[known], unseen, listed)
        x = self._features(values, int(known.sum()), describe=True)
        self.variables = variables(self.factors, self.terms, self.names, columns)
        return Coded(x, rows)

    def matrix(self, columns: Sequence[Column], num_rows: int) -> Coded:
        """The features of the rows that have every term. All must have the required columns."""
        for factor in self.factors:
            if not factor.is_row_wise:
                raise ValueError(
                    "This fit can't be applied to other rows, because a term's value in one row "
                    "depends on the others, or isn't known not to. Use `center(...)`, `scale(...)` "
                    "or a statistic such as `x.median()`, which remember their rows, or compute "
                    f"the column beforehand. Received: {factor.expression.name!r}"
                )
        by_name = {column.name: column for column in columns}
        values = [factor.evaluate(by_name, num_rows) for factor in self.factors]
        known = np.logical_and.reduce([np.ones(num_rows, bool), *(v.known for v in values)])
        if known.all():
            return Coded(self._features(values, num_rows), None)
        rows = np.flatnonzero(known)
        if not len(rows):
            return Coded(np.empty((0, len(self.names))), rows)
        return Coded(self._features([value.within(known) for value in values], len(rows)), rows)

    def outcome(self, table: Table, weights: np.ndarray | None = None) -> Column | None:
        """The left side of the formula, if it has one. Given weights, it learns from these rows."""
        if self.left is None:
            return None
        left, expression = self.left, self.left.expression
        columns = {name: table.column(name, "the formula") for name in expression.columns}
        if expression.is_column:
            return columns[expression.columns[0]]
        if weights is None:  # What it doesn't remember comes from these rows, and isn't kept.
            left, weights = copy.deepcopy(left), np.ones(table.num_rows)
        value = left.evaluate(columns, table.num_rows, weights)
        column = left.column(value)._replace(name=expression.name)
        if value.levels or column.kind == "category":
            listed = value.levels.levels if value.levels else None
            levels = column.levels() if listed is None else list(listed)
            is_ordered = listed is not None or getattr(column.values, "ordered", False)
            values = pd.Categorical.from_codes(column.codes(levels), levels, is_ordered)
            return read_column(expression.name, Rows(values, value.known).with_gaps())
        if column.kind == "number":  # As in a matrix of features, a boolean is 0 or 1.
            value = Rows(
                column.values + 0 if column.values.dtype == bool else column.values, value.known
            )
        return read_column(expression.name, value.with_gaps())

    def _learn_values(self, columns: Columns, weights: np.ndarray, known: np.ndarray) -> list[Rows]:
        """Each factor's values in the known rows, placed among all the rows."""
        rows = None if known.all() else np.flatnonzero(known)
        taken, values = {name: columns[name].take(rows) for name in self.columns}, []
        for factor in self.factors:
            try:
                value = factor.evaluate(taken, int(known.sum()), weights[known])
            except ValueError:
                if not factor.expression.code.startswith("C("):
                    for name in factor.expression.columns:  # Text that should be numbers is likely.
                        if taken[name].kind == "text":
                            taken[name].check_feature(may_be_identifier=False)
                raise
            if rows is not None and factor.is_row_wise:
                placed = known.copy()
                placed[rows] = value.known
                value = Rows(value.values, placed, value.fields, value.levels)
            elif rows is not None:  # A term such as `lag(x)` needs the rows that are left out too.
                factor.state = {}
                value = factor.evaluate(columns, len(known), weights)
            values.append(value)
        return values

    def _features(self, values: list[Rows], num_rows: int, describe: bool = False) -> Any:
        """The matrix for the factors' values. `describe` also records what its columns are."""
        numbers, codes, spans = {}, {}, []
        for i, (factor, value) in enumerate(zip(self.factors, values, strict=True)):
            if factor.levels:
                codes[i] = factor.levels.codes(factor.column(value))
                spans.append(value.levels is None or value.levels.spans_intercept)
            else:
                numbers[i] = factor.numbers(value)
                # A spline has a column 0 only with `include_intercept=True`.
                spans.append(factor.expression.code.startswith("bs(") and "[0]" in numbers[i][0])

        def block(i: int, is_reduced: bool) -> Block:
            if i in codes:
                return Block(*self.factors[i].contrast(values[i].levels, is_reduced), codes[i])
            return Block(numbers[i][0][is_reduced:], numbers[i][1][:, is_reduced:])

        layout = products.products_of([term.factors for term in self.terms], spans, self.intercept)
        parts = []
        for position, (term, own) in enumerate(zip(self.terms, layout, strict=True)):
            first = len(self.names)
            for product in own:
                found = [block(*choice) for choice in product]
                parts.append((found, term.multiplier))
                if describe:
                    labels = [self.factors[i].expression.name for i, _ in product]
                    self.names += (names := products.names(labels, found))
                    kinds = [i in codes or _is_boolean(values[i]) for i, _ in product]
                    self.indicators += [all(kinds)] * len(names)
            if describe:
                self.terms[position] = term._replace(features=list(range(first, len(self.names))))
        return blocks.matrix(parts, num_rows)


def _is_boolean(value: Rows) -> bool:
    return getattr(value.values, "dtype", None) == np.dtype(bool)
