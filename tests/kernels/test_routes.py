"""Every route gives the same numbers, the shapes alone choose it, and compilations are bounded."""

import numpy as np
import pytest
import tensorflow as tf

from tests.harness import MODES, assert_refused, assert_same, modes, random_batch, with_gradients
from tflogreg import losses, nn
from tflogreg.kernels.tensorflow import routes

FUNCTIONS = [
    ("sparse", "sparse_softmax_cross_entropy_with_logits"),
    ("dense", "softmax_cross_entropy_with_logits"),
    ("binary", "sigmoid_cross_entropy_with_logits"),
]


@pytest.fixture(autouse=True)
def compile_small_inputs(monkeypatch):
    monkeypatch.setattr(routes, "LARGE", 100)
    monkeypatch.setattr(routes, "BLOCK", 800)
    monkeypatch.setattr(routes, "ROW_BLOCKS", 1)
    monkeypatch.setattr(routes, "WIDE", 5)
    routes._traced.cache_clear()
    yield
    routes._traced.cache_clear()


def any_rows(function, *batch):
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in batch]
    return tf.function(function, input_signature=specs)


def is_compiled(function, *batch):
    return "XlaMustCompile" in str(function.get_concrete_function(*batch).graph.as_graph_def())


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
@pytest.mark.parametrize("shape", [(41, 5), (2, 10, 50)])
@modes("eager", "function")
def test_known_shapes(kind, name, shape, mode):
    batch = random_batch(kind, shape)
    ours = MODES[mode](with_gradients(getattr(nn, name)))(*batch)
    assert_same(ours, with_gradients(getattr(tf.nn, name))(*batch))
    assert is_compiled(tf.function(getattr(nn, name)), *batch)


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
def test_unknown_rows(kind, name):
    labels, logits = random_batch(kind, (70, 50))
    ours = any_rows(with_gradients(getattr(nn, name)), labels, logits)
    for rows in (0, 1, 15, 16, 17, 63, 64, 70):
        batch = labels[:rows], logits[:rows]
        assert_same(ours(*batch), with_gradients(getattr(tf.nn, name))(*batch))
    assert is_compiled(ours)


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
@modes("eager", "any shape", "a trace for each")
def test_varying_lengths_and_widths_share_their_graphs(kind, name, mode, monkeypatch):
    function = with_gradients(getattr(nn, name))
    if mode == "any shape":
        specs = [tf.TensorSpec([None] * x.ndim, x.dtype) for x in random_batch(kind, (1, 2))]
        function = tf.function(function, input_signature=specs)
    elif mode == "a trace for each":
        monkeypatch.setattr(routes, "LARGE", 10_000)
        function = tf.function(function)
    counts = []
    for shape in [(30, 40), (31, 41), (50, 42)]:
        batch = random_batch(kind, shape)
        assert_same(function(*batch), with_gradients(getattr(tf.nn, name))(*batch))
        counts.append(routes._traced.cache_info().currsize)
    assert counts[0] == counts[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
@pytest.mark.parametrize("rows", [3, 40])
def test_a_graph_for_unknown_rows_may_be_compiled_later(kind, name, rows):
    batch = random_batch(kind, (rows, 50))
    traced = any_rows(with_gradients(getattr(nn, name)), *batch).get_concrete_function()
    assert_same(MODES["xla"](traced)(*batch), with_gradients(getattr(tf.nn, name))(*batch))


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
def test_results_do_not_depend_on_earlier_calls(kind, name):
    function, batch = with_gradients(getattr(nn, name)), random_batch(kind, (512, 100))
    first = function(*batch)
    for rows in (500, 505, 512, 512):
        function(*(x[:rows] for x in batch))
    for before, after in zip(first, function(*batch), strict=True):
        np.testing.assert_array_equal(before, after)


def test_options_and_checks_on_the_compiled_routes():
    labels, logits = random_batch("binary", (70, 50), dtype="float16")
    options = {"label_smoothing": 0.1, "pos_weight": np.arange(50)}
    loss = with_gradients(losses.BinaryCrossentropy(True, **options))
    assert_same(any_rows(loss, labels, logits)(labels, logits), MODES["xla"](loss)(labels, logits))
    for kind, name in FUNCTIONS:
        labels, logits = (x.numpy() for x in random_batch(kind, (2, 10, 50)))
        labels[-1, -1] = -1 if kind == "sparse" else np.nan
        assert_refused("function", getattr(nn, name), labels, logits, match="must be")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), FUNCTIONS[1:])
@pytest.mark.parametrize("unknown", [False, True])
def test_jacobians_and_forward_mode_on_the_compiled_routes(kind, name, unknown):
    def derivatives(module):
        def run(labels, logits):
            accumulator = tf.autodiff.ForwardAccumulator(logits, tf.cos(logits))
            with accumulator, tf.GradientTape() as tape:
                tape.watch(logits)
                loss = getattr(module, name)(labels, logits)
            return accumulator.jvp(loss), tape.jacobian(loss, logits)

        return run

    batch = random_batch(kind, (17, 50))
    ours = any_rows(derivatives(nn), *batch) if unknown else tf.function(derivatives(nn))
    assert_same(ours(*batch), derivatives(tf.nn)(*batch))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [FUNCTIONS[0], FUNCTIONS[2]])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_second_derivatives_through_a_jacobian_on_the_compiled_routes(kind, name, wrap):
    def hessian(module, labels, logits):
        with tf.GradientTape() as outer:
            outer.watch(logits)
            with tf.GradientTape() as inner:
                inner.watch(logits)
                loss = getattr(module, name)(labels, logits)
            penalty = tf.square(inner.jacobian(loss, logits))
        return outer.gradient(penalty, logits)

    batch = random_batch(kind, (4, 50))
    assert_same(wrap(hessian)(nn, *batch), hessian(tf.nn, *batch))


def test_without_xla(monkeypatch):
    monkeypatch.setattr(routes, "xla_works", lambda: False)
    batch = random_batch("dense", (70, 50))
    ours = tf.function(with_gradients(nn.softmax_cross_entropy_with_logits))
    assert_same(ours(*batch), with_gradients(tf.nn.softmax_cross_entropy_with_logits)(*batch))
    assert not is_compiled(ours, *batch)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
@pytest.mark.parametrize("mode", ["function", "xla"])
def test_a_map_over_compiled_batches(kind, name, mode):
    loss = getattr(nn, name)
    mapped = with_gradients(lambda *batch: tf.vectorized_map(lambda x: loss(*x), batch))
    batch = random_batch(kind, (2, 41, 5))
    assert_same(MODES[mode](mapped)(*batch), with_gradients(getattr(tf.nn, name))(*batch))
