"""Keras losses of one distribution over the classes."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg import checks, shapes
from tflogreg.kernels import Losses, SoftmaxFormula
from tflogreg.kernels.evaluate import Check
from tflogreg.losses import probabilities
from tflogreg.losses.base import Batch, Loss
from tflogreg.nn import conversion, unchecked
from tflogreg.nn.conversion import smoothing_or_none


def _classes_last(batch: Batch, from_logits: bool, axis: int) -> tuple[tf.Tensor, bool]:
    """The logits if there are any, else the probabilities, and whether they are logits."""
    shapes.is_last(axis, batch.y_pred)
    logits = probabilities.logits_of(batch.y_pred, from_logits, softmax_axis=axis)
    scores = shapes.move_to_last(batch.widened(batch.y_pred if logits is None else logits), axis)
    message = (
        "A softmax over one class is always 1, so its loss is 0. For one output unit use "
        "`BinaryCrossentropy`; otherwise give the model one unit a class."
    )
    if scores.shape[-1] is None:
        scores = checks.guard(
            scores, tf.not_equal(tf.shape(scores)[-1], 1), message, tf.shape(scores)
        )
    elif scores.shape[-1] == 1:
        raise checks.InvalidArgument(f"{message} Received: `y_pred` of shape {batch.y_pred.shape}")
    return scores, logits is not None


@keras.saving.register_keras_serializable("tflogreg")
class CategoricalCrossentropy(Loss):
    """`keras.losses.CategoricalCrossentropy`, for labels with one column a class.

    >>> loss = CategoricalCrossentropy(from_logits=True)
    >>> round(float(loss([[1, 0, 0]], [[2.0, -float("inf"), 0.5]])), 4)
    0.2014
    """

    _options = ("from_logits", "label_smoothing", "axis")

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: Any = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        smoothing_or_none(label_smoothing)
        self.from_logits = from_logits
        self.label_smoothing = label_smoothing
        self.axis = axis

    def _losses(self, batch: Batch) -> Losses:
        labels, y_pred = batch.y_true, batch.y_pred
        if (
            y_pred.shape.rank
            and y_pred.shape[-1] == 1
            and 1 < y_pred.shape.rank - 1 == labels.shape.rank
        ):
            batch = batch._replace(y_pred=y_pred[..., 0])  # Keras drops such an axis too.
        scores, are_logits = _classes_last(batch, self.from_logits, self.axis)
        if (
            None not in (labels.shape.rank, scores.shape.rank)
            and labels.shape.rank > scores.shape.rank
        ):
            labels, _ = shapes.same_rank(labels, scores)
        labels = shapes.move_to_last(labels, self.axis)
        smoothing = smoothing_or_none(self.label_smoothing)
        if are_logits:
            return unchecked.softmax(labels, scores, smoothing=smoothing)

        def of_probabilities(p: tf.Tensor) -> Losses:
            # Keras doesn't normalise again after clipping, so this is no softmax of log p.
            p = shapes.matched(labels, p)
            p = probabilities.clip(tf.math.divide_no_nan(p, tf.reduce_sum(p, -1, keepdims=True)))
            given = {} if smoothing is None else {"smoothing": checks.as_dtype(smoothing, p.dtype)}
            targets, valid = SoftmaxFormula().targets({"labels": labels, **given}, p)
            targets = tf.where(valid[..., None], targets, tf.constant(0, p.dtype))
            losses = Losses(-tf.reduce_sum(targets * tf.math.log(p), -1), ())
            return losses.also_checking(Check(valid, unchecked.COLUMNS_MESSAGE, labels))

        return probabilities.losses(scores, of_probabilities)


@keras.saving.register_keras_serializable("tflogreg")
class SparseCategoricalCrossentropy(Loss):
    """`keras.losses.SparseCategoricalCrossentropy`, for labels that are class indices.

    >>> loss = SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    >>> round(float(loss([0, -1], [[0.0, 0.0], [5.0, 1.0]])), 4)
    0.6931
    """

    _options = ("from_logits", "ignore_class", "axis", "label_smoothing")

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = "sum_over_batch_size",
        axis: int = -1,
        label_smoothing: Any = 0.0,
        name: str | None = "sparse_categorical_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        smoothing_or_none(label_smoothing)
        self.from_logits = from_logits
        self.ignore_class = ignore_class
        self.axis = axis
        self.label_smoothing = label_smoothing

    def _losses(self, batch: Batch) -> Losses:
        scores, are_logits = _classes_last(batch, self.from_logits, self.axis)
        labels = shapes.drop_label_axis(batch.y_true, scores, self.axis)

        def of_logits(logits: tf.Tensor) -> Losses:
            smoothing = smoothing_or_none(self.label_smoothing)
            return unchecked.sparse_softmax(labels, logits, smoothing=smoothing)

        if are_logits:
            losses = of_logits(scores)
        else:
            losses = probabilities.losses(
                scores, lambda p: of_logits(tf.math.log(probabilities.clip(p)))
            )
        if self.ignore_class is None:
            return losses
        return losses._replace(kept=checks.differs(labels, self.ignore_class))


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: Any = 0.0, axis: int = -1
) -> tf.Tensor:
    """The loss of each sample under `CategoricalCrossentropy`."""
    return CategoricalCrossentropy(from_logits, label_smoothing, axis).call(y_true, y_pred)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def sparse_categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: Any = 0.0,
) -> tf.Tensor:
    """The loss of each sample under `SparseCategoricalCrossentropy`."""
    loss = SparseCategoricalCrossentropy(
        from_logits, ignore_class, axis=axis, label_smoothing=label_smoothing
    )
    return loss.call(y_true, y_pred)
