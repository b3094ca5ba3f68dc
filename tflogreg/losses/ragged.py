"""Ragged batches, as dense ones of all their entries."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tflogreg.kernels import checks, reduction
from tflogreg.kernels.reduction import Divisor
from tflogreg.kernels.tensorflow import graphs


def prepare(y_true: Any, y_pred: Any, axis: Any, has_class_axis: bool) -> tuple[Any, Any]:
    """Both tensors, with a dense axis where they had a ragged one of classes."""
    if isinstance(y_true, tf.RaggedTensor) != isinstance(y_pred, tf.RaggedTensor):
        raise checks.InvalidArgument(
            "`y_true` and `y_pred` must both be ragged, or neither. "
            f"Received: {type(y_true).__name__} and {type(y_pred).__name__}"
        )
    if axis not in (-1, y_pred.shape.rank - 1):
        raise checks.InvalidArgument(f"Ragged batches need `axis=-1`. Received: axis={axis}")
    if has_class_axis and y_pred.ragged_rank == y_pred.shape.rank - 1:
        if y_true.ragged_rank == y_pred.ragged_rank:
            y_true = _with_dense_last_axis(y_true)
        y_pred = _with_dense_last_axis(y_pred)
    return y_true, y_pred


def reduce(dense: Callable, y_true: Any, y_pred: Any, weights: Any, divisor: Divisor | None) -> Any:
    """The result of `dense(y_true, y_pred, weights, divisor)` for a ragged batch."""
    if not isinstance(y_pred, tf.RaggedTensor):
        return dense(y_true, y_pred, weights, divisor)
    labels, predictions = _values(y_true, y_pred, y_pred.values)
    if predictions.shape.rank > 1:
        result = dense(labels, predictions, _weights_of_values(weights, y_pred), divisor)
        return y_pred.with_values(result) if divisor is None else result
    # Binary predictions: a sample's loss is the mean of its own, however many it has.
    if isinstance(weights, tf.RaggedTensor):
        return reduce(dense, y_true[..., None], y_pred[..., None], weights, divisor)
    each = dense(labels[:, None], predictions[:, None], _weights_of_values(weights, y_pred), None)
    lengths = tf.cast(y_pred.row_lengths(), each.dtype)
    means = tf.math.divide_no_nan(tf.reduce_sum(y_pred.with_values(each), -1), lengths)
    if divisor is None:
        return means
    weights, _ = reduction.combine(means, weights, None, means.dtype)
    return reduction.divide(tf.reduce_sum(means), divisor, means, weights, None)


def _values(y_true: tf.RaggedTensor, y_pred: tf.RaggedTensor, passed: Any) -> tuple[Any, Any]:
    """The values of `y_true`, and `passed`, once the two tensors' rows are found to match."""
    message = "The rows of ragged labels, predictions and weights must have the same lengths."
    same = graphs.equal(*(tf.cast(x.row_splits, tf.int32) for x in (y_true, y_pred)))
    return y_true.values, _guarded(passed, same, message, y_true, y_pred)


def _weights_of_values(weights: Any, y_pred: tf.RaggedTensor) -> Any:
    """A weight for each entry, from one for each entry, for each row or for all."""
    if isinstance(weights, tf.RaggedTensor):
        return _values(y_pred, weights, weights.values)[1]
    if weights is None:
        return None
    by_row = reduction.spread(
        tf.convert_to_tensor(weights, dtype_hint=tf.float64), y_pred.row_lengths()
    )
    by_value = tf.gather(by_row, y_pred.value_rowids())
    return tf.reshape(by_value, [-1] + [1] * max(y_pred.values.shape.rank - 2, 0))


def _with_dense_last_axis(x: tf.RaggedTensor) -> Any:
    if x.ragged_rank > 1:
        return x.with_values(_with_dense_last_axis(x.values))
    dense = x.to_tensor()
    message = "Every row of a ragged batch must have the same number of classes."
    uniform = tf.equal(tf.size(dense), tf.size(x.values))
    return _guarded(dense, uniform, message, x)


def _guarded(x: Any, condition: tf.Tensor, message: str, *received: tf.RaggedTensor) -> Any:
    lengths = [r.row_lengths() for r in received]
    return tf.ragged.map_flat_values(graphs.guard, x, condition, message, *lengths)
