"""The log-likelihood of a fit's rows near its maximum, for the refits of tests and profiles."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg, sparse

from tflogreg import families
from tflogreg.inference import information
from tflogreg.inference.evidence import Sample
from tflogreg.matrices import slices
from tflogreg.solvers.climbing import Points

_BLOCK_ENTRIES = 2**14  # So many scores, and what is computed from them, stay in the cache.
_BATCH_ENTRIES = 2**21
_MAX_BATCH = 64
_NOISE = 1e-13  # The relative rounding error of a sum over the rows.


class Whitened(ABC):
    """A concave `climbing.Likelihood`, whose information at the fit is the identity matrix.

    Attributes:
        to_user: The matrix that takes the parameters to each score's coefficients in turn.
        theta: The parameters of the fit's coefficients.
    """

    is_concave = is_whitened = True
    wants_newton = False
    to_user: np.ndarray
    start: np.ndarray

    def _whiten(self, centered: np.ndarray) -> np.ndarray:
        """Scales the parameters for the fit's centred coefficients, and returns the map to them."""
        factor = np.linalg.cholesky(self._hessian(centered))
        self._to_centered = linalg.lapack.dtrtri(factor, lower=True)[0].T
        self.theta = centered @ factor
        self.batch_size = min(1 + _BATCH_ENTRIES // factor.size, _MAX_BATCH)
        return factor

    @abstractmethod
    def _sums(self, centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the gradient at each row of centred coefficients."""

    @abstractmethod
    def _hessian(self, centered: np.ndarray) -> np.ndarray:
        """The information at these centred coefficients."""

    def at(self, thetas: np.ndarray, with_curvature: bool = False) -> Points:
        """Its value and derivatives at each row of `thetas`."""
        centered = thetas @ self._to_centered.T
        value, gradient = self._sums(centered)
        gradient = gradient @ self._to_centered
        value[~np.isfinite(value + gradient.sum(1))] = -np.inf
        curvature = None
        if with_curvature:
            hessians = np.array([self._hessian(own) for own in centered])
            curvature = self._to_centered.T @ hessians @ self._to_centered
        return Points(value, gradient, _NOISE * np.abs(value), curvature)

    def safe_lengths(self, thetas: np.ndarray, steps: np.ndarray) -> float:
        """The likelihood is concave, so cutting a step that is too long always works."""
        return 1.0


class Likelihood(Whitened):
    """That of two classes under any link, or of a multinomial logit."""

    def __init__(self, rows: Sample, link: families.Link, coefficients: np.ndarray) -> None:
        self._rows, self._link, self._num_scores = rows, link, len(coefficients)
        self._successes = rows.weights * rows.labels
        self._failures = rows.counts - self._successes
        self._matrix = information.Centered(rows.x, rows.intercept, rows.counts)
        self._x = self._matrix.whole()
        centered = np.linalg.solve(self._matrix.to_user, coefficients.T).T.ravel()
        factor = self._whiten(centered)
        by_score = self._to_centered.reshape(*coefficients.shape, -1)
        self.to_user = (self._matrix.to_user @ by_score).reshape(len(factor), -1)
        self.start = np.zeros(len(factor))

    def _sums(self, centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value leaves out the binomial coefficients."""
        kernels = centered.reshape(-1, self._x.shape[1])
        value, gradient = np.zeros(len(centered)), np.zeros_like(kernels)
        size = _BLOCK_ENTRIES * (16 if sparse.issparse(self._x) else 1) // len(kernels) + 64
        for own in slices(self._x.shape[0], size):
            x = self._x[own]
            losses, slopes = self._losses(own, kernels @ x.T)
            value -= losses
            gradient -= slopes @ x
        return value, gradient.reshape(centered.shape)

    def _losses(self, own: slice, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's summed loss over some rows, and its slopes by the scores, in their shape."""
        rows, count = self._rows, scores.shape[1]
        if self._num_scores == 1:
            scores = scores if rows.offset is None else scores + rows.offset[own]
            terms = self._link.terms(self._successes[own], self._failures[own], scores, 1)
            return terms.value.sum(1), terms.gradient
        by_row = scores.reshape(-1, self._num_scores, count).mT
        labels = np.tile(rows.labels[own], len(by_row))
        terms = self._softmax.terms(labels, by_row.reshape(len(labels), -1), order=1)
        slopes = terms.gradient.reshape(by_row.shape).mT.reshape(scores.shape)
        return terms.value.reshape(-1, count) @ rows.weights[own], slopes * rows.weights[own]

    @property
    def _softmax(self) -> families.Softmax:
        return families.Softmax(self._num_scores + 1, 0)

    def _hessian(self, centered: np.ndarray) -> np.ndarray:
        rows, scores = self._rows, self._x @ centered.reshape(self._num_scores, -1).T
        if self._num_scores == 1:
            scores = scores[:, 0] if rows.offset is None else scores[:, 0] + rows.offset
            curvature = self._link.terms(self._successes, self._failures, scores).curvature[:, None]
        else:
            matrices = self._softmax.terms(rows.labels, scores).curvature.matrices()
            curvature = rows.weights[:, None] * matrices[:, *np.tril_indices(self._num_scores)]
        return information.grams(self._matrix, [curvature], self._num_scores)[0]
