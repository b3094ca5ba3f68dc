"""Every method × family × penalty, against scikit-learn, statsmodels and SciPy."""

from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC

from tflogreg import families as f
from tflogreg.solvers import Design, Penalty, fit, fit_path
from tflogreg.solvers.methods import hessians, preconditioner

N, D = 240, 6
_random = np.random.default_rng(0)
X = _random.normal(size=(N, D)) @ (np.eye(D) + 0.4) * (_random.random((N, D)) < 0.7) + [1, 0] * 3
_truth = _random.normal(size=(D, 3)) * [[1], [1], [0.5], [0], [0], [0]]
Y3 = (X @ _truth + 2 * _random.gumbel(size=(N, 3))).argmax(1)
Y2 = (Y3 == 0).astype(int)
SIGNS2, SIGNS3 = 2.0 * Y2[:, None] - 1, 2 * np.eye(3)[Y3] - 1
PAIRS = np.array([[-1, -1, 0], [1, 0, -1], [0, 1, 1]])[Y3]
OWN = np.eye(3)[Y3]


def _softmax(z):
    return special.logsumexp(z, 1) - (OWN * z).sum(1)


def _shortfalls(z):
    return np.maximum(1 + z - (OWN * z).sum(1, keepdims=True), 0) * (1 - OWN)


FAMILIES = {
    "logit": (f.TwoClass(f.Logit()), Y2, lambda z: -special.log_expit(SIGNS2 * z)),
    "probit": (f.TwoClass(f.Probit()), Y2, lambda z: -special.log_ndtr(SIGNS2 * z)),
    "cloglog": (
        f.TwoClass(f.Cloglog()),
        Y2,
        lambda z: np.where(SIGNS2 > 0, -np.log(-np.expm1(-np.exp(z))), np.exp(z)),
    ),
    "softmax": (f.Softmax(3), Y3, _softmax),
    "reference": (f.Softmax(3, 0), Y3, lambda z: _softmax(np.insert(z, 0, 0, 1))),
    "ovr": (f.OneVsRest(f.Logit(), 3), Y3, lambda z: -special.log_expit(SIGNS3 * z)),
    "ovo": (f.OneVsOne(f.Logit(), 3), Y3, lambda z: -special.log_expit(PAIRS * z) * abs(PAIRS)),
    "multilabel": (f.MultiLabel(f.Logit(), 3), OWN, lambda z: -special.log_expit(SIGNS3 * z)),
    "squared": (f.OneVsRest(f.SquaredHinge(), 3), Y3, lambda z: np.maximum(1 - SIGNS3 * z, 0) ** 2),
    "joint": (f.MulticlassHinge(f.SquaredHinge(), 3), Y3, lambda z: _shortfalls(z) ** 2),
}
PENALTIES = {
    "none": Penalty(),
    "l2": Penalty(l2=0.01),
    "l1": Penalty(l1=0.03),
    "elastic": Penalty(l1=0.02, l2=0.01),
}


def objective(loss, penalty, kernel, bias):
    ridge = penalty.l2 * np.square(kernel).sum()
    return loss(X @ kernel + bias).sum() / N + penalty.l1 * np.abs(kernel).sum() + ridge


@cache
def generic_optimum(name, penalty):
    """By SciPy, from the loss written in NumPy, with the kernel split by sign."""
    family, _, loss = FAMILIES[name]
    k = family.num_scores

    def split(v):
        plus, minus = v[k:].reshape(2, D, k)
        return (
            objective(loss, Penalty(l2=penalty.l2), plus - minus, v[:k]) + penalty.l1 * v[k:].sum()
        )

    bounds = [(None, None)] * k + [(0, None)] * (2 * D * k)
    options = {"ftol": 1e-14, "gtol": 1e-7, "maxfun": 10**6}
    result = optimize.minimize(split, np.zeros(len(bounds)), bounds=bounds, options=options)
    return result.fun, np.subtract(*result.x[k:].reshape(2, D, k))


@pytest.fixture(params=["newton", "gram", "sampled", "shared", "diagonal"])
def method(request, monkeypatch):
    """Holds a small problem to the preconditioner that a large one would get."""
    estimates = {
        "gram": (hessians.pooled, 1.0),
        "sampled": (hessians.by_score, 0.5),
        "shared": (hessians.pooled, 0.5),
        "diagonal": (hessians.diagonal, 1.0),
    }
    if request.param != "newton":
        options = [preconditioner.Option(*estimates[request.param], cost=2.0)]
        monkeypatch.setattr(preconditioner, "options_by_cost", lambda *_: options)
        monkeypatch.setattr(preconditioner, "MAX_EXACT_PARAMETERS", 0)
    return request.param


@pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
@pytest.mark.parametrize("name", FAMILIES)
def test_reaches_the_optimum(method, name, penalty):
    family, labels, loss = FAMILIES[name]
    x = sparse.csr_array(X) if method in ("diagonal", "shared") else X
    kernel, bias, solution = fit(Design.from_arrays(x, labels), family, penalty)
    best, best_kernel = generic_optimum(name, penalty)
    assert solution.converged
    assert solution.objective == pytest.approx(objective(loss, penalty, kernel, bias), rel=1e-12)
    assert best - 1e-8 < solution.objective < best + 1e-12
    if penalty.l1:
        np.testing.assert_array_equal(kernel == 0, np.abs(best_kernel) < 1e-6)


@pytest.mark.parametrize("name", ["logit", "softmax", "ovr", "ovo"])
@pytest.mark.parametrize("penalty", list(PENALTIES.values())[1:], ids=list(PENALTIES)[1:])
def test_matches_scikit_learn(name, penalty):
    family, y, _ = FAMILIES[name]
    strength = penalty.l1 + 2 * penalty.l2
    peer = LogisticRegression(
        alpha=N * strength,
        l1_ratio=penalty.l1 / strength,
        solver="saga",
        tol=1e-11,
        max_iter=9999,
    )
    wrap = {"ovr": OneVsRestClassifier, "ovo": OneVsOneClassifier}.get(name)
    peers = wrap(peer).fit(X, y).estimators_ if wrap else [peer.fit(X, y)]
    kernel, _, _ = fit(Design.from_arrays(X, y), family, penalty)
    np.testing.assert_allclose(kernel.T, np.vstack([p.coef_ for p in peers]), atol=1e-7)


@pytest.mark.parametrize("name", ["logit", "probit", "cloglog", "reference"])
def test_matches_statsmodels(name):
    family, y, _ = FAMILIES[name]
    links = sm.families.links
    link = {"logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}.get(name)
    if link:
        peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(link())).fit(method="newton")
    else:
        peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    kernel, bias, _ = fit(Design.from_arrays(X, y), family, Penalty())
    np.testing.assert_allclose(np.vstack([bias, kernel]).squeeze(), peer.params, atol=1e-10)


def test_squared_hinge_without_a_bias_matches_scikit_learn():
    peer = LinearSVC(C=1 / (2 * 0.01 * N), fit_intercept=False, tol=1e-12).fit(X, Y3)
    design = Design.from_arrays(X, Y3, intercept=False)
    kernel, bias, _ = fit(design, FAMILIES["squared"][0], Penalty(l2=0.01))
    np.testing.assert_allclose(kernel.T, peer.coef_, atol=1e-7)
    assert not bias.any()


@cache
def _hinge_optimum(penalty):
    if penalty.l2:
        peer = SVC(kernel="linear", C=1 / (2 * penalty.l2 * N), tol=1e-5).fit(X, Y2)
        return objective(_hinge, penalty, peer.coef_.T, peer.intercept_)
    margins = SIGNS2 * np.column_stack([X, np.ones(N)])
    costs = np.concatenate([[penalty.l1] * D + [0]] * 2 + [np.full(N, 1 / N)])
    return optimize.linprog(costs, -np.hstack([margins, -margins, np.eye(N)]), -np.ones(N)).fun


def _hinge(z):
    return np.maximum(1 - SIGNS2 * z, 0)


@pytest.mark.parametrize("penalty", list(PENALTIES.values())[:3], ids=list(PENALTIES)[:3])
def test_the_plain_hinge_is_within_its_stated_gap(method, penalty):
    kernel, bias, solution = fit(Design.from_arrays(X, Y2), f.TwoClass(f.Hinge()), penalty)
    assert solution.converged
    assert solution.objective == pytest.approx(objective(_hinge, penalty, kernel, bias), rel=1e-12)
    assert solution.objective == pytest.approx(_hinge_optimum(penalty), rel=1e-3)


def test_a_path_gives_the_separate_fits_in_fewer_steps(method):
    design, family = Design.from_arrays(X, Y3), f.Softmax(3)
    penalties = [Penalty(l1=s / 2, l2=s) for s in np.geomspace(0.01, 0.001, 5)]
    path = list(fit_path(design, family, penalties))
    separate = [fit(design, family, penalty) for penalty in penalties]
    for ours, expected in zip(path, separate, strict=True):
        np.testing.assert_allclose(ours.kernel, expected.kernel, atol=1e-6)
    steps = [sum(result.solution.iterations for result in fits) for fits in (path, separate)]
    assert steps[0] < steps[1]
