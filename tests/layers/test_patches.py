import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

from tflogreg import models
from tflogreg.layers import PatchFeatures

IMAGES = np.random.default_rng(0).integers(0, 256, (37, 9, 6, 2), dtype=np.uint8)


@pytest.fixture(scope="module")
def layer():
    layer = PatchFeatures(num_filters=4, patch_size=3, regions=2)
    layer.adapt(tf.data.Dataset.from_tensor_slices(IMAGES).batch(10))
    return layer


def pooled_by_loop(layer, image):
    image = (image - image.mean()) / image.std()
    matches = np.zeros((7, 4, 4))
    for i, j in np.ndindex(7, 4):
        patch = image[i : i + 3, j : j + 3]
        patch = (patch - 0.9 * patch.mean()) / np.sqrt(patch.var() + 0.04)
        matches[i, j] = np.tensordot(patch, layer.filters.numpy(), 3) + layer.bias.numpy()
    matches = np.maximum(matches, 0)
    return np.sqrt([matches[i : i + 5, j : j + 3].mean((0, 1)) for i in (0, 2) for j in (0, 1)])


def test_matches_a_patch_by_patch_loop(layer):
    plain, mirrored = (pooled_by_loop(layer, x) for x in (IMAGES[-1], IMAGES[-1, :, ::-1]))
    features = np.hstack([plain + mirrored, (plain - mirrored)[:, :1]])
    expected = (features - layer.mean.numpy()) / layer.scale.numpy()
    np.testing.assert_allclose(layer(IMAGES)[-1], expected.ravel(), atol=1e-4)


def test_features_depend_on_neither_pixel_scale_nor_batch_nor_xla(layer):
    features = layer(IMAGES)
    np.testing.assert_allclose(layer(IMAGES[:3] / 127.5 - 1), features[:3], atol=1e-4)
    np.testing.assert_allclose(tf.function(layer, jit_compile=True)(IMAGES), features, atol=1e-4)
    assert layer(IMAGES[:0]).shape == (0, 20)
    assert np.isfinite(layer(np.ones_like(IMAGES))).all()


def test_reloads_as_a_backbone(layer, tmp_path):
    model = models.logistic_regression(IMAGES.shape[1:], 3, normalize="rescale", backbone=layer)
    model.train_on_batch(IMAGES, np.arange(37) % 3)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.models.load_model(tmp_path / "model.keras")(IMAGES), model(IMAGES)
    )


def test_beats_pixels_on_grey_digits():
    digits = load_digits()
    layer = PatchFeatures(num_filters=48)
    layer.adapt(digits.images[:900])
    pixels, patches = (
        RidgeClassifier().fit(x[:900], digits.target[:900]).score(x[900:], digits.target[900:])
        for x in (digits.data, layer(digits.images).numpy())
    )
    assert patches > pixels + 0.05


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 64), "height"), ((2, 4, 9), "5 pixels"), ((1, 600, 600), "resize"), ((2, 6, 6), "blank")],
)
def test_unsuitable_images_are_refused(shape, message):
    with pytest.raises(ValueError, match=message):
        PatchFeatures().adapt(np.ones(shape))


def test_needs_adapt_first():
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="adapt"):
        PatchFeatures()(IMAGES)
