"""Finds the features that are combinations of earlier ones, and so have no estimate.

Each is described by a *relation*: the coefficients, with the intercept first, of a combination of
columns that is 0 in every row. The redundant feature is its last that isn't 0.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from tflogreg.inference.information import Centered, with_ones
from tflogreg.matrices import slices

_SUSPECT = 1e-10  # A column that has only this share of its variance to itself is looked at.
_ROUNDING = 1e-13  # The relative error of a float64 value that was computed, or read from text.
_SAMPLE_ROWS = 1000
_BLOCK_ENTRIES = 2**20


def relations(x: Any, intercept: bool) -> np.ndarray:
    """A column for each redundant feature of a dense or CSR matrix, in order.

    >>> relations(np.array([[0.0, 1.0], [1.0, 3.0], [2.0, 5.0]]), True).ravel().round(9)
    array([-1., -2.,  1.])
    """
    width = x.shape[1] + intercept
    rounding = float(np.finfo(np.float32).eps) if x.dtype == np.float32 else _ROUNDING
    # Columns that are independent in some rows are so in all, and a few rows usually show it.
    step = x.shape[0] // (_SAMPLE_ROWS + 4 * width)
    with np.errstate(all="ignore"):
        if step < 2 or _Suspects(x[::step], intercept, rounding).positions.size:
            return _Suspects(x, intercept, rounding).confirmed()
    return np.zeros((width, 0))


def redundant(relations: np.ndarray) -> np.ndarray:
    """The position of each relation's redundant column, counting any intercept."""
    return len(relations) - 1 - (relations[::-1] != 0).argmax(0)


def obeys(rows: Any, relations: np.ndarray) -> np.ndarray:
    """Whether each row obeys all the relations. Only then is its product with a fit estimable."""
    return (abs(rows @ relations) <= 1e-6 * (abs(rows) @ abs(relations))).all(1)


class _Suspects:
    """The columns that the Gram matrix can't tell from combinations of earlier ones."""

    def __init__(self, x: Any, intercept: bool, rounding: float) -> None:
        self._x, self._intercept, self._rounding = x, intercept, rounding
        ones = np.ones(x.shape[0])
        self._matrix = Centered(x, intercept, ones if intercept else None)
        self._gram = gram = self._matrix.grams(ones[None])[0]
        shift = np.append(0.0, self._matrix.to_user[0, 1:])
        self._squares = gram.diagonal() + len(ones) * shift**2
        least = _SUSPECT * gram.diagonal() + (4 * rounding) ** 2 * self._squares
        # The solver reports a NaN, and copes with values whose squares overflow.
        self._factor = _cholesky(gram, least) if np.isfinite(gram).all() else np.eye(len(gram))
        self.positions = np.flatnonzero(self._factor.diagonal() == 0)

    def confirmed(self) -> np.ndarray:
        """The relations that hold in every row, up to the rounding of that row's own values.

        The Gram matrix has only half the digits, and one huge row can fill them all.
        """
        own = self.positions
        centered = np.zeros((len(self._gram), len(own)))
        if not own.size:
            return centered
        centered[own, np.arange(len(own))] = 1.0
        centered -= self._regress(self._gram[:, own])
        products = np.zeros_like(centered)
        for _, block in self._matrix.blocks():  # This recovers the digits that the Gram lost.
            rows = with_ones(block.features, self._intercept)
            products += rows.T @ (rows @ centered)
        found = self._matrix.to_user @ (centered - self._regress(products))
        sizes = np.abs(found) * np.sqrt(self._squares)[:, None]
        floor = np.array([_typical(self._x[:, [j - self._intercept]]) for j in own])
        holds = np.ones(len(own), bool)
        for some in slices(self._x.shape[0], _BLOCK_ENTRIES // len(self._gram)):
            rows = with_ones(self._x[some], self._intercept)
            allowed = self._rounding * (abs(rows) @ np.abs(found) + floor)
            holds &= (np.abs(rows @ found) <= allowed).all(0)
        found[sizes <= 10 * self._rounding * sizes.max(0)] = 0.0
        found[own, np.arange(len(own))] = 1.0
        return found[:, holds]

    def _regress(self, products: np.ndarray) -> np.ndarray:
        """Each suspect's least-squares coefficients on the sound columns before it."""
        sound = np.flatnonzero(self._factor.diagonal())
        factor, found = self._factor[np.ix_(sound, sound)], np.zeros_like(products)
        half = linalg.solve_triangular(factor, products[sound], lower=True, check_finite=False)
        half[sound[:, None] > self.positions] = 0.0
        found[sound] = linalg.solve_triangular(factor.T, half, check_finite=False)
        return found


def _cholesky(gram: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The Cholesky factor, with zeros for each column whose squared pivot is at most `least`."""
    try:
        factor = np.linalg.cholesky(gram)
        if (factor.diagonal() ** 2 > least).all():
            return factor
    except np.linalg.LinAlgError:
        pass
    factor = np.zeros_like(gram)
    for j in range(len(gram)):
        rest = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > least[j]:
            factor[j:, j] = rest / np.sqrt(rest[0])
    return factor


def _typical(column: Any) -> float:
    """The median size of a column's values other than 0."""
    values = column.data if sparse.issparse(column) else column
    return float(np.median(np.abs(values[values != 0].astype(float)))) if values.any() else 0.0
