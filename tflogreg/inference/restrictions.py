"""Fits with some coefficients held at 0, which likelihood-ratio tests compare."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from tflogreg.solvers import climbing

_SCALES = (1.0, 0.0, 0.25, 0.5, 2.0, 4.0)
_TOLERANCE = 1e-11


def combinations(is_dropped: np.ndarray, relations: np.ndarray | None) -> np.ndarray:
    """Rows of weights for the combinations of coefficients that dropping some columns makes 0.

    Where columns are redundant, a kept one may stand in for a dropped one, so there are fewer.
    `relations` are those of `redundancy`.
    """
    dropped = np.flatnonzero(is_dropped)
    rows = np.zeros((len(dropped), len(is_dropped)))
    rows[np.arange(len(dropped)), dropped] = 1.0
    if relations is None or not (own := relations[dropped]).any():
        return rows
    # Rescaling takes out the columns' units, which would otherwise decide the rank.
    own = own[:, own.any(0)]
    own = own / np.abs(own).max(0)
    sizes = np.where(own.any(1), np.abs(own).max(1), 1.0)[:, None]
    return linalg.null_space((own / sizes).T, 1e-7).T @ (rows / sizes)


def maxima(
    likelihood: climbing.Likelihood, theta: np.ndarray, constraints: Sequence[np.ndarray]
) -> np.ndarray:
    """For each matrix of independent rows, the maximum where its product with the parameters is 0.

    `theta` is the maximum without constraints. The result is NaN where no climb converged.
    """
    normals = np.zeros((len(constraints), max(map(len, constraints)), len(theta)))
    for own, rows in zip(normals, constraints, strict=True):
        own[: len(rows)] = np.linalg.qr(rows.T).Q.T
    values = np.full(len(normals), np.nan)
    # A concave likelihood needs a second start only where the first is beyond what it can compute.
    for scales in ([1.0], [0.0]) if likelihood.is_concave else [_SCALES]:
        todo = np.flatnonzero(np.isnan(values)).repeat(len(scales))
        if not len(todo):
            break
        starts = likelihood.start + np.resize(scales, len(todo))[:, None] * (
            theta - likelihood.start
        )
        starts -= np.vecmat(np.matvec(normals[todo], starts), normals[todo])
        found = climbing.maximize(likelihood, starts, normals[todo], _TOLERANCE)
        np.fmax.at(values, todo, np.where(found.converged, found.value, np.nan))
    return values
