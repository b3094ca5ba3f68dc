"""The weighted, reduced loss functions of `tf.compat.v1.losses`.

They take `loss_collection` so that calls keep working, but add nothing to a graph collection.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tflogreg.families import Hinge, Terms, clipped, namespace
from tflogreg.kernels import checks, conversion, reduction, shapes
from tflogreg.kernels.base import Operands, Rule
from tflogreg.kernels.conversion import smoothing_or_none
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses, Reduction
from tflogreg.kernels.tensorflow import graphs
from tflogreg.losses.binary import SoftBinary
from tflogreg.losses.categorical import DenseSoftmax, SparseSoftmax
from tflogreg.losses.margins import HardBinary


def _reduced(
    losses: Losses, weights: Any, scope: str | None, name: str, dtype: tf.DType
) -> tf.Tensor:
    divisor = reduction.look_up(reduction.VERSION_1, name)
    if isinstance(weights, int | float) and weights == 1:
        weights = None
    else:
        weights = conversion.as_labels(weights, losses.values, "weights")
        losses = losses._replace(values=_with_rank_of(weights, losses.values))
    result = tf.cast(reduction.reduce(losses, divisor, weights), dtype)
    return tf.identity(result, scope) if scope else result


def _with_rank_of(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values`, once the weights are found to be a scalar or to have their rank."""
    message = "`weights` must be a scalar, or have the rank of the losses and broadcast to them."
    if weights.shape.rank == 0:
        return values
    if weights.shape.rank is None or values.shape.rank is None:
        fits = tf.equal(tf.rank(weights), 0) | tf.equal(tf.rank(weights), tf.rank(values))
        return graphs.guard(values, fits, message, tf.shape(weights), tf.shape(values))
    if weights.shape.rank != values.shape.rank:
        raise checks.InvalidArgument(f"{message} Received: {weights.shape} and {values.shape}")
    return values


@conversion.entry_point
def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: str | None = None,
    loss_collection: Any = None,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> tf.Tensor:
    """The logistic loss of each logit, weighted and reduced.

    >>> round(float(sigmoid_cross_entropy([1, 0], [0.0, 9.0], weights=[2.0, 0.0])), 4)
    1.3863
    """
    logits = conversion.as_floats(logits)
    labels = conversion.as_labels(multi_class_labels, logits)
    kernel = SoftBinary(reduces=reduction != Reduction.NONE)
    losses = evaluate(kernel, labels, logits, smoothing=smoothing_or_none(label_smoothing))
    return _reduced(losses, weights, scope, reduction, logits.dtype)


@conversion.entry_point
def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: Any = 0,
    scope: str | None = None,
    loss_collection: Any = None,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> tf.Tensor:
    """The softmax loss of each row, weighted and reduced. No gradient goes into the labels."""
    logits = conversion.as_floats(logits)
    labels = tf.stop_gradient(conversion.as_labels(onehot_labels, logits))
    losses = evaluate(DenseSoftmax(), labels, logits, smoothing=smoothing_or_none(label_smoothing))
    return _reduced(losses, weights, scope, reduction, logits.dtype)


@conversion.entry_point
def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = None,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> tf.Tensor:
    """The softmax loss of each class index, weighted and reduced.

    The labels and the weights may have a last axis of length 1.
    """
    logits = conversion.as_floats(logits)
    labels = shapes.drop_label_axis(conversion.as_tensor(labels, "labels"), logits)
    if not isinstance(weights, int | float):
        weights = shapes.drop_label_axis(conversion.as_labels(weights, logits, "weights"), logits)
    losses = evaluate(SparseSoftmax(), labels, logits)
    return _reduced(losses, weights, scope, reduction, logits.dtype)


@dataclass(frozen=True)
class _FlatAtKink(Hinge):
    """TensorFlow 1's hinge has no slope where the margin is just met. Keras's has."""

    def of_shortfall(self, shortfall: tf.Tensor, order: int) -> Terms:
        slope = namespace(shortfall).astype(shortfall > 0.0, shortfall.dtype)
        return super().of_shortfall(shortfall, order)._replace(gradient=slope)


@conversion.entry_point
def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = None,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> tf.Tensor:
    """The hinge loss of each logit, for labels of 0 and 1, weighted and reduced.

    The result is float32 unless the logits are float64.
    """
    logits = conversion.as_tensor(logits, "logits")
    logits = logits if logits.dtype.is_floating else tf.cast(logits, tf.float32)
    message = "`labels` must be 0 or 1. For -1 and +1 use `losses.Hinge`."
    losses = evaluate(
        HardBinary(_FlatAtKink(), (0.0,), message), conversion.as_labels(labels, logits), logits
    )
    return _reduced(losses, weights, scope, reduction, losses.values.dtype)


@dataclass(frozen=True)
class _LogLoss(SoftBinary):
    """TensorFlow 1's loss of probabilities, which adds `epsilon` to them."""

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        labels = namespace(scores).astype(operands.labels, scores.dtype)
        return clipped.log_loss_terms(labels, scores, self.epsilon or 0.0)

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        message = "`predictions` must be from 0 to 1. For logits use `sigmoid_cross_entropy`."
        for rule in super().rules(scores, labels):
            yield rule._replace(message=message) if rule.about_scores else rule


@conversion.entry_point
def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: Any = None,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> tf.Tensor:
    """`-y log(p + ε) - (1 - y) log(1 - p + ε)` for each probability `p`, weighted and reduced.

    The result is float32 unless the predictions are float64.

    >>> round(float(log_loss([1, 0], [0.5, 0.5])), 4)
    0.6931
    """
    p = conversion.as_tensor(predictions, "predictions")
    p = p if p.dtype.is_floating else tf.cast(p, tf.float32)
    kernel = _LogLoss(reduces=reduction != Reduction.NONE, epsilon=float(epsilon))
    losses = evaluate(kernel, conversion.as_labels(labels, p), p)
    return _reduced(losses, weights, scope, reduction, losses.values.dtype)
