"""Pretrained presets as features. They need the `pretrained` extra and the network."""

import keras
import keras_hub
import numpy as np
import pytest
from PIL import Image

from tflogreg import experiments
from tflogreg.experiments.features.extraction import extract


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_a_presets_features_equal_those_computed_by_hand(tmp_path, name):
    random = np.random.default_rng(0)
    for i in range(10):
        (tmp_path / str(i % 2)).mkdir(exist_ok=True)
        image = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
        side = 256 if "dino" in name else 236  # The crop of 224 keeps 87.5% or 95%.
        image.resize((side, side)).save(tmp_path / str(i % 2) / f"{i}.png")
    extraction = extract(tmp_path, f"hf://{name}", None, 0, False)

    margin = (side - 224) // 2
    x = np.stack([np.asarray(Image.open(file)) for file in extraction.data.test_files])
    x = (x[:, margin:-margin, margin:-margin] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    network = keras_hub.models.Backbone.from_preset(f"hf://{name}", image_shape=(224, 224, 3))
    if "dino" in name:
        expected, tolerance = network({"images": x}).numpy()[:, 0], 1e-4
    else:  # 224 / 0.95 is no whole number of pixels, so the images differ by a fifth of one.
        expected, tolerance = network(x).numpy().mean(axis=(1, 2)), 0.03
    error = np.linalg.norm(extraction.features.x_test - expected) / np.linalg.norm(expected)
    assert error < tolerance

    experiments.compare(extraction.data, "lda", features=f"hf://{name}", out=tmp_path / "run")
    assert len(keras.models.load_model(tmp_path / "run" / "best.keras").trainable_variables) == 2
