"""TensorFlow's array operations and its way to attach a gradient.

It compiles through `routes`, which with `graphs` supplies the other names that `backend` reads.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.families import arrays
from tflogreg.kernels import internals
from tflogreg.kernels.backend.arrays import TensorArrays
from tflogreg.kernels.tensorflow import graphs, routes  # noqa: F401
from tflogreg.kernels.tensorflow.routes import for_one_pass, plain, route, traced, vjp  # noqa: F401


def _as_tensors(x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Two operands, of which one may be a Python number that takes the other's dtype."""
    dtype = (x if tf.is_tensor(x) else y).dtype
    return tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype)


class Arrays(TensorArrays):
    """The namespace of TensorFlow's tensors."""

    float32, float64, int32, int64 = tf.float32, tf.float64, tf.int32, tf.int64

    longest_product, longest_where = 512, 16

    sign, sqrt, square, atan = tf.sign, tf.sqrt, tf.square, tf.math.atan
    exp, log, erfc, sigmoid = tf.exp, tf.math.log, tf.math.erfc, tf.sigmoid
    own_log1p, own_expm1 = tf.math.log1p, tf.math.expm1
    equal, isnan, isfinite = tf.equal, tf.math.is_nan, tf.math.is_finite
    zeros_like, stop_gradient = tf.zeros_like, tf.stop_gradient
    multiply_no_nan, divide_no_nan = tf.math.multiply_no_nan, tf.math.divide_no_nan
    sum, mean, max, all = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_all
    reshape, transpose, broadcast_to = tf.reshape, tf.transpose, tf.broadcast_to
    is_compiling, is_for_cpu = internals.inside_xla, routes.has_only_cpus

    @staticmethod
    def as_tensor(x: Any, dtype_hint: Any = None) -> tf.Tensor:
        if isinstance(x, tf.SparseTensor):
            return tf.sparse.to_dense(x)
        return x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x, dtype_hint=dtype_hint)

    @classmethod
    def astype(cls, x: Any, dtype: Any) -> tf.Tensor:
        if not isinstance(x, tf.RaggedTensor):
            x = cls.as_tensor(x, dtype)  # `tf.cast` would round a Python float to float32 first.
        return x if x.dtype == dtype else tf.cast(x, dtype)

    @staticmethod
    def is_known_to_fail(condition: tf.Tensor) -> bool:
        return tf.executing_eagerly() and not np.asarray(condition).all()

    @staticmethod
    def is_floating(x: tf.Tensor) -> bool:
        return tf.as_dtype(x.dtype).is_floating

    @staticmethod
    def finfo(x: tf.Tensor) -> Any:
        return np.finfo(x.dtype.as_numpy_dtype)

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
    def shape(x: tf.Tensor) -> Any:
        return tuple(x.shape) if x.shape.is_fully_defined() else tf.shape(x)

    @staticmethod
    def size(x: tf.Tensor) -> Any:
        return x.shape.num_elements() if x.shape.is_fully_defined() else tf.size(x, tf.int64)

    @staticmethod
    def width(x: tf.Tensor) -> Any:
        return tf.shape(x)[-1] if x.shape[-1] is None else x.shape[-1]

    @staticmethod
    def squeeze(x: tf.Tensor, axis: int = -1) -> tf.Tensor:
        return tf.squeeze(x, axis)

    @staticmethod
    def as_column(x: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(x, -1)

    @staticmethod
    def concat(parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(parts), -1)

    @classmethod
    def take(cls, x: tf.Tensor, indices: Any) -> tf.Tensor:
        return tf.gather(x, cls.astype(indices, tf.int32), axis=-1)

    @staticmethod
    def argmax(x: tf.Tensor) -> tf.Tensor:
        return tf.argmax(x, -1, output_type=tf.int32)

    @classmethod
    def arange(cls, stop: Any, like: tf.Tensor) -> tf.Tensor:
        return cls.astype(tf.range(stop), like.dtype)

    @classmethod
    def pick(cls, x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(x, cls.as_column(indices), batch_dims=indices.ndim)

    @classmethod
    def scatter(cls, x: tf.Tensor, indices: tf.Tensor, values: Any) -> tf.Tensor:
        places = tf.stack([cls.arange(tf.size(indices), indices), indices], 1)
        if tf.is_tensor(values):
            return tf.tensor_scatter_nd_update(x, places, cls.squeeze(values))
        return tf.tensor_scatter_nd_update(
            x, places, tf.fill(tf.shape(indices), cls.astype(values, x.dtype))
        )

    @staticmethod
    def times_ones(x: tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, tf.ones([x.shape[1], 1], x.dtype))


_current = contextvars.ContextVar("namespace", default=Arrays)
arrays.namespace.register(tf.Tensor, lambda _: _current.get())
arrays.namespace.register(tf.Variable, lambda _: _current.get())


@contextlib.contextmanager
def using(namespace: type[Arrays]) -> Iterator[None]:
    """Within this, the formulas use `namespace` for tensors."""
    token = _current.set(namespace)
    try:
        yield
    finally:
        _current.reset(token)


def current_trace() -> tf.Graph | None:
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def constant(run: Callable, function: Callable, static: Hashable, *tensors: Any) -> Any:
    if not tf.executing_eagerly():
        # `tf.vectorized_map` drops custom gradients, and then differentiates this call itself.
        return run(function, static, *tensors)
    with internals.unrecorded():
        return run(function, static, *tensors)


def attach(value: tf.Tensor, backward: Callable, tensors: Sequence, by: Sequence[int]) -> tf.Tensor:
    def gradients(upstream: Any) -> Any:
        upstream = tf.convert_to_tensor(upstream)  # It may be a set of slices.
        if not tf.executing_eagerly():
            upstream = tf.ensure_shape(upstream, shape)
        return backward(upstream, *tensors)

    shape, inputs = value.shape, [tensors[i] for i in by]
    if tf.executing_eagerly():
        return internals.recorded(value, inputs, gradients)
    return tf.custom_gradient(lambda *_: (value, gradients))(*inputs)
