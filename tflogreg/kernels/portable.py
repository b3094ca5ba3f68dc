"""The families' array operations, built from those that ONNX and TFLite both have.

Neither format has `log1p`, `expm1` or `erfc`, and a converter that spells `log1p(x)` as
`log(1 + x)` loses the tails. These versions are series, which no converter's algebra can spoil.
A graph can't tell whether it will be exported, so the graphs that predict always use them.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.families import Family, Probit
from tflogreg.kernels import arrays
from tflogreg.kernels.internals import inside_xla

# erfc is 0 in float64 beyond this.
_ERFC_END = 28.0
# This argument of erfc is the middle of the interval on which its polynomial is fitted.
_ERFC_MIDDLE = 3.75


def _polynomial(coefficients: Sequence[float], x: tf.Tensor) -> tf.Tensor:
    """The polynomial with these coefficients, lowest power first."""
    return tf.math.polyval([tf.constant(c, x.dtype) for c in reversed(coefficients)], x)


def _series(coefficients: Sequence[float], x: tf.Tensor) -> tf.Tensor:
    """The power series with these coefficients, of which float32 needs only the first half."""
    count = len(coefficients) if x.dtype == tf.float64 else len(coefficients) // 2
    return _polynomial(coefficients[:count], x)


@functools.cache
def _erfc_coefficients() -> list[float]:
    """The series of the smooth `(1 + 2x) exp(x²) erfc(x)` in `(x - middle) / (x + middle)`."""
    from scipy import special

    def scaled(t: np.ndarray) -> np.ndarray:
        x = _ERFC_MIDDLE * (1.0 + t) / (1.0 - t)
        return (1.0 + 2.0 * x) * special.erfcx(x)

    polynomial = np.polynomial.Chebyshev.interpolate(scaled, 21)
    return polynomial.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


class PortableArrays(arrays.TensorFlowArrays):
    """The namespace of graphs that may be exported."""

    @classmethod
    def log(cls, x: tf.Tensor) -> tf.Tensor:
        if x.dtype != tf.float64:
            return tf.math.log(x)
        # tf2onnx takes every logarithm in float32. So `x` is scaled into float32's range, and a
        # step of Newton's method restores the other digits.
        is_regular, exponent = (x > 0.0) & (x < math.inf), tf.zeros_like(x)
        scaled = cls.where(is_regular, x, 1.0)
        for step in (600.0, 300.0, 150.0):
            end, zero = math.exp(step / 2), tf.zeros_like(x)
            shift = cls.where(scaled > end, step, cls.where(scaled < 1 / end, -step, zero))
            scaled, exponent = scaled * tf.exp(-shift), exponent + shift
        rough = tf.stop_gradient(tf.math.log(scaled))
        error = scaled * tf.exp(-rough) - 1.0
        exact = exponent + (rough + error * (1.0 - 0.5 * error))
        return tf.where(is_regular, exact, tf.math.log(cls.where(is_regular, 1.0, x)))

    @classmethod
    def log1p(cls, x: tf.Tensor) -> tf.Tensor:
        # log(1 + x) = 2 artanh(s) for s = x / (2 + x), which is within ±1/3 here.
        is_small = tf.abs(x) < 0.5
        small = cls.where(is_small, x, 0.0)
        ratio = 1.0 / (2.0 + small)
        series = _series([2 / (2 * k + 1) for k in range(16)], tf.square(small * ratio))
        return tf.where(is_small, small * (ratio * series), cls.log(1.0 + x))

    @classmethod
    def log1p_unit(cls, x: tf.Tensor) -> tf.Tensor:
        return cls.log1p(x)

    @classmethod
    def expm1(cls, x: tf.Tensor) -> tf.Tensor:
        is_small = tf.abs(x) < 0.5
        small = cls.where(is_small, x, 0.0)
        series = _series([1 / math.factorial(k) for k in range(1, 17)], small)
        return tf.where(is_small, small * series, tf.exp(x) - 1.0)

    @classmethod
    def erfc(cls, x: tf.Tensor) -> tf.Tensor:
        a = cls.abs(x)
        a = cls.where(a > _ERFC_END, _ERFC_END, a)
        t = (a - _ERFC_MIDDLE) / (a + _ERFC_MIDDLE)
        scaled = _polynomial(_erfc_coefficients(), t)
        tail = tf.exp(-(a * a)) * (scaled / (1.0 + 2.0 * a))
        return tf.where(x < 0.0, 2.0 - tail, tail)

    @classmethod
    def atan(cls, x: tf.Tensor) -> tf.Tensor:
        x = cls.where(x > 1e18, 1e18, cls.where(x < -1e18, -1e18, x))
        for _ in range(3):  # Each step halves the angle.
            x = x / (1.0 + tf.sqrt(1.0 + x * x))
        return x * _series([8 * (-1) ** k / (2 * k + 1) for k in range(12)], x * x)

    @staticmethod
    def isnan(x: tf.Tensor) -> tf.Tensor:
        return ~(x <= math.inf)

    @staticmethod
    def isfinite(x: tf.Tensor) -> tf.Tensor:
        return tf.abs(x) < math.inf

    @classmethod
    def multiply_no_nan(cls, x: tf.Tensor, weight: Any) -> tf.Tensor:
        return cls.where(tf.equal(weight, 0.0), 0.0, x) * weight


class _Float32Arrays(PortableArrays):
    """The same for a graph of float32, which has to stay so because TFLite has no float64."""

    float64 = tf.float32


def for_family(family: Family, dtype: tf.DType) -> contextlib.AbstractContextManager[None]:
    """Within this, a family's formulas build a graph that can be exported, if they build one."""
    if tf.executing_eagerly() or inside_xla():
        return contextlib.nullcontext()
    # Probit would lose two digits in its tails without float64, so it does without TFLite.
    needs_float64 = dtype == tf.float64 or isinstance(family.link, Probit)
    return arrays.using(PortableArrays if needs_float64 else _Float32Arrays)
