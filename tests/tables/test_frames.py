"""Data frames as analysts have them, without a formula."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import get_scorer, roc_auc_score

from tflogreg import models
from tflogreg.estimators import (
    LinearDiscriminantAnalysis,
    LinearSVM,
    LogisticRegression,
    LogisticRegressionCV,
)

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "dose": RANDOM.normal(size=200),
    "site": RANDOM.choice(["north", "east", "south"], 200).tolist(),
    "smoker": RANDOM.random(200) < 0.4,
}
FRAME = pd.DataFrame(COLUMNS)
Y = (FRAME.dose + (FRAME.site == "south") + RANDOM.logistic(size=200) > 0).to_numpy()
DUMMIES = np.column_stack([FRAME.dose, FRAME.site == "north", FRAME.site == "south", FRAME.smoker])
NAMES = ["dose", "site[T.north]", "site[T.south]", "smoker"]
CLOGLOG = sm.families.Binomial(sm.families.links.CLogLog())
TABLES = {
    "pandas": FRAME,
    "nullable": FRAME.convert_dtypes(),
    "arrow-backed": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "objects": FRAME.astype(object),
    "polars": pl.DataFrame(COLUMNS),
    "polars-categorical": pl.DataFrame(COLUMNS).cast({"site": pl.Categorical}),
    "arrow": pa.table(COLUMNS),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        LogisticRegressionCV(2, cv=2),
        LinearSVM(),
        LinearDiscriminantAnalysis(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_estimator_codes_every_kind_of_table(estimator, table):
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(TABLES[table], Y)))
    by_hand = clone(estimator).fit(DUMMIES, Y)
    assert fitted.coef_names_ == NAMES
    assert list(fitted.feature_names_in_) == list(COLUMNS)
    np.testing.assert_allclose(fitted.coef_, by_hand.coef_, atol=1e-9)
    # One row has one level, and its library need not be the fit's.
    for rows in (FRAME[5:6], TABLES["polars"][5:6], TABLES["arrow"][5:6]):
        assert fitted.decision_function(rows) == pytest.approx(
            by_hand.decision_function(DUMMIES[5:6])
        )


@pytest.mark.parametrize("kind", [pa.table, pl.DataFrame])
def test_a_table_of_numbers_is_summarised_by_its_names(kind):
    table = kind({"dose": COLUMNS["dose"], "age": np.arange(200)})
    assert list(LogisticRegression(l2=0).fit(table, Y).summary().table.index)[1:] == ["dose", "age"]


def test_a_category_of_numbers_gets_a_coefficient_for_each_level():
    frame = pd.DataFrame({"rank": pd.Categorical(np.repeat([1, 2, 3], 8), [0, 1, 2, 3, 4])})
    y = np.concatenate([np.arange(8) < count for count in (2, 7, 3)])
    coef = LogisticRegression(l2=0).fit(frame, y).summary().table["coef"]
    assert list(coef.index) == ["intercept", "rank[T.2]", "rank[T.3]"]
    np.testing.assert_allclose(coef, [-1.0986123, 3.0445224, 0.5877867], atol=1e-7)


def test_the_first_level_is_the_category_s_own():
    order = ["south", "north", "east"]
    frame = FRAME[["site"]].astype(pd.CategoricalDtype(order))
    enum = pl.DataFrame({"site": pl.Series(COLUMNS["site"], dtype=pl.Enum(order))})
    for table in (frame, enum, pa.Table.from_pandas(frame)):
        fitted = LogisticRegression().fit(table, Y)
        assert fitted.coef_names_ == ["site[T.north]", "site[T.east]"]
        np.testing.assert_allclose(
            fitted.predict_proba(FRAME[["site"]]), fitted.predict_proba(table)
        )


def test_many_levels_stay_sparse():
    frame = pd.DataFrame({"x": np.tile(COLUMNS["dose"], 5), "g": np.arange(1000) // 20})
    frame, y = frame.astype({"g": "category"}), np.tile(Y, 5)
    fitted = LogisticRegression(l2=0).fit(frame, y)
    assert sparse.issparse(fitted.encode(frame))
    peer = sm.Logit(y, sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float)))
    np.testing.assert_allclose(fitted.summary().table["std_err"], peer.fit(disp=0).bse, rtol=1e-6)


def test_a_level_in_rows_of_weight_zero_is_absent():
    weights = FRAME.site != "east"
    weighted = LogisticRegression(l2=0).fit(FRAME, Y, weights).summary().table
    expected = LogisticRegression(l2=0).fit(FRAME[weights], Y[weights]).summary().table
    pd.testing.assert_frame_equal(weighted, expected)


def test_decimals_are_numbers():
    frame = pd.DataFrame({"dose": [decimal.Decimal(f"{x:.12f}") for x in COLUMNS["dose"]]})
    expected = LogisticRegression().fit(FRAME[["dose"]], Y).coef_
    for table in (frame, pa.Table.from_pandas(frame), pl.DataFrame({"dose": list(frame.dose)})):
        np.testing.assert_allclose(LogisticRegression().fit(table, Y).coef_, expected)


def with_cell(values, cell):
    return [*values[:7], cell, *values[8:]]


NUMBERS = [f"{x:.2f}" for x in COLUMNS["dose"]]
DAYS = [datetime.date(2020, 1, 1) + datetime.timedelta(i % 9) for i in range(200)]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (DAYS, "dates.*days since"),
        ([datetime.datetime(2020, 1, 1, i % 24) for i in range(200)], "dates"),
        ([str(day) for day in DAYS], "dates.*2020-01-01"),
        (with_cell(NUMBERS, "n/a?"), r"most of it is numbers.*to_numeric.*'n/a\?'"),
        ([text.replace(".", ",") for text in NUMBERS], "numbers.*`decimal`"),
        (NUMBERS, "all of it is numbers"),
        ([f"patient {i}" for i in range(200)], "a level for each row.*Drop"),
        (with_cell(COLUMNS["site"], "east "), "differ only in spaces.*'east '"),
        (with_cell(COLUMNS["site"], None), "missing.*row 7"),
        (with_cell(COLUMNS["site"], ""), "missing.*row 7"),
        (with_cell(COLUMNS["smoker"].tolist(), None), "missing.*row 7"),
        (with_cell(COLUMNS["dose"].tolist(), None), "missing.*row 7"),
        ([[1, 2]] * 200, "numbers, text or a category"),
    ],
)
def test_a_column_that_cannot_be_coded_is_named(kind, values, message):
    with pytest.raises(ValueError, match=f"'odd'.*{message}"):
        LogisticRegression().fit(kind({**COLUMNS, "odd": values}), Y)


def test_pandas_own_missing_value_and_a_spreadsheet_s_note_are_named():
    for odd, message in [
        (pd.array(with_cell([1] * 200, pd.NA), "Int64"), "missing"),
        (with_cell(COLUMNS["dose"].tolist(), "lost"), "'lost'"),
    ]:
        with pytest.raises(ValueError, match=f"'odd'.*{message}"):
            LogisticRegression().fit(FRAME.assign(odd=odd), Y)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (FRAME.assign(site="west"), "'site' has a level that the fit didn't see.*'west'"),
        (FRAME.assign(site=1), "'site' has a level"),
        (FRAME.assign(dose="high"), "'dose' must hold numbers"),
        (FRAME.assign(dose=np.inf), "inf in row 0, feature 'dose'"),
        (FRAME.assign(site=None), "'site' has missing"),
        (FRAME[["site", "dose", "smoker"]], "same order"),
        (FRAME[["dose", "smoker"]], "missing:\n- site"),
        (DUMMIES, "must be a data frame"),
    ],
)
def test_rows_that_differ_from_the_fit_s_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(FRAME, Y).predict(rows)


def test_named_columns_are_not_features():
    weights = 1 + np.arange(200) % 3
    frame = FRAME.assign(ill=Y, count=weights)
    fitted = LogisticRegression().fit(frame, "ill", "count")
    expected = LogisticRegression().fit(FRAME, Y, weights)
    for rows in (frame, FRAME):
        np.testing.assert_array_equal(fitted.predict_proba(rows), expected.predict_proba(FRAME))
    assert fitted.score(frame) == expected.score(FRAME, Y)
    with pytest.raises(ValueError, match=r"no column 'Count'.*Did you mean 'count'"):
        fitted.fit(frame, "ill", "Count")


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize(
    "kind",
    [
        pd.Categorical,
        lambda *both: pa.array(pd.Categorical(*both)),
        lambda values, levels: pl.Series(values, dtype=pl.Enum(levels)),
    ],
)
def test_an_outcome_s_first_level_is_the_reference(link, kind):
    words, offset = np.where(Y, "case", "control"), np.linspace(-0.5, 0.5, 200)
    fitted = LogisticRegression(l2=0, link=link)
    fitted.fit(FRAME, kind(words, ["control", "case"]), offset=offset)
    plain = LogisticRegression(l2=0, link=link).fit(FRAME, Y, offset=offset)
    assert "of 'case' against 'control'" in str(fitted.summary())
    pd.testing.assert_frame_equal(fitted.summary().table, plain.summary().table)
    for method in ("marginal_effects", "predict_interval"):
        found, expected = (getattr(fit, method)(FRAME, offset=offset) for fit in (fitted, plain))
        pd.testing.assert_frame_equal(found, expected)
    assert fitted.classes_.tolist() == ["case", "control"]
    probabilities = fitted.predict_proba(FRAME, offset=offset)
    np.testing.assert_allclose(probabilities[:, ::-1], plain.predict_proba(FRAME, offset=offset))
    is_control = fitted.decision_function(FRAME, offset=offset) > 0
    np.testing.assert_array_equal(is_control, probabilities[:, 1] > 0.5)
    np.testing.assert_array_equal(is_control, fitted.predict(FRAME, offset=offset) == "control")


def test_scorers_and_keras_agree_with_a_reordered_outcome():
    y = pd.Series(pd.Categorical(np.where(Y, "case", "control"), ["control", "case"]))
    fitted = LogisticRegression(l2=0, link="cloglog").fit(FRAME, y)
    peer = sm.GLM(1.0 * Y, sm.add_constant(DUMMIES), CLOGLOG).fit(tol=1e-12).predict()
    assert get_scorer("roc_auc")(fitted, FRAME, y) == pytest.approx(roc_auc_score(Y, peer))
    found = models.predict_proba(fitted.to_keras(), fitted.encode(FRAME))
    np.testing.assert_allclose(found[:, 0], peer, atol=1e-6)


def test_a_multinomial_outcome_keeps_its_order():
    y = pd.Categorical(FRAME.site, ["south", "east", "north"])
    table = LogisticRegression(l2=0).fit(FRAME[["dose"]], y).summary().table
    peer = sm.MNLogit(y.codes, sm.add_constant(FRAME.dose)).fit(disp=0)
    assert list(table.index.unique("class")) == ["east", "north"]
    np.testing.assert_allclose(table["coef"], peer.params.T.to_numpy().ravel(), rtol=1e-6)
    np.testing.assert_allclose(table["std_err"], peer.bse.T.to_numpy().ravel(), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8"])
def test_a_missing_feature_is_located_in_any_dtype(dtype):
    x = DUMMIES.astype(dtype)
    x[7, 2] = np.nan
    with pytest.raises(ValueError, match="nan in row 7, feature 2"):
        LogisticRegression().fit(DUMMIES, Y).predict(x)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_outcome_whose_levels_differ_only_in_spaces_is_refused(kind):
    answers = ["yes ", *np.where(Y, "yes", "no").tolist()[1:]]
    table, doses = kind(COLUMNS | {"y": answers}), kind({"dose": COLUMNS["dose"]})
    for estimator, arguments in [
        (LogisticRegression(), (table, "y")),
        (LogisticRegression(formula="y ~ dose"), (table,)),
        (LinearDiscriminantAnalysis(), (doses, table["y"])),
        (LogisticRegression(), (doses, np.array(answers))),
    ]:
        with pytest.raises(ValueError, match=r"'y' has levels that differ only in spaces.*'yes '"):
            estimator.fit(*arguments)
    assert len(LogisticRegression().fit(doses, pd.Categorical(answers)).classes_) == 3
