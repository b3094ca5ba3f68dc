"""The residuals of rows with two classes, each for one trial and exact in the tails."""

import numpy as np
from scipy import special

from tflogreg import families


class Residuals:
    """How far each row's share of successes is from the probability that its score gives."""

    def __init__(self, link: families.Link, shares: np.ndarray, scores: np.ndarray) -> None:
        one, zero = np.ones(1), np.zeros(1)
        self._shares = np.array([shares, 1 - shares])
        # These are the loss of a success and of a failure, and their derivatives by the score.
        sides = link.terms(one, zero, scores, 1), link.terms(zero, one, scores, 1)
        self._losses = np.array([side[0] for side in sides])
        self._gradients = np.array([side[1] for side in sides])

    @property
    def probability(self) -> np.ndarray:
        """The probability of a success."""
        return np.exp(-self._losses[0])

    @property
    def pearson(self) -> np.ndarray:
        """`(share - p) / sqrt(p·(1 - p))`."""
        with np.errstate(over="ignore"):
            success, failure = self._weighted(np.exp((self._losses - self._losses[::-1]) / 2))
        return success - failure

    @property
    def deviance(self) -> np.ndarray:
        """The signed root of twice the loss in excess of a perfect fit's."""
        excess = self._weighted(self._losses) + special.xlogy(self._shares, self._shares)
        return np.sign(self.pearson) * np.sqrt(np.maximum(2 * excess.sum(0), 0.0))

    @property
    def information(self) -> np.ndarray:
        """The expected curvature of the loss, which is 0 where an outcome is certain."""
        return -np.where(self._gradients.all(0), self._gradients, 0.0).prod(0)

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        """Each side's value times its share. A side without rows may have an infinite value."""
        return self._shares * np.where(self._shares > 0, values, 0.0)
