import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

from tflogreg.estimators import (
    LinearDiscriminantAnalysis,
    LinearSVM,
    LogisticRegression,
    LogisticRegressionCV,
)

FAIR = sm.datasets.fair.load_pandas().data[::4].reset_index(drop=True)
FAIR = FAIR.assign(
    y=1 * (FAIR.affairs > 0),
    faith=FAIR.religious.map({1: "none", 2: "mild", 3: "fair", 4: "strong"}),
    parent=FAIR.children > 0,
)


def fit(formula, frame=FAIR, **arguments):
    return LogisticRegression(l2=0, formula=formula).fit(frame, **arguments)


@pytest.mark.parametrize(
    "right",
    [
        "age + C(occupation) + faith",
        "age * faith + parent",
        "np.log(age) + I(educ**2) + educ",
        "bs(age, df=4) + center(educ)",
        "0 + faith + age",
        "C(faith, Treatment('none')) + C(age > 30)",
        "C(faith, Sum) + age:educ",
        "1",
    ],
)
def test_matches_statsmodels(right):
    peer = smf.logit(f"y ~ {right}", FAIR).fit(disp=0, tol=1e-12)
    fitted = pickle.loads(pickle.dumps(fit(f"y ~ {right}")))
    summary = fitted.summary()
    # The two order their terms differently.
    np.testing.assert_allclose(np.sort(summary.table["coef"]), np.sort(peer.params), rtol=1e-6)
    np.testing.assert_allclose(np.sort(summary.table["std_err"]), np.sort(peer.bse), rtol=1e-6)
    assert (summary.aic, summary.lr_df) == pytest.approx((peer.aic, peer.df_model))
    assert summary.null_log_likelihood == pytest.approx(peer.llnull)
    few = FAIR[:2].drop(columns="y").iloc[:, ::-1]
    np.testing.assert_allclose(fitted.predict_proba(few)[:, 1], peer.predict()[:2], rtol=1e-7)
    assert "AIC" in str(summary)


def test_terms_are_named_as_formulas_name_them():
    table = (
        fit("y ~ age + C(rank) + faith", FAIR.assign(rank=np.arange(len(FAIR)) % 2)).summary().table
    )
    levels = ["faith[T.mild]", "faith[T.none]", "faith[T.strong]"]
    assert list(table.index) == ["intercept", "age", "C(rank)[T.1]", *levels]


@pytest.mark.parametrize("kind", [lambda f: pl.DataFrame(f.to_dict("list")), pa.Table.from_pandas])
@pytest.mark.parametrize(
    "estimator",
    [LogisticRegressionCV(2, cv=2), LinearSVM(), LinearDiscriminantAnalysis()],
    ids=repr,
)
def test_every_estimator_takes_a_formula_and_any_table(estimator, kind):
    fitted = clone(estimator).set_params(formula="y ~ age + faith").fit(kind(FAIR))
    expected = clone(estimator).fit(FAIR[["age", "faith"]], FAIR.y)
    np.testing.assert_allclose(fitted.coef_, expected.coef_, atol=1e-9)
    assert fitted.score(kind(FAIR)) == expected.score(FAIR[["age", "faith"]], FAIR.y)


def test_spellings_of_one_model_agree():
    expected = fit("y ~ age + educ").coef_
    odd = FAIR.rename(columns={"age": "age (years)", "educ": "scale", "y": "had.affair"})
    fits = [
        fit("y ~ .", FAIR[["age", "y", "educ"]]),
        fit("y ~ .", FAIR[["age", "y", "educ"]].assign(w=1), sample_weight="w"),
        fit("age + educ", y=FAIR.y),
        fit("~ age + educ", y="y"),
        fit("y ~ age + educ", y=FAIR.y.to_numpy()),
        fit("I(affairs > 0) ~ age + educ"),
        fit("I(affairs > 0) ~ .", FAIR[["age", "affairs", "educ"]]),
        fit("had.affair ~ `age (years)` + scale", odd),
        fit("had.affair ~ I(`age (years)`) + I(scale)", odd),
        fit("had.affair ~ Q('age (years)') + Q('scale')", odd),
    ]
    for fitted in fits:
        np.testing.assert_allclose(fitted.coef_, expected)


