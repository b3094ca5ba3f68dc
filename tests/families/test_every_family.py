"""Every family through the same checks, against its definition written in mpmath."""

import itertools
import json

import mpmath
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import links
from tflogreg import families
from tflogreg.families import predictions

# Each binary loss for a positive and a negative label. A built-in link must have a row.
DEFINITIONS = {
    families.Logit(): (
        lambda z: mpmath.log1p(mpmath.exp(-z)),
        lambda z: mpmath.log1p(mpmath.exp(z)),
    ),
    families.Probit(): (lambda z: -log_ncdf(z), lambda z: -log_ncdf(-z)),
    families.Cloglog(): (lambda z: -log_one_minus_exp(mpmath.exp(z)), mpmath.exp),
    families.Focal(1.5, 0.3): (
        lambda z: 0.3 * mpmath.log1p(mpmath.exp(-z)) / (1 + mpmath.exp(z)) ** 1.5,
        lambda z: 0.7 * mpmath.log1p(mpmath.exp(z)) / (1 + mpmath.exp(-z)) ** 1.5,
    ),
    families.Hinge(): (lambda z: max(0, 1 - z), lambda z: max(0, 1 + z)),
    families.Hinge(0.5): (lambda z: huber(1 - z, 0.5), lambda z: huber(1 + z, 0.5)),
    families.SquaredHinge(): (lambda z: max(0, 1 - z) ** 2, lambda z: max(0, 1 + z) ** 2),
}
LINKS = links.BUILT_IN
FAMILIES = [
    *(families.TwoClass(loss) for loss in DEFINITIONS),
    *(families.OneVsRest(loss, 3) for loss in DEFINITIONS),
    *(families.OneVsOne(loss, 4) for loss in DEFINITIONS if loss.symmetric),
    *(families.MultiLabel(link, 3, pos_weight=2.5) for link in LINKS),
    *(families.MulticlassHinge(m, 4) for m in DEFINITIONS if isinstance(m, families.MarginLoss)),
    families.Softmax(4),
    families.Softmax(4, reference_class=1),
]


def log_ncdf(z):
    return mpmath.log(mpmath.ncdf(z)) if z < 0 else mpmath.log1p(-mpmath.ncdf(-z))


def log_one_minus_exp(t):
    if t > 1e6:
        return mpmath.mpf(0)
    return mpmath.log(-mpmath.expm1(-t)) if t < 1 else mpmath.log1p(-mpmath.exp(-t))


def huber(x, width):
    return x - width / 2 if x > width else max(0, x) ** 2 / (2 * width)


def row_loss(family, y, z):
    if isinstance(family, families.Softmax):
        z = list(z)
        if family.reference_class is not None:
            z.insert(family.reference_class, 0)
        return mpmath.log(sum(map(mpmath.exp, z))) - z[y]
    positive, negative = DEFINITIONS[family.loss]
    if isinstance(family, families.MulticlassHinge):
        return sum(positive(z[y] - s) for j, s in enumerate(z) if j != y)
    if isinstance(family, families.MultiLabel):
        terms = zip(y.tolist(), z, strict=True)
        return sum(family.pos_weight * t * positive(s) + (1 - t) * negative(s) for t, s in terms)
    if isinstance(family, families.OneVsOne):
        pairs = zip(itertools.combinations(range(family.num_classes), 2), z, strict=True)
        return sum(positive(s) if y == j else negative(s) if y == i else 0 for (i, j), s in pairs)
    first = 1 if isinstance(family, families.TwoClass) else 0
    return sum(positive(s) if j == y else negative(s) for j, s in enumerate(z, first))


def sample(family, rows=4):
    rng = np.random.default_rng(0)
    z = 1.5 * rng.normal(size=(rows, family.num_scores))
    if isinstance(family, families.MultiLabel):
        return rng.choice([0.0, 0.3, 1.0], z.shape), z
    return np.arange(rows) % family.num_classes, z


