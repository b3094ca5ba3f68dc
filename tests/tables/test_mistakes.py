"""Tables that would give a wrong answer without a word, and levels that a fit didn't see."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from tests.tables.example import TABLE, W, X, fit
from tflogreg.estimators import (
    LinearDiscriminantAnalysis,
    LinearSVM,
    LogisticRegression,
    LogisticRegressionCV,
)

ESTIMATORS = [
    LogisticRegression(),
    LogisticRegressionCV([0.1, 0.01], cv=2),
    LinearSVM(),
    LinearDiscriminantAnalysis(0.1),
]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
FEATURES, ONES = TABLE[["x", "w"]].sort_values("w"), pd.Series(np.ones(400))


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset", "trials", "cluster", "groups"])
def test_fit_refuses_an_argument_that_is_out_of_line(name):
    estimator = ESTIMATORS[name == "groups"]
    arguments = {"y": TABLE.y[FEATURES.index]} | {name: TABLE.y if name == "y" else ONES}
    with pytest.raises(ValueError, match=f"index of `{name}` differs from that of `X`"):
        clone(estimator).fit(FEATURES, **arguments)


def test_so_do_the_other_methods():
    fitted = LogisticRegression(l2=0).fit(FEATURES, TABLE.y[FEATURES.index])
    np.testing.assert_allclose(fitted.coef_, fit("y ~ x + w").coef_)
    for method, name, value in [
        (fitted.score, "y", TABLE.y),
        (fitted.predict, "offset", ONES),
        (fitted.predict_interval, "offset", ONES),
        (fitted.marginal_effects, "sample_weight", ONES),
    ]:
        with pytest.raises(ValueError, match=f"index of `{name}`"):
            method(FEATURES, **{name: value})
    with pytest.raises(ValueError, match="index of `y`"):
        fitted.score(FEATURES.sort_index()[100:200], TABLE.y[300:])


def test_an_index_that_pandas_made_up_is_no_conflict():
    part = TABLE.sample(300, random_state=0)
    made_up = pd.DataFrame(part[["x", "w"]].to_numpy())
    found = LogisticRegression(l2=0).fit(made_up, part.y).coef_
    np.testing.assert_allclose(found, fit("y ~ x + w", part).coef_)


def test_an_arrow_dictionary_keeps_its_order_in_pandas():
    y = pa.DictionaryArray.from_arrays(TABLE.y.to_numpy(), ["well", "ill"])
    table = pa.table({"x": X, "y": y}).to_pandas(types_mapper=pd.ArrowDtype)
    expected = fit("y ~ x").summary().table
    for fitted in (fit("y ~ x", table), LogisticRegression(l2=0).fit(table[["x"]], table.y)):
        pd.testing.assert_frame_equal(fitted.summary().table, expected)


@every_estimator
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["Yes", *np.where(TABLE.y, "yes", "no")[1:]], "only in case.*'Yes' and 'yes'"),
        (np.round(50 + 10 * W), r"measurement.*`C\(y\)`"),
    ],
)
def test_an_outcome_that_holds_no_classes_is_refused(estimator, y, message):
    table = TABLE[["x"]].assign(y=y)
    for formula, arguments in [
        ("y ~ x", [table]),
        (None, [table, "y"]),
        (None, [table[["x"]], table.y]),
    ]:
        with pytest.raises(ValueError, match=message):
            clone(estimator).set_params(formula=formula).fit(*arguments)


def test_many_classes_can_be_declared_or_numbered():
    table = TABLE.assign(y=np.arange(400) % 25)
    assert len(LinearDiscriminantAnalysis(formula="C(y) ~ x").fit(table).classes_) == 25
    assert len(LinearDiscriminantAnalysis().fit(table, "y").classes_) == 25


@pytest.mark.parametrize("holder", [list, np.array, pd.Series])
def test_spellings_of_the_outcome_are_judged_however_it_is_held(holder):
    with pytest.raises(ValueError, match="'Yes' and 'yes'"):
        LogisticRegression().fit(TABLE[["x"]], holder(["Yes", "yes", "no", "no"] * (len(X) // 4)))
    letters = holder(np.resize(list("abcdefABCDEF"), len(X)).tolist())
    assert len(LogisticRegression().fit(TABLE[["x"]], letters).classes_) == 12


def test_score_refuses_another_spelling_of_a_class():
    words = TABLE.assign(y=np.where(TABLE.y, "yes", "no"))
    with pytest.raises(ValueError, match="'yes' and 'Yes'"):
        fit("y ~ x", words).score(words.replace({"y": {"yes": "Yes"}}))


@pytest.mark.parametrize("formula", [None, "y ~ ."])
@pytest.mark.parametrize("pattern", ["{} kg", "{}mg/dL", "USD {}", "{} °C", "{} kg/m2", "{}k"])
def test_numbers_with_a_unit_are_refused(formula, pattern):
    table = TABLE.assign(x=[pattern.format(round(70 + 5 * x)) for x in X])
    with pytest.raises(ValueError, match="'x' is text, but it holds numbers with a unit"):
        LogisticRegression(formula=formula).fit(table, "y")


@pytest.mark.parametrize(
    "levels",
    [
        ["5 mg", "10 mg", "placebo"],
        ["AA", "Aa", "aa"],
        [f"{i}th" for i in range(4, 16)],
        [f"{i}-{i + 4} years" for i in range(20, 80, 5)],
        [f"{row}{seat}" for row in range(1, 5) for seat in "ABCDEF"],
    ],
)
def test_levels_that_only_look_like_mistakes_are_kept(levels):
    fitted = LogisticRegression().fit(pd.DataFrame({"g": np.resize(levels, 400)}), TABLE.y)
    assert fitted.coef_.size == len(levels) - 1


def test_a_feature_with_two_spellings_of_a_word_is_refused():
    with pytest.raises(ValueError, match="'Male' and 'male'"):
        fit("y ~ g", TABLE.replace({"g": {"a": "Male", "b": "male"}}))


@every_estimator
@pytest.mark.parametrize("formula", [None, "y ~ x * C(g, contr.helmert)", "y ~ 0 + g + x:C(k)"])
def test_an_unseen_level_can_get_the_mean_coding(estimator, formula):
    if formula and "0 +" in formula and isinstance(estimator, LinearDiscriminantAnalysis):
        formula = formula.replace("0 +", "")
    table, weights = TABLE.assign(k=np.arange(400) % 50), 1 + (TABLE.g == "b") * 3
    estimator = clone(estimator).set_params(formula=formula, handle_unknown="average")
    fitted = pickle.loads(pickle.dumps(estimator.fit(table, "y", weights)))
    shares = weights.groupby(TABLE.g).sum() / weights.sum()
    mean = sum(share * fitted.decision_function(table.assign(g=g)) for g, share in shares.items())
    np.testing.assert_allclose(fitted.decision_function(table.assign(g="new")), mean, atol=1e-12)
    with pytest.raises(ValueError, match='handle_unknown="average"'):
        estimator.set_params(handle_unknown="error").fit(table, "y").predict(table.assign(g="new"))
    with pytest.raises(ValueError, match="handle_unknown"):
        estimator.set_params(handle_unknown="ignore").fit(table, "y")


@every_estimator
@pytest.mark.parametrize("formula", [None, "y ~ x + g", "y ~ x + C(g)"])
def test_a_penalised_fit_predicts_a_level_that_the_dtype_declares(estimator, formula):
    table = TABLE.assign(g=pd.Categorical(["d", *TABLE.g[1:]]))
    rows = table if formula else table.drop(columns="y")
    estimator = clone(estimator).set_params(formula=formula)
    assert np.isfinite(cross_val_score(estimator, rows, table.y, cv=2, error_score="raise")).all()
    enum = pl.from_pandas(rows[1:]).cast({"g": pl.Enum(list("abcd"))})
    fitted = estimator.fit(enum, table.y[1:])
    assert fitted.decision_function(rows[:1]) == fitted.decision_function(rows[:1].assign(g="a"))
    with pytest.raises(ValueError, match=r"didn't see.*'e'"):
        fitted.predict(rows.assign(g="e"))
    with pytest.raises(ValueError, match=r"didn't see.*'d'"):
        fit("y ~ x + g", table[1:]).predict(table)
