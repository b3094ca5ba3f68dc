"""A wrapper that keeps a backbone fixed."""

from typing import Any

import keras


@keras.saving.register_keras_serializable("tflogreg")
class Frozen(keras.layers.Layer):
    """Runs a built model in inference mode, with weights that are never trained.

    Setting `trainable = False` is not enough for a model that gets saved: layers that create their
    own sublayers, as KerasHub's do, are loaded with those trainable again.

    >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    >>> Frozen(model).trainable_variables
    []
    """

    def __init__(self, model: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Assigning the value that a layer already has would not reach its sublayers.
        model.trainable = True
        model.trainable = False
        self.model = model
        self.trainable = False
        self.built = True

    def call(self, inputs: Any) -> Any:
        return self.model(inputs, training=False)

    def compute_output_spec(self, inputs: Any) -> Any:
        return self.model.compute_output_spec(inputs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "model": keras.saving.serialize_keras_object(self.model)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Frozen:
        return cls(**{**config, "model": keras.saving.deserialize_keras_object(config["model"])})
