"""Measures of a classifier on labelled rows, and their sampling margins."""

import math
from typing import Any

import numpy as np

from tflogreg.families import Family


def measure(part: str, family: Family, scores: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """How well a family's `scores` predict the classes `y`, as columns such as `val_accuracy`.

    Balanced accuracy is the mean recall. Log loss is NaN for a model with no probabilities.
    """
    log_loss = math.nan
    if family.has_probabilities:
        log_loss = -family.log_probabilities(scores)[np.arange(len(y)), y].mean(dtype=np.float64)
    return _columns(part, family.classes(scores), y, log_loss)


def measure_baseline(part: str, y_train: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """How well the commonest class predicts `y`, with the classes' shares as probabilities."""
    shares = np.bincount(y_train) / len(y_train)
    return _columns(part, shares.argmax(), y, -np.log(shares[y]).mean())


def _columns(part: str, predicted: Any, y: np.ndarray, log_loss: float) -> dict[str, float]:
    is_right, sizes = predicted == y, np.bincount(y)
    recalls = np.bincount(y, is_right)[sizes > 0] / sizes[sizes > 0]
    return {
        f"{part}_accuracy": float(is_right.mean()),
        f"{part}_balanced_accuracy": float(recalls.mean()),
        f"{part}_log_loss": float(log_loss) + 0.0,
    }


def sampling_margin(accuracy: float, rows: int) -> float:
    """Half the width of the usual 95% interval for an accuracy measured on `rows` rows."""
    return 1.96 * math.sqrt(accuracy * (1 - accuracy) / rows)


def wilson_interval(share: Any, rows: Any) -> tuple[Any, Any]:
    """The 95% interval for a share of `rows` rows. Unlike the usual one, it has a width at 100%."""
    k = 1.96**2 / rows
    centre, half = share + k / 2, np.sqrt(k * share * (1 - share) + k**2 / 4)
    return (centre - half) / (1 + k), (centre + half) / (1 + k)
