"""Measures of a classifier on labelled rows, and their sampling margins."""

import math
from typing import Any, NamedTuple

import numpy as np

from tflogreg.families import Family


class Measures(NamedTuple):
    """Balanced accuracy is the mean recall. Log loss is NaN for a model with no probabilities."""

    accuracy: float
    balanced_accuracy: float
    log_loss: float

    def named(self, part: str) -> dict[str, float]:
        """The measures as table columns, such as `val_accuracy`."""
        return {f"{part}_{name}": value for name, value in self._asdict().items()}


def measure(family: Family, scores: np.ndarray, y: np.ndarray) -> Measures:
    """How well a family's `scores` predict the class indices `y`."""
    log_loss = math.nan
    if family.has_probabilities:
        log_loss = -family.log_probabilities(scores)[np.arange(len(y)), y].mean(dtype=np.float64)
    return _measures(family.classes(scores), y, log_loss)


def measure_baseline(y_train: np.ndarray, y: np.ndarray) -> Measures:
    """How well the commonest class predicts `y`, with the classes' shares as probabilities."""
    shares = np.bincount(y_train) / len(y_train)
    return _measures(shares.argmax(), y, -np.log(shares[y]).mean())


def _measures(predicted: np.ndarray | np.integer, y: np.ndarray, log_loss: float) -> Measures:
    is_right, sizes = predicted == y, np.bincount(y)
    recalls = np.bincount(y, is_right)[sizes > 0] / sizes[sizes > 0]
    return Measures(float(is_right.mean()), float(recalls.mean()), float(log_loss) + 0.0)


def sampling_margin(accuracy: float, rows: int) -> float:
    """Half the width of the usual 95% interval for an accuracy measured on `rows` rows."""
    return 1.96 * math.sqrt(accuracy * (1 - accuracy) / rows)


def wilson_interval(share: Any, rows: Any) -> tuple[Any, Any]:
    """The 95% interval for a share of `rows` rows. Unlike the usual one, it has a width at 100%."""
    k = 1.96**2 / rows
    centre, half = share + k / 2, np.sqrt(k * share * (1 - share) + k**2 / 4)
    return (centre - half) / (1 + k), (centre + half) / (1 + k)
