"""The Keras cross-entropies of one distribution over the classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import keras

from tflogreg.families import Terms, arguments, clipped, focal, namespace, softmax
from tflogreg.families import labels as label_rules
from tflogreg.families.arrays import Array
from tflogreg.families.softmax import Factored
from tflogreg.kernels import checks, conversion, shapes
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.base import Kernel, Operands, Rule
from tflogreg.kernels.dtypes import widened
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import options, probabilities
from tflogreg.losses.base import Call, FamilyForm, Loss

_ONE_CLASS = (
    "A softmax over one class is always 1, so its loss is 0. For one output unit use the binary "
    "loss, `BinaryCrossentropy`; otherwise give the model one unit a class."
)


def index_message(num_classes: int | None) -> str:
    """What valid class indices are."""
    return (
        f"Sparse labels must be whole numbers in the range [0, {num_classes or 'classes'}). To "
        "skip a label, name it as `ignore_class`, or give it weight 0 in a loss class."
    )


@dataclass(frozen=True)
class OfClasses(Kernel):
    """A kernel whose rows have one score for each class."""

    epsilon: float | None = None
    """If given, the scores are probabilities, which are kept this far from 0 and 1."""

    def rules(self, scores: Array, labels: Array) -> Iterator[Rule]:
        own = namespace(scores)
        if self.epsilon is not None:
            yield Rule(
                lambda: own.row_all(probabilities.may_be_probabilities(scores)),
                probabilities.NOT_PROBABILITIES,
                about_scores=True,
            )
        if self.sparse:
            message = index_message(scores.shape[-1])
            yield Rule(lambda: label_rules.class_indices(labels, own.width(scores))[1], message)
        else:
            yield Rule(
                lambda: own.isfinite(own.squeeze(own.row_sum(widened(labels)))),
                "Labels must be finite. To skip a row, give it weight 0 in a loss class.",
                gives_nan=True,
            )

    def indices(self, scores: Array, operands: Operands) -> Array:
        """Sparse labels as indices within range. The rules deal with those that weren't."""
        return label_rules.class_indices(operands.labels, namespace(scores).width(scores))[0]

    def columns(self, scores: Array, operands: Operands) -> Array:
        """The labels with one column a class, smoothed if the operands say so."""
        own, labels, smoothing = namespace(scores), operands.labels, operands.smoothing
        if self.sparse:
            labels = own.marks(self.indices(scores, operands), own.width(scores))
        labels = own.astype(labels, scores.dtype)
        if smoothing is None:
            return labels
        return labels * (1.0 - smoothing) + smoothing / own.astype(own.width(scores), scores.dtype)


@dataclass(frozen=True)
class DenseSoftmax(OfClasses):
    """The softmax loss of labels with one column a class, with an optional `smoothing`."""

    def factored(self, scores: Array, operands: Operands) -> Factored:
        if self.epsilon is not None:
            return super().factored(scores, operands)
        return softmax.dense_loss(self.columns(scores, operands), scores)

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        labels = self.columns(scores, operands)
        if self.epsilon is not None:
            return focal.probability_terms(labels, scores, 0.0, self.epsilon)
        return softmax.dense_terms(labels, scores, order)

    def operand_terms(self, scores: Array, operands: Operands) -> Terms:
        if self.epsilon is not None:
            return self.terms(scores, operands, 1)
        return softmax.linear_terms(self.columns(scores, operands), scores)


@dataclass(frozen=True)
class SparseSoftmax(OfClasses):
    """The softmax loss of class indices, with an optional `smoothing` and `z_loss`."""

    z_loss: float = 0.0

    sparse: ClassVar[bool] = True

    def factored(self, scores: Array, operands: Operands) -> Factored:
        if self.epsilon is not None or self.z_loss:
            return super().factored(scores, operands)
        if operands.smoothing is not None:
            return softmax.dense_loss(self.columns(scores, operands), scores)
        return softmax.index_loss(self.indices(scores, operands), scores)

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        def of_logits(logits: Array) -> Terms:
            if operands.smoothing is None:
                return softmax.index_terms(self.indices(logits, operands), logits, order)
            return softmax.dense_terms(self.columns(logits, operands), logits, order)

        if self.epsilon is not None:
            return clipped.of_log(of_logits, scores, self.epsilon)
        if not self.z_loss:
            return of_logits(scores)
        both = zip(of_logits(scores), softmax.z_loss_terms(scores, order), strict=True)
        return Terms(*(None if extra is None else x + self.z_loss * extra for x, extra in both))


