import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tflogreg import models
from tflogreg.models import linear_svm, logistic_regression

# Each kind of model: its factory, its number of classes, its options and its number of scores.
KINDS = {
    "logit": (logistic_regression, 2, {}, 1),
    "probit_signed": (logistic_regression, 2, {"link": "probit", "labels": "signed"}, 1),
    "cloglog": (logistic_regression, 2, {"link": "cloglog", "dtype": "float64"}, 1),
    "softmax": (logistic_regression, 4, {"labels": "one_hot", "dtype": "mixed_bfloat16"}, 4),
    "reference": (logistic_regression, 4, {"reference_class": 2}, 3),
    "multilabel": (logistic_regression, 2, {"multilabel": True}, 2),
    "ovr": (logistic_regression, 4, {"multiclass": "ovr", "link": "cloglog"}, 4),
    "ovo": (logistic_regression, 4, {"multiclass": "ovo", "labels": "one_hot"}, 6),
    "svm": (linear_svm, 2, {"loss": "hinge"}, 1),
    "svm_ovr": (linear_svm, 4, {}, 4),
    "svm_ovo": (linear_svm, 4, {"loss": "hinge", "multiclass": "ovo"}, 6),
    "svm_joint": (linear_svm, 4, {"loss": "hinge", "multiclass": "joint"}, 4),
}
X = np.random.default_rng(0).normal(size=(128, 3)).astype("float32")
RAW = 30 * X + 100


def labels_for(kind):
    """The labels to train on, and the classes that a perfect model predicts."""
    _, classes, options, _ = KINDS[kind]
    y = (X[:, :2] > 0).astype(int)
    if not options.get("multilabel"):
        y = y @ [1, 2] % classes
    if options.get("labels") == "signed":
        y = 2 * y - 1
    return np.eye(classes)[y] if options.get("labels") == "one_hot" else y, y


@pytest.fixture(scope="module")
def trained():
    result = {}
    for kind, (factory, classes, options, _) in KINDS.items():
        keras.utils.set_random_seed(0)
        optimizer = keras.optimizers.SGD(0.5)
        model = factory(
            (3,), classes, normalize="standardize", adapt_on=RAW, l2=1e-4, optimizer=optimizer,
            **options,
        )  # fmt: skip
        model.fit(*(np.repeat(a, 8, 0) for a in (RAW, labels_for(kind)[0])), verbose=0)
        # A graph rounds half-precision scores differently from `predict_classes`, which is eager.
        model.run_eagerly = "mixed" in options.get("dtype", "")
        result[kind] = model
    return result


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_trains_and_reports_the_accuracy_of_its_predictions(trained, kind):
    model, (y, truth) = trained[kind], labels_for(kind)
    predicted = models.predict_classes(model, RAW)
    assert model.output_shape == (None, KINDS[kind][3])
    assert np.mean(predicted == truth) > 0.85
    reported = model.evaluate(RAW, y, verbose=0, return_dict=True)
    assert reported["accuracy"] == pytest.approx(np.mean(predicted == truth))
    if "svm" in kind or "ovo" in kind:
        for ask in (
            lambda: models.predict_proba(model, RAW),
            lambda: models.with_probabilities(model),
        ):
            with pytest.raises(ValueError, match="no probabilities"):
                ask()
        return
    p = models.predict_proba(model, RAW)
    assert p.shape == (len(X), KINDS[kind][1])
    np.testing.assert_allclose(models.with_probabilities(model)(RAW), p, rtol=1e-5)
    from_p = p > 0.5 if kind == "multilabel" else p.argmax(1)
    np.testing.assert_array_equal(from_p, np.maximum(predicted, 0))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_counts_as_copies_of_the_row(trained, kind):
    loss, y = trained[kind].loss, labels_for(kind)[0]
    scores = np.random.default_rng(1).normal(size=(3, KINDS[kind][3]))
    weighted = loss(y[:3], scores, sample_weight=np.array([2.0, 0.0, 1.0]))
    assert float(weighted) == pytest.approx(float(loss(y[[0, 0, 2]], scores[[0, 0, 2]])), rel=1e-6)


NEW_PROCESS = """
import pathlib, sys
import keras, numpy as np, tensorflow as tf
x = np.load("x.npy")
served = tf.saved_model.load("served")
np.save("served.npy", served.serve(x))
assert "tflogreg" not in sys.modules
import tflogreg
for path in pathlib.Path().glob("*.keras"):
    model = keras.models.load_model(path)
    assert model.loss.family == model.layers[-1].family
    np.save(path.stem, tflogreg.models.predict_classes(model, x))
"""


