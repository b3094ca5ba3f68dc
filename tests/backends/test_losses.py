"""The losses, metrics and endpoint layers under whichever backend Keras is set to."""

import importlib

import keras
import mpmath
import numpy as np
import pytest
from keras import ops
from scipy import special, stats

from tests.backends.autodiff import (
    BACKEND,
    assert_close,
    compiled,
    gradient,
    jvp,
    tensor,
    vmap,
    with_float64,
)
from tflogreg import families, layers, losses, metrics
from tflogreg.losses import BinaryCrossentropy as Binary
from tflogreg.losses import CategoricalCrossentropy as Dense
from tflogreg.losses import SparseCategoricalCrossentropy as Sparse

INF, NAN, LOG2, TAIL = np.inf, np.nan, np.log(2), 2.0611536e-9
_random = np.random.default_rng(0)
Z = _random.normal(0, 2, (6, 2, 20)).astype("float32")
INDICES = _random.integers(20, size=(6, 2)).astype("int32")
SOFT = _random.dirichlet(np.ones(20), (6, 2)).astype("float32")
ONE_HOT = np.eye(20, dtype="float32")[INDICES]
WEIGHTS = _random.uniform(size=(6, 2)).astype("float32")


def value_and_gradient(loss, y, z, *weights, compile=False):
    def run(y, z, *weights):
        def of(z):  # Under PyTorch, Keras's own losses change the weights in place.
            return loss(y, z, *(1 * x for x in weights))

        return of(z), gradient(of, z)

    return (compiled(run) if compile else run)(*map(tensor, (y, z, *weights)))


