"""The probit and complementary log-log links.

Their tails fall like `exp(-z²/2)` and `exp(-eᶻ)`, which multiply a rounding error in the exponent
by up to a few hundred. So both are computed in float64 and rounded once, at the end.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tflogreg.families.binary import BinaryLoss, Pair

_LOG_SQRT_2PI = 0.5 * math.log(2.0 * math.pi)
# From here on, this many terms of Laplace's continued fraction give the Mills ratio to 1e-16.
_FRACTION_START, _FRACTION_TERMS = 7.0, 16
# The normal density, and exp(-eᶻ), are 0 in float64 beyond these scores.
_PROBIT_END, _CLOGLOG_END = 40.0, 7.0
# Below this rate eᶻ, the cloglog formulas cancel and their series are exact in float64.
_SERIES_END = 0.1


class _Terms(NamedTuple):
    """One label's loss, the size of its slope, and its curvature."""

    value: tf.Tensor
    slope: tf.Tensor
    curvature: tf.Tensor


def _choose(condition: tf.Tensor, where_true: _Terms, where_false: _Terms) -> _Terms:
    return _Terms(
        *(tf.where(condition, a, b) for a, b in zip(where_true, where_false, strict=True))
    )


def _replace(condition: tf.Tensor, stand_in: float, x: tf.Tensor) -> tf.Tensor:
    """Keeps a formula finite where it isn't used, which autodiff needs. NaN stays NaN."""
    return tf.where(condition, tf.constant(stand_in, x.dtype), x)


class _Float64Link(BinaryLoss):
    @abstractmethod
    def _terms(self, z: tf.Tensor) -> tuple[_Terms, _Terms]:
        """The terms of a positive and of a negative label, for float64 scores."""

    def values(self, z: tf.Tensor) -> Pair:
        positive, negative = self._terms(tf.cast(z, tf.float64))
        return tf.cast(positive.value, z.dtype), tf.cast(negative.value, z.dtype)

    def gradients(self, z: tf.Tensor) -> Pair:
        positive, negative = self._terms(tf.cast(z, tf.float64))
        return tf.cast(-positive.slope, z.dtype), tf.cast(negative.slope, z.dtype)

    def curvatures(self, z: tf.Tensor) -> Pair:
        positive, negative = self._terms(tf.cast(z, tf.float64))
        return tf.cast(positive.curvature, z.dtype), tf.cast(negative.curvature, z.dtype)


@dataclass(frozen=True)
class Probit(_Float64Link):
    """The normal link: `L₊ = -log Φ(z)` and `L₋ = -log Φ(-z)`."""

    def _terms(self, z: tf.Tensor) -> tuple[_Terms, _Terms]:
        favours_positive = z >= 0.0
        distance = tf.where(favours_positive, z, -z)
        likely, unlikely = _probit_sides(distance)
        return (
            _choose(favours_positive, likely, unlikely),
            _choose(favours_positive, unlikely, likely),
        )


def _probit_sides(distance: tf.Tensor) -> tuple[_Terms, _Terms]:
    """The terms of the label that a score of this size favours, and of the other label."""
    a = _replace(distance > _PROBIT_END, _PROBIT_END, distance)
    x = a * math.sqrt(0.5)
    tail = 0.5 * tf.math.erfc(x)
    density = tf.exp(-x * x) / math.sqrt(2.0 * math.pi)
    slope = density / (1.0 - tail)
    likely = _Terms(-tf.math.log1p(-tail), slope, slope * (slope + a))

    is_far = distance > _FRACTION_START
    tail = _replace(is_far, 1.0, tail)
    hazard = density / tail
    near = _Terms(-tf.math.log(tail), hazard, hazard * (hazard - a))
    far = _probit_far_tail(_replace(~is_far, _FRACTION_START, distance))
    return likely, _choose(is_far, far, near)


def _probit_far_tail(a: tf.Tensor) -> _Terms:
    """From `φ(a) / Φ(-a) = a + 1/(a + 2/(a + 3/(a + …)))`, in which nothing cancels."""
    rest = tf.zeros_like(a)
    for k in range(_FRACTION_TERMS, 1, -1):
        rest = float(k) / (a + rest)
    excess = 1.0 / (a + rest)
    hazard = a + excess
    value = 0.5 * a * a + _LOG_SQRT_2PI + tf.math.log(hazard)
    return _Terms(value, hazard, 1.0 + excess * (excess - rest))


@dataclass(frozen=True)
class Cloglog(_Float64Link):
    """The complementary log-log link: `L₊ = -log(1 - exp(-eᶻ))` and `L₋ = eᶻ`."""

    threshold: ClassVar[float] = math.log(math.log(2.0))

    def _terms(self, z: tf.Tensor) -> tuple[_Terms, _Terms]:
        is_small = z < math.log(_SERIES_END)
        positive = _choose(
            is_small,
            _cloglog_series(_replace(~is_small, 0.0, z)),
            _cloglog_direct(_replace(is_small | (z > _CLOGLOG_END), _CLOGLOG_END, z)),
        )
        rate = tf.exp(z)
        return positive, _Terms(rate, rate, rate)


def _cloglog_direct(z: tf.Tensor) -> _Terms:
    rate = tf.exp(z)
    survival = tf.exp(-rate)
    slope = tf.exp(z - rate) / (1.0 - survival)
    return _Terms(-tf.math.log1p(-survival), slope, slope * (slope + rate - 1.0))


def _cloglog_series(z: tf.Tensor) -> _Terms:
    """From the series of `t / (eᵗ - 1)` in the rate `t = eᶻ`, and from its integral."""
    rate = tf.exp(z)
    square = rate * rate
    even = square * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
    integral = square * (1 / 24 - square * (1 / 2880 - square * (1 / 181440 - square / 9676800)))
    slope = 1.0 - 0.5 * rate + even
    return _Terms(0.5 * rate - integral - z, slope, slope * (0.5 * rate + even))
