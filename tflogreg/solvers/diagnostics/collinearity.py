"""Finds constant combinations of features, which leave an unpenalised optimum undetermined."""

import numpy as np

from tflogreg.solvers.data.blocks import symmetric
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import feature_names
from tflogreg.solvers.methods.descent import Outcome
from tflogreg.solvers.objective import Objective

_MAX_WIDTH = 2048  # A wider fit returns any of the equal optima, to save an eigendecomposition.
_NULL_EIGENVALUE = 1e-13  # As a share of the largest, this is a float64 Gram matrix's rounding.
_SAME_VALUE = 1e-12  # The relative rounding error of a value.
# A weight that fits only noise lowers the summed loss by χ²/2, which all but never reaches this.
_CHANCE_GAIN = 10.0


class _NullSpace:
    """The changes to the kernel that the bias can cancel, or that change no score anyway."""

    def __init__(self, design: Design) -> None:
        d, gram = design.num_features, symmetric(design.in_float64.gram())
        self._means = gram[-1, :d] if design.centered else np.zeros(d)
        covariance = gram[:d, :d] - np.outer(self._means, self._means)
        self._spreads = np.sqrt(np.maximum(covariance.diagonal(), 0.0))
        self._spreads[self._spreads == 0] = 1.0
        values, vectors = np.linalg.eigh(covariance / self._spreads / self._spreads[:, None])
        self.basis = vectors[:, values < _NULL_EIGENVALUE * values.max(initial=1.0)]

    def remove_from(self, theta: np.ndarray) -> np.ndarray:
        """The same scores from the smallest weights, as measured on standardised features."""
        d = len(self._means)
        excess = (theta[:, :d] * self._spreads) @ self.basis @ self.basis.T / self._spreads
        theta = theta.copy()
        theta[:, :d] -= excess
        theta[:, -1] += excess @ self._means  # The means are 0 unless there is an intercept.
        return theta


def effective(design: Design, change: np.ndarray) -> np.ndarray:
    """A change to each score's weights, without the part that changes no score."""
    return change if design.width > _MAX_WIDTH else _NullSpace(design).remove_from(change)


def smallest_optimum(objective: Objective, outcome: Outcome) -> tuple[Outcome, str | None]:
    """Of the equal optima that collinear features leave, the one that shares the weight evenly.

    With it comes a reason, if that is no optimum.
    """
    design = objective.design
    if design.width > _MAX_WIDTH or not (null_space := _NullSpace(design)).basis.size:
        return outcome, None
    theta = null_space.remove_from(objective.by_score(outcome.theta)).reshape(objective.shape)
    smallest = outcome._replace(theta=theta, value=objective.in_float64.value(theta))
    gain = smallest.value - outcome.value
    if gain <= _SAME_VALUE * objective.magnitude(outcome.value):
        return smallest, None
    # The features are only nearly collinear. Their difference may be real, or only rounding.
    weights = null_space.basis.shape[1] * objective.num_scores
    is_large = np.abs(outcome.theta * 1e-3).max() > np.abs(theta).max()
    if (
        design.dtype == np.float64
        or not is_large
        or gain * design.num_rows > _CHANCE_GAIN * weights
    ):
        return outcome, None
    features = np.flatnonzero(np.square(null_space.basis).sum(1) > 1e-10)
    return smallest, (
        f"These are collinear but for their rounding to {design.dtype.name}, and the optimum would "
        f"fit that rounding: {feature_names(features, design.feature_names)}. Drop the redundant "
        "ones, or add an `l2` penalty."
    )
