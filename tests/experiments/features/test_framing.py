"""Files and arrays are scaled as a checkpoint's own library scales them."""

import keras
import numpy as np
import pytest
from PIL import Image, ImageOps

from tflogreg import datasets
from tflogreg.datasets.sizing import Sizing
from tflogreg.datasets.sources import open_source
from tflogreg.experiments.features.backbones import Backbone


@pytest.mark.parametrize(
    ("framing", "crop", "interpolation", "shape", "scaled", "corner"),
    [
        ("stretch", 1, "bilinear", (50, 90), (8, 8), (0, 0)),
        ("transformers", 8 / 11, "bicubic", (50, 90), (19, 11), (5, 1)),
        ("timm", 8 / 11, "bicubic", (90, 50), (11, 19), (2, 6)),
        ("timm", 8 / 11, "bicubic", (8, 8), (11, 11), (2, 2)),
    ],
)
def test_files_and_arrays_get_the_checkpoints_pixels(
    tmp_path, framing, crop, interpolation, shape, scaled, corner
):
    exif = Image.Exif()
    exif[0x0112] = 6  # The files are stored on their side.
    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, *shape[::-1], 3))):
        (tmp_path / str(i % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / str(i % 2) / f"{i}.png", exif=exif)
    sizing = Sizing(crop=crop, framing=framing, interpolation=interpolation)
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten()])
    backbone = Backbone(model, "flat", "", sizing, needs_bytes=True)
    files = open_source(tmp_path, backbone.sizing(None))
    upright = [ImageOps.exif_transpose(Image.open(file)) for file in files.test_files]
    method, box = Image.Resampling[interpolation.upper()], (*corner, *(edge + 8 for edge in corner))
    expected = [np.ravel(image.resize(scaled, method).crop(box)) for image in upright]

    x = np.stack(upright)
    for data in (files, datasets.from_arrays(x[[0, 0]], [0, 1], x, [0] * len(x))):
        layer = backbone.on(data)[1]
        keras.Sequential([keras.Input(data.input_shape), layer]).save(tmp_path / "model.keras")
        found = keras.models.load_model(tmp_path / "model.keras")(data.x_test[:].astype("float32"))
        np.testing.assert_allclose(found, expected, atol=1)
