"""The accuracy of the fused classifier, which has each row's predicted class but no logits."""

from typing import Any

import keras
from keras import ops

_NAMES = ("accuracy", "acc", "sparse_categorical_accuracy")


@keras.saving.register_keras_serializable("tflogreg")
class FusedAccuracy(keras.metrics.SparseCategoricalAccuracy):
    """The accuracy of a vector of predicted classes, in which -1 marks a row to leave out."""

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if y_pred.dtype.is_floating:  # Under a strategy, Keras builds metrics with the scores.
            y_pred = ops.ravel(ops.argmax(y_pred, -1))
            y_true, sample_weight = ops.ravel(y_true), None
        weights = ops.cast(y_pred >= 0, self.dtype)
        if sample_weight is not None:
            weights *= ops.cast(sample_weight, self.dtype)
        matches = ops.cast(ops.equal(ops.cast(y_true, "int32"), y_pred), self.dtype)
        return keras.metrics.Mean.update_state(self, matches, weights)


def from_argument(argument: str, metrics: Any) -> list[FusedAccuracy] | None:
    """The metrics given to `compile`, each replaced by a `FusedAccuracy` of the same name."""
    return [_replaced(argument, metric) for metric in keras.tree.flatten(metrics or [])] or None


def _replaced(argument: str, metric: Any) -> FusedAccuracy:
    if isinstance(metric, str) and metric.lower() in _NAMES:
        return FusedAccuracy(name=metric)
    if type(metric) in (keras.metrics.SparseCategoricalAccuracy, FusedAccuracy):
        return FusedAccuracy(name=metric.name, dtype=metric.dtype)
    raise ValueError(
        f'`{argument}` may hold only "accuracy" or a `SparseCategoricalAccuracy`, because this '
        "model never holds the logits. Compute other metrics from `predict`. "
        f"Received: {metric!r}"
    )
