"""A classification head that never holds all the logits."""

from typing import Any

import tensorflow as tf

from tflogreg.families import labels as label_rules
from tflogreg.families import namespace
from tflogreg.kernels import checks, internals, linear, shapes
from tflogreg.kernels import reduction as reductions
from tflogreg.kernels.base import compute_dtype
from tflogreg.kernels.categorical import index_message
from tflogreg.nn import conversion


@conversion.entry_point
def linear_softmax_cross_entropy(
    labels: Any,
    features: Any,
    kernel: Any,
    bias: Any = None,
    weights: Any = None,
    *,
    ignore_class: int | None = None,
    label_smoothing: Any = 0.0,
    reduction: str = "mean",
) -> tf.Tensor:
    """The sparse softmax loss of `features @ kernel + bias`, computed a block of rows at a time.

    Args:
        labels: Class indices, of shape `(...)` or `(..., 1)`.
        features: Shape `(..., inputs)`. A Keras mask on them is honoured.
        kernel: Shape `(inputs, classes)`.
        bias: Shape `(classes,)`.
        weights: They multiply the losses, and broadcast to `(...)`.
        ignore_class: A label whose rows are left out.
        label_smoothing: The share of each label that is spread evenly over the classes.
        reduction: `"sum"`, or `"mean"`: the sum over the number of rows that aren't left out.

    Returns:
        A float32 scalar, or a float64 one if an input is float64.

    >>> loss = linear_softmax_cross_entropy([0, 7], tf.ones((2, 4)), tf.zeros((4, 1000)))
    >>> round(float(loss), 4)
    6.9078
    """
    divisor = reductions.look_up(reductions.SUM_OR_MEAN, reduction)
    smoothing = conversion.smoothing_or_none(label_smoothing)
    mask = internals.mask_of(features)
    features, kernel = (
        conversion.as_floats(features, "features"),
        conversion.as_floats(kernel, "kernel"),
    )
    dtype = tf.float64 if features.dtype == tf.float64 else compute_dtype(kernel.dtype)
    if bias is not None:
        bias = tf.cast(conversion.as_tensor(bias, "bias", dtype), dtype)
    _check_shapes(features, kernel, bias)
    labels = shapes.drop_label_axis(conversion.as_tensor(labels, "labels"), features)
    features = shapes.matched(labels, features, sparse=True, name="features")

    if ignore_class is not None:
        kept = checks.differs(labels, ignore_class)
        mask = kept if mask is None else kept & reductions.spread(mask, labels)
    weights, mask = reductions.combine(labels, weights, mask, dtype)
    xp = namespace(kernel)
    _, valid = label_rules.class_indices(labels, xp.width(kernel))
    valid = valid if weights is None else valid | tf.equal(weights, 0.0)
    passed = checks.require([checks.Check(valid, index_message(kernel.shape[-1]), labels)])
    total = linear.total_loss(
        shapes.as_rows(features),
        tf.cast(kernel, dtype),
        tf.zeros([xp.width(kernel)], dtype) if bias is None else bias,
        shapes.as_vector(tf.ones_like(labels, dtype) if weights is None else weights),
        shapes.as_vector(labels),
        None if smoothing is None else xp.astype(smoothing, dtype),
    )
    total = total if passed is None else total * tf.cast(passed, dtype)
    return reductions.divide(total, divisor, labels, weights, mask)


def _check_shapes(features: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None) -> None:
    if not (
        features.shape.rank != 0
        and kernel.shape.is_compatible_with([features.shape[-1], None])
        and (bias is None or bias.shape.is_compatible_with([kernel.shape[-1]]))
    ):
        raise checks.InvalidArgument(
            "`features`, `kernel` and `bias` must have shapes (..., inputs), (inputs, classes) and "
            f"(classes,). Received: {features.shape}, {kernel.shape} and "
            f"{None if bias is None else bias.shape}"
        )
