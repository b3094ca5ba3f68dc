"""The rows of a fit as arrays, and the record of where their features came from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tflogreg.tables import outcomes
from tflogreg.tables.coding import Coding

_PER_ROW = ("x", "labels", "sample_weight", "offset", "trials", "cluster", "groups")


@dataclass(frozen=True)
class Features:
    """Where the features came from, which is what prediction must know.

    Attributes:
        columns: The names of the table's columns, or `None` for an array.
        coding: What codes those columns, or `None` if they were all numbers.
        named: The arguments of `fit` that were given as the name of a column.
        given: The arguments of `fit` that were given at all.
        has_formula: Whether columns are found by name, and rows may have missing values.
    """

    columns: list[Any] | None = None
    coding: Coding | None = None
    named: Mapping[str, str] | None = None
    given: tuple[str, ...] = ()
    has_formula: bool = False


@dataclass(frozen=True)
class TrainingData:
    """The rows to fit.

    Attributes:
        x: The features, dense or CSR.
        labels: Indices into `classes`, rows of 0 and 1 for multi-label, or numbers of successes.
        classes: The sorted classes or, for an ordinal fit, the classes from the lowest up.
        order: The positions in `classes` of the outcome's levels, with the reference first.
        class_weight: `None`, "balanced", or a factor for each class.
        offset: What is added to the event's score.
        intercept: Whether the model has one. A formula can remove it.
        rows: The positions of these rows in `X`, or `None` if they are all of them.
        num_given: The number of rows of `X`.
        num_missing: The number of rows of `X` that were left out for a missing value.
    """

    x: Any
    labels: np.ndarray
    classes: np.ndarray
    order: list[int]
    sample_weight: np.ndarray
    class_weight: Any
    features: Features
    names: list[str] | None
    intercept: bool
    offset: np.ndarray | None = None
    trials: np.ndarray | None = None
    cluster: np.ndarray | None = None
    groups: np.ndarray | None = None
    rows: np.ndarray | None = None
    num_given: int = 0
    num_missing: int = 0

    @property
    def event_sign(self) -> int:
        """-1 if the event is the first of two sorted classes, whose score is the negated one."""
        return -1 if self.order == [1, 0] else 1

    @property
    def default_dtype(self) -> str:
        """The dtype of the coefficients, unless the estimator's `dtype` sets it."""
        return "float32" if self.x.dtype == np.float32 else "float64"

    def take(self, rows: np.ndarray) -> TrainingData:
        """Some of the rows."""
        present = {name: getattr(self, name) for name in _PER_ROW}
        return replace(self, **{name: v[rows] for name, v in present.items() if v is not None})

    def counted(self) -> TrainingData:
        """The rows that have weight, and at least one trial."""
        counts = self.sample_weight if self.trials is None else self.sample_weight * self.trials
        return self if counts.all() else self.take(np.flatnonzero(counts))

    def ungrouped(self) -> TrainingData:
        """Each row of counts as a weighted row of failures and a weighted row of successes."""
        if self.trials is None:
            return self
        rows, labels, weights = outcomes.ungroup(self.labels, self.trials, self.sample_weight)
        return replace(self.take(rows), labels=labels, sample_weight=weights, trials=None)

    def weights(self) -> np.ndarray:
        """The weight of each ungrouped row in the objective, with its class's weight."""
        if self.class_weight is None:
            return self.sample_weight
        factors = self.class_weight
        if isinstance(factors, str):
            totals = np.bincount(self.labels, self.sample_weight)
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
        return self.sample_weight * factors[self.labels]
