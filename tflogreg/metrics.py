"""Drop-in versions of the cross-entropy metrics of `keras.metrics`, and a family's accuracy.

Every other name is `keras.metrics`'s own.
"""

import math
from typing import Any

import keras

from tflogreg import families, losses, mirroring
from tflogreg.families.arrays import Array
from tflogreg.kernels import conversion, internals, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.dtypes import widened
from tflogreg.losses import (
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    categorical_hinge,
    hinge,
    kl_divergence,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from tflogreg.losses.base import Loss
from tflogreg.losses.family import as_columns

__all__ = [
    "Accuracy",
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "SparseCategoricalCrossentropy",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "get",
    "hinge",
    "kl_divergence",
    "sparse_categorical_crossentropy",
    "squared_hinge",
]
__all__ += mirroring.passed_names(keras.metrics, __all__)


@keras.saving.register_keras_serializable("tflogreg")
class Accuracy(keras.metrics.Accuracy):
    """How often a family's predicted class is the labelled one; for multi-label, label by label.

    Keras's `"accuracy"` cuts a single output at 0.5, which is wrong for a score. With no family
    this is `keras.metrics.Accuracy`, and takes its arguments.

    >>> accuracy = Accuracy(families.TwoClass(families.Logit()))
    >>> float(accuracy([1, 1, 0], [[0.2], [3.0], [-1.0]]))
    1.0
    """

    def __init__(
        self, family: Any = None, labels: Any = "integer", name: str = "accuracy", dtype: Any = None
    ) -> None:
        if isinstance(family, str):  # Keras's first two arguments are the name and the dtype.
            name, dtype = family, dtype if labels == "integer" else labels
            family, labels = None, "integer"
        super().__init__(name=name, dtype=dtype)
        self.family = family if family is None else families.checked(family)
        self.labels = labels

    @conversion.entry_point
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if self.family is None:
            return super().update_state(y_true, y_pred, sample_weight)
        scores = widened(xp.as_tensor(y_pred))
        rank = _known_rank(scores, "y_pred") - 1
        columns = as_columns(self.family, self.labels, y_true, scores)
        labels, valid = families.labels.decode(self.family, self.labels, columns, scores.dtype)
        predicted = self.family.classes(scores)
        if self.family.multilabel:
            matches = xp.mean(xp.astype(xp.equal(labels > 0.5, predicted > 0), self.dtype), -1)
        else:
            labels = xp.argmax(labels) if xp.is_floating(labels) else labels
            matches = xp.astype(xp.equal(labels, predicted), self.dtype)
        matches = xp.where(valid, matches, 0.0)  # An invalid label matches no prediction.
        weights = _weights(rank, sample_weight, internals.mask_of(y_pred), self.dtype)
        return keras.metrics.Mean.update_state(self, matches, weights)

    def get_config(self) -> dict[str, Any]:
        if self.family is None:
            return super().get_config()
        family = families.to_config(self.family)
        return {**super().get_config(), "family": family, "labels": self.labels}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Accuracy:
        if "family" in config:
            config = {**config, "family": families.from_config(config["family"])}
        return cls(**config)


def _known_rank(x: Array, name: str) -> int:
    if shapes.rank(x) is None:
        raise ValueError(
            f"A metric needs to know the number of axes of `{name}`. Give it with "
            "`tf.ensure_shape` or in the `input_signature`. Received: a tensor of unknown rank"
        )
    return shapes.rank(x)


def _weights(rank: int, sample_weight: Any, mask: Any, dtype: Any) -> Array:
    """The weights times the mask, for values of this rank. A metric aligns their first axes."""
    product = None
    for factor in (sample_weight, mask):
        if factor is not None:
            factor = xp.astype(factor, dtype)
            if _known_rank(factor, "sample_weight") == rank + 1 and factor.shape[-1] == 1:
                factor = factor[..., 0]
            factor = factor[(..., *[None] * (rank - shapes.rank(factor)))]
            product = factor if product is None else product * factor
    return product


class _MeanLoss(keras.metrics.Mean):
    """The mean of a loss over the entries that have weight, and aren't masked or ignored."""

    def __init__(self, loss: type[Loss], name: str, dtype: Any, **options: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        self._loss, self._options = loss(**options), tuple(options)
        for option, value in options.items():
            setattr(self, option, value)
        internals.set_direction(self, "down")

    @conversion.entry_point
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if conversion.is_ragged(y_pred):
            raise ValueError("A metric can't take ragged predictions: pass their `flat_values`.")
        dtype = "float64" if self.dtype == "float64" else "float32"
        y_pred = conversion.as_tensor(y_pred, "y_pred")
        weights = _weights(max(_known_rank(y_pred, "y_pred") - 1, 1), sample_weight, None, dtype)
        values, weights = self._loss.weighed(y_true, y_pred, weights, dtype)
        # As in Keras, a sample counts by the mean of its weights, however many entries it has.
        per_sample = xp.astype(math.prod(keras.ops.shape(values)[1:]), weights.dtype)
        total = xp.sum(weights)
        mean = xp.divide_no_nan(xp.sum(values), total)
        return super().update_state(mean[None], xp.divide_no_nan(total, per_sample)[None])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{name: getattr(self, name) for name in self._options}}


@keras.saving.register_keras_serializable("tflogreg", "BinaryCrossentropyMetric")
class BinaryCrossentropy(_MeanLoss):
    """`keras.metrics.BinaryCrossentropy`, with the values of `losses.BinaryCrossentropy`."""

    def __init__(
        self,
        name: str = "binary_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        ignore_class: int | None = None,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing}
        super().__init__(
            losses.BinaryCrossentropy, name, dtype, ignore_class=ignore_class, **options
        )


@keras.saving.register_keras_serializable("tflogreg", "CategoricalCrossentropyMetric")
class CategoricalCrossentropy(_MeanLoss):
    """`keras.metrics.CategoricalCrossentropy`, with the values of the loss of that name.

    >>> metric = CategoricalCrossentropy(from_logits=True)
    >>> round(float(metric([[1, 0, 0]], [[2.0, -float("inf"), 0.5]])), 4)
    0.2014
    """

    def __init__(
        self,
        name: str = "categorical_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        axis: int = -1,
    ) -> None:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing, "axis": axis}
        super().__init__(losses.CategoricalCrossentropy, name, dtype, **options)


@keras.saving.register_keras_serializable("tflogreg", "SparseCategoricalCrossentropyMetric")
class SparseCategoricalCrossentropy(_MeanLoss):
    """`keras.metrics.SparseCategoricalCrossentropy`, with the values of the loss of that name."""

    def __init__(
        self,
        name: str = "sparse_categorical_crossentropy",
        dtype: Any = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        options = {"from_logits": from_logits, "ignore_class": ignore_class, "axis": axis}
        super().__init__(losses.SparseCategoricalCrossentropy, name, dtype, **options)


def get(identifier: Any) -> Any:
    """`keras.metrics.get`, which for a name or a config gives our metric where we have one."""
    return mirroring.get(keras.metrics, globals(), identifier)


def __getattr__(name: str) -> Any:
    return mirroring.passed_through(keras.metrics, __name__, name)


def __dir__() -> list[str]:
    return __all__
