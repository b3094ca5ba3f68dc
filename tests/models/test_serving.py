"""Exported files give Keras's results in TensorFlow, ONNX Runtime and the TFLite interpreter."""

import math
from dataclasses import dataclass

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from scipy import special

from tests.harness import INF, assert_close
from tests.links import BUILT_IN
from tflogreg import families, layers, models, nn

pytestmark = pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")


def saved_model(model, folder):
    model.export(folder / "served", verbose=False)
    served = tf.saved_model.load(folder / "served")
    return lambda x: [y.numpy() for y in tf.nest.flatten(served.serve(x))]


def onnx(model, folder, **options):
    model.export(folder / "model.onnx", format="onnx", verbose=False, **options)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})


def tflite(model, folder, **options):
    path = str(folder / "model.tflite")
    builtins = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}
    model.export(path, format="litert", verbose=False, target_spec=builtins, **options)
    run = tf.lite.Interpreter(path).get_signature_runner()
    [name] = run.get_input_details()

    def outputs(x):
        found = run(**{name: x})
        return [found[key] for key in sorted(found, key=lambda key: (len(key), key))]

    return outputs


def called(inputs, outputs):
    """A functional model that has been called, as Keras's ONNX exporter demands."""
    model = keras.Model(inputs, outputs)
    model(inputs)
    return model


@dataclass(frozen=True)
class Cauchit(families.Link):
    """A user's link, written with the array namespace."""

    symmetric = True

    def values(self, z):
        xp = families.namespace(z)
        angle = xp.atan(z) * (2 / math.pi)
        return math.log(2) - xp.log1p(angle), math.log(2) - xp.log1p(-angle)

    gradients = curvatures = values  # Serving needs no derivatives.


@dataclass(frozen=True)
class Loglog(families.Link):
    def values(self, z):
        xp = families.namespace(z)
        return xp.exp(-z), -xp.log(-xp.expm1(-xp.exp(-z)))

    gradients = curvatures = values


def of_links(*links):
    kinds = (families.TwoClass, ()), (families.OneVsRest, (3,)), (families.MultiLabel, (3,))
    return [kind(link, *size) for link in links for kind, size in kinds]


SOFTMAXES = [families.Softmax(3), *(families.Softmax(3, k) for k in range(3))]
EVERY_FAMILY = [*SOFTMAXES, *of_links(*BUILT_IN)]
IN_FLOAT32 = [f for f in EVERY_FAMILY if not (f.link and f.link.exports_in_float64)]
# These use every operation that the others do, and take less time to export.
SOME_FAMILIES = [
    SOFTMAXES[2],
    families.TwoClass(families.Cloglog()),
    families.OneVsRest(families.Probit(), 3),
]


def scores(rows, dtype):
    """Scores from near 0 to far into both tails."""
    random = np.random.default_rng(0)
    sizes = np.geomspace(0.01, 80 if dtype == "float32" else 700, rows)[:, None]
    return (random.uniform(-1, 1, (rows, 3)) * sizes).astype(dtype)


def assert_same_tails(found, expected):
    info = np.finfo(expected.dtype)
    assert found.dtype == expected.dtype
    # An error in the last digit of an exponent is multiplied by the exponent.
    assert_close(found, expected, rtol=-4 * info.eps * np.log(info.tiny), atol=8 * info.tiny)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "dtype", "chosen"),
    [
        (saved_model, "float32", SOME_FAMILIES),
        (onnx, "float32", EVERY_FAMILY),
        (onnx, "float64", SOME_FAMILIES),
        (tflite, "float32", IN_FLOAT32),
    ],
)
def test_every_family_keeps_its_tails(export, dtype, chosen, tmp_path):
    # One file holds them all, because each export takes a second or more.
    inputs = keras.Input((3,), dtype=dtype)
    outputs = [layers.Probabilities(f)(inputs[:, : f.num_scores]) for f in chosen]
    serve = export(called(inputs, outputs), tmp_path)
    for z in (scores(1, dtype), scores(20_000, dtype)):
        for family, found in zip(chosen, serve(z), strict=True):
            own = z[:, : family.num_scores]
            assert_same_tails(found, family.probabilities(own))
            if not family.multilabel:
                assert np.array_equal(found.argmax(-1), family.classes(own))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "dtype"), [(onnx, "float32"), (onnx, "float64"), (tflite, "float32")]
)
def test_users_links_and_votes(export, dtype, tmp_path):
    heads = [layers.Probabilities(families.MultiLabel(link(), 3)) for link in (Cauchit, Loglog)]
    heads.append(layers.Probabilities(families.OneVsRest(Loglog(), 3)))
    heads.append(layers.Votes(families.OneVsOne(families.Logit(), 3)))
    inputs, z = keras.Input((3,), dtype=dtype), scores(200, dtype) / 200
    model = called(inputs, [head(inputs) for head in heads])
    tolerance = 200 * np.finfo(dtype).eps
    assert_close(export(model, tmp_path)(z), model(z), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("export", "options"),
    [
        (saved_model, {"normalize": "standardize", "link": "probit", "dtype": "float64"}),
        (onnx, {"normalize": "standardize", "link": "probit", "dtype": "float64"}),
        (onnx, {"normalize": "rescale", "num_classes": 3, "multiclass": "ovr"}),
        (tflite, {"normalize": "standardize", "num_classes": 3, "reference_class": 0}),
        (tflite, {"normalize": "rescale", "link": "cloglog"}),
    ],
)
def test_a_factory_model(export, options, tmp_path):
    x = np.random.default_rng(0).uniform(0, 255, (9, 2, 3)).astype(options.get("dtype", "float32"))
    adapt_on = x if options["normalize"] == "standardize" else None
    model = models.logistic_regression((2, 3), **{"num_classes": 2, **options}, adapt_on=adapt_on)
    [found] = export(models.with_probabilities(model), tmp_path)(x)
    assert_close(found, models.predict_proba(model, x), rtol=200 * np.finfo(x.dtype).eps)


