"""Entropy, cross-entropy and KL divergence of distributions, in nats."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tflogreg import checks, shapes
from tflogreg.kernels.evaluate import Check, Losses
from tflogreg.kernels.passes import compute_dtype
from tflogreg.nn import conversion


@conversion.entry_point
def cross_entropy(p: Any, q: Any, axis: int = -1) -> tf.Tensor:
    """`-Σ p log q` along `axis`, with `0 log 0 = 0`, and infinity where `q = 0 < p`.

    >>> cross_entropy([[1.0, 0.0], [0.5, 0.5]], [[1.0, 0.0], [1.0, 0.0]]).numpy()
    array([ 0., inf], dtype=float32)
    """
    return _sum_over(axis, p, q, lambda p, q: -_p_log_q(p, q))


@conversion.entry_point
def entropy(p: Any, axis: int = -1) -> tf.Tensor:
    """`-Σ p log p` along `axis`, with `0 log 0 = 0`.

    >>> entropy([0.5, 0.5, 0.0]).numpy().round(4)
    np.float32(0.6931)
    """
    return cross_entropy(p, p, axis)


@conversion.entry_point
def kl_divergence(p: Any, q: Any, axis: int = -1) -> tf.Tensor:
    """`Σ p log(p / q)` along `axis`, with `0 log 0 = 0`, and infinity where `q = 0 < p`.

    >>> kl_divergence([1.0, 0.0], [0.5, 0.5]).numpy().round(4)
    np.float32(0.6931)
    """
    return _sum_over(axis, p, q, _p_log_ratio)


def _p_log_q(p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    """`p log q`, with a value and a gradient of 0 where both are 0."""
    return p * tf.math.log(tf.where(tf.equal(p, 0.0) & tf.equal(q, 0.0), tf.ones_like(q), q))


def _p_log_ratio(p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    # Where p is near q their difference is exact, and that of their logarithms is mostly rounding.
    near = tf.abs(p - q) < 0.5 * q
    relative = tf.cast(near, q.dtype) * (p - q) / tf.where(near, q, tf.ones_like(q))
    return tf.where(near, p * tf.math.log1p(relative), _p_log_q(p, p) - _p_log_q(p, q))


def _sum_over(axis: int, p: Any, q: Any, term: Callable) -> tf.Tensor:
    # The result has the wider type of the two; lists and integers adapt to the other.
    types = [tf.as_dtype(x.dtype) for x in (p, q) if hasattr(x, "dtype")]
    dtype = max((t for t in types if t.is_floating), key=lambda t: t.size, default=tf.float32)
    precise = compute_dtype(dtype)
    p = shapes.move_to_last(tf.cast(conversion.as_tensor(p, "p", precise), precise), axis)
    q = shapes.move_to_last(tf.cast(conversion.as_tensor(q, "q", precise), precise), axis)
    q = shapes.same_width(p, q, "`p` and `q` must have the same number of outcomes.")
    losses = Losses(tf.reduce_sum(term(tf.maximum(p, 0.0), tf.maximum(q, 0.0)), -1), ())
    for name, x in (("q", q), ("p", p)):
        message = f"`{name}` must hold probabilities, from 0 to 1. For logits, apply `softmax`."
        valid = ~tf.reduce_any(checks.cannot_be_probabilities(x), -1)
        losses = losses.also_checking(Check(valid, message, x))
    return tf.cast(losses.checked(), dtype)
