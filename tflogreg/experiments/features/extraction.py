"""Opening a data set for some kind of features, and computing them once."""

import dataclasses
import hashlib
import math
import os
from pathlib import Path

import keras
import numpy as np

from tflogreg import layers, memory
from tflogreg.datasets import Data, Source
from tflogreg.datasets.data import ArrayOrImages
from tflogreg.datasets.sizing import ImageSize, Sizing, checked_size
from tflogreg.datasets.sources import Request, open_source
from tflogreg.experiments import options
from tflogreg.experiments.features import presets
from tflogreg.experiments.features.backbones import Backbone
from tflogreg.experiments.features.cache import FeatureCache
from tflogreg.experiments.progress import progress_bar
from tflogreg.experiments.results import keras_models, layout, writing
from tflogreg.layers import tensors
from tflogreg.layers.patches import MAX_PIXELS
from tflogreg.matrices import slices

_VALUES_PER_BATCH = 2**22
_ROWS_PER_BACKBONE_BATCH = 16  # A network's activations are many times larger than its input.
_ROWS_PER_PATCHES_BATCH = 128
# float32 keeps seven digits, so it resolves a column whose values differ in the fourth.
_LEAST_RELATIVE_SPREAD = 1e-3


@dataclasses.dataclass(frozen=True)
class Extraction:
    """A data set, the layers that turn its rows into features, and a data set of the features."""

    data: Data
    preprocessing: list[keras.Layer]
    features: Data


def extract(
    source: Source | Request,
    features: options.FeatureChoice,
    image_size: ImageSize,
    seed: int,
    progress: bool,
    out: writing.Destination | None = None,
    folder: Path | None = None,
) -> Extraction:
    """Open a data set and compute its features. For `"pixels"`, those are the rows themselves.

    Features that the result folder `out` has kept are reused, and all are kept in `folder`.
    """
    kind, size = options.feature_kind(features), checked_size(image_size)
    if kind == "pixels":
        data = open_source(source, Sizing(size)).in_memory()
        return Extraction(data, [], data)
    if kind == "patches":
        data = open_source(source, Sizing(size, max_shared_pixels=MAX_PIXELS))
        layer, identity = _adapted_patches(data, seed), kind
        batch_size = _ROWS_PER_PATCHES_BATCH
    else:
        name = os.path.expanduser(features)
        backbone = _from_file(name) if kind == "file" else presets.load_preset(name, size)
        data, layer, identity = backbone.on(open_source(source, backbone.sizing(size)))
        batch_size = _ROWS_PER_BACKBONE_BATCH

    model = keras.Sequential([keras.Input(data.input_shape, dtype="float32"), layer])
    width = model.output_shape[1]
    _require_memory(data, width, "float32")
    parts = [np.empty((len(y), width), np.float32) for y in (data.y_train, data.y_test)]
    if out is None or folder is None:
        _compute(model, data, parts, [np.arange(len(part)) for part in parts], batch_size, progress)
    else:
        cache = FeatureCache(data, layer, identity)
        lacking = cache.fill(Path(out).expanduser() / layout.FEATURES, parts)
        _compute(model, data, parts, lacking, batch_size, progress)
        cache.write(folder / layout.FEATURES, parts)
    return Extraction(data, [layer], dataclasses.replace(data, x_train=parts[0], x_test=parts[1]))


