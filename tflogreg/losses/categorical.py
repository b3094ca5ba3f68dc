"""The Keras cross-entropies of one distribution over the classes."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg.families import arguments
from tflogreg.kernels import checks, shapes
from tflogreg.kernels.categorical import DenseSoftmax, SparseSoftmax
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import options, probabilities
from tflogreg.losses.base import Call, Loss
from tflogreg.nn import conversion


class CategoricalLoss(Loss):
    """A loss of logits or probabilities whose classes run along `axis`."""

    from_logits: bool
    ignore_class: int | None = None

    def _dense(self, call: Call) -> tuple[tf.Tensor, tf.Tensor, float | None]:
        """Labels with one column a class, and what `_scores` gives, with the classes last."""
        labels, y_pred = call.y_true, call.y_pred
        rank = y_pred.shape.rank
        if rank and y_pred.shape[-1] == 1 and 1 < rank - 1 == labels.shape.rank:
            call = call._replace(y_pred=y_pred[..., 0])  # Keras drops such an axis too.
        scores, epsilon = self._scores(call)
        if rank is not None and (labels.shape.rank or 0) > scores.shape.rank:
            labels, _ = shapes.same_rank(labels, scores)
        return shapes.move_to_last(labels, self.axis), scores, epsilon

    def _sparse(self, call: Call) -> tuple[tf.Tensor, tf.Tensor, float | None]:
        """Class indices, and what `_scores` gives."""
        scores, epsilon = self._scores(call)
        return shapes.drop_label_axis(call.y_true, scores, self.axis), scores, epsilon

    def _scores(self, call: Call) -> tuple[tf.Tensor, float | None]:
        """What `probabilities.scores_of` gives, with the classes last."""
        shapes.is_last(self.axis, call.y_pred)  # Refuses an axis that isn't there.
        scores, epsilon = probabilities.scores_of(call.y_pred, self.from_logits, self.axis)
        scores = shapes.move_to_last(call.widened(scores), self.axis)
        message = (
            "A softmax over one class is always 1, so its loss is 0. For one output unit use "
            "`BinaryCrossentropy`; otherwise give the model one unit a class."
        )
        if scores.shape[-1] is None:
            shape = tf.shape(scores)
            scores = checks.guard(scores, tf.not_equal(shape[-1], 1), message, shape)
        elif scores.shape[-1] == 1:
            raise checks.InvalidArgument(
                f"{message} Received: `y_pred` of shape {call.y_pred.shape}"
            )
        return scores, epsilon

    def _ignoring(self, labels: tf.Tensor, losses: Losses) -> Losses:
        if self.ignore_class is None:
            return losses
        return losses._replace(kept=checks.differs(labels, self.ignore_class))


@keras.saving.register_keras_serializable("tflogreg")
class CategoricalCrossentropy(CategoricalLoss):
    """`keras.losses.CategoricalCrossentropy`, for labels with one column a class.

    `class_weight` has one number a class, as a sequence or a dictionary. It multiplies each row's
    sample weight by its class's, or for a soft label `y` by `Σ y · class_weight`.

    >>> loss = CategoricalCrossentropy(from_logits=True)
    >>> round(float(loss([[1, 0, 0]], [[2.0, -float("inf"), 0.5]])), 4)
    0.2014
    """

    _options = ("from_logits", "label_smoothing", "axis", "class_weight")

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: Any = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "categorical_crossentropy",
        dtype: Any = None,
        class_weight: Any = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        conversion.smoothing_or_none(label_smoothing)
        options.check_weights("class_weight", class_weight)
        self.from_logits = from_logits
        self.label_smoothing = label_smoothing
        self.axis = axis
        self.class_weight = class_weight

    def _losses(self, call: Call) -> Losses:
        labels, scores, epsilon = self._dense(call)
        smoothing = conversion.smoothing_or_none(self.label_smoothing)
        losses = evaluate(DenseSoftmax(epsilon), labels, scores, smoothing=smoothing)
        if self.class_weight is None:
            return losses
        weights = options.by_class("class_weight", self.class_weight, scores, losses.values.dtype)
        return losses._replace(weights=tf.reduce_sum(tf.cast(labels, weights.dtype) * weights, -1))


@keras.saving.register_keras_serializable("tflogreg")
class SparseCategoricalCrossentropy(CategoricalLoss):
    """`keras.losses.SparseCategoricalCrossentropy`, for labels that are class indices.

    `class_weight` has one number a class, as a sequence or a dictionary, and multiplies each row's
    sample weight by its class's. `z_loss` adds that factor times `(log Σ exp z)²` to each loss.

    >>> loss = SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    >>> round(float(loss([0, -1], [[0.0, 0.0], [5.0, 1.0]])), 4)
    0.6931
    """

    _options = ("from_logits", "ignore_class", "axis", "label_smoothing", "class_weight", "z_loss")

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = "sum_over_batch_size",
        axis: int = -1,
        label_smoothing: Any = 0.0,
        name: str | None = "sparse_categorical_crossentropy",
        dtype: Any = None,
        class_weight: Any = None,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(name, reduction, dtype)
        conversion.smoothing_or_none(label_smoothing)
        options.check_weights("class_weight", class_weight)
        self.from_logits = from_logits
        self.ignore_class = ignore_class
        self.axis = axis
        self.label_smoothing = label_smoothing
        self.class_weight = class_weight
        self.z_loss = arguments.penalty("z_loss", z_loss)

    def _losses(self, call: Call) -> Losses:
        labels, scores, epsilon = self._sparse(call)
        if self.z_loss and epsilon is not None:
            raise ValueError(
                "`z_loss` penalises the logits, which probabilities don't determine. Let the model "
                "output logits, and pass `from_logits=True`."
            )
        smoothing = conversion.smoothing_or_none(self.label_smoothing)
        losses = evaluate(SparseSoftmax(epsilon, self.z_loss), labels, scores, smoothing=smoothing)
        if self.class_weight is not None:
            dtype = losses.values.dtype
            weights = options.by_class("class_weight", self.class_weight, scores, dtype)
            losses = losses._replace(weights=options.of_labels(weights, labels))
        return self._ignoring(labels, losses)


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