@pytest.mark.parametrize("quoted", ["Q('class')", "`the class`"])
def test_a_quoted_name_works_inside_transforms(quoted):
    frame = FAIR.assign(**dict.fromkeys(["class", "the class"], FAIR.religious))
    for template in ("y ~ C({}) * age", "y ~ bs({}, df=3)"):
        found, expected = (fit(template.format(name), frame) for name in (quoted, "religious"))
        np.testing.assert_allclose(
            found.predict_proba(frame[:2]), expected.predict_proba(frame[:2])
        )
        np.testing.assert_allclose(found.marginal_effects(frame), expected.marginal_effects(frame))


def test_the_left_side_can_order_the_outcome():
    table = fit("C(y, levels=[1, 0]) ~ age").summary().table
    np.testing.assert_allclose(table["coef"], -fit("y ~ age").summary().table["coef"])


def test_without_an_intercept_the_first_category_keeps_every_level():
    fitted = LogisticRegression(l2=0, formula="y ~ faith", fit_intercept=False).fit(FAIR)
    np.testing.assert_allclose(fitted.coef_, fit("y ~ 0 + faith").coef_)
    assert fitted.coef_.size == 4


def test_a_power_of_small_integers_does_not_overflow():
    small = FAIR.astype({"educ": "int8"})
    np.testing.assert_allclose(fit("y ~ I(educ**2)", small).coef_, fit("y ~ I(educ**2)").coef_)


