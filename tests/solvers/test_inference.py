import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse

from tflogreg import families as f
from tflogreg.solvers import Design, Penalty, fit, information

X, Y = np.arange(8.0)[:, None], np.array([0, 0, 1, 0, 1, 0, 1, 1])
LOGIT = f.TwoClass(f.Logit())


def informed(x, y, family=LOGIT, weights=None):
    design = Design.from_arrays(x, y, weights)
    return information(design, family, fit(design, family, Penalty()))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1, 1e6), (1e-6, 0), (1e8, 0)])
def test_the_slope_s_error_is_the_same_in_any_units(unit, offset):
    variance = informed(X * unit + offset, Y).covariance()[1, 1]
    assert variance**0.5 * unit == pytest.approx(0.43224158, abs=1e-8)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("robust", [False, True])
def test_multinomial_covariance_with_frequency_weights(kind, robust):
    random = np.random.default_rng(0)
    x, y, counts = random.random((90, 2)), random.integers(0, 3, 90), random.integers(1, 4, 90)
    peer = sm.MNLogit(y.repeat(counts), sm.add_constant(x.repeat(counts, 0)))
    expected = peer.fit(disp=False, cov_type="HC0" if robust else "nonrobust").cov_params()
    ours = informed(kind(x), y, f.Softmax(3, 0), counts).covariance(robust)
    np.testing.assert_allclose(ours, expected, atol=1e-10)


def test_collinear_features_are_listed():
    x = np.random.default_rng(0).normal(size=(80, 3))
    x = np.column_stack([x, 1e6 * x[:, 0] - x[:, 2] * 1e5 + 3, np.full(80, 0.1)])
    assert informed(x, np.tile(Y, 10)).collinear == (0, 2, 3, 4)
    assert informed(x[:, :3], np.tile(Y, 10)).collinear == ()
