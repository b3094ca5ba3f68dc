from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests.harness import MODES, NAN, assert_close, assert_refused, main_modes, with_gradients
from tflogreg import nn
from tflogreg.kernels.tensorflow import routes
from tflogreg.nn.fused import block, sizes

# The step between each dtype's numbers next to 1.
EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sizes, "_MAX_ROWS", 4)


def problem(leading, dtype="float32"):
    random = np.random.default_rng(0)
    floats = [random.standard_normal(shape) for shape in ((*leading, 5), (5, 7), (7,))]
    floats.append(np.maximum(random.uniform(-0.5, 1, leading), 0))  # A third of the weights are 0.
    return tf.constant(random.integers(7, size=leading)), *(tf.cast(x, dtype) for x in floats)


def unfused(
    labels,
    features,
    kernel,
    bias,
    weights,
    ignore_class=-1,
    label_smoothing=0.0,
    logit_softcap=None,
    reduction="mean",
):
    logits = tf.tensordot(features, kernel, 1) + bias
    if logit_softcap:
        logits = logit_softcap * tf.tanh(logits / logit_softcap)
    classes, dtype = kernel.shape[1], kernel.dtype
    targets = tf.one_hot(labels, classes, dtype=dtype) * (1 - label_smoothing)
    losses = tf.nn.softmax_cross_entropy_with_logits(targets + label_smoothing / classes, logits)
    kept = tf.cast(labels != ignore_class, dtype)
    losses *= kept if weights is None else kept * weights
    if reduction == "none":
        return losses
    return tf.reduce_sum(losses) / (tf.reduce_sum(kept) if reduction == "mean" else 1)


@pytest.mark.parametrize(
    ("mode", "leading", "options"),
    [
        ("eager", (3,), {}),
        ("eager", (8,), {"reduction": "sum"}),
        ("eager", (3, 5), {"ignore_class": 2, "label_smoothing": 0.1}),
        ("function", (9,), {"ignore_class": 2}),
        ("function", (8,), {"label_smoothing": 0.1, "logit_softcap": 2}),
        ("unknown lengths", (3, 5), {}),
        ("xla", (3, 5), {"ignore_class": 2}),
        ("xla", (3,), {"logit_softcap": 0.5}),
        ("eager", (3, 5), {"ignore_class": 2, "reduction": "none"}),
        ("unknown rank", (3, 5), {"reduction": "none"}),
        ("xla", (9,), {"ignore_class": 2, "reduction": "none"}),
    ],
)
def test_matches_dense_and_tf_nn(mode, leading, options):
    args = problem(leading, "float64")
    ours = with_gradients(partial(nn.linear_softmax_cross_entropy, **options), (1, 2, 3, 4))
    expected = with_gradients(partial(unfused, **options), (1, 2, 3, 4))(*args)
    assert_close(MODES[mode](ours)(*args), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("persistent", "large"), [(False, 1000), (True, 1000), (True, 1)])
def test_a_graph_differentiated_after_tracing(persistent, large, monkeypatch):
    monkeypatch.setattr(routes, "LARGE", large)
    args = problem((9,))
    with tf.GradientTape(persistent) as tape:
        tape.watch(args[1:])
        loss = tf.function(nn.linear_softmax_cross_entropy)(*args)
    found = loss, *tape.gradient(loss, args[1:])
    assert_close(found, with_gradients(unfused, (1, 2, 3, 4))(*args), atol=1e-6)


def test_second_derivatives_are_refused():
    def squared_gradient(*args):
        return tf.reduce_sum(with_gradients(nn.linear_softmax_cross_entropy, (2,))(*args)[1] ** 2)

    with pytest.raises(NotImplementedError, match="second derivatives"):
        with_gradients(squared_gradient)(*problem((6,)))


@pytest.mark.parametrize(("reduction", "cap"), [("sum", None), ("none", 3.0)])
def test_z_loss(reduction, cap):
    def expected(labels, features, kernel, bias):
        logits = features @ kernel + bias
        logits = logits if cap is None else cap * tf.tanh(logits / cap)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        losses += 0.1 * tf.reduce_logsumexp(logits, -1) ** 2
        return losses if reduction == "none" else tf.reduce_sum(losses)

    ours = partial(
        nn.linear_softmax_cross_entropy, z_loss=0.1, logit_softcap=cap, reduction=reduction
    )
    args = problem((9,), "float64")[:4]
    assert_close(*(with_gradients(f, (1, 2, 3))(*args) for f in (ours, expected)), rtol=1e-9)


