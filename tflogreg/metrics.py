"""Metrics of scores."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg import families
from tflogreg.kernels import columns as label_columns
from tflogreg.layers.head import widened


@keras.saving.register_keras_serializable("tflogreg")
class Accuracy(keras.metrics.MeanMetricWrapper):
    """How often a family's predicted class is the labelled one; for multi-label, label by label.

    Keras's `"accuracy"` cuts a single output at 0.5, which is wrong for a score.

    >>> accuracy = Accuracy(families.TwoClass(families.Logit()))
    >>> float(accuracy(tf.constant([1, 1, 0]), tf.constant([[0.2], [3.0], [-1.0]])))
    1.0
    """

    def __init__(
        self,
        family: families.Family,
        labels: str = "integer",
        name: str = "accuracy",
        dtype: Any = None,
    ) -> None:
        super().__init__(self._matches, name=name, dtype=dtype)
        self.family = family
        self.labels = labels
        self._direction = "up"  # Read by callbacks such as EarlyStopping.

    def _matches(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        scores = widened(y_pred)
        labels, _ = label_columns.decode(self.family, self.labels, y_true, scores)
        predicted = self.family.classes(scores)
        if isinstance(self.family, families.MultiLabel):
            return tf.reduce_mean(tf.cast(tf.equal(labels > 0.5, predicted > 0), self.dtype), -1)
        if labels.dtype.is_floating:
            labels = tf.argmax(labels, -1)
        return tf.cast(tf.equal(tf.cast(labels, tf.int32), predicted), self.dtype)

    def get_config(self) -> dict[str, Any]:
        family = families.to_config(self.family)
        return {"family": family, "labels": self.labels, "name": self.name, "dtype": self.dtype}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Accuracy":
        return cls(**{**config, "family": families.from_config(config["family"])})
