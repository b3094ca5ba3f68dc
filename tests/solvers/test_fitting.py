"""Fits on the inputs that other tools get wrong, and whether `converged` tells the truth."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_info

from tflogreg import families as f
from tflogreg.families.hessians import Full
from tflogreg.solvers import Design, Penalty, fit, fit_path

X, Y = np.arange(8.0)[:, None], np.array([0, 0, 1, 0, 1, 0, 1, 1])
SLOPE = 0.59408436
LOGIT = f.TwoClass(f.Logit())
LINKS = [LOGIT, f.TwoClass(f.Probit()), f.TwoClass(f.Cloglog())]
NONE = Penalty()


def fitted(x, y, family=LOGIT, penalty=NONE, weights=None, **options):
    return fit(Design.from_arrays(x, y, weights, **options), family, penalty)


def noisy(rows, columns, classes=2, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    scores = x @ random.normal(size=(columns, classes)) / columns**0.5
    return x, (scores + random.gumbel(size=scores.shape)).argmax(1)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("unit", "offset"), [(1, 0), (1, 1e6), (1e-6, 0), (1e8, 0), (-1e-170, 0), (1e170, 0), (1, 1e9)]
)
def test_units_and_offsets(kind, unit, offset):
    kernel, bias, solution = fitted(kind(X * unit + offset), Y)
    assert solution.converged
    assert kernel.item() * unit == pytest.approx(SLOPE, abs=1e-8)
    assert bias.item() + kernel.item() * offset == pytest.approx(-2.0792953, abs=2e-7)


@pytest.mark.parametrize(("family", "slope"), [(LINKS[1], 1.0713786), (LINKS[2], 0.37676784)])
def test_one_outlier(family, slope):
    x, weights = np.array([[-1, -1, 1, 1, 12]]).T, [900, 100, 100, 900, 1]
    kernel, _, solution = fitted(x, [0, 1, 0, 1, 0], family, weights=weights)
    assert solution.converged
    assert kernel.item() == pytest.approx(slope, abs=1e-7)


@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize("far", [1e4, 1e12])
def test_a_far_row_is_no_separation(family, far):
    x = np.append(X, far)[:, None]
    agreeing, contrary = fitted(x, [*Y, 1], family), fitted(x, [*Y, 0], family)
    assert agreeing.solution.converged and contrary.solution.converged
    np.testing.assert_allclose(agreeing.kernel, fitted(X, Y, family).kernel, rtol=1e-7)
    assert -30 / far < contrary.kernel.item() < 0


@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize(
    ("x", "y"), [([-3, -1, 2, 4], [0, 0, 1, 1]), ([0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1])]
)
def test_separation(family, x, y):
    x = np.array(x)[:, None]
    solution = fitted(x, y, family, feature_names=["dose"]).solution
    assert not solution.converged
    assert all(part in solution.message for part in ("No finite optimum", "`l2`", "'dose'"))
    assert fitted(x, y, family, Penalty(l2=1e-9)).solution.converged


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "kind"),
    [
        (300, 4, "float64", np.asarray),
        (60000, 40, "float32", np.asarray),
        (3000, 30, "float64", sparse.csr_array),
    ],
)
@pytest.mark.parametrize("family", [LOGIT, f.Softmax(3), f.OneVsOne(f.Logit(), 3)])
def test_partial_separation_names_only_its_features(family, rows, columns, dtype, kind):
    x, y = noisy(rows, columns, family.num_classes)
    assert fitted(kind(x.astype(dtype)), y, family).solution.converged
    rare = np.isin(np.arange(rows), np.flatnonzero(y == 1)[:2])
    alone, combined = x.copy(), x.copy()
    alone[:, 2] = rare
    combined[:, 2] = x[:, 0] + rare
    for features, names in [(alone, {2}), (combined, {0, 2})]:
        solution = fitted(kind(features.astype(dtype)), y, family).solution
        assert not solution.converged
        assert {i for i in range(columns) if f"feature {i}," in solution.message} == names


def test_one_separated_class_among_three():
    assert "No finite" in fitted(*load_iris(return_X_y=True), f.Softmax(3)).solution.message


@pytest.mark.parametrize("loss", [f.Hinge(), f.SquaredHinge()])
def test_a_margin_loss_has_an_optimum_on_separable_rows(loss):
    solution = fitted(X, X[:, 0] > 3, f.TwoClass(loss)).solution
    assert solution.converged and solution.objective < 1e-6


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_collinear_columns_share_the_weight(kind):
    kernel, _, solution = fitted(kind(np.hstack([X, 1e3 * X + 5, 7 + 0 * X])), Y)
    assert solution.converged
    np.testing.assert_allclose(kernel[:, 0], [SLOPE / 2, SLOPE / 2e3, 0], rtol=1e-7)


@pytest.mark.parametrize("penalty", [Penalty(l1=1e3), Penalty(l2=1e12), Penalty(1e300, 1e300)])
def test_the_intercept_is_not_penalised(penalty):
    _, bias, solution = fitted(X - 3.5, [0] + [1] * 7, penalty=penalty)
    assert solution.converged
    assert bias.item() == pytest.approx(np.log(7), abs=1e-9)


def test_an_unpenalised_softmax_sums_to_zero():
    x, y = noisy(200, 3, 4)
    kernel, bias, _ = fitted(x + 10, y, f.Softmax(4))
    np.testing.assert_allclose(np.append(kernel.sum(1), bias.sum()), 0, atol=1e-12)


@given(st.integers(0, 99), st.sampled_from([2, 30]), st.sampled_from([0.0, 0.01]), st.booleans())
def test_weights_are_repeated_rows(seed, columns, l1, is_sparse):
    x, y = np.random.default_rng(seed).random((15, columns)), np.arange(15) % 3
    counts = np.random.default_rng(seed).integers(0, 4, 15) + (np.arange(15) < 3)
    family, penalty = f.Softmax(3), Penalty(l1, 1e-4)
    weighted = fitted(sparse.csr_array(x) if is_sparse else x, y, family, penalty, counts)
    repeated = fitted(x.repeat(counts, 0), y.repeat(counts), family, penalty)
    np.testing.assert_allclose(weighted.kernel, repeated.kernel, atol=1e-9)
    np.testing.assert_allclose(weighted.bias, repeated.bias, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "penalty"),
    [
        ((2100, 1030), Penalty(l2=1e-4)),
        ((2100, 1030), Penalty(l1=3e-2)),
        ((70000, 31), Penalty(l2=1e-4)),
        ((70000, 31), Penalty(l1=3e-3)),
    ],
)
def test_float32_products_reach_the_float64_optimum(shape, penalty):
    x, y = noisy(*shape, classes=3)
    x = (x + 0.9 * np.roll(x, 1, 1) + 5).astype(np.float32)
    x[0, 0] = 1e7  # It dwarfs the curvature of all the other rows.
    narrow, wide = (fitted(x, y, f.Softmax(3), penalty, dtype=d) for d in ("float32", "float64"))
    assert narrow.solution.converged and wide.solution.converged
    assert narrow.solution.objective == pytest.approx(wide.solution.objective, rel=1e-6)


def test_the_iteration_limit_is_reported():
    solution = fit(Design.from_arrays(X, Y), LOGIT, NONE, max_iter=1).solution
    assert (solution.converged, solution.iterations) == (False, 1)
    assert "max_iter=1" in solution.message


def test_a_narrow_dtype_is_reported_with_the_stored_objective():
    kernel, bias, solution = fitted(X + 1e6, Y, dtype="float32")
    scores = (X + 1e6) @ kernel.astype(float) + bias
    assert not solution.converged and "float64" in solution.message
    assert solution.objective == pytest.approx(np.logaddexp(0, (1 - 2 * Y) * scores.T).mean())


def test_blas_gets_its_threads_back():
    before = threadpool_info()
    fitted(X, Y)
    assert threadpool_info() == before


@pytest.mark.parametrize(
    ("x", "y", "weights", "message"),
    [
        (np.where(X == 5, np.nan, X), Y, None, "nan in row 5, feature 0"),
        (sparse.csr_array(np.where(X == 5, np.inf, X)), Y, None, "inf in row 5, feature 0"),
        (X, Y[:-1], None, r"8 rows.*\(7,\)"),
        (X, Y, np.ones(3), "sample_weight"),
        (X, Y, 1 - X[:, 0], "-1.0 in row 2"),
        (X, Y, 0 * Y, "every weight is zero"),
        (X, Y, Y, "no rows of class 0"),
        (X, 2 * Y, None, "from 0 to 1"),
        (X, Y / 2, None, "0.5 in row 2"),
        (X.astype(str), Y, None, "real numbers"),
    ],
)
def test_bad_input_names_the_place(x, y, weights, message):
    with pytest.raises(ValueError, match=message):
        fitted(x, y, weights=weights)


@pytest.mark.parametrize("penalty", [Penalty(l1=1e-3), Penalty(l1=1e-5), Penalty(1e-3, 1e-3)])
@pytest.mark.parametrize("classes", [4, 7])
def test_an_l1_softmax_on_unscaled_features_meets_the_conditions_of_an_optimum(classes, penalty):
    data = sm.datasets.anes96.load_pandas().data
    x = data.assign(popul=1000 * data.popul).drop(columns="PID").to_numpy()
    y = data.PID.to_numpy(int) % classes
    kernel, bias, solution = fitted(x, y, f.Softmax(classes), penalty)
    assert solution.converged and solution.iterations < 20
    errors = special.softmax(x @ kernel + bias, 1) - np.eye(classes)[y]
    slope = x.T @ errors / len(x) + 2 * penalty.l2 * kernel
    left = (
        slope + np.where(kernel, np.sign(kernel), -np.clip(slope / penalty.l1, -1, 1)) * penalty.l1
    )
    assert np.abs(left / x.std(0)[:, None]).max() < 1e-8


def test_an_l1_hinge_with_few_rows_on_the_margin():
    random = np.random.default_rng(0)
    x, y = random.lognormal(0, 3, (40, 30)), random.integers(0, 2, 40)
    margins = (2 * y[:, None] - 1) * np.column_stack([x, np.ones(40)])
    costs = np.concatenate([[1e-3] * 30 + [0]] * 2 + [np.full(40, 1 / 40)])
    best = optimize.linprog(costs, -np.hstack([margins, -margins, np.eye(40)]), -np.ones(40)).fun
    solution = fitted(x, y, f.TwoClass(f.Hinge()), Penalty(l1=1e-3)).solution
    assert solution.converged
    assert solution.objective == pytest.approx(best, rel=1e-3)


def test_a_sum_of_columns_rounded_to_float32_is_named_and_not_fitted():
    x, y = noisy(500, 2)
    kernel, _, solution = fitted(np.column_stack([x, x.sum(1)]).astype(np.float32), y)
    assert not solution.converged and "feature 0, feature 1, feature 2" in solution.message
    assert np.abs(kernel).max() < 2


def test_a_weak_l1_on_wide_data_takes_few_steps():
    x, y = noisy(200, 250)
    kernel, bias, solution = fitted(x, y, f.TwoClass(f.SquaredHinge()), Penalty(l1=1e-5))
    assert solution.converged and solution.iterations < 30
    signs = 2 * y[:, None] - 1
    slope = -2 * x.T @ (signs * np.maximum(1 - signs * (x @ kernel + bias), 0)) / len(x) / 1e-5
    assert np.abs(slope + np.where(kernel, np.sign(kernel), -np.clip(slope, -1, 1))).max() < 1e-6


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_an_offset_matches_statsmodels(kind):
    x, y = noisy(300, 3)
    offset = np.random.default_rng(1).normal(2, 1, 300)
    peer = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), offset=offset).fit(tol=1e-13)
    kernel, bias, solution = fitted(kind(x), y, offset=offset)
    assert solution.converged
    np.testing.assert_allclose(np.append(bias, kernel), peer.params, atol=1e-9)
    assert "separation" in fitted(kind(x), x[:, 0] > 0, offset=offset).solution.message
    with pytest.raises(ValueError, match="needs two classes"):
        fitted(x, np.arange(300) % 3, f.Softmax(3), offset=offset)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [100, 600], ids=["factorised", "by products"])
def test_a_path_in_the_rows_space_has_no_gradient(rows, intercept):
    random = np.random.default_rng(0)
    x = sparse.csr_array(sparse.random(rows, 3000, 0.01, random_state=random))
    y, weights, offset = np.arange(rows) % 3 == 0, random.random(rows), random.normal(size=rows)
    design = Design.from_arrays(x, y, weights, offset=offset, intercept=intercept)
    penalties = [Penalty(l2=l2) for l2 in (1e-2, 1e-3, 1e-4)]
    for penalty, result in zip(penalties, fit_path(design, LOGIT, penalties), strict=True):
        kernel, bias, solution = result
        errors = (special.expit(x @ kernel[:, 0] + bias + offset) - y) * weights / weights.sum()
        assert solution.converged and solution.iterations < 50
        assert np.abs(errors @ x + 2 * penalty.l2 * kernel[:, 0]).max() < 1e-8
        assert abs(errors.sum()) < 1e-6 if intercept else not bias.any()


@pytest.mark.parametrize("loss", [f.SquaredHinge(), f.Hinge()])
@pytest.mark.parametrize(("columns", "first"), [(3000, 1.0), (13_000, 1.0), (3000, 1e6)])
def test_a_wide_svm_takes_few_steps(loss, columns, first):
    x, y = np.random.default_rng(0).normal(size=(60, columns)), np.arange(60) % 4
    x[0, 0] = first
    kernel, bias, solution = fitted(x, y, f.OneVsRest(loss, 4), Penalty(l2=1e-4))
    assert solution.converged and solution.iterations < 20
    assert ((x @ kernel + bias).argmax(1) == y).all()


@pytest.mark.parametrize("family", [f.Softmax(3), f.MultiLabel(f.Probit(), 3)])
def test_labels_may_be_off_by_rounding(family):
    x, y = noisy(200, 3, 3)
    exact, rounded = (fitted(x, np.eye(3)[y] - error, family) for error in (0, 1e-6))
    assert rounded.solution.converged
    np.testing.assert_allclose(rounded.kernel, exact.kernel, atol=1e-4)
    with pytest.raises(ValueError, match="labels must be"):
        fitted(x, np.eye(3)[y] - 1e-3, family)


def test_a_family_with_unstructured_hessians_gets_newtons_method():
    class Unstructured(f.Softmax):
        def terms(self, labels, scores, order=2):
            terms = super().terms(labels, scores, order)
            return terms._replace(curvature=terms.curvature and Full(terms.curvature.matrices()))

    x, y = noisy(200, 3, 3)
    ours, expected = fitted(x, y, Unstructured(3, 0)), fitted(x, y, f.Softmax(3, 0))
    assert ours.solution.iterations == expected.solution.iterations
    np.testing.assert_allclose(ours.kernel, expected.kernel, atol=1e-10)
