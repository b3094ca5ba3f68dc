"""The losses and gradients of one block of rows."""

import math
from typing import NamedTuple

import tensorflow as tf

from tflogreg.kernels import evaluate
from tflogreg.kernels.dtypes import widened
from tflogreg.losses.categorical import SparseSoftmax

_GROUP = 128


class Tensors(NamedTuple):
    """The inputs of a sweep or of a block. The features are a matrix, with one label a row."""

    features: tf.Tensor
    kernel: tf.Tensor
    bias: tf.Tensor
    weights: tf.Tensor
    labels: tf.Tensor
    included: tf.Tensor
    """Which rows to compute. The others get a loss of 0."""
    smoothing: tf.Tensor | None


class Plan(NamedTuple):
    """What is fixed when a sweep is traced."""

    inputs: int | None
    classes: int | None
    transposed: bool
    """Whether the kernel has shape (classes, inputs)."""
    z_loss: float
    softcap: float | None
    predict: bool
    """Whether to find each row's likeliest class."""
    most_rows: int = 0
    """The size of the largest block."""
    half_products: bool = False
    """Whether to multiply in half precision, which XLA does at half the speed on many CPUs."""
    compiled: bool = False
    padded: bool = False
    """Whether the number of rows varies, so that padding them saves compilations."""


def results(plan: Plan, wanted: tuple[str, ...], tensors: Tensors) -> dict[str, tf.Tensor]:
    """The rows' `"losses"` and `"classes"`, and the named gradients of `Σ weights · losses`."""
    included, dtype = tensors.included, tensors.weights.dtype
    weights = tf.where(included, tensors.weights, tf.zeros((), dtype))
    features, labels = tensors.features, tensors.labels
    if wanted:
        # A row of weight 0 may hold anything, and must not reach the gradients as 0 · NaN. If it
        # is included, its class is still predicted.
        counts = tf.not_equal(weights, 0.0)
        is_kept = counts[:, None] | (included[:, None] & tf.math.is_finite(features))
        features = tf.where(is_kept, features, tf.zeros((), features.dtype))
        labels = tf.where(counts, labels, tf.zeros((), labels.dtype))
    features = tf.cast(features, tensors.kernel.dtype)
    product = tf.matmul(features, tensors.kernel, transpose_b=plan.transposed)
    scores = tf.cast(product, tensors.bias.dtype) + tensors.bias
    logits = softcapped(widened(scores), plan.softcap)
    softmax = SparseSoftmax(z_loss=plan.z_loss)
    losses, slope, factors, _ = evaluate.forward(softmax, logits, labels, tensors.smoothing)
    found = {"losses": tf.where(included, losses, tf.zeros((), dtype))}
    if plan.predict:
        classes = _first_largest(widened(softcapped(scores, plan.softcap)))
        found["classes"] = tf.where(included, classes, -1)
    if wanted:
        if plan.softcap is not None:
            slope *= 1.0 - tf.square(logits / plan.softcap)
        factors = tf.math.multiply_no_nan(factors, weights)[:, None]
        cleaned = tensors._replace(features=features, weights=weights)
        found |= _gradients(plan, wanted, cleaned, slope, factors)
    return found


def _gradients(
    plan: Plan,
    wanted: tuple[str, ...],
    tensors: Tensors,
    slope: tf.Tensor,
    factors: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Carries `slope * factors`, the gradient by the scores, back through the product.

    The factors multiply the small matrices, which saves a pass over the large one.
    """
    features, kernel = tensors.features, tensors.kernel
    dtype, unit, found = slope.dtype, 1.0, {}
    if features.dtype != dtype:  # Without its factors, the slope may be out of float16's range.
        unit = _float16_unit(features, tensors.weights) if features.dtype == tf.float16 else unit
        slope = tf.cast(tf.math.multiply_no_nan(slope, factors / unit), features.dtype)
        factors = tf.ones_like(factors)
    if "features" in wanted:
        product = tf.matmul(slope, kernel, transpose_b=not plan.transposed)
        found["features"] = tf.math.multiply_no_nan(tf.cast(product, dtype), factors * unit)
    if "kernel" in wanted or "bias" in wanted:
        # The bias is the kernel's row for a feature that is always 1. Joining it on also keeps XLA
        # from folding the transposition into the product, which would then be a slower one.
        factors = tf.cast(factors, features.dtype)
        scaled = (features if "kernel" in wanted else features[:, :0]) * factors
        if plan.transposed:
            product = tf.matmul(slope, tf.concat([scaled, factors], 1), transpose_a=True)
            found["kernel"], found["bias"] = product[:, :-1], product[:, -1]
        else:
            product = tf.concat([tf.transpose(scaled), tf.transpose(factors)], 0) @ slope
            found["kernel"], found["bias"] = product[:-1], product[-1]
        found |= {name: tf.cast(found[name], dtype) * unit for name in ("kernel", "bias")}
    return {name: found[name] for name in wanted}


def _float16_unit(features: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """What to divide the weights by, so that a block's gradients stay within float16's range.

    Loss scaling can't do this, because the gradients are taken before its factor is known.
    """
    largest_sum = tf.reduce_max(tf.reduce_sum(tf.abs(widened(features)), 0))
    largest_weight = tf.maximum(tf.reduce_max(tf.abs(weights)), 1e-30)
    return tf.stop_gradient(largest_weight * tf.maximum(largest_sum / 2.0**14, 1.0))


def softcapped(scores: tf.Tensor, cap: float | None) -> tf.Tensor:
    """`cap * tanh(scores / cap)`, which half precision rounds only once."""
    return scores if cap is None else tf.cast(cap * tf.tanh(widened(scores) / cap), scores.dtype)


def _first_largest(scores: tf.Tensor) -> tf.Tensor:
    """`tf.argmax` of each row. XLA doesn't vectorise that, so it searches only the best group."""
    rows, width = tf.unstack(tf.shape(scores))
    padded = tf.pad(scores, [[0, 0], [0, -width % _GROUP]], constant_values=-math.inf)
    groups = tf.reshape(padded, [rows, -1, _GROUP])
    best = tf.argmax(tf.reduce_max(groups, 2), 1, tf.int32)
    return best * _GROUP + tf.argmax(tf.gather(groups, best, batch_dims=1), 1, tf.int32)
