"""What the Keras loss classes share: dtypes, masks, weights, ragged batches and configs."""

import functools
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tflogreg.kernels import internals, shapes
from tflogreg.kernels import reduction as reductions
from tflogreg.kernels.reduction import Divisor, Losses
from tflogreg.losses import ragged
from tflogreg.nn import conversion


class Call(NamedTuple):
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

    def __init__(self, name: str | None, reduction: str | None, dtype: Any) -> None:
        super().__init__(name=name, reduction=reductions.keras_name(reduction), dtype=dtype)
        self._has_own_dtype = dtype is not None

    def _losses(self, call: Call) -> Losses:
        raise NotImplementedError

    @conversion.entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if type(self).call is not Loss.call:  # A user's subclass has losses of its own.
            return super().__call__(y_true, y_pred, sample_weight)
        divisor = reductions.KERAS[self.reduction]
        result = self.reduced(y_true, y_pred, sample_weight, divisor, tf.as_dtype(self.dtype))
        if divisor not in (None, Divisor.ONE):
            result = reductions.per_replica(result)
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
        call = _call(y_true, y_pred, dtype, weights)._replace(divisor=divisor)
        result = reductions.reduce(self._losses(call), divisor, call.weights, call.mask)
        if divisor is None:
            # Keras gives a column of losses for a column of weights.
            for x in (call.mask, call.weights):
                if x is not None and None not in (x.shape.rank, result.shape.rank):
                    result, _ = shapes.same_rank(result, x)
        return result

    def weighed(self, y_true: Any, y_pred: Any, weights: Any, dtype: tf.DType) -> tuple[Any, Any]:
        """The weighted losses of a dense batch, and the weights that their mean divides by."""
        call = _call(y_true, y_pred, dtype, weights)._replace(divisor=Divisor.WEIGHTS)
        losses = self._losses(call)
        weights, _ = reductions.weights_of(losses, call.weights, call.mask)
        values = reductions.reduce(losses, None, call.weights, call.mask)
        weights = tf.ones_like(values) if weights is None else weights
        return values, weights if losses.shares is None else weights * losses.shares

    @conversion.entry_point
    def call(self, y_true: Any, y_pred: Any) -> Any:
        """The loss of each sample, in the dtype of the predictions."""
        if isinstance(y_pred, keras.KerasTensor):
            return _SampleLosses(self)(y_true, y_pred)
        if ragged.is_ragged(y_true, y_pred):
            return tf.cast(self.reduced(y_true, y_pred, None, None, y_pred.dtype), y_pred.dtype)
        y_pred = conversion.as_tensor(y_pred, "y_pred")
        dtype = y_pred.dtype if y_pred.dtype.is_floating else tf.as_dtype(keras.config.floatx())
        call = _call(y_true, y_pred, dtype)
        losses = self._losses(call)
        values = tf.cast(reductions.reduce(losses, None, mask=call.mask), dtype)
        if losses.kept is not None:
            internals.set_mask(values, losses.kept)
        return values

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._options}
        if self._has_own_dtype:  # Keras 3.15, which KerasHub needs, leaves it out of the config.
            options["dtype"] = self.dtype
        return {**super().get_config(), **{name: _plain(x) for name, x in options.items()}}


def _plain(option: Any) -> Any:
    """An option as JSON holds it."""
    if isinstance(option, dict):
        return {str(key): float(value) for key, value in option.items()}
    return np.asarray(option).tolist()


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


def _call(y_true: Any, y_pred: Any, dtype: tf.DType, weights: Any = None) -> Call:
    mask = internals.mask_of(y_pred)
    hint = tf.float64 if dtype == tf.float64 else None
    if isinstance(y_true, tf.SparseTensor):
        y_true = tf.sparse.to_dense(y_true)
    if weights is not None:
        weights = conversion.as_tensor(weights, "sample_weight", hint)
    y_true = conversion.as_tensor(y_true, "y_true", hint)
    return Call(y_true, conversion.as_tensor(y_pred, "y_pred", hint), dtype, weights, mask)
