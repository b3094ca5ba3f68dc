"""A small table, and the fit that the tests of tables make of it."""

import numpy as np
import pandas as pd

from tflogreg.estimators import LogisticRegression

_RANDOM = np.random.default_rng(0)
X, W, _NOISE = _RANDOM.normal(size=400), _RANDOM.normal(size=400), _RANDOM.logistic(size=400)
TABLE = pd.DataFrame(
    {"x": X, "w": W, "g": np.resize(["a", "b", "c"], 400), "y": (1.5 * X - W + _NOISE > 0) * 1}
)


def fit(formula, table=TABLE, **arguments):
    return LogisticRegression(l2=0, formula=formula).fit(table, **arguments)
