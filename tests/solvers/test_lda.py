import numpy as np
import pytest
from scipy import sparse
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.datasets import load_wine

from tflogreg.solvers import Design, Discriminant

X, Y = load_wine(return_X_y=True)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_ledoit_wolf_matches_scikit_learn_on_standardised_residuals(container):
    discriminant = Discriminant(Design.from_arrays(container(X), Y), 3)
    residuals = X - np.array([X[k == Y].mean(0) for k in range(3)])[Y]
    expected = ledoit_wolf_shrinkage(residuals / residuals.std(0))
    assert discriminant.ledoit_wolf == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shrinkage", [None, 0.1, 1.0, "auto"])
def test_few_rows_give_what_the_covariance_matrix_gives(shrinkage, container):
    random, y = np.random.default_rng(0), np.arange(24) % 3
    x = (random.normal(size=(24, 60)) + random.normal(size=(24, 1))) * np.geomspace(0.1, 10, 60)
    x[:, 0], x[:, 1] = 7.0, y
    # Twice the rows at half the weight are the same data, and too many for the short way.
    few = Discriminant(Design.from_arrays(container(x), y), 3)
    many = Discriminant(Design.from_arrays(x.repeat(2, 0), y.repeat(2), np.full(48, 0.5)), 3)
    assert few.ledoit_wolf == pytest.approx(many.ledoit_wolf, rel=1e-9)
    for ours, expected in zip(few.fit(shrinkage), many.fit(shrinkage), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-9 * np.abs(expected).max())
