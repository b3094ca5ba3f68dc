"""The losses of a user's subclass that has its own `call`, ready for the one reduction.

`super().call` can hand back only a tensor. Which labels it ignored, and which were invalid, would
be lost in the user's arithmetic, so it leaves them with the current `SubclassCall` instead.
"""

import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any

import keras

from tflogreg.families.arrays import Array
from tflogreg.kernels import backend, checks, conversion, internals, reduction, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.dtypes import compute_dtype
from tflogreg.kernels.reduction import Divisor, Losses

_current: contextvars.ContextVar[SubclassCall | None] = contextvars.ContextVar("call", default=None)


def losses_of(loss: keras.losses.Loss, call: Any) -> Losses:
    """The result of the subclass's `call`, with what the base class found out on the way."""
    running = SubclassCall(loss, call)
    token = _current.set(running)
    try:
        result = loss.call(*running.arguments)
    finally:
        _current.reset(token)
    return running.losses(result)


def running_call(loss: keras.losses.Loss) -> SubclassCall | None:
    """The call of this loss that is running under `losses_of`, if there is one.

    A function, branch or loop that the subclass traces finds none, as its tensors can't leave it.
    """
    running = _current.get()
    if running and running.loss is loss and running.trace == backend.current_trace():
        return running
    return None


class SubclassCall:
    """One call of a subclass, and the losses that it got from the base class."""

    def __init__(self, loss: keras.losses.Loss, call: Any) -> None:
        self.loss, self.trace, self._call = loss, backend.current_trace(), call
        self._base_losses: list[Losses] = []
        self._uncast: dict[int, Array] = {}
        self.arguments = [self._prepared(x) for x in (call.y_true, call.y_pred)]

    def _prepared(self, x: Any) -> Any:
        is_structure = any(hasattr(leaf, "shape") for leaf in keras.tree.flatten(x))
        return keras.tree.map_structure(self._cast, x) if is_structure else self._cast(x)

    def _cast(self, x: Any) -> Array:
        """As in Keras, a subclass gets tensors of the loss's dtype, which may round them."""
        original = conversion.as_tensor(x, "y_true", compute_dtype(self._call.dtype))
        cast = xp.astype(original, self._call.dtype)
        self._uncast[id(cast)] = original
        return cast

    def sample_losses(self, losses_of_call: Callable[[Any], Losses], inner: Any) -> Array:
        """What `super().call` gives the subclass. An ignored or invalid label has a loss of 0."""
        y_true, y_pred = (self._uncast.get(id(x), x) for x in (inner.y_true, inner.y_pred))
        inner = inner._replace(y_true=y_true, y_pred=y_pred, is_final=False)
        given = self.arguments[1]
        if conversion.is_tensor(given) and shapes.of(y_pred) == shapes.of(given):
            outer = self._call
            inner = inner._replace(weights=outer.weights, mask=outer.mask, divisor=outer.divisor)
        losses = losses_of_call(inner)
        self._base_losses.append(losses)
        valid = _is_valid(losses) if losses.checks else None
        return xp.astype(reduction.reduce(losses._replace(checks=()), None, valid), inner.dtype)

    def losses(self, result: Any) -> Losses:
        """The subclass's result, with the ignored labels and the checks of its samples."""
        mask, call = internals.mask_of(result), self._call
        values = xp.astype(xp.as_tensor(result), compute_dtype(call.dtype))
        if shapes.rank(values) == 0:  # Keras multiplies a single loss by each weight.
            for x in (call.weights, call.mask):
                values = values if x is None else xp.broadcast_to(values, xp.shape(x))
        mask = None if mask is None else reduction.spread(xp.astype(mask, "bool"), values)
        base_shapes = [shapes.of(base.values) for base in self._base_losses]
        if base_shapes and all(shapes.may_equal(x, shapes.of(values)) for x in base_shapes):
            return self._by_sample(values, mask)
        # The subclass has rearranged the samples, so no weight can excuse an invalid label.
        for base in self._base_losses:
            if base.checks:
                values = values + xp.sum(_nan_where_invalid(base, values.dtype))
        return Losses(values, (), mask)

    def _by_sample(self, values: Array, mask: Array) -> Losses:
        """For a result in the shape of the base's. Only a graph may yet find that it has another.

        In that case `shapes.if_shaped_like` gives every loss what `losses` would have given it.
        """
        bases, like = self._base_losses, functools.partial(shapes.if_shaped_like, values)
        found: list[checks.Check] = []
        for base in bases:
            if base.checks:
                errors = _nan_where_invalid(base, values.dtype, may_raise=False)
                values = values + like(errors, otherwise=xp.sum)
            weights, _ = reduction.weights_of(base, None, None)
            for check in base.checks:
                valid = check.valid if weights is None else check.valid | xp.equal(weights, 0.0)
                found.append(check._replace(valid=like(valid, otherwise=xp.all)))
        if all(base.kept is not None for base in bases):
            each = (like(base.kept, otherwise=lambda _: True) for base in bases)
            kept = functools.reduce(operator.or_, each)
            mask = kept if mask is None else mask & kept
        # The losses hold the class weights already, but a mean by weight also divides by them.
        is_by_class = bases[0].weights is not None and self._call.divisor is Divisor.WEIGHTS
        shares = bases[0].weights if is_by_class else bases[0].shares
        shares = None if shares is None else like(shares, otherwise=lambda _: 1.0)
        return Losses(values, tuple(found), mask, shares=shares)


def _is_valid(losses: Losses) -> Array:
    return functools.reduce(operator.and_, (check.valid for check in losses.checks))


def _nan_where_invalid(losses: Losses, dtype: Any, may_raise: bool = True) -> Array:
    """Zeros, but NaN in the value and its gradient where a label that counts is invalid."""
    invalid = xp.astype(~_is_valid(losses), losses.values.dtype)
    losses = losses if may_raise else losses._replace(checks=())
    return xp.astype(reduction.reduce(losses, None, invalid), dtype)
