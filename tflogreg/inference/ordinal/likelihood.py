"""The log-likelihood of an ordinal fit's rows, for the refits of tests and profiles."""

import numpy as np

from tflogreg import families
from tflogreg.families.ordinal import IntervalTerms
from tflogreg.inference import information
from tflogreg.inference.evidence import Sample
from tflogreg.inference.likelihood import Whitened
from tflogreg.inference.ordinal import evidence
from tflogreg.matrices import slices
from tflogreg.solvers.ordinal.forms import Forms, to_gaps

_BLOCK_ROWS = 2**13  # What is computed from so many rows stays in the cache.


class Likelihood(Whitened):
    """It is -inf where the thresholds are out of order."""

    def __init__(self, rows: Sample, link: families.Link, coefficients: np.ndarray) -> None:
        count = len(rows.classes)
        self._rows, self._family = rows, families.Ordinal(link, count)
        self._matrix = information.Centered(rows.x, True, rows.weights)
        self._x, self._width = self._matrix.whole(), self._matrix.width
        to_user = evidence.with_gaps(self._matrix.to_user, count)
        factor = self._whiten(np.linalg.solve(to_user, coefficients[0]))
        self.to_user = to_user @ self._to_centered
        thresholds = self._family.thresholds_for(np.bincount(rows.labels, rows.weights))
        first = thresholds[0] + (0.0 if rows.offset is None else rows.offset.mean())
        self.start = np.r_[-first, np.zeros(self._width - 1), np.diff(thresholds)] @ factor

    def _sums(self, centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = self._family.num_classes
        value, gradient = np.zeros(len(centered)), np.zeros_like(centered)
        for own in slices(self._x.shape[0], _BLOCK_ROWS):
            x, labels, weights = self._x[own], self._rows.labels[own], self._rows.weights[own]
            for i, point in enumerate(centered):
                terms = self._terms(own, x, point, 1)
                pulls, pushes = weights * terms.by_location, weights * terms.by_upper
                by_gap = to_gaps(*(np.bincount(labels, v, count) for v in (pulls, pushes)))
                value[i] -= weights @ terms.value
                gradient[i] -= np.append(pulls @ x, by_gap)
        return value, gradient

    def _terms(self, own: slice, x: np.ndarray, centered: np.ndarray, order: int) -> IntervalTerms:
        locations, gaps = x @ centered[: self._width], centered[self._width :]
        return evidence.row_terms(self._rows, own, self._family, locations, gaps, order)

    def _hessian(self, centered: np.ndarray) -> np.ndarray:
        rows, terms = self._rows, self._terms(slice(None), self._x, centered, 2)
        forms = Forms.of_springs(rows.labels, self._family.num_classes, terms)
        return evidence.grams(self._matrix, [forms.scaled(rows.weights)])[0]
