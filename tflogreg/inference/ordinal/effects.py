"""Average effects on the probabilities of ordered classes."""

from typing import Any

import numpy as np

from tflogreg import families
from tflogreg.inference import effects
from tflogreg.inference.effects import ValueAndGradient
from tflogreg.inference.evidence import Evidence


class Averages(effects.Averages):
    """A class's probability is the difference of two cumulative ones, and so is each derivative."""

    def __init__(
        self, evidence: Evidence, x: Any, offset: np.ndarray | None, weights: np.ndarray
    ) -> None:
        super().__init__(evidence, x, offset, weights)
        self._family = families.Ordinal(evidence.link, len(evidence.classes))
        self._rises = np.append(0.0, evidence.coefficients[0, x.shape[1] + 1 :].cumsum())

    def slope(self, change: Any) -> ValueAndGradient:
        densities, bends = self._densities(self.scores)
        rates = np.broadcast_to(change @ self._kernel, self.scores.shape)
        gradient = self._gradient(-bends * rates, self._x)
        jacobians, weights = -self._by_class(densities), slice(1, self._x.shape[1] + 1)
        if change.ndim == 1:
            gradient[:, 0, weights] += np.outer(self._shares @ jacobians, change)
        else:
            gradient[..., weights] += self._by_coefficients(jacobians[..., None], change)[..., 1:]
        return self._shares @ (jacobians * rates), gradient

    def _probability(self, x: Any, scores: np.ndarray) -> ValueAndGradient:
        probabilities = self._family.probabilities(self._family.scores(scores[:, 0], self._rises))
        gradient = self._gradient(self._densities(scores)[0], x)
        return (self._shares @ probabilities)[-self._num_reported :], gradient

    def _densities(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The link's density at each threshold, and that density's slope."""
        value, gradient, curvature = self._link.terms(np.ones(1), np.zeros(1), self._rises - scores)
        below = np.exp(-value)
        return -gradient * below, (gradient**2 - curvature) * below

    def _by_class(self, cumulative: np.ndarray) -> np.ndarray:
        return np.diff(cumulative, prepend=0.0, append=0.0)[:, -self._num_reported :]

    def _gradient(self, by_threshold: np.ndarray, x: Any) -> np.ndarray:
        """That of each class's mean, from each cumulative value's slope by its own threshold."""
        by_location = self._by_coefficients(-self._by_class(by_threshold)[..., None], x)
        moved = np.triu(np.tile(self._shares @ by_threshold, (len(self._rises), 1)))[1:]
        return np.concatenate([by_location, self._by_class(moved).T[:, None]], -1)
