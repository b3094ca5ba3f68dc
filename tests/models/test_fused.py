"""`FusedSoftmaxClassifier` against the same models in plain Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.harness import assert_close
from tests.losses.test_training import assert_trains_alike, dense, setting, trained  # noqa: F401
from tests.models.test_serving import onnx, tflite
from tflogreg import losses, models

X, Y = np.random.default_rng(0).integers(9, size=(2, 20, 5))


def backbone():
    start = keras.initializers.RandomNormal(0, 1, seed=0)
    embedding = keras.layers.Embedding(9, 4, start, keras.regularizers.L2(1e-2), mask_zero=True)
    return keras.Sequential([embedding, dense(4, activation="tanh")])


def test_it_trains_like_dense(setting):  # noqa: F811
    weights = np.linspace(0, 2, 100).reshape(20, 5)
    options = {"ignore_class": 3, "label_smoothing": 0.1}
    ours = models.FusedSoftmaxClassifier(backbone(), 9, **options)
    theirs = keras.Sequential([keras.Input((5,)), backbone(), dense(9)])
    ours(X)
    ours.set_weights(theirs.get_weights())
    ours.compile("sgd", **setting)
    theirs.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True, **options))
    assert_trains_alike(trained(ours, X, Y, weights), trained(theirs, X, Y, weights))


def test_it_takes_a_subclassed_backbone_and_exports(tmp_path):
    class Backbone(keras.Layer):
        def call(self, x):
            return tf.one_hot(tf.cast(x, tf.int32), 9)

    x = np.arange(9, dtype="float32")
    model = models.FusedSoftmaxClassifier(Backbone(), 9)
    model.compile(keras.optimizers.SGD(100.0))
    model.fit(x, x, verbose=0)
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert np.argmax(served.serve(x), -1).tolist() == x.tolist()


def test_it_keeps_float_token_numbers_under_mixed_precision():
    embedding = keras.layers.Embedding(3000, 4, dtype="mixed_bfloat16")
    model = models.FusedSoftmaxClassifier(embedding, 5, dtype="mixed_bfloat16")
    assert_close(model(np.float32([2049, 2051])), model(np.int32([2049, 2051])))


def tied(**options):
    body = backbone()
    return models.FusedSoftmaxClassifier(body, 9, tie_to=body.layers[0], **options)


class PlainTied(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = backbone()
        self.bias = self.add_weight(shape=(9,), initializer="zeros")

    def call(self, x):
        features = self.body(x)
        scores = features @ tf.transpose(self.body.layers[0].embeddings) + self.bias
        scores._keras_mask = features._keras_mask
        return scores


@pytest.mark.slow
def test_a_tied_model_with_z_loss_trains_like_one_in_plain_keras():
    ours, theirs = tied(z_loss=0.1), PlainTied()
    ours.compile("sgd")
    theirs.compile("sgd", losses.SparseCategoricalCrossentropy(True, z_loss=0.1))
    assert_close(trained(ours, X, Y)[:2], trained(theirs, X, Y)[:2])
    assert_close(ours(X), theirs(X), atol=1e-5)
    assert ours.count_params() == theirs.count_params()


def mean_loss(scores):
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(Y, tf.cast(scores, tf.float32))
    return np.average(losses, weights=X != 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_capped_head_without_a_bias(is_tied, tmp_path):
    body = backbone()
    embedding = body.layers[0]
    embedding.embeddings_regularizer = None
    model = models.FusedSoftmaxClassifier(
        body, 9, tie_to=embedding if is_tied else None, use_bias=False, logit_softcap=0.5
    )
    model.compile("sgd", metrics=["accuracy"])
    model.fit(X, Y, verbose=0)
    assert len(model.head.weights) == (not is_tied)
    kernel = tf.transpose(embedding.embeddings) if is_tied else model.head.kernel
    scores = 0.5 * tf.tanh(body(X) @ kernel / 0.5)
    accuracy = np.average(np.argmax(scores, -1) == Y, weights=X != 0)
    np.testing.assert_array_equal(model(X)._keras_mask, X != 0)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.evaluate(X, Y, verbose=0), [mean_loss(scores), accuracy])
    loaded.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_close(served.serve(X), scores, atol=1e-6)


def adaptable(is_tied):
    keras.utils.set_random_seed(0)
    embedding = keras.layers.Embedding(9, 8, "he_normal", mask_zero=True)
    body = keras.Sequential([embedding, keras.layers.Dense(8)])
    model = models.FusedSoftmaxClassifier(body, 9, tie_to=embedding if is_tied else None)
    model(X)
    model.head.bias.assign(np.linspace(-1, 1, 9))
    return model, embedding if is_tied else model.head


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*quantiz")  # Keras lists the layers that it skips.
@pytest.mark.filterwarnings("ignore:__array__ implementation")  # Keras 3.15 causes this.
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    ("mode", "rounding", "lora"), [("int8", 0.02, False), ("int4", 0.3, True), (None, 1e-5, True)]
)
def test_a_quantised_or_lora_head(is_tied, mode, rounding, lora, tmp_path):
    model, owner = adaptable(is_tied)
    before = model(X)
    if mode:
        model.quantize(mode)
    assert owner.quantization_mode == mode
    assert_close(model(X), before, atol=rounding * np.abs(before).max())
    if lora:
        owner.enable_lora(2)
    model.compile(keras.optimizers.SGD(0.3))
    first = model.evaluate(X, Y, verbose=0)
    model.fit(X, Y, epochs=5, verbose=0)
    assert all(np.any(x.numpy()) for x in owner.trainable_weights)  # One of LoRA's starts at 0.
    assert mean_loss(model(X)) < first
    assert_close(model.evaluate(X, Y, verbose=0), mean_loss(model(X)), rtol=2e-3)

    model.save(tmp_path / "model.keras")  # Keras merges LoRA's weights, and rounds them again.
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(X), model(X), atol=rounding * np.abs(before).max() if lora else 1e-6)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_float8_head_is_evaluated_but_not_trained():
    model, _ = adaptable(is_tied=False)
    model.quantize("float8", filters=lambda layer: layer is not model.head)
    model.compile("sgd")
    model.fit(X, Y, verbose=0)
    model.quantize("float8", filters=lambda layer: layer is model.head)
    scores = model(X)
    assert_close(model.evaluate(X, Y, verbose=0), mean_loss(scores), rtol=0.02)
    with pytest.raises(ValueError, match="Leave the head out"):
        model.fit(X, Y, verbose=0)
    assert_close(model(X), scores)


def test_the_accuracies_are_those_of_the_scores(setting):  # noqa: F811
    model, weights = tied(ignore_class=2), np.arange(100).reshape(20, 5) % 3
    weighted = keras.metrics.SparseCategoricalAccuracy("weighted")
    model.compile("sgd", metrics=["accuracy"], weighted_metrics=[weighted], **setting)
    predicted = np.argmax(tf.cast(model(X), tf.float32), -1)
    y = np.where(Y % 2, predicted, Y)
    found = model.evaluate(X, y, sample_weight=weights, batch_size=8, verbose=0, return_dict=True)
    kept, hits = (X != 0) & (y != 2), predicted == y
    expected = [np.average(hits, weights=kept), np.average(hits, weights=kept * weights)]
    assert_close([found["accuracy"], found["weighted"]], expected)


def test_tied_scores_predict_the_first_class():
    model = models.FusedSoftmaxClassifier(keras.layers.Identity(), 4)
    model.compile("sgd", metrics=["accuracy"])
    assert model.test_on_batch(np.zeros((4, 2)), np.array([0, 1, 2, 3]))[1] == 0.25


def test_the_accuracy_over_many_classes_counts_rows_of_weight_0():
    model = models.FusedSoftmaxClassifier(keras.layers.Identity(), 1000)
    model.compile("sgd", metrics=["accuracy"])
    x = np.random.default_rng(0).standard_normal((300, 16), "float32")
    y, weights = np.argmax(model(x), -1), np.arange(300) % 2
    x[0], y[0] = np.nan, 1000
    assert_close(model.train_on_batch(x, y, weights)[1], 299 / 300)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.slow
def test_a_tied_model_loads_tied_and_exports_for_tokens_of_any_length(tmp_path):
    tokens = keras.Input((None,), dtype="int32")
    other, embedding = keras.layers.Embedding(9, 4), keras.layers.Embedding(9, 4)
    body = keras.Model(tokens, other(tokens) + embedding(tokens))
    model = models.FusedSoftmaxClassifier(body, 9, tie_to=embedding, ignore_class=3, z_loss=0.1)
    model.compile("adam", metrics=["accuracy"])
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.tie_to is loaded.backbone.get_layer(embedding.name)

    loaded.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    for batch in (X[:1, :2], np.tile(X, 3)):
        assert_close(served.serve(tf.constant(batch)), model(batch), atol=1e-6)
    assert_close(trained(loaded, X, Y), tf.nest.flatten(trained(model, X, Y)))


@pytest.mark.parametrize("export", [onnx, tflite])
def test_other_formats_take_any_length_too(export, tmp_path):
    model, x = tied(), X.astype("int32")
    model(x)
    assert_close(export(model, tmp_path)(x[:3, :2])[0], model(x[:3, :2]), atol=1e-5)


def test_a_backbone_of_one_length_exports_for_that_length(tmp_path):
    class WithPositions(keras.Layer):
        def call(self, x):
            return tf.one_hot(x, 9) + tf.one_hot(list(range(x.shape[1])), 9)

    model = models.FusedSoftmaxClassifier(WithPositions(), 9)
    scores = model(X)
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_close(served.serve(X), scores, atol=1e-6)


def test_a_loaded_model_of_named_inputs_exports_for_any_length(tmp_path):
    inputs = {name: keras.Input((None,), dtype="int32") for name in ("tokens", "segments")}
    embedded = [keras.layers.Embedding(9, 4)(x) for x in inputs.values()]
    model = models.FusedSoftmaxClassifier(keras.Model(inputs, keras.layers.add(embedded)), 9)
    model({"tokens": X, "segments": Y})
    model.save(tmp_path / "model.keras")
    keras.saving.load_model(tmp_path / "model.keras").export(tmp_path / "served", verbose=False)
    served, short = tf.saved_model.load(tmp_path / "served"), dict.fromkeys(inputs, X[:, :2])
    assert_close(served.serve(short), model(short), atol=1e-6)


def test_bad_arguments():
    embedding = keras.layers.Embedding(9, 4)
    with pytest.raises(ValueError, match="part of `backbone`"):
        models.FusedSoftmaxClassifier(backbone(), 9, tie_to=embedding)
    with pytest.raises(ValueError, match="each of the 8 classes"):
        models.FusedSoftmaxClassifier(embedding, 8, tie_to=embedding)
    too_wide = keras.Sequential([embedding, dense(5)])
    with pytest.raises(ValueError, match="must output 4 features"):
        models.FusedSoftmaxClassifier(too_wide, 9, tie_to=embedding)(X)
    with pytest.raises(ValueError, match="logit_softcap"):
        tied(logit_softcap=0)
    with pytest.raises(ValueError, match="its own loss"):
        tied().compile("adam", "mse")
    with pytest.raises(ValueError, match="never holds the logits"):
        tied().compile("adam", metrics=["accuracy", "auc"])
