"""KerasHub presets as backbones, with each checkpoint's own preprocessing and pooling."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from PIL import Image

from tflogreg.datasets.decoding.framing import Framing
from tflogreg.datasets.sizing import Size, Sizing
from tflogreg.experiments import options
from tflogreg.experiments.features.backbones import Backbone


class _Preprocessing(NamedTuple):
    size: Size
    sizing: Sizing  # The crop, the framing and the interpolation.
    scale: np.ndarray  # Each channel's pixels, from 0 to 255, become pixels * scale + offset.
    offset: np.ndarray


def load_preset(preset: str, size: Size | None) -> Backbone:
    """A backbone from RGB images on the 0–255 scale to feature vectors.

    It takes images of the given `size`, or else of the checkpoint's.
    """
    keras_hub = options.import_keras_hub(f"The preset {preset}")
    try:
        preprocessing = _from_processor(preset) or _from_converter(keras_hub, preset)
        shape = (*(size or preprocessing.size), 3)
        backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=shape, dtype="float32")
        images = keras.Input(shape, dtype="float32")
        scale, offset = preprocessing.scale.tolist(), preprocessing.offset.tolist()
        normalized = keras.layers.Rescaling(scale, offset, dtype="float32")(images)
        outputs = backbone(keras.tree.map_structure(lambda _: normalized, backbone.input))
    except Exception as error:  # KerasHub and each model hub raise errors of their own.
        raise ValueError(
            f"Can't load {preset} as an image backbone. Check its name, the network"
            f"{', and that it takes this image size' if size else ''}, and that KerasHub supports "
            f"its architecture.\nThe cause: {error}"
        ) from error
    # A vision transformer with a class token is trained to summarise the image in that token.
    if any(weight.name in ("cls_token", "class_token") for weight in backbone.weights):
        outputs = keras.tree.map_structure(lambda tokens: tokens[:, 0], outputs)
    config = {**backbone.get_config(), "name": None}  # Keras numbers the names in each process.
    identity = repr([type(backbone), config, scale, offset, keras_hub.__version__])
    model = keras.Model(images, outputs)
    return Backbone(model, preset, identity, preprocessing.sizing, needs_bytes=True)


def _from_processor(preset: str) -> _Preprocessing | None:
    """The preprocessing of a Transformers checkpoint. KerasHub ignores it for most of them."""
    config = _read_json(preset, "preprocessor_config.json")
    if not config:
        return None
    size = resized = _size(config["size"])
    if config.get("do_center_crop") and "crop_size" in config:
        size = _size(config["crop_size"])
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1.0
    mean, deviation = np.zeros(3), np.ones(3)
    if config.get("do_normalize", True):
        mean, deviation = mean + config["image_mean"], deviation * config["image_std"]
    keeps_proportions = isinstance(config["size"], dict) and config["size"].get("shortest_edge")
    sizing = Sizing(
        crop=min(1.0, size[0] / resized[0]),
        framing="transformers" if keeps_proportions else "stretch",
        interpolation=Image.Resampling(
            config.get("resample", Image.Resampling.BILINEAR)
        ).name.lower(),
    )
    return _Preprocessing(size, sizing, factor / deviation, -mean / deviation)


def _from_converter(keras_hub: Any, preset: str) -> _Preprocessing:
    """The preprocessing of a timm checkpoint, or of one of KerasHub's own."""
    converter = keras_hub.layers.ImageConverter.from_preset(preset, dtype="float32")
    if converter is None:
        raise ValueError("The checkpoint doesn't say how its images are preprocessed.")
    height, width = converter.image_size or (224, 224)
    size = height, width
    black, white = (np.asarray(converter(np.full((1, *size, 3), v, "float32"))) for v in (0, 255))
    black, white = black[0, height // 2, width // 2], white[0, height // 2, width // 2]
    framing: Framing = "cover" if converter.crop_to_aspect_ratio else "stretch"
    crop, interpolation = 1.0, converter.interpolation
    if timm := _read_json(preset, "config.json").get("pretrained_cfg"):
        framing = "stretch" if timm.get("crop_mode") == "squash" else "timm"
        crop = min(1.0, height / int(height / timm.get("crop_pct", 1.0)))
        interpolation = timm["interpolation"]
    # Pillow has one Lanczos filter, and Keras has lanczos3 and lanczos5.
    sizing = Sizing(crop=crop, framing=framing, interpolation=interpolation.rstrip("35"))
    return _Preprocessing(size, sizing, (white - black) / 255, black)


def _size(value: int | dict[str, int]) -> Size:
    if isinstance(value, int):
        return value, value
    side = value.get("shortest_edge")
    return (side, side) if side else (value["height"], value["width"])


def _read_json(preset: str, name: str) -> dict[str, Any]:
    """A file of a preset on Hugging Face or in a folder. It is empty if there is no such file."""
    path = Path(preset, name)
    if preset.startswith("hf://"):
        import huggingface_hub

        try:
            path = Path(huggingface_hub.hf_hub_download(preset.removeprefix("hf://"), name))
        except huggingface_hub.errors.EntryNotFoundError:
            return {}
    return json.loads(path.read_bytes()) if path.is_file() else {}
