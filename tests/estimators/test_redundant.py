"""An unpenalised fit drops redundant columns as R does. `references/summaries.R` stored R's."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

from tflogreg import families, solvers
from tflogreg.estimators import LogisticRegression

R = json.loads((Path(__file__).parent / "references" / "summaries.json").read_text("utf-8"))
TABLE, EMPTY = pd.DataFrame(R["table"]), R["empty_cell"]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 3))
Y = X[:, 0] + RANDOM.logistic(size=3000) > 0


def fit(formula, table=TABLE, **arguments):
    return LogisticRegression(l2=0, formula=formula).fit(table, **arguments)


def test_an_empty_cell_gives_r_s_summary():
    fitted = pickle.loads(pickle.dumps(fit("y ~ x + g * h")))
    summary = fitted.summary()
    assert summary.not_estimable == ["g[T.c]:h[T.v]"] and "not estimable" in str(summary)
    assert summary.covariance.iloc[-1].isna().all() and fitted.coef_[0, -1] == 0
    found = {
        **summary.table[["coef", "std_err"]],
        "robust": fitted.summary(robust=True).table["std_err"],
        "clustered": fit("y ~ x + g * h", cluster="site").summary().table["std_err"],
        "score": fitted.decision_function(TABLE),
        **{name: getattr(summary, name) for name in ("aic", "bic", "residual_df", "lr_df")},
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, np.array(EMPTY[name], float), 1e-6, err_msg=name)
    high = np.add(EMPTY["score"], special.ndtri(0.975) * np.array(EMPTY["score_std_err"]))
    np.testing.assert_allclose(fitted.predict_interval(TABLE)["ci_high"], special.expit(high), 1e-6)


def test_what_rests_on_an_empty_cell_is_not_estimable():
    fitted = fit("y ~ x + g * h")
    cell = fitted.predict_interval(pd.DataFrame({"x": 0, "g": "a", "h": ["u", "v"]}))
    assert cell.isna().to_numpy().tolist() == [[False] * 3, [False, True, True]]
    assert fitted.marginal_effects(TABLE)["effect"].isna().tolist() == [False, True, True, True]
    assert fitted.marginal_effects(TABLE[TABLE.g != "a"]).loc["h[T.v]"].notna().all()


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize(
    ("options", "y"),
    [({}, Y), ({}, Y + 1 * (X[:, 2] > RANDOM.normal(size=3000))), ({"link": "probit"}, Y)],
)
def test_the_fit_is_that_of_the_earlier_columns(kind, options, y):
    a, b, c = X.T
    whole = kind(np.column_stack([a, 0 * a, b, 30 * a - 7 * b + 3, 0 * a + 0.1, c]))
    ours, plain = (LogisticRegression(l2=0, **options).fit(x, y) for x in (whole, kind(X)))
    assert not ours.coef_[:, [1, 3, 4]].any()
    np.testing.assert_allclose(ours.predict_proba(whole), plain.predict_proba(kind(X)), 1e-4)
    last = {"robust": True, "reference_class": None if options else 1}
    np.testing.assert_allclose(ours.summary(**last).table.dropna(), plain.summary(**last).table)
    assert ours.summary().aic == pytest.approx(plain.summary().aic)
    effects = ours.marginal_effects(whole).dropna()
    np.testing.assert_allclose(effects, plain.marginal_effects(kind(X)), 1e-6)
    if len(ours.classes_) == 2:
        np.testing.assert_allclose(ours.predict_interval(whole), plain.predict_interval(kind(X)))


def test_firth_s_fit_drops_them_too():
    x, y = X[:40, :1], Y[:40]
    ours, plain = (
        LogisticRegression(l2=0, firth=True).fit(own, y).summary() for own in (x * [1, 2], x)
    )
    pd.testing.assert_frame_equal(ours.table.dropna(), plain.table)


def test_the_keras_model_takes_every_column():
    fitted = fit("y ~ x + g * h")
    scores = np.asarray(fitted.to_keras()(fitted.encode(TABLE)))
    np.testing.assert_allclose(scores[:, 0], EMPTY["score"], 1e-6)


def test_the_later_column_goes_without_an_intercept_too():
    x = np.column_stack([X[:, 1] > 0, X[:, 1] <= 0, np.ones(3000)])
    summary = LogisticRegression(l2=0, fit_intercept=False).fit(x, Y).summary()
    assert (summary.not_estimable, summary.lr_df) == (["x2"], 1)


def test_rows_without_weight_make_no_column_estimable():
    x = np.column_stack([X[:, 0], X[:, 1] > 1])
    assert LogisticRegression(l2=0).fit(x, Y, 1 - x[:, 1]).summary().not_estimable == ["x1"]


@pytest.mark.filterwarnings("ignore::tflogreg.solvers.ConvergenceWarning")
@pytest.mark.parametrize("case", ["close", "outlier", "far", "tiny"])
def test_a_column_that_only_looks_redundant_is_kept(case):
    a, b = X[:200, 1], X[:200, 0]
    columns = {
        "close": [a, a + 1e-8 * b],
        "outlier": [np.append(1e14, a[1:]), np.append(1e14, b[1:])],
        "far": [a, 1e9 + b],
        "tiny": [a, 1e-170 * b],
    }
    assert LogisticRegression(l2=0).fit(np.column_stack(columns[case]), Y[:200]).coef_.all()


@pytest.mark.parametrize("classes", [2, 3])
def test_separation_is_blamed_on_the_column_that_separates(classes):
    y = Y[:300] * (1 + (classes == 3) * (X[:300, 1] > 0))
    table = pd.DataFrame({"y": y, "x": X[:300, 2], "d": 2 * X[:300, 2]})
    table["s"] = 1 * ((y == 1) & (np.arange(300) < 15))
    with pytest.warns(solvers.ConvergenceWarning, match="by feature 's', so"):
        fit("y ~ x + d + s", table)
    x = table[["x", "d", "s"]].to_numpy()
    with pytest.warns(solvers.ConvergenceWarning, match="by feature 2, so"):
        LogisticRegression(l2=0).fit(x, y)
    design, family = solvers.Design.from_arrays(x, y), families.logistic_family(classes)
    assert "by feature 2, so" in solvers.fit(design, family, solvers.Penalty()).solution.message


def test_a_column_named_intercept_keeps_its_name():
    table = TABLE.rename(columns={"x": "intercept"})
    assert list(fit("y ~ intercept", table).summary().table.index) == ["(intercept)", "intercept"]
    assert list(fit("y ~ 0 + intercept", table).summary().table.index) == ["intercept"]
    assert fit("g ~ intercept", table).summary().covariance.index.is_unique
