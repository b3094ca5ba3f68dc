"""Endpoint layers: they add a loss to the model and return probabilities."""

from typing import Any, ClassVar

import keras

from tflogreg import losses
from tflogreg.families.arrays import Array
from tflogreg.kernels import activations, conversion, internals, shapes
from tflogreg.kernels import reduction as reductions
from tflogreg.kernels.backend import xp
from tflogreg.kernels.dtypes import compute_dtype
from tflogreg.losses.base import Loss

_REDUCTIONS = {name: reductions.KERAS[name] for name in ("mean", "sum")}


class _Endpoint(keras.layers.Layer):
    """`layer(logits, labels=None, weights=None)` gives probabilities, in float32 at least.

    With labels, it also adds their loss to the model, reduced by `"mean"` or `"sum"` as in the
    Keras loss class. Keras doesn't pass `fit`'s `sample_weight` to a layer: to use that, compile
    the model with the loss class instead.
    """

    _loss: ClassVar[Any]
    _activation: ClassVar[Any]

    def __init__(self, reduction: str = "mean", **kwargs: Any) -> None:
        # Under mixed precision Keras would round the labels and the weights.
        super().__init__(**{**kwargs, "autocast": False})
        self._divisor = reductions.look_up(_REDUCTIONS, reduction)
        self.reduction = reduction
        self.supports_masking = True

    @conversion.entry_point
    def call(self, logits: Array, labels: Any = None, weights: Any = None) -> Array:
        dtype = _output_dtype(logits)
        if labels is not None:
            loss: Loss = self._loss(from_logits=True)
            scores = self._as_samples(logits)
            value = loss.reduced(labels, scores, weights, self._divisor, dtype)
            if self.reduction == "sum":
                # Keras averages a layer's loss over the replicas.
                value = value * reductions.replicas()
            self.add_loss(value)
        return self._activation(xp.astype(logits, dtype))

    def _as_samples(self, logits: Array) -> Array:
        """The logits in the shape that the loss class takes."""
        return logits

    def compute_output_spec(self, logits: Any, labels: Any = None, weights: Any = None) -> Any:
        return keras.KerasTensor(logits.shape, _output_dtype(logits))

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return previous_mask

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reduction": self.reduction}


def _output_dtype(logits: Any) -> str:
    return keras.backend.standardize_dtype(compute_dtype(logits.dtype))


@keras.saving.register_keras_serializable("tflogreg")
class SigmoidCrossEntropy(_Endpoint):
    """Adds the loss of `losses.BinaryCrossentropy` and returns the sigmoid of the logits.

    >>> layer = SigmoidCrossEntropy(reduction="sum")
    >>> layer(keras.ops.zeros((2, 1)), labels=keras.ops.ones((2, 1))).numpy().tolist()
    [[0.5], [0.5]]
    >>> round(float(layer.losses[0]), 4)
    1.3863
    """

    _loss = losses.BinaryCrossentropy
    _activation = staticmethod(activations.sigmoid)

    def _as_samples(self, logits: Array) -> Array:
        # A vector here is a batch, which the loss class would average as one sample. If it has a
        # mask, the class already counts each entry, and indexing would drop the mask.
        is_plain_vector = shapes.rank(logits) == 1 and internals.mask_of(logits) is None
        return logits[:, None] if is_plain_vector else logits


@keras.saving.register_keras_serializable("tflogreg")
class SoftmaxCrossEntropy(_Endpoint):
    """Adds the loss of `losses.CategoricalCrossentropy` and returns the softmax of the logits."""

    _loss = losses.CategoricalCrossentropy
    _activation = staticmethod(activations.softmax)


@keras.saving.register_keras_serializable("tflogreg")
class SparseSoftmaxCrossEntropy(_Endpoint):
    """Adds the loss of `losses.SparseCategoricalCrossentropy` and returns the softmax."""

    _loss = losses.SparseCategoricalCrossentropy
    _activation = staticmethod(activations.softmax)
