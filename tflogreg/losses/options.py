"""Checks of the loss classes' options."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tflogreg.families import labels as label_rules
from tflogreg.families.arrays import Array
from tflogreg.kernels import checks, conversion, shapes
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.dtypes import widened


def finite_number(name: str, value: Any) -> float:
    """`value` as a `float`, if it is one finite number that can't change."""
    is_constant = not hasattr(value, "assign") and np.ndim(value) == 0
    number = np.asarray(value).item() if is_constant else None
    if not (isinstance(number, numbers.Real) and math.isfinite(number)):
        raise ValueError(
            f"`{name}` must be a finite number, not a variable. Received: {name}={value!r}"
        )
    return float(number)


def check_weights(name: str, weights: Any) -> None:
    """Refuses weights that are negative or not finite. Those being traced can't be seen yet."""
    if weights is None:
        return
    if conversion.is_tensor(weights):
        values = widened(xp.as_tensor(weights))
        is_wrong = xp.is_known_to_fail(xp.isfinite(values) & (values >= 0))
    else:
        values = np.array(
            list(weights.values()) if isinstance(weights, Mapping) else weights, float
        )
        is_wrong = not (np.isfinite(values) & (values >= 0)).all()
    if is_wrong:
        raise ValueError(f"`{name}` must be finite and not negative. Received: {weights}")


def listed(name: str, weights: Any, count: int | None) -> np.ndarray:
    """One weight a class, from a list, or from a mapping in which a class left out has 1."""
    if not isinstance(weights, Mapping):
        _check_length(name, np.shape(weights), count)
        return np.asarray(weights, np.float64)
    classes = [int(label) for label in weights]  # A saved config has strings as keys.
    if not all(0 <= label < (count or math.inf) for label in classes):
        raise checks.InvalidArgument(f"{_one_each(name, count)} Received: the classes {classes}")
    vector = np.ones(count or max(classes, default=0) + 1)
    vector[classes] = list(weights.values())
    return vector


def by_class(name: str, weights: Any, scores: Array, dtype: Any) -> Array:
    """The same as a tensor. The weights may be a tensor too, and the scores' width unknown."""
    count, width = scores.shape[-1], xp.width(scores)
    if isinstance(weights, Mapping):
        vector = xp.astype(listed(name, weights, count), dtype)
        if count is None:
            vector = keras.ops.pad(vector, [[0, width - vector.shape[0]]], constant_values=1.0)
        return vector
    vector = xp.astype(weights, dtype)
    _check_length(name, shapes.of(vector), count)
    if count is not None:
        return vector
    is_right = xp.equal(xp.width(vector), width)
    return graphs.guard(vector, is_right, _one_each(name, count), xp.shape(vector))


def _one_each(name: str, count: int | None) -> str:
    return f"`{name}` must have one number for each of the {count or 'predicted'} classes."


def _check_length(name: str, shape: Any, count: int | None) -> None:
    if not shapes.may_equal(shape, (count,)):
        raise checks.InvalidArgument(f"{_one_each(name, count)} Received: shape {shape}")


def of_labels(weights: Array, labels: Array) -> Array:
    """Each label's entry of `weights`. An invalid label gets 1, so that it isn't skipped."""
    indices, valid = label_rules.class_indices(labels, xp.width(weights))
    return xp.where(valid, xp.take(weights, indices), 1.0)
