"""Linear discriminant analysis, in closed form."""

import numbers
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tflogreg.families.options import logistic_family
from tflogreg.solvers.blocks import Block, symmetric
from tflogreg.solvers.classes import check_classes
from tflogreg.solvers.design import Design

MAX_FEATURES = 20_000
"""The covariance matrix takes 3.2 GB at this limit, and a few of them are held at once."""

Shrinkage = float | str | None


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
        sums, gram = _moments(design, num_classes)
        self.shares = sums[:, -1]
        self._means = sums[:, :-1] / sums[:, -1:]
        self._within = gram[:-1, :-1] - sums[:, :-1].T @ self._means
        self._between = self.shares @ np.square(self._means - self.shares @ self._means)
        # The variance, as a share of a feature's total, that can't be told from rounding.
        self._noise = max(float(np.finfo(design.product_dtype).eps), 1e-14) * np.sqrt(len(gram))

    @property
    def means(self) -> np.ndarray:
        """Each class's mean row."""
        return self._means * self._design.scale + self._design.shift

    def fit(self, shrinkage: Shrinkage = None, priors: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias.

        A number `shrinkage` moves the covariance that share of the way to its mean variance times
        the identity. `"auto"` moves it towards its own diagonal, by the `ledoit_wolf` share.
        """
        check_shrinkage(shrinkage)
        log_priors = np.log(self.shares if priors is None else self._checked(priors))
        covariance = self._shrunk(shrinkage)
        centre = self.shares @ self._means
        offsets = self._means - centre
        slopes = self._solve(covariance, offsets)
        theta = np.column_stack([slopes, log_priors - np.sum(slopes * (offsets / 2 + centre), 1)])
        return self._design.to_user(theta if len(theta) > 2 else np.diff(theta, axis=0))

    @cached_property
    def ledoit_wolf(self) -> float:
        """Ledoit and Wolf's shrinkage for the rows, each minus its class mean, standardised."""
        variances = self._within.diagonal()
        varies = variances > self._noise * self._between
        precisions = np.divide(1.0, variances, out=np.zeros_like(variances), where=varies)
        squared_norm = precisions @ np.square(self._within) @ precisions
        distance = squared_norm - varies.sum()  # From the correlation matrix to the identity.
        scaled_means = self._means * precisions
        theta = np.column_stack([-2 * scaled_means, np.sum(scaled_means * self._means, 1)])

        def fourth_powers(block: Block) -> tuple[np.ndarray]:
            x = block.features
            if sparse.issparse(x):
                lengths = x.power(2) @ precisions
            else:
                lengths = np.einsum("ij,ij,j->i", x, x, np.append(precisions, 0).astype(x.dtype))
            lengths = lengths + block.scores(theta)[np.arange(len(lengths)), block.labels]
            return (block.weights @ np.square(lengths),)

        count = self._design.total_weight
        error = (self._design.total(fourth_powers, len(theta))[0] / count - squared_norm) / count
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

    def _shrunk(self, shrinkage: Shrinkage) -> np.ndarray:
        variances, units = np.maximum(self._within.diagonal(), 0.0), np.square(self._design.scale)
        if isinstance(shrinkage, str):
            share, target = self.ledoit_wolf, variances
        else:
            share, target = float(shrinkage or 0.0), np.mean(variances * units) / units
        covariance = (1.0 - share) * self._within
        np.fill_diagonal(covariance, (1.0 - share) * variances + share * target)
        return covariance

    def _solve(self, covariance: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`offsets · covariance⁻¹`, whatever the features' units. Overwrites `covariance`."""
        spread = np.sqrt(covariance.diagonal() + self._between)
        constant = np.flatnonzero(spread == 0)
        spread[constant] = covariance[constant, constant] = 1.0
        covariance /= spread
        covariance /= spread[:, None]
        offsets = offsets / spread
        factor, failed = linalg.lapack.dpotrf(covariance.T, lower=True)
        if not failed and factor.diagonal().min() ** 2 > self._noise:
            return linalg.cho_solve((factor, True), offsets.T, check_finite=False).T / spread
        # A direction without variance within the classes may be the very one that tells them
        # apart. A pseudo-inverse would drop it; here it gets a small variance, though not so small
        # that its scores would round the others away.
        variances, axes = linalg.eigh(covariance, driver="evd", check_finite=False)
        variances[variances <= self._noise] = np.sqrt(np.finfo(self._design.dtype).eps)
        return (offsets @ axes / variances) @ axes.T / spread


def _moments(design: Design, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's sum of rows, and the Gram matrix, both over the total weight."""
    sums, lower = np.zeros((num_classes, design.width)), np.zeros((design.width,) * 2, order="F")
    part = np.empty_like(lower, design.gram_dtype)
    for block in design.blocks(num_classes):
        # Weights near 1 add no rounding, and summing the blocks in float64 adds little.
        weights = block.weights * (design.num_rows / design.total_weight)
        sums += block.sums((block.labels[:, None] == np.arange(num_classes)) * weights[:, None])
        part.fill(0.0)
        block.add_gram(part, weights)
        lower += part
    sums, lower = design.workers.sum(sums, lower)
    return sums / design.num_rows, symmetric(lower) / design.num_rows
