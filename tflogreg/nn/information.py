"""Entropy, cross-entropy and KL divergence of distributions, in nats."""

from typing import Any

import tensorflow as tf

from tflogreg.kernels import checks, conversion, reduction, shapes
from tflogreg.kernels.dtypes import compute_dtype
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.tensorflow import graphs
from tflogreg.losses.divergence import ProbabilityDivergence


@conversion.entry_point
def cross_entropy(p: Any, q: Any, axis: int = -1) -> tf.Tensor:
    """`-Σ p log q` along `axis`, with `0 log 0 = 0`, and infinity where `q = 0 < p`.

    >>> cross_entropy([[1.0, 0.0], [0.5, 0.5]], [[1.0, 0.0], [1.0, 0.0]]).numpy()
    array([ 0., inf], dtype=float32)
    """
    return _compare(p, q, axis, is_cross_entropy=True)


@conversion.entry_point
def entropy(p: Any, axis: int = -1) -> tf.Tensor:
    """`-Σ p log p` along `axis`, with `0 log 0 = 0`.

    >>> entropy([0.5, 0.5, 0.0]).numpy().item()
    0.6931...
    """
    return cross_entropy(p, p, axis)


@conversion.entry_point
def kl_divergence(p: Any, q: Any, axis: int = -1) -> tf.Tensor:
    """`Σ p log(p / q)` along `axis`, with `0 log 0 = 0`, and infinity where `q = 0 < p`.

    >>> kl_divergence([1.0, 0.0], [0.5, 0.5]).numpy().item()
    0.6931...
    """
    return _compare(p, q, axis, is_cross_entropy=False)


def _compare(p: Any, q: Any, axis: int, is_cross_entropy: bool) -> tf.Tensor:
    # The result has the wider type of the two. Lists and integers adapt to the other argument.
    types = [tf.as_dtype(x.dtype) for x in (p, q) if hasattr(x, "dtype")]
    dtype = max((t for t in types if t.is_floating), key=lambda t: t.size, default=tf.float32)
    precise = compute_dtype(dtype)
    p = shapes.move_to_last(tf.cast(conversion.as_tensor(p, "p", precise), precise), axis)
    q = shapes.move_to_last(tf.cast(conversion.as_tensor(q, "q", precise), precise), axis)
    message = "`p` and `q` must have the same number of outcomes."
    if p.shape[-1] is None or q.shape[-1] is None:
        q = graphs.matched(p, q, slice(-1, None), slice(-1, None), message)
    elif p.shape[-1] != q.shape[-1]:
        raise checks.InvalidArgument(f"{message} Received: {p.shape} and {q.shape}")
    kernel = ProbabilityDivergence(("p", "q"), "For logits, apply `softmax`.", is_cross_entropy)
    return tf.cast(reduction.reduce(evaluate(kernel, *graphs.broadcast(p, q)), None), dtype)
