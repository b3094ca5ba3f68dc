"""The Keras loss of any family."""

from typing import Any

import keras

from tflogreg import families
from tflogreg.families import arguments
from tflogreg.kernels import checks, columns
from tflogreg.kernels.categorical import FamilyKernel
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses.base import Call, Loss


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
                f"Received: `y_pred` of shape {scores.shape}"
            )
        labels = columns.as_columns(self.family, self.labels, call.y_true, scores)
        return evaluate(FamilyKernel(self.family, self.labels), labels, scores)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "family": families.to_config(self.family)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> FamilyLoss:
        return cls(**{**config, "family": families.from_config(config["family"])})
