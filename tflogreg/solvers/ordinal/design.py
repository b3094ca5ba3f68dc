"""A design whose parameters include ordered thresholds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows


class ThresholdDesign(Design):
    """The rows of `plain` in float64, with more parameters than columns.

    They are the weights, the gaps between the thresholds, and the intercept, which is minus the
    first threshold. So a narrow gap keeps its digits, and to the methods a gap looks like an
    unpenalised feature. For the user, the thresholds take the place of the bias.
    """

    def __init__(self, plain: Design, num_classes: int) -> None:
        if not plain.centered:
            raise ValueError(
                "An ordinal model's thresholds are its intercepts, so they can be neither left out "
                f"nor penalised. Received: intercept={plain.intercept}, center=False"
            )
        self.plain = plain = plain.in_float64
        vars(self).update(vars(plain), plain=plain, cache={})
        self.num_gaps = num_classes - 2
        self.gaps = slice(self.num_features, self.num_features + self.num_gaps)
        self.width += self.num_gaps
        self.typical = np.append(plain.typical, np.ones(self.num_gaps))

    @property
    def chunks(self) -> list[Rows] | None:
        return self.plain.chunks

    def blocks(self, num_scores: int = 1) -> Any:
        return self.plain.blocks(self.num_gaps + 2)

    def with_rows(self, chunks: Iterable[Rows], **options: Any) -> ThresholdDesign:
        return ThresholdDesign(self.plain.with_rows(chunks, **options), self.num_gaps + 2)

    def gram(self, *args: Any, **options: Any) -> np.ndarray:
        return self.plain.gram(*args, **options)

    def rises(self, theta: np.ndarray) -> np.ndarray:
        """How far each threshold is above the first."""
        return np.concatenate([[0.0], theta[0, self.gaps].cumsum()])

    def to_user(self, theta: np.ndarray, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
        kernel, _ = self.plain.to_user(theta, dtype)
        with np.errstate(all="ignore"):
            return kernel, (self.rises(theta) - theta[0, -1] + self.shift @ kernel).astype(dtype)

    def from_user(self, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        theta, gaps = self.plain.from_user(kernel, -bias[:1]), np.diff(bias.astype(np.float64))
        return np.concatenate([theta[0, :-1], gaps, theta[0, -1:]])[None]
