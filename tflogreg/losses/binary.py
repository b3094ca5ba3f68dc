"""The Keras cross-entropies with one prediction for each binary label."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import keras

from tflogreg import families
from tflogreg.families import Terms, clipped, namespace
from tflogreg.families import labels as label_rules
from tflogreg.families.arrays import Array
from tflogreg.kernels import conversion, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.base import Kernel, Operands, Rule
from tflogreg.kernels.dtypes import widened
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import options, probabilities
from tflogreg.losses.base import Call, FamilyForm
from tflogreg.losses.elementwise import ElementwiseLoss


@dataclass(frozen=True)
class SoftBinary(Kernel):
    """A binary loss of labels that may be soft, with an optional `smoothing` and `pos_weight`."""

    loss: families.BinaryLoss = families.Logit()  # noqa: RUF009
    reduces: bool = False
    """Whether the losses will be summed, after which the caller can't mask a placeholder label."""
    epsilon: float | None = None
    """If given, the scores are probabilities, which are kept this far from 0 and 1."""

    per_row: ClassVar[bool] = False

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        labels = namespace(scores).astype(operands.labels, scores.dtype)
        if operands.smoothing is not None:
            labels = labels * (1.0 - operands.smoothing) + 0.5 * operands.smoothing
        positive = labels if operands.pos_weight is None else labels * operands.pos_weight

        def of_logits(logits: Array) -> Terms:
            return self.loss.terms(positive, 1.0 - labels, logits, order)

        if self.epsilon is None:
            return of_logits(scores)
        return clipped.of_log_odds(of_logits, scores, self.epsilon)

    def rules(self, scores: Array, labels: Array) -> Iterator[Rule]:
        if self.epsilon is not None:
            test = functools.partial(probabilities.may_be_probabilities, scores)
            yield Rule(test, probabilities.NOT_PROBABILITIES, about_scores=True)
        if not self.reduces:
            finite = namespace(labels).isfinite
            yield Rule(lambda: finite(widened(labels)), "Labels must be finite.", gives_nan=True)
            return
        yield Rule(
            lambda: label_rules.near_unit_interval(widened(labels)),
            "Binary labels must be between 0 and 1, or at most 0.5 outside. Divide a mask of 0 and "
            "255 by 255. For labels of -1 and +1 use `nn.logistic_loss`. To skip a label, name it "
            "as `ignore_class` or give it weight 0.",
        )


class _OfLogits(ElementwiseLoss):
    from_logits: bool
    label_smoothing: Any
    pos_weight: Any = None

    def _binary_loss(self) -> families.BinaryLoss:
        return families.Logit()

    def _each(self, call: Call) -> Losses:
        scores, epsilon = probabilities.scores_of(call.y_pred, self.from_logits, softmax_axis=None)
        labels, scores = shapes.same_rank(call.y_true, call.widened(scores))
        reduces = call.is_final and call.divisor is not None
        kernel = SoftBinary(self._binary_loss(), reduces, epsilon)
        smoothing = conversion.smoothing_or_none(self.label_smoothing)
        each = evaluate(kernel, labels, scores, smoothing=smoothing, pos_weight=self.pos_weight)
        return self._ignoring(labels, each)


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

    def family_form(self, units: int) -> FamilyForm:
        """This loss as `solve` minimises it, on a last layer of that many units."""
        plain = self.get_config()
        pos_weight = 1.0 if self.pos_weight is None else plain["pos_weight"]
        return FamilyForm(
            families.MultiLabel(families.Logit(), units, pos_weight),
            "integer",
            "linear" if self.from_logits else "sigmoid",
            factor=1 / units,
            smoothing=plain["label_smoothing"] or 0.0,
            ignore_class=plain["ignore_class"],
        )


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
        dtype = each.values.dtype
        labels = xp.reshape(xp.astype(call.y_true, dtype), xp.shape(each.values))
        labels = labels + xp.astype(self.label_smoothing, dtype) * (0.5 - labels)
        weights = families.Focal.balance(xp.astype(self.alpha, dtype), labels, 1.0 - labels)
        return each._replace(values=xp.multiply_no_nan(each.values, weights))


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def binary_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: Any = 0.0,
    axis: Any = -1,
    pos_weight: Any = None,
) -> Array:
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
) -> Array:
    """The loss of each sample under `BinaryFocalCrossentropy`."""
    loss = BinaryFocalCrossentropy(
        apply_class_balancing, alpha, gamma, from_logits, label_smoothing, axis
    )
    return loss.call(y_true, y_pred)
