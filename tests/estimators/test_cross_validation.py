import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import metrics
from sklearn.datasets import load_wine
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from tflogreg.estimators import LogisticRegression, LogisticRegressionCV

WINE, CULTIVAR = load_wine(return_X_y=True)
WINE = scale(WINE)
SHUFFLED = KFold(3, shuffle=True, random_state=0)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_cross_validation_equals_separate_fits(l1_ratio):
    groups, options = np.arange(len(WINE)) % 7, {"cv": GroupKFold(3), "scoring": "neg_log_loss"}
    search = LogisticRegressionCV([0.01, 1.0, 0.1], l1_ratio=l1_ratio, **options)
    search.fit(pd.DataFrame(WINE).add_prefix("f"), CULTIVAR, groups=groups)
    assert search.penalties_.tolist() == [1.0, 0.1, 0.01]
    assert search.coef_paths_.shape == (3, 3, 3, 13)
    for strength, scores in zip(search.penalties_, search.scores_.T, strict=True):
        single = LogisticRegression(strength * l1_ratio, strength * (1 - l1_ratio))
        expected = cross_val_score(single, WINE, CULTIVAR, groups=groups, **options)
        np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert (search.l1_, search.l2_) == (single.l1, single.l2)
    np.testing.assert_allclose(search.coef_, single.fit(WINE, CULTIVAR).coef_, atol=1e-5)


@pytest.mark.parametrize("standardize", [None, False])
def test_the_default_l1_path_starts_empty_and_follows_the_units(standardize):
    search = LogisticRegressionCV(4, l1_ratio=1, cv=2, standardize=standardize)
    first = search.fit(1e4 * WINE, CULTIVAR).penalties_[0]
    assert search.scores_.mean(0).max() > -0.1
    for share, is_empty in [(1, True), (0.999, False)]:
        single = LogisticRegression(share * first, standardize=standardize is None)
        assert single.fit(1e4 * WINE, CULTIVAR).coef_.any() != is_empty


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_rare_outcome_keeps_its_signal(l1_ratio):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    y = x @ [0.7, -0.7] - 4 + random.logistic(size=2000) > 0
    search = LogisticRegressionCV(l1_ratio=l1_ratio).fit(x, y)
    np.testing.assert_allclose(search.coef_[0], [0.7, -0.7], atol=0.2)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_the_range_frees_the_narrowest_column(l1_ratio, kind):
    random = np.random.default_rng(0)
    flag = random.random(500) < 0.5
    x = np.column_stack([random.normal(size=(500, 2)) * [2e4, 1e5], flag])
    y = flag ^ (random.random(500) < 0.12)
    search = LogisticRegressionCV(l1_ratio=l1_ratio, cv=3, standardize=False)
    assert search.fit(kind(x), y).score(x, y) > 0.85


def test_the_range_grows_while_the_best_is_at_an_end():
    random = np.random.default_rng(0)
    common, signal = random.normal(size=(2, 400))
    x, y = np.column_stack([common, common + 1e-2 * signal]), signal + random.logistic(size=400) > 0
    search = LogisticRegressionCV(4, cv=3).fit(x, y)
    assert search.penalties_[-1] < search.l2_ < 5e-5
    assert search.scores_.shape == search.coef_paths_.shape[:2] == (3, len(search.penalties_))
    noise = LogisticRegressionCV(4, cv=3).fit(random.normal(size=(60, 200)), np.arange(60) % 2)
    assert noise.penalties_[0] > 10
    assert (np.diff(noise.penalties_) < 0).all()


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "neg_brier_score",
        metrics.make_scorer(
            metrics.log_loss, greater_is_better=False, response_method="predict_proba"
        ),
    ],
)
@pytest.mark.parametrize(
    ("sizes", "cv"),
    [((45, 45, 3), 5), ((90, 3), 5), ((1, 45, 45), 5), ((90, 1), 5), ((6, 6, 1), LeaveOneOut())],
)
def test_a_fold_may_lack_a_class(sizes, cv, scoring):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).normal(size=(len(y), 2)) + 3 * y[:, None]
    search = LogisticRegressionCV([1, 0.01], cv=cv, scoring=scoring).fit(x, y)
    assert np.isfinite(search.scores_).all()
    assert np.mean(search.predict(x) == y) > 0.9


