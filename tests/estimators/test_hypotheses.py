"""Term tests, contrasts, profiles and comparisons, against R. See `references/hypotheses.R`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, special, stats

from tflogreg.estimators import LogisticRegression, compare_fits

R = json.loads((Path(__file__).parent / "references" / "hypotheses.json").read_text("utf-8"))
PLAIN = "y ~ x * h + g"


def make_table():
    i = np.arange(1, 241)

    def u(k):
        return i**2 * np.sqrt(k) % 1

    d = pd.DataFrame({"x": 4 * u(2) - 2, "z": 50 + 20 * u(3), "o": u(5) - 0.5, "w": 1 + i % 3})
    d["g"] = np.array(list("abc"))[(3 * u(7)).astype(int)]
    d["h"] = np.array(list("uv"))[(2 * u(11)).astype(int)]
    score = 0.7 * d.x + 0.03 * (d.z - 60) + 0.8 * (d.g == "c") - 0.6 * d.x * (d.h == "v")
    y, n = 1 * (score + special.logit(u(13)) > 0), 2 + i % 5
    k = np.floor((n + 1) * special.expit(score + special.logit(u(17))))
    m = 1 * (score + special.logit(u(19)) > -0.5) + (score + special.logit(u(23)) > 1)
    d["m"], d["e"] = np.array(list("pqr"))[m], d.h.where(d.g != "a", "u")
    return d.assign(y=y, n=n, k=k, id=i % 40, twice=2 * d.x)


TABLE = make_table()
SHUFFLED = TABLE.sample(frac=1, random_state=0).reset_index(drop=True)
# Each case has a formula, and the options of the estimator, of `fit` and of `summary`.
CASES = {
    "interactions": ("y ~ g * h * x + z", {}, {}, {}),
    "spline": ("y ~ bs(x, df=4) * h + g", {}, {}, {}),
    "weighted": (PLAIN, {}, {"sample_weight": "w", "offset": "o"}, {}),
    "trials": ("k ~ x * h + g", {}, {"trials": "n"}, {}),
    "quasi": ("k ~ x * h + g", {}, {"trials": "n"}, {"dispersion": "pearson"}),
    "probit": (PLAIN, {"link": "probit"}, {}, {}),
    "cloglog": (PLAIN, {"link": "cloglog"}, {}, {}),
    "no_intercept": ("y ~ 0 + g + x * z", {}, {}, {}),
    "empty_cell": ("y ~ g * e + x", {}, {}, {}),
    "redundant": ("y ~ x + twice + g", {}, {}, {}),
    "robust": (PLAIN, {}, {}, {"robust": True}),
    "clustered": (PLAIN, {}, {"cluster": "id"}, {}),
    "multinomial": ("m ~ x * h + g", {}, {}, {}),
}


def fitted(formula, options=None, arguments=None, rows=TABLE):
    return LogisticRegression(l2=0, formula=formula, **options or {}).fit(rows, **arguments or {})


def cases_with(field):
    return [name for name in CASES if R[name].get(field)]


@pytest.mark.parametrize(
    ("name", "test"),
    # For other links than the logit, R's covariance is that of the expected information.
    [(name, "lr") for name in cases_with("lr")]
    + [(name, "wald") for name in cases_with("wald") if not CASES[name][1]],
)
def test_anova_matches_car(name, test):
    table = fitted(*CASES[name][:3]).anova(SHUFFLED, test=test, **CASES[name][3])
    expected = {term.replace(" = ", "="): row for term, row in R[name][test].items()}
    if (name, test) == ("redundant", "wald"):  # car has no row for a term without coefficients.
        expected["twice"] = [None, 0, None]
    assert sorted(table.index) == sorted(expected)
    assert list(table) == ["statistic", "df", "p_value"]
    np.testing.assert_allclose(table, np.array([expected[t] for t in table.index], float), 1e-6)


@pytest.mark.parametrize("name", [n for n in cases_with("profile") if n != "interactions"])
def test_profile_intervals_match_confint(name):
    fit = fitted(*CASES[name][:3])
    bounds = fit.profile_intervals(SHUFFLED, **CASES[name][3])
    assert bounds.index.equals(fit.summary().table.index)
    errors = (bounds - np.array(R[name]["profile"])).div(fit.summary().table["std_err"], axis=0)
    assert errors.abs().max(axis=None) < 1e-4  # R interpolates linearly in the end.


@pytest.mark.parametrize("confidence", [0.1, 0.95, 0.999999])
def test_the_deviance_at_each_bound_is_the_quantile(confidence):
    x, y = TABLE[["x", "z"]].to_numpy()[:30], TABLE.y.to_numpy()[:30]
    fit = LogisticRegression(l2=0).fit(x, y)
    bounds, x = fit.profile_intervals(x, y, confidence).to_numpy(), sm.add_constant(x)
    for (j, _), bound in np.ndenumerate(bounds):
        model = sm.GLM(y, np.delete(x, j, 1), sm.families.Binomial(), offset=bound * x[:, j])
        start = np.linalg.lstsq(model.exog, -model.offset)[0]
        gain = model.fit(start, tol=1e-12).deviance - fit.summary().deviance
        assert gain == pytest.approx(stats.chi2.ppf(confidence, 1), rel=1e-6)


def test_multinomial_profiles_against_another_reference_match_a_direct_maximisation():
    fit, x = fitted("m ~ x"), sm.add_constant(TABLE.x)
    model = sm.MNLogit(TABLE.m.map({"q": 0, "p": 1, "r": 2}), x)
    for j, bound in enumerate(fit.profile_intervals(TABLE, reference_class="q")["ci_high"]):
        found = optimize.minimize(lambda b: -model.loglike(np.insert(b, j, bound)), np.zeros(3))  # noqa: B023
        assert 2 * found.fun - fit.summary().deviance == pytest.approx(3.841459, abs=1e-5)


def test_a_coefficient_that_is_not_estimable_has_no_interval_and_no_contrast():
    fit = fitted("y ~ x + twice + g")
    bounds = fit.profile_intervals(TABLE)
    assert bounds.loc["twice"].isna().all()
    np.testing.assert_allclose(bounds.dropna(), fitted("y ~ x + g").profile_intervals(TABLE))
    with pytest.raises(ValueError, match=r"not estimable.*twice"):
        fit.contrast("x + twice")


def test_arrays_sparse_rows_and_frames_give_the_formula_s_tests():
    expected = fitted("y ~ x + z + g", arguments={"sample_weight": "w"}).anova(TABLE)
    frame = TABLE[["x", "z", "g", "y", "w"]]
    found = LogisticRegression(l2=0).fit(frame, "y", "w").anova(frame)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)
    x = fitted("y ~ x + z + g").encode(TABLE)
    for rows in (x, sparse.csr_array(x), x.astype(np.float32)):
        fit = LogisticRegression(l2=0).fit(rows, TABLE.y, TABLE.w)
        found = fit.anova(rows, TABLE.y, sample_weight=TABLE.w)
        np.testing.assert_allclose(found.loc[["x0", "x1"]], expected[:2], rtol=1e-4)
    with pytest.raises(ValueError, match="pass `sample_weight` again"):
        fit.anova(rows, TABLE.y)
    assert fitted("y ~ 1").anova(TABLE).empty
    assert fitted("y ~ 0 + x").anova(TABLE).loc["x", "statistic"] == pytest.approx(
        fitted("y ~ 0 + x").summary().lr_statistic
    )


def test_firth_s_tests_and_profiles_are_its_summary_s():
    rows = TABLE[:40].assign(y=lambda d: d.y | (d.g == "c"))
    fit = fitted("y ~ x + z + g", {"firth": True}, rows=rows)
    table = fit.summary().table
    np.testing.assert_allclose(fit.anova(rows)["p_value"][:2], table["p_value"][1:3], 1e-6)
    for options in ({}, {"confidence": 0.7, "reference_class": 1}):
        expected = fit.summary(**options).table[["ci_low", "ci_high"]]
        np.testing.assert_allclose(fit.profile_intervals(rows, **options), expected, 1e-5)
    wider = fit.profile_intervals(rows, confidence=0.99999)
    assert (wider["ci_high"] > fit.summary(confidence=0.9999).table["ci_high"]).all()


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        TABLE[:-1],
        TABLE.assign(y=1 - TABLE.y),
        TABLE.assign(y=TABLE.y.to_numpy()[::-1]),
        TABLE.assign(x=TABLE.x + 1e-4 * (TABLE.index == 7)),
        TABLE.assign(x=TABLE.groupby(["y", "w"]).x.transform(lambda x: np.roll(x, 1))),
        TABLE.assign(o=0.0),
        TABLE.assign(w=TABLE.w.to_numpy()[::-1]),
        TABLE.assign(g=TABLE.g.replace("c", "b")),
    ],
)
def test_rows_that_are_not_the_fit_s_are_refused(rows, is_old):
    fit = pickle.loads(pickle.dumps(fitted("y ~ x + g", {}, CASES["weighted"][2])))
    if is_old:
        del fit._fingerprint
    assert len(fit.anova(SHUFFLED)) == 2
    for method in (fit.anova, fit.profile_intervals):
        with pytest.raises(ValueError, match="not the rows that were fitted"):
            method(rows)


def test_likelihood_methods_refuse_sandwich_errors():
    clustered = fitted(PLAIN, arguments={"cluster": "id"})
    for call in (clustered.anova, clustered.profile_intervals, lambda _: compare_fits(clustered)):
        with pytest.raises(ValueError, match=r"independent.*`cluster`"):
            call(TABLE)
    with pytest.raises(ValueError, match=r'test="wald".*robust=True'):
        fitted(PLAIN).anova(TABLE, robust=True)
    with pytest.raises(ValueError, match=r"singular.*2 clusters"):
        fitted(PLAIN, arguments={"cluster": TABLE.id % 2}).anova(TABLE, test="wald")


def test_contrasts_match_multcomp():
    fit = fitted(PLAIN)
    table = fit.contrast(["g[T.c] - g[T.b]", "(g[T.b]+g[T.c])/2 - 2*x", "x + x:h[T.v] = 1"])
    np.testing.assert_allclose(table.loc[:, "coef":"ci_high"], R["contrast"], 1e-6)
    for other, options in [
        (fit, {"robust": True, "confidence": 0.8}),
        (fitted(*CASES["quasi"][:3]), CASES["quasi"][3]),
    ]:
        expected = other.summary(**options).table
        pd.testing.assert_frame_equal(other.contrast(list(expected.index), **options), expected)


def test_a_contrast_takes_any_name():
    names = ["a", "a - b", "b", "2", "x`y", "50% (of $)", "a=1", " é\n"]
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 8)), columns=names)
    fit = LogisticRegression(l2=0).fit(x, TABLE.y)
    coef = fit.summary().table["coef"]
    for name in names:
        for text in (f"3*{name} + intercept", f"3 * `{name}`+intercept", {name: 3, "intercept": 1}):
            assert fit.contrast(text)["coef"].item() == pytest.approx(3 * coef[name] + coef.iloc[0])
    assert fit.contrast("`a` - `b`")["coef"].item() == pytest.approx(coef["a"] - coef["b"])
    for wrong in ("a * b", "a + c", "a + 1", "a - a", "a +", "a / 0", "a ** 2", "", 3, []):
        with pytest.raises(ValueError, match="A contrast"):
            fit.contrast(wrong)


def test_multinomial_contrasts_within_and_between_classes():
    fit = fitted("m ~ x + g")
    between = fit.summary(reference_class="q").table.loc[("r", "x")]
    np.testing.assert_allclose(fit.contrast("r:x - q:x").iloc[0], between)
    each = fit.summary().table.xs("x", level="feature")
    np.testing.assert_allclose(fit.contrast("x"), each)


def test_compare_fits_matches_r():
    fits = [fitted(formula) for formula in ("y ~ x", PLAIN, CASES["spline"][0])]
    np.testing.assert_allclose(compare_fits(*fits), np.array(R["comparison"], float), 1e-6)
    reordered = compare_fits(fits[1], fitted("y ~ x", rows=SHUFFLED))
    np.testing.assert_allclose(reordered.loc[1, "statistic":], R["comparison"][1][3:], 1e-6)


def test_compare_fits_tests_only_nested_fits():
    def df(small, large):
        return compare_fits(small, large).loc[1, "df"]

    def of_arrays(*names):
        return LogisticRegression(l2=0).fit(TABLE[list(names)].to_numpy(), TABLE.y)

    large = fitted("y ~ x + z + o")
    assert df(fitted("y ~ I(x + z)"), large) == df(of_arrays("z"), of_arrays("x", "z", "o")) == 2
    assert df(fitted("y ~ x", arguments={"offset": "o"}), large) == 2
    for small in (
        fitted("y ~ g"),
        of_arrays("w"),
        fitted("y ~ x", {"link": "probit"}),
        fitted("y ~ x", arguments={"offset": "w"}),
    ):
        assert np.isnan(df(small, large))
    assert np.isnan(df(fitted("y ~ x"), fitted("y ~ 0 + x + z + o")))


def test_compare_fits_refuses_other_rows():
    first, second = np.flatnonzero(TABLE.y)[:2]
    gaps = TABLE.assign(x=TABLE.x.drop(first), z=TABLE.z.drop(second))
    for pair in [
        (fitted("y ~ g", rows=gaps), fitted("y ~ g + x", rows=gaps)),
        (fitted("y ~ x", rows=gaps), fitted("y ~ z", rows=gaps)),
        (fitted("y ~ x"), fitted("y ~ x + z", rows=TABLE.assign(x=TABLE.o))),
        (fitted("y ~ x"), fitted("y ~ x + z", arguments={"sample_weight": "w"})),
    ]:
        with pytest.raises(ValueError, match="same rows"):
            compare_fits(*pair)
