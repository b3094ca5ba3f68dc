"""The training rows, and the parts of them that are held out in turn."""

import numpy as np

from tflogreg import memory, solvers
from tflogreg.datasets import Data, splits

NUM_FOLDS = 5
# Above this, a tenth of the rows is enough to choose by, and five paths would be slow.
_MOST_ROWS_TO_CROSS_VALIDATE = 5000


class Folds:
    """The features `x` and labels `y`, with the rows that each fold holds out.

    Attributes:
        held: all the rows that are held out, fold after fold.
        fit_in_memory: whether the designs of all the folds can be kept at once.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, parts: list[np.ndarray]) -> None:
        self.x, self.y, self.parts, self.held = x, y, parts, np.concatenate(parts)
        # A design holds its rows in up to two precisions, and LDA adds a covariance or residuals.
        size = x.nbytes + 8 * x.shape[1] * (len(x) + min(x.shape[1], 2 * len(x)))
        self.fit_in_memory = len(parts) == 1 or len(parts) * size <= memory.limit()
        self._designs: dict[int, solvers.Design] = {}

    @classmethod
    def for_choosing(cls, x: np.ndarray, data: Data, seed: int) -> Folds:
        """Cross-validation for small data, and one held-out tenth for large data."""
        y, groups = data.y_train, data.train_groups
        if len(y) <= _MOST_ROWS_TO_CROSS_VALIDATE:
            return cls(x, y, splits.stratified_folds(y, NUM_FOLDS, seed, groups))
        return cls(x, y, [splits.stratified_split(y, splits.VALIDATION_FRACTION, seed, groups)[1]])

    def design(self, fold: int) -> solvers.Design:
        """The rows that a fold trains on."""
        if fold not in self._designs:
            if not self.fit_in_memory:
                self.release()
            weights = np.ones(len(self.y))
            weights[self.parts[fold]] = 0
            self._designs[fold] = solvers.Design.from_arrays(self.x, self.y, weights)
        return self._designs[fold]

    def release(self) -> None:
        """Free the designs, each of which holds a copy of the features."""
        self._designs.clear()
