"""The cumulative-link family against its definition in mpmath."""

import itertools
import json

import mpmath
import numpy as np
import pytest

from tests.links import BUILT_IN, LogLog
from tflogreg import families

# The probabilities below and above z, and how far out each link is tested.
LINKS = {
    families.Logit(): (lambda z: 1 / (1 + mpmath.exp(-z)), lambda z: 1 / (1 + mpmath.exp(z)), 900),
    families.Probit(): (mpmath.ncdf, lambda z: mpmath.ncdf(-z), 300),
    families.Cloglog(): (lambda z: -mpmath.expm1(-mpmath.exp(z)), lambda z: gumbel(-z), 9),
    LogLog(): (lambda z: gumbel(z), lambda z: -mpmath.expm1(-mpmath.exp(-z)), 9),
}


def gumbel(z):
    return mpmath.exp(-mpmath.exp(-z))


def definition(link, label):
    below, above, _ = LINKS[link]

    def loss(location, *thresholds):
        a, b = (t - location for t in thresholds)
        if label != 1:
            inside, outside = (below(a), above(a)) if label == 0 else (above(b), below(b))
            return -mpmath.log(inside) if inside < 0.5 else -mpmath.log1p(-outside)
        return -mpmath.log(below(b) - below(a) if a + b < 0 else above(a) - above(b))

    return loss


@pytest.mark.parametrize("link", LINKS, ids=repr)
def test_is_exact_in_the_tails_and_between_close_thresholds(link):
    family, far, unit = families.Ordinal(link, 3), LINKS[link][2], np.eye(3, dtype=int)
    cases = [(1, gap) for gap in (1e-13, 1e-6, 2e-5, 2e-3, 4e-3, 1.0, 6.0)] + [(0, 1.0), (2, 1.0)]
    for (label, gap), location in itertools.product(cases, (-far, -2.0, 0.3, far)):
        scores = np.array([[location, 0.25, 0.25 + gap]])
        value, gradient, hessians = family.terms(np.array([label]), scores)

        def exact(order, label=label, scores=scores):
            with mpmath.workdps(40):
                return float(mpmath.diff(definition(link, label), scores[0].tolist(), list(order)))

        np.testing.assert_allclose(value, exact([0, 0, 0]), rtol=1e-12)
        np.testing.assert_allclose(family.log_probabilities(scores)[:, label], -value, rtol=1e-14)
        np.testing.assert_allclose(gradient[0], [exact(a) for a in unit], rtol=1e-8, atol=1e-30)
        if abs(location) < 3:
            expected = np.array([[exact(a + b) for a in unit] for b in unit])
            atol = 1e-11 * np.abs(expected).max()
            np.testing.assert_allclose(hessians.matrices()[0], expected, 1e-8, atol)
            np.testing.assert_allclose(hessians.times(scores)[0], expected @ scores[0], 1e-8, atol)


@pytest.mark.parametrize("link", LINKS, ids=repr)
def test_any_location_gives_probabilities(link):
    family = families.Ordinal(link, 4)
    locations = np.array([-np.inf, -1e30, -1e3, 0.1, 1e3, 1e30, np.inf])
    for dtype in ("float32", "float64"):
        scores = family.scores(locations.astype(dtype), np.array([-1, 1, 1.001]))
        p = family.probabilities(scores)
        assert p.dtype == dtype and family.convex
        np.testing.assert_allclose(p.sum(1), 1, rtol=1e-6)
        np.testing.assert_array_equal(family.classes(scores), [0, 0, 0, 1, 3, 3, 3])
    assert np.isnan(family.probabilities(np.array([[np.nan, 0, 1, 2]]))).all()


def test_a_far_location_does_not_round_the_gap_away():
    terms = families.Ordinal(families.Logit(), 3).terms(np.array([1]), np.array([[1e20, 0, 1]]))
    np.testing.assert_allclose(terms.gradient, [[1, 1 / np.expm1(1), 1 / np.expm1(-1)]])


def test_config_survives_json():
    family = families.ordinal_family(4, "cloglog")
    assert families.from_config(json.loads(json.dumps(families.to_config(family)))) == family


def test_every_built_in_link_has_a_definition_here():
    assert set(BUILT_IN) <= set(LINKS)
