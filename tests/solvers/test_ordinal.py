"""Ordinal fits, judged by the optimality conditions of a loss that is written out here."""

import numpy as np
import pytest
from scipy import sparse, stats

from tflogreg import families, solvers
from tflogreg.solvers import Design, Factors, Penalty
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.spool import Spool

DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


def table(rows=300, width=5, classes=4, density=1.0):
    random = np.random.default_rng(0)
    x = sparse.random_array((rows, width), density=density, rng=random, format="csr") * 3
    latent = x @ random.normal(size=width) / (width * density) ** 0.5 + random.logistic(size=rows)
    y = np.searchsorted(np.quantile(latent, np.arange(1, classes) / classes), latent)
    return x.toarray() if density == 1 else x, y


def fit(x, y, penalty=None, link="logit", weights=None, offset=None, **options):
    design = Design.from_arrays(x, y, weights, offset=offset)
    family = families.ordinal_family(int(max(y)) + 1, link)
    return solvers.fit(design, family, penalty or Penalty(), **options)


def assert_optimal(found, x, y, l1=0, l2=0, link="logit", weights=None, offset=0, atol=1e-8):
    assert found.solution.converged, found.solution.message
    w, cuts, law = found.kernel[:, 0], np.r_[-np.inf, found.bias, np.inf], DISTRIBUTIONS[link]
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    ends = np.clip([cuts[y] - x @ w - offset, cuts[y + 1] - x @ w - offset], -500, 500)
    p = law.cdf(ends[1]) - law.cdf(ends[0])
    lower, upper = shares * law.pdf(ends) / p
    value = -shares @ np.log(p) + np.sum(l1 * abs(w) + l2 * w**2)
    assert found.solution.objective == pytest.approx(value, rel=1e-9)
    np.testing.assert_allclose(np.bincount(y, lower)[1:], np.bincount(y, upper)[:-1], atol=atol)
    slope = (upper - lower) @ x + 2 * l2 * w
    excess = np.where(w, abs(slope + l1 * np.sign(w)), np.maximum(abs(slope) - l1, 0))
    np.testing.assert_allclose(excess, 0, atol=atol)


@pytest.mark.parametrize("link", DISTRIBUTIONS)
@pytest.mark.parametrize("classes", [2, 3, 40])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.1), (0.05, 0), (0.02, 0.01)])
def test_reaches_the_optimum(link, classes, l1, l2):
    (x, y), random = table(classes=classes), np.random.default_rng(1)
    weights, offset = random.exponential(size=len(y)), random.normal(50, 1, len(y))
    factors = np.array([0, 1, 2, 1, 0.5])
    found = fit(x, y, Penalty(l1, l2), link, weights, offset, factors=Factors(factors))
    assert_optimal(found, x, y, l1 * factors, l2 * factors, link, weights, offset)


@pytest.mark.parametrize(
    ("shape", "density"), [((60, 300), 1.0), ((3000, 150), 1.0), ((500, 15000), 0.002)]
)
@pytest.mark.parametrize(("l1", "l2"), [(0, 1e-3), (3e-3, 0)])
def test_wide_and_sparse_rows(shape, density, l1, l2):
    x, y = table(*shape, density=density)
    assert_optimal(fit(x, y, Penalty(l1, l2)), x, y, l1, l2, atol=1e-6)


def test_streamed_rows_and_a_path():
    x, y = table()
    batches = (Rows(x[i::3] + 1e4, y[i::3], np.ones(100)) for i in range(3))
    design, family = Design(Spool(batches, 0)), families.ordinal_family(4)
    strengths = solvers.zeroing_l1(design, family) * 0.5 ** np.arange(4)
    fits = list(solvers.fit_path(design, family, [Penalty(l1) for l1 in strengths]))
    assert not fits[0].kernel.any() and fits[1].kernel.any()
    for l1, found in zip(strengths, fits, strict=True):
        assert_optimal(found, x + 1e4, y, l1, atol=1e-6)


@pytest.mark.parametrize("link", DISTRIBUTIONS)
@pytest.mark.parametrize("kind", ["all", "top", "one end of each row"])
def test_separation_is_not_convergence(kind, link):
    x, y = table(classes=3)
    halves = (y == 2) | ((y == 1) & (np.arange(len(y)) % 2 == 0))
    x[:, 2] = {"all": y, "top": (y == 2) & (x[:, 0] > 2.5), "one end of each row": halves}[kind]
    solution = fit(x, y, link=link).solution
    assert solution.separated and not solution.converged and "feature 2" in solution.message
    assert fit(x, y, Penalty(l2=0.01), link, factors=Factors([1, 1, 0, 1, 1])).solution.separated
    assert_optimal(fit(x, y, Penalty(l2=0.01), link), x, y, l2=0.01, link=link)


def test_a_middle_class_that_one_feature_marks_is_no_separation():
    x, y = table(classes=3)
    x[:, 2] = y == 1
    assert_optimal(fit(x, y), x, y)


def test_a_class_needs_weight_but_any_will_do():
    x, y = table()
    with pytest.raises(ValueError, match="no rows of class 1"):
        fit(x, y, weights=1.0 * (y != 1))
    found = fit(x, y, weights=np.where(y == 1, 1e-10, 1.0))
    without = fit(x[y != 1], np.maximum(y - 1, 0)[y != 1])
    assert found.solution.converged and 0 < found.bias[1] - found.bias[0] < 1e-9
    np.testing.assert_allclose(found.kernel, without.kernel, atol=1e-7)


def test_awkward_features_leave_the_optimum_alone():
    x, y = table()
    best = fit(x, y).solution.objective
    nearly_equal = np.c_[x[:, :4], x[:, 0] + 1e-8 * x[:, 4]]
    for changed in (x * [1e-12, 1, 1e9, 1, 1], np.c_[x, x[:, 0] + 1, np.ones(300)], nearly_equal):
        solution = fit(changed, y).solution
        assert solution.converged and solution.objective == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("size", [1e7, 1e30, -1e30])
def test_a_fill_value_is_fitted_or_pins_its_weight(size):
    x, y = table()
    row = np.argmax(y == 3)
    others = np.arange(len(y)) != row
    is_fitted = fit(x[others], y[others]).kernel[0, 0] * size > 0
    x[row, 0] = size
    found, expected = fit(x, y), fit(x[others, 0 if is_fitted else 1 :], y[others])
    assert found.solution.converged
    np.testing.assert_allclose(found.bias, expected.bias, atol=1e-4)
