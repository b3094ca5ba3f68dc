"""The inputs on which tf.nn gives NaN or a wrong number, and precision against mpmath."""

from functools import partial

import mpmath
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from tests.harness import (
    INF,
    MODES,
    NAN,
    assert_close,
    assert_refused,
    every_mode,
    main_modes,
    modes,
    value_and_gradient,
)
from tflogreg import families, nn

sigmoid = nn.sigmoid_cross_entropy_with_logits
softmax = nn.softmax_cross_entropy_with_logits
sparse = nn.sparse_softmax_cross_entropy_with_logits
weighted = partial(nn.weighted_cross_entropy_with_logits, pos_weight=3.0)
TAIL = 2.0611536e-9

CASES = {
    "masked class": (
        softmax,
        [1.0, 0, 0],
        [2, -INF, 0.5],
        0.20141328,
        [-0.18242552, 0, 0.18242552],
    ),
    "masked class, sparse": (sparse, 0, [2, -INF, 0.5], 0.20141328, [-0.18242552, 0, 0.18242552]),
    "masked label": (sparse, 1, [2.0, -INF], INF, [1, -1]),
    "all masked": (sparse, 1, [-INF, -INF], INF, [0, -1]),
    "all masked, no label": (softmax, [0.0, 0], [-INF, -INF], 0, [0, 0]),
    "infinite label logit": (sparse, 0, [INF, 1.0], 0, [0, 0]),
    "infinite other logit": (softmax, [0.0, 1], [INF, 1.0], INF, [1, -1]),
    "infinite logit": (sigmoid, [1.0, 0, 0], [INF, -INF, INF], [0, 0, INF], [0, 0, 1]),
    "infinite logit, weighted": (weighted, [1.0, 0, 1], [INF, -INF, -INF], [0, 0, INF], [0, 0, -3]),
    "kink at zero": (weighted, [1.0, 0], [0.0, 0], [3 * np.log(2), np.log(2)], [-1.5, 0.5]),
    "weighted tail": (weighted, [0.0], [-20.0], [TAIL], [TAIL]),
    "softmax tail": (softmax, [1.0, 0], [20.0, 0], TAIL, [-TAIL, TAIL]),
    "sparse tail": (sparse, 0, [20.0, 0], TAIL, [-TAIL, TAIL]),
    "tail of a scaled label": (softmax, [3.0, 0], [20.0, 0], 3 * TAIL, [-3 * TAIL, 3 * TAIL]),
    "tied peaks": (softmax, [1.0, 0, 0], [9.0, 9, -99], np.log(2), [-0.5, 0.5, 0]),
    "labels that don't sum to 1": (
        softmax,
        [2.0, 1, 0],
        [1, 2, 0.5],
        3.3931064,
        [-1.3063283, 0.8855952, 0.4207331],
    ),
    "labels weighted by a reward": (
        softmax,
        [0, -1.5, 0],
        [1, 2, 0.5],
        -0.69655318,
        [-0.34683585, 0.55720242, -0.21036657],
    ),
    "labels that sum to 0": (softmax, [1.0, -1, 0], [1, 2, 0.5], 1, [-1, 1, 0]),
    "a placeholder label": (sigmoid, [-1.0], [2.0], [4.1269280], [1.8807971]),
    "sigmoid's tail": (lambda _, z: nn.sigmoid(z), 0, [20.0, -20], [1, TAIL], [TAIL, TAIL]),
    "softmax's tail": (lambda _, z: nn.softmax(z)[0], 0, [20.0, 0], 1, [TAIL, -TAIL]),
    "log_softmax's tail": (lambda _, z: nn.log_softmax(z)[0], 0, [20.0, 0], -TAIL, [TAIL, -TAIL]),
    "NaN logit": (softmax, [1.0, 0], [0, NAN], NAN, [NAN, NAN]),
    "NaN logit, sparse": (sparse, 0, [0, NAN], NAN, [NAN, NAN]),
    "NaN logit, sigmoid": (sigmoid, [1.0, 0], [NAN, NAN], [NAN, NAN], [NAN, NAN]),
}


