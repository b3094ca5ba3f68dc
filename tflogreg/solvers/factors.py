"""Factors that make the penalty differ from one feature to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tflogreg.solvers.data.design import Design


@dataclass(frozen=True, eq=False)
class Factors:
    """Turns the kernel's penalty into `l1·Σ weights·|scales·W| + l2·Σ weights·(scales·W)²`.

    Each has an entry for each feature, or is None for all ones. A 0 in either leaves that feature
    unpenalised. With `Design.spreads` as the scales, the features' units don't matter.
    """

    weights: Any = None
    scales: Any = None

    def of_features(self, features: np.ndarray) -> Factors:
        """Those of the features with these indices."""
        parts = self.weights, self.scales
        return Factors(*(part if part is None else np.asarray(part)[features] for part in parts))


class FeaturePenalties:
    """What the factors come to in the units of one design.

    Attributes:
        absolute: The factor of each weight's absolute value, for `l1=1`.
        squared: The factor of its square, for `l2=1`.
        equalizers: Multiplied by these, all the penalised features have the same L2 penalty.
        free: The indices of the features that are not penalised.
    """

    def __init__(self, design: Design, factors: Factors | None = None) -> None:
        factors = factors or Factors()
        weights = _checked("weights", factors.weights, design.num_features)
        scales = _checked("scales", factors.scales, design.num_features)
        is_zero = (weights == 0) | (scales == 0)
        is_free = is_zero
        if is_zero.any() and design.centered:
            # The bias does the work of a constant feature, whose weight any penalty keeps at 0.
            is_free = is_zero & (design.spreads > 0)
        self.free = np.flatnonzero(is_free)
        weights, scales = np.where(is_zero, 1.0, weights), np.where(is_zero, 1.0, scales)
        with np.errstate(all="ignore"):
            sizes = np.where(is_free, 0.0, scales / np.abs(design.scale))
            self.absolute, self.squared = weights * sizes, weights * sizes**2
            self.equalizers = design.scale / scales / np.sqrt(weights)


def _checked(name: str, values: Any, count: int) -> np.ndarray:
    if values is None:
        return np.ones(count)
    array = np.asarray(values, np.float64)
    if array.shape != (count,) or not ((array >= 0) & (array < np.inf)).all():
        raise ValueError(
            f"The penalty's `{name}` must be {count} finite numbers of at least 0, one for each "
            f"feature. Received: {array}"
        )
    return array
