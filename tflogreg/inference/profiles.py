"""Profile likelihoods, which give intervals and tests that don't assume a parabola.

Near separation the likelihood is far from a parabola, so Wald intervals mislead (Heinze and
Schemper, "A solution to the problem of separation in logistic regression", Statistics in Medicine,
2002). A profile is traced as a curve, so Firth's fit can store it and answer for any confidence.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

MAX_CONFIDENCE = 0.9999
"""Firth's fit stores profiles that reach far enough for intervals up to this level."""

USUAL_LEVELS = (0.8, 0.9, 0.95, 0.99)
"""A stored profile has nodes at the ends of these intervals, wherever it may have a corner."""

_NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
class Profile:
    """One coefficient's profile, stored as a curve so that it needs no training rows.

    The deviance at a value is twice the log-likelihood that is lost by fixing the
    coefficient there and fitting the others again.

    Attributes:
        nodes: Rows of a value, its deviance and the deviance's slope, in rising order of value.
        statistic: The deviance at 0, which tests the coefficient, or NaN if it wasn't asked for.
        rough: The values next to which the curve may have a corner, so only two nodes are joined.
    """

    nodes: np.ndarray
    statistic: float
    rough: tuple[float, ...] = ()

    def is_exact_at(self, confidence: float) -> bool:
        """Whether a profile that Firth's fit stored has all the digits at this level."""
        return confidence in USUAL_LEVELS or (not self.rough and confidence <= MAX_CONFIDENCE)

    def mirrored(self) -> Profile:
        """The profile of the negated coefficient."""
        return Profile(
            self.nodes[::-1] * [-1, 1, -1], self.statistic, tuple(-v for v in self.rough)
        )

    def interval(self, confidence: float) -> tuple[float, float]:
        """The furthest values on each side whose deviance is within the chi-squared quantile."""
        values, deviances, _ = self.nodes.T
        limit = special.chdtri(1, 1 - confidence)
        inside = np.flatnonzero(deviances <= limit)

        def crossing(left: int) -> float:
            is_rough = values[left] in self.rough or values[left + 1] in self.rough
            nodes, gap = (self.nodes[left : left + 2], 0) if is_rough else (self.nodes, left)

            def excess(value: float) -> float:
                return interpolate(nodes, gap, value) - limit

            width = values[left + 1] - values[left]
            return optimize.brentq(excess, values[left], values[left + 1], xtol=1e-12 * width)

        return crossing(inside[0] - 1), crossing(inside[-1])


def interpolate(nodes: np.ndarray, left: int, value: float) -> float:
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
