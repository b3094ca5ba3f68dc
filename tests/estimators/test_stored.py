"""Estimators that each release pickled still load, predict and summarise as they did then."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FOLDER = Path(__file__).parents[1] / "stored" / "0.1" / "estimators"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["estimators"])
def test_an_estimator_of_0_1_predicts_as_it_did(name):
    estimator, rows = load(name), np.array(EXPECTED["rows"])
    if hasattr(estimator, "feature_names_in_"):
        rows = pd.DataFrame(rows, columns=EXPECTED["columns"])
    for method, expected in EXPECTED["estimators"][name]["outputs"].items():
        found = getattr(estimator, method)(rows)
        if method == "predict":
            assert found.tolist() == expected
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert type(estimator).__name__ in repr(pickle.loads(pickle.dumps(estimator)))


@pytest.mark.parametrize(
    "name", [name for name, stored in EXPECTED["estimators"].items() if stored["summaries"]]
)
def test_an_estimator_of_0_1_summarises_as_it_did(name):
    for expected in EXPECTED["estimators"][name]["summaries"]:
        summary = load(name).summary(**expected["arguments"])
        assert str(summary).startswith(expected["title"])
        assert [str(term) for term in summary.table.index] == expected["index"]
        for column, values in expected["table"].items():
            np.testing.assert_allclose(summary.table[column], values, rtol=1e-8)
        figures = {figure: getattr(summary, figure) for figure in expected["figures"]}
        assert figures == pytest.approx(expected["figures"], rel=1e-9)


def test_a_penalised_estimator_of_0_1_still_says_why_it_has_no_summary():
    with pytest.raises(ValueError, match="l2=0"):
        load("default").summary()
