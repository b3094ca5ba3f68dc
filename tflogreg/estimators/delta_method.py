"""Average marginal effects and intervals for probabilities, with errors by the delta method."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg import families
from tflogreg.estimators.coding import Variable
from tflogreg.estimators.evidence import Evidence
from tflogreg.estimators.inputs import Inputs
from tflogreg.estimators.summary import by_class_index, wald
from tflogreg.estimators.tables import Column

_BLOCK_ENTRIES = 2**20
_STEP = 1e-5  # The relative step of a central difference, near the cube root of float64's epsilon.

type ValueAndGradient = tuple[np.ndarray, np.ndarray]
"""A value for each class, and its gradient of shape (classes, scores, 1 + features)."""


def intervals(
    evidence: Evidence, covariance: np.ndarray, rows: Inputs, quantile: float
) -> pd.DataFrame:
    """The event's probability in each row, with the bounds of its score's Wald interval."""
    x, to_user = rows.x, evidence.information.to_user
    has_intercept = len(to_user) > x.shape[1]
    variances = np.empty(x.shape[0])
    size = _BLOCK_ENTRIES // len(to_user)
    for start in range(0, x.shape[0], size):
        centered = x[start : start + size] @ to_user[int(has_intercept) :]
        centered += to_user[0] * has_intercept
        variances[start : start + size] = np.einsum("ij,ij->i", centered @ covariance, centered)
    margins = quantile * np.sqrt(np.maximum(variances, 0.0))
    scores = _Averages(evidence, rows, np.ones(x.shape[0])).scores(x)
    bounds = evidence.link.probabilities(scores + margins[:, None] * [0, -1, 1])[0]
    index = None if rows.table is None else rows.table.index
    return pd.DataFrame(rows.aligned(bounds), index, ["probability", "ci_low", "ci_high"])


def marginal_effects(
    evidence: Evidence,
    covariance: np.ndarray,
    rows: Inputs,
    weights: np.ndarray,
    variables: list[Variable],
    coding: Any,
    quantile: float,
) -> pd.DataFrame:
    """The table that `LogisticRegression.marginal_effects` describes."""
    averages, to_user = _Averages(evidence, rows, weights), evidence.information.to_user
    names = [name for variable in variables for name in variable.names]
    effects, std_err = np.empty((2, averages.num_reported, len(names)))
    estimates = (e for variable in variables for e in _estimates(averages, variable, rows, coding))
    for i, (effect, gradient) in enumerate(estimates):
        centered = (gradient[..., -len(to_user) :] @ to_user).reshape(len(effect), -1)
        effects[:, i] = effect
        std_err[:, i] = np.sqrt(np.sum(centered @ covariance * centered, 1))
    columns = {"effect": effects.ravel(), "std_err": std_err.ravel()}
    columns |= wald(effects.ravel(), std_err.ravel(), quantile)
    del columns["z"]
    is_binary = len(evidence.classes) == 2
    return pd.DataFrame(columns, names if is_binary else by_class_index(evidence.classes, names))


class _Averages:
    """Weighted means over the rows, of the event's probability or of every class's."""

    def __init__(self, evidence: Evidence, rows: Inputs, weights: np.ndarray) -> None:
        self._link, self._shares = evidence.link, weights / weights.sum()
        self.num_reported = 1 if len(evidence.classes) == 2 else len(evidence.classes)
        has_intercept = len(evidence.terms) > rows.x.shape[1]
        self.kernel = evidence.coefficients[:, int(has_intercept) :].T
        self._base = evidence.coefficients[:, 0] * has_intercept
        if rows.offset is not None:
            self._base = self._base + rows.offset[:, None]

    def scores(self, x: Any) -> np.ndarray:
        return x @ self.kernel + self._base

    def probability(self, x: Any, scores: np.ndarray) -> ValueAndGradient:
        """The mean probability."""
        probabilities, jacobians = self._response(scores)
        return self._shares @ probabilities, self._by_coefficients(jacobians, x)

    def slope(self, x: Any, scores: np.ndarray, change: Any) -> ValueAndGradient:
        """The probability's mean derivative along `change`, which is one row or one for each."""
        probabilities, jacobians = self._response(scores)
        rates = np.broadcast_to(change @ self.kernel, scores.shape)
        slopes = np.einsum("ncs,ns->nc", jacobians, rates)
        if self.num_reported == 1:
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

    def _response(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and their derivatives by the scores: (rows, classes, scores)."""
        if self.num_reported == 1:
            value, gradient, _ = self._link.terms(np.ones(1), np.zeros(1), scores, 1)
            return np.exp(-value), (-gradient * np.exp(-value))[..., None]
        p = families.Softmax(self.num_reported, 0).probabilities(scores)
        return p, p[..., None] * (np.eye(self.num_reported)[:, 1:] - p[:, None, 1:])

    def _by_coefficients(self, by_score: np.ndarray, x: Any) -> np.ndarray:
        """Turns each row's derivatives by its scores into the mean's gradient by the coefficients.

        This is the chain rule, since a score is linear in the coefficients.
        """
        weighted = by_score.reshape(len(by_score), -1) * self._shares[:, None]
        gradient = np.column_stack([weighted.sum(0), (x.T @ weighted).T])
        return gradient.reshape(*by_score.shape[1:], -1)


def _estimates(
    averages: _Averages, variable: Variable, rows: Inputs, coding: Any
) -> Iterator[ValueAndGradient]:
    """The effects of one variable."""
    x, features = rows.x, list(variable.features)
    scores = averages.scores(x)
    if variable.kind == "slope":
        yield averages.slope(x, scores, 1.0 * (np.arange(x.shape[1]) == features[0]))
    elif variable.kind == "dummies":
        scores = scores - x[:, features] @ averages.kernel[features]

        def at_level(feature: int | None) -> ValueAndGradient:
            added = 0.0 if feature is None else averages.kernel[feature]
            value, gradient = averages.probability(x, scores + added)
            gradient[..., np.add(features, 1)] = 0.0
            if feature is not None:  # This feature is now 1 in every row, like the intercept.
                gradient[..., feature + 1] = gradient[..., 0]
            return value, gradient

        yield from _differences(map(at_level, [None, *features] if features else []))
    elif variable.kind == "levels":
        matrices = (_recoded(rows, coding, variable, level) for level in variable.values)
        yield from _differences(averages.probability(m, averages.scores(m)) for m in matrices)
    elif variable.kind == "number":
        yield averages.slope(x, scores, _derivative(rows, coding, variable))
    else:
        raise _no_effect(variable)


def _differences(estimates: Iterator[ValueAndGradient]) -> Iterator[ValueAndGradient]:
    reference = next(estimates, None)
    for value, gradient in estimates:
        assert reference is not None
        yield value - reference[0], gradient - reference[1]


def _recoded(rows: Inputs, coding: Any, variable: Variable, values: Any) -> Any:
    """The features with one column replaced by these numbers, or by this level in every row."""
    count = rows.x.shape[0]
    columns = {column.name: column.take(rows.rows) for column in rows.columns}
    own = columns[variable.column]
    if own.has_levels and variable.kind == "levels":
        levels = pd.Categorical(own.values).categories.union([values], sort=False)
        is_ordered = getattr(own.values, "ordered", False)
        codes = np.full(count, levels.get_loc(values))
        new = Column(own.name, "category", pd.Categorical.from_codes(codes, levels, is_ordered))
    else:
        new = Column(own.name, "number", np.broadcast_to(values, count).copy())
    return coding.matrix([new if n == own.name else columns[n] for n in coding.columns], count)


def _derivative(rows: Inputs, coding: Any, variable: Variable) -> Any:
    """The derivative of each row's features by a column, by central differences."""
    column = next(column for column in rows.columns if column.name == variable.column)
    values, (low, high) = column.take(rows.rows).numbers().astype(np.float64), variable.values
    spread = high - low or 1.0

    def difference(step: np.ndarray) -> Any:
        # A spline isn't defined beyond the training range, so a step stops at its ends.
        above = np.where(values <= high, np.minimum(values + step, high), values + step)
        below = np.where(values >= low, np.maximum(values - step, low), values - step)
        change = _recoded(rows, coding, variable, above) - _recoded(rows, coding, variable, below)
        return sparse.diags(1 / (above - below)) @ change

    step = _STEP * np.clip(np.abs(values), 1e-4 * spread, 0.1 * spread)
    derivative, coarser = difference(step), difference(2 * step)
    sizes, errors = (np.ravel(abs(m).sum(0)) for m in (derivative, derivative - coarser))
    if not (errors <= 1e-2 * sizes).all():
        raise _no_effect(variable)
    return derivative


def _no_effect(variable: Variable) -> ValueError:
    return ValueError(
        f"`marginal_effects` can't vary {variable.names[0]!r}: the formula cuts it into steps or "
        "levels and also uses it in another term. Make that cut a column of its own, and fit again."
    )