def hessian(family, y, z):
    curvature = family.curvature(y, z)
    return tf.linalg.diag(curvature) if family.separable else curvature


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
class TestEveryFamily:
    def test_matches_mpmath(self, family):
        y, z = sample(family)
        in_numpy, in_tensorflow = (
            (family.value(*inputs), family.gradient(*inputs), hessian(family, *inputs))
            for inputs in [(y, z), (tf.constant(y), tf.constant(z))]
        )
        assert all(isinstance(x, np.ndarray) for x in in_numpy[:2])
        unit = np.eye(family.num_scores, dtype=int)
        for row in range(len(z)):

            def derivative(order, row=row):
                def loss(*scores):
                    return row_loss(family, y[row], scores)

                return float(mpmath.diff(loss, z[row].tolist(), order.tolist()))

            gradient = [derivative(a) for a in unit]
            second = [[derivative(a + b) for a in unit] for b in unit]
            expected = 2 * (derivative(0 * unit[0]), gradient, second)
            for got, exact in zip(in_numpy + in_tensorflow, expected, strict=True):
                np.testing.assert_allclose(got[row], exact, rtol=1e-11, atol=1e-14)

    def test_matches_autodiff(self, family):
        y, z = map(tf.constant, sample(family))
        direction = tf.reverse(z, [0])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(z)
            value, gradient = family.value(y, z), family.gradient(y, z)
        np.testing.assert_allclose(gradient, tape.gradient(value, z), atol=1e-12)
        product = tape.gradient(gradient, z, direction, unconnected_gradients="zero")
        np.testing.assert_allclose(
            family.terms(y, z).curvature.times(direction), product, atol=1e-11
        )

    def test_takes_leading_axes(self, family):
        y, z = map(tf.constant, sample(family))
        folded = [tf.reshape(a, (2, 2, *a.shape[1:])) for a in (y, z)]
        for method in (family.value, family.gradient, family.curvature):
            flat = method(y, z)
            np.testing.assert_allclose(tf.reshape(method(*folded), flat.shape), flat, rtol=1e-13)

    def test_probabilities_sum_to_one_and_agree_with_classes(self, family):
        z = sample(family, 40)[1]
        threshold = 0.0 if isinstance(family, families.Softmax) else family.loss.threshold
        z = tf.constant(np.vstack([z, 1e-9 * z, threshold + 1e-7 * z, z + 60, z - 900]), "float32")
        if not family.has_probabilities:
            with pytest.raises(ValueError, match="no probabilities"):
                family.probabilities(z)
            return
        p = predictions.probabilities(family, z).numpy()
        if isinstance(family, families.MultiLabel):
            np.testing.assert_array_equal(p > 0.5, family.classes(z))
        else:
            np.testing.assert_allclose(p.sum(-1), 1, rtol=1e-6)
            np.testing.assert_array_equal(p.argmax(-1), family.classes(z))

    def test_config_survives_json(self, family):
        assert families.from_config(json.loads(json.dumps(families.to_config(family)))) == family


def all_terms(link, z):
    return tf.stack([link.values(z), link.gradients(z), link.curvatures(z)])


@pytest.mark.parametrize("link", [x for x in LINKS if x != families.Logit()], ids=repr)
def test_links_are_exact_in_both_tails(link):
    sizes = np.concatenate([np.geomspace(1e-8, 1e4, 13), [2.3, 2.31, 4.4, 6.5, 6.99, 7.01, 13, 37]])
    z = np.concatenate([-sizes, [0, -45, -85, -700], sizes]).astype(np.float32)
    with mpmath.workdps(340 if link.threshold else 30):  # Cloglog: curvature 1e-304, value 700.
        exact = [
            [list(mpmath.diffs(f, mpmath.mpf(float(s)), 2)) for f in DEFINITIONS[link]] for s in z
        ]
    exact = np.array(exact, dtype=float).transpose(2, 1, 0)
    for (dtype, rtol), jit in itertools.product([("float32", 2e-7), ("float64", 1e-12)], [0, 1]):
        got = tf.function(all_terms, jit_compile=bool(jit))(link, tf.constant(z.astype(dtype)))
        with np.errstate(over="ignore"):
            expected = exact.astype(dtype)
        for found in (got, all_terms(link, z.astype(dtype))):  # In TensorFlow and in NumPy.
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize("loss", DEFINITIONS, ids=repr)
def test_infinite_scores_give_the_limits(loss):
    terms = all_terms(loss, tf.constant([-np.inf, np.inf])).numpy()
    assert not np.isnan(terms).any()
    np.testing.assert_array_equal(terms[0], [[np.inf, 0], [0, np.inf]])
    np.testing.assert_array_equal(terms[1:, [0, 1], [1, 0]], 0)
    assert np.isnan(loss.values(tf.constant(np.nan))).all()


@pytest.mark.parametrize("link", LINKS, ids=repr)
@given(z=st.floats(-40, 6))
def test_links_are_convex_and_their_probabilities_sum_to_one(link, z):
    values, _, curvatures = all_terms(link, tf.constant(z, tf.float64)).numpy()
    assert np.exp(-values).sum() == pytest.approx(1, abs=1e-14)
    assert (curvatures >= 0).all()


@pytest.mark.parametrize("link", LINKS, ids=repr)
def test_threshold_is_where_both_labels_are_equally_likely(link):
    values = link.values(tf.constant(link.threshold, tf.float64))
    np.testing.assert_allclose(values, np.log(2), rtol=1e-14)


def test_one_vs_rest_probabilities_survive_underflow():
    p = families.OneVsRest(families.Logit(), 3).probabilities(tf.constant([[-800.0, -801, -802]]))
    np.testing.assert_allclose(p, [[0.66524096, 0.24472847, 0.09003057]], rtol=1e-6)


@given(order=st.permutations(range(4)))
def test_one_vs_one_ties_do_not_depend_on_class_order(order):
    family = families.OneVsOne(families.Logit(), 4)
    duels = np.random.default_rng(0).normal(size=(200, 4, 4))
    duels[:, 0, 1] = duels[:, 1, 0] = 0
    duels -= duels.transpose(0, 2, 1)
    negative, positive = family.pairs
    scores = tf.constant(duels[:, negative, positive])
    renamed = tf.constant(duels[:, order][:, :, order][:, negative, positive])
    votes = family.tally(scores)[0].numpy()
    assert ((votes == votes.max(1, keepdims=True)).sum(1) > 1).any()
    np.testing.assert_array_equal(np.take(order, family.classes(renamed)), family.classes(scores))
    np.testing.assert_array_equal(
        np.argmax(family.decision_values(scores), 1), family.classes(scores)
    )
