"""Ordinal models under whichever backend Keras is set to."""

import keras
import numpy as np
import pytest
from keras import ops
from scipy import stats

import tflogreg
from tflogreg import families, layers, losses, models, solvers
from tflogreg.layers import tensors

# Keras causes this whenever it turns a PyTorch tensor into an array.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

_random = np.random.default_rng(0)
X = _random.normal(3, 2, (120, 3)).astype("float32")
Y = np.searchsorted([-1.5, 0, 2], X @ [1, -1, 0] + _random.logistic(size=120))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "law", "dtype"),
    [
        ("logit", stats.logistic, "mixed_bfloat16"),
        ("probit", stats.norm, "float32"),
        ("cloglog", stats.gumbel_l, "float64" if tensors.has_float64() else "float32"),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
def test_solves_predicts_and_saves(link, law, dtype, tmp_path):
    options = {"normalize": "standardize", "adapt_on": X, "l2": 0.01, "dtype": dtype}
    model = models.ordinal_regression(3, 4, link=link, **options)
    solution, head = tflogreg.solve(model, X, Y), models.head_of(model)
    x = (X - X.mean(0, dtype=float)) / X.std(0, dtype=float)
    best = solvers.fit(solvers.Design.from_arrays(x, Y), head.family, solvers.Penalty(l2=0.01))
    expected = np.diff(law.cdf(best.bias - x @ best.kernel), prepend=0, append=1)
    tolerance = 1e-12 if dtype == "float64" else 1e-5
    assert solution.converged
    np.testing.assert_allclose(head.thresholds, best.bias, atol=tolerance)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(models.predict_proba(loaded, X), expected, atol=tolerance)
    served = models.with_probabilities(loaded).predict_on_batch(X)
    np.testing.assert_allclose(served, expected, atol=max(tolerance, 1e-6))
    np.testing.assert_array_equal(models.predict_classes(loaded, X), expected.argmax(1))
    assert models.predict_proba(model, X[:0]).shape == (0, 4)
    loss, accuracy = loaded.evaluate(X, Y, batch_size=120, verbose=0)
    assert loss == pytest.approx(solution.objective, rel=1e-5)
    assert accuracy == pytest.approx(np.mean(expected.argmax(1) == Y))


def test_training_reaches_what_solve_finds():
    keras.utils.set_random_seed(0)
    backbone = keras.layers.Dense(3, use_bias=False)
    optimizer = keras.optimizers.Adam(0.05)
    model = models.ordinal_regression(3, 4, backbone=backbone, optimizer=optimizer)
    for _ in range(150):
        model.reset_metrics()
        loss, _ = model.train_on_batch(X - 3, Y)
    assert loss == pytest.approx(tflogreg.solve(model, X - 3, Y).objective, rel=1e-3)


def test_a_wild_optimizer_leaves_the_thresholds_in_order():
    keras.utils.set_random_seed(0)
    model = models.ordinal_regression(3, 6, optimizer=keras.optimizers.SGD(1e4), labels="one_hot")
    history = model.fit(X, np.eye(6)[np.array([0, 1, 4, 5])[Y]], epochs=2, verbose=0).history
    assert np.isfinite(history["loss"]).all()
    assert (np.diff(models.head_of(model).thresholds) > 0).all()
    np.testing.assert_allclose(models.predict_proba(model, X).sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_tensors_give_numpys_terms(link):
    family, y = families.ordinal_family(4, link), np.arange(16, dtype="int32") % 4
    scores = family.scores(np.repeat(np.float32([-12, 0, 1, 30]), 4), np.array([-1, 0, 1e-9]))
    for method in (family.value, family.gradient, family.curvature):
        found = method(ops.convert_to_tensor(y), ops.convert_to_tensor(scores.copy()))
        np.testing.assert_allclose(tensors.to_numpy(found), method(y, scores), 1e-5, 1e-30)


def test_solve_finds_the_head_of_a_subclassed_model():
    family = families.ordinal_family(4)

    class Grader(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.OrdinalHead(family)

        def call(self, x):
            return self.head(2 * x)

    model = Grader()
    model.compile(loss=losses.FamilyLoss(family))
    best = solvers.fit(solvers.Design.from_arrays(X, Y), family, solvers.Penalty())
    assert tflogreg.solve(model, X, Y).converged
    np.testing.assert_allclose(model.head.thresholds, best.bias, atol=1e-5)


def test_mismatches_are_refused():
    with pytest.raises(ValueError, match="penalize_bias"):
        models.ordinal_regression(3, 4, l2=0.1, penalize_bias=True)
    with pytest.raises(ValueError, match="needs an `OrdinalHead`"):
        layers.LinearHead(families.ordinal_family(4))
    model = models.ordinal_regression(3, 4)
    model.compile(loss=losses.SparseCategoricalCrossentropy(from_logits=True))
    with pytest.raises(ValueError, match="need each other"):
        tflogreg.solve(model, X, Y)
