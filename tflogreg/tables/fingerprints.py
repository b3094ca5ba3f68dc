"""Sums over a fit's rows, by which it knows them again without keeping them.

They are sums and not hashes, because a spline or a centred column rounds differently when the rows
come in another order, or on another machine.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg.matrices import dense, slices
from tflogreg.tables.data import TrainingData

_BLOCK_ROWS = 8192
_ROUNDING = 1e-11  # Sums that agree to this share of their terms' sizes are equal.
_BUCKETS = 96  # The rows of a sketch. It shows the span of fits with fewer columns than this.
_SPARE_BUCKETS = 4
_OUTSIDE = 1e-6  # A column with a larger share outside a span is not a combination of its columns.


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Describes the columns of a constant, the features and the offset, in that order.

    Attributes:
        num_rows: The number of rows that have weight.
        order: The positions of the outcome's levels among the sorted classes.
        names: The features' names, if they came from a table.
        sums: Each column's sum and then its absolute sum, with two weightings of the rows. The
            second weighting depends on the outcome.
        joint: A sum of a function of all the columns, which tells whether rows were kept whole.
        sequence: A sum that depends on the order of the outcomes. No field above does.
        left_out: The number of rows of `X`, and a sum of the positions of those that were used.
        sketch: Random combinations of the rows, which keep the linear relations between columns.
    """

    num_rows: int
    order: list[int]
    intercept: bool
    names: list[str] | None
    sums: np.ndarray
    joint: float
    sequence: float
    left_out: tuple[int, float]
    sketch: np.ndarray

    @classmethod
    def of(cls, data: TrainingData) -> Fingerprint:
        """The fingerprint of the rows that have weight."""
        data = data.counted()
        num_rows, width = data.x.shape
        trials = 0.0 if data.trials is None else data.trials
        marks = data.sample_weight * np.array(
            [np.ones(num_rows), np.sqrt(1.0 + data.labels + np.pi * trials)]
        )
        offset = np.zeros(num_rows) if data.offset is None else data.offset
        ends = np.array([np.ones(num_rows), offset]).T
        size = min(_BUCKETS, (num_rows + 1) // 2)  # With fewer buckets than rows, no row is kept.
        noise = _noise(np.arange(num_rows))
        sums, sketch = np.zeros((4, width + 2)), np.zeros((size, width + 2))
        for rows, x in _blocks(data.x):
            count = x.shape[0]
            buckets = np.arange(rows.start, rows.start + count) % size
            mixer = sparse.csc_array((noise[rows], buckets, np.arange(count + 1)), (size, count))
            for columns, values in ((slice(1, -1), x), ([0, -1], ends[rows])):
                sums[:2, columns] += marks[:, rows] @ values
                sums[2:, columns] += marks[:, rows] @ abs(values)
                sketch[:, columns] += dense(mixer @ values)
        sizes = np.where(sums[2] > 0, sums[2] / sums[0, 0], 1.0)
        mixture = _noise(np.arange(width + 2)) / sizes / np.sqrt(width + 2)
        mixed = np.concatenate([x @ mixture[1:-1] for _, x in _blocks(data.x)])
        mixed += mixture[-1] * offset
        used = noise if data.rows is None else _noise(data.rows)
        return cls(
            num_rows=num_rows,
            order=list(data.order),
            intercept=data.intercept,
            names=data.names,
            sums=sums,
            joint=float(np.sum(marks[1] / (1 + np.square(mixed - 0.5)))),
            sequence=float(np.sum(marks[1] * noise)),
            left_out=(data.num_given, float(used.sum())),
            sketch=sketch,
        )

    def difference(self, other: Fingerprint) -> str | None:
        """How another set of rows differs from this one, or `None` if only their order may."""
        if outcomes := self._outcome_difference(other):
            return outcomes
        if self.sums.shape != other.sums.shape or self.intercept != other.intercept:
            return f"{other._width} features, where the fit had {self._width}"
        changed = np.flatnonzero(~_agree(self.sums, other.sums))
        if len(changed):
            names = self.names or [f"x{i}" for i in range(self._width)]
            name = ["the constant", *map(repr, names), "the offset"][changed[0]]
            return f"other values of {name}, or the same values beside other outcomes or weights"
        if not self._is_close(self.joint, other.joint):
            return "the same values in each column, but combined into other rows"
        return None

    def row_difference(self, other: Fingerprint) -> str | None:
        """Like `difference`, for the rows of a fit that may have other features."""
        if outcomes := self._outcome_difference(other):
            return outcomes
        if not (self._width and other._width) or self._spans(other) or other._spans(self):
            return None
        matches = self._matches(other)
        if self.names and other.names:
            for i, name in enumerate(self.names):
                if name in other.names and not matches[i].any():
                    return f"other values of {name!r}"
        if not self._is_close(self.sequence, other.sequence):
            return None if matches.any() else "other outcomes, or rows in another order"
        (given, used), (other_given, other_used) = self.left_out, other.left_out
        if given == other_given and not self._is_close(used, other_used):
            return "other rows left out for a missing value"
        return None

    def contains(self, other: Fingerprint) -> bool:
        """Whether these columns can give every score that those of a fit on the same rows can."""
        if self._spans(other):
            return True
        is_named = self.names and other.names
        if self._has_room and self._is_close(self.sequence, other.sequence) and not is_named:
            return False
        # Where the sketches can't tell, as for rows in another order, the columns must be the same.
        return bool(
            self._matches(other).any(0).all()
            and self.intercept >= other.intercept
            and _agree(self.sums[:, -1], other.sums[:, -1])
        )

    @property
    def _width(self) -> int:
        return self.sums.shape[1] - 2

    @property
    def _has_room(self) -> bool:
        """Whether the sketch has enough rows that unrelated columns stay independent in it."""
        return len(self.sketch) > self._width + _SPARE_BUCKETS

    def _is_close(self, ours: float, theirs: float) -> bool:
        return bool(abs(ours - theirs) <= _ROUNDING * max(self.sums[1, 0], abs(ours)))

    def _outcome_difference(self, other: Fingerprint) -> str | None:
        if self.num_rows != other.num_rows:
            return f"{other.num_rows:,} complete rows that have weight, not {self.num_rows:,}"
        if not _agree(self.sums[:, 0], other.sums[:, 0]):
            return "other outcomes, weights or trials"
        return None

    def _matches(self, other: Fingerprint) -> np.ndarray:
        """Whether each of these features is each of the other's."""
        matches = _agree(self.sums[:, 1:-1, None], other.sums[:, None, 1:-1])
        if self.names and other.names:  # In a balanced design, two dummies may have equal sums.
            matches &= np.array(self.names, object)[:, None] == np.array(other.names, object)
        return matches

    def _spans(self, other: Fingerprint) -> bool:
        """Whether the other's columns, and the change of offset, are combinations of these."""
        if not self._has_room:
            return False
        ours = self.sketch[:, int(not self.intercept) : -1]
        theirs = other.sketch[:, int(not other.intercept) :].copy()
        theirs[:, -1] -= self.sketch[:, -1]
        allowed = _ROUNDING * np.linalg.norm(other.sketch[:, int(not other.intercept) :], axis=0)
        if self.intercept:  # A column far from 0 would otherwise pass for the constant.
            ours, theirs = (_residuals(ours[:, :1], part) for part in (ours[:, 1:], theirs))
        allowed += _OUTSIDE * np.linalg.norm(theirs, axis=0)
        return bool((np.linalg.norm(_residuals(ours, theirs), axis=0) <= allowed).all())


def _residuals(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What least squares on `basis` leaves of `columns`."""
    lengths = np.linalg.norm(basis, axis=0)
    basis = basis / np.where(lengths, lengths, 1.0)
    return columns - basis @ np.linalg.lstsq(basis, columns, 1e-10)[0]


def _agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Whether the four sums of each column are equal, up to rounding."""
    return (np.abs(ours - theirs) <= _ROUNDING * ours[[2, 3, 2, 3]]).all(0)


def _noise(positions: np.ndarray) -> np.ndarray:
    """A number between 0.5 and 1.5 for each position, which is the same in every process."""
    return pd.util.hash_array(positions.astype(np.int64)) / 2.0**64 + 0.5


def _blocks(x: Any) -> Iterator[tuple[slice, Any]]:
    for rows in slices(x.shape[0], _BLOCK_ROWS):
        yield rows, x[rows].astype(np.float64, copy=False)