@pytest.mark.parametrize(
    ("name", "options", "labels", "y_pred"),
    [
        ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, SOFT, Z),
        ("BinaryCrossentropy", {"reduction": "sum"}, ONE_HOT, special.expit(Z / 2)),
        ("BinaryFocalCrossentropy", {"from_logits": True, "gamma": 1.5}, ONE_HOT, Z),
        ("CategoricalCrossentropy", {"from_logits": True, "label_smoothing": 0.1}, SOFT, Z),
        ("CategoricalCrossentropy", {"reduction": "none"}, ONE_HOT, SOFT),
        ("CategoricalFocalCrossentropy", {"from_logits": True}, ONE_HOT, Z),
        ("SparseCategoricalCrossentropy", {"from_logits": True}, INDICES, Z),
        ("SparseCategoricalCrossentropy", {"ignore_class": int(INDICES[0, 0])}, INDICES, SOFT),
        ("KLDivergence", {"reduction": "mean_with_sample_weight"}, SOFT[::-1].copy(), SOFT),
        ("Hinge", {}, ONE_HOT, Z),
        ("SquaredHinge", {}, 2 * ONE_HOT - 1, Z),
        ("CategoricalHinge", {}, ONE_HOT, Z),
    ],
)
def test_against_keras(name, options, labels, y_pred):
    ours, theirs = (
        value_and_gradient(getattr(module, name)(**options), labels, y_pred, WEIGHTS, compile=True)
        for module in (losses, keras.losses)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert_close(found, expected, 1e-4, 1e-6)


HARD = {
    "masked": (Dense, [1.0, 0, 0], [2, -INF, 0.5], 0.20141328, [-0.18242552, 0, 0.18242552]),
    "masked, sparse": (Sparse, 0, [2, -INF, 0.5], 0.20141328, [-0.18242552, 0, 0.18242552]),
    "all masked": (Sparse, 1, [-INF, -INF, -INF], INF, [0, -1, 0]),
    "all masked, no label": (Dense, [0.0, 0, 0], [-INF, -INF, -INF], 0, [0, 0, 0]),
    "infinite": (Sparse, 0, [INF, 1.0, INF], LOG2, [-0.5, 0, 0.5]),
    "infinite elsewhere": (Dense, [0.9, 0.1, 0], [INF, 1.0, 0], INF, [0.1, -0.1, 0]),
    "infinite, binary": (Binary, [1.0, 0, 0], [INF, -INF, INF], INF, [0, 0, 1 / 3]),
    "tail": (Dense, [41.0, 0, 0], [20.0, 0, -INF], 41 * TAIL, [-41 * TAIL, 41 * TAIL, 0]),
    "huge label": (
        Dense,
        [1e30, 0, 0],
        [20.0, 0, -INF],
        1e30 * TAIL,
        [-2.0611536e21, 2.0611536e21, 0],
    ),
    "sum of 0": (Dense, [1.0, -1, 0], [1, 2, 0.5], 1, [-1, 1, 0]),
    "NaN": (Sparse, 0, [0, NAN, 0], NAN, [NAN] * 3),
    "NaN, dense": (Dense, [1.0, 0, 0], [0, NAN, 0], NAN, [NAN] * 3),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_inputs(case):
    loss, labels, logits, value, slope = HARD[case]
    found = value_and_gradient(loss(True), [labels], [logits])
    assert_close(found[0], value)
    assert_close(found[1], [slope])


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("width", [2, 400, 60_000])
def test_tails_against_mpmath(dtype, rtol, width):
    # All the other classes share one logit, so their rounding errors add up.
    edge = -np.log(np.finfo(dtype).tiny) + np.log(width - 1) - 0.1
    leads = np.array([1e-8, 0.3, 5, 11.7, 20, 60, edge, -0.3, -30, -1e4], dtype)
    with mpmath.workdps(40):
        odds = [(width - 1) * mpmath.exp(-mpmath.mpf(float(lead))) for lead in leads]
        values = [float(mpmath.log1p(x)) for x in odds]
        slopes = [float(-x / (1 + x)) for x in odds]
    z, one_hot = np.zeros((2, len(leads), width), dtype)
    z[:, 0], one_hot[:, 0] = leads, 1
    cases = [(Sparse, np.zeros(len(z), "int32"), z), (Dense, one_hot, z)]
    for loss, *batch in cases + [(Binary, one_hot[:, :1], z[:, :1])] * (width == 2):
        with with_float64():
            loss = loss(True, reduction=None, dtype=dtype)
            found = value_and_gradient(loss, *batch, compile=True)
            assert_close(found[0], values, rtol)
            assert_close(found[1][:, 0], slopes, rtol)


@pytest.mark.parametrize("link", [families.Probit(), families.Cloglog()])
def test_a_link_keeps_its_tails_in_float32(link):
    z = np.array([[-45.0], [-9], [0.5], [3], [4.25]], "float32")
    reference = stats.norm if link == families.Probit() else stats.gumbel_l
    log_p = reference.logcdf(z.astype(float))
    family = families.TwoClass(link)
    found = value_and_gradient(losses.FamilyLoss(family, reduction=None), [1] * 5, z, compile=True)
    assert_close(found[0], -log_p[:, 0])
    assert_close(found[1], -np.exp(reference.logpdf(z.astype(float)) - log_p))
    slope = gradient(lambda z: layers.Probabilities(family)(z)[:, 1], tensor(z[1:4]))
    assert_close(slope, reference.pdf(z[1:4].astype(float)), 1e-4)


@pytest.mark.parametrize(
    ("loss", "labels", "message"),
    [
        (Sparse(True), [0, 3], r"whole numbers .* Received: 3 at index \[1\]"),
        (Sparse(True), [0, 1.5], "whole numbers"),
        (Dense(True), [[1.0, 0, 0], [NAN, 0, 0]], "finite"),
        (Binary(True), [[1.0, 0, 0], [255, 0, 0]], "between 0 and 1"),
        (losses.Hinge(), [[1.0, 0, 0], [2, 0, 0]], "Hinge labels"),
    ],
)
def test_an_invalid_label_matters_only_if_it_has_weight(loss, labels, message):
    z = [[0.0, 1, 2], [NAN, INF, 0]]
    with pytest.raises(ValueError, match=message):
        value_and_gradient(loss, labels, z)
    value, slope = value_and_gradient(loss, labels, z, [2.0, 0], compile=True)
    assert_close(value, loss(labels[:1], z[:1]))
    assert_close(slope[1], [0, 0, 0])
    if BACKEND != "torch":  # Compiled code can't raise.
        found = value_and_gradient(loss, labels, [z[0]] * 2, compile=True)
        assert all(np.isnan(ops.convert_to_numpy(x)).any() for x in found)


def test_a_wrong_shape_is_an_error():
    with pytest.raises(ValueError, match=r"same shape .* \(3, 1\) and \(3, 3\)"):
        Dense(True)(ops.ones((3, 1)), ops.ones((3, 3)))


def log_softmax(z):
    return z - ops.log(ops.sum(ops.exp(z), -1, keepdims=True))


def binary(y, z):
    return ops.mean(y * ops.log(1 + ops.exp(-z)) + (1 - y) * ops.log(1 + ops.exp(z)), -1)


def focal(y, z):
    return -ops.sum(0.25 * y * (1 - ops.exp(log_softmax(z))) ** 2 * log_softmax(z), -1)


def sparse_labels(loss):
    return lambda y, z: loss(ops.cast(ops.argmax(y, -1), "int32"), z)


TEXTBOOK = {
    "binary": (Binary(True, reduction=None), binary),
    "dense": (Dense(True, reduction=None), lambda y, z: -ops.sum(y * log_softmax(z), -1)),
    "sparse": (
        sparse_labels(Sparse(True, reduction=None)),
        sparse_labels(lambda y, z: -ops.sum(ops.one_hot(y, 3) * log_softmax(z), -1)),
    ),
    "focal": (losses.CategoricalFocalCrossentropy(from_logits=True, reduction=None), focal),
    "endpoint": (
        lambda y, z: y * layers.SoftmaxCrossEntropy()(z),
        lambda y, z: y * ops.exp(log_softmax(z)),
    ),
}
DERIVATIVES = {
    "by the labels": lambda f, y, z: gradient(lambda y: f(y, z) + 0 * ops.sum(y), y),
    "second": lambda f, y, z: gradient(lambda z: gradient(lambda z: f(y, z) ** 2, z) ** 2, z),
    "forward": lambda f, y, z: jvp(lambda z: f(y, z), z, ops.cos(z)),
    "forward over reverse": lambda f, y, z: jvp(
        lambda z: gradient(lambda z: f(y, z), z), z, ops.cos(z)
    ),
    "mapped": lambda f, y, z: vmap(lambda z: gradient(lambda z: f(y, z), z), ops.stack([z, -z])),
}


@pytest.mark.slow
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.parametrize("name", TEXTBOOK)
def test_derivatives(name, derivative):
    # A row of zeros has ties and the kink of an absolute value, and one label is 0.
    y, z = tensor([[0.2, 0, 0.9], [0.5, 0.25, 0.25]]), tensor([[1.0, -2, 0.5], [0, 0, 0]])
    assert_close(*(DERIVATIVES[derivative](f, y, z) for f in TEXTBOOK[name]), 1e-4, 1e-6)


def test_the_slope_by_a_weight_of_zero_is_the_loss():
    slope = gradient(lambda w: Sparse(True)([0, 1], ops.zeros((2, 2)), w), tensor([0.0, 1]))
    assert_close(slope, [LOG2 / 2] * 2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(dtype):
    z = ops.zeros((2, 70_000), dtype)
    assert_close(Sparse(True)([0, 69_999], z), np.log(70_000))
    slope = gradient(lambda z: Sparse(True, reduction="sum")([0, 1], z), z)
    assert slope.dtype == z.dtype
    assert_close(ops.cast(slope[0, 0], "float32"), -1, 1e-2)


def test_options_that_keras_lacks():
    y, z = INDICES[:, 0], Z[:, 0]
    each = -special.log_softmax(z, -1)[range(6), y]
    by_class = np.where(y == y[0], 3.0, 1.0)
    assert_close(Sparse(True, class_weight={int(y[0]): 3})(y, z), np.mean(each * by_class))
    penalty = 0.1 * special.logsumexp(z, -1) ** 2
    assert_close(Sparse(True, z_loss=0.1, axis=0)(y, z.T.copy()), np.mean(each + penalty))
    loss = Binary(True, pos_weight=[3.0, 1, 1], ignore_class=255)
    assert_close(loss(np.array([[1, 0, 255]], "uint8"), [[0.0, 0, NAN]]), 2 * LOG2)
    divergence = losses.KLDivergence(from_logits=True, temperature=keras.Variable(2.0))
    p, q = special.softmax(Z[:, 0] / 2, -1), special.softmax(Z[:, 1] / 2, -1)
    assert_close(divergence(Z[:, 0], Z[:, 1]), special.rel_entr(p, q).sum(-1).mean())


def test_a_saturated_activation_keeps_its_gradient():
    softmax, sigmoid = layers.SoftmaxCrossEntropy(), layers.SigmoidCrossEntropy()
    for loss, labels, activation, z, slope in [
        (Sparse(), [1], softmax, [[40.0, 0]], [[1, -1]]),
        (Binary(), [[0.0]], sigmoid, [[40.0]], [[1]]),
    ]:
        through = lambda y, z, loss=loss, activation=activation: loss(y, activation(z))  # noqa: E731
        found = value_and_gradient(through, labels, z, compile=True)
        assert_close(found[0], 40)
        assert_close(found[1], slope)


def changed(base, change):
    class Changed(base):
        def call(self, y_true, y_pred):
            return change(super().call(y_true, y_pred))

    return Changed


@pytest.mark.parametrize("reduction", ["mean", "sum", "mean_with_sample_weight", "none"])
@pytest.mark.parametrize(
    ("base", "options", "labels", "weights"),
    [
        (Sparse, {"ignore_class": 255}, [0, 1, 0, 255], []),
        (Sparse, {}, [0, 1, 0, 255], [[1.0, 2, 1, 0]]),
        (Sparse, {"class_weight": [3, 1], "ignore_class": -1}, [0, 1, 0, -1], [[1.0, 2, 1, 1]]),
        (Dense, {}, [[1, 0], [0, 1], [1, 0], [NAN, 0]], [[1.0, 2, 1, 0]]),
        (Binary, {"ignore_class": 255}, [[1, 255], [0, 1], [1, 0], [255, 255]], []),
        (Binary, {}, [[1, 0], [0, 1], [1, 0], [0, 0]], [[[1.0, 2], [1, 0], [3, 1], [0, 0]]]),
    ],
)
def test_a_subclass_shares_the_weights_masks_and_reduction(
    base, options, labels, weights, reduction
):
    # The square would turn a NaN in a row of weight 0 into a NaN gradient.
    ours, expected = (
        value_and_gradient(
            kind(True, reduction=reduction, **options), labels, Z[0, 0, :8].reshape(4, 2), *weights
        )
        for kind in (changed(base, lambda x: x + 0 * x**2), base)
    )
    assert_close(ours[0], expected[0])
    assert_close(ours[1], expected[1])


def test_a_subclass_keeps_the_checks_and_the_exact_labels():
    for change in (lambda x: x, ops.sum):
        loss = changed(Sparse, change)(True)
        with pytest.raises(ValueError, match="whole numbers"):
            loss([0, 2], ops.zeros((2, 2)))
        if BACKEND != "torch":
            value, slope = value_and_gradient(loss, [0, 2], [[0.0, 0], [0, 0]], compile=True)
            assert np.isnan(value) and np.isnan(slope[1]).all()
    loss = changed(Sparse, lambda x: x)(True, dtype="bfloat16")
    assert_close(ops.cast(loss([301], 30 * ops.one_hot([301], 400)), "float32"), 3.73e-11, 1e-2)


def test_a_subclass_may_sum_over_an_axis():
    loss = changed(Sparse, lambda x: ops.sum(x, 1))(True, ignore_class=-1)
    assert_close(loss([[0, 1], [0, -1]], ops.zeros((2, 2, 2)), [1.0, 3]), 2.5 * LOG2)


@pytest.mark.parametrize("name", ["SparseCategoricalCrossentropy", "BinaryCrossentropy"])
def test_fit_with_a_mask_and_metrics_matches_keras(name):
    tokens, labels = INDICES % 4, INDICES if "Sparse" in name else ONE_HOT
    results = []
    for loss, metric in [(losses, metrics), (keras.losses, keras.metrics)]:
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Embedding(4, 20, mask_zero=True)])
        loss, metric = (getattr(module, name)(from_logits=True) for module in (loss, metric))
        model.compile(keras.optimizers.SGD(1.0), loss, weighted_metrics=[metric])
        log = model.fit(tokens, labels, sample_weight=WEIGHTS, batch_size=6, epochs=2, verbose=0)
        results.append([*log.history.values(), model.get_weights()[0]])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-4, 1e-6)


