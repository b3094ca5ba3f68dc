"""What the Keras loss classes share: dtypes, masks, weights, ragged batches and configs."""

import functools
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tflogreg import reduction
from tflogreg.kernels import Losses
from tflogreg.losses import ragged
from tflogreg.nn import conversion
from tflogreg.reduction import Divisor


class Batch(NamedTuple):
    """The tensors of one call. The predictions are as they came, with what Keras cached on them."""

    y_true: tf.Tensor
    y_pred: tf.Tensor
    dtype: tf.DType
    """The dtype of the result."""
    weights: tf.Tensor | None = None
    mask: tf.Tensor | None = None
    divisor: Divisor | None = None

    def widened(self, x: tf.Tensor) -> tf.Tensor:
        """`x` in a dtype that is computed at the result's precision, and in float32 at least."""
        if self.dtype == tf.float64:
            return tf.cast(x, tf.float64)
        return x if x.dtype.is_floating and x.dtype != tf.float64 else tf.cast(x, tf.float32)


class Loss(keras.losses.Loss):
    """A Keras loss that checks, and counts, only the entries that have weight.

    Keras's own `__call__` casts the labels to the loss's dtype, which changes large class indices,
    and multiplies by the weights, which turns an infinite loss of weight 0 into NaN.
    """

    _options: ClassVar[tuple[str, ...]] = ()
    """The attributes that go into the config."""
    _has_class_axis: ClassVar[bool] = True
    """Whether the last axis holds classes, as opposed to separate binary predictions."""

    axis: Any = -1

    def _losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    @conversion.entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if type(self).call is not Loss.call:  # A user's subclass has losses of its own.
            return super().__call__(y_true, y_pred, sample_weight)
        divisor = reduction.KERAS[self.reduction]
        result = self.reduced(y_true, y_pred, sample_weight, divisor, tf.as_dtype(self.dtype))
        if divisor not in (None, Divisor.ONE):
            result = reduction.per_replica(result)
        return tf.cast(result, self.dtype)

    @conversion.entry_point
    def reduced(
        self, y_true: Any, y_pred: Any, weights: Any, divisor: Divisor | None, dtype: tf.DType
    ) -> Any:
        """The loss of this replica's batch alone, in float32 or float64."""
        if ragged.is_ragged(y_true, y_pred):
            dense = functools.partial(self.reduced, dtype=dtype)
            y_true, y_pred = ragged.prepare(y_true, y_pred, self.axis, self._has_class_axis)
            return ragged.reduce(dense, y_true, y_pred, weights, divisor)
        batch = _batch(y_true, y_pred, dtype, weights)._replace(divisor=divisor)
        return reduction.reduce(self._losses(batch), divisor, batch.weights, batch.mask)

    @conversion.entry_point
    def call(self, y_true: Any, y_pred: Any) -> Any:
        """The loss of each sample, in the dtype of the predictions."""
        if isinstance(y_pred, keras.KerasTensor):
            return _SampleLosses(self)(y_true, y_pred)
        if ragged.is_ragged(y_true, y_pred):
            return tf.cast(self.reduced(y_true, y_pred, None, None, y_pred.dtype), y_pred.dtype)
        y_pred = conversion.as_tensor(y_pred, "y_pred")
        dtype = y_pred.dtype if y_pred.dtype.is_floating else tf.as_dtype(keras.config.floatx())
        batch = _batch(y_true, y_pred, dtype)
        losses = self._losses(batch)
        values = tf.cast(reduction.reduce(losses, None, mask=batch.mask), dtype)
        if losses.kept is not None:
            values._keras_mask = losses.kept
        return values

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._options}
        plain = {name: np.asarray(value).tolist() for name, value in options.items()}
        return {**super().get_config(), **plain}


@keras.saving.register_keras_serializable("tflogreg", "SampleLosses")
class _SampleLosses(keras.layers.Layer):
    """A loss function as a step of a functional model."""

    def __init__(self, loss: Loss, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.loss = keras.losses.get(loss)

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return self.loss.call(y_true, y_pred)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "loss": keras.losses.serialize(self.loss)}


def _batch(y_true: Any, y_pred: Any, dtype: tf.DType, weights: Any = None) -> Batch:
    mask = getattr(y_pred, "_keras_mask", None)
    hint = tf.float64 if dtype == tf.float64 else None
    if isinstance(y_true, tf.SparseTensor):
        y_true = tf.sparse.to_dense(y_true)
    if weights is not None:
        weights = conversion.as_tensor(weights, "sample_weight", hint)
    y_true = conversion.as_tensor(y_true, "y_true", hint)
    return Batch(y_true, conversion.as_tensor(y_pred, "y_pred", hint), dtype, weights, mask)
