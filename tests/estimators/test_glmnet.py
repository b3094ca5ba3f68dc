"""Cross-validation agrees with R's `cv.glmnet`, whose results `references/glmnet.R` stored."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logit
from sklearn.model_selection import PredefinedSplit

from tflogreg.estimators import LogisticRegressionCV

CASES = json.loads((Path(__file__).parent / "references" / "glmnet.json").read_text("utf-8"))
ROW, COLUMN = np.arange(1, 151), np.arange(1, 7)
X = np.sin(ROW[:, None] ** 2 * COLUMN / 7 + COLUMN)
Y = X @ [1.5, -1, 0.6, 0, 0, 0] + logit(ROW * 0.6180339887 % 1) > 0
X = X * [1, 1000, 0.001, 50, 1, 0.1]
WEIGHTS = 1 + ROW // 5 % 3


def like_glmnet(case):
    """Our options, and our strength for a lambda of 1. glmnet halves its L2 penalty."""
    (alpha,) = case["alpha"]
    unit = alpha + (1 - alpha) / 2
    options = {"l1_ratio": alpha / unit, "penalty_factor": case["factors"]}
    return options | {"cv": PredefinedSplit(ROW % 5)}, unit


@pytest.mark.parametrize("selection", ["min", "1se"])
@pytest.mark.parametrize("case", CASES)
def test_the_curve_the_choice_and_the_coefficients(case, selection):
    options, unit = like_glmnet(case)
    strengths = unit * np.array(case["lambda"])
    search = LogisticRegressionCV(
        strengths, selection=selection, standardize=True, tol=1e-13, **options
    )
    path = search.fit(X, Y, WEIGHTS).path_
    assert list(path) == ["strength", "mean_score", "std_err", "nonzero"]
    np.testing.assert_allclose(-2 * path["mean_score"], case["deviance"], rtol=1e-6)
    np.testing.assert_allclose(2 * path["std_err"], case["std_err"], rtol=1e-4)
    assert path["nonzero"].tolist() == case["nonzero"]
    found = [(search.l1_ + search.l2_) / unit, *search.intercept_, *search.coef_[0]]
    np.testing.assert_allclose(found, case[selection], rtol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_the_default_path_starts_where_glmnet_s_does_and_finds_its_minimum(case):
    options, unit = like_glmnet(case)
    path = LogisticRegressionCV(**options).fit(X, Y, WEIGHTS).path_
    assert path["strength"][0] == pytest.approx(unit * case["zeroing"][0], rel=1e-4)
    assert path["nonzero"][0] == case["factors"].count(0) < path["nonzero"][1]
    assert -2 * path["mean_score"].max() == pytest.approx(min(case["deviance"]), rel=1e-3)
