"""The levels of a column or a factor, and the features that stand for each."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tflogreg.tables.columns import Column


class Unseen(NamedTuple):
    """What becomes of a level that no training row has. With neither choice it is an error.

    Attributes:
        average: Whether it gets the training rows' mean features.
        declared: Whether one that the column's dtype declares gets features of 0. That is its
            optimum under a penalty, which leaves a coefficient without rows at 0.
    """

    average: bool
    declared: bool


@dataclass
class LevelCoding:
    """The levels that have coefficients, and what becomes of the others.

    Attributes:
        declared: Other levels, whose features are 0.
        shares: Each level's share of the training rows, if any other level gets the mean features.
    """

    levels: list[Any]
    declared: list[Any] = field(default_factory=list)
    shares: np.ndarray | None = None

    @classmethod
    def learn(
        cls, column: Column, weights: np.ndarray, unseen: Unseen, listed: Any = None
    ) -> LevelCoding:
        """The coding of a training column. `listed` are its levels, if the user gave them."""
        levels = column.levels() if listed is None else list(listed)
        if unseen.average:
            totals = np.bincount(column.codes(levels), weights, len(levels))
            return cls(levels, shares=totals / totals.sum())
        if unseen.declared and column.kind == "category" and listed is None:
            return cls(levels, column.values.categories.difference(levels, sort=False).tolist())
        return cls(levels)

    def codes(self, column: Column) -> np.ndarray:
        """Each row's position in a table that `extended` gives."""
        count = len(self.levels)
        if self.shares is not None:
            return column.codes(self.levels, unknown=count + 1)
        codes = column.codes(self.levels + self.declared)
        return np.minimum(codes, count) if self.declared else codes

    def extended(self, table: sparse.csr_array) -> sparse.csr_array:
        """A row of features for each level, followed by a row of zeros and the mean row."""
        mean = np.zeros(table.shape[1]) if self.shares is None else self.shares @ table
        places = np.flatnonzero(mean).astype(table.indices.dtype)
        ends = np.array([table.nnz, table.nnz + len(places)], table.indptr.dtype)
        old, new = (table.data, table.indices, table.indptr), (mean[places], places, ends)
        return sparse.csr_array(
            tuple(map(np.append, old, new, strict=True)), np.add(table.shape, (2, 0))
        )

    def dummies(self, is_reduced: bool) -> tuple[list[str], sparse.csr_array]:
        """The suffixes and the table of the 0/1 features of all levels, or all but the first."""
        if is_reduced not in self._dummies:
            kept = self.levels[is_reduced:]
            suffixes = [dummy_name("", level) if is_reduced else f"[{level}]" for level in kept]
            starts = np.arange(-is_reduced, len(kept) + 1, dtype=np.int32).clip(0)
            entries = np.ones(len(kept)), np.arange(len(kept), dtype=np.int32), starts
            table = sparse.csr_array(entries, (len(self.levels), len(kept)))
            self._dummies[is_reduced] = suffixes, self.extended(table)
        return self._dummies[is_reduced]

    @functools.cached_property
    def _dummies(self) -> dict[bool, Any]:
        return {}


def dummy_name(column: Any, level: Any) -> str:
    """The name of a level's coefficient, as formulas spell it."""
    return f"{column}[T.{level}]"
