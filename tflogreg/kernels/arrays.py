"""TensorFlow's version of the array operations that the families use.

`families.arrays.NumPyArrays` documents them. Importing this module lets the families take tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.families import arrays
from tflogreg.kernels import primitives


def _as_tensors(x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Two operands, of which one may be a Python number that takes the other's dtype."""
    dtype = (x if tf.is_tensor(x) else y).dtype
    return tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype)


class TensorFlowArrays:
    """The namespace of tensors."""

    float64, int32 = tf.float64, tf.int32

    sign, sqrt, square, atan = tf.sign, tf.sqrt, tf.square, tf.math.atan
    exp, expm1, log, log1p, erfc = tf.exp, tf.math.expm1, tf.math.log, tf.math.log1p, tf.math.erfc
    equal, isnan, isfinite = tf.equal, tf.math.is_nan, tf.math.is_finite
    zeros_like, stop_gradient = tf.zeros_like, tf.stop_gradient
    multiply_no_nan = tf.math.multiply_no_nan
    log1p_unit, width = primitives.log1p_unit, primitives.width
    row_sum, row_max, pick = primitives.row_sum, primitives.row_max, primitives.row_pick

    @staticmethod
    def abs(x: tf.Tensor) -> tf.Tensor:
        # `tf.abs` has slope 0 at 0. This takes the side x > 0 there, as the formulas do.
        return tf.maximum(x, -x)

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

    @staticmethod
    def concat(parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(parts), -1)

    @staticmethod
    def take(x: tf.Tensor, indices: np.ndarray) -> tf.Tensor:
        return tf.gather(x, indices.astype(np.int32), axis=-1)

    @staticmethod
    def row_all(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all(x, -1)

    @staticmethod
    def argmax(x: tf.Tensor) -> tf.Tensor:
        return tf.argmax(x, -1, output_type=tf.int32)

    @staticmethod
    def marks(indices: tf.Tensor, width: Any) -> tf.Tensor:
        return tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), -1), tf.range(width))

    @classmethod
    def put(cls, x: tf.Tensor, indices: tf.Tensor, values: Any) -> tf.Tensor:
        return cls.where(cls.marks(indices, cls.width(x)), values, x)


arrays.namespace.register(tf.Tensor, lambda _: TensorFlowArrays)
arrays.namespace.register(tf.Variable, lambda _: TensorFlowArrays)
