"""A classification head that never holds all the logits."""

from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg.families import arguments, namespace
from tflogreg.families import labels as label_rules
from tflogreg.kernels import checks, conversion, internals, shapes
from tflogreg.kernels import reduction as reductions
from tflogreg.kernels.dtypes import compute_dtype
from tflogreg.kernels.reduction import Divisor
from tflogreg.losses.categorical import index_message
from tflogreg.nn.fused import autodiff
from tflogreg.nn.fused.block import Plan, Tensors

_REDUCTIONS = {name: reductions.KERAS[name] for name in ("mean", "sum", "none")}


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
    z_loss: float = 0.0,
    logit_softcap: float | None = None,
    reduction: str = "mean",
) -> tf.Tensor:
    """The sparse softmax loss of `features @ kernel + bias`, computed a block of rows at a time.

    Rows that are ignored, masked or have weight 0 are left out of the matrix products. If the
    features are in half precision, so are the logits, and the sums are in float32.

    Args:
        labels: Class indices, of shape `(...)` or `(..., 1)`.
        features: Shape `(..., inputs)`. A Keras mask on them is honoured.
        kernel: Shape `(inputs, classes)`.
        bias: Shape `(classes,)`.
        weights: They multiply the losses, and broadcast to `(...)`.
        ignore_class: A label whose rows are left out.
        label_smoothing: The share of each label that is spread evenly over the classes.
        z_loss: This factor times the squared log-sum-exp of a row's logits is added to its loss.
        logit_softcap: If given, each logit `z` becomes `cap * tanh(z / cap)` first, as in Gemma 2.
        reduction: `"mean"` divides the sum by the number of rows that aren't ignored or masked.
            `"sum"` doesn't divide, and `"none"` gives each row's weighted loss.

    Returns:
        A scalar, or shape `(...)` for `"none"`. It is float32 unless an input is float64.

    >>> loss = linear_softmax_cross_entropy([0, 7], tf.ones((2, 4)), tf.zeros((4, 1000)))
    >>> round(float(loss), 4)
    6.9078
    """
    return evaluate_head(
        labels,
        features,
        kernel,
        bias,
        weights,
        mask=internals.mask_of(features),
        ignore_class=ignore_class,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        logit_softcap=logit_softcap,
        divisor=reductions.look_up(_REDUCTIONS, reduction),
    ).loss


class HeadResult(NamedTuple):
    """The loss, and what an accuracy needs: three vectors with an entry for each row."""

    loss: tf.Tensor
    labels: tf.Tensor
    classes: tf.Tensor
    """The predicted classes, if they were asked for. A row that was left out has -1."""
    weights: tf.Tensor


def evaluate_head(
    labels: Any,
    features: Any,
    kernel: Any,
    bias: Any,
    weights: Any,
    *,
    mask: tf.Tensor | None,
    ignore_class: int | None,
    label_smoothing: Any,
    z_loss: float,
    logit_softcap: float | None,
    divisor: Divisor | None,
    transposed: bool = False,
    predict: bool = False,
    skip_zero_weights: bool = True,
) -> HeadResult:
    """`linear_softmax_cross_entropy`, with what `FusedSoftmaxClassifier` needs as well.

    A `transposed` kernel has shape `(classes, inputs)`, as an embedding does.
    """
    smoothing = conversion.smoothing_or_none(label_smoothing)
    features = conversion.as_floats(features, "features")
    kernel = conversion.as_floats(kernel, "kernel")
    dtype = tf.float64 if features.dtype == tf.float64 else compute_dtype(kernel.dtype)
    if bias is not None:
        bias = tf.cast(conversion.as_tensor(bias, "bias", dtype), dtype)
    inputs, classes = _sizes(features, kernel, bias, transposed)
    labels = shapes.drop_label_axis(conversion.as_tensor(labels, "labels"), features)
    features = shapes.matched(labels, features, sparse=True, name="features")
    num_classes = classes or tf.shape(kernel)[0 if transposed else 1]

    if ignore_class is not None:
        kept = checks.differs(labels, ignore_class)
        mask = kept if mask is None else kept & reductions.spread(mask, labels)
    weights, mask = reductions.combine(labels, weights, mask, dtype)
    ones = tf.ones_like(labels, dtype)
    row_weights, unmasked = (shapes.as_vector(ones if x is None else x) for x in (weights, mask))
    _, valid = label_rules.class_indices(labels, num_classes)
    valid = valid if weights is None else valid | tf.equal(weights, 0.0)
    passed = checks.require([checks.Check(valid, index_message(classes), labels)])

    if smoothing is not None:
        smoothing = tf.reshape(namespace(kernel).astype(smoothing, dtype), [])
    tensors = Tensors(
        features=shapes.as_rows(features),
        kernel=tf.ensure_shape(kernel, [None, None]),
        bias=tf.zeros([num_classes], dtype) if bias is None else tf.ensure_shape(bias, [None]),
        weights=row_weights,
        labels=shapes.as_vector(labels),
        included=tf.not_equal(row_weights if skip_zero_weights else unmasked, 0.0),
        smoothing=smoothing,
    )
    z_loss, softcap = arguments.penalty("z_loss", z_loss), softcap_or_none(logit_softcap)
    plan = Plan(inputs, classes, transposed, z_loss, softcap, predict)
    loss, predicted = autodiff.loss(plan, tensors, summed=divisor is not None)
    # This factor of 1 makes the gradient wait for the checks, so that no NaN reaches the weights.
    loss = loss if passed is None else loss * tf.cast(passed, dtype)
    if divisor is None:
        loss = shapes.like(loss, labels)
    else:
        loss = reductions.divide(loss, divisor, labels, weights, mask)
    return HeadResult(loss, tensors.labels, predicted, row_weights)


def softcap_or_none(logit_softcap: Any) -> float | None:
    """A valid `logit_softcap`."""
    return None if logit_softcap is None else arguments.positive("logit_softcap", logit_softcap)


def _sizes(
    features: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, transposed: bool
) -> tuple[int | None, int | None]:
    """The numbers of inputs and of classes where they are known, once the shapes agree."""
    shape = kernel.shape[::-1] if transposed else kernel.shape
    if not (
        features.shape.rank != 0
        and shape.is_compatible_with([features.shape[-1], None])
        and shape[-1] != 0
        and (bias is None or bias.shape.is_compatible_with([shape[-1]]))
    ):
        raise checks.InvalidArgument(
            "`features`, `kernel` and `bias` must have shapes (..., inputs), (inputs, classes) and "
            f"(classes,), with at least one class. Received: {features.shape}, {shape} and "
            f"{None if bias is None else bias.shape}"
        )
    return shape[0], shape[1]
