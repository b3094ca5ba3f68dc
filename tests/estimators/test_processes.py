"""The estimators need no TensorFlow, work after a fork, and predict in bounded memory."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from tflogreg.estimators import LinearSVM, LogisticRegression

PROGRAM = """
import os, pickle, sys
from pathlib import Path
import numpy as np
from tflogreg import estimators

x = np.random.default_rng(0).normal(size=(2000, 3))
y = (x + np.random.default_rng(1).gumbel(size=x.shape)).argmax(1)
for name in ["LinearSVM", "LinearDiscriminantAnalysis", "LogisticRegressionCV"]:
    getattr(estimators, name)().fit(x, y).predict(x)
fitted = estimators.LogisticRegression(l2=0).fit(x, y)
str(fitted.summary())
for path in Path("tests/stored/0.1/estimators").glob("*.pickle"):
    pickle.loads(path.read_bytes())
assert not {"tensorflow", "keras", "formulaic"} & set(sys.modules)
if hasattr(os, "fork"):
    if not os.fork():
        os._exit(int(fitted.fit(x, y).predict_proba(x).shape != (2000, 3)))
    assert os.wait()[1] == 0
"""


def test_no_tensorflow_is_imported_and_a_fork_works():
    subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=Path(__file__).parents[2], check=True, timeout=600
    )


def test_one_vs_one_predicts_in_memory_that_does_not_grow_with_the_rows():
    y = np.arange(200) % 40
    x = np.column_stack([y // 8, y % 8]) + np.random.default_rng(0).normal(0, 0.01, (200, 2))
    fitted, rows = LinearSVM(multiclass="ovo").fit(x, y), np.tile(x, (25, 1))
    tracemalloc.start()
    predicted = fitted.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(predicted, np.tile(y, 25))
    assert peak < 8 * len(rows) * len(fitted.coef_) / 5  # A fifth of the scores alone.


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_found_in_any_block_even_under_a_coefficient_of_zero(kind, value):
    x = np.random.default_rng(0).normal(size=(70_000, 2))
    fitted = LogisticRegression(l1=0.2).fit(x[:100], x[:100, 0] > 0)
    assert fitted.coef_[0, 1] == 0
    np.testing.assert_allclose(
        fitted.decision_function(kind(x)), x @ fitted.coef_[0] + fitted.intercept_
    )
    x[69_000, 1] = value
    with pytest.raises(ValueError, match=f"{value} in row 69000, feature 1"):
        fitted.predict(kind(x))
