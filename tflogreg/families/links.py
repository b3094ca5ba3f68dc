"""The probit and complementary log-log links.

Their tails fall like `exp(-z²/2)` and `exp(-eᶻ)`, which multiply a rounding error in the exponent
by up to a few hundred. So both are computed in float64 and rounded once, at the end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.binary import FromTerms, Link, Sides, weighted_sum
from tflogreg.families.terms import Terms

_SQRT_2PI = math.sqrt(2.0 * math.pi)
# From this score on, this many terms of Laplace's continued fraction give the Mills ratio to 1e-16.
_FRACTION_START, _FRACTION_TERMS = 7.0, 16
# The normal density, and exp(-eᶻ), are 0 in float64 beyond these scores.
_PROBIT_END, _CLOGLOG_END = 40.0, 7.0
# Below this rate eᶻ, the cloglog formulas cancel, and their series are exact in float64.
_SERIES_END = 0.1


@dataclass(frozen=True)
class Probit(FromTerms, Link):
    """The normal link: `L₊ = -log Φ(z)` and `L₋ = -log Φ(-z)`."""

    symmetric: ClassVar[bool] = True
    convex: ClassVar[bool] = True
    exports_in_float64: ClassVar[bool] = True  # Its tails would lose two digits in float32.

    @quiet
    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        return Terms(*namespace(z).in_float64(partial(_probit_terms, order), positive, negative, z))

    def probabilities(self, z: Array) -> Sides:
        xp = namespace(z)
        large, small = xp.in_float64(lambda z: [1.0 - (tail := _normal_tail(xp.abs(z))), tail], z)
        return xp.where(z >= 0.0, large, small), xp.where(z >= 0.0, small, large)


def _probit_terms(order: int, positive: Array, negative: Array, z: Array) -> Sequence[Array]:
    # The terms are those of the label that the score favours and of the other one, as functions
    # of the score's distance from 0.
    xp, is_positive = namespace(z), z >= 0.0
    likely = xp.where(is_positive, positive, negative)
    unlikely = xp.where(is_positive, negative, positive)
    terms = weighted_sum(likely, unlikely, *_probit_sides(xp.abs(z)), order)
    if order:
        terms = terms._replace(gradient=xp.where(is_positive, terms.gradient, -terms.gradient))
    return terms[: order + 1]


def _normal_tail(a: Array) -> Array:
    return 0.5 * namespace(a).erfc(a * math.sqrt(0.5))


def _probit_sides(distance: Array) -> tuple[Terms, Terms]:
    """The terms of `-log Φ(a)` and of `-log Φ(-a)`, for `a ≥ 0`."""
    xp = namespace(distance)
    a = xp.where(distance > _PROBIT_END, _PROBIT_END, distance)
    tail = _normal_tail(a)
    density = xp.exp(-xp.square(a * math.sqrt(0.5))) / _SQRT_2PI
    slope = density / (1.0 - tail)
    likely = Terms(-xp.log1p(-tail), -slope, slope * (slope + a))

    is_far = distance > _FRACTION_START
    tail = xp.where(is_far, 1.0, tail)
    hazard = density / tail
    near = Terms(-xp.log(tail), hazard, hazard * (hazard - a))
    return likely, Terms(*xp.patch(near, is_far, _probit_far_tail, distance, _FRACTION_START))


def _probit_far_tail(a: Array) -> Terms:
    """From `φ(a) / Φ(-a) = a + 1/(a + 2/(a + 3/(a + …)))`, in which nothing cancels."""
    xp = namespace(a)
    rest = xp.zeros_like(a)
    for k in range(_FRACTION_TERMS, 1, -1):
        rest = float(k) / (a + rest)
    excess = 1.0 / (a + rest)
    hazard = a + excess
    value = 0.5 * a * a + math.log(_SQRT_2PI) + xp.log(hazard)
    return Terms(value, hazard, 1.0 + excess * (excess - rest))


@dataclass(frozen=True)
class Cloglog(FromTerms, Link):
    """The complementary log-log link: `L₊ = -log(1 - exp(-eᶻ))` and `L₋ = eᶻ`."""

    threshold: ClassVar[float] = math.log(math.log(2.0))
    convex: ClassVar[bool] = True

    @quiet
    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        return Terms(
            *namespace(z).in_float64(partial(_cloglog_terms, order), positive, negative, z)
        )


def _cloglog_terms(order: int, positive: Array, negative: Array, z: Array) -> Sequence[Array]:
    xp, is_small = namespace(z), z < math.log(_SERIES_END)
    direct = _cloglog_direct(xp.where(is_small | (z > _CLOGLOG_END), _CLOGLOG_END, z))
    event = Terms(*xp.patch(direct, is_small, _cloglog_series, z, 0.0))
    rate = xp.exp(z)
    return weighted_sum(positive, negative, event, Terms(rate, rate, rate), order)[: order + 1]


def _cloglog_direct(z: Array) -> Terms:
    xp = namespace(z)
    rate = xp.exp(z)
    survival = xp.exp(-rate)
    slope = xp.exp(z - rate) / (1.0 - survival)
    return Terms(-xp.log1p(-survival), -slope, slope * (slope + rate - 1.0))


def _cloglog_series(z: Array) -> Terms:
    """From the series of `t / (eᵗ - 1)` in the rate `t = eᶻ`, and from its integral."""
    rate = namespace(z).exp(z)
    square = rate * rate
    even = square * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
    integral = square * (1 / 24 - square * (1 / 2880 - square * (1 / 181440 - square / 9676800)))
    slope = 1.0 - 0.5 * rate + even
    return Terms(0.5 * rate - integral - z, -slope, slope * (0.5 * rate + even))
