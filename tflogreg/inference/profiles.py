"""Profiles of Firth's penalised likelihood, which give intervals and tests.

Under separation the likelihood is far from a parabola, so Wald intervals mislead (Heinze and
Schemper, "A solution to the problem of separation in logistic regression", Statistics in Medicine,
2002). A fit keeps no rows, so each profile is traced once and interpolated for any confidence.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from tflogreg.solvers.firth import Likelihood, LikelihoodPoint

MAX_CONFIDENCE = 0.9999
"""Profiles are traced far enough for intervals up to this level."""

_MAX_STEPS = 200
_PROFILE_TOLERANCE = 1e-14
# A gap is no longer halved once interpolation predicts its midpoint to this share of a standard
# error. Adding that midpoint then makes the interpolation about a hundred times more accurate.
_INTERPOLATION_ERROR = 1e-5
_MAX_HALVINGS = 8
_NEIGHBOURS = 4
_JUMP = 1e-3  # A larger error in a predicted deviance suggests another local maximum.
_FURTHEST = special.chdtri(1, 1 - MAX_CONFIDENCE)


@dataclass(frozen=True, eq=False)
class Profile:
    """One coefficient's profile, stored as a curve so that it needs no training rows.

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
    """A profile couldn't be traced. `better` is a point above the maximum, if one was found."""

    def __init__(self, better: np.ndarray | None = None) -> None:
        self.better = better


def trace(
    likelihood: Likelihood, best: LikelihoodPoint, to_user: np.ndarray
) -> tuple[Profile, ...]:
    """The profile of each of the coefficients `to_user @ theta`, around the maximum `best`."""
    traced = []
    for combination, axis in zip(to_user, np.linalg.inv(to_user).T, strict=True):
        tracer = _Tracer(likelihood, best, combination, axis)
        tracer.walk(-1)
        tracer.walk(1)
        tracer.refine()
        traced.append(Profile(tracer.table(), max(tracer.deviance(0.0), 0.0)))
    return tuple(traced)


class _Tracer:
    """Fits the other coefficients at chosen values of one, and remembers the results."""

    def __init__(
        self,
        likelihood: Likelihood,
        best: LikelihoodPoint,
        combination: np.ndarray,
        axis: np.ndarray,
    ) -> None:
        self._likelihood, self._best, self._combination = likelihood, best, combination
        self._axis, self._free = axis, linalg.null_space(combination[None])
        solved = np.linalg.solve(likelihood.curvature(best), combination)
        self._direction = solved / (combination @ solved)
        self._error = math.sqrt(combination @ solved)
        self._estimate = float(combination @ best.theta)
        self._points = {self._estimate: best}

    def table(self) -> np.ndarray:
        """The nodes of a `Profile`."""
        return np.array([self._node(value) for value in sorted(self._points)])

    def walk(self, side: int) -> None:
        """Steps away from the estimate until the deviance exceeds that of `MAX_CONFIDENCE`."""
        value, step = self._estimate, 2.1 * self._error
        for _ in range(_MAX_STEPS):
            self._search(value + side * step)
            if value + side * step not in self._points:  # The information was singular there.
                step /= 2
                continue
            value += side * step
            deviance = self._node(value)[1]
            if deviance > _FURTHEST:
                return
            step *= 1.5 if deviance < _FURTHEST / 2 else 1.0
        raise ProfileError()

    def deviance(self, value: float) -> float:
        """The deviance at any value."""
        self._search(value)
        return self._node(value)[1]

    def _search(self, value: float) -> None:
        """Fits at a new value, from several starts if the profile is far from a parabola.

        In that case the likelihood may have several local maxima.
        """
        nearest = self._points[min(self._points, key=lambda known: abs(known - value))].theta
        self._visit(value, nearest)
        parabola = ((value - self._estimate) / self._error) ** 2
        if value not in self._points or abs(self._node(value)[1] - parabola) > 0.2 * parabola:
            # The second direction changes the scores least, and the third only this coefficient.
            least = self._combination / np.square(self._combination).sum()
            for start in (self._best.theta, self._likelihood.start):
                for direction in (self._direction, least, self._axis):
                    self._visit(value, start, direction)

    def refine(self) -> None:
        """Halves each gap between the values until interpolation predicts its middle."""
        gaps = list(itertools.pairwise(sorted(self._points)))
        for _ in range(_MAX_HALVINGS):
            table, rough = self.table(), set()
            for left, right in gaps:
                middle, ends = 0.5 * (left + right), (self._points[left], self._points[right])
                predicted = _interpolate(table, int(np.searchsorted(table[:, 0], left)), middle)
                self._visit(middle, 0.5 * (ends[0].theta + ends[1].theta))
                if middle not in self._points or abs(self._node(middle)[1] - predicted) > _JUMP:
                    for end in ends:  # The two may lie on different local maxima.
                        self._visit(middle, end.theta)
                    rough |= self._refit_neighbours(middle, -1) | self._refit_neighbours(middle, 1)
                _, deviance, slope = self._node(middle)
                allowed = _INTERPOLATION_ERROR * max(abs(slope) * self._error, 0.1)
                if abs(predicted - deviance) > allowed:
                    rough.add(middle)
            gaps = [
                gap
                for gap in itertools.pairwise(sorted(self._points))
                if rough.intersection(gap) and min(self._node(end)[1] for end in gap) <= _FURTHEST
            ]

    def _refit_neighbours(self, value: float, side: int) -> set[float]:
        """Refits the neighbours on one side from the fit at `value`, until one doesn't improve.

        It returns the values whose fits improved.
        """
        improved = set()
        for other in sorted(self._points, reverse=side < 0):
            if value in self._points and side * (other - value) > 0:
                before = self._points[other].value
                self._visit(other, self._points[value].theta)
                if self._points[other].value < before + 1e-7:
                    break
                improved.add(value := other)
        return improved

    def _visit(self, value: float, start: np.ndarray, direction: np.ndarray | None = None) -> None:
        """Maximises from `start`, moved along `direction` to the value, and keeps the best."""
        direction = self._direction if direction is None else direction
        start = start + direction * (value - self._combination @ start)
        found = self._likelihood.maximize(start, self._free, _PROFILE_TOLERANCE)
        if found.point.value > self._best.value + 1e-6:
            raise ProfileError(found.point.theta)
        known = self._points.get(value)
        if found.converged and (known is None or found.point.value > known.value):
            self._points[value] = found.point

    def _node(self, value: float) -> tuple[float, float, float]:
        if value not in self._points:
            raise ProfileError()
        point = self._points[value]
        return value, 2 * (self._best.value - point.value), -2 * point.gradient @ self._direction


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
