"""Estimators that each release pickled still load, predict and summarise as they did then."""

import io
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import tflogreg
from tflogreg import estimators, families
from tflogreg.estimators import migrations, state

STORED = Path(__file__).parents[1] / "stored"
EXPECTED = {
    path.parts[-3]: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(STORED.glob("*/estimators/expected.json"))
}
CASES = [(version, name) for version in EXPECTED for name in EXPECTED[version]["estimators"]]
IN_JOBLIB = [(path.parts[-3], path.stem) for path in sorted(STORED.glob("*/estimators/*.joblib"))]


def opened(version, name):
    return pickle.loads((STORED / version / "estimators" / f"{name}.pickle").read_bytes())


def load(version, name):
    """The estimator, some rows in the form that it takes, and what it gave for them."""
    estimator, stored = opened(version, name), EXPECTED[version]
    rows = pd.DataFrame(stored["rows"], columns=stored.get("columns"))
    if getattr(estimator, "formula", None) is None:
        names = getattr(estimator, "feature_names_in_", None)
        rows = rows.to_numpy() if names is None else rows[names]
    return estimator, rows, stored["estimators"][name]


@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_stored_estimator_predicts_and_summarises_as_it_did(version, name):
    estimator, rows, stored = load(version, name)
    check(estimator, rows, stored)
    check(pickle.loads(pickle.dumps(estimator)), rows, stored)


@pytest.mark.parametrize(("version", "name"), IN_JOBLIB)
def test_so_does_one_that_joblib_saved(version, name, tmp_path):
    _, rows, stored = load(version, name)
    estimator = joblib.load(STORED / version / "estimators" / f"{name}.joblib")
    check(estimator, rows, stored)
    joblib.dump(estimator, tmp_path / "again")
    check(joblib.load(tmp_path / "again", mmap_mode="r"), rows, stored)


def check(estimator, rows, stored):
    assert type(clone(estimator)).__name__ in repr(estimator)
    for method, expected in stored["outputs"].items():
        found = getattr(estimator, method)(rows)
        if method == "predict":
            assert found.tolist() == expected
        else:
            rtol = 1e-5 if found.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(found, expected, rtol=rtol)
    for expected in stored["summaries"]:
        summary = estimator.summary(**expected["arguments"])
        assert str(summary).startswith(expected["title"])
        assert [str(term) for term in summary.table.index] == expected["index"]
        for column, values in expected["table"].items():
            np.testing.assert_allclose(summary.table[column], values, rtol=1e-8)
        figures = {figure: getattr(summary, figure) for figure in expected["figures"]}
        assert figures == pytest.approx(expected["figures"], rel=1e-9)
        if "effects" in expected:
            effects = estimator.marginal_effects(rows, **expected["arguments"])
            np.testing.assert_allclose(effects, expected["effects"], rtol=1e-6)


def test_a_formula_of_0_2_keeps_the_terms_that_it_was_fitted_with():
    columns, fits = opened("0.2", "mended-formulas")
    table, (*kept, (with_median, _)) = pd.DataFrame(columns), fits
    for estimator, scores in pickle.loads(pickle.dumps(kept)):
        np.testing.assert_allclose(estimator.decision_function(table), scores)
    with pytest.raises(ValueError, match=r"didn't store\. Fit again"):
        with_median.predict(table)


def test_an_estimator_of_0_1_gives_what_its_sums_allow_and_refuses_the_rest():
    estimator, rows, _ = load("0.1", "logit-frame")
    interval = estimator.predict_interval(rows)
    np.testing.assert_allclose(interval["probability"], estimator.predict_proba(rows)[:, 1])
    assert list(estimator.marginal_effects(rows).index) == estimator.coef_names_ == list(rows)
    with pytest.raises(ValueError, match="Fit again"):
        estimator.summary(weights="sampling")
    with pytest.raises(ValueError, match="l2=0"):
        load("0.1", "default")[0].summary()


@pytest.mark.parametrize("version", EXPECTED)
def test_a_stored_summary_and_an_unfitted_estimator_open(version):
    summary = opened(version, "summary")
    printed = (STORED / version / "estimators" / "summary.txt").read_text(encoding="utf-8")
    assert summary.title in printed and summary.title in str(summary)
    assert f"{summary.aic:.3f}" in printed and f"{summary.lr_statistic:.3f}" in printed
    frame = pd.DataFrame({"dose": [0, 1, 2, 3]})
    unfitted = opened(version, "unfitted").set_params(formula="~ dose")
    assert unfitted.fit(frame, [0, 1, 0, 1]).coef_names_ == ["dose"]


@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_stored_estimator_keeps_its_penalty_for_later_fits(version, name):
    stored = opened(version, name)
    x = np.random.default_rng(0).normal(size=(40, 2)) / 100
    y = x[:, 0] + np.cos(np.arange(40)) / 100 > 0
    if isinstance(stored, estimators.LogisticRegressionCV):
        assert stored.path_["strength"].tolist() == stored.penalties_.tolist()
        again = clone(stored).set_params(formula=None, cv=2).fit(x, y)
        assert again.penalties_.tolist() == stored.penalties_.tolist()
        expected = estimators.LogisticRegression(again.l1_, again.l2_, standardize=False)
    elif getattr(stored, "l2", 0):
        again = clone(stored).set_params(formula=None, class_weight=None).fit(x, y)
        expected = clone(again).set_params(standardize=False)
    else:
        return
    np.testing.assert_allclose(again.coef_, expected.fit(x, y).coef_, rtol=1e-5)


def classes_named_by(pickled):
    named = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.append((module, name, found := super().find_class(module, name)))
            return found

    Recorder(io.BytesIO(pickled)).load()
    return named


@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_new_pickle_names_no_internal_class(version, name):
    check_names(pickle.dumps(opened(version, name)))


@pytest.mark.parametrize("firth", [False, True])
def test_a_new_fit_s_pickle_names_no_internal_class(firth):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(90), "g": list("abc") * 30, "y": [0, 1] * 45})
    formula = "y ~ bs(x, df=3) + C(g, contr.sum) + scale(np.cos(9 * x))"
    fitted = estimators.LogisticRegression(l2=0, formula=formula, firth=firth).fit(frame)
    check_names(pickle.dumps([fitted, fitted.summary()]), "pandas", "pyarrow")


def check_names(pickled, *libraries):
    public = [getattr(part, name) for part in (estimators, families) for name in part.__all__]
    for module, name, found in classes_named_by(pickled):
        if module.startswith("tflogreg"):
            assert found in [*public, tflogreg.Solution], (module, name)
        else:  # Pipelines, splitters and links are the user's own objects.
            allowed = ["builtins", "numpy", "sklearn", "tests", *libraries]
            assert module.split(".")[0] in allowed, (module, name)


def test_a_later_format_is_refused():
    estimator = estimators.LinearSVM()
    with pytest.raises(ValueError, match="Upgrade tflogreg"):
        estimator.__setstate__(estimator.__getstate__() | {"_format": state.FORMAT + 1})


def test_no_stand_in_hides_a_real_module():
    root = Path(tflogreg.__file__).parents[1]
    for module in migrations.OLD_MODULES:
        path = root.joinpath(*module.split("."))
        assert not path.with_suffix(".py").exists() and not (path / "__init__.py").exists()
