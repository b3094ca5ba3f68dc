"""The Keras cross-entropies with one prediction for each binary label."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg import families
from tflogreg.kernels import checks, shapes
from tflogreg.kernels.binary import SoftBinary
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import options, probabilities
from tflogreg.losses.base import Call
from tflogreg.losses.elementwise import ElementwiseLoss
from tflogreg.nn import conversion


class _OfLogits(ElementwiseLoss):
    from_logits: bool
    label_smoothing: Any
    pos_weight: Any = None
    ignore_class: int | None = None

    def _binary_loss(self) -> families.BinaryLoss:
        return families.Logit()

    def _each(self, call: Call) -> Losses:
        scores, epsilon = probabilities.scores_of(call.y_pred, self.from_logits, softmax_axis=None)
        labels, scores = shapes.same_rank(call.y_true, call.widened(scores))
        kernel = SoftBinary(self._binary_loss(), call.divisor is not None, epsilon)
        smoothing = conversion.smoothing_or_none(self.label_smoothing)
        each = evaluate(kernel, labels, scores, smoothing=smoothing, pos_weight=self.pos_weight)
        if self.ignore_class is None:
            return each
        return each._replace(kept=checks.differs(labels, self.ignore_class))


@keras.saving.register_keras_serializable("tflogreg")
class BinaryCrossentropy(_OfLogits):
    """`keras.losses.BinaryCrossentropy`, with two more arguments.

    `pos_weight`, one number or one for each label, multiplies the loss of the positives. Use it
    for multi-label targets, where `class_weight` in `fit` weighs a row by its first 1. Entries
    whose label is `ignore_class` are left out, and a mean is taken over the others.

    >>> loss = BinaryCrossentropy(from_logits=True, pos_weight=[3.0, 1.0])
    >>> round(float(loss([[1, 0]], [[0.0, 0.0]])), 4)
    1.3863
    """

    _options = ("from_logits", "label_smoothing", "axis", "pos_weight", "ignore_class")

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: Any = 0.0,
        axis: Any = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "binary_crossentropy",
        dtype: Any = None,
        pos_weight: Any = None,
        ignore_class: int | None = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        conversion.smoothing_or_none(label_smoothing)
        options.check_weights("pos_weight", pos_weight)
        self.from_logits = from_logits
        self.label_smoothing = label_smoothing
        self.axis = axis
        self.pos_weight = pos_weight
        self.ignore_class = ignore_class


@keras.saving.register_keras_serializable("tflogreg")
class BinaryFocalCrossentropy(_OfLogits):
    """`keras.losses.BinaryFocalCrossentropy`: the cross-entropy times `(1 - p)^gamma`.

    `p` is the predicted probability of the label. With `apply_class_balancing`, positive labels
    have the weight `alpha` and negative ones `1 - alpha`.

    >>> round(float(BinaryFocalCrossentropy(from_logits=True)([[1]], [[0.0]])), 4)
    0.1733
    """

    _options = ("apply_class_balancing", "alpha", "gamma", "from_logits", "label_smoothing", "axis")

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: Any = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: Any = 0.0,
        axis: Any = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "binary_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, reduction, dtype)
        conversion.smoothing_or_none(label_smoothing)
        options.check_weights("alpha", alpha)
        self.apply_class_balancing = apply_class_balancing
        self.alpha = alpha
        self.gamma = options.finite_number("gamma", gamma)
        self.from_logits = from_logits
        self.label_smoothing = label_smoothing
        self.axis = axis

    def _is_alpha_constant(self) -> bool:
        return isinstance(self.alpha, int | float)

    def _binary_loss(self) -> families.BinaryLoss:
        has_alpha = self.apply_class_balancing and self._is_alpha_constant()
        return families.Focal(self.gamma, self.alpha if has_alpha else None)

    def _each(self, call: Call) -> Losses:
        each = super()._each(call)
        if not self.apply_class_balancing or self._is_alpha_constant():
            return each
        # An `alpha` for each label, or one that changes, can't be compiled into the kernel.
        xp, dtype = families.namespace(each.values), each.values.dtype
        labels = tf.reshape(tf.cast(call.y_true, dtype), shapes.of(each.values))
        labels += xp.astype(self.label_smoothing, dtype) * (0.5 - labels)
        weights = families.Focal.balance(xp.astype(self.alpha, dtype), labels, 1.0 - labels)
        return each._replace(values=tf.math.multiply_no_nan(each.values, weights))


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


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def binary_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    apply_class_balancing: bool = False,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: Any = 0.0,
    axis: Any = -1,
) -> tf.Tensor:
    """The loss of each sample under `BinaryFocalCrossentropy`."""
    loss = BinaryFocalCrossentropy(
        apply_class_balancing, alpha, gamma, from_logits, label_smoothing, axis
    )
    return loss.call(y_true, y_pred)
