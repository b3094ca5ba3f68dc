"""Keras losses with one prediction a binary label: cross-entropy and the hinges."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tflogreg import checks, families, reduction, shapes
from tflogreg.kernels import Losses
from tflogreg.losses import probabilities
from tflogreg.losses.base import Batch, Loss
from tflogreg.nn import conversion, unchecked
from tflogreg.nn.conversion import smoothing_or_none
from tflogreg.reduction import Divisor


def _mean_along(
    axis: Any, batch: Batch, scores: tf.Tensor, loss: Callable[[tf.Tensor, tf.Tensor, bool], Losses]
) -> Losses:
    """The mean along `axis` of `loss(labels, scores, whether to average the last axis)`."""
    labels, scores = shapes.same_rank(batch.y_true, batch.widened(scores))
    if _weighs_each_prediction(batch, scores):
        each = loss(labels, scores, False)
        if batch.divisor is not Divisor.ONE or scores.shape.rank == 1:
            return each
        # A sum is of the samples' means, with weights as without.
        count = tf.reduce_prod(tf.gather(tf.shape(scores), np.mod(axis, scores.shape.rank)))
        return each._replace(values=each.values / tf.cast(count, each.values.dtype))
    if isinstance(axis, int) and shapes.is_last(axis, scores):
        return loss(labels, scores, True)
    each = loss(labels, scores, False)
    by_sample = tuple(c._replace(valid=tf.reduce_all(c.valid, axis)) for c in each.checks)
    return Losses(tf.reduce_mean(each.values, axis), by_sample).reporting(None)


def _weighs_each_prediction(batch: Batch, scores: tf.Tensor) -> bool:
    """Whether weights or a mask run along the axis that the mean would remove.

    They do for a sequence of single predictions, with labels of shape (batch, time).
    """
    rank = scores.shape.rank
    is_sequence = rank == 1 or batch.y_pred.shape.rank != batch.y_true.shape.rank
    return any(
        x is not None
        and rank
        and x.shape.rank == rank
        and x.shape[-1] != 1
        and (is_sequence or x.shape[-1] is not None)
        and scores.shape[-1] != 1
        for x in (batch.weights, batch.mask)
    )


@keras.saving.register_keras_serializable("tflogreg")
class BinaryCrossentropy(Loss):
    """`keras.losses.BinaryCrossentropy`, with a weight on the positive labels.

    `pos_weight`, one number or one for each label, multiplies the loss of the positives. Use it
    for multi-label targets, where `class_weight` in `fit` weighs a row by its first 1.

    >>> loss = BinaryCrossentropy(from_logits=True, pos_weight=[3.0, 1.0])
    >>> round(float(loss([[1, 0]], [[0.0, 0.0]])), 4)
    1.3863
    """

    _options = ("from_logits", "label_smoothing", "axis", "pos_weight")
    _has_class_axis = False

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: Any = 0.0,
        axis: Any = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "binary_crossentropy",
        dtype: Any = None,
        pos_weight: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        smoothing_or_none(label_smoothing)
        if pos_weight is not None and not tf.is_symbolic_tensor(pos_weight):
            values = np.asarray(pos_weight, float)
            if not (np.isfinite(values) & (values >= 0)).all():
                raise ValueError(
                    f"`pos_weight` must be finite and not negative. Received: {pos_weight}"
                )
        self.from_logits = from_logits
        self.label_smoothing = label_smoothing
        self.axis = axis
        self.pos_weight = pos_weight

    def _losses(self, batch: Batch) -> Losses:
        def of_logits(labels: tf.Tensor, logits: tf.Tensor, averaged: bool) -> Losses:
            return unchecked.binary(
                labels,
                logits,
                averaged=averaged,
                smoothing=smoothing_or_none(self.label_smoothing),
                pos_weight=self.pos_weight,
            )

        def of_probabilities(labels: tf.Tensor, y_pred: tf.Tensor, averaged: bool) -> Losses:
            def loss(p: tf.Tensor) -> Losses:
                p = probabilities.clip(p)
                return of_logits(labels, tf.math.log(p) - tf.math.log1p(-p), averaged)

            return probabilities.losses(y_pred, loss, per_row=averaged)

        logits = probabilities.logits_of(batch.y_pred, self.from_logits, softmax_axis=None)
        if logits is None:
            return _mean_along(self.axis, batch, batch.y_pred, of_probabilities)
        return _mean_along(self.axis, batch, logits, of_logits)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def binary_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: Any = 0.0,
    axis: Any = -1,
    pos_weight: Any = None,
) -> tf.Tensor:
    """The loss of each sample under `BinaryCrossentropy`."""
    loss = BinaryCrossentropy(from_logits, label_smoothing, axis, pos_weight=pos_weight)
    return loss.call(y_true, y_pred)


class _MarginLoss(Loss):
    _has_class_axis = False
    _loss: ClassVar[families.BinaryLoss]

    def _losses(self, batch: Batch) -> Losses:
        def loss(labels: tf.Tensor, scores: tf.Tensor, averaged: bool) -> Losses:
            signs = tf.cast(labels, tf.float32)
            is_minus = tf.equal(signs, -1.0)
            # Beside a -1 that counts, a 0 would be a third class.
            found = tf.cast(tf.reduce_any(is_minus, -1) if averaged else is_minus, tf.float32)
            counted, _ = reduction.combine(found, batch.weights, batch.mask, tf.float32)
            signed = tf.reduce_any(tf.not_equal(found if counted is None else found * counted, 0.0))
            is_third = signed & tf.equal(signs, 0.0)
            binary = tf.where(is_minus, 0.0, checks.nan_unless(~is_third, signs))
            message = "Hinge labels must be -1 or +1, or else 0 or 1."
            losses = unchecked.hard_binary(self._loss, binary, scores, message, averaged=averaged)
            return losses.reporting(labels)

        return _mean_along(-1, batch, batch.y_pred, loss)


@keras.saving.register_keras_serializable("tflogreg")
class Hinge(_MarginLoss):
    """`keras.losses.Hinge`: the mean of `max(0, 1 - y·z)`, for labels of ±1 or of 0 and 1.

    >>> float(Hinge()([[1], [-1]], [[0.5], [0.5]]))
    1.0
    """

    _loss = families.Hinge()

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)


@keras.saving.register_keras_serializable("tflogreg")
class SquaredHinge(_MarginLoss):
    """`keras.losses.SquaredHinge`: the mean of `max(0, 1 - y·z)²`, with the labels of `Hinge`."""

    _loss = families.SquaredHinge()

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "squared_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
