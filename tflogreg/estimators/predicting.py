"""Predictions from coefficients, made quickly and in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tflogreg import families
from tflogreg.matrices import slices
from tflogreg.validation import check_finite

_BLOCK_SCORES = 2**16  # Predictions are made on blocks of rows whose scores stay in the cache.
# Features of another dtype are converted, so this limits the size of the copy.
_BLOCK_FEATURES = 2**21
_SHORT_ROW = 24


def map_scores(
    function: Callable[[np.ndarray], np.ndarray],
    x: Any,
    coef: np.ndarray,
    intercept: np.ndarray,
    offset: np.ndarray | None,
    names: Callable[[], list[str] | None],
) -> np.ndarray:
    """`function` of the scores, in blocks of rows so that only its result takes memory.

    `names` gives the names of the features, if an error needs them.
    """
    is_dense, size = isinstance(x, np.ndarray), _BLOCK_SCORES // len(coef)
    if is_dense:
        size = min(size, _BLOCK_FEATURES // max(coef.shape[1], 1))
    # Every block reads all the coefficients, so very small blocks would be slow.
    size = max(size, 64)
    # SciPy would otherwise make this copy for every block.
    kernel = coef.T if is_dense else np.ascontiguousarray(coef.T)

    def of_rows(block: Any, rows: slice) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            # NumPy reduces short rows several times faster when each column is contiguous.
            scores = (coef @ block.T).T if is_dense and len(coef) <= _SHORT_ROW else block @ kernel
            scores += intercept
            # A NaN or an infinity in a row also appears in its scores, which are cheaper to check.
            if not np.isfinite(scores.sum()):
                check_finite(x, names())
        if offset is not None:
            scores += offset[rows, None]
        return function(scores)

    if x.shape[0] <= size:
        return np.ascontiguousarray(of_rows(x, slice(None)))
    first = of_rows(x[:size], slice(size))
    result = np.empty((x.shape[0], *first.shape[1:]), first.dtype)
    result[:size] = first
    for rows in list(slices(x.shape[0], size))[1:]:
        result[rows] = of_rows(x[rows], rows)
    return result


def classes(family: families.Family, scores: np.ndarray) -> np.ndarray:
    """The predicted classes. `argmax` goes a row at a time, which is slow for many short rows."""
    if family.multilabel or not 1 < scores.shape[1] <= _SHORT_ROW or len(scores) < 1000:
        return family.classes(scores)
    by_class = family.decision_values(scores).T
    countdown = np.arange(len(by_class) - 1, -1, -1, dtype=np.int8)[:, None]
    return len(by_class) - 1 - ((by_class == by_class.max(0)) * countdown).max(0)


def probabilities(family: families.Family, scores: np.ndarray) -> np.ndarray:
    """The probabilities, with the predicted class's as the largest in each row.

    Enforcing that is costly, so it is done only if some row has a near tie.
    """
    if not family.multilabel:
        rounded = family.probabilities(scores)
        by_class = np.ascontiguousarray(rounded.T) if rounded.shape[1] <= _SHORT_ROW else rounded.T
        nearly_top = by_class.max(0) * (1 - 64 * np.finfo(rounded.dtype).eps)
        if np.count_nonzero(by_class >= nearly_top) == len(rounded):
            return rounded
    return families.predictions.probabilities(family, scores)
