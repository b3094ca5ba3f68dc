import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tflogreg import models
from tflogreg.solvers import linear_discriminant_analysis

X, Y = load_wine(return_X_y=True)


def probabilities(x, y=None, at=X, **options):
    return models.predict_proba(linear_discriminant_analysis(x, y, **options), at)


@pytest.mark.parametrize("shrinkage", [None, 0.01, 1.0])
@pytest.mark.parametrize("y", [Y, Y % 2], ids=["three", "two"])
def test_matches_scikit_learn(y, shrinkage):
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage).fit(X, y)
    ours = probabilities(X, y, shrinkage=shrinkage)
    np.testing.assert_allclose(ours, peer.predict_proba(X), rtol=1e-7, atol=1e-12)


def test_priors_reweigh_the_probabilities():
    priors = np.array([0.1, 0.2, 0.7])
    expected = probabilities(X, Y) * priors / np.bincount(Y)
    expected /= expected.sum(1, keepdims=True)
    np.testing.assert_allclose(probabilities(X, Y, priors=priors), expected, rtol=1e-9)


@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_weights_sparsity_streams_and_units_change_nothing(shrinkage):
    weights = np.arange(len(Y)) % 3
    expected = probabilities(X.repeat(weights, 0), Y.repeat(weights), shrinkage=shrinkage)
    stream = tf.data.Dataset.from_tensor_slices((X[..., None], Y[:, None], weights)).batch(50)
    moved = (X + 1e4) * np.geomspace(1e-8, 1e8, 13)
    for ours in (
        probabilities(sparse.csr_array(X), Y, sample_weight=weights, shrinkage=shrinkage),
        probabilities(stream, at=X[..., None], shrinkage=shrinkage),
        probabilities(moved, Y, at=moved, sample_weight=weights, shrinkage=shrinkage),
    ):
        np.testing.assert_allclose(ours, expected, rtol=1e-7)


def test_duplicated_and_constant_columns_change_nothing():
    x = np.column_stack([X, X[:, 0] - 2 * X[:, 3], np.full(len(X), 0.1)])
    np.testing.assert_allclose(probabilities(x, Y, at=x), probabilities(X, Y), rtol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_a_feature_without_variance_within_classes_separates_them(dtype, shrinkage):
    x = np.array([[0, 1], [0, 3], [1, 1], [1, 3], [1, 7], [1, 9]], dtype)
    y = [0, 0, 1, 1, 2, 2]
    assert probabilities(x, y, at=x, shrinkage=shrinkage).argmax(1).tolist() == y


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"shrinkage": 2}, "from 0 to 1"),
        (Y, {"priors": [0.5, 0.5]}, "3 positive numbers"),
        (2 * Y, {}, "no rows of class 1, 3"),
        (Y - 1, {}, "-1 in row 0"),
        (0 * Y, {}, "at least 2"),
        (np.eye(3)[Y], {}, "argmax"),
    ],
)
def test_bad_arguments_are_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        linear_discriminant_analysis(X, y, **options)


def test_too_many_features_are_refused():
    with pytest.raises(ValueError, match="at most 20,000"):
        linear_discriminant_analysis(sparse.csr_array(np.eye(2, 30_000)), [0, 1])
