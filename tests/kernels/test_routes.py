"""Every route gives the same numbers, and only a bounded number of shapes are compiled."""

import numpy as np
import pytest
import tensorflow as tf

from tests.harness import MODES, assert_refused, assert_same, random_batch, with_gradients
from tflogreg import losses, nn
from tflogreg.kernels import budget, routes

FUNCTIONS = [
    ("sparse", "sparse_softmax_cross_entropy_with_logits"),
    ("dense", "softmax_cross_entropy_with_logits"),
    ("binary", "sigmoid_cross_entropy_with_logits"),
]


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """Shrinks the thresholds, and gives the numbers of rows that get compiled."""
    for name, value in {
        "SMALL": 100,
        "BLOCK": 640,
        "HUGE": 2000,
        "_budget": budget.Budget(),
    }.items():
        monkeypatch.setattr(routes, name, value)
    routes._blocks_if_large.cache_clear()
    rows_seen, whole = set(), routes._whole
    monkeypatch.setattr(routes, "_whole", lambda s, rows: rows_seen.add(rows) or whole(s, rows))
    return rows_seen


def any_rows(function, *batch):
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in batch]
    return tf.function(function, input_signature=specs)


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
@pytest.mark.parametrize("shape", [(40, 5), (2, 10, 40), (70, 40)])
def test_known_shapes(kind, name, shape, compiled):
    batch = random_batch(kind, shape)
    ours = MODES["function"](with_gradients(getattr(nn, name)))(*batch)
    assert_same(ours, with_gradients(getattr(tf.nn, name))(*batch))
    assert np.prod(shape[:-1]) in compiled


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
def test_unknown_rows_compile_one_block(kind, name, compiled):
    labels, logits = random_batch(kind, (70, 40))
    ours = any_rows(with_gradients(getattr(nn, name)), labels, logits)
    for rows in (1, 15, 16, 17, 64, 70):
        batch = labels[:rows], logits[:rows]
        assert_same(ours(*batch), with_gradients(getattr(tf.nn, name))(*batch))
    assert compiled == {16}


def test_options_and_checks_on_the_compiled_routes():
    labels, logits = random_batch("binary", (70, 40), dtype="float16")
    options = {"label_smoothing": 0.1, "pos_weight": np.arange(40)}
    loss = with_gradients(losses.BinaryCrossentropy(True, **options))
    assert_same(any_rows(loss, labels, logits)(labels, logits), MODES["xla"](loss)(labels, logits))
    for kind, name in FUNCTIONS:
        labels, logits = (x.numpy() for x in random_batch(kind, (70, 40)))
        labels[69] = -1
        assert_refused("function", getattr(nn, name), labels, logits, match="must be")


@pytest.mark.parametrize("unknown", [False, True])
def test_jacobians_and_forward_mode_on_the_compiled_routes(unknown):
    def derivatives(module):
        def run(labels, logits):
            accumulator = tf.autodiff.ForwardAccumulator(logits, tf.cos(logits))
            with accumulator, tf.GradientTape() as tape:
                tape.watch(logits)
                loss = module.softmax_cross_entropy_with_logits(labels, logits)
            return accumulator.jvp(loss), tape.jacobian(loss, logits)

        return run

    batch = random_batch("dense", (20, 40))
    ours = any_rows(derivatives(nn), *batch) if unknown else tf.function(derivatives(nn))
    assert_same(ours(*batch), derivatives(tf.nn)(*batch))


def test_second_derivatives_through_a_jacobian_on_the_compiled_routes():
    def hessian(module, labels, logits):
        with tf.GradientTape() as outer:
            outer.watch(logits)
            with tf.GradientTape() as inner:
                inner.watch(logits)
                loss = module.sparse_softmax_cross_entropy_with_logits(labels, logits)
            penalty = tf.square(inner.jacobian(loss, logits))
        return outer.gradient(penalty, logits)

    batch = random_batch("sparse", (4, 40))
    assert_same(tf.function(hessian)(nn, *batch), hessian(tf.nn, *batch))


def test_many_lengths_compile_few_shapes(compiled):
    labels, logits = random_batch("sparse", (45, 40))
    for rows in np.repeat(np.arange(20, 45), 3):
        batch = labels[:rows], logits[:rows]
        found = nn.sparse_softmax_cross_entropy_with_logits(*batch)
        assert_same(found, tf.nn.sparse_softmax_cross_entropy_with_logits(*batch))
    assert compiled == {16, 20, 21, 22, 23}


def test_endless_retracing_falls_back_to_plain_ops(monkeypatch):
    monkeypatch.setattr(budget, "_MAX_GRAPHS", 1)
    monkeypatch.setattr(budget.Budget, "admits", lambda self, kernel, rows, width: rows is None)
    function = tf.function(nn.sparse_softmax_cross_entropy_with_logits)
    for rows, is_compiled in [(20, True), (21, False)]:
        batch = random_batch("sparse", (rows, 40))
        graph = function.get_concrete_function(*batch).graph.as_graph_def()
        assert ("XlaMustCompile" in str(graph)) == is_compiled
        assert_same(function(*batch), tf.nn.sparse_softmax_cross_entropy_with_logits(*batch))


def test_without_xla(monkeypatch, compiled):
    function = tf.function

    def no_xla(*args, jit_compile=None, **kwargs):
        if jit_compile:
            raise tf.errors.UnimplementedError(None, None, "XLA isn't linked in")
        return function(*args, **kwargs)

    monkeypatch.setattr(tf, "function", no_xla)
    monkeypatch.setattr(routes, "_xla_works", routes._xla_works.__wrapped__)
    batch = random_batch("dense", (70, 40))
    ours = MODES["function"](with_gradients(nn.softmax_cross_entropy_with_logits))(*batch)
    assert_same(ours, with_gradients(tf.nn.softmax_cross_entropy_with_logits)(*batch))
    assert not compiled


def test_a_jacobian_and_a_map_through_blocks_that_overlap(monkeypatch):
    monkeypatch.setattr(budget.Budget, "admits", lambda self, kernel, rows, width: rows is None)

    def vectorised(module, labels, logits):
        loss = module.sparse_softmax_cross_entropy_with_logits
        with tf.GradientTape() as tape:
            tape.watch(logits)
            values = loss(labels, logits)
        mapped = tf.vectorized_map(lambda z: loss(labels, z), tf.stack([logits, -logits]))
        return tape.jacobian(values, logits), mapped

    batch = random_batch("sparse", (21, 40))
    assert_same(tf.function(vectorised)(nn, *batch), vectorised(tf.nn, *batch))


@pytest.mark.parametrize(("kind", "name"), FUNCTIONS)
@pytest.mark.parametrize("mode", ["function", "xla"])
@pytest.mark.parametrize("rows", [4096, 4097])
def test_many_narrow_rows(kind, name, mode, rows):
    def mapped(module):
        loss = getattr(module, name)
        return with_gradients(lambda *batch: tf.vectorized_map(lambda x: loss(*x), batch))

    batch = random_batch(kind, (2, rows, 5))
    first = [x[0] for x in batch]
    ours = MODES[mode](with_gradients(getattr(nn, name)))(*first)
    assert_same(ours, with_gradients(getattr(tf.nn, name))(*first))
    assert_same(MODES[mode](mapped(nn))(*batch), with_gradients(getattr(tf.nn, name))(*batch))
