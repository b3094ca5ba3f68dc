"""Penalties that differ between the features."""

import numpy as np
import pytest
from scipy import sparse, special

from tflogreg import solvers
from tflogreg.families import Logit, Softmax, TwoClass
from tflogreg.solvers import Design, Factors, Penalty

LOGIT = TwoClass(Logit())


def table(rows, features, density=1.0, classes=2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)
    x[:, :2] = rng.normal(size=(rows, 2))
    y = (x[:, :5] @ rng.normal(size=(5, classes)) + rng.gumbel(size=(rows, classes))).argmax(1)
    return x, y, rng.uniform(0.5, 2, features), rng.uniform(0.5, 2, features)


def violation(x, y, fit, l1, l2):
    """The largest violation of the optimality conditions, given each feature's `l1` and `l2`."""
    scores, kernel = x @ fit.kernel + fit.bias, fit.kernel.T
    if len(kernel) == 1:
        residuals = special.expit(scores) - y[:, None]
    else:
        residuals = special.softmax(scores, 1) - np.eye(len(kernel))[y]
    slopes = residuals.T @ x / len(y) + 2 * l2 * kernel
    excess = np.where(kernel, np.abs(slopes + l1 * np.sign(kernel)), np.abs(slopes) - l1)
    return max(excess.max(), np.abs(residuals.mean(0)).max())


@pytest.mark.parametrize("free", [0, 2])
@pytest.mark.parametrize("penalty", [Penalty(l2=0.01), Penalty(0.01), Penalty(0.01, 0.01)])
@pytest.mark.parametrize(
    ("shape", "density", "classes"),
    [((300, 12), 1, 2), ((300, 12), 1, 3), ((60, 400), 1, 2), ((600, 1500), 0.01, 2)],
)
def test_the_fit_is_optimal_under_factors(shape, density, classes, penalty, free):
    x, y, weights, scales = table(*shape, density, classes)
    weights[:free] = 0
    design = Design.from_arrays(x if density == 1 else sparse.csr_array(x), y)
    family = LOGIT if classes == 2 else Softmax(classes)
    fit = solvers.fit(design, family, penalty, factors=Factors(weights, scales))
    assert fit.solution.converged
    l1, l2 = penalty.l1 * weights * scales, penalty.l2 * weights * scales**2
    assert violation(x, y, fit, l1, l2) < 1e-6


@pytest.mark.parametrize("shape", [(300, 12), (60, 400)])
@pytest.mark.parametrize("penalty", [Penalty(l2=0.01), Penalty(0.01)])
def test_spreads_as_scales_make_units_and_dead_columns_harmless(shape, penalty):
    x, y, *_ = table(*shape)
    units = np.ones(shape[1])
    units[:4] = 1e-7, 1e-200, 1e200, 1e4
    changed = np.column_stack([x * units, np.full(len(y), 0.1), np.zeros(len(y))])
    plain, other = (
        solvers.fit(design, LOGIT, penalty, factors=Factors(scales=design.spreads))
        for design in (Design.from_arrays(x, y), Design.from_arrays(changed, y))
    )
    assert other.solution.converged and other.solution.iterations <= plain.solution.iterations + 2
    np.testing.assert_allclose(other.kernel[:-2, 0] * units, plain.kernel[:, 0], atol=1e-7)
    assert not other.kernel[-2:].any()


@pytest.mark.parametrize("penalty", [Penalty(l2=0.01), Penalty(0.01)])
def test_only_an_unpenalised_feature_can_separate(penalty):
    x, y, weights, _ = table(200, 8)
    x[:, 6] = y * (np.arange(200) < 20)
    design, weights[0] = Design.from_arrays(x, y), 0
    assert solvers.fit(design, LOGIT, penalty, factors=Factors(weights)).solution.converged
    weights[6] = 0
    solution = solvers.fit(design, LOGIT, penalty, factors=Factors(weights)).solution
    assert solution.separated and not solution.converged and "by feature 6," in solution.message


@pytest.mark.parametrize("penalty", [Penalty(l2=0.01), Penalty(0.01)])
def test_unpenalised_features_that_nearly_cancel_reach_the_optimum(penalty):
    x, y, weights, _ = table(300, 8)
    weights[:2], mixed = 0, x.copy()
    mixed[:, 1] = x[:, 0] + 1e-8 * x[:, 1]
    plain, hard = (
        solvers.fit(Design.from_arrays(rows, y), LOGIT, penalty, factors=Factors(weights)).solution
        for rows in (x, mixed)
    )
    assert hard.converged and hard.objective == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", [np.asarray, np.float32, sparse.csr_array])
def test_spreads_are_weighted_standard_deviations(kind, intercept):
    x, y, *_ = table(300, 6, 0.5)
    x[:, 2], x[:, 3], weights = 0.1, x[:, 0] + 1e5, np.arange(300) % 4
    x = x.astype(np.float32).astype(np.float64)
    spreads = Design.from_arrays(kind(x), y, weights, intercept=intercept).spreads
    np.testing.assert_allclose(spreads, np.repeat(x, weights, 0).std(0), 1e-9, 1e-14)
    assert spreads[2] == 0


@pytest.mark.parametrize(("free", "intercept", "classes"), [(0, 1, 2), (0, 0, 2), (2, 1, 3)])
def test_zeroing_l1_is_where_the_first_weight_enters(free, intercept, classes):
    x, y, weights, scales = table(200, 8, classes=classes)
    weights[:free] = 0
    design, factors = Design.from_arrays(x, y, intercept=bool(intercept)), Factors(weights, scales)
    family = LOGIT if classes == 2 else Softmax(classes)
    l1 = solvers.zeroing_l1(design, family, factors)
    at, under = solvers.fit_path(
        design, family, [Penalty(l1), Penalty(0.999 * l1)], factors=factors
    )
    assert not at.kernel[free:].any() and under.kernel[free:].any()


@pytest.mark.parametrize("bad", [[1, 1], [1, -1, 1], [1, np.nan, 1]])
def test_bad_factors_are_refused(bad):
    with pytest.raises(ValueError, match="3 finite numbers"):
        design = Design.from_arrays(np.eye(3), [0, 1, 0])
        solvers.fit(design, LOGIT, Penalty(1.0), factors=Factors(bad))
