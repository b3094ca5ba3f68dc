"""TensorFlow's version of the array operations that the families use, with their tuning for XLA.

`families.arrays.NumPyArrays` documents them. Importing this module lets the families take tensors.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.families import arrays
from tflogreg.kernels.internals import inside_xla


def _log1p_ratio(low: float, degree: int) -> list[float]:
    """`log1p(x) / x` from `low` to 1, as a polynomial with the highest power first."""
    series = np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(x) / x, degree, [low, 1])
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


# XLA's own `log1p` and `expm1` are several times slower than these, which have float32's precision.
_LOG1P_UNIT, _LOG1P_NEAR_0 = _log1p_ratio(0.0, 8), _log1p_ratio(-0.25, 11)
_EXPM1_RATIO = [1 / math.factorial(k) for k in range(8, 0, -1)]  # For |x| < 0.5.


def _as_tensors(x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Two operands, of which one may be a Python number that takes the other's dtype."""
    dtype = (x if tf.is_tensor(x) else y).dtype
    return tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype)


def _polynomial(coefficients: list[float], x: tf.Tensor) -> tf.Tensor:
    return tf.math.polyval(coefficients, x)


class TensorFlowArrays:
    """The namespace of tensors whose rows run along `axis`."""

    axis = -1
    float64, int32 = tf.float64, tf.int32

    sign, sqrt, square, atan = tf.sign, tf.sqrt, tf.square, tf.math.atan
    exp, log, erfc = tf.exp, tf.math.log, tf.math.erfc
    equal, isnan, isfinite = tf.equal, tf.math.is_nan, tf.math.is_finite
    zeros_like, stop_gradient = tf.zeros_like, tf.stop_gradient
    multiply_no_nan = tf.math.multiply_no_nan

    @staticmethod
    def log1p_unit(x: tf.Tensor) -> tf.Tensor:
        if x.dtype == tf.float32 and inside_xla():
            return x * _polynomial(_LOG1P_UNIT, x)
        return tf.math.log1p(x)

    @classmethod
    def log1p(cls, x: tf.Tensor) -> tf.Tensor:
        if x.dtype == tf.float32 and inside_xla():
            is_small = (x > -0.25) & (x < 1.0)
            small = cls.where(is_small, x, 0.0)
            return tf.where(is_small, small * _polynomial(_LOG1P_NEAR_0, small), tf.math.log(1 + x))
        return tf.math.log1p(x)

    @classmethod
    def expm1(cls, x: tf.Tensor) -> tf.Tensor:
        if x.dtype == tf.float32 and inside_xla():
            is_small = tf.abs(x) < 0.5
            small = cls.where(is_small, x, 0.0)
            return tf.where(is_small, small * _polynomial(_EXPM1_RATIO, small), tf.exp(x) - 1.0)
        return tf.math.expm1(x)

    @staticmethod
    def abs(x: tf.Tensor) -> tf.Tensor:
        # `tf.abs` has slope 0 at 0. This takes the side x > 0 there, as the formulas do.
        return tf.where(x < 0, -x, x)

    @staticmethod
    def minimum(x: Any, y: Any) -> tf.Tensor:
        return tf.minimum(*_as_tensors(x, y))

    @staticmethod
    def maximum(x: Any, y: Any) -> tf.Tensor:
        return tf.maximum(*_as_tensors(x, y))

    @staticmethod
    def where(condition: Any, x: Any, y: Any) -> tf.Tensor:
        return tf.where(condition, *_as_tensors(x, y))

    @staticmethod
    def astype(x: Any, dtype: tf.DType) -> tf.Tensor:
        # `tf.cast` alone would round a Python float to float32 first.
        return tf.cast(tf.convert_to_tensor(x, dtype_hint=dtype), dtype)

    @staticmethod
    def is_floating(x: tf.Tensor) -> bool:
        return tf.as_dtype(x.dtype).is_floating

    @staticmethod
    def finfo(x: tf.Tensor) -> Any:
        return np.finfo(x.dtype.as_numpy_dtype)

    @staticmethod
    def is_known_false(condition: tf.Tensor) -> bool:
        return False

    @classmethod
    def patch(
        cls,
        values: Sequence[tf.Tensor],
        where: tf.Tensor,
        formula: Callable[[tf.Tensor], Sequence[tf.Tensor]],
        x: tf.Tensor,
        stand_in: float,
    ) -> list[tf.Tensor]:
        replacements = formula(cls.where(where, x, stand_in))
        return [tf.where(where, new, old) for new, old in zip(replacements, values, strict=True)]

    @classmethod
    def concat(cls, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(parts), cls.axis)

    @classmethod
    def take(cls, x: tf.Tensor, indices: np.ndarray) -> tf.Tensor:
        return tf.gather(x, indices.astype(np.int32), axis=cls.axis)

    @classmethod
    def width(cls, x: tf.Tensor) -> int | tf.Tensor:
        return tf.shape(x)[cls.axis] if x.shape[cls.axis] is None else x.shape[cls.axis]

    @classmethod
    def squeeze(cls, x: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(x, cls.axis)

    @classmethod
    def as_column(cls, x: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(x, cls.axis)

    @classmethod
    def row_sum(cls, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(x, cls.axis, keepdims=True)

    @classmethod
    def row_max(cls, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(x, cls.axis, keepdims=True)

    @classmethod
    def row_all(cls, x: tf.Tensor) -> tf.Tensor:
        if inside_xla():  # XLA sums floats several times faster than it reduces booleans.
            return tf.equal(tf.reduce_sum(tf.where(x, 0.0, 1.0), cls.axis), 0.0)
        return tf.reduce_all(x, cls.axis)

    @classmethod
    def argmax(cls, x: tf.Tensor) -> tf.Tensor:
        return tf.argmax(x, cls.axis, output_type=tf.int32)

    @classmethod
    def marks(cls, indices: tf.Tensor, width: Any) -> tf.Tensor:
        return tf.equal(cls.as_column(tf.cast(indices, tf.int32)), tf.range(width))

    @classmethod
    def pick(cls, x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(x, cls.as_column(indices), batch_dims=indices.shape.rank)

    @classmethod
    def put(cls, x: tf.Tensor, indices: tf.Tensor, values: Any) -> tf.Tensor:
        return cls.where(cls.marks(indices, cls.width(x)), values, x)


class _TransposedArrays(TensorFlowArrays):
    """The namespace of matrices that hold each row as a column."""

    axis = 0

    @classmethod
    def marks(cls, indices: tf.Tensor, width: Any) -> tf.Tensor:
        return tf.equal(tf.cast(indices, tf.int32), tf.range(width)[:, None])

    @classmethod
    def pick(cls, x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return cls.as_column(tf.gather(tf.transpose(x), indices, batch_dims=1))


_current = contextvars.ContextVar("namespace", default=TensorFlowArrays)


@contextlib.contextmanager
def using(namespace: type[TensorFlowArrays]) -> Iterator[None]:
    """Within this, the formulas use `namespace` for tensors."""
    token = _current.set(namespace)
    try:
        yield
    finally:
        _current.reset(token)


def by_rows(narrow: int, formula: Callable, *tensors: tf.Tensor | None) -> Any:
    """`formula(*tensors)`. XLA doesn't vectorise short rows, so it gets them as columns.

    The first tensor is a matrix, whose rows are short if they have at most `narrow` entries.
    """

    def flipped(x: tf.Tensor | None) -> tf.Tensor | None:
        return x if x is None or x.shape.rank < 2 else tf.transpose(x)

    assert tensors[0] is not None
    if not (inside_xla() and 0 < (tensors[0].shape[-1] or 0) <= narrow):
        return formula(*tensors)
    with using(_TransposedArrays):
        return tf.nest.map_structure(flipped, formula(*map(flipped, tensors)))


arrays.namespace.register(tf.Tensor, lambda _: _current.get())
arrays.namespace.register(tf.Variable, lambda _: _current.get())