def test_incomplete_rows_are_left_out_and_keep_their_places():
    frame = FAIR.assign(w=1.0 + FAIR.children // 2, unused=np.nan, shift=0.1 * FAIR.educ)
    frame = frame.astype({"y": float}).set_axis(np.arange(len(frame)) // 2)
    for row, column in enumerate(["age", "faith", "shift", "y", "w"]):
        frame.iloc[3 * row, frame.columns.get_loc(column)] = None
    formula, options = "y ~ scale(age) + faith", {"sample_weight": "w", "offset": "shift"}
    fitted = fit(formula, frame, **options)
    complete = frame.drop(columns="unused").dropna()
    expected = fit(formula, complete, **options)
    pd.testing.assert_frame_equal(fitted.summary().table, expected.summary().table)
    assert "5 rows with a missing value left out" in str(fitted.summary())
    by_array = fit(formula, frame, sample_weight=frame.w.to_numpy(), offset=frame["shift"])
    np.testing.assert_array_equal(by_array.coef_, fitted.coef_)

    probabilities, interval = fitted.predict_proba(frame), fitted.predict_interval(frame)
    assert np.flatnonzero(np.isnan(probabilities[:, 1])).tolist() == [0, 3, 6]
    np.testing.assert_allclose(probabilities[7:], fitted.predict_proba(frame[7:]))
    np.testing.assert_allclose(interval["probability"], probabilities[:, 1])
    assert interval.index.equals(frame.index)
    assert np.isnan(fitted.decision_function(frame[:1])).all()
    with pytest.raises(ValueError, match=r"'age' has missing.*predict_proba"):
        fitted.predict(frame)
    assert fitted.score(frame, sample_weight="w") == expected.score(complete, sample_weight="w")


def test_a_missing_value_on_the_left_is_not_taken_for_false():
    frame = FAIR.assign(affairs=FAIR.affairs.mask(FAIR.index < 10))
    fitted = fit("I(affairs > 0) ~ age", frame)
    assert fitted.summary().num_missing == 10
    np.testing.assert_allclose(fitted.coef_, fit("y ~ age", FAIR[10:]).coef_)


def test_many_levels_stay_sparse():
    frame = FAIR.assign(g=np.arange(len(FAIR)) % 40)
    fitted = fit("y ~ bs(age, df=4) + C(g)", frame)
    assert sparse.issparse(fitted.encode(frame))
    peer = smf.logit("y ~ bs(age, df=4) + C(g)", frame).fit(disp=0)
    np.testing.assert_allclose(fitted.predict_proba(frame)[:, 1], peer.predict(), rtol=1e-7)
    np.testing.assert_allclose(
        np.sort(fitted.summary().table.std_err), np.sort(peer.bse), rtol=1e-6
    )


def test_the_fit_keeps_no_rows():
    formula = "y ~ bs(age, df=4) + poly(educ, 2) + faith + C(occupation)"
    sizes = [len(pickle.dumps(fit(formula, pd.concat([FAIR] * k), cluster="age"))) for k in (1, 5)]
    assert sizes[1] < sizes[0] + 100


def test_searches_work_with_and_without_y():
    estimator = LogisticRegression(formula="y ~ age + faith")
    scores = cross_val_score(estimator, FAIR, FAIR.y, scoring="roc_auc", cv=2)
    expected = cross_val_score(
        LogisticRegression(), FAIR[["age", "faith"]], FAIR.y, scoring="roc_auc", cv=2
    )
    np.testing.assert_allclose(scores, expected)
    named = FAIR.assign(y=np.where(FAIR.y, "yes", "no"))
    np.testing.assert_allclose(
        cross_val_predict(estimator, named, named.y, cv=2, method="predict_proba"),
        cross_val_predict(estimator, FAIR, FAIR.y, cv=2, method="predict_proba"),
    )
    shuffled = FAIR.sample(frac=1, random_state=0)
    assert GridSearchCV(estimator, {"l2": [0, 1]}, cv=2).fit(shuffled).best_score_ > 0.6


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ Age", "no column 'Age'.*Did you mean 'age'"),
        ("y ~ np.log(agee)", "no column 'agee'"),
        ("y ~ . - Age", "no column 'Age'"),
        ("y ~ age + y", "'y' can't predict itself"),
        ("y ~ np.log(age - 30)", r"nan in row \d+, feature"),
        ("y ~ age +", "can't be used"),
        ("y ~ I(age +)", "can't be used"),
        ("y ~ I(y^2)", r"power as `\*\*`"),
        ("y ~ C(class)", r'Q\("class"\)'),
        ("y ~ 0", "a term on the right"),
        ("y ~ mine(age)", "mine"),
        ("y ~ age + offset(educ)", "`fit` as `offset`"),
        ("y + parent ~ age", "trials"),
        ("cbind(y, educ) ~ age", "trials"),
        ("y ~ age | faith", "cluster"),
        ("y ~ age + (1 | faith)", "no random effects.*`cluster="),
        ("y ~ (1 + np.log(age)||faith)", "no random effects.*`cluster="),
        ("age + educ", "requires y"),
        ("affairs ~ age", "continuous.*'affairs'"),
        ("y ~ np.log(children)", r"-inf in row \d+, feature 'np.log\(children\)'"),
        ("y ~ text", "'text' is text.*'?'"),
        ("y ~ np.log(text)", "'text' is text.*'?'"),
        ("y ~ day", "'day' holds dates"),
        ("y ~ faith.str.upper()", r"C\(\.\.\.\)"),
        ("y ~ age + empty", "Every row.*'empty'"),
    ],
)
def test_mistakes_are_named(formula, message):
    text = FAIR.age.astype(str).mask(FAIR.index == 5, "?")
    with pytest.raises(ValueError, match=message):
        fit(formula, FAIR.assign(text=text, day=pd.Timestamp("2020-01-01"), empty=np.nan))


def test_y_must_agree_with_the_left_side():
    with pytest.raises(ValueError, match="differs from the formula's outcome"):
        fit("y ~ age", y=1 - FAIR.y)


@pytest.mark.parametrize(
    ("right", "change", "message"),
    [
        ("faith", {"faith": "other"}, "'faith' has a level.*'other'"),
        ("C(occupation)", {"occupation": 7}, "'occupation' has a level.*7"),
        ("C(educ // 4)", {"educ": 40}, "'educ' has a level.*10"),
        ("age", {"age": "old"}, "'age' must hold numbers"),
        ("bs(age, df=4)", {"age": 99}, r"bs\(age"),
        ("age.rank()", {}, r"depends on the others.*center"),
        ("I(faith == 'mild')", {"faith": 2}, "'faith' must hold text"),
    ],
)
def test_rows_that_the_fit_cannot_predict_are_refused(right, change, message):
    fitted = fit(f"y ~ {right}")
    with pytest.raises(ValueError, match=message):
        fitted.predict_proba(FAIR[:3].assign(**change))
