"""The losses of a user's subclass that has its own `call`, ready for the one reduction.

`super().call` can hand back only a tensor. Which labels it ignored, and which were invalid, would
be lost in the user's arithmetic, so it leaves them with the `Caller` instead.
"""

import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any

import keras

from tflogreg.families.arrays import Array
from tflogreg.kernels import checks, conversion, internals, reduction, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.dtypes import compute_dtype
from tflogreg.kernels.reduction import Divisor, Losses

_caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("caller", default=None)


def losses_of(loss: keras.losses.Loss, call: Any) -> Losses:
    """The result of the subclass's `call`, with what the base class found out on the way."""
    caller = Caller(loss, call)
    token = _caller.set(caller)
    try:
        values = loss.call(*caller.arguments)
    finally:
        _caller.reset(token)
    return caller.losses(values)


def caller_of(loss: keras.losses.Loss) -> Caller | None:
    """The `Caller` of this loss, if its subclass's `call` is running under `losses_of`."""
    caller = _caller.get()
    return caller if caller and caller.loss is loss else None


class Caller:
    """One call of a subclass, and the losses that it got from the base class."""

    def __init__(self, loss: keras.losses.Loss, call: Any) -> None:
        self.loss, self._call = loss, call
        self._found: list[Losses] = []
        self._originals: dict[int, Array] = {}
        self.arguments = [self._prepared(x) for x in (call.y_true, call.y_pred)]

    def _prepared(self, x: Any) -> Any:
        is_structure = any(hasattr(leaf, "shape") for leaf in keras.tree.flatten(x))
        return keras.tree.map_structure(self._cast, x) if is_structure else self._cast(x)

    def _cast(self, x: Any) -> Array:
        """As in Keras, a subclass gets tensors of the loss's dtype, which may round them."""
        original = conversion.as_tensor(x, "y_true", compute_dtype(self._call.dtype))
        cast = xp.astype(original, self._call.dtype)
        self._originals[id(cast)] = original
        return cast

    def sample_losses(self, losses_of_call: Callable[[Any], Losses], inner: Any) -> Array:
        """What `super().call` gives the subclass. An ignored or invalid label has a loss of 0."""
        y_true, y_pred = (self._originals.get(id(x), x) for x in inner[:2])
        inner = inner._replace(y_true=y_true, y_pred=y_pred, is_final=False)
        given = self.arguments[1]
        if conversion.is_tensor(given) and shapes.of(y_pred) == shapes.of(given):
            outer = self._call
            inner = inner._replace(weights=outer.weights, mask=outer.mask, divisor=outer.divisor)
        losses = losses_of_call(inner)
        self._found.append(losses)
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
        if self._found and all(_fits(x, values) for x in self._found):
            return self._by_sample(values, mask)
        # The subclass has rearranged the samples, so no weight can excuse an invalid label.
        for found in self._found:
            values += xp.sum(_spoiled(found, xp.zeros_like(found.values), checked=True))
        return Losses(values, (), mask)

    def _by_sample(self, values: Array, mask: Array) -> Losses:
        found_checks: list[checks.Check] = []
        for found in self._found:
            values = _spoiled(found, values)
            found_checks += (c._replace(valid=_or_skipped(c.valid, found)) for c in found.checks)
        if all(found.kept is not None for found in self._found):
            kept = functools.reduce(operator.or_, (found.kept for found in self._found))
            mask = kept if mask is None else mask & kept
        # The losses hold the class weights already, but a mean by weight also divides by them.
        first = self._found[0]
        is_by_class = first.weights is not None and self._call.divisor is Divisor.WEIGHTS
        shares = first.weights if is_by_class else first.shares
        return Losses(values, tuple(found_checks), mask, shares=shares)


def _fits(found: Losses, values: Array) -> bool:
    return shapes.may_equal(shapes.of(found.values), shapes.of(values))


def _is_valid(losses: Losses) -> Array:
    return functools.reduce(operator.and_, (check.valid for check in losses.checks))


def _or_skipped(valid: Array, losses: Losses) -> Array:
    weights, _ = reduction.weights_of(losses, None, None)
    return valid if weights is None else valid | xp.equal(weights, 0.0)


def _spoiled(found: Losses, values: Array, checked: bool = False) -> Array:
    """`values`, with NaN in the loss and its gradient where a label that counts is invalid."""
    if not found.checks:
        return values
    invalid = xp.astype(~_is_valid(found), found.values.dtype)
    errors = reduction.reduce(found if checked else found._replace(checks=()), None, invalid)
    return values + xp.astype(errors, values.dtype)
