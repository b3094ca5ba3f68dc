"""Operations that the formulas use, each in the form that runs fastest where it is traced."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.ops.parallel_for import pfor

from tflogreg.checks import inside_xla

NARROW = 32
"""XLA vectorises rows shorter than this only if their results are one flat array."""

# XLA's reductions spend most of their time between rows when the rows are this short.
_SHORT_ROW = 16
_WORTH_STORING = 2**14
_BARRIER = "XlaOptimizationBarrier"

# log1p(x) / x on [0, 1], to float32 precision.
_LOG1P_RATIO = (
    np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, domain=[0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
)


def width(x: tf.Tensor) -> int | tf.Tensor:
    """The length of the last axis, as a number where it is known."""
    return tf.shape(x)[-1] if x.shape[-1] is None else x.shape[-1]


def is_narrow(length: int | None) -> bool:
    """Whether rows of this length are known to have more than one entry, and under `NARROW`."""
    return 1 < (length or 0) < NARROW


def has_short_rows(x: tf.Tensor) -> bool:
    """Whether the reductions below go column by column."""
    return 0 < (x.shape[-1] or 0) <= _SHORT_ROW and inside_xla()


def stored(x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """`x`, which beside many narrow `scores` XLA then computes once, as one flat array.

    Otherwise it would repeat the work for each use, and not vectorise it. This is for losses only:
    the converters of exported models don't know the barrier.
    """
    is_large = (scores.shape.num_elements() or 0) >= _WORTH_STORING
    if not (is_narrow(scores.shape[-1]) and is_large and inside_xla()):
        return x
    flat = tf.reshape(x, [-1])
    with flat.graph.gradient_override_map({_BARRIER: "IdentityN"}):
        return tf.reshape(xla.optimization_barrier(flat)[0], tf.shape(x))


@pfor.RegisterPFor(_BARRIER)
def _vectorized_barrier(barrier: Any) -> Any:
    # TensorFlow has no rule for it, and would loop in a way that XLA can't differentiate.
    return barrier.inputs


def _reduce_rows(x: tf.Tensor, reduce: Callable, combine: Callable) -> tf.Tensor:
    if has_short_rows(x):
        return functools.reduce(combine, tf.split(x, x.shape[-1], axis=-1))
    return reduce(x, axis=-1, keepdims=True)


def row_sum(x: tf.Tensor) -> tf.Tensor:
    """The sum over the last axis, which is kept."""
    return _reduce_rows(x, tf.reduce_sum, tf.add)


def row_sum_of(term: Callable[..., tf.Tensor], *arrays: tf.Tensor) -> tf.Tensor:
    """`row_sum(term(*arrays))`, for arrays with equally long rows and an elementwise `term`."""
    if not all(map(has_short_rows, arrays)):
        return row_sum(term(*arrays))
    # XLA would store the terms if they were split into columns afterwards.
    terms = map(term, *(tf.split(x, x.shape[-1], -1) for x in arrays))
    return stored(functools.reduce(tf.add, terms), arrays[-1])


def row_max(x: tf.Tensor) -> tf.Tensor:
    """The maximum over the last axis, which is kept."""
    return _reduce_rows(x, tf.reduce_max, tf.maximum)


def row_min(x: tf.Tensor) -> tf.Tensor:
    """The minimum over the last axis, which is kept."""
    return _reduce_rows(x, tf.reduce_min, tf.minimum)


def row_marks(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """True at one index of each row of `x`."""
    return tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), -1), tf.range(width(x)))


def row_pick(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """One entry of each row, with the last axis kept. The indices broadcast against the rows."""
    if not indices.shape.is_compatible_with(x.shape[:-1]):
        indices = tf.broadcast_to(indices, tf.shape(x)[:-1])
    return tf.gather(x, tf.expand_dims(indices, -1), batch_dims=indices.shape.rank)


def log1p_unit(x: tf.Tensor) -> tf.Tensor:
    """`log(1 + x)` for `x` in [0, 1]."""
    if x.dtype == tf.float32 and inside_xla():
        # XLA's own evaluates both a logarithm and a rational function for every element.
        return x * tf.math.polyval(_LOG1P_RATIO[::-1], x)
    return tf.math.log1p(x)
