"""The Keras loss of any family."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg import checks, families
from tflogreg import labels as label_kinds


@keras.saving.register_keras_serializable("tflogreg")
class FamilyLoss(keras.losses.Loss):
    """The loss of a family's scores."""

    def __init__(
        self,
        family: families.Family,
        labels: str = "integer",
        reduction: str | None = "sum_over_batch_size",
        name: str = "family_loss",
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.family = family
        self.labels = labels

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        labels, valid = label_kinds.decode(self.family, self.labels, y_true, y_pred)
        expected = label_kinds.describe(self.family, self.labels)
        checks.require(tf.reduce_all(valid), f"With `labels={self.labels!r}` the labels must be {expected}.")

        @tf.custom_gradient
        def loss(scores: tf.Tensor) -> Any:
            return self.family.value(labels, scores), lambda up: up[..., None] * self.family.gradient(labels, scores)

        return checks.nan_unless(valid, loss(y_pred))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "family": families.to_config(self.family), "labels": self.labels}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FamilyLoss":
        return cls(**{**config, "family": families.from_config(config["family"])})
