"""Firth's penalised logistic regression.

The penalty is half the log-determinant of the information (Firth, "Bias reduction of maximum
likelihood estimates", Biometrika, 1993). It keeps the estimates finite under separation.
"""

import contextlib
from typing import Any

import numpy as np

from tflogreg import families
from tflogreg.matrices import slices
from tflogreg.solvers.climbing import Points

_LONGEST_STEP = 5.0  # A step may change a score by this much plus the size of the largest score.
# The information matrix, which is inverted, has the square of this condition number.
_MAX_CONDITION = 1e7
_CHOLESKY_CONDITION = 100.0
# With more rows, the exact Hessian costs more than the steps that it saves.
_MAX_NEWTON_ROWS = 200
_NOISE = 1e-13  # The relative rounding error of a sum over the rows.
_BATCH_ENTRIES = 2**17
_CACHED_ENTRIES = 2**14


class Likelihood:
    """The penalised log-likelihood of weighted successes and failures, for a full-rank design.

    The parameters `theta` are those of orthonormal columns. `to_design @ theta` gives the design's.
    It is a `climbing.Likelihood`.
    """

    is_concave = is_whitened = False

    def __init__(
        self, x: np.ndarray, successes: np.ndarray, failures: np.ndarray, offset: np.ndarray
    ) -> None:
        self._successes, self._failures, self._offset = successes, failures, offset
        self._totals = successes + failures
        triangle: Any = np.linalg.qr(x * np.sqrt(self._totals)[:, None], mode="r")
        self.to_design = np.linalg.inv(triangle)
        self._columns = np.ascontiguousarray((x @ self.to_design).T)
        # The start cancels as much of the offset as it can, so that the first scores are near 0.
        self.start = -self.project(offset)
        self.log_determinant = float(np.log(np.abs(triangle.diagonal())).sum())
        self.wants_newton = len(x) <= _MAX_NEWTON_ROWS
        self.batch_size = 1 + _BATCH_ENTRIES // x.size

    def project(self, scores: np.ndarray) -> np.ndarray:
        """The parameters that come closest to giving these scores."""
        return self._columns @ (self._totals * scores)

    def at(self, thetas: np.ndarray, with_curvature: bool = False) -> Points:
        """The value is -inf where the information rounds to singular."""
        columns = self._columns
        scores = thetas @ columns + self._offset
        loss, slopes, variances = families.Logit().terms(self._successes, self._failures, scores)
        whitened, diagonal, condition = _orthonormalize(columns * np.sqrt(variances)[:, None, :])
        leverages, skews = np.einsum("bpi,bpi->bi", whitened, whitened), np.tanh(0.5 * scores)
        value = np.log(diagonal).sum(1) - loss.sum(1)
        value[~(condition < _MAX_CONDITION)] = -np.inf
        gradient = -(slopes + 0.5 * leverages * skews) @ columns.T
        curvature = None
        if with_curvature and self.wants_newton:  # The exact Hessian has a term for each two rows.
            own = variances + leverages * (1 - 3 * skews**2) / 4
            curvature = np.empty((*thetas.shape, len(columns)))
            for some in slices(len(thetas), 1 + _CACHED_ENTRIES // scores.shape[1] ** 2):
                pairs = whitened[some].mT.copy() @ whitened[some]
                pairs *= pairs
                skewed = columns * skews[some, None]
                curvature[some] = 0.5 * (skewed @ pairs @ skewed.mT)
                curvature[some] += columns * own[some, None] @ columns.T
        elif with_curvature:  # This estimate counts each row's leverage as extra trials.
            curvature = columns * (variances * (1 + leverages / self._totals))[:, None] @ columns.T
        return Points(value, gradient, _NOISE * (np.abs(value) + condition), curvature)

    def safe_lengths(self, thetas: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Where the information is nearly singular, a full step is far too long."""
        longest = _LONGEST_STEP + np.abs(thetas @ self._columns).max(1)
        return np.minimum(longest / np.abs(steps @ self._columns).max(1), 1.0)


def _orthonormalize(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Qᵀ and the diagonal of R in each `columnsᵀ = QR`, with estimates of the condition numbers."""
    whitened, diagonal = np.empty_like(columns), np.empty(columns.shape[:2])
    condition = np.full(len(columns), np.inf)
    # This way is several times faster than QR, but squares the condition number.
    with contextlib.suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(columns @ columns.mT)
        inverse = np.linalg.inv(factor)
        condition = (np.abs(factor).max((1, 2)) * np.abs(inverse).max((1, 2))) ** 2
        whitened, diagonal = inverse @ columns, factor.diagonal(0, 1, 2).copy()
    if (is_hard := ~(condition < _CHOLESKY_CONDITION**2)).any():
        q, r = np.linalg.qr(columns[is_hard].mT)
        whitened[is_hard], diagonal[is_hard] = q.mT, np.abs(r.diagonal(0, 1, 2))
        least = diagonal[is_hard].min(1)
        condition[is_hard] = np.where(least > 1e-150, np.abs(r).max((1, 2)) / least, np.inf)
    return whitened, diagonal, condition
