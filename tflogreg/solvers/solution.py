"""What a fit is asked for, and what it returns."""

import math
import warnings
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np


class ConvergenceWarning(UserWarning):
    """The stored weights are not the optimum."""


@dataclass(frozen=True)
class Penalty:
    """`l1·Σ|W| + l2·ΣW²` on the kernel, and the same with its own factors on the bias."""

    l1: float = 0.0
    l2: float = 0.0
    bias_l1: float = 0.0
    bias_l2: float = 0.0

    def __post_init__(self) -> None:
        for name, factor in asdict(self).items():
            if not 0.0 <= factor < math.inf:
                raise ValueError(f"`{name}` must be finite and at least 0. Received: {factor}")

    @property
    def on_kernel(self) -> bool:
        """Whether the kernel is penalised at all."""
        return bool(self.l1 or self.l2)

    @property
    def on_bias(self) -> bool:
        """Whether the bias is."""
        return bool(self.bias_l1 or self.bias_l2)


@dataclass(frozen=True)
class Solution:
    """How a fit ended. It describes the weights as they are stored.

    Attributes:
        converged: Whether the weights are an optimum.
        objective: The loss plus the penalty at those weights.
        iterations: The number of steps taken.
        message: What happened and, if the fit didn't converge, what to do next.
        separated: Whether it failed because the classes are separated, so that no optimum exists.
    """

    converged: bool
    objective: float
    iterations: int
    message: str
    separated: bool = field(default=False, repr=False)

    def warn(self) -> None:
        """Unless the fit converged, warns whoever called the caller."""
        if not self.converged:
            warnings.warn(self.message, ConvergenceWarning, stacklevel=3)


class Fit(NamedTuple):
    """A kernel of shape (features, scores), a bias of shape (scores,), and how they were found.

    For a family with thresholds, the kernel has one column, and `bias` holds the thresholds.
    """

    kernel: np.ndarray
    bias: np.ndarray
    solution: Solution