@pytest.mark.parametrize("device_type", ["CPU", "GPU"])
@pytest.mark.parametrize(
    ("dtype", "weight"), [("bfloat16", 1), ("float16", 1e-9), ("float16", 1e6)]
)
def test_half_precision_features_give_half_precision_scores(
    dtype, weight, device_type, monkeypatch
):
    monkeypatch.setattr(sizes, "device_type_of", lambda _: device_type)
    labels, features, kernel, *_ = problem((400,))
    half = tf.cast(features, dtype)
    ours = with_gradients(nn.linear_softmax_cross_entropy, (1, 2))
    loss, by_features, by_kernel = ours(labels, half, kernel, None, weight)
    assert (loss.dtype, by_features.dtype, by_kernel.dtype) == (tf.float32, dtype, tf.float32)
    product_dtype = tf.float32 if device_type == "CPU" else dtype
    product = tf.cast(half, product_dtype) @ tf.cast(tf.cast(kernel, dtype), product_dtype)
    logits = tf.cast(tf.cast(product, dtype), tf.float32)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    assert_close(loss, weight * tf.reduce_mean(losses))
    slopes = tf.nn.softmax(logits) - tf.one_hot(labels, 7)
    terms = np.einsum("ri,rc->ric", tf.cast(half, tf.float64), slopes) / 400
    # Each slope is rounded to the nearest, which is within half a step. Each block's product is
    # within a whole step, because some processors truncate it.
    bound = 1.5 * EPSILONS[dtype] * np.abs(terms).sum(0)
    np.testing.assert_array_less(np.abs(by_kernel / weight - terms.sum(0)), bound)


@pytest.mark.parametrize("dtype", EPSILONS)
def test_half_precision_blocks_are_summed_in_float32(dtype, monkeypatch):
    monkeypatch.setattr(sizes, "device_type_of", lambda _: "GPU")
    # Every slope is ±1/2, so each block's product is exact on any processor. Only the sum over the
    # 257 blocks needs more digits than half precision has.
    rows, value = 4 * 257, 1 + 2.0**-7
    features = tf.cast(tf.fill((rows, 1), value), dtype)
    ours = with_gradients(partial(nn.linear_softmax_cross_entropy, reduction="sum"), (2, 3))
    _, by_kernel, by_bias = ours(tf.zeros(rows, tf.int32), features, tf.zeros((1, 2)), tf.zeros(2))
    np.testing.assert_array_equal(by_kernel, [[-rows * value / 2, rows * value / 2]])
    np.testing.assert_array_equal(by_bias, [-rows / 2, rows / 2])


def test_compiled_blocks_of_many_classes(monkeypatch):
    monkeypatch.setattr(sizes, "_MAX_ROWS", 16)
    random = np.random.default_rng(0)
    floats = (tf.constant(random.standard_normal(s)) for s in ((50, 5), (5, 3000), (3000,)))
    args = tf.constant(random.integers(4, size=50)), *floats, None
    ours, theirs = (partial(f, ignore_class=0) for f in (nn.linear_softmax_cross_entropy, unfused))
    assert_close(*(with_gradients(f, (1, 2, 3))(*args) for f in (ours, theirs)), 1e-7, 1e-12)


def test_an_accelerator_gets_larger_blocks_within_its_budget(monkeypatch):
    monkeypatch.undo()
    classes = [10, 1000, 50_257, 256_000, 10**7, None]
    assert [sizes.most_rows("CPU", n, 4) for n in classes] == [16384, 2048, 256, 256, 256, 256]
    assert [sizes.most_rows("GPU", n, 4) for n in classes] == [16384, 16384, 2048, 512, 256, 256]
    assert sizes.most_rows("GPU", 50_257, 8) == 1024


def test_the_device_is_the_one_that_a_graph_asks_for():
    for name in ("CPU", "GPU"):
        with tf.Graph().as_default(), tf.device(f"/{name}:0"):
            assert sizes.device_type_of(tf.ones(2)) == name


