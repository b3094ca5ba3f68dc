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
