"""Firth's penalised logistic regression.

The penalty is half the log-determinant of the information (Firth, "Bias reduction of maximum
likelihood estimates", Biometrika, 1993). It keeps the estimates finite under separation.
"""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from tflogreg import families

_MAX_STEPS = 500
_LONGEST_STEP = 5.0  # A step may change a score by this much plus the size of the largest score.
# The information matrix, which is inverted, has the square of this condition number.
_MAX_CONDITION = 1e7
_TOLERANCE = 1e-20  # The predicted gain in log-likelihood at which a search ends.


class LikelihoodPoint(NamedTuple):
    """The penalised log-likelihood at `theta`, with what a step from there needs."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    curvatures: np.ndarray
    """Row weights whose Gram matrix bounds the negated Hessian from above."""
    rounding_error: float
    """A bound on the rounding error of the value."""


class Maximum(NamedTuple):
    """Where a search ended."""

    point: LikelihoodPoint
    steps: int
    converged: bool


class Likelihood:
    """The penalised log-likelihood of weighted successes and failures, for a full-rank design.

    The parameters `theta` are those of orthonormal columns. `to_design @ theta` gives the design's.
    """

    def __init__(
        self, x: np.ndarray, successes: np.ndarray, failures: np.ndarray, offset: np.ndarray
    ) -> None:
        self._successes, self._failures, self._offset = successes, failures, offset
        self._totals = successes + failures
        triangle: Any = np.linalg.qr(x * np.sqrt(self._totals)[:, None], mode="r")
        self.to_design = np.linalg.inv(triangle)
        self._x = x @ self.to_design
        # The start cancels as much of the offset as it can, so that the first scores are near 0.
        self.start = -self.project(offset)
        self.log_determinant = float(np.log(np.abs(triangle.diagonal())).sum())

    def project(self, scores: np.ndarray) -> np.ndarray:
        """The parameters that come closest to giving these scores."""
        return (self._totals * scores) @ self._x

    def at(self, theta: np.ndarray) -> LikelihoodPoint:
        """The value and gradient. The value is -inf where the information rounds to singular."""
        x, scores = self._x, self._x @ theta + self._offset
        terms = families.Logit().terms(self._successes, self._failures, scores)
        scaled = x * np.sqrt(terms.curvature)[:, None]
        whitened, diagonal, condition = _orthonormalize(scaled)
        if not condition < _MAX_CONDITION:
            return LikelihoodPoint(theta, -math.inf, theta, scores, 0.0)
        leverages = np.einsum("ij,ij->i", whitened, whitened)
        value = np.log(diagonal).sum() - terms.value.sum()
        gradient = -(terms.gradient + 0.5 * leverages * np.tanh(0.5 * scores)) @ x
        curvatures = terms.curvature * (1 + leverages / self._totals)
        return LikelihoodPoint(theta, value, gradient, curvatures, 1e-13 * (abs(value) + condition))

    def maximize(
        self,
        start: np.ndarray,
        free: np.ndarray | None = None,
        tolerance: float = _TOLERANCE,
        max_steps: int | None = None,
    ) -> Maximum:
        """BFGS from `start`, along the orthonormal columns of `free` or in every direction.

        The exact Hessian would cost as many passes as there are coefficients. The first estimate,
        which counts each row's leverage as extra trials, is exact for a saturated model.
        """
        point = self.at(start)
        if point.value == -math.inf:
            return Maximum(point, 0, False)
        free = np.eye(len(start)) if free is None else free
        inverse = np.linalg.inv(free.T @ self.curvature(point) @ free)
        for steps in range(max_steps or _MAX_STEPS):
            step = free @ (inverse @ (point.gradient @ free))
            gain = point.gradient @ step
            if gain < tolerance * (1 + abs(point.value)):
                return Maximum(point, steps, True)
            # Where the information is nearly singular a full step is far too long, so it is
            # shortened.
            overshoot = np.abs(self._x @ step).max() / (
                _LONGEST_STEP + np.abs(self._x @ point.theta).max()
            )
            step, gain = step / max(overshoot, 1.0), gain / max(overshoot, 1.0)
            for halvings in range(40):
                trial = self.at(point.theta + step * 0.5**halvings)
                if trial.value >= point.value + 1e-4 * gain * 0.5**halvings - point.rounding_error:
                    break
            else:
                return Maximum(point, steps, gain < 1e3 * point.rounding_error)
            inverse = _updated(
                inverse,
                (trial.theta - point.theta) @ free,
                (point.gradient - trial.gradient) @ free,
            )
            point = trial
        return Maximum(point, max_steps or _MAX_STEPS, False)

    def curvature(self, point: LikelihoodPoint) -> np.ndarray:
        """An upper bound on the negated Hessian."""
        scaled = self._x * np.sqrt(point.curvatures)[:, None]
        return scaled.T @ scaled


def _orthonormalize(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Q and the diagonal of R in `x = QR`, with an estimate of the condition number."""
    with contextlib.suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(x.T @ x)
        inverse = np.linalg.inv(factor)
        condition = np.abs(factor).max() * np.abs(inverse).max()
        if condition < 30:  # This way is several times faster, but squares the condition number.
            return x @ inverse.T, factor.diagonal(), condition**2
    q, r = np.linalg.qr(x)
    diagonal = np.abs(r.diagonal())
    return q, diagonal, np.abs(r).max() / diagonal.min() if diagonal.min() > 1e-150 else math.inf


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update of an inverse Hessian.

    Where the function isn't concave the update is undefined, so the estimate is doubled, which
    lengthens the next step.
    """
    curvature, image = step @ change, inverse @ change
    if curvature <= 0:
        return 2 * inverse
    outer = np.outer(step, 0.5 * (1 + change @ image / curvature) * step - image) / curvature
    return inverse + outer + outer.T
