"""Combinations of features that are constant, which leave an unpenalised optimum undetermined."""

import numpy as np

from tflogreg.solvers.blocks import symmetric
from tflogreg.solvers.design import Design

MAX_WIDTH = 2048
"""Beyond this width a fit returns any of the equal optima, to save an eigendecomposition."""


def _spectrum(design: Design, gram: np.ndarray) -> tuple[np.ndarray, ...]:
    """The eigenvalues and vectors of the features' correlations, and their means and spreads."""
    d = design.num_features
    means = gram[-1, :d] / gram[-1, -1] if design.centered else np.zeros(d)
    covariance = gram[:d, :d] - gram[-1, -1] * np.outer(means, means)
    spreads = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
    spreads[spreads == 0] = 1.0
    values, vectors = np.linalg.eigh(covariance / spreads / spreads[:, None])
    return values / values.max(initial=1.0), vectors, means, spreads


class NullSpace:
    """The changes to the kernel that the bias can cancel, or that change no score anyway."""

    def __init__(self, design: Design) -> None:
        self._design = design
        # Features that are clearly independent in a sample are independent.
        sample = symmetric(design.sampled_gram).astype(np.float64)
        values, vectors, self._means, self._spreads = _spectrum(design, sample)
        is_whole = design.sample_size == design.num_rows and design.gram_dtype == np.float64
        if not is_whole and values.min(initial=1.0) < 1e3 * np.finfo(design.gram_dtype).eps:
            values, vectors, self._means, self._spreads = _spectrum(design, design.gram(np.float64))
        self._basis = vectors[:, values < 1e-13]

    @property
    def features(self) -> tuple[int, ...]:
        """The features that take part."""
        return tuple(np.flatnonzero(np.square(self._basis).sum(1) > 1e-10).tolist())

    def remove_from(self, theta: np.ndarray) -> np.ndarray:
        """The same scores from the smallest weights, as measured on standardised features."""
        d = self._design.num_features
        excess = (theta[:, :d] * self._spreads) @ self._basis @ self._basis.T / self._spreads
        theta = theta.copy()
        theta[:, :d] -= excess
        theta[:, d:] += (excess @ self._means)[:, None]
        return theta