class CategoricalLoss(Loss):
    """A loss of logits or probabilities whose classes run along `axis`."""

    from_logits: bool

    def _dense(self, call: Call) -> tuple[Array, Array, float | None]:
        """Labels with one column a class, and what `_scores` gives, with the classes last."""
        labels, y_pred = call.y_true, call.y_pred
        rank = shapes.rank(y_pred)
        if rank and y_pred.shape[-1] == 1 and 1 < rank - 1 == shapes.rank(labels):
            call = call._replace(y_pred=y_pred[..., 0])  # Keras drops such an axis too.
        scores, epsilon = self._scores(call)
        if rank is not None and (shapes.rank(labels) or 0) > shapes.rank(scores):
            labels, _ = shapes.same_rank(labels, scores)
        return shapes.move_to_last(labels, self.axis), scores, epsilon

    def _sparse(self, call: Call) -> tuple[Array, Array, float | None]:
        """Class indices, and what `_scores` gives."""
        scores, epsilon = self._scores(call)
        return shapes.drop_label_axis(call.y_true, scores, self.axis), scores, epsilon

    def _scores(self, call: Call) -> tuple[Array, float | None]:
        """What `probabilities.scores_of` gives, with the classes last."""
        shapes.is_last(self.axis, call.y_pred)  # Refuses an axis that isn't there.
        scores, epsilon = probabilities.scores_of(call.y_pred, self.from_logits, self.axis)
        scores = shapes.move_to_last(call.widened(scores), self.axis)
        message = _ONE_CLASS
        if scores.shape[-1] is None:
            scores = graphs.guard(scores, ~xp.equal(xp.width(scores), 1), message, xp.shape(scores))
        elif scores.shape[-1] == 1:
            raise checks.InvalidArgument(
                f"{message} Received: `y_pred` of shape {shapes.of(call.y_pred)}"
            )
        return scores, epsilon

    def _softmax_form(self, units: int, kind: str) -> FamilyForm:
        if units == 1:
            raise ValueError(f"{_ONE_CLASS} Received: a last layer of 1 unit")
        plain = self.get_config()
        if (weights := plain["class_weight"]) is not None:
            weights = options.listed("class_weight", weights, units)
        return FamilyForm(
            softmax.Softmax(units),
            kind,
            "linear" if self.from_logits else "softmax",
            smoothing=plain["label_smoothing"] or 0.0,
            class_weight=weights,
            ignore_class=plain.get("ignore_class"),
        )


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
        return losses._replace(weights=xp.sum(xp.astype(labels, weights.dtype) * weights, -1))

    def family_form(self, units: int) -> FamilyForm:
        """This loss as `solve` minimises it, on a last layer of that many units."""
        return self._softmax_form(units, "one_hot")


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

    def family_form(self, units: int) -> FamilyForm:
        """This loss as `solve` minimises it, on a last layer of that many units."""
        if self.z_loss:
            raise ValueError(
                "An exact fit can't honour the `z_loss` of SparseCategoricalCrossentropy. Remove "
                f"it, or train with `model.fit`. Received: z_loss={self.z_loss}"
            )
        return self._softmax_form(units, "integer")


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: Any = 0.0, axis: int = -1
) -> Array:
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
) -> Array:
    """The loss of each sample under `SparseCategoricalCrossentropy`."""
    loss = SparseCategoricalCrossentropy(
        from_logits, ignore_class, axis=axis, label_smoothing=label_smoothing
    )
    return loss.call(y_true, y_pred)
