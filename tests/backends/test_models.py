"""The layers and the factories' models under whichever backend Keras is set to."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier

import tflogreg
from tflogreg import experiments, layers, models

# Keras causes this whenever it turns a PyTorch tensor into an array.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

BACKEND = keras.config.backend()
ROOT = Path(tflogreg.__file__).parents[1]
_random = np.random.default_rng(0)
X = _random.normal(3, 2, (60, 4)).astype("float32")
Y = (X[:, :3] + 2 * _random.gumbel(size=(60, 3))).argmax(1)


def run(code, *arguments, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "KERAS_BACKEND": BACKEND, **variables}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_a_model_trains_and_predicts(dtype):
    options = {"normalize": "standardize", "adapt_on": ops.convert_to_tensor(X), "l2": 0.01}
    model = models.logistic_regression(4, 3, **options, dtype=dtype)
    history = model.fit(X, Y, epochs=4, batch_size=60, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    kernel, bias = models.head_of(model).get_weights()
    expected = softmax((X - X.mean(0)) / X.std(0) @ kernel + bias, -1)
    tolerance = 1e-6 if dtype == "float32" else 0.02
    for x in (X, sparse.csr_array(X), ops.convert_to_tensor(X)):
        np.testing.assert_allclose(models.predict_proba(model, x, 30), expected, atol=tolerance)
    for derived in (model, models.with_reference_class(model, 1)):
        served = models.with_probabilities(derived).predict_on_batch(X)
        np.testing.assert_allclose(served, expected, atol=tolerance)
    found = models.predict_classes(model, X)
    np.testing.assert_array_equal(found, models.predict_proba(model, X).argmax(1))
    assert models.predict_proba(model, X[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="NaN, first in row 59"):
        models.predict_classes(model, np.r_[X[1:], np.nan * X[:1]], 30)


def test_discriminant_analysis_and_an_estimators_model():
    lda = tflogreg.solvers.linear_discriminant_analysis(ops.convert_to_tensor(X), Y)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(models.predict_proba(lda, X), expected, atol=1e-5)
    estimator = tflogreg.estimators.LogisticRegression(link="probit", dtype="float32").fit(X, Y > 0)
    found = models.predict_proba(estimator.to_keras(), X)
    np.testing.assert_allclose(found, estimator.predict_proba(X), atol=1e-5)


def test_patch_features():
    digits = load_digits()
    images, y = digits.images[:600], digits.target[:600]
    layer = layers.PatchFeatures(num_filters=32, patch_size=4, regions=2)
    layer.adapt(images)
    features = ops.convert_to_numpy(layer(images))
    pixels, patches = (
        RidgeClassifier().fit(x[:300], y[:300]).score(x[300:], y[300:])
        for x in (images.reshape(600, -1), features)
    )
    assert patches > pixels
    assert tuple(layer(images[:0]).shape) == (0, features.shape[1])
    model = models.logistic_regression((8, 8), 10, backbone=layer)
    assert np.isfinite(model.train_on_batch(images[:5], y[:5])).all()


SAVE_WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None  # Importing it now fails.
import keras, numpy as np, tflogreg
from tflogreg import layers, models

x, y = np.random.default_rng(0).random((20, 6, 6), "float32"), np.arange(20) % 2
patches = layers.PatchFeatures(4, 3)
patches.adapt(x)
frozen = layers.Frozen(keras.Sequential([keras.Input((6, 6)), patches]))
backbone = keras.Sequential([frozen, layers.Metadata(["a", "b"])])
model = models.logistic_regression(
    (6, 6), 2, normalize="standardize", adapt_on=x, backbone=backbone, l2=0.1
)
model.fit(x, y, verbose=0)
assert tflogreg.solve(model, x, y).converged
model.save(f"{sys.argv[1]}/model.keras")
np.savez(f"{sys.argv[1]}/expected.npz", x=x, p=models.predict_proba(model, x))
"""

LOAD = """
import sys
import keras, numpy as np, tflogreg
model = keras.models.load_model(f"{sys.argv[1]}/model.keras")
saved = np.load(f"{sys.argv[1]}/expected.npz")
np.testing.assert_allclose(tflogreg.models.predict_proba(model, saved["x"]), saved["p"], atol=1e-4)
"""


@pytest.mark.skipif(BACKEND == "tensorflow", reason="It is about the other backends.")
def test_a_model_made_without_tensorflow_loads_under_it(tmp_path):
    run(SAVE_WITHOUT_TENSORFLOW, tmp_path)
    run(LOAD, tmp_path, KERAS_BACKEND="tensorflow")


FLOAT64 = """
import numpy as np, tflogreg
from scipy.special import expit
from tflogreg import models

random = np.random.default_rng(0)
x = 1.7e9 + random.uniform(0, 200, (40, 1))  # In float32 this column has two or three values.
y = (x[:, 0] - 1.7e9 - 100 + 30 * random.logistic(size=40) > 0).astype(int)
estimator = tflogreg.estimators.LogisticRegression(l2=0).fit(x, y)
scores = estimator.decision_function(x)
np.testing.assert_allclose(estimator.to_keras().predict(x, verbose=0)[:, 0], scores, atol=1e-6)
model = models.logistic_regression(1, 2, normalize="standardize", adapt_on=x, dtype="float64")
solution = tflogreg.solve(model, x, y)
np.testing.assert_allclose(models.predict_proba(model, x)[:, 1], expit(scores), atol=1e-6)
loss = model.fit(x, y, batch_size=40, verbose=0).history["loss"]
np.testing.assert_allclose(loss, solution.objective, rtol=1e-5)
"""


@pytest.mark.skipif(BACKEND == "tensorflow", reason="tests/models/test_float64.py has this.")
def test_float64_warns_until_it_is_switched_on():
    with pytest.warns(UserWarning, match="KERAS_X64_MODE=explicit_x64"):
        model = models.logistic_regression(4, 3, dtype="float64")
    assert models.head_of(model).compute_dtype == "float32"
    if hasattr(keras.config, "x64_mode"):  # The extras have an older Keras, for KerasHub.
        run(FLOAT64, KERAS_X64_MODE="explicit_x64")


@pytest.mark.skipif(BACKEND == "tensorflow", reason="tests/experiments has these.")
def test_the_experiments_work_or_ask_for_tensorflow(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    np.save(tmp_path / "new.npy", X)
    experiments.compare(tmp_path / "a.npz", "lda", out=tmp_path / "run", progress=False)
    labels = tmp_path / "labels.csv"
    assert experiments.predict(tmp_path / "run", tmp_path / "new.npy", labels).labelled == 60
    with pytest.raises(Exception, match="KERAS_BACKEND=tensorflow"):
        experiments.sweep(tmp_path / "a.npz")
