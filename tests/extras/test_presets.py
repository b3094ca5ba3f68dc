"""Pretrained presets as features. They need the `pretrained` extra and the network."""

import json
from pathlib import Path

import huggingface_hub
import keras
import keras_hub
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from tests.runtimes import run_exported
from tflogreg import datasets, experiments, models
from tflogreg.experiments.features.extraction import extract

pytestmark = pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")

DINO, RESNET = "hf://facebook/dinov2-small", "hf://timm/resnet18.a1_in1k"
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# What Transformers and timm do to a photo of 640×427: its new size, the filter, the corner of the
# crop, and the mean and deviation that normalise it.
STEPS = {
    DINO: ((383, 256), Image.Resampling.BICUBIC, (79, 16), IMAGENET),
    RESNET: ((352, 235), Image.Resampling.BICUBIC, (64, 6), IMAGENET),
    "hf://google/vit-base-patch16-224": ((224, 224), Image.Resampling.BILINEAR, (0, 0), (0.5, 0.5)),
}
PHOTOS = np.stack([load_sample_image(name) for name in ("china.jpg", "flower.jpg")])


@pytest.mark.parametrize("name", STEPS)
def test_files_and_arrays_get_the_checkpoints_features(tmp_path, name):
    size, method, (left, top), (mean, deviation) = STEPS[name]
    x = np.stack([Image.fromarray(photo).resize(size, method) for photo in PHOTOS])
    x = (x[:, top : top + 224, left : left + 224] / 255 - mean) / deviation
    network = keras_hub.models.Backbone.from_preset(name, image_shape=(224, 224, 3))
    outputs = network(keras.tree.map_structure(lambda _: x, network.input)).numpy()
    expected = outputs.mean(axis=(1, 2)) if name == RESNET else outputs[:, 0]

    for part in ("train", "test"):
        for i, photo in enumerate(PHOTOS):
            (tmp_path / part / str(i)).mkdir(parents=True)
            Image.fromarray(photo).save(tmp_path / part / str(i) / "photo.bmp")
    for data in (tmp_path, datasets.from_arrays(PHOTOS, [0, 1], PHOTOS, [0, 1])):
        found = extract(data, name, None, 0, False).features.x_test
        # This is a cosine above 0.9999.
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def with_two_blocks(name, folder):
    """A transformer's checkpoint without its later blocks, which only repeat the operations."""
    folder.mkdir()
    for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
        source = huggingface_hub.hf_hub_download(name.removeprefix("hf://"), file)
        Path(source).copy(folder / file)
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 2}))
    return folder


@pytest.mark.parametrize("name", [DINO, RESNET])
def test_each_runtime_gives_a_presets_probabilities(tmp_path, name):
    x = np.concatenate([PHOTOS[:, i : i + 40, 300:360] for i in range(0, 360, 60)])
    data = datasets.from_arrays(x[:10], [0, 1] * 5, x[10:], [0, 1])
    preset = with_two_blocks(name, tmp_path / "preset") if name == DINO else name
    experiments.compare(data, "softmax", features=preset, out=tmp_path / "run")
    model = keras.models.load_model(tmp_path / "run" / "best.keras")
    assert len(model.trainable_variables) == 2
    expected = models.predict_proba(model, x[9:])
    for out in ("model.onnx", "model.tflite", "served"):
        result = experiments.export(tmp_path / "run", tmp_path / out)
        np.testing.assert_allclose(run_exported(result.path, x[9:])[0], expected, atol=1e-3)
