"""Linear discriminant analysis, in closed form."""

import numbers
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tflogreg.families.options import logistic_family
from tflogreg.solvers.data.blocks import WIDE, Block, symmetric
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.diagnostics.classes import check_classes

MAX_FEATURES = 20_000
"""The covariance matrix takes 3.2 GB at this limit, and a few of them are held at once."""

# Unless the design's dtype is fixed, float32 gives way to float64 where it would leave the scores
# with this relative error, or where a feature has so small a share of its variance to itself.
_SCORE_ERROR, _FLOAT32_PIVOT = 1e-5, 1e-4

type Shrinkage = float | str | None


def check_shrinkage(shrinkage: Any) -> None:
    """Raises unless it is None, "auto" or a number from 0 to 1."""
    is_share = isinstance(shrinkage, numbers.Real) and 0 <= float(shrinkage) <= 1
    if not (is_share or shrinkage is None or (isinstance(shrinkage, str) and shrinkage == "auto")):
        raise ValueError(
            '`shrinkage` must be None, a number from 0 to 1, or "auto" for Ledoit-Wolf. '
            f"Received: {shrinkage=}"
        )


class Discriminant:
    """The class means and the pooled covariance of a design, for any number of fits.

    Attributes:
        family: the family of the fitted scores: a softmax, or one logit for two classes.
        shares: each class's share of the weight.
    """

    def __init__(self, design: Design, num_classes: int) -> None:
        if design.num_features > MAX_FEATURES:
            raise ValueError(
                f"Discriminant analysis holds a covariance matrix, so it takes at most "
                f"{MAX_FEATURES:,} features. Select some, or use logistic regression. "
                f"Received: {design.num_features:,} features"
            )
        self.family = logistic_family(num_classes)
        check_classes(design, self.family)
        self._design = design
        self._has_few_rows = design.is_local and 2 * design.num_rows < design.num_features
        # Rounding a wide Gram matrix to float32 halves its cost, which is nearly all of the fit's.
        self._measure(
            design if design.width > WIDE and not self._has_few_rows else design.in_float64
        )

    def _measure(self, design: Design) -> None:
        """Sums the moments, with this design's products."""
        self._rows = design
        vars(self).pop("ledoit_wolf", None)
        self.shares, self._means = _class_means(self._rows, self.family.num_classes)
        # With few rows, `_within` holds the residuals `R`, and the covariance is `Rᵀ·R`.
        if self._has_few_rows:
            x, labels, weights, _ = design.whole()
            self._within = (x - self._means[labels]) * np.sqrt(weights / len(weights))[:, None]
            self._variances = np.square(self._within).sum(0)
        else:
            self._within = _covariance(self._rows, self.shares, self._means)
            self._variances = np.maximum(self._within.diagonal(), 0.0)
        self._between = self.shares @ np.square(self._means - self.shares @ self._means)
        # This variance, as a share of a feature's total, can't be told from rounding.
        epsilon = float(np.finfo(self._rows.product_dtype).eps)
        self._noise = max(epsilon, 1e-14) * np.sqrt(design.width)

    @property
    def means(self) -> np.ndarray:
        """Each class's mean row."""
        return self._means * self._design.scale + self._design.shift

    def fit(self, shrinkage: Shrinkage = None, priors: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias, in the design's dtype or, if that is too narrow, in float64.

        A number `shrinkage` moves the covariance that share of the way to its mean variance times
        the identity. `"auto"` moves it towards its own diagonal, by the `ledoit_wolf` share.
        """
        check_shrinkage(shrinkage)
        log_priors = np.log(self.shares if priors is None else self._checked(priors))
        centre = self.shares @ self._means
        offsets = self._means - centre
        solve = self._solve_by_rows if self._has_few_rows else self._solve
        if (slopes := solve(*self._shrinkage(shrinkage), offsets)) is None:
            self._measure(self._design.in_float64)
            return self.fit(shrinkage, priors)
        theta = np.column_stack([slopes, log_priors - np.sum(slopes * (offsets / 2 + centre), 1)])
        theta = theta if len(theta) > 2 else np.diff(theta, axis=0)
        return self._design.to_user(theta, self._dtype(slopes, offsets))

    def _dtype(self, slopes: np.ndarray, offsets: np.ndarray) -> np.dtype:
        """That of the weights. A score whose terms nearly cancel needs more digits than float32."""
        design = self._design
        if design.is_dtype_fixed:
            return design.dtype
        squares = (
            np.square(self.shares @ self.means / design.scale) + self._variances + self._between
        )
        error = np.finfo(design.dtype).eps / 4 * np.sqrt(np.square(slopes) @ squares).max()
        size = np.abs(slopes @ offsets.T).max(initial=1.0)
        return design.dtype if error <= _SCORE_ERROR * size else np.dtype(np.float64)

    @cached_property
    def ledoit_wolf(self) -> float:
        """The shrinkage of Ledoit and Wolf (2004), for the standardised residuals of the rows."""
        variances = self._variances
        varies = variances > self._noise * self._between
        precisions = np.divide(1.0, variances, out=np.zeros_like(variances), where=varies)
        if self._has_few_rows:
            squared_norm = np.square(self._within * precisions @ self._within.T).sum()
        else:
            squared_norm = precisions @ np.square(self._within) @ precisions
        distance = squared_norm - varies.sum()  # From the correlation matrix to the identity.
        scaled_means = self._means * precisions
        theta = np.column_stack([-2 * scaled_means, np.sum(scaled_means * self._means, 1)])

        def fourth_powers(block: Block) -> tuple[np.ndarray]:
            x = block.features
            if sparse.issparse(x):
                lengths = x.power(2) @ precisions
            else:
                lengths = np.einsum("ij,ij,j->i", x, x, precisions.astype(x.dtype))
            lengths = lengths + block.times(theta)[np.arange(len(lengths)), block.labels]
            return (block.weights @ np.square(lengths),)

        (mean,) = self._rows.mean(fourth_powers, len(theta))
        error = (mean - squared_norm) / self._design.total_weight
        return float(np.clip(error / distance, 0.0, 1.0)) if distance > 0 else 0.0

    def _checked(self, priors: Any) -> np.ndarray:
        priors = np.asarray(priors, np.float64)
        if priors.shape != self.shares.shape or not (
            priors.min() > 0 and abs(priors.sum() - 1) < 1e-5
        ):
            raise ValueError(
                f"`priors` must be {len(self.shares)} positive numbers, one a class, that sum to "
                f"1. Received: priors={priors.tolist()}"
            )
        return priors

    def _shrinkage(self, shrinkage: Shrinkage) -> tuple[float, np.ndarray]:
        """The share of the covariance that is kept, and what is added to its diagonal."""
        if isinstance(shrinkage, str):
            return 1.0 - self.ledoit_wolf, self.ledoit_wolf * self._variances
        share, units = float(shrinkage or 0.0), np.square(self._design.scale)
        return 1.0 - share, share * np.mean(self._variances * units) / units

    def _solve_by_rows(self, kept: float, added: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Like `_solve`, from the singular values of the residuals."""
        total, least = self._variances + self._between, np.sqrt(np.finfo(self._design.dtype).eps)
        # In these units what is added is the identity, or else each feature has a variance of 1.
        is_flat = kept * self._variances + added <= self._noise * total
        units = np.sqrt(np.where(is_flat, least * total, added) if added.any() else total)
        units[units == 0] = 1.0
        _, singular, axes = linalg.svd(self._within / units, False, check_finite=False)
        variances, rest = kept * singular**2 + added.any(), 1.0 if added.any() else least
        variances[variances <= self._noise] = least
        along = offsets / units @ axes.T
        return (along / variances @ axes + (offsets / units - along @ axes) / rest) / units

    def _solve(self, kept: float, added: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
        """`offsets` times the inverse of the shrunk covariance, whatever the features' units.

        It is `None` if the covariance must first be summed again in float64.
        """
        covariance = kept * self._within
        np.fill_diagonal(covariance, kept * self._variances + added)
        spread = np.sqrt(covariance.diagonal() + self._between)
        constant = np.flatnonzero(spread == 0)
        spread[constant] = covariance[constant, constant] = 1.0
        covariance /= spread
        covariance /= spread[:, None]
        offsets = offsets / spread
        factor, failed = linalg.lapack.dpotrf(covariance.T, lower=True)
        pivot = 0.0 if failed else factor.diagonal().min() ** 2
        may_widen = self._rows.product_dtype == np.float32 and not self._design.is_dtype_fixed
        if may_widen and pivot <= _FLOAT32_PIVOT:
            return None
        if pivot > self._noise:
            return linalg.cho_solve((factor, True), offsets.T, check_finite=False).T / spread
        # A direction without variance within the classes may be the very one that tells them
        # apart. A pseudo-inverse would drop it; here it gets a small variance, though not so small
        # that its scores would round the others away.
        variances, axes = linalg.eigh(covariance, driver="evd", check_finite=False)
        variances[variances <= self._noise] = np.sqrt(np.finfo(self._design.dtype).eps)
        return (offsets @ axes / variances) @ axes.T / spread


def _class_means(design: Design, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's share of the weight, and its mean row."""

    def class_sums(block: Block) -> list[np.ndarray]:
        return [
            block.sums((block.labels[:, None] == np.arange(num_classes)) * block.weights[:, None])
        ]

    (sums,) = design.mean(class_sums, num_classes)
    return sums[:, -1], sums[:, :-1] / sums[:, -1:]


def _covariance(design: Design, shares: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The covariance within the classes."""
    # Subtracting a centre first keeps the digits that cancel later, but would fill sparse rows.
    centre = (shares @ means * (not design.is_sparse)).astype(design.product_dtype)

    def add(block: Block, grams: list[np.ndarray]) -> None:
        x = block.features if design.is_sparse else block.features - centre
        Block(Rows(x, block.labels, block.weights), 0, False).add_gram(grams[0], block.weights)

    (gram,) = design.grams(add, [design.num_features], design.product_dtype, len(shares))
    return symmetric(gram) - (means - centre).T * shares @ (means - centre)
