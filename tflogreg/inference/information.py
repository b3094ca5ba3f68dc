"""The information matrix and the other sums over the training rows that standard errors need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tflogreg.families import Terms
from tflogreg.matrices import dense, side_by_side, slices
from tflogreg.solvers.data.blocks import Block, symmetric
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.units import shifted

_BLOCK_ENTRIES = 2**17
_MIN_BLOCK_ROWS = 2048
# Eigenvalues of a correlation matrix below this share of the largest are rounding errors.
_SINGULAR = 1e-13


class Centered:
    """A design matrix with the intercept first, whose other columns have their means taken out.

    Products of such columns keep their precision however far the features are from 0. The means
    are weighted by `weights`. Without those, or without a constant column, nothing is taken out.

    Attributes:
        to_user: The matrix that takes coefficients of these columns to those of the user's.
    """

    def __init__(self, x: Any, intercept: bool, weights: np.ndarray | None) -> None:
        self.intercept, self.width = intercept, x.shape[1] + intercept
        self.is_sparse = sparse.issparse(x)
        self._x = x = sparse.csr_array(x) if self.is_sparse else x
        shift = np.zeros(self.width)
        self.to_user = np.eye(self.width)
        if weights is not None and (constant := (0, 1.0) if intercept else _constant_column(x)):
            sums = sum(weights[rows] @ x[rows] for rows in self._slices())
            means = sums / weights.sum()
            if self.is_sparse:  # Only a column without zeros can be shifted and stay sparse.
                means *= np.bincount(x.indices, minlength=x.shape[1]) == x.shape[0]
            shift[int(intercept) :], shift[constant[0]] = means, 0.0
            self.to_user[constant[0]] -= shift / constant[1]
        self._shift = shift[int(intercept) :]

    def _slices(self) -> Iterator[slice]:
        num_rows = self._x.shape[0]
        entries_a_row = self._x.size // num_rows + 1
        size = max(_BLOCK_ENTRIES * (8 if self.is_sparse else 1) // entries_a_row, _MIN_BLOCK_ROWS)
        return slices(num_rows, size)

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """The matrix as the solver's blocks of rows, which have the intercept last."""
        for rows in self._slices():
            x = shifted(self._x[rows], self._shift)
            yield rows, Block(Rows(x, np.empty(0), np.empty(0)), 0, self.intercept)

    def grams(self, factors: np.ndarray) -> np.ndarray:
        """`Σᵢ fᵢ·xᵢxᵢᵀ`, for each row `f` of `factors`."""
        grams = [np.zeros((self.width, self.width), order="F") for _ in factors]
        for rows, block in self.blocks():
            for gram, own in zip(grams, factors, strict=True):
                block.add_gram(gram, own[rows])
        return np.roll([symmetric(gram) for gram in grams], int(self.intercept), (1, 2))

    def whole(self) -> Any:
        """The whole matrix, which is sparse if the features are."""
        return with_ones(shifted(self._x, self._shift), self.intercept)


def with_ones(x: Any, intercept: bool) -> Any:
    """The rows in float64, after a column of ones if there is an intercept."""
    return side_by_side([np.ones((x.shape[0], int(intercept))), x])


@dataclass(frozen=True, eq=False)
class Information:
    """Sums over the rows at an optimum, in centred coordinates, where they invert accurately.

    Each matrix has a row for each score's coefficients in turn.

    Attributes:
        hessian: The Hessian of the summed loss, which is the observed information.
        outer_products: The sum of each row's gradient times itself, with weights as frequencies.
        to_user: The matrix that takes one score's coefficients to the user's, intercept first.
            It has a row of zeros, and no column, for a coefficient that isn't estimable.
        collinear: The features that are constant, or a combination of others.
        sampled_products: `outer_products` for sampling weights, unless every weight is 1.
        cluster_products: The sum of each cluster's gradient times itself, if there are clusters.
        spans_constant: Whether there is an intercept, or a combination of features acts as one.
    """

    hessian: np.ndarray
    outer_products: np.ndarray
    to_user: np.ndarray
    collinear: tuple[int, ...]
    sampled_products: np.ndarray | None = None
    cluster_products: np.ndarray | None = None
    spans_constant: bool = True

    def covariance(self, products: np.ndarray | None = None) -> np.ndarray:
        """The covariance in centred coordinates: the sandwich around `products`, if given."""
        inverse = _inverse(self.hessian)
        return inverse if products is None else inverse @ products @ inverse


