"""Estimators that each release pickled still load, predict and summarise as they did then."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

STORED = Path(__file__).parents[1] / "stored"
EXPECTED = {
    path.parts[-3]: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(STORED.glob("*/estimators/expected.json"))
}
CASES = [(version, name) for version in EXPECTED for name in EXPECTED[version]["estimators"]]


def load(version, name):
    """The estimator, some rows in the form that it takes, and what it gave for them."""
    estimator = pickle.loads((STORED / version / "estimators" / f"{name}.pickle").read_bytes())
    stored = EXPECTED[version]
    rows = pd.DataFrame(stored["rows"], columns=stored.get("columns"))
    if estimator.formula is None:
        names = getattr(estimator, "feature_names_in_", None)
        rows = rows.to_numpy() if names is None else rows[names]
    return estimator, rows, stored["estimators"][name]


@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_stored_estimator_predicts_and_summarises_as_it_did(version, name):
    estimator, rows, stored = load(version, name)
    estimator = pickle.loads(pickle.dumps(estimator))
    assert type(estimator).__name__ in repr(estimator)
    for method, expected in stored["outputs"].items():
        found = getattr(estimator, method)(rows)
        if method == "predict":
            assert found.tolist() == expected
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-9)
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


def test_an_estimator_of_0_1_gives_what_its_sums_allow_and_refuses_the_rest():
    estimator, rows, _ = load("0.1", "logit-frame")
    interval = estimator.predict_interval(rows)
    np.testing.assert_allclose(interval["probability"], estimator.predict_proba(rows)[:, 1])
    assert list(estimator.marginal_effects(rows).index) == estimator.coef_names_ == list(rows)
    with pytest.raises(ValueError, match="Fit again"):
        estimator.summary(weights="sampling")
    with pytest.raises(ValueError, match="l2=0"):
        load("0.1", "default")[0].summary()
