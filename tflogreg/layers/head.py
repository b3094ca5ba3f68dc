"""The linear head, and the steps from its scores to probabilities or votes."""

from typing import Any

import keras
import numpy as np

from tflogreg import families
from tflogreg.families import arguments, predictions
from tflogreg.families import labels as label_kinds
from tflogreg.families.arrays import Array
from tflogreg.kernels import activations
from tflogreg.kernels.backend import xp
from tflogreg.kernels.dtypes import widened


class InDefaultPrecision(keras.regularizers.Regularizer):
    """Keras casts the compiled loss to `floatx`, then fails to add a float64 penalty to it."""

    def __init__(self, regularizer: keras.regularizers.Regularizer) -> None:
        self.regularizer = regularizer

    def __call__(self, weights: Array) -> Array:
        return xp.astype(self.regularizer(weights), keras.config.floatx())


@keras.saving.register_keras_serializable("tflogreg")
class LinearHead(keras.layers.Dense):
    """A `Dense` layer that outputs a family's scores and remembers what they mean.

    Args:
        family: decides the number of scores, and how they map to classes and probabilities.
        labels: the kind of labels, as in the factories. With `"signed"`, classes are -1 and +1.
        **kwargs: those of `keras.layers.Dense`, but for `units` and `activation`.

    >>> head = LinearHead(families.OneVsOne(families.Logit(), 4))
    >>> head(keras.ops.ones((2, 5))).shape
    TensorShape([2, 6])
    """

    has_thresholds = False

    def __init__(self, family: families.Family, labels: str = "integer", **kwargs: Any) -> None:
        arguments.choice("labels", labels, label_kinds.KINDS)
        is_binary = families.checked(family).num_classes == 2 or family.multilabel
        if labels == "signed" and not is_binary:
            raise ValueError(
                'labels="signed" (-1 and +1) needs two classes. Use labels="integer" or '
                f'"one_hot". Received: {family.num_classes} classes'
            )
        if family.has_thresholds != self.has_thresholds:
            raise ValueError(
                "An `Ordinal` family needs an `OrdinalHead`, and any other a `LinearHead`. "
                f"Received: {type(self).__name__} with {family}"
            )
        units = 1 if family.has_thresholds else family.num_scores
        super().__init__(units=units, activation=None, **kwargs)
        self.family = family
        self.labels = labels

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        for weight in self.weights:
            if weight.regularizer is not None and weight.dtype != keras.config.floatx():
                weight.regularizer = InDefaultPrecision(weight.regularizer)

    def weights_for(self, kernel: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        """What `set_weights` takes to give the layer this kernel and this bias."""
        return [kernel, bias] if self.use_bias else [kernel]

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["units"], config["activation"]
        return {**config, "family": families.to_config(self.family), "labels": self.labels}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> LinearHead:
        return super().from_config({**config, "family": families.from_config(config["family"])})


class _FromScores(keras.layers.Layer):
    """One value a class, in the scores' own precision but at least float32."""

    def __init__(self, family: families.Family, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.family = families.checked(family)
        self.input_spec = keras.InputSpec(axes={-1: family.num_scores})
        self.supports_masking = True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "family": families.to_config(self.family)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> _FromScores:
        return cls(**{**config, "family": families.from_config(config["family"])})


@keras.saving.register_keras_serializable("tflogreg")
class Probabilities(_FromScores):
    """A family's scores in, one probability a class out (a label, if multi-label).

    >>> Probabilities(families.TwoClass(families.Probit()))(keras.ops.zeros((1, 1))).numpy()
    array([[0.5, 0.5]], dtype=float32)
    """

    def __init__(self, family: families.Family, **kwargs: Any) -> None:
        super().__init__(family, **kwargs)
        if not family.has_probabilities:
            family.probabilities(np.zeros((1, family.num_scores)))  # Raises, with its own reason.

    def call(self, scores: Array) -> Array:
        scores = widened(scores)
        with activations.exportable(self.family, scores):
            return predictions.probabilities(self.family, scores)


@keras.saving.register_keras_serializable("tflogreg")
class Votes(_FromScores):
    """One-vs-one scores in, each class's votes out, plus a confidence within ±0.2 to break ties.

    >>> Votes(families.OneVsOne(families.Logit(), 3))(keras.ops.ones((1, 3))).numpy().round()
    array([[-0.,  1.,  2.]], dtype=float32)
    """

    family: families.OneVsOne

    def __init__(self, family: families.OneVsOne, **kwargs: Any) -> None:
        if not isinstance(family, families.OneVsOne):
            raise ValueError(
                "Only a `OneVsOne` family votes. For the others, use `Probabilities` or the "
                f"scores themselves. Received: family={family!r}"
            )
        super().__init__(family, **kwargs)

    def call(self, scores: Array) -> Array:
        scores = widened(scores)
        with activations.exportable(self.family, scores):
            return self.family.decision_values(scores)
