"""The input signature with which a model of integer tokens is exported.

Keras exports a subclassed model for float32 inputs of the length that it was first called on.
"""

import json
from typing import Any

import keras
import tensorflow as tf

_TOKEN_DTYPES = (tf.int32, tf.int64)


class Signature:
    """Remembers the dtypes and shapes of a model's inputs, if they include integer tokens."""

    def __init__(self, specs: Any = None) -> None:
        self._specs = specs

    def note(self, inputs: Any, is_labelled: bool) -> None:
        """Takes note of a batch. Keras builds with floats, so those count only with labels."""
        parts = keras.tree.flatten(inputs)
        is_dense = all(isinstance(x, tf.Tensor) and x.shape.rank for x in parts)
        if is_dense and any(x.dtype in _TOKEN_DTYPES for x in parts):
            self._specs = keras.tree.map_structure(
                lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), inputs
            )
        elif is_labelled:
            self._specs = None

    def of_tokens(self, backbone: keras.Layer) -> list[Any] | None:
        """The signature, for any length if the backbone can take that. Without tokens, `None`."""
        if self._specs is None:
            return None
        specs = keras.tree.map_structure(_of_any_length, self._specs)
        try:
            tf.function(lambda x: backbone(x, training=False)).get_concrete_function(specs)
        except TypeError, ValueError:  # The backbone needs to know the length.
            return [self._specs]
        return [specs]

    def get_config(self) -> Any:
        """The signature in a form that JSON can hold."""
        if self._specs is None:
            return None
        return keras.saving.serialize_keras_object(keras.tree.map_structure(_as_text, self._specs))

    @classmethod
    def from_config(cls, config: Any) -> Signature:
        """The inverse of `get_config`."""
        if config is None:
            return cls()
        texts = keras.saving.deserialize_keras_object(config)
        return cls(keras.tree.map_structure(lambda text: tf.TensorSpec(*json.loads(text)), texts))


def _as_text(spec: tf.TensorSpec) -> str:
    """A spec as saved models hold it."""
    return json.dumps([spec.shape.as_list(), spec.dtype.name])


def _of_any_length(spec: tf.TensorSpec) -> tf.TensorSpec:
    """Tokens, and masks that go with them, with an open second axis."""
    if spec.shape.rank < 2 or spec.dtype.is_floating:
        return spec
    return tf.TensorSpec([None, None, *spec.shape[2:]], spec.dtype)