@pytest.mark.slow
def test_reloads_and_serves_in_a_new_process(trained, tmp_path, pytestconfig, monkeypatch):
    for kind, model in trained.items():
        model.save(tmp_path / f"{kind}.keras")
    models.with_probabilities(trained["ovr"]).export(tmp_path / "served", verbose=False)
    np.save(tmp_path / "x.npy", RAW)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    subprocess.run([sys.executable, "-c", NEW_PROCESS], cwd=tmp_path, check=True)
    for kind, model in trained.items():
        expected = models.predict_classes(model, RAW)
        np.testing.assert_array_equal(np.load(tmp_path / f"{kind}.npy"), expected)
    p = models.predict_proba(trained["ovr"], RAW)
    np.testing.assert_allclose(np.load(tmp_path / "served.npy"), p, rtol=1e-5)
    bare = keras.models.load_model(tmp_path / "ovr.keras", compile=False)
    np.testing.assert_array_equal(models.predict_proba(bare, RAW), p)


def test_accuracy_cuts_scores_at_zero():
    model = logistic_regression((1,), 2)
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    scores, y = np.array([[0.2], [0.4], [-1], [3]]), np.array([1, 1, 0, 1])
    assert model.evaluate(scores, y, verbose=0)[1] == 1


@pytest.mark.parametrize("penalize_bias", [False, True])
def test_objective_is_mean_loss_plus_penalties(penalize_bias):
    model = logistic_regression(
        (1, 3), 3, normalize="rescale", l1=0.1, l2=0.2, penalize_bias=penalize_bias
    )
    kernel, bias, y = X[:3], X[3], np.arange(len(X)) % 3
    model.set_weights([kernel, bias])
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, RAW / 255 @ kernel + bias)
    penalized = X[: 3 + penalize_bias]
    expected = np.mean(losses) + 0.1 * np.abs(penalized).sum() + 0.2 * np.square(penalized).sum()
    assert model.test_on_batch(RAW[:, None], y)[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("trainable", [True, False])
def test_backbone_is_trained_unless_frozen(trainable):
    backbone = keras.layers.Conv1D(2, 2, trainable=trainable)
    model = logistic_regression((3, 1), 2, backbone=backbone, optimizer="sgd")
    before = backbone.kernel.numpy()
    model.train_on_batch(X[..., None], labels_for("logit")[0])
    assert np.array_equal(backbone.kernel, before) != trainable


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (3, {"link": "probit"}, 'multiclass="ovr"'),
        (1, {}, "at least 2"),
        (2.5, {}, "whole number"),
        (2, {"l2": -1}, "non-negative"),
        (2, {"l1": np.nan}, "finite"),
        (2, {"link": "probitt"}, "'logit', 'probit', 'cloglog'"),
        (3, {"multiclass": "ova"}, "'multinomial', 'ovr', 'ovo'"),
        (3, {"labels": "onehot"}, "'integer', 'one_hot', 'signed'"),
        (3, {"normalize": True}, "None, 'rescale', 'standardize'"),
        (3, {"labels": "signed"}, "two classes"),
        (2, {"link": "cloglog", "multiclass": "ovo"}, "symmetric"),
        (10**6, {"multiclass": "ovo"}, "at most 256"),
        (3, {"multilabel": True, "multiclass": "ovo"}, "leave `multiclass` out"),
        (3, {"reference_class": 3}, "from 0 to 2"),
        (3, {"reference_class": 0, "multiclass": "ovr"}, "softmax"),
        (3, {"normalize": "standardize"}, "without `adapt_on`"),
        (3, {"adapt_on": X}, "with `adapt_on`"),
        (3, {"normalize": "standardize", "adapt_on": X[:, :1]}, r"shape \(3,\)"),
    ],
)
def test_nonsense_is_refused(classes, options, message):
    with pytest.raises(ValueError, match=message):
        logistic_regression((3,), classes, **options)


@pytest.mark.parametrize(
    ("kind", "y"),
    [("integer", [-1, 1]), ("integer", [[1, 0], [0, 1]]), ("signed", [0, 1]), ("one_hot", [0, 1])],
)
def test_labels_of_another_kind_are_an_error(kind, y):
    loss = logistic_regression((3,), 2, labels=kind).loss
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="labels"):
        loss(np.array(y), np.zeros((2, 1)))
