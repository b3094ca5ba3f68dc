"""The last layer of the fused classifier, and its weights as floats, quantised or not."""

from typing import Any

import keras
from keras import ops

# What `quantize` and `enable_lora` change in a `Dense`, and its `build` reads.
_ADAPTATIONS = ("dtype_policy", "quantization_config", "lora_rank", "lora_alpha")


class TiedHead(keras.layers.Layer):
    """A `Dense` layer that has at most a bias, and is given an embedding's matrix as its kernel."""

    def __init__(self, units: int, use_bias: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.use_bias = use_bias
        self.supports_masking = True

    def build(self, features_shape: tuple[int | None, ...], matrix_shape: tuple[int, int]) -> None:
        if features_shape[-1] != matrix_shape[1]:
            raise ValueError(
                f"With `tie_to`, the backbone must output {matrix_shape[1]} features, the "
                f"embedding's `output_dim`. Received: an output of shape {features_shape}"
            )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")

    def call(self, features: Any, matrix: Any) -> Any:
        scores = ops.matmul(features, ops.transpose(matrix))
        return scores if self.bias is None else scores + self.bias


def matrix_of(embedding: keras.layers.Embedding) -> Any:
    """The vector of every token. A quantised layer's `embeddings` are unscaled integer codes."""
    if embedding.quantization_mode is None:
        return ops.convert_to_tensor(embedding.embeddings)
    return embedding.quantized_call(ops.arange(embedding.input_dim))


def kernel_of(dense: keras.layers.Dense, training: bool) -> Any:
    """The matrix that the layer multiplies by."""
    if dense.quantization_mode == "float8" and training:
        raise ValueError(
            "A float8 head can't be trained through the fused loss, which wouldn't update its "
            "scales. Leave the head out when you quantise: "
            '`model.quantize("float8", filters=lambda layer: layer is not model.head)`.'
        )
    if dense.quantization_mode in (None, "float8"):
        return dense.kernel
    # Each mode has codes and scales of its own, but all map the identity matrix to the kernel.
    identity = ops.eye(dense.input_spec.axes[-1], dtype=dense.compute_dtype)
    no_bias = [(dense.bias, ops.zeros(dense.units, dense.bias.dtype))] if dense.use_bias else []
    with keras.StatelessScope(no_bias):
        return dense(identity)


def adaptations_of(head: keras.Layer) -> dict[str, Any]:
    """How the head has been quantised or given LoRA weights, for the classifier's config."""
    if not (head.quantization_mode or getattr(head, "lora_enabled", False)):
        return {}
    return keras.saving.serialize_keras_object({name: getattr(head, name) for name in _ADAPTATIONS})


def adapt(head: keras.Layer, adaptations: dict[str, Any]) -> None:
    """Makes a new head build itself as the one that `adaptations_of` described."""
    for name in _ADAPTATIONS if adaptations else ():
        setattr(head, name, keras.saving.deserialize_keras_object(adaptations[name]))
