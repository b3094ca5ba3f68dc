"""The Keras loss of any family."""

from typing import Any

import keras

from tflogreg import arguments, checks, families, shapes
from tflogreg.families import labels as label_kinds
from tflogreg.kernels import FamilyFormula, Losses, evaluate
from tflogreg.kernels import columns as label_columns
from tflogreg.losses.base import Batch, Loss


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
        arguments.choice("labels", labels, label_kinds.KINDS)
        self.family = family
        self.labels = labels

    def _losses(self, batch: Batch) -> Losses:
        scores = batch.widened(batch.y_pred)
        if scores.shape[-1] not in (None, self.family.num_scores):
            raise checks.InvalidArgument(
                f"{self.family} takes {self.family.num_scores} scores a row. "
                f"Received: `y_pred` of shape {scores.shape}"
            )
        columns = label_columns.as_columns(self.family, self.labels, batch.y_true, scores)
        scores = shapes.same_rows(columns, scores)
        expected = label_kinds.describe(self.family, self.labels)
        message = f"With `labels={self.labels!r}` the labels must be {expected}."
        return evaluate(FamilyFormula(self.family, self.labels), columns, scores, message)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "family": families.to_config(self.family)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FamilyLoss":
        return cls(**{**config, "family": families.from_config(config["family"])})
