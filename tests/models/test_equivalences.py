"""Different ways to state one problem have the same optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tflogreg
from tflogreg import families, models

Y = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 2)) + 3 * np.eye(3, 2)[Y]
IS_FIRST = (Y == 0).astype(int)


def solved_weights(model, y, x=X):
    """The optimal kernel, with the bias as its last row."""
    assert tflogreg.solve(model, x, y).converged
    return np.vstack(models.head_of(model).get_weights())


def logistic(classes, l2=0.01, **options):
    return models.logistic_regression(2, classes, l2=l2, dtype="float64", **options)


@pytest.fixture(scope="module")
def binary_weights():
    return solved_weights(logistic(2), IS_FIRST)


def test_signed_labels_give_the_same_model(binary_weights):
    signed = solved_weights(logistic(2, labels="signed"), 2 * IS_FIRST - 1)
    assert_allclose(signed, binary_weights, atol=1e-6)


def test_a_two_class_softmax_is_the_binary_model_with_half_the_penalty(binary_weights):
    softmax = models.linear_classifier(2, families.Softmax(2), l2=0.02, dtype="float64")
    assert_allclose(np.diff(solved_weights(softmax, IS_FIRST)), binary_weights, atol=1e-6)


def test_each_label_of_a_multilabel_model_is_a_separate_fit(binary_weights):
    labels = np.column_stack([IS_FIRST, Y < 2]).astype(float)
    together = solved_weights(logistic(2, multilabel=True), labels)
    assert_allclose(together[:, :1], binary_weights, atol=1e-6)
    assert_allclose(together[:, 1:], solved_weights(logistic(2), labels[:, 1]), atol=1e-6)


def test_softmax_weights_sum_to_zero_and_only_their_differences_matter():
    softmax = logistic(3)
    weights = solved_weights(softmax, Y)
    assert_allclose(weights[:-1].sum(axis=1), 0, atol=1e-6)

    p = models.predict_proba(softmax, X)
    models.head_of(softmax).set_weights([weights[:-1] + np.array([[7], [-3]]), weights[-1] + 5])
    assert_allclose(models.predict_proba(softmax, X), p, rtol=1e-10)
    log_odds = np.log(p[:, 1:] / p[:, :1])
    assert_allclose(models.with_reference_class(softmax, 0)(X), log_odds, atol=1e-10)


def test_an_svm_depends_only_on_its_support_vectors():
    svm = models.linear_svm(2, 3, l2=0.01, dtype="float64")
    weights = solved_weights(svm, Y)
    is_support = (np.where(np.eye(3)[Y], 1, -1) * svm(X).numpy() < 1).any(axis=1)
    assert 0 < is_support.mean() < 0.9

    # The loss is a mean, so fewer rows need a stronger penalty to keep the balance.
    fewer = models.linear_svm(2, 3, l2=0.01 / is_support.mean(), dtype="float64")
    assert_allclose(solved_weights(fewer, Y[is_support], X[is_support]), weights, atol=1e-6)