@pytest.mark.parametrize("multiclass", ["multinomial", "ovr", "ovo"])
def test_a_class_that_a_training_fold_lacks_is_never_predicted(multiclass):
    train, test = np.flatnonzero(CULTIVAR != 1), np.arange(len(WINE))
    options = {"multiclass": multiclass, "cv": [(train, test)], "scoring": "accuracy"}
    search = LogisticRegressionCV([0.01], **options).fit(WINE, CULTIVAR)
    assert search.scores_.item() == pytest.approx(len(train) / len(test))


def test_a_label_that_a_training_fold_lacks_is_predicted_absent():
    y = np.column_stack([CULTIVAR == 1, np.arange(len(WINE)) == 0])
    assert np.isfinite(LogisticRegressionCV(2, cv=SHUFFLED).fit(WINE, y).scores_).all()
    assert cross_val_score(LogisticRegression(), WINE, y, cv=SHUFFLED).min() > 0.9


@pytest.mark.parametrize("scoring", [None, "accuracy", "neg_brier_score", "roc_auc"])
def test_scores_are_scikit_learn_s_with_class_weights_from_each_fold(scoring):
    options, y = {"cv": SHUFFLED, "scoring": scoring or "neg_log_loss"}, 1 * (CULTIVAR == 2)
    search = LogisticRegressionCV(
        [0.1], class_weight="balanced", cv=SHUFFLED, scoring=scoring, tol=1e-12
    )
    search.fit(WINE[:, :2], y)
    single = LogisticRegression(l2=0.1, class_weight="balanced")
    np.testing.assert_allclose(
        search.scores_[:, 0], cross_val_score(single, WINE[:, :2], y, **options), rtol=1e-5
    )
    expected = metrics.get_scorer(scoring or "accuracy")(search, WINE[:, :2], y)
    assert search.score(WINE[:, :2], y) == pytest.approx(expected)


def test_groups_are_routed_through_a_pipeline():
    search, groups = LogisticRegressionCV([0.1], cv=GroupKFold(3)), np.arange(len(WINE)) % 7
    expected = search.fit(WINE, CULTIVAR, groups=groups).scores_
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(StandardScaler(), search).fit(WINE, CULTIVAR, groups=groups)
    np.testing.assert_allclose(search.scores_, expected)


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_formula_weights_offset_and_trials_together(scoring):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=60), "shift": random.normal(size=60), "n": 5})
    frame = frame.assign(
        k=random.binomial(5, 1 / (1 + np.exp(-frame.x))), w=random.integers(1, 4, 60)
    )
    frame.loc[:4, "x"], folds = np.nan, np.arange(60) % 3
    arguments = {"sample_weight": "w", "offset": "shift", "trials": "n"}
    options = {"formula": "k ~ x", "link": "cloglog", "tol": 1e-12}
    search = LogisticRegressionCV([0.1], cv=PredefinedSplit(folds), scoring=scoring, **options)
    search.fit(frame, **arguments)
    single = LogisticRegression(l2=0.1, **options).fit(frame[folds != 0], **arguments)
    test = frame[folds == 0].dropna()
    y, p = np.repeat([0, 1], len(test)), np.tile(single.predict_proba(test)[:, 1], 2)
    weights = np.concatenate([test.w * (5 - test.k), test.w * test.k])
    metric, sign = (metrics.roc_auc_score, 1) if scoring else (metrics.log_loss, -1)
    assert search.scores_[0, 0] == pytest.approx(sign * metric(y, p, sample_weight=weights))
    np.testing.assert_allclose(search.coef_, single.fit(frame, **arguments).coef_, rtol=1e-5)
    with pytest.raises(ValueError, match=r"`cluster`.*`groups`"):
        search.fit(frame, cluster="w")