def measure(
    x: Any, intercept: bool, terms: Terms, weights: np.ndarray, cluster: np.ndarray | None = None
) -> Information:
    """The information in the rows of `x`.

    Args:
        x: The features, dense or CSR.
        intercept: Whether the model has one.
        terms: Each row's gradient by its scores, and its Hessian's entries in the order of
            `np.tril_indices`, at the optimum.
        weights: The weight of each row.
        cluster: The index of each row's cluster.
    """
    gradients, curvatures = terms.gradient, weights[:, None] * terms.curvature
    first, second = np.tril_indices(gradients.shape[1])
    # The means are weighted by curvature, so a far outlier that is fitted perfectly can't move
    # them.
    matrix = Centered(x, intercept, curvatures[:, 0])
    products = weights[:, None] * gradients[:, first] * gradients[:, second]
    factors = [curvatures, products]
    if (weights != 1).any():
        factors.append(weights[:, None] * products)
    hessian, outer_products, *sampled = grams(matrix, factors, gradients.shape[1])
    collinear = collinear_features(hessian, matrix)
    return Information(
        hessian,
        outer_products,
        matrix.to_user,
        collinear,
        sampled[0] if sampled else None,
        None
        if cluster is None
        else cluster_products(matrix, weights[:, None] * gradients, cluster),
        intercept or (not collinear and _spans_constant(matrix, hessian, curvatures[:, 0])),
    )


def collinear_features(gram: np.ndarray, matrix: Centered) -> tuple[int, ...]:
    """The features that take part in the null space of a weighted Gram matrix or Hessian."""
    spreads = np.sqrt(np.abs(gram.diagonal()))
    spreads[spreads == 0] = 1.0
    correlations = gram / spreads / spreads[:, None]
    try:  # A Cholesky factorisation is far cheaper than eigenvalues, and usually proves full rank.
        if np.linalg.cholesky(correlations).diagonal().min() > 1e-3:
            return ()
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(correlations)
    shares = np.square(vectors[:, values < _SINGULAR * max(values[-1], 1.0)]).sum(1)
    features = np.unique(np.flatnonzero(shares > 1e-10) % matrix.width) - matrix.intercept
    return tuple(features[features >= 0].tolist())


def grams(matrix: Centered, factors: list[np.ndarray], num_scores: int) -> list[np.ndarray]:
    """`Σᵢ Fᵢ ⊗ xᵢxᵢᵀ` for each array of factors, whose row `i` is the lower triangle of `Fᵢ`."""
    first, second = np.tril_indices(num_scores)
    parts = matrix.grams(np.concatenate([factor.T for factor in factors]))
    joined = []
    for own in np.split(parts, len(factors)):
        blocks = np.empty((num_scores, matrix.width) * 2)
        blocks[first, :, second] = blocks[second, :, first] = own
        joined.append(blocks.reshape(num_scores * matrix.width, -1))
    return joined


def cluster_products(
    matrix: Centered, gradients: np.ndarray, cluster: np.ndarray, *more: np.ndarray
) -> np.ndarray:
    """`Σ gcgcᵀ`, where `gc` is the gradient by the coefficients, summed over a cluster's rows.

    `more` holds those sums for any further coefficients.
    """
    x, places = matrix.whole(), (cluster, np.arange(len(cluster)))
    sums = [sparse.csr_array((column, places)) @ x for column in gradients.T]
    joined = side_by_side([*sums, *more])
    return dense(joined.T @ joined)


def _spans_constant(matrix: Centered, hessian: np.ndarray, weights: np.ndarray) -> bool:
    """Whether weighted least squares on columns with no intercept reproduces a column of ones."""
    gram = hessian[: matrix.width, : matrix.width]
    sums = sum(weights[rows] @ block.features for rows, block in matrix.blocks())
    coefficients = _inverse(gram) @ sums
    residuals = np.concatenate([block.features @ coefficients - 1 for _, block in matrix.blocks()])
    return bool(weights @ residuals**2 < 1e-16 * weights.sum())


def _constant_column(x: Any) -> tuple[int, float] | None:
    """The position and the value of a column that holds one number other than 0."""
    lowest, highest = (dense(bound).ravel() for bound in (x.min(0), x.max(0)))
    found = np.flatnonzero((lowest == highest) & (lowest != 0))
    return (int(found[0]), float(lowest[found[0]])) if len(found) else None


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a positive definite matrix.

    It uses NumPy alone, because SciPy's BLAS threads would compete with NumPy's.
    """
    spreads = np.sqrt(matrix.diagonal())
    root = np.linalg.inv(np.linalg.cholesky(matrix / spreads / spreads[:, None])) / spreads
    return root.T @ root
