"""The Keras loss of any family."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

from tflogreg import families
from tflogreg.families import Terms, arguments
from tflogreg.families import labels as label_rules
from tflogreg.families.arrays import Array
from tflogreg.kernels import checks, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.base import Kernel, Operands, Rule
from tflogreg.kernels.dtypes import widened
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses.base import Call, FamilyForm, Loss


def as_columns(family: families.Family, kind: str, y_true: Array, scores: Array) -> Array:
    """`y_true` with the rank of `scores`, or an error if its shape is another kind's."""
    columns = y_true = xp.as_tensor(y_true)
    width = label_rules.width(family, kind)
    if width == 1 and shapes.rank(y_true) == shapes.rank(scores) - 1:
        columns = xp.as_column(y_true)
    if not shapes.may_equal(shapes.of(columns), (*scores.shape[:-1], width)):
        raise checks.InvalidArgument(
            f"With `labels={kind!r}` the labels must be {label_rules.describe(family, kind)}, one "
            "for each row of scores. Set `labels` to the kind you have: one of "
            f"{label_rules.KINDS}. Received: labels of shape {shapes.of(y_true)} and scores of "
            f"shape {shapes.of(scores)}"
        )
    return columns


@dataclass(frozen=True)
class FamilyKernel(Kernel):
    """Any family's loss, for labels of one of `families.labels.KINDS`, with the scores' rank."""

    family: families.Family
    kind: str

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        # A user's family may rely on the number of scores, which a shared trace leaves open.
        scores = shapes.with_width(scores, self.family.num_scores)
        return self.family.terms(self._decoded(scores, operands.labels)[0], scores, order)

    def rules(self, scores: Array, labels: Array) -> Iterator[Rule]:
        expected = label_rules.describe(self.family, self.kind)
        message = f"With `labels={self.kind!r}` the labels must be {expected}."
        yield Rule(lambda: self._decoded(scores, labels)[1], message)

    def matched(self, labels: Array, scores: Array) -> Array:
        return shapes.same_rows(labels, scores)

    def _decoded(self, scores: Array, labels: Array) -> tuple[Array, Array]:
        labels = shapes.with_width(labels, label_rules.width(self.family, self.kind))
        return label_rules.decode(self.family, self.kind, labels, widened(scores).dtype)


@keras.saving.register_keras_serializable("tflogreg")
class FamilyLoss(Loss):
    """The loss of a family's scores, which the factories in `models` compile with.

    `labels` is `"integer"`, `"one_hot"` or `"signed"`; labels of another kind are an error.

    >>> loss = FamilyLoss(families.TwoClass(families.Probit()), labels="signed")
    >>> round(float(loss([1], [[-45.0]])), 2)
    1017.23
    """

    _options = ("labels",)

    def __init__(
        self,
        family: families.Family,
        labels: str = "integer",
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "family_loss",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        arguments.choice("labels", labels, families.labels.KINDS)
        self.family = families.checked(family)
        self.labels = labels

    def _losses(self, call: Call) -> Losses:
        scores = call.widened(call.y_pred)
        if scores.shape[-1] not in (None, self.family.num_scores):
            raise checks.InvalidArgument(
                f"{self.family} takes {self.family.num_scores} scores a row. "
                f"Received: `y_pred` of shape {shapes.of(scores)}"
            )
        labels = as_columns(self.family, self.labels, call.y_true, scores)
        return evaluate(FamilyKernel(self.family, self.labels), labels, scores)

    def family_form(self, units: int) -> FamilyForm:
        """This loss as `solve` minimises it, on a last layer of that many units."""
        return FamilyForm(self.family, self.labels)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "family": families.to_config(self.family)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> FamilyLoss:
        return cls(**{**config, "family": families.from_config(config["family"])})
