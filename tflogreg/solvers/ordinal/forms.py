"""The chain rule from a row's location and its class's upper threshold to the parameters.

A gap moves the upper end of its own class. It moves both ends of every later class, which to those
rows is the same as a fall in their location. So sums by class give every derivative by a gap.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tflogreg.families.ordinal import IntervalTerms
from tflogreg.matrices import dense
from tflogreg.solvers.data.blocks import Block


def to_gaps(by_location: np.ndarray, by_upper: np.ndarray) -> np.ndarray:
    """The derivatives by the gaps, from each class's sums of those by location and upper end."""
    return by_upper[1:-1] - by_location[:1:-1].cumsum(0)[::-1]


class Forms(NamedTuple):
    """A symmetric 2×2 matrix for each row, over its location and its upper threshold."""

    labels: np.ndarray
    num_classes: int
    location: np.ndarray
    crossed: np.ndarray
    upper: np.ndarray

    @classmethod
    def of_springs(cls, labels: np.ndarray, num_classes: int, terms: IntervalTerms) -> Forms:
        """The rows' Hessians."""
        upper = terms.upper_spring
        location = np.maximum(terms.lower_spring + upper, 0.0)
        return cls(labels, num_classes, location, -upper, upper + terms.gap_spring)

    def scaled(self, factors: np.ndarray | float) -> Forms:
        """Each row's matrix times its factor."""
        return Forms(self.labels, self.num_classes, *(factors * entry for entry in self[2:]))

    def of_rows(self, rows: slice) -> Forms:
        """The matrices of some of the rows."""
        return Forms(self.labels[rows], self.num_classes, *(entry[rows] for entry in self[2:]))

    def by_gap(self) -> tuple[np.ndarray, np.ndarray]:
        """The summed matrix's entries for each gap with the intercept, and with itself."""
        location, crossed, upper = (np.bincount(self.labels, v, self.num_classes) for v in self[2:])
        return to_gaps(location, crossed), to_gaps(-location, upper)

    def add_gram(self, gram: np.ndarray, block: Block, features: np.ndarray | None = None) -> None:
        """Adds the sum to the lower triangle of a matrix over the weights, gaps and intercept."""
        count = self.num_classes
        size = len(gram) - count + 1
        plain, gaps = np.zeros((size + 1, size + 1), order="F"), slice(size, -1)
        block.add_gram(plain, self.location, features)
        gram[:size, :size] += plain[:-1, :-1]
        gram[-1, :size] += plain[-1, :-1]
        gram[-1, -1] += plain[-1, -1]

        x = block.features if features is None else block.features[:, features]
        sums = dense(self._by_class() @ x)
        crossed, diagonal = self.by_gap()
        gram[gaps, :size] += to_gaps(sums[:count], sums[count:])
        gram[-1, gaps] += crossed
        gram[gaps, gaps] += np.diag(diagonal) - np.tri(count - 2, k=-1) * crossed[:, None]

    def _by_class(self) -> Any:
        """The matrix that sums rows by class, once times `location` and once times `crossed`."""
        count = self.num_classes
        values = np.column_stack([self.location, self.crossed]).ravel()
        places = np.column_stack([self.labels, self.labels + count]).ravel()
        starts = np.arange(0, len(values) + 1, 2)
        return sparse.csc_array((values, places, starts), (2 * count, len(self.labels)))
