"""Firth's penalised logistic regression, and its profile likelihoods.

The penalty is half the log-determinant of the information (Firth, "Bias reduction of maximum
likelihood estimates", Biometrika, 1993). It keeps the estimates finite under separation, where
intervals should come from the profile (Heinze and Schemper, "A solution to the problem of
separation in logistic regression", Statistics in Medicine, 2002).
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from tflogreg import families

MAX_CONFIDENCE = 0.9999
"""Profiles are traced far enough for intervals up to this level."""

_MAX_STEPS = 500
_TOLERANCE = 1e-20  # The predicted gain in log-likelihood at which a search ends.
_PROFILE_TOLERANCE = 1e-14
# A point of a profile that its neighbours predict to this share of a standard error needs no
# others near it. With that point added, the interpolation is about a hundred times better still.
_INTERPOLATION_ERROR = 1e-5
_MAX_HALVINGS = 8
_NEIGHBOURS = 4


class Point(NamedTuple):
    """The penalised log-likelihood at `theta`, with what a step from there needs."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    curvatures: np.ndarray
    """Row weights whose Gram matrix bounds the negated Hessian from above."""


class Maximum(NamedTuple):
    """Where a search ended."""

    point: Point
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
        triangle = np.linalg.qr(x * np.sqrt(self._totals)[:, None], mode="r")
        self.to_design = linalg.solve_triangular(triangle, np.eye(len(triangle)))
        self._x = x @ self.to_design
        # Starting with the offset's projection cancelled keeps the first scores near 0.
        self.start = -self.project(offset)
        self.log_determinant = float(np.log(np.abs(triangle.diagonal())).sum())

    def project(self, scores: np.ndarray) -> np.ndarray:
        """The parameters that come closest to giving these scores."""
        return (self._totals * scores) @ self._x

    def at(self, theta: np.ndarray) -> Point:
        """The value and gradient. The value is -inf where the information rounds to singular."""
        x, scores = self._x, self._x @ theta + self._offset
        terms = families.Logit().terms(self._successes, self._failures, scores)
        scaled = x * np.sqrt(terms.curvature)[:, None]
        factor, failed = linalg.lapack.dpotrf(scaled.T @ scaled, lower=True)
        if failed or not np.isfinite(factor).all():
            return Point(theta, -math.inf, theta, scores)
        whitened = scaled @ linalg.lapack.dtrtri(factor, lower=True)[0].T
        leverages = np.einsum("ij,ij->i", whitened, whitened)
        value = np.log(factor.diagonal()).sum() - terms.value.sum()
        gradient = -(terms.gradient + 0.5 * leverages * np.tanh(0.5 * scores)) @ x
        return Point(theta, value, gradient, terms.curvature * (1 + leverages / self._totals))

    def maximize(
        self,
        starts: list[np.ndarray],
        fixed: np.ndarray | None = None,
        tolerance: float = _TOLERANCE,
        max_steps: int | None = None,
    ) -> Maximum:
        """BFGS from the first usable start, with `fixed @ theta` kept as it is there.

        The exact Hessian would cost as many passes as there are coefficients. The first estimate,
        which counts each row's leverage as extra trials, is exact for a saturated model.
        """
        points = map(self.at, starts)
        point = next((point for point in points if point.value > -math.inf), None)
        if point is None:
            return Maximum(self.at(starts[0]), 0, False)
        free = (
            np.eye(len(point.theta))
            if fixed is None or not fixed.size
            else linalg.null_space(fixed)
        )
        inverse = free @ np.linalg.solve(free.T @ self.curvature(point) @ free, free.T)
        for steps in range(max_steps or _MAX_STEPS):
            step = inverse @ point.gradient
            gain = point.gradient @ step
            noise = 1e-13 * (1 + abs(point.value))
            if gain < tolerance * (1 + abs(point.value)):
                return Maximum(point, steps, True)
            for halvings in range(60):
                trial = self.at(point.theta + step * 0.5**halvings)
                if trial.value >= point.value + 1e-4 * gain * 0.5**halvings - noise:
                    break
            else:
                return Maximum(point, steps, gain < 1e3 * noise)
            inverse = _updated(inverse, trial.theta - point.theta, point.gradient - trial.gradient)
            point = trial
        return Maximum(point, max_steps or _MAX_STEPS, False)

    def curvature(self, point: Point) -> np.ndarray:
        """An upper bound on the negated Hessian."""
        scaled = self._x * np.sqrt(point.curvatures)[:, None]
        return scaled.T @ scaled


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The BFGS update of an inverse Hessian. Where the function isn't concave, steps lengthen."""
    curvature, image = step @ change, inverse @ change
    if curvature <= 0:
        return 2 * inverse
    outer = np.outer(step, 0.5 * (1 + change @ image / curvature) * step - image) / curvature
    return inverse + outer + outer.T


