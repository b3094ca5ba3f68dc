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
# With more rows, the exact Hessian costs more than the steps that it saves.
_MAX_NEWTON_ROWS = 200
_LEAST_CURVATURE = 1e-14  # As a share of the largest, a smaller eigenvalue is rounding error.
_FAR = 1.0  # After a step that gains this much log-likelihood, the curvature has changed.
_AT_LIMIT = 0.5 * _MAX_CONDITION  # A search that stays beyond this is only creeping to the limit.
_NOISE = 1e-13  # The relative rounding error of a sum over the rows.
_UNSEEN_GAIN = 500  # A gain under this many rounding errors may be missed by the line search.


class LikelihoodPoint(NamedTuple):
    """The penalised log-likelihood at `theta`, with what a step from there needs."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    condition: float
    """The condition number of the weighted rows."""
    variances: np.ndarray
    whitened: np.ndarray
    """Orthonormal columns that span the weighted rows."""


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
        scores = self.x @ theta + self._offset
        loss, slopes, variances = families.Logit().terms(self._successes, self._failures, scores)
        whitened, diagonal, condition = _orthonormalize(self.x * np.sqrt(variances)[:, None])
        value, gradient = -math.inf, theta * math.nan
        if condition < _MAX_CONDITION:
            leverages = np.einsum("ij,ij->i", whitened, whitened)
            value = np.log(diagonal).sum() - loss.sum()
            gradient = -(slopes + 0.5 * leverages * np.tanh(0.5 * scores)) @ self.x
        return LikelihoodPoint(theta, value, gradient, condition, variances, whitened)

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
        """An estimate of the negated Hessian, which counts each row's leverage as extra trials."""
        leverages = np.einsum("ij,ij->i", point.whitened, point.whitened)
        scaled = self.x * np.sqrt(point.variances * (1 + leverages / self._totals))[:, None]
        return scaled.T @ scaled

    def exact_curvature(self, point: LikelihoodPoint) -> np.ndarray:
        """The negated Hessian, which has a term for each pair of rows."""
        hat = point.whitened @ point.whitened.T
        skews = np.tanh(0.5 * (self.x @ point.theta + self._offset))
        own, skewed = point.variances + hat.diagonal() * (1 - 3 * skews**2) / 4, self.x.T * skews
        return self.x.T * own @ self.x + 0.5 * skewed @ np.square(hat) @ skewed.T


class _Negated(NamedTuple):
    """The likelihood as an objective to minimise. Each point keeps its `LikelihoodPoint`."""

    likelihood: Likelihood
    has_l1: bool = False
    is_convex: bool = False

    def at(self, theta: np.ndarray) -> Point:
        point = self.likelihood.at(theta[0])
        return Point(theta, -point.value, -point.gradient[None], point)


class _Climb(Descent):
    """Newton's method for few rows, and otherwise L-BFGS on an estimate of the Hessian."""

    def __init__(
        self, likelihood: Likelihood, start: np.ndarray, free: np.ndarray, tol: float
    ) -> None:
        objective = _Negated(likelihood)
        super().__init__(objective, objective.at(start[None]), tol)
        self._likelihood, self._free = likelihood, free
        self._last_gain = math.inf

    @property
    def noise(self) -> float:
        return _NOISE * (self.point.value + self.point.hessians.condition)

    def propose(self) -> Step:
        likelihood, point = self._likelihood, self.point.hessians
        has_few_rows = len(likelihood.x) <= _MAX_NEWTON_ROWS
        if has_few_rows or self._last_gain > _FAR:
            curvature = likelihood.exact_curvature if has_few_rows else likelihood.curvature
            self._inverse = _positive_inverse(curvature(point), self._free)
            self.history.clear()
        return self.corrected(-self.point.gradient @ self._inverse)

    def search(self, step: Step) -> line_search.Move | None:
        # Where the information is nearly singular, a full step is far too long.
        x = self._likelihood.x
        longest = _LONGEST_STEP + np.abs(x @ self.point.theta.T).max()
        overshoot = max(np.abs(x @ step.change.T).max() / longest, 1.0)
        move = super().search(step._replace(change=step.change / overshoot))
        if not move or min(p.hessians.condition for p in (self.point, move.point)) > _AT_LIMIT:
            return None
        self._last_gain = self.point.value - move.point.value
        return move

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
