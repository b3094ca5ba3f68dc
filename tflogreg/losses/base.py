"""What the Keras loss classes share: dtypes, masks, weights, ragged batches and configs."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np

from tflogreg.families import Family
from tflogreg.families.arrays import Array
from tflogreg.kernels import checks, conversion, internals, shapes
from tflogreg.kernels import reduction as reductions
from tflogreg.kernels.backend import xp
from tflogreg.kernels.reduction import Divisor, Losses
from tflogreg.losses import subclasses


class Call(NamedTuple):
    """The tensors of one call. The predictions are as they came, with what Keras cached on them."""

    y_true: Array
    y_pred: Array
    dtype: str
    """The dtype of the result."""
    weights: Array = None
    mask: Array = None
    divisor: Divisor | None = None
    is_final: bool = True
    """Whether the losses go straight to the reduction, and not through a subclass's `call`."""

    def widened(self, x: Array) -> Array:
        """`x` in a dtype that is computed at the result's precision, and in float32 at least."""
        if self.dtype == "float64":
            return xp.astype(x, xp.float64)
        return x if xp.is_floating(x) and x.dtype != xp.float64 else xp.astype(x, xp.float32)


class FamilyForm(NamedTuple):
    """A loss with its options, as `factor` times a family's loss of a last layer's scores."""

    family: Family
    kind: str
    """How the labels are written: one of `families.labels.KINDS`."""
    activation: str = "linear"
    """What must turn the scores into the predictions."""
    factor: float = 1.0
    smoothing: float = 0.0
    class_weight: np.ndarray | None = None
    ignore_class: int | None = None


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
    ignore_class: int | None = None

    def __init__(self, name: str | None, reduction: str | None, dtype: Any) -> None:
        super().__init__(name=name, reduction=reductions.keras_name(reduction), dtype=dtype)
        self._has_own_dtype = dtype is not None

    def _losses(self, call: Call) -> Losses:
        """The losses before any weight, which each class defines."""
        raise NotImplementedError

    @conversion.entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        divisor = reductions.KERAS[self.reduction]
        result = self.reduced(y_true, y_pred, sample_weight, divisor, self.dtype)
        if divisor not in (None, Divisor.ONE):
            result = reductions.per_replica(result)
        return xp.astype(result, self.dtype)

    def reduced(
        self, y_true: Any, y_pred: Any, weights: Any, divisor: Divisor | None, dtype: str
    ) -> Any:
        """The loss of this replica's batch alone, in float32 or float64."""
        is_subclass = type(self).call is not Loss.call
        if conversion.is_ragged(y_true) or conversion.is_ragged(y_pred):
            dense = functools.partial(self.reduced, dtype=dtype)
            return self._ragged(dense, y_true, y_pred, weights, divisor)
        call = _call(y_true, y_pred, dtype, weights, divisor, convert=not is_subclass)
        losses = subclasses.losses_of(self, call) if is_subclass else self._losses(call)
        result = reductions.reduce(losses, divisor, call.weights, call.mask)
        return result if divisor else _shaped_as_in_keras(result, call)

    def weighed(self, y_true: Any, y_pred: Any, weights: Any, dtype: str) -> tuple[Any, Any]:
        """The weighted losses of a dense batch, and the weights that their mean divides by."""
        call = _call(y_true, y_pred, dtype, weights, Divisor.WEIGHTS)
        losses = self._losses(call)
        weights, _ = reductions.weights_of(losses, call.weights, call.mask)
        values = reductions.reduce(losses, None, call.weights, call.mask)
        weights = xp.zeros_like(values) + 1.0 if weights is None else weights
        return values, weights if losses.shares is None else weights * losses.shares

    @conversion.entry_point
    def call(self, y_true: Any, y_pred: Any) -> Any:
        """The loss of each sample, in the dtype of the predictions."""
        if isinstance(y_pred, keras.KerasTensor):
            return _SampleLosses(self)(y_true, y_pred)
        if conversion.is_ragged(y_true) or conversion.is_ragged(y_pred):
            each = self._ragged(lambda y, z, *_: Loss.call(self, y, z), y_true, y_pred, None, None)
            return xp.astype(each, y_pred.dtype.name)
        y_pred = conversion.as_tensor(y_pred, "y_pred")
        dtype = keras.backend.standardize_dtype(y_pred.dtype if xp.is_floating(y_pred) else None)
        call = _call(y_true, y_pred, dtype)
        if running := subclasses.running_call(self):
            return running.sample_losses(self._losses, call)
        losses = self._losses(call)
        values = xp.astype(reductions.reduce(losses, None, mask=call.mask), dtype)
        if losses.kept is not None:
            internals.set_mask(values, losses.kept)
        return values

    def _ragged(
        self, dense: Callable, y_true: Any, y_pred: Any, weights: Any, divisor: Divisor | None
    ) -> Any:
        from tflogreg.losses import ragged  # It needs TensorFlow.

        y_true, y_pred = ragged.prepare(y_true, y_pred, self.axis, self._has_class_axis)
        return ragged.reduce(dense, y_true, y_pred, weights, divisor)

    def _ignoring(self, labels: Array, losses: Losses) -> Losses:
        if self.ignore_class is None:
            return losses
        return losses._replace(kept=checks.differs(labels, self.ignore_class))

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._options}
        if self._has_own_dtype:  # Keras 3.15, which KerasHub needs, leaves it out of the config.
            options["dtype"] = self.dtype
        return {**super().get_config(), **{name: _plain(x) for name, x in options.items()}}


def _call(
    y_true: Any,
    y_pred: Any,
    dtype: str,
    weights: Any = None,
    divisor: Divisor | None = None,
    convert: bool = True,
) -> Call:
    """A subclass may take structures of tensors, so it does its own conversion."""
    mask, hint = internals.mask_of(y_pred), xp.float64 if dtype == "float64" else None
    if weights is not None:
        weights = conversion.as_tensor(weights, "sample_weight", hint)
    if convert:
        y_true = conversion.as_tensor(y_true, "y_true", hint)
        y_pred = conversion.as_tensor(y_pred, "y_pred", hint)
    return Call(y_true, y_pred, dtype, weights, mask, divisor)


def _shaped_as_in_keras(losses: Array, call: Call) -> Array:
    """Keras gives a column of losses for a column of weights, and drops an axis that they lack."""
    for x in (call.mask, call.weights):
        if x is None or shapes.rank(x) is None or shapes.rank(losses) is None:
            continue
        if shapes.rank(x) > shapes.rank(losses) or shapes.of(losses)[-1:] == (1,):  # type: ignore[index]
            losses, _ = shapes.same_rank(losses, x)
    return losses


def _plain(option: Any) -> Any:
    """An option as JSON holds it."""
    if isinstance(option, dict):
        return {str(key): float(value) for key, value in option.items()}
    is_tensor = conversion.is_tensor(option)
    return np.asarray(keras.ops.convert_to_numpy(option) if is_tensor else option).tolist()


@keras.saving.register_keras_serializable("tflogreg", "SampleLosses")
class _SampleLosses(keras.layers.Layer):
    """A loss function as a step of a functional model."""

    def __init__(self, loss: Loss, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.loss = keras.losses.get(loss)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return self.loss.call(y_true, y_pred)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "loss": keras.losses.serialize(self.loss)}
