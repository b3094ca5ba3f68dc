"""Turns the columns of a table into a matrix of features, the same way at every call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from tflogreg.tables import blocks
from tflogreg.tables.blocks import Block
from tflogreg.tables.columns import Column
from tflogreg.tables.levels import LevelCoding, Unseen


class Coded(NamedTuple):
    """A matrix of features, and the positions of the rows that have them, or `None` for all."""

    x: Any
    rows: np.ndarray | None


class Term(NamedTuple):
    """A product of factors. One term is marginal to another that has all its factors.

    Attributes:
        factors: Their positions in a formula's `factors` or, without a formula, in `columns`.
        features: The positions of its features, or `None` for a formula that release 0.2 fitted.
        multiplier: The number in a term such as `2:x`.
    """

    name: str
    factors: list[int]
    features: list[int] | None
    multiplier: float = 1.0


class Variable(NamedTuple):
    """How one input enters the features, which is what its marginal effects depend on.

    Attributes:
        kind: A "slope" is one feature, and "dummies" are a 0/1 feature for each level but the
            reference. A "number" or "levels" input enters several features, which must be coded
            again when it changes. An "opaque" one has no marginal effect.
        names: The names of its effects.
        features: The positions of the features of a slope or of dummies.
        column: The name of the table's column.
        values: The levels, with the reference first, or a number's smallest and largest value.
    """

    kind: Literal["slope", "dummies", "number", "levels", "opaque"]
    names: list[str]
    features: Sequence[int] = ()
    column: Any = None
    values: Sequence[Any] = ()


class Coding(Protocol):
    """How a fit turns a table's columns into features. It stores no rows."""

    names: list[str]
    variables: list[Variable]

    @property
    def columns(self) -> list[Any]:
        """The names of the columns that it reads."""

    @property
    def terms(self) -> list[Term]:
        """The terms, apart from the intercept."""

    @property
    def indicators(self) -> list[bool]:
        """Whether each feature codes levels alone, and so has no unit."""

    def matrix(self, columns: Sequence[Column], num_rows: int) -> Coded:
        """The features of these columns."""


@dataclass
class ColumnCoding:
    """Keeps numbers as they are, and codes text and categories against their first level."""

    columns: list[Any]
    names: list[str]
    variables: list[Variable]
    levels: dict[Any, LevelCoding]

    @classmethod
    def learn(
        cls, columns: Sequence[Column], weights: np.ndarray, is_grouped: bool, unseen: Unseen
    ) -> ColumnCoding:
        """The coding of these training columns.

        `is_grouped` says that the rows are counts of trials. A column with a level for each row is
        then allowed, where otherwise it is taken for an identifier.
        """
        names: list[str] = []
        variables, levels = [], {}
        for column in columns:
            column.check_feature(may_be_identifier=not is_grouped)
            own = [str(column.name)]
            if column.has_levels:
                levels[column.name] = LevelCoding.learn(column, weights, unseen)
                own = [f"{column.name}{suffix}" for suffix in levels[column.name].dummies(True)[0]]
            features = range(len(names), len(names) + len(own))
            kind: Any = "dummies" if column.has_levels else "slope"
            variables.append(Variable(kind, own, features, column.name))
            names += own
        return cls([column.name for column in columns], names, variables, levels)

    @property
    def terms(self) -> list[Term]:
        """A term for each column."""
        return [Term(str(v.column), [i], list(v.features)) for i, v in enumerate(self.variables)]

    @property
    def indicators(self) -> list[bool]:
        """Whether each feature codes levels alone, and so has no unit."""
        return [v.kind == "dummies" for v in self.variables for _ in v.features]

    def matrix(self, columns: Sequence[Column], num_rows: int) -> Coded:
        """The features of columns without missing values."""

        def block(column: Column) -> Block:
            if coding := self.levels.get(column.name):
                return Block(*coding.dummies(True), coding.codes(column))
            return Block([""], column.numbers()[:, None])

        found = [block(column) for column in columns]
        dtypes = {block.values.dtype for block in found if block.codes is None}
        dtype = np.float32 if dtypes == {np.dtype(np.float32)} else np.float64
        return Coded(blocks.matrix([([block], 1.0) for block in found], num_rows, dtype), None)
