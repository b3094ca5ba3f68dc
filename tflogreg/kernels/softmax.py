"""The softmax family.

Some `tf.where`s here stand for plain arithmetic. XLA hands a reduction, with the arithmetic on
both sides of it, to a library that stores whatever it shares with other operations. A selection
keeps that arithmetic in XLA's own loops, which store nothing.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tflogreg.checks import inside_xla
from tflogreg.kernels.primitives import (
    has_short_rows,
    row_marks,
    row_max,
    row_pick,
    row_sum,
    row_sum_of,
    stored,
    width,
)

_LIFT = 2.0**60


class Summary(NamedTuple):
    """The sums that a row's loss shares with its gradient. Each keeps the class axis."""

    peak: tf.Tensor
    rest: tf.Tensor
    """`Σ exp(z - peak) - 1`, summed so that the peak's 1 never absorbs the small terms."""
    label_sum: tf.Tensor


def _peak(scores: tf.Tensor) -> tf.Tensor:
    # A row of masked classes gets a finite peak, so that its exponentials are 0 and not NaN.
    peak = row_max(scores)
    return tf.where(peak < scores.dtype.min, tf.constant(scores.dtype.min, scores.dtype), peak)


def _shift(scores: tf.Tensor, peak: tf.Tensor) -> tf.Tensor:
    # An infinite peak minus itself would be NaN.
    return tf.where(tf.equal(scores, math.inf), tf.constant(0, scores.dtype), scores - peak)


def _lifted_exp(shifted: tf.Tensor) -> tf.Tensor:
    # TensorFlow flushes subnormal numbers to 0, but many of them can add up to a normal one.
    root = tf.exp(0.5 * shifted)
    return root * (root * _LIFT)


def _rest(shifted: tf.Tensor) -> tf.Tensor:
    # Below 1.5, every term but the peak's is under 0.5, so `min(e, 1 - e)` drops just the peak.
    lifted = _lifted_exp(shifted)
    total = row_sum(lifted) / _LIFT
    without_peak = row_sum(tf.minimum(lifted, _LIFT - lifted)) / _LIFT
    return tf.where(total < 1.5, without_peak, total - 1.0)


def _without_share(
    shifted: tf.Tensor, is_labelled: tf.Tensor, share: tf.Tensor | float
) -> tf.Tensor:
    """Lifted terms that give `_rest` in one sum: each label takes its share of the peak's 1.

    The loss is tiny only if the whole label is on the peak, whose term is then exactly 0.
    """
    lifted = _lifted_exp(shifted)
    return tf.where(is_labelled, lifted - share * _LIFT, lifted)


def _fastest_form(labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    if labels.dtype.is_integer and has_short_rows(scores):
        return tf.cast(row_marks(scores, labels), scores.dtype)
    return labels


def log_softmax(scores: tf.Tensor) -> tf.Tensor:
    """The log-probabilities along the last axis."""
    shifted = _shift(scores, _peak(scores))
    return shifted - tf.math.log1p(_rest(shifted))


def log_softmax_gradient(scores: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    """Minus the loss's gradient, with `upstream`, of any sign, in the labels' place."""
    peak = _peak(scores)
    summary = Summary(peak, _rest(_shift(scores, peak)), row_sum(upstream))
    return -gradient(upstream, scores, summary)


def softmax(scores: tf.Tensor) -> tf.Tensor:
    """The probabilities along the last axis."""
    exponentials = tf.exp(_shift(scores, _peak(scores)))
    return exponentials / tf.maximum(row_sum(exponentials), 1.0)


def center(probabilities: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
    """`direction` minus its mean under `probabilities`."""
    # Measured from the likeliest class, the mean keeps the terms that its own would absorb.
    likeliest = tf.cast(probabilities > 0.5, direction.dtype)
    direction -= row_sum(tf.math.multiply_no_nan(direction, likeliest))
    return direction - row_sum(tf.math.multiply_no_nan(direction, probabilities))


def value(labels: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, Summary]:
    """The loss `-Σ y log softmax(z)`, for class indices or for any non-negative `y`."""
    peak = stored(_peak(scores), scores)
    if labels.dtype.is_floating:
        label_sum = stored(row_sum(labels), scores)
        divisor = tf.maximum(label_sum, np.finfo(scores.dtype.name).tiny)
        lifted = row_sum_of(
            lambda y, z: _without_share(_shift(z, peak), tf.not_equal(y, 0.0), y / divisor),
            labels,
            scores,
        )
        at_label = row_sum_of(
            lambda y, z: tf.math.multiply_no_nan(_shift(z, peak), y), labels, scores
        )
    else:
        label_sum, column = tf.ones_like(peak), tf.expand_dims(tf.cast(labels, tf.int32), -1)
        lifted = row_sum_of(
            lambda j, z: _without_share(_shift(z, peak), tf.equal(column, j), 1.0),
            tf.range(width(scores)),
            scores,
        )
        at_label = _shift(row_pick(scores, labels), peak)
    rest = tf.where(lifted < 0.0, tf.constant(0, lifted.dtype), lifted / _LIFT)
    loss = label_sum * tf.math.log1p(rest) - at_label
    return tf.squeeze(loss, -1), Summary(peak, rest, label_sum)


def gradient(
    labels: tf.Tensor, scores: tf.Tensor, summary: Summary, scale: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """`scale · (p · Σy - y)`, arranged so that `p - 1` doesn't round to 0.

    `scale` has one value a row. Where it is 0, so is the result, whatever the row holds.
    """
    labels = _fastest_form(labels, scores)
    if inside_xla() and not has_short_rows(scores):
        # The same numbers by other operations, or XLA would store them for both passes to share.
        half = _shift(0.5 * scores, 0.5 * summary.peak)
    else:
        half = 0.5 * _shift(scores, summary.peak)
    exponentials = tf.square(tf.exp(half))
    if labels.dtype.is_floating:
        numerator = summary.label_sum * exponentials - labels - labels * summary.rest
    else:
        at_label = exponentials - 1.0 - summary.rest
        numerator = tf.where(row_marks(scores, labels), at_label, exponentials)
    factor = tf.math.multiply_no_nan(tf.math.reciprocal(1.0 + summary.rest), scale)
    return tf.math.multiply_no_nan(numerator, factor)


def curvature_product(labels: tf.Tensor, scores: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
    """`Σy · (diag(p) - p pᵀ) · direction`."""
    p = softmax(scores)
    product = p * center(p, direction)
    return product * row_sum(labels) if labels.dtype.is_floating else product