@pytest.mark.parametrize("most", [256, 4096])
def test_grids_hold_the_rows_and_varying_rows_share_few(most):
    counts, padded = [0, 1, *range(31, 16385, 97), 16384], set()
    for rows in counts:
        blocks, size = map(int, sizes.grid(tf.constant(rows), most, padded=False))
        assert size <= most and 0 <= blocks * size - rows <= blocks
        blocks, size = map(int, sizes.grid(tf.constant(rows), most, padded=True))
        assert size <= most and rows <= blocks * size <= max(2 * rows, 32)
        padded.add((blocks, size))
    assert len(padded) <= 10


@pytest.fixture
def multiplied(monkeypatch):
    """Counts the rows that get logits, and those that get gradients, as the graph runs."""
    counts, results = tf.Variable([0, 0]), block.results

    def counting(plan, wanted, tensors):
        counts.assign_add(tf.size(tensors.labels) * [1, int(bool(wanted))])
        return results(plan, wanted, tensors)

    monkeypatch.setattr(block, "results", counting)
    routes._traced.cache_clear()
    yield counts
    routes._traced.cache_clear()


def test_rows_that_do_not_count_and_gradients_that_nobody_wants_cost_nothing(multiplied):
    labels, features, kernel, bias, weights = problem((20,))
    features._keras_mask = tf.range(20) < 15
    counted = int(np.sum((labels != 2) & (weights != 0) & features._keras_mask))
    counted += -counted % 4  # The last block is filled up.
    function = partial(nn.linear_softmax_cross_entropy, ignore_class=2)
    function(labels, features, kernel, bias, weights)
    assert multiplied.numpy().tolist() == [counted, 0]
    with_gradients(function, (2,))(labels, features, kernel, bias, weights)
    assert multiplied.numpy().tolist() == [2 * counted, counted]


@main_modes
def test_every_row_ignored(mode):
    _, *args = problem((5,))
    function = with_gradients(partial(nn.linear_softmax_cross_entropy, ignore_class=-1), (2,))
    assert_close(MODES[mode](function)([-1] * 5, *args), (0, np.zeros((5, 7))))


def test_forward_mode():
    labels, features, kernel, *_ = problem((6,))
    with tf.autodiff.ForwardAccumulator(kernel, tf.ones_like(kernel) * tf.range(7.0)) as forward:
        loss = nn.linear_softmax_cross_entropy(labels, features, kernel)
    gradient = with_gradients(unfused, (2,))(labels, features, kernel, 0.0, None)[1]
    assert_close(forward.jvp(loss), tf.reduce_sum(gradient * tf.range(7.0)), 1e-4)


def test_no_rows():
    loss, gradient = with_gradients(nn.linear_softmax_cross_entropy, (2,))(*problem((0,)))
    assert_close((loss, gradient), (0, np.zeros((5, 7))))


def test_an_ignored_row_may_hold_anything():
    labels, features, kernel, bias, _ = problem((5,))
    function = with_gradients(partial(nn.linear_softmax_cross_entropy, ignore_class=-100), (2, 3))
    padded = tf.concat([labels, [-100]], 0), tf.concat([features, [[NAN] * 5]], 0)
    assert_close(function(*padded, kernel, bias), function(labels, features, kernel, bias), 1e-4)


@main_modes
def test_an_invalid_label(mode):
    _, features, kernel, *_ = problem((2,))
    assert_refused(mode, nn.linear_softmax_cross_entropy, [0, 7], features, kernel, match="0, 7")


def test_bad_arguments():
    labels, features, kernel, *_ = problem((2,))
    with pytest.raises(ValueError, match=r"\(inputs, classes\)"):
        nn.linear_softmax_cross_entropy(labels, features, tf.transpose(kernel))
    with pytest.raises(ValueError, match=r"\['mean', 'sum', 'none'\]"):
        nn.linear_softmax_cross_entropy(labels, features, kernel, reduction="max")
    with pytest.raises(ValueError, match="z_loss"):
        nn.linear_softmax_cross_entropy(labels, features, kernel, z_loss=-1)
    for cap in (0, -1.0, NAN, float("inf"), True, "30"):
        with pytest.raises(ValueError, match="logit_softcap"):
            nn.linear_softmax_cross_entropy(labels, features, kernel, logit_softcap=cap)