def scaled(extraction: Extraction) -> tuple[list[keras.Layer], np.ndarray, np.ndarray]:
    """The layers from raw rows to scaled feature vectors, and the training and test matrices.

    Byte images are divided by 255, and all else is standardised, so that one penalty suits all.
    """
    data = extraction.features
    dtype = precision_for(data.x_train)
    scaling: list[keras.Layer] = [keras.layers.Flatten(dtype=dtype)]
    if data.has_byte_images:
        scaling.append(keras.layers.Rescaling(1 / 255, dtype=dtype))
    else:
        scaling.append(layers.Standardize(dtype=dtype))
        scaling[1].adapt(data.x_train[:].reshape(len(data.y_train), -1))
    if not extraction.preprocessing:
        _require_memory(data, math.prod(data.input_shape), dtype)

    matrices = []
    for x in (data.x_train, data.x_test):
        # Computed features aren't needed again, so they are scaled in place.
        can_reuse = extraction.preprocessing and x.dtype == dtype
        matrix = x[:] if can_reuse else np.empty((len(x), math.prod(x.shape[1:])), dtype)
        for rows in slices(len(x), _rows_per_batch(x)):
            batch = tensors.to_tensors(np.asarray(x[rows], dtype))
            matrix[rows] = tensors.to_numpy(scaling[1](scaling[0](batch)))
        matrices.append(matrix)
    return [*extraction.preprocessing, *scaling], matrices[0], matrices[1]


def precision_for(x: ArrayOrImages) -> str:
    """The dtype for `x`: float32, unless that would blur a column, as it does timestamps."""
    if not isinstance(x, np.ndarray) or np.can_cast(x.dtype, np.float32):
        return "float32"
    lowest, highest = x.min(axis=0).astype(np.float64), x.max(axis=0).astype(np.float64)
    is_blurred = (lowest < highest) & (highest - lowest < _LEAST_RELATIVE_SPREAD * np.abs(highest))
    return "float64" if is_blurred.any() else "float32"


def _adapted_patches(data: Data, seed: int) -> layers.PatchFeatures:
    if data.image_shape is None:
        raise ValueError(
            f"Patch features need images. Received: rows of shape {data.input_shape}. "
            "The default, pixels, takes any features."
        )
    layer, x = layers.PatchFeatures(seed=seed, dtype="float32"), data.x_train
    layer.compute_output_shape(x.shape)  # This refuses an unsuitable size before any is decoded.
    if not isinstance(x, np.ndarray):  # The layer samples few images, so decode only those.
        count = max(32, _rows_per_batch(x))
        x = x[np.sort(np.random.default_rng(seed).permutation(len(x))[:count])]
    layer.adapt(x)
    return layer


def _from_file(name: str) -> Backbone:
    model = keras_models.load_keras_file(Path(name))
    with open(name, "rb") as file:
        return Backbone(model, name, hashlib.file_digest(file, "sha256").hexdigest())


def _compute(
    model: keras.Model,
    data: Data,
    parts: list[np.ndarray],
    lacking: list[np.ndarray],
    batch_size: int,
    progress: bool,
) -> None:
    """Fill in the `lacking` rows of the training and the test features."""
    total = sum(map(len, lacking))
    if not total:
        return
    compute = keras_models.batch_function(model)
    batch_size = min(batch_size, _rows_per_batch(data.x_train), sum(map(len, parts)))
    with progress_bar(progress, desc="Features", total=total, unit=" rows") as bar:
        for x, features, rows in zip((data.x_train, data.x_test), parts, lacking, strict=True):
            for chosen in (rows[some] for some in slices(len(rows), batch_size)):
                # Rounding depends on a batch's length, so a short one is filled up with repeats.
                batch = np.resize(x[chosen], (batch_size, *data.input_shape))
                features[chosen] = computed = compute(batch)[: len(chosen)]
                if not np.isfinite(computed).all():
                    raise ValueError(
                        "The features must be finite. Received: NaN or infinity. Check the "
                        "backbone's weights, and that it takes rows on this scale."
                    )
                bar.update(len(chosen))


def _require_memory(data: Data, width: int, dtype: str) -> None:
    rows = len(data.y_train) + len(data.y_test)
    memory.require(
        rows * width * np.dtype(dtype).itemsize,
        f"{rows:,} rows of {width:,} features",
        "Use fewer rows or, for pixels, a smaller --image-size.",
    )


def _rows_per_batch(x: ArrayOrImages) -> int:
    return max(1, _VALUES_PER_BATCH // max(math.prod(x.shape[1:]), 4096))
