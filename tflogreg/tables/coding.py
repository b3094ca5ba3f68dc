"""Turns the columns of a table into a matrix of features, the same way at every call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from tflogreg.tables.columns import Column

MAX_DENSE_DUMMIES = 30
"""With more 0/1 columns for levels than this, the matrix is sparse."""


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

    columns: list[Any]
    names: list[str]
    variables: list[Variable]

    @property
    def indicators(self) -> list[bool]:
        """Whether each feature codes levels alone, and so has no unit."""

    def matrix(self, columns: Sequence[Column], num_rows: int) -> Any:
        """The features of rows without missing values."""


@dataclass
class ColumnCoding:
    """Keeps numbers as they are, and codes text and categories against their first level."""

    columns: list[Any]
    names: list[str]
    variables: list[Variable]
    levels: dict[Any, list[Any]]

    @classmethod
    def learn(cls, columns: Sequence[Column], is_grouped: bool) -> ColumnCoding:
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
                levels[column.name] = column.levels()
                own = [dummy_name(column.name, level) for level in levels[column.name][1:]]
            features = range(len(names), len(names) + len(own))
            kind: Any = "dummies" if column.has_levels else "slope"
            variables.append(Variable(kind, own, features, column.name))
            names += own
        return cls([column.name for column in columns], names, variables, levels)

    @property
    def indicators(self) -> list[bool]:
        """Whether each feature codes levels alone, and so has no unit."""
        return [v.kind == "dummies" for v in self.variables for _ in v.features]

    def matrix(self, columns: Sequence[Column], num_rows: int) -> Any:
        """The features of rows without missing values."""
        values = [
            column.codes(self.levels[column.name])
            if column.name in self.levels
            else column.numbers()
            for column in columns
        ]
        dtypes = {
            v.dtype for c, v in zip(columns, values, strict=True) if c.name not in self.levels
        }
        dtype = np.float32 if dtypes == {np.dtype(np.float32)} else np.float64
        # Each column gives each row one entry, which is 0 for a reference level.
        shape = (num_rows, len(columns))
        entries, places = np.empty(shape, dtype), np.empty(shape, np.int32)
        for i, (variable, value) in enumerate(zip(self.variables, values, strict=True)):
            first = variable.features[0] if variable.features else 0
            if variable.kind == "slope":
                entries[:, i], places[:, i] = value, first
            else:
                entries[:, i], places[:, i] = value > 0, first + np.maximum(value - 1, 0)
        if not self.names:
            return np.empty((num_rows, 0), dtype)
        starts = np.arange(0, entries.size + 1, shape[1])
        x = sparse.csr_array((entries.ravel(), places.ravel(), starts), (num_rows, len(self.names)))
        x.eliminate_zeros()
        return x if is_worth_sparse(len(self.names), len(columns)) else x.toarray()


def is_worth_sparse(num_features: float, entries_a_row: float) -> bool:
    """Whether so many of the features are 0/1 columns for levels that they should stay sparse."""
    return num_features - entries_a_row > max(MAX_DENSE_DUMMIES, 2 * entries_a_row)


def dummy_name(column: Any, level: Any) -> str:
    """The name of a level's coefficient, as formulas spell it."""
    return f"{column}[T.{level}]"