@pytest.mark.slow
@pytest.mark.parametrize("export", [onnx, tflite])
def test_a_model_on_patch_features(export, tmp_path):
    x = np.random.default_rng(0).uniform(0, 255, (40, 8, 8, 3)).astype("float32")
    patches = layers.PatchFeatures(8, 3, 2)
    patches.adapt(x)
    model = models.logistic_regression(x.shape[1:], 3, backbone=patches)
    serve = export(models.with_probabilities(model), tmp_path)
    for batch in (x, x[:1]):
        assert_close(serve(batch)[0], models.predict_proba(model, batch), atol=1e-4)


def test_a_subclassed_model(tmp_path):
    class Pooled(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.LinearHead(families.OneVsRest(families.Logit(), 3))

        def call(self, x):
            return self.head(keras.ops.mean(x, 1))

    model, x = Pooled(), scores(12, "float32").reshape(2, 6, 3)
    expected = models.predict_proba(model, x)
    served = models.with_probabilities(model)
    assert_close(onnx(served, tmp_path)(x)[0], expected, rtol=1e-4)
    assert_close(served(x[:, :2]), models.predict_proba(model, x[:, :2]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "rows", "dtype"),
    [
        (saved_model, None, "float32"),
        (onnx, None, "float64"),
        *((export, rows, "float32") for export in (onnx, tflite) for rows in (4, 20_000, None)),
    ],
)
def test_the_activations(export, rows, dtype, tmp_path):
    z = scores(rows or 50, dtype)
    z[0, 0] = -INF
    functions = nn.sigmoid, nn.softmax, nn.log_softmax
    inputs = keras.Input((3,), dtype=dtype)
    outputs = [keras.layers.Activation(f, dtype=dtype)(inputs) for f in functions]
    fixed = {"input_signature": [tf.TensorSpec(z.shape, dtype)]} if rows else {}
    sigmoid, softmax, log_softmax = export(called(inputs, outputs), tmp_path, **fixed)(z)
    assert_close(sigmoid, special.expit(z), atol=2e-7)
    assert_same_tails(softmax, special.softmax(z.astype("float64"), -1).astype(dtype))
    assert_same_tails(log_softmax, nn.log_softmax(z.astype("float64")).numpy().astype(dtype))


@pytest.mark.parametrize(
    "family", [families.OneVsRest(families.Logit(), 3), families.MultiLabel(families.Probit(), 3)]
)
def test_a_graph_has_the_gradients_of_an_eager_call(family):
    def gradient(z):
        with tf.GradientTape() as tape:
            tape.watch(z)
            first = layer(z)[:, 0]
        return tape.gradient(first, z)

    layer, z = layers.Probabilities(family), tf.constant(scores(40, "float64") / 20)
    assert_close(tf.function(gradient)(z), gradient(z), rtol=1e-8, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "link", "dtype"),
    [
        (saved_model, "logit", "float32"),
        (onnx, "cloglog", "float32"),
        (onnx, "logit", "float64"),
        (tflite, "cloglog", "float32"),
    ],
)
def test_an_ordinal_model_is_served(export, link, dtype, tmp_path):
    model = models.ordinal_regression(3, 4, link=link, dtype=dtype)
    head, x = models.head_of(model), scores(40, dtype)
    head.set_weights(head.weights_for(np.eye(3)[:, :1] / 8, [-1, 0.5, 0.501]))
    [found] = export(models.with_probabilities(model), tmp_path)(x)
    rtol = 1e-3 if dtype == "float32" else 1e-10  # The narrow gap is known no better than that.
    np.testing.assert_allclose(found, models.predict_proba(model, x), rtol, 1e-30)