@main_modes
@pytest.mark.parametrize("case", CASES)
def test_hard_inputs(case, mode):
    function, labels, logits, *expected = CASES[case]
    assert_close(MODES[mode](value_and_gradient(function))(labels, logits), expected)


@pytest.mark.parametrize("function", [softmax, sparse])
def test_hard_inputs_in_wide_compiled_rows(function):
    logits = np.full((5, 50), -INF, np.float32)
    logits[:, :3] = [[2, -INF, 0.5], [20, 0, -INF], [INF, 1, 0], [1, INF, 0], [0, NAN, 0]]
    labels = np.zeros(5, int) if function is sparse else np.eye(50, dtype="float32")[[0] * 5]
    value, gradient = MODES["xla"](value_and_gradient(function))(labels, logits)
    assert_close(value, [0.20141328, TAIL, 0, INF, NAN])
    assert_close(gradient, value_and_gradient(function)(labels, tf.constant(logits))[1])


BAD_LABELS = [
    (sparse, [1.9], "whole numbers in the range"),
    (sparse, [3], r"\[0, (3|classes)\)"),
    (sparse, [-1], "whole numbers"),
    (sparse, np.array([2**32]), "whole numbers"),
    (softmax, [[1.0, NAN, 0]], "finite"),
    (softmax, [[1.0, INF, 0]], "finite"),
    (sigmoid, [[1.0, NAN, 0]], "finite"),
    (weighted, [[1.0, -INF, 0]], "finite"),
    (nn.logistic_loss, [[1.0, -1, 0]], r"\+1 or -1"),
]


@main_modes
@pytest.mark.parametrize(("function", "labels", "message"), BAD_LABELS)
def test_invalid_labels(function, labels, message, mode):
    assert_refused(mode, function, labels, [[1.0, 2, 3]], match=message)


@pytest.mark.parametrize("labels", [[1, -1, 0], [0.3, -0.1, -0.2], [0, 0, 0], [1e3, -999.999, 0]])
def test_labels_whose_sum_cancels_have_exact_derivatives(labels):
    labels, logits = tf.constant([labels], tf.float32), tf.constant([[1, 2, 0.5]])
    with tf.GradientTape() as tape:
        tape.watch([labels, logits])
        value = softmax(labels, logits)
    by_labels, by_logits = tape.gradient(value, [labels, logits])
    y, log_p = labels.numpy().astype(float), scipy.special.log_softmax([1, 2, 0.5])
    rounding = 1e-6 * np.abs(y).max()
    assert_close(value, -y @ log_p, atol=rounding)
    assert_close(by_logits, y.sum() * np.exp(log_p) - y, atol=rounding)
    assert_close(by_labels, [-log_p])


@pytest.mark.parametrize("function", [softmax, sigmoid, lambda _, z: nn.softmax(z)])
def test_an_upstream_of_unknown_rank(function):
    def gradient(labels, logits, upstream):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(logits)
            value = function(labels, logits)
        return tape.gradient(value, logits, output_gradients=upstream)

    labels, logits = tf.eye(3), tf.reshape(tf.range(9.0), (3, 3)) ** 0.5
    upstream = 1 + function(labels, logits)
    specs = [tf.TensorSpec((3, 3)), tf.TensorSpec((3, 3)), tf.TensorSpec(None)]
    found = tf.function(gradient, input_signature=specs)(labels, logits, upstream)
    assert_close(found, gradient(labels, logits, upstream), atol=1e-7)


def test_an_invalid_label_spoils_its_gradient_under_xla():
    value, gradient = MODES["xla"](value_and_gradient(sparse))([0, 3], tf.zeros((2, 3)))
    assert np.isnan(value).tolist() == np.isnan(gradient).all(1).tolist() == [False, True]


def test_an_eager_error_names_the_place():
    with pytest.raises(ValueError, match=r"Received: 7 at index \[1, 0\]"):
        sparse([[0], [7]], tf.zeros((2, 1, 3)))


