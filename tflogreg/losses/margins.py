"""The Keras hinge losses."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import keras

from tflogreg import families
from tflogreg.families import Terms, namespace
from tflogreg.families.arrays import Array
from tflogreg.families.hinge import categorical_hinge_terms
from tflogreg.kernels import conversion, reduction, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.base import Kernel, Operands, Rule
from tflogreg.kernels.dtypes import widened
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses.base import Call, FamilyForm, Loss
from tflogreg.losses.categorical import OfClasses
from tflogreg.losses.elementwise import ElementwiseLoss, weighs_each_prediction

_LABELS = "Hinge labels must be -1 or +1, or else 0 or 1."


@dataclass(frozen=True)
class HardBinary(Kernel):
    """A binary loss of labels that are 1 or one of `negatives`. `message` says so in an error."""

    loss: families.BinaryLoss
    negatives: tuple[float, ...]
    message: str

    per_row: ClassVar[bool] = False

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        is_positive = namespace(scores).astype(widened(operands.labels) > 0.0, scores.dtype)
        return self.loss.signed_terms(2.0 * is_positive - 1.0, scores, order)

    def rules(self, scores: Array, labels: Array) -> Iterator[Rule]:
        def test() -> Array:
            equal = functools.partial(namespace(labels).equal, widened(labels))
            return functools.reduce(operator.or_, map(equal, (1.0, *self.negatives)))

        yield Rule(test, self.message)


@dataclass(frozen=True)
class DenseHinge(OfClasses):
    """Keras's hinge against the best other class, for labels with one column a class."""

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        return categorical_hinge_terms(self.columns(scores, operands), scores, order)


class _MarginLoss(ElementwiseLoss):
    _loss: ClassVar[families.BinaryLoss]

    def _each(self, call: Call) -> Losses:
        given, scores = shapes.same_rank(call.y_true, call.widened(call.y_pred))
        signs = xp.astype(given, xp.float32)
        # Beside a -1 that counts, a 0 would be a third class.
        minus = xp.equal(signs, -1.0)
        if not weighs_each_prediction(call, scores):
            minus = ~xp.all(~minus, -1)
        counted, _ = reduction.combine(minus, call.weights, call.mask, xp.float32)
        is_signed = ~xp.all(~minus if counted is None else ~minus | xp.equal(counted, 0.0))
        labels = xp.where(is_signed & xp.equal(signs, 0.0), math.nan, signs)
        each = evaluate(HardBinary(self._loss, (0.0, -1.0), _LABELS), labels, scores)
        return each._replace(checks=tuple(c._replace(received=given) for c in each.checks))

    def family_form(self, units: int) -> FamilyForm:
        """This loss as `solve` minimises it, on a last layer of that many units."""
        return FamilyForm(families.MultiLabel(self._loss, units), "signed", factor=1 / units)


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
        return evaluate(DenseHinge(), labels, scores)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def hinge(y_true: Any, y_pred: Any) -> Array:
    """The loss of each sample under `Hinge`."""
    return Hinge().call(y_true, y_pred)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def squared_hinge(y_true: Any, y_pred: Any) -> Array:
    """The loss of each sample under `SquaredHinge`."""
    return SquaredHinge().call(y_true, y_pred)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def categorical_hinge(y_true: Any, y_pred: Any) -> Array:
    """The loss of each sample under `CategoricalHinge`."""
    return CategoricalHinge().call(y_true, y_pred)
