import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tflogreg.estimators import LogisticRegression

SPECTOR = sm.datasets.spector.load_pandas()
ANES = sm.datasets.anes96.load_pandas()
FAIR = sm.datasets.fair.load_pandas()
BINARY = {"spector": (SPECTOR.exog, SPECTOR.endog), "fair": (FAIR.exog, 1.0 * (FAIR.endog > 0))}
CLOGLOG = sm.families.Binomial(sm.families.links.CLogLog())
PEERS = {"logit": sm.Logit, "probit": sm.Probit, "cloglog": lambda y, x: sm.GLM(y, x, CLOGLOG)}


def peer_fit(peer, x, y, **options):
    return peer(y, sm.add_constant(x)).fit(method="newton", tol=1e-13, disp=False, **options)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("data", BINARY)
@pytest.mark.parametrize("link", PEERS)
def test_binary_matches_statsmodels(link, data, robust):
    x, y = BINARY[data]
    peer = peer_fit(PEERS[link], x, y, cov_type="HC0" if robust else "nonrobust")
    summary = LogisticRegression(l2=0, link=link).fit(x, y).summary(robust=robust, confidence=0.9)
    table = summary.table
    assert list(table.index) == ["intercept", *x]
    expected = np.column_stack([peer.params, peer.bse, peer.tvalues])
    np.testing.assert_allclose(table[["coef", "std_err", "z"]], expected, rtol=1e-6)
    np.testing.assert_allclose(table["p_value"], peer.pvalues, atol=1e-7)
    np.testing.assert_allclose(table[["ci_low", "ci_high"]], peer.conf_int(0.1), atol=1e-6)
    assert ("odds_ratio" in table) == (link == "logit")
    assert (summary.log_likelihood, summary.aic) == pytest.approx((peer.llf, peer.aic), rel=1e-9)


@pytest.mark.parametrize("reference", [0, 3])
def test_multinomial_matches_statsmodels(reference):
    x, y = ANES.exog, ANES.endog.astype(int)
    peer = peer_fit(sm.MNLogit, x, y.replace(reference, -1))
    summary = LogisticRegression(l2=0).fit(x, y).summary(reference_class=reference)
    table = summary.table
    assert list(table.index) == [
        (k, f) for k in range(7) if k != reference for f in ["intercept", *x]
    ]
    np.testing.assert_allclose(table["coef"], peer.params.T.stack(), rtol=1e-6)
    np.testing.assert_allclose(table["std_err"], peer.bse.T.stack(), rtol=1e-6)
    np.testing.assert_allclose(table["odds_ratio"], np.exp(table["coef"]))
    names = ["bic", "pseudo_r2", "lr_statistic", "lr_df", "deviance", "null_deviance"]
    expected = [peer.bic, peer.prsquared, peer.llr, peer.df_model, -2 * peer.llf, -2 * peer.llnull]
    np.testing.assert_allclose([getattr(summary, name) for name in names], expected, rtol=1e-6)
    assert summary.lr_p_value == pytest.approx(peer.llr_pvalue, rel=1e-3, abs=0)


def test_without_an_intercept_the_null_model_has_scores_of_zero():
    x, y = BINARY["spector"]
    summary = LogisticRegression(l2=0, fit_intercept=False).fit(x, y).summary()
    np.testing.assert_allclose(summary.table["std_err"], sm.Logit(y, x).fit(disp=0).bse, rtol=1e-6)
    assert summary.null_log_likelihood == pytest.approx(len(y) * np.log(0.5))


@pytest.mark.parametrize("robust", [False, True])
def test_weights_are_frequencies(robust):
    x, y = BINARY["spector"]
    weights = np.arange(len(y)) % 4
    rows = x.index.repeat(weights)
    weighted = LogisticRegression(l2=0).fit(x, y, weights).summary(robust=robust)
    copied = LogisticRegression(l2=0).fit(x.loc[rows], y[rows]).summary(robust=robust)
    pd.testing.assert_frame_equal(weighted.table, copied.table, rtol=1e-6)
    assert (weighted.bic, weighted.pseudo_r2) == pytest.approx((copied.bic, copied.pseudo_r2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": 1e-4}, "l2=0"),
        ({"l1": 1e-4}, "l1=0"),
        ({"max_iter": 1}, "max_iter"),
        ({"tol": 0.1}, "tol"),
        ({"multiclass": "ovr"}, "multinomial"),
        ({"class_weight": "balanced"}, "class_weight"),
    ],
)
def test_meaningless_summaries_are_refused(options, message):
    fitted = LogisticRegression(**{"l2": 0, **options}).fit(ANES.exog, ANES.endog)
    with pytest.raises(ValueError, match=message):
        fitted.summary()


def test_names_stay_text():
    x = SPECTOR.exog.set_axis(["<script>alert(1)</script>", "\x1b[2J", "größe"], axis=1)
    y = np.where(SPECTOR.endog, "<b>", "plain")
    summary = LogisticRegression(l2=0).fit(x, y).summary()
    page, text = summary._repr_html_(), str(summary)
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert "größe" in text
    assert "\x1b" not in text


def test_the_training_data_is_not_kept():
    x, y = BINARY["fair"]
    few, all_ = (len(pickle.dumps(LogisticRegression(l2=0).fit(x[::n], y[::n]))) for n in (10, 1))
    assert all_ == pytest.approx(few, abs=16)  # Only counts and messages may have more digits.


@pytest.mark.parametrize(
    ("classes", "clusters", "expected"),
    [
        (2, 2, ["not valid"]),
        (2, 3, ["not valid"]),
        (2, 4, ["Caution"]),
        (3, 6, ["not valid"]),
        (3, 29, ["Caution"]),
        (2, 30, []),
    ],
)
def test_too_few_clusters_are_pointed_out(classes, clusters, expected):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(300, 2)), random.integers(0, classes, 300)
    groups = np.arange(300) % clusters
    summary = LogisticRegression(l2=0).fit(x, y, cluster=groups).summary()
    for text in (str(summary), summary._repr_html_()):
        assert [words for words in ("not valid", "Caution") if words in text] == expected
    peer = peer_fit(sm.MNLogit, x, y, cov_type="cluster", cov_kwds={"groups": groups})
    np.testing.assert_allclose(summary.table["std_err"], peer.bse.T.ravel(), rtol=1e-6)
