"""The families' array operations, built from those that ONNX and TFLite both have.

Neither format has `log1p`, `expm1` or `erfc`, and a converter that spells `log1p(x)` as
`log(1 + x)` loses the tails. These versions are series, which no converter's algebra can spoil.
A graph can't tell whether it will be exported, so the graphs that predict always use them.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tflogreg.families import Family
from tflogreg.kernels.backend.arrays import polynomial
from tflogreg.kernels.backend.tensorflow import Arrays, using
from tflogreg.kernels.internals import inside_xla, is_watched


def _series(coefficients: Sequence[float], x: tf.Tensor) -> tf.Tensor:
    """The power series with these coefficients, of which float32 needs only the first half."""
    count = len(coefficients) if x.dtype == tf.float64 else len(coefficients) // 2
    return polynomial(coefficients[:count][::-1], x)


class PortableArrays(Arrays):
    """The namespace of graphs that may be exported."""

    erfc = Arrays.erfc_by_series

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
    def own_log1p(cls, x: tf.Tensor) -> tf.Tensor:
        # log(1 + x) = 2 artanh(s) for s = x / (2 + x), which is within ±1/3 here.
        is_small = tf.abs(x) < 0.5
        small = cls.where(is_small, x, 0.0)
        ratio = 1.0 / (2.0 + small)
        series = _series([2 / (2 * k + 1) for k in range(16)], tf.square(small * ratio))
        return tf.where(is_small, small * (ratio * series), cls.log(1.0 + x))

    @classmethod
    def own_expm1(cls, x: tf.Tensor) -> tf.Tensor:
        is_small = tf.abs(x) < 0.5
        small = cls.where(is_small, x, 0.0)
        series = _series([1 / math.factorial(k) for k in range(1, 17)], small)
        return tf.where(is_small, small * series, tf.exp(x) - 1.0)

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
    needs_float64 = dtype == tf.float64 or (family.link and family.link.exports_in_float64)
    return using(PortableArrays if needs_float64 else _Float32Arrays)


def may_be_exported(scores: tf.Tensor) -> bool:
    """Whether these scores belong to a graph that isn't compiled and isn't training."""
    return not (tf.executing_eagerly() or inside_xla() or is_watched(scores))


def apply(formula: Callable, scores: tf.Tensor) -> tf.Tensor:
    """`formula(scores)`, in operations that can be exported."""
    with using(PortableArrays):
        return formula(scores)
