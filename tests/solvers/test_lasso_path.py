"""Paths of L1 penalties, which are followed and screened, against fits made one at a time."""

import numpy as np
import pytest
from scipy import sparse

from tflogreg import solvers
from tflogreg.families import Logit, Probit, Softmax, TwoClass
from tflogreg.solvers import Design, Factors, Penalty

LOGIT = TwoClass(Logit())


def table(rows, features, classes=2):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1)) + 1
    scores = (x[:, :8] - 1) @ rng.normal(size=(8, classes))
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(1)


def check_path(design, family=LOGIT, factors=None, tol=None, l2_share=0.0, count=30):
    top = solvers.zeroing_l1(design, family, factors)
    penalties = [Penalty(l1, l2_share * l1) for l1 in np.geomspace(top, top / 30, count)]
    fits = list(solvers.fit_path(design, family, penalties, factors=factors, tol=tol))
    assert len(fits) == count and all(fit.solution.converged for fit in fits)
    for penalty, fit in list(zip(penalties, fits, strict=True))[:: -max(count // 4, 1)]:
        alone = solvers.fit(design, family, penalty, factors=factors)
        assert fit.solution.objective == pytest.approx(alone.solution.objective, rel=tol or 1e-9)
        if not tol:
            np.testing.assert_allclose(fit.kernel, alone.kernel, 1e-5, 1e-6)
            assert np.array_equal(fit.kernel != 0, alone.kernel != 0)
    return fits


@pytest.mark.parametrize("shape", [(800, 20), (200, 150), (50, 2500)])
@pytest.mark.parametrize("tol", [None, 2e-6])
@pytest.mark.parametrize("l2_share", [0.0, 0.5])
def test_a_path_has_the_optimum_of_each_penalty(shape, tol, l2_share):
    check_path(Design.from_arrays(*table(*shape)), tol=tol, l2_share=l2_share)


@pytest.mark.parametrize("shape", [(400, 20), (60, 2500)])
@pytest.mark.parametrize("kind", ["sparse", "float32", "no intercept", "units"])
def test_so_has_one_with_weights_offsets_and_factors(shape, kind):
    (x, y), rng = table(*shape), np.random.default_rng(2)
    x = {
        "sparse": sparse.csr_array(x * (x > 1.5)),
        "float32": x.astype(np.float32),
        "units": (x + 1e3) * 10.0 ** rng.integers(-9, 1, shape[1]),
    }.get(kind, x)
    design = Design.from_arrays(
        x,
        y,
        rng.integers(4, size=len(y)),
        offset=rng.random(len(y)),
        intercept=kind != "no intercept",
    )
    weights = np.append(rng.uniform(0.5, 2, shape[1] - 1), 0)
    check_path(design, TwoClass(Probit()), Factors(weights, design.spreads))


def test_several_scores_are_screened():
    check_path(Design.from_arrays(*table(45, 2500, 3)), Softmax(3), count=8)


@pytest.mark.parametrize("shape", [(400, 20), (50, 2500)])
def test_a_coarse_path_is_as_exact(shape):
    check_path(Design.from_arrays(*table(*shape)), count=3)


def test_screening_finds_a_feature_that_matters_only_beside_another():
    x, y = table(80, 2500)
    noise = 3 * x[:, -1]
    noise -= np.polyval(np.polyfit(y, noise, 1), y)
    x[:, -2], x[:, -1] = 3 * y + noise, noise
    assert check_path(Design.from_arrays(x, y))[-1].kernel[-1]


def test_copies_of_features_and_extreme_rows_do_not_mislead_a_path():
    x, y = table(300, 20)
    x[:, 10:13], x[0, 4] = x[:, :3], 3000
    check_path(Design.from_arrays(x, y), tol=2e-6)


def test_a_fine_path_takes_about_one_step_for_each_penalty():
    fits = check_path(Design.from_arrays(*table(3000, 20)), tol=2e-6, count=60)
    assert sum(fit.solution.iterations for fit in fits) < 90


def test_the_limit_on_steps_holds_along_a_path():
    design, penalties = Design.from_arrays(*table(300, 20)), [Penalty(1.0), Penalty(1e-4)]
    *_, last = solvers.fit_path(design, LOGIT, penalties, max_iter=2)
    assert not last.solution.converged and last.solution.iterations == 2
