"""The Keras focal losses of one distribution over the classes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import keras

from tflogreg.families import Terms, focal, namespace, softmax
from tflogreg.families.arrays import Array
from tflogreg.kernels import conversion
from tflogreg.kernels.backend import xp
from tflogreg.kernels.base import Operands
from tflogreg.kernels.dtypes import compute_dtype
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import options
from tflogreg.losses.base import Call
from tflogreg.losses.categorical import CategoricalLoss, OfClasses


@dataclass(frozen=True)
class DenseFocal(OfClasses):
    """The focal loss of labels with one column a class, which `pos_weight` multiplies."""

    gamma: float = 2.0

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        labels = self.columns(scores, operands)
        if operands.pos_weight is not None:
            labels = labels * operands.pos_weight
        if self.epsilon is not None:
            return focal.probability_terms(labels, scores, self.gamma, self.epsilon)
        log_p = softmax.log_softmax(scores)
        value, by_log_p, _ = focal.log_probability_terms(labels, log_p, self.gamma)
        return Terms(value, softmax.log_softmax_gradient(log_p, by_log_p))


@dataclass(frozen=True)
class SparseFocal(OfClasses):
    """The focal loss of class indices."""

    gamma: float = 2.0

    sparse: ClassVar[bool] = True

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        if self.epsilon is not None:
            labels = self.columns(scores, operands)
            return focal.probability_terms(labels, scores, self.gamma, self.epsilon)
        cross_entropy, gradient, _ = softmax.index_terms(self.indices(scores, operands), scores, 1)
        value, slope = focal.of_cross_entropy(cross_entropy, self.gamma)
        return Terms(value, gradient * namespace(scores).as_column(slope))


class _Focal(CategoricalLoss):
    def __init__(
        self, alpha: Any, gamma: float, from_logits: bool, axis: int, *common: Any
    ) -> None:
        super().__init__(*common)
        options.check_weights("alpha", alpha)
        self.alpha = alpha
        self.gamma = options.finite_number("gamma", gamma)
        self.from_logits = from_logits
        self.axis = axis

    def _alpha(self, scores: Array) -> Array:
        """One number, or a vector with one for each class."""
        dtype = compute_dtype(scores.dtype)
        alpha = xp.astype(self.alpha, dtype)
        if all(length == 1 for length in alpha.shape):
            return xp.reshape(alpha, ())
        # Keras broadcasts `alpha`, so one for classes on another axis has axes of length 1.
        return options.by_class("alpha", keras.ops.squeeze(alpha), scores, dtype)


@keras.saving.register_keras_serializable("tflogreg")
class CategoricalFocalCrossentropy(_Focal):
    """`keras.losses.CategoricalFocalCrossentropy`: `-Σ alpha · y · (1 - p)^gamma · log p`.

    `alpha` is one number, or one for each class.

    >>> round(float(CategoricalFocalCrossentropy(from_logits=True)([[1, 0]], [[0.0, 0.0]])), 4)
    0.0433
    """

    _options = ("alpha", "gamma", "from_logits", "label_smoothing", "axis")

    def __init__(
        self,
        alpha: Any = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: Any = 0.0,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(alpha, gamma, from_logits, axis, name, reduction, dtype)
        conversion.smoothing_or_none(label_smoothing)
        self.label_smoothing = label_smoothing

    def _losses(self, call: Call) -> Losses:
        labels, scores, epsilon = self._dense(call)
        kernel, alpha = DenseFocal(epsilon, self.gamma), self._alpha(scores)
        smoothing = conversion.smoothing_or_none(self.label_smoothing)
        return evaluate(kernel, labels, scores, smoothing=smoothing, pos_weight=alpha)


@keras.saving.register_keras_serializable("tflogreg")
class SparseCategoricalFocalCrossentropy(_Focal):
    """`keras.losses.SparseCategoricalFocalCrossentropy`: the same loss, for class indices."""

    _options = ("alpha", "gamma", "from_logits", "ignore_class", "axis")

    def __init__(
        self,
        alpha: Any = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "sparse_categorical_focal_crossentropy",
        dtype: Any = None,
    ) -> None:
        super().__init__(alpha, gamma, from_logits, axis, name, reduction, dtype)
        self.ignore_class = ignore_class

    def _losses(self, call: Call) -> Losses:
        labels, scores, epsilon = self._sparse(call)
        losses = evaluate(SparseFocal(epsilon, self.gamma), labels, scores)
        alpha = self._alpha(scores)
        alpha = options.of_labels(alpha, labels) if alpha.ndim else alpha
        values = xp.multiply_no_nan(losses.values, alpha)
        return self._ignoring(labels, losses._replace(values=values))


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: Any = 0.0,
    axis: int = -1,
) -> Array:
    """The loss of each sample under `CategoricalFocalCrossentropy`."""
    loss = CategoricalFocalCrossentropy(alpha, gamma, from_logits, label_smoothing, axis)
    return loss.call(y_true, y_pred)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def sparse_categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Array:
    """The loss of each sample under `SparseCategoricalFocalCrossentropy`."""
    loss = SparseCategoricalFocalCrossentropy(alpha, gamma, from_logits, ignore_class, axis)
    return loss.call(y_true, y_pred)
