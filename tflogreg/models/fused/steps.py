"""What `FusedSoftmaxClassifier` does with a batch in `fit` and `evaluate`."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg.kernels import conversion, internals, reduction
from tflogreg.models.fused import head
from tflogreg.nn.fused.function import evaluate_head


@conversion.entry_point
def train(model: keras.Model, x: Any, y: Any, sample_weight: Any) -> None:
    """Updates the weights and the metrics."""
    with tf.GradientTape() as tape:
        loss = model.optimizer.scale_loss(tracked_loss(model, x, y, sample_weight, training=True))
    weights = model.trainable_weights
    model.optimizer.apply(tape.gradient(loss, weights), weights)


@conversion.entry_point
def tracked_loss(
    model: keras.Model, x: Any, y: Any, sample_weight: Any, training: bool
) -> tf.Tensor:
    """This replica's share of the loss, after the metrics have been updated."""
    features, is_tied = model.backbone(x, training=training), model.tie_to is not None
    result = evaluate_head(
        y,
        tf.cast(features, model.head.compute_dtype),
        head.matrix_of(model.tie_to) if is_tied else head.kernel_of(model.head, training),
        model.head.bias,
        sample_weight,
        mask=internals.mask_of(features),
        ignore_class=model.ignore_class,
        label_smoothing=model.label_smoothing,
        z_loss=model.z_loss,
        logit_softcap=model.logit_softcap,
        divisor=reduction.Divisor.COUNT,
        transposed=is_tied,
        predict=model._reports_accuracy,
        skip_zero_weights=not model._counts_zero_weights,
    )
    loss = result.loss
    loss += sum(tf.cast(tf.reduce_sum(extra), loss.dtype) for extra in model.losses)
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(loss, sample_weight=tf.shape(y)[0])
    if model._reports_accuracy:
        model.compute_metrics(x, result.labels, result.classes, result.weights)
    return reduction.per_replica(loss)
