"""Every name of the modules that we mirror resolves, and ours take the originals' arguments."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

from tests.harness import INF, assert_close, assert_same, random_batch, seeds, with_gradients
from tflogreg import families, losses, metrics, nn

MIRRORS = [(nn, tf.nn), (losses, keras.losses), (metrics, keras.metrics)]
OURS = [
    (module, original, name)
    for module, original in MIRRORS[1:]
    for name in dir(module)
    if getattr(module, name).__module__.startswith("tflogreg") and hasattr(original, name)
]


@pytest.mark.parametrize(("module", "original"), MIRRORS)
def test_every_name_resolves(module, original):
    for name in (name for name in dir(original) if not name.startswith("_")):
        found = getattr(module, name)
        assert name in dir(module)
        assert found is getattr(original, name) or found.__module__.startswith("tflogreg")
    with pytest.raises(AttributeError, match=f"{module.__name__}.*missing"):
        _ = module.missing


@pytest.mark.parametrize(("module", "original", "name"), OURS)
def test_signatures(module, original, name):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    ours, theirs = (parameters(getattr(m, name)) for m in (module, original))
    if name == "Accuracy":  # Ours takes a family before Keras's arguments.
        assert set(theirs) <= set(ours)
    else:
        assert ours[: len(theirs)] == theirs


def test_get_prefers_ours():
    assert losses.get("kld") is losses.kl_divergence
    assert losses.get("mse") is keras.losses.mean_squared_error
    assert type(losses.get("Hinge")) is losses.Hinge
    config = keras.losses.serialize(keras.losses.BinaryFocalCrossentropy(gamma=3.0))
    assert type(losses.get(config)) is losses.BinaryFocalCrossentropy
    assert losses.get(config).gamma == 3
    assert losses.get(keras.losses.hinge) is keras.losses.hinge
    assert losses.get(None) is None
    assert type(metrics.get("BinaryCrossentropy")) is metrics.BinaryCrossentropy
    assert type(metrics.get("AUC")) is keras.metrics.AUC
    with pytest.raises(ValueError, match="Could not interpret"):
        losses.get("nothing")


def test_classes_take_version_1_reductions():
    def loss(reduction):
        return losses.SparseCategoricalCrossentropy(True, reduction=reduction)

    args = *random_batch("sparse", (4, 3)), [1.0, 0, 2, 3]
    for name in ("NONE", "SUM", "MEAN", "SUM_OVER_BATCH_SIZE"):
        reduction = getattr(losses.Reduction, name)
        expected = tf.compat.v1.losses.sparse_softmax_cross_entropy(*args, reduction=reduction)
        assert_same(loss(reduction)(*args), expected)
    with pytest.raises(ValueError, match="non-zero weights"):
        loss(losses.Reduction.SUM_BY_NONZERO_WEIGHTS)


@pytest.mark.parametrize("name", ["hinge", "squared_hinge", "categorical_hinge"])
@settings(max_examples=8)
@given(seed=seeds)
def test_hinge_functions(name, seed):
    labels, scores = random_batch("sparse", (2, 3, 4), seed)
    args = tf.one_hot(labels, 4), tf.round(scores) if seed % 2 else scores  # Rounding makes ties.
    ours, theirs = (with_gradients(getattr(m, name))(*args) for m in (losses, keras.losses))
    assert_same(ours, theirs)


@settings(max_examples=8)
@given(seed=seeds)
def test_log_loss(seed):
    args = [random_batch("binary", (3, 4), seed + i)[0] for i in range(3)]
    ours, theirs = (with_gradients(m.log_loss, (0, 1, 2)) for m in (losses, tf.compat.v1.losses))
    assert_same(ours(*args), theirs(*args))
    edges = [1.0, 0, 1], [1.0, 0, 0]
    assert_same(losses.log_loss(*edges), tf.compat.v1.losses.log_loss(*edges))
    with pytest.raises(ValueError, match="sigmoid_cross_entropy"):
        losses.log_loss([1.0], [3.0])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("BinaryCrossentropy", "binary"),
        ("CategoricalCrossentropy", "dense"),
        ("SparseCategoricalCrossentropy", "sparse"),
    ],
)
@pytest.mark.parametrize("weight_rank", [None, 0, 1, 2])
@pytest.mark.parametrize("from_logits", [True, False])
def test_metrics_against_keras(name, kind, weight_rank, from_logits):
    ours, theirs = (getattr(m, name)(from_logits=from_logits) for m in (metrics, keras.metrics))
    for seed, shape in enumerate([(3, 2, 4), (2, 5, 4)]):
        labels, logits = random_batch(kind, shape, seed)
        y_pred = logits if from_logits else tf.constant(tf.nn.softmax(logits / 3).numpy())
        weights = weight_rank and random_batch("binary", shape[:weight_rank], seed)[0]
        # Given one weight for all, Keras would count each batch alike, whatever its size.
        ours.update_state(labels, y_pred, 2.0 if weight_rank == 0 else weights)
        theirs.update_state(labels, y_pred, None if weight_rank == 0 else weights)
    assert_same(ours.result(), theirs.result())
    assert ours.get_config().items() >= theirs.get_config().items()


def test_metrics_skip_masked_classes_and_ignored_rows():
    assert_close(
        metrics.CategoricalCrossentropy(from_logits=True)([[1, 0, 0]], [[2, -INF, 0.5]]), 0.20141328
    )
    metric = metrics.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    assert_close(metric([0, -1], tf.zeros((2, 2))), np.log(2))
    assert_close(metric([0, -1, 9], [[0.0, 0], [1, 2], [3, 4]], [1.0, 1, 0]), np.log(2))


def test_the_binary_metric_ignores_or_refuses_placeholder_labels():
    labels, p = [[1, -1, 0], [1, 1, 1]], [[0.9, 0.01, 0.2], [0.5, 0.5, 0.5]]
    for weights in (None, [1.0, 1.0]):
        found = metrics.BinaryCrossentropy(ignore_class=-1)(labels, p, weights)
        assert_close(found, -np.log([0.9, 0.8, 0.5, 0.5, 0.5]).mean())
    with pytest.raises(ValueError, match="ignore_class"):
        metrics.BinaryCrossentropy()(labels, p)


def test_an_invalid_label_is_not_counted_as_right():
    accuracy = metrics.Accuracy(families.Softmax(2))
    assert_close(
        accuracy(tf.constant([0, -1, 255]), tf.constant([[1.0, 0], [1, 0], [0, 1]])), 1 / 3
    )


def test_accuracy_without_a_family_is_that_of_keras():
    for metric in (metrics.Accuracy(), metrics.Accuracy("exact", "float64")):
        assert isinstance(metric, keras.metrics.Accuracy)
        assert_close(metric([[1], [2], [3], [4]], [[0], [2], [3], [4]]), 0.75)
    assert metrics.Accuracy.from_config(metric.get_config()).name == "exact"
    assert metric.dtype == "float64"


def test_new_losses_and_metrics_train_and_save(tmp_path):
    inputs = keras.Input((3,))
    compiled = [
        losses.BinaryFocalCrossentropy(True, gamma=0.5, from_logits=True),
        losses.CategoricalFocalCrossentropy([1, 2, 3], from_logits=True),
        losses.KLDivergence(from_logits=True, temperature=2.0),
        losses.CategoricalHinge(),
        losses.SparseCategoricalFocalCrossentropy(from_logits=True, ignore_class=0),
        losses.SparseCategoricalCrossentropy(True, class_weight={1: 2.0}, z_loss=0.1),
    ]
    model = keras.Model(inputs, [keras.layers.Dense(3)(inputs) for _ in compiled])
    watched = [[metrics.CategoricalCrossentropy(from_logits=True)], *[[] for _ in compiled[1:]]]
    model.compile("sgd", compiled, metrics=watched)
    x, y = np.eye(3), [np.eye(3)] * 4 + [np.arange(3)] * 2
    history = model.fit(x, y, epochs=2, verbose=0).history["loss"]
    assert history[1] < history[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.evaluate(x, y, verbose=0), model.evaluate(x, y, verbose=0))