@dataclass(frozen=True, eq=False)
class Profile:
    """One coefficient's profile, as a curve that outlives the rows.

    The deviance at a value is twice the penalised log-likelihood that is lost by fixing the
    coefficient there and fitting the others again.

    Attributes:
        nodes: Rows of a value, its deviance and the deviance's slope, in rising order of value.
        statistic: The deviance at 0, which tests the coefficient.
    """

    nodes: np.ndarray
    statistic: float

    def interval(self, confidence: float) -> tuple[float, float]:
        """The furthest values on each side whose deviance is within the chi-squared quantile."""
        values, deviances, _ = self.nodes.T
        limit = special.chdtri(1, 1 - confidence)
        inside = np.flatnonzero(deviances <= limit)

        def crossing(left: int) -> float:
            def excess(value: float) -> float:
                return _interpolate(self.nodes, left, value) - limit

            width = values[left + 1] - values[left]
            return optimize.brentq(excess, values[left], values[left + 1], xtol=1e-12 * width)

        return crossing(inside[0] - 1), crossing(inside[-1])


class ProfileError(ArithmeticError):
    """A profile couldn't be traced. `better` is a start that beats the maximum, if it met one."""

    def __init__(self, better: np.ndarray | None = None) -> None:
        self.better = better


def profile(likelihood: Likelihood, best: Point, combination: np.ndarray) -> Profile:
    """The profile of the coefficient `combination @ theta` around the maximum `best`."""
    solved = np.linalg.solve(likelihood.curvature(best), combination)
    variance, estimate = combination @ solved, float(combination @ best.theta)
    direction, error = solved / variance, math.sqrt(variance)
    thetas, nodes = {estimate: best.theta}, {estimate: (estimate, 0.0, 0.0)}

    def visit(value: float) -> tuple[float, float, float]:
        known = sorted(thetas, key=lambda other: abs(other - value))[:3]
        guess = sum(
            thetas[a] * math.prod((value - b) / (a - b) for b in known if b != a) for a in known
        )
        is_between = min(thetas) < value < max(thetas)
        starts = [guess] * is_between + [thetas[known[0]], best.theta, likelihood.start]
        starts = [start + direction * (value - combination @ start) for start in starts]
        found = likelihood.maximize(starts, combination[None], _PROFILE_TOLERANCE)
        deviance = 2 * (best.value - found.point.value)
        if not found.converged or deviance < -1e-6:
            raise ProfileError(found.point.theta if deviance < 0 else None)
        thetas[value] = found.point.theta
        return value, deviance, -2 * found.point.gradient @ direction

    reach = special.chdtri(1, 1 - MAX_CONFIDENCE)
    for side in (-1, 1):
        value, step = estimate, 2.1 * error
        while nodes[value][1] <= reach:
            value += side * step
            nodes[value] = visit(value)
            step *= 1.5 if nodes[value][1] < reach / 5 else 1.0
    ordered = sorted(nodes)
    gaps = list(itertools.pairwise(ordered))
    for _ in range(_MAX_HALVINGS):
        table, rough = np.array([nodes[value] for value in sorted(nodes)]), []
        for left, right in gaps:
            middle = 0.5 * (left + right)
            predicted = _interpolate(table, int(np.searchsorted(table[:, 0], left)), middle)
            _, deviance, slope = nodes[middle] = visit(middle)
            if abs(predicted - deviance) > _INTERPOLATION_ERROR * max(abs(slope) * error, 0.1):
                rough += [(left, middle), (middle, right)]
        gaps = rough
    statistic = nodes[0.0][1] if 0.0 in nodes else visit(0.0)[1]
    return Profile(np.array([nodes[value] for value in sorted(nodes)]), max(statistic, 0.0))


def _interpolate(nodes: np.ndarray, left: int, value: float) -> float:
    """The Hermite polynomial through the nodes nearest to the gap after `left`, at `value`."""
    first = max(min(left + 1 - _NEIGHBOURS // 2, len(nodes) - _NEIGHBOURS), 0)
    near = nodes[first : first + _NEIGHBOURS].tolist()
    total = 0.0
    for place, height, slope in near:
        others = [other for other, _, _ in near if other != place]
        basis = math.prod((value - other) / (place - other) for other in others)
        basis_slope = sum(1 / (place - other) for other in others)
        total += basis**2 * (height + (value - place) * (slope - 2 * basis_slope * height))
    return total
