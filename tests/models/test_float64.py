"""Float64 models see their inputs unrounded, although Keras rounds arrays to float32."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit

import tflogreg
from tflogreg import models

_random = np.random.default_rng(0)
X = 1.7e9 + _random.uniform(0, 200, (400, 1))  # In float32 this column has two or three values.
Y = (X[:, 0] - 1.7e9 - 100 + 10 * _random.logistic(size=400) > 0).astype(int)


@pytest.fixture
def fitted():
    model = models.logistic_regression(1, 2, normalize="standardize", adapt_on=X, dtype="float64")
    return model, tflogreg.solve(model, X, Y).objective


def test_an_estimators_keras_model_predicts_as_the_estimator_does(tmp_path):
    estimator = tflogreg.estimators.LogisticRegression().fit(X, Y)
    estimator.to_keras().save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras")
    for x in (X, [X], pd.DataFrame(X), tf.constant(X)):
        scores = model.predict(x, verbose=0)[:, 0]
        np.testing.assert_allclose(scores, estimator.decision_function(X), atol=1e-6)


def test_fit_and_evaluate_see_the_same_loss_as_solve(fitted):
    model, objective = fitted
    model.compile(keras.optimizers.SGD(0.0), model.loss, jit_compile=True)
    history = model.fit(X, Y, validation_data=(X, Y), verbose=0).history
    split = model.fit(np.r_[X, X], np.r_[Y, Y], validation_split=0.5, verbose=0).history
    found = [*history["loss"], *history["val_loss"], *split["val_loss"]]
    np.testing.assert_allclose(
        [*found, model.evaluate(X, Y, verbose=0, return_dict=True)["loss"]], objective, rtol=1e-5
    )


def test_derived_models_keep_float64(fitted):
    model, _ = fitted
    expected = expit(model(X)[:, 0])
    for derived in (model, models.with_reference_class(model, 1)):
        probabilities = models.with_probabilities(derived).predict(X, verbose=0)
        np.testing.assert_allclose(probabilities[:, 1], expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_a_float32_model_warns_that_it_rounds(dtype):
    with pytest.warns(UserWarning, match=r'feature at \(0,\).*dtype="float64"'):
        models.logistic_regression(1, 2, normalize="standardize", adapt_on=X.astype(dtype))
