"""Firth's penalised logistic regression.

The penalty is half the log-determinant of the information (Firth, "Bias reduction of maximum
likelihood estimates", Biometrika, 1993). It keeps the estimates finite under separation.
"""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from tflogreg import families
from tflogreg.solvers.methods import line_search
from tflogreg.solvers.methods.descent import Descent, Ending, Step, StepCounter
from tflogreg.solvers.objective import Point

_MAX_STEPS = 500
_LONGEST_STEP = 5.0  # A step may change a score by this much plus the size of the largest score.
# The information matrix, which is inverted, has the square of this condition number.
_MAX_CONDITION = 1e7
_TOLERANCE = 1e-20  # The relative gap at which a search ends, which leaves ten digits.
# The exact Hessian has a term for each pair of rows. With more rows it costs more than the steps
# that it saves, and the penalty's share of the curvature is smaller.
_MAX_NEWTON_ROWS = 200
_LEAST_CURVATURE = 1e-14  # As a share of the largest, a smaller eigenvalue is rounding error.
_NOISE = 1e-13  # The relative rounding error of a sum over the rows.
_UNSEEN_GAIN = 500  # A gain under this many rounding errors may be missed by the line search.


class LikelihoodPoint(NamedTuple):
    """The penalised log-likelihood at `theta`, with what a step from there needs."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    curvatures: np.ndarray
    """Row weights whose Gram matrix bounds the negated Hessian from above."""
    rounding_error: float
    """A bound on the rounding error of the value."""
    pairs: np.ndarray | None = None
    """For few rows, the negated Hessian by their scores."""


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
        self.x = x @ self.to_design
        # The start cancels as much of the offset as it can, so that the first scores are near 0.
        self.start = -self.project(offset)
        self.log_determinant = float(np.log(np.abs(triangle.diagonal())).sum())

    def project(self, scores: np.ndarray) -> np.ndarray:
        """The parameters that come closest to giving these scores."""
        return (self._totals * scores) @ self.x

    def at(self, theta: np.ndarray) -> LikelihoodPoint:
        """The value and gradient. The value is -inf where the information rounds to singular."""
        x, scores = self.x, self.x @ theta + self._offset
        terms = families.Logit().terms(self._successes, self._failures, scores)
        scaled = x * np.sqrt(terms.curvature)[:, None]
        whitened, diagonal, condition = _orthonormalize(scaled)
        if not condition < _MAX_CONDITION:
            return LikelihoodPoint(theta, -math.inf, theta * math.nan, scores, 0.0)
        leverages, skews = np.einsum("ij,ij->i", whitened, whitened), np.tanh(0.5 * scores)
        value = np.log(diagonal).sum() - terms.value.sum()
        gradient = -(terms.gradient + 0.5 * leverages * skews) @ x
        curvatures = terms.curvature * (1 + leverages / self._totals)
        error, pairs = _NOISE * (abs(value) + condition), None
        if len(x) <= _MAX_NEWTON_ROWS:
            pairs = 0.5 * np.square(whitened @ whitened.T) * skews * skews[:, None]
            pairs.flat[:: len(x) + 1] += terms.curvature + leverages * (1 - 3 * skews**2) / 4
        return LikelihoodPoint(theta, value, gradient, curvatures, error, pairs)

    def maximize(
        self,
        start: np.ndarray,
        free: np.ndarray | None = None,
        tolerance: float = _TOLERANCE,
        max_steps: int | None = None,
    ) -> Maximum:
        """Climbs from `start`, along the orthonormal columns of `free` or in every direction."""
        steps = StepCounter(max_steps or _MAX_STEPS)
        with np.errstate(all="ignore"):  # A trial step may overflow, which the line search notices.
            climb = _Climb(self, start, np.eye(len(start)) if free is None else free, tolerance)
            converged = climb.point.value < math.inf and climb.run(steps) is Ending.OPTIMUM
        return Maximum(climb.point.hessians, steps.taken, converged)

    def curvature(self, point: LikelihoodPoint) -> np.ndarray:
        """An upper bound on the negated Hessian."""
        scaled = self.x * np.sqrt(point.curvatures)[:, None]
        return scaled.T @ scaled


class _Negated(NamedTuple):
    """The likelihood as an objective to minimise. Each point keeps its `LikelihoodPoint`."""

    likelihood: Likelihood
    has_l1: bool = False
    is_convex: bool = False

    def at(self, theta: np.ndarray) -> Point:
        point = self.likelihood.at(theta[0])
        return Point(theta, -point.value, -point.gradient[None], point)


class _Climb(Descent):
    """Newton's method for few rows, and otherwise L-BFGS from a bound on the first Hessian."""

    def __init__(
        self, likelihood: Likelihood, start: np.ndarray, free: np.ndarray, tol: float
    ) -> None:
        objective = _Negated(likelihood)
        super().__init__(objective, objective.at(start[None]), tol)
        self._likelihood, self._free = likelihood, free
        self._inverse: np.ndarray | None = None

    @property
    def noise(self) -> float:
        return self.point.hessians.rounding_error

    def propose(self) -> Step:
        point, x, free = self.point.hessians, self._likelihood.x, self._free
        if point.pairs is not None:
            self.history.clear()
            self._inverse = _positive_inverse(x.T @ point.pairs @ x, free)
        elif self._inverse is None:
            self._inverse = _positive_inverse(self._likelihood.curvature(point), free)
        return self.corrected(-self.point.gradient @ self._inverse)

    def search(self, step: Step) -> line_search.Move | None:
        # Where the information is nearly singular, a full step is far too long.
        x = self._likelihood.x
        longest = _LONGEST_STEP + np.abs(x @ self.point.theta.T).max()
        overshoot = max(np.abs(x @ step.change.T).max() / longest, 1.0)
        return super().search(step._replace(change=step.change / overshoot))

    def is_good_enough(self, step: Step) -> bool:
        return step.decrease < _UNSEEN_GAIN * self.noise


def _positive_inverse(hessian: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The inverse within the span of `free`. A negative curvature counts as a positive one."""
    values, vectors = np.linalg.eigh(free.T @ hessian @ free)
    sizes, axes = np.abs(values), free @ vectors
    return axes / np.maximum(sizes, _LEAST_CURVATURE * sizes.max(initial=0.0)) @ axes.T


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
