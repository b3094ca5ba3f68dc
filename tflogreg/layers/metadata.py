"""A layer that stores facts about a model in its .keras file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras


@keras.saving.register_keras_serializable("tflogreg")
class Metadata(keras.layers.Identity):
    """Passes its input on unchanged, and holds what `tflogreg predict` needs to know.

    Args:
        class_names: the name of each class.
        image_format: how an image file becomes an input row, as the fields of
            `datasets.ImageFormat`. It is `None` if the model doesn't take images from files.

    >>> Metadata(["cat", "dog"]).class_names
    ['cat', 'dog']
    """

    def __init__(
        self,
        class_names: Sequence[str],
        image_format: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Keras would walk through a list or a dict in search of weights, but not through text.
        self._json = json.dumps({"class_names": list(class_names), "image_format": image_format})

    @property
    def class_names(self) -> list[str]:
        return json.loads(self._json)["class_names"]

    @property
    def image_format(self) -> dict[str, Any] | None:
        return json.loads(self._json)["image_format"]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **json.loads(self._json)}
