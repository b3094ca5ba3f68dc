"""Average marginal effects and intervals for probabilities, with errors by the delta method."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tflogreg import families
from tflogreg.inference import redundancy
from tflogreg.inference.errors import Errors
from tflogreg.inference.evidence import Evidence
from tflogreg.inference.information import with_ones
from tflogreg.matrices import slices

_BLOCK_ENTRIES = 2**20
_FARTHEST, _BISECTIONS = 1e6, 70  # These find a score to 1e-15.

type ValueAndGradient = tuple[np.ndarray, np.ndarray]
"""A value for each class, and its gradient of shape (classes, scores, 1 + features)."""


def centered_rows(evidence: Evidence, x: Any) -> Iterator[tuple[slice, Any, np.ndarray]]:
    """Blocks of rows, each by the fit's terms and in the coordinates of its covariance."""
    to_user = evidence.information.to_user
    for own in slices(x.shape[0], _BLOCK_ENTRIES // len(to_user)):
        rows = with_ones(x[own], evidence.has_intercept)
        yield own, rows, rows @ to_user


def intervals(evidence: Evidence, errors: Errors, x: Any, offset: np.ndarray | None) -> np.ndarray:
    """The event's probability in each row, and the bounds of its score's Wald interval.

    The bounds are NaN where the training rows don't determine the score, as in an empty cell.
    """
    variances = np.empty(x.shape[0])
    for own, rows, centered in centered_rows(evidence, x):
        found = np.einsum("ij,ij->i", centered @ errors.covariance, centered)
        variances[own] = np.where(evidence.is_estimable(rows), found, np.nan)
    margins = errors.quantile * np.sqrt(np.maximum(variances, 0.0))
    scores = Averages(evidence, x, offset, np.ones(x.shape[0])).scores
    return _with_bounds(evidence.link, scores[:, 0], margins)


def bands(link: families.Link, probabilities: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Each probability and its bounds, with the margin taken on the scale of the link's score.

    So the bounds stay between 0 and 1, and are those of `intervals` for the mean of equal rows.
    """
    low, high = np.full((2, len(probabilities)), [[-_FARTHEST], [_FARTHEST]])
    with np.errstate(all="ignore"):
        for _ in range(_BISECTIONS):  # A link has no inverse of its own.
            scores = (low + high) / 2
            is_above = link.probabilities(scores)[0] > probabilities
            low, high = np.where(is_above, (low, scores), (scores, high))
        value, gradient, _ = link.terms(np.ones(1), np.zeros(1), scores, 1)
        # A probability that rounds to 0 or 1 has no room for a band.
        is_inside = (probabilities > 0) & (probabilities < 1)
        margins = np.where(is_inside, margins / (-gradient * np.exp(-value)), 0.0)
        bounds = _with_bounds(link, scores, margins)
    return np.where(np.isnan(probabilities)[:, None], np.nan, bounds)


def _with_bounds(link: families.Link, scores: np.ndarray, margins: np.ndarray) -> np.ndarray:
    shifts = np.nan_to_num(margins)[:, None] * [0, -1, 1]
    bounds = link.probabilities(scores[:, None] + shifts)[0]
    bounds[np.isnan(margins), 1:] = np.nan
    return bounds


def if_estimable(
    evidence: Evidence, estimate: ValueAndGradient, features: Sequence[int]
) -> ValueAndGradient:
    """An effect through these features, or NaN if it rests on one of them having been dropped."""
    relations, (value, gradient) = evidence.relations, estimate
    if relations is None:
        return estimate
    first = int(evidence.has_intercept)
    own = relations[:, np.isin(redundancy.redundant(relations) - first, features)]
    if redundancy.obeys(gradient.reshape(-1, gradient.shape[-1])[:, 1 - first :], own).all():
        return estimate
    return value * np.nan, gradient * np.nan


def with_errors(
    evidence: Evidence, covariance: np.ndarray, estimates: Iterable[ValueAndGradient]
) -> tuple[np.ndarray, np.ndarray]:
    """The values and their standard errors: all those of the first class, and then of the next."""
    to_user, values, variances = evidence.information.to_user, [], []
    for value, gradient in estimates:
        centered = (gradient[..., -len(to_user) :] @ to_user).reshape(len(value), -1)
        values.append(value)
        variances.append(np.sum(centered @ covariance * centered, 1))
    return np.ravel(values, "F"), np.sqrt(np.ravel(variances, "F"))


class Averages:
    """Effects on the event's probability or on every class's, as weighted means over the rows."""

    def __init__(
        self, evidence: Evidence, x: Any, offset: np.ndarray | None, weights: np.ndarray
    ) -> None:
        self._link, self._x, self._shares = evidence.link, x, weights / weights.sum()
        self._num_reported = 1 if len(evidence.classes) == 2 else len(evidence.classes)
        has_intercept = evidence.has_intercept
        self._kernel = evidence.coefficients[:, int(has_intercept) :][:, : x.shape[1]].T
        self._base = evidence.coefficients[:, 0] * has_intercept
        if offset is not None:
            self._base = self._base + offset[:, None]
        self.scores = x @ self._kernel + self._base

    def slope(self, change: Any) -> ValueAndGradient:
        """The probability's mean derivative along `change`, which is one row or one for each."""
        x, scores = self._x, self.scores
        probabilities, jacobians = self._response(scores)
        rates = np.broadcast_to(change @ self._kernel, scores.shape)
        slopes = np.einsum("ncs,ns->nc", jacobians, rates)
        if self._num_reported == 1:
            _, gradient, curvature = self._link.terms(np.ones(1), np.zeros(1), scores)
            slope_gradients = (probabilities * (gradient**2 - curvature) * rates)[..., None]
        else:
            centered_rates = np.column_stack([np.zeros(len(rates)), rates])
            centered_rates -= np.sum(probabilities * centered_rates, 1, keepdims=True)
            slope_gradients = (
                jacobians * centered_rates[..., None]
                - probabilities[..., None] * slopes[:, None, 1:]
            )
        gradient = self._by_coefficients(slope_gradients, x)
        if change.ndim == 1:
            gradient[..., 1:] += np.tensordot(self._shares, jacobians, 1)[..., None] * change
        else:
            gradient[..., 1:] += self._by_coefficients(jacobians, change)[..., 1:]
        return self._shares @ slopes, gradient

    def probability(self, x: Any) -> ValueAndGradient:
        """The mean probability, if the rows had these features."""
        return self._probability(x, x @ self._kernel + self._base)

    def differences(self, matrices: Iterable[Any]) -> Iterator[ValueAndGradient]:
        """The change in the mean probability from the first matrix of features to each other."""
        return _from_first(map(self.probability, matrices))

    def dummies(self, features: Sequence[int]) -> Iterator[ValueAndGradient]:
        """`differences` from all these features being 0 to each being 1, without the matrices."""
        features = list(features)
        scores = self.scores - self._x[:, features] @ self._kernel[features]

        def at_level(feature: int | None) -> ValueAndGradient:
            added = 0.0 if feature is None else self._kernel[feature]
            value, gradient = self._probability(self._x, scores + added)
            gradient[..., np.add(features, 1)] = 0.0
            if feature is not None:  # This feature is now 1 in every row, like the intercept.
                gradient[..., feature + 1] = gradient[..., 0]
            return value, gradient

        return _from_first(map(at_level, [None, *features] if features else []))

    def _probability(self, x: Any, scores: np.ndarray) -> ValueAndGradient:
        probabilities, jacobians = self._response(scores)
        return self._shares @ probabilities, self._by_coefficients(jacobians, x)

    def _response(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and their derivatives by the scores: (rows, classes, scores)."""
        if self._num_reported == 1:
            value, gradient, _ = self._link.terms(np.ones(1), np.zeros(1), scores, 1)
            return np.exp(-value), (-gradient * np.exp(-value))[..., None]
        p = families.Softmax(self._num_reported, 0).probabilities(scores)
        return p, p[..., None] * (np.eye(self._num_reported)[:, 1:] - p[:, None, 1:])

    def _by_coefficients(self, by_score: np.ndarray, x: Any) -> np.ndarray:
        """Turns each row's derivatives by its scores into the mean's gradient by the coefficients.

        This is the chain rule, since a score is linear in the coefficients.
        """
        weighted = by_score.reshape(len(by_score), -1) * self._shares[:, None]
        gradient = np.column_stack([weighted.sum(0), (x.T @ weighted).T])
        return gradient.reshape(*by_score.shape[1:], -1)


def _from_first(estimates: Iterator[ValueAndGradient]) -> Iterator[ValueAndGradient]:
    reference = next(estimates, None)
    for value, gradient in estimates:
        assert reference is not None
        yield value - reference[0], gradient - reference[1]
