"""The Keras hinge losses."""

import math
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tflogreg import families
from tflogreg.kernels import categorical, reduction, shapes
from tflogreg.kernels.binary import HardBinary
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses.base import Call, Loss
from tflogreg.losses.elementwise import ElementwiseLoss, weighs_each_prediction
from tflogreg.nn import conversion

_LABELS = "Hinge labels must be -1 or +1, or else 0 or 1."


class _MarginLoss(ElementwiseLoss):
    _loss: ClassVar[families.BinaryLoss]

    def _each(self, call: Call) -> Losses:
        given, scores = shapes.same_rank(call.y_true, call.widened(call.y_pred))
        signs = tf.cast(given, tf.float32)
        # Beside a -1 that counts, a 0 would be a third class.
        minus = tf.equal(signs, -1.0)
        if not weighs_each_prediction(call, scores):
            minus = tf.reduce_any(minus, -1)
        counted, _ = reduction.combine(minus, call.weights, call.mask, tf.float32)
        is_signed = tf.reduce_any(minus if counted is None else minus & tf.not_equal(counted, 0.0))
        labels = tf.where(is_signed & tf.equal(signs, 0.0), math.nan, signs)
        each = evaluate(HardBinary(self._loss, (0.0, -1.0), _LABELS), labels, scores)
        return each._replace(checks=tuple(c._replace(received=given) for c in each.checks))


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
        super().__init__(name, reduction, dtype)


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
        super().__init__(name, reduction, dtype)


@keras.saving.register_keras_serializable("tflogreg")
class CategoricalHinge(Loss):
    """`keras.losses.CategoricalHinge`: `max(0, 1 + max((1 - y)·z) - Σ y·z)` for one-hot labels.

    >>> float(CategoricalHinge()([[1, 0, 0]], [[2.0, 1.5, -float("inf")]]))
    0.5
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "categorical_hinge",
        dtype: Any = None,
    ) -> None:
        super().__init__(name, reduction, dtype)

    def _losses(self, call: Call) -> Losses:
        labels, scores = shapes.same_rank(call.y_true, call.widened(call.y_pred))
        return evaluate(categorical.DenseHinge(), labels, scores)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def hinge(y_true: Any, y_pred: Any) -> tf.Tensor:
    """The loss of each sample under `Hinge`."""
    return Hinge().call(y_true, y_pred)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def squared_hinge(y_true: Any, y_pred: Any) -> tf.Tensor:
    """The loss of each sample under `SquaredHinge`."""
    return SquaredHinge().call(y_true, y_pred)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def categorical_hinge(y_true: Any, y_pred: Any) -> tf.Tensor:
    """The loss of each sample under `CategoricalHinge`."""
    return CategoricalHinge().call(y_true, y_pred)
