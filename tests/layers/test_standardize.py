import numpy as np
import pytest
import tensorflow as tf
from sklearn.preprocessing import StandardScaler

from tflogreg.layers import Standardize

X = np.random.default_rng(0).normal(size=(50, 4)) * [1, 1e-9, 0, 1e8] + [1e6, 0, 0.1, 0]


@pytest.mark.parametrize("streamed", [False, True])
def test_matches_scikit_learn_in_any_units(streamed):
    layer = Standardize(dtype="float64")
    layer.adapt(tf.data.Dataset.from_tensor_slices((X, X[:, 0])).batch(7) if streamed else X)
    assert layer.scale.numpy()[2] == 1
    np.testing.assert_allclose(layer(X), StandardScaler().fit_transform(X), atol=1e-9)


def test_bytes_do_not_wrap_around():
    images = np.random.default_rng(0).integers(0, 256, (30, 2, 2), dtype=np.uint8)
    layer = Standardize()
    layer.adapt(images)
    np.testing.assert_allclose(layer(images), (images - images.mean(0)) / images.std(0), atol=1e-6)


def test_bad_data_is_refused():
    missing = X.copy()
    missing[9, 2] = np.nan
    endless = tf.data.Dataset.from_tensors(X).repeat()
    for data, message in [(missing, "row 9"), (X[:0], "one row"), (endless, "finite dataset")]:
        with pytest.raises(ValueError, match=message):
            Standardize().adapt(data)
