"""The matrices that share work between solves, against NumPy's solver."""

import numpy as np
from numpy.testing import assert_allclose

from tflogreg.solvers.methods.estimates import Matrix

SIZE = 300


def matrix_and_dense(random, rows=2 * SIZE):
    x, ridge = random.standard_normal((rows, SIZE)), random.uniform(0.5, 1, SIZE)
    lower = np.asfortranarray(np.tril(x.T @ x))
    return Matrix(lower, ridge, np.full(SIZE, 1e-13)), x.T @ x + np.diag(ridge)


def test_successive_parts_solve_as_if_each_were_factorised_anew():
    random = np.random.default_rng(0)
    matrix, dense = matrix_and_dense(random)
    firmness, is_kept = random.random(SIZE), np.arange(SIZE) % 10 > 0
    # Loose indices come and go, and then firm ones do.
    for changing in [np.argsort(firmness)[:20]] * 4 + [np.arange(SIZE)] * 4:
        is_kept[random.choice(changing, 5)] ^= True
        kept = np.flatnonzero(is_kept)
        part, rows = matrix.restricted(kept, firmness), random.standard_normal((2, len(kept)))
        expected = np.linalg.solve(dense[np.ix_(kept, kept)], rows.T).T
        assert_allclose(part.solve(rows), expected, atol=1e-12)
        assert_allclose(part.times(expected), rows, atol=1e-10)
        assert_allclose(part.times(expected[0]), rows[0], atol=1e-10)


def test_a_weaker_ridge_replaces_the_old_one():
    random = np.random.default_rng(0)
    matrix, dense = matrix_and_dense(random, rows=100)
    row = random.standard_normal(SIZE)
    expected = np.linalg.solve(dense - 0.75 * np.diag(matrix.ridge), row)
    assert_allclose(matrix.with_ridge_times(0.25).solve(row), expected, atol=1e-9)