def test_an_endpoint_trains_and_saves(tmp_path):
    features, labels = keras.Input((20,)), keras.Input((), dtype="int32")
    dense = keras.layers.Dense(20, kernel_initializer="identity")
    model = keras.Model(
        [features, labels], layers.SparseSoftmaxCrossEntropy()(dense(features), labels)
    )
    model.compile("sgd")
    model.save(tmp_path / "model.keras")
    model, batch = keras.saving.load_model(tmp_path / "model.keras"), [Z[:, 0], INDICES[:, 0]]
    assert_close(model.predict(batch, verbose=0), special.softmax(Z[:, 0], -1))
    first, second = model.fit(batch, epochs=2, verbose=0).history["loss"]
    assert_close(first, Sparse(True)(*batch[::-1]))
    assert second < first


def test_large_inputs_of_several_shapes():
    for shape in [(700, 401), (900, 333)]:
        z = _random.normal(size=shape).astype("float32")
        z[0, 1], y = -INF, _random.integers(2, shape[1], size=shape[0]).astype("int32")
        value, slope = value_and_gradient(Sparse(True, reduction="sum"), y, z)
        assert_close(value, -special.log_softmax(z.astype(float), -1)[range(len(y)), y].sum())
        assert_close(slope, special.softmax(z, -1) - np.eye(shape[1])[y], atol=1e-9)


