"""Probabilities and votes whose largest entry is always the predicted class."""

import numpy as np
import tensorflow as tf

from tflogreg.families.base import Family
from tflogreg.families.coded import MultiLabel, OneVsOne


def probabilities(family: Family, scores: tf.Tensor) -> tf.Tensor:
    """The family's probabilities, moved by a rounding step where that breaks a false tie.

    One-vs-rest scores of 50 and 60, or a binary score of 1e-9, round to equal probabilities.
    """
    rounded, classes = family.probabilities(scores), family.classes(scores)
    if not isinstance(family, MultiLabel):
        return _put_first(rounded, classes)
    half = tf.constant(0.5, scores.dtype)
    is_on = tf.equal(classes, 1)
    settled = tf.where(is_on, _just_above(half), half)
    return _moved(rounded, (is_on & (rounded <= half)) | (~is_on & (rounded > half)), settled)


def votes(family: OneVsOne, scores: tf.Tensor) -> tf.Tensor:
    """Each class's votes, plus a fraction within ±0.2 that grows with its confidence."""
    counts, confidence = family.tally(scores)
    fraction = tf.math.atan(confidence) * (0.4 / np.pi)
    return _put_first(counts + fraction, family.classes(scores))


def _put_first(values: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    is_winner = tf.equal(classes[..., None], tf.range(tf.shape(values)[-1]))
    overtaken = tf.not_equal(tf.argmax(values, -1, output_type=tf.int32), classes)
    top = tf.reduce_max(values, -1, keepdims=True)
    return _moved(values, is_winner & overtaken[..., None], _just_above(top))


def _moved(values: tf.Tensor, where: tf.Tensor, to: tf.Tensor) -> tf.Tensor:
    # Added as a constant, so that the gradient stays that of `values`.
    return values + tf.stop_gradient(tf.where(where, to - values, tf.zeros((), values.dtype)))


def _just_above(x: tf.Tensor) -> tf.Tensor:
    return x * (1.0 + float(np.finfo(x.dtype.as_numpy_dtype).eps))
