"""Discriminant analysis leaves float32 for float64 where float32 would lose the answer."""

import numpy as np
import pytest

from tflogreg.estimators import LinearDiscriminantAnalysis


@pytest.mark.parametrize(
    ("case", "shape"),
    [("cancel", (500, 3)), ("far", (500, 3)), ("cancel", (2100, 1030)), ("plain", (500, 3))],
)
def test_float32_features_get_the_float64_answer(case, shape):
    x = np.random.default_rng(0).normal(size=shape)
    y = np.digitize(x[:, 1] + np.cos(np.arange(len(x))), [-0.5, 0.5])
    x[:, 1] = {"cancel": x[:, 0] + 1e-4 * x[:, 1], "far": 1e5 + x[:, 1], "plain": x[:, 1]}[case]
    x = x.astype(np.float32)
    ours, wide = (LinearDiscriminantAnalysis().fit(own, y) for own in (x, x.astype(float)))
    assert ours.coef_.dtype == (np.float32 if case == "plain" else np.float64)
    np.testing.assert_allclose(ours.predict_proba(x), wide.predict_proba(x), atol=1e-5)
    if case != "plain" and shape[1] == 3:
        assert LinearDiscriminantAnalysis(dtype="float32").fit(x, y).coef_.dtype == np.float32
