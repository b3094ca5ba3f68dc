"""Checks of the loss classes' options."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.families import labels as label_rules
from tflogreg.families import namespace
from tflogreg.kernels import checks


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
    """Refuses weights that are negative or not finite. Those in a graph can't be seen yet."""
    if weights is None or tf.is_symbolic_tensor(weights):
        return
    values = np.asarray(list(weights.values()) if isinstance(weights, Mapping) else weights, float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"`{name}` must be finite and not negative. Received: {weights}")


def by_class(name: str, weights: Any, scores: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """One weight a class, from a sequence, or from a mapping in which a class left out has 1."""
    xp, count = namespace(scores), scores.shape[-1]
    message = f"`{name}` must have one number for each of the {count or 'predicted'} classes."
    if isinstance(weights, Mapping):
        classes = [int(label) for label in weights]  # A saved config has strings as keys.
        if not all(0 <= label < (count or math.inf) for label in classes):
            raise checks.InvalidArgument(f"{message} Received: the classes {classes}")
        values = xp.astype(np.array(list(weights.values()), float), dtype)
        ones = tf.ones([xp.width(scores)], dtype)
        return tf.tensor_scatter_nd_update(ones, np.array(classes, int).reshape(-1, 1), values)
    vector = xp.astype(weights, dtype)
    if not vector.shape.is_compatible_with([count]):
        raise checks.InvalidArgument(f"{message} Received: shape {vector.shape}")
    if count is not None:
        return vector
    fits = tf.equal(tf.size(vector), xp.width(scores))
    return checks.guard(vector, fits, message, tf.shape(vector))


def of_labels(weights: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Each label's entry of `weights`. An invalid label gets 1, so that it isn't skipped."""
    indices, valid = label_rules.class_indices(labels, tf.size(weights))
    return tf.where(valid, tf.gather(weights, indices), tf.ones((), weights.dtype))