@every_mode
@pytest.mark.parametrize(
    ("function", "label_shape", "logit_shape"),
    [
        (sigmoid, (3,), (3, 1)),
        (weighted, (3, 1), (3, 2)),
        (nn.logistic_loss, (2, 3), (3, 2)),
        (softmax, (3, 1), (3, 3)),
        (softmax, (3,), (3, 1)),
        (sparse, (1,), (3, 2)),
        (sparse, (2, 3), (3, 2, 2)),
    ],
)
def test_shapes_never_broadcast_silently(function, label_shape, logit_shape, mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        MODES[mode](function)(tf.ones(label_shape), tf.ones(logit_shape))


def test_a_shape_unknown_to_xla_gives_nan():
    specs = [tf.TensorSpec([None]), tf.TensorSpec(None)]
    function = tf.function(sigmoid, jit_compile=True, input_signature=specs)
    assert np.isnan(function(tf.ones(3), tf.ones((3, 1)))).all()


def exact_softmax(label, logits):
    terms = [mpmath.exp(mpmath.mpf(float(z)) - float(logits[label])) for z in logits]
    others = mpmath.fsum(t for i, t in enumerate(terms) if i != label)
    gradient = [(-others if i == label else t) / (1 + others) for i, t in enumerate(terms)]
    return float(mpmath.log1p(others)), [float(g) for g in gradient]


@modes("eager", "xla")
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("width", [2, 3, 50])
def test_precision_against_mpmath(mode, dtype, rtol, width):
    tiny = np.finfo(dtype).tiny
    sizes = np.concatenate([np.geomspace(1e-8, 1e4, 60), -np.log(tiny) - np.array([0.01, 0.5, 3])])
    random = np.random.default_rng(0)
    logits = np.zeros((2 * len(sizes), width), dtype)
    logits[:, 1] = np.concatenate([sizes, -sizes])
    logits[:, 2:] = -np.abs(logits[:, 1:2]) * random.uniform(1, 2, (len(logits), width - 2))
    logits, labels = np.tile(logits, (2, 1)), np.repeat([0, 1], len(logits))
    with mpmath.workdps(40):
        rows = map(exact_softmax, labels, logits, strict=True)
        loss, gradient = map(np.array, zip(*rows, strict=True))

    def compare(found, gradient):
        for ours, exact in zip(map(np.asarray, found), (loss, gradient), strict=True):
            normal = np.abs(exact) >= tiny
            assert ours.dtype == dtype
            assert_close(ours[normal], exact[normal], rtol)
            assert np.all(np.abs(ours[~normal]) <= tiny)

    def check(function, labels, logits, gradient):
        compare(MODES[mode](value_and_gradient(function))(labels, logits), gradient)

    if mode == "eager":
        for y in (labels, np.eye(width, dtype=dtype)[labels]):
            compare(families.Softmax(width).terms(y, logits, 1)[:2], gradient)
        if width == 2:
            value, slope, _ = families.TwoClass(families.Logit()).terms(labels, logits[:, 1:], 1)
            compare((value, slope[:, 0]), gradient[:, 1])
    check(sparse, labels, logits, gradient)
    check(softmax, np.eye(width, dtype=dtype)[labels], logits, gradient)
    if width == 2:
        check(sigmoid, labels.astype(dtype), logits[:, 1], gradient[:, 1])
        check(nn.logistic_loss, 2 * labels - 1, logits[:, 1], gradient[:, 1])


def test_half_precision_is_computed_in_float32():
    logits = tf.zeros((1, 70_000), tf.float16)  # Their exponentials sum to more than float16 holds.
    assert_close(sparse([69_999], logits), [np.log(70_000)], rtol=1e-3)
    assert_close(nn.log_softmax(logits)[0, 0], -np.log(70_000), rtol=1e-3)
    assert_close(nn.softmax(logits)[0, 0], 1 / 70_000, rtol=1e-2)
    assert_close(nn.sigmoid(tf.constant(-12, tf.float16)), 6.144e-6, rtol=1e-2)