def test_large_inputs_that_are_transposed_or_partly_invalid():
    z = _random.normal(size=(401, 700)).astype("float32")
    y, weights = np.zeros(700, "int32"), np.ones(700, "float32")
    loss, expected = Sparse(True, axis=0, reduction=None), -special.log_softmax(z, 0)[0]
    assert_close(loss(y, z), expected)
    y[5], z[3, 6] = 401, NAN
    with pytest.raises(ValueError, match=r"401 at index \[5\]"):
        loss(y, z)
    weights[5], expected[5], expected[6] = 0, 0, NAN
    assert_close(loss(y, z, weights), expected)


def test_a_large_binary_loss():
    z = _random.normal(0, 9, (600, 501)).astype("float32")
    y = (z > _random.normal(0, 9, z.shape)).astype("float32")
    signs = 1 - 2 * y.astype(float)
    value, slope = value_and_gradient(Binary(True), y, z)
    assert_close(value, np.logaddexp(0, signs * z).mean())
    assert_close(slope, signs * special.expit(signs * z) / z.size)
    y[7, 8] = 255
    with pytest.raises(ValueError, match=r"255.0 at index \[7, 8\]"):
        Binary(True)(y, z)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="It runs under the other backends.")
def test_what_mirrors_tensorflow_says_so():
    with pytest.raises(ImportError, match="KERAS_BACKEND=tensorflow"):
        importlib.import_module("tflogreg.nn")
    with pytest.raises(ImportError, match="KERAS_BACKEND=tensorflow"):
        _ = losses.sigmoid_cross_entropy
