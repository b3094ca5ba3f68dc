"""Offsets, counts, clusters, weights, effects and intervals, against statsmodels."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse

from tests.links import LogLog
from tflogreg import families
from tflogreg.estimators import LogisticRegression

LINKS = {
    "logit": sm.families.links.Logit(),
    "probit": sm.families.links.Probit(),
    "cloglog": sm.families.links.CLogLog(),
}
STAR = sm.datasets.star98.load_pandas().data
STAR = STAR.assign(
    total=STAR.NABOVE + STAR.NBELOW,
    passed=1 * (STAR.NABOVE > STAR.NBELOW),
    shift=STAR.PERASIAN / 50,
    region=np.arange(len(STAR)) % 17,
    size=np.where(STAR.PTRATIO > 23, "large", "small"),
    w=1 + np.arange(len(STAR)) % 3,
)
ANES = sm.datasets.anes96.load_pandas().data
ANES = ANES.assign(
    party=ANES.PID // 3, school=np.array(["a", "b", "c"])[ANES.educ.astype(int) // 3]
)
SPECTOR = sm.datasets.spector.load_pandas()
EFFECT = ["effect", "std_err", "p_value", "ci_low", "ci_high"]

pytestmark = pytest.mark.filterwarnings("ignore:Caution. with fewer than")


def glm(y, x, link="logit", fit=None, **options):
    model = sm.GLM(y, x, sm.families.Binomial(LINKS[link]), **options)
    start = model.fit(tol=1e-13).params
    return model.fit(start, method="newton", tol=1e-13, max_start_irls=0, disp=0, **(fit or {}))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("weights", "offset", "trials", "errors"),
    list(
        itertools.product(
            [None, "w"], [None, "shift"], [None, "total"], ["plain", "robust", "cluster"]
        )
    ),
)
def test_every_combination_matches_statsmodels(link, weights, offset, trials, errors):
    outcome, cluster = "NABOVE" if trials else "passed", "region" if errors == "cluster" else None
    fitted = LogisticRegression(l2=0, link=link, formula=f"{outcome} ~ LOWINC + size")
    fitted.fit(STAR, sample_weight=weights, offset=offset, trials=trials, cluster=cluster)
    summary = fitted.summary(robust=errors == "robust")

    rows = STAR.loc[STAR.index.repeat(STAR.w)] if weights else STAR
    x = sm.add_constant(np.column_stack([rows.LOWINC, rows["size"] == "small"]))
    y = (rows[["NABOVE", "NBELOW"]] if trials else rows.passed).to_numpy()
    shift = rows["shift"].to_numpy() if offset else None
    covariance = {
        "plain": {},
        "robust": {"cov_type": "HC0"},
        "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": rows.region.to_numpy()}},
    }
    peer = glm(y, x, link, covariance[errors], offset=shift)
    null = glm(y, x[:, :1], link, offset=shift)
    np.testing.assert_allclose(summary.table["coef"], peer.params, rtol=1e-6)
    np.testing.assert_allclose(summary.covariance, peer.cov_params(), rtol=1e-6)
    assert list(summary.covariance) == list(summary.covariance.index) == list(summary.table.index)
    names = ["log_likelihood", "deviance", "aic", "bic", "null_deviance", "num_observations"]
    expected = [peer.llf, peer.deviance, peer.aic, peer.bic_llf, null.deviance, len(rows)]
    np.testing.assert_allclose([getattr(summary, name) for name in names], expected, rtol=1e-8)
    interval = fitted.predict_interval(rows, 0.9, robust=errors == "robust")
    expected = peer.get_prediction(x, offset=shift).summary_frame(0.1).drop(columns="mean_se")
    np.testing.assert_allclose(interval, expected, atol=1e-7)
    np.testing.assert_allclose(fitted.predict_proba(rows)[:, 1], peer.fittedvalues, atol=1e-7)


def test_counts_give_r_s_table():
    fitted = LogisticRegression(l2=0).fit(
        [[0], [1], [2], [3], [9]], [1, 4, 5, 9, 0], trials=[10] * 4 + [0]
    )
    summary = fitted.summary()
    expected = [[-2.0235435, 0.7330613], [1.2515517, 0.3985858]]
    np.testing.assert_allclose(summary.table[["coef", "std_err"]], expected, atol=1e-7)
    assert (summary.deviance, summary.aic) == pytest.approx((1.1324448, 14.495527), abs=1e-6)
    assert "4 observations of 40 trials" in str(summary)
    assert fitted.score([[0], [3]], [1, 9], trials=10) == pytest.approx(0.9)
    with pytest.raises(ValueError, match="`trials`"):
        fitted.score([[0], [3]], [1, 9])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0.1, 0.4, 0.5, 0.9], "trials": 10}, "proportion"),
        ({"y": [1, 4, 5, 11], "trials": 10}, "11 successes in 10"),
        ({"y": [1, 4, 5, 9], "trials": -10}, "`trials`.*non-negative"),
        ({"y": [0, 0, 0, 0], "trials": 10}, "two classes"),
        ({"y": [[1, 9], [4, 6], [5, 5], [9, 1]]}, "`trials`"),
        ({"y": [0, 1, 2, 1], "offset": 1.0}, "`offset`.*two classes"),
        ({"y": [0, 1, 0, 1], "offset": [0, np.nan, 0, 0]}, "`offset`.*row 1"),
        ({"y": [0, 1, 0, 1], "offset": [0, 1]}, "`offset`.*4 rows"),
        ({"y": [0, 1, 0, 1], "offset": "t"}, "data frame"),
        ({"y": [0, 1, 0, 1], "cluster": ["a", None, "b", "b"]}, "'cluster' has missing"),
        ({"y": [0, 1, 0, 1], "cluster": [3, 3, 3, 3]}, "two clusters"),
        ({"y": ["a", None, "b", "b"]}, "'y' has missing"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(l2=0).fit([[0], [1], [2], [3]], **arguments).summary()


def test_an_offset_is_never_forgotten():
    x, y = SPECTOR.exog, SPECTOR.endog
    fitted = LogisticRegression(l2=0).fit(x, y, offset=np.full(32, 2.0))
    plain = LogisticRegression(l2=0).fit(x, y)
    np.testing.assert_allclose(fitted.predict_proba(x, offset=2), plain.predict_proba(x))
    for method in ("predict", "predict_proba", "marginal_effects", "predict_interval"):
        with pytest.raises(ValueError, match="had an offset"):
            getattr(fitted, method)(x)
    with pytest.raises(ValueError, match="offset"):
        fitted.to_keras()


@pytest.mark.parametrize("robust", ["cluster", "HC3", 2])
def test_robust_is_true_or_false(robust):
    with pytest.raises(ValueError, match=r"`robust`.*`cluster`"):
        LogisticRegression(l2=0).fit(SPECTOR.exog, SPECTOR.endog).summary(robust=robust)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("cluster", [None, "income"])
def test_sampling_weights(cluster):
    weights = np.random.default_rng(0).uniform(50, 400, len(ANES))
    estimator = LogisticRegression(l2=0, formula="vote ~ age + selfLR")
    with pytest.raises(ValueError, match='weights="sampling"'):
        estimator.fit(ANES, sample_weight=weights, cluster=cluster).summary()
    summary = estimator.summary(weights="sampling")
    groups = {"cov_type": "cluster", "cov_kwds": {"groups": ANES.income}}
    x = sm.add_constant(ANES[["age", "selfLR"]])
    peer = glm(ANES.vote, x, fit=groups if cluster else {"cov_type": "HC0"}, var_weights=weights)
    np.testing.assert_allclose(summary.table["std_err"], peer.bse, rtol=1e-6)
    assert summary.num_observations == len(ANES)
    assert np.isnan([summary.aic, summary.lr_p_value]).all()
    estimator.fit(ANES, sample_weight=weights / 1000, cluster=cluster)
    assert str(estimator.summary(weights="sampling")) == str(summary)
    assert "frequencies" in str(estimator.fit(ANES, sample_weight=weights.round()).summary())


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_multinomial_clusters(kind):
    x = ANES[["age", "TVnews"]].to_numpy()
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ANES.income.to_numpy(int)}}
    peer = sm.MNLogit(ANES.party.to_numpy(), sm.add_constant(x)).fit(disp=0, **options)
    fitted = LogisticRegression(l2=0).fit(kind(x), ANES.party, cluster=ANES.income.astype(str))
    np.testing.assert_allclose(fitted.summary().covariance, peer.cov_params(), rtol=1e-6)
    assert "24 clusters" in str(fitted.summary())


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("outcome", ["vote", "party"])
def test_a_column_of_ones_is_an_intercept(kind, outcome):
    x, y = ANES[["age", "educ"]].to_numpy(), ANES[outcome]
    expected = LogisticRegression(l2=0).fit(x, y).summary()
    found = LogisticRegression(l2=0, fit_intercept=False).fit(kind(sm.add_constant(x)), y).summary()
    np.testing.assert_allclose(found.table, expected.table, rtol=1e-5)
    for name in ("pseudo_r2", "null_deviance", "lr_df", "lr_p_value", "aic"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name))


def test_odds_ratios_have_intervals():
    table = LogisticRegression(l2=0).fit(SPECTOR.exog, SPECTOR.endog).summary().table
    bounds = table[["odds_ratio_low", "odds_ratio_high"]]
    np.testing.assert_allclose(bounds, np.exp(table[["ci_low", "ci_high"]]))


@families.register("test_loglog")
@dataclass(frozen=True)
class NamedLogLog(LogLog):
    """The same link, with a name."""


@pytest.mark.parametrize("link", ["test_loglog", NamedLogLog()])
def test_a_link_of_one_s_own(link):
    fitted = LogisticRegression(l2=0, link=link).fit(SPECTOR.exog, SPECTOR.endog)
    family = sm.families.Binomial(sm.families.links.LogLog())
    peer = sm.GLM(SPECTOR.endog, sm.add_constant(SPECTOR.exog), family).fit(
        method="newton", tol=1e-13
    )
    expected = np.column_stack([peer.params, peer.bse])
    np.testing.assert_allclose(fitted.summary().table[["coef", "std_err"]], expected, rtol=1e-6)
    assert "odds_ratio" not in fitted.summary().table
    with pytest.raises(ValueError, match="asymmetric"):
        fitted.summary(reference_class=1)


def margins(peer, **options):
    return peer.get_margeff(**options).summary_frame().iloc[:, [0, 1, 3, 4, 5]]


@pytest.mark.parametrize(("link", "model"), [("logit", sm.Logit), ("probit", sm.Probit)])
@pytest.mark.parametrize("robust", [False, True])
def test_marginal_effects_match_statsmodels(link, model, robust):
    x, y = SPECTOR.exog, SPECTOR.endog
    peer = model(y, sm.add_constant(x)).fit(disp=0, cov_type="HC0" if robust else "nonrobust")
    fitted = LogisticRegression(l2=0, link=link).fit(x, y)
    effects = fitted.marginal_effects(x, robust=robust)
    assert (list(effects.index), list(effects)) == (list(x), EFFECT)
    np.testing.assert_allclose(effects, margins(peer, dummy=True), rtol=1e-6)


def test_multinomial_effects_match_statsmodels():
    x = ANES[["age", "selfLR"]]
    peer = sm.MNLogit(ANES.party, sm.add_constant(x)).fit(disp=0)
    effects = LogisticRegression(l2=0).fit(x, ANES.party).marginal_effects(x)
    assert list(effects.index) == list(itertools.product(range(3), x))
    np.testing.assert_allclose(effects, margins(peer), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize(
    "right",
    [
        "age + school",
        "age * school",
        "age + I(age**2) + C(school, Sum)",
        "np.log(age):school + school",
    ],
)
def test_effects_go_through_every_term(link, right):
    family = sm.families.Binomial(LINKS[link])
    peer = smf.glm(f"vote ~ {right}", ANES, family=family, offset=ANES.selfLR / 4 - 1)
    peer = peer.fit(method="newton", tol=1e-13)
    weights = 1 + ANES.TVnews

    def difference(high, low, step=1.0):
        def design(change):
            other = pd.concat([ANES.assign(**change), ANES], ignore_index=True)
            return smf.glm(f"vote ~ {right}", other).exog[: len(ANES)]

        def effect(params, above=design(high), below=design(low)):  # noqa: B008
            p, q = (family.link.inverse(x @ params + peer.model.offset) for x in (above, below))
            return np.average(p - q, weights=weights) / step

        params, steps = peer.params.to_numpy(), 1e-4 * peer.bse.to_numpy()
        gradient = [(effect(params + d) - effect(params - d)) / 2 for d in np.diag(steps)] / steps
        return effect(params), np.sqrt(gradient @ peer.cov_params().to_numpy() @ gradient)

    fitted = LogisticRegression(l2=0, link=link, formula=f"vote ~ {right}")
    fitted.fit(ANES, offset=peer.model.offset)
    effects = fitted.marginal_effects(ANES, weights, offset=peer.model.offset)
    assert len(effects) == 3
    expected = difference({"age": ANES.age + 0.005}, {"age": ANES.age - 0.005}, 0.01)
    np.testing.assert_allclose(effects.loc["age"][:2], expected, rtol=1e-5)
    for level in "bc":
        row = effects.filter(like=f"[T.{level}]", axis=0).iloc[0]
        np.testing.assert_allclose(
            row[:2], difference({"school": level}, {"school": "a"}), rtol=1e-5
        )


def test_a_spline_s_effect_is_that_of_the_same_polynomial():
    spline, cubic = (
        LogisticRegression(l2=0, formula=f"vote ~ {right}").fit(ANES).marginal_effects(ANES)
        for right in ("bs(age, df=3)", "age + I(age**2) + I(age**3)")
    )
    pd.testing.assert_frame_equal(spline, cubic, rtol=1e-5)


@pytest.mark.parametrize("right", ["age + C(age > 40)", "age + I(age > 40)"])
def test_a_step_has_no_derivative(right):
    with pytest.raises(ValueError, match="can't vary 'age'"):
        LogisticRegression(l2=0, formula=f"vote ~ {right}").fit(ANES).marginal_effects(ANES)


def test_errors_keep_their_precision_far_from_zero():
    x, y = SPECTOR.exog[["TUCE"]], SPECTOR.endog
    near, far = (LogisticRegression(l2=0).fit(x + shift, y) for shift in (0, 1e8))
    for method in ("marginal_effects", "predict_interval"):
        np.testing.assert_allclose(
            getattr(far, method)(x + 1e8), getattr(near, method)(x), rtol=1e-6
        )


def test_effects_and_intervals_need_standard_errors():
    for method in ("marginal_effects", "predict_interval"):
        with pytest.raises(ValueError, match="l2=0"):
            getattr(LogisticRegression().fit(SPECTOR.exog, SPECTOR.endog), method)(SPECTOR.exog)
    with pytest.raises(ValueError, match="two classes"):
        LogisticRegression(l2=0).fit(ANES[["age"]], ANES.party).predict_interval(ANES[["age"]])
