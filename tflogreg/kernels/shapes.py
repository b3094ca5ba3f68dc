"""Shape checks and rearrangements. `graphs` has their counterparts for shapes not yet known."""

import math
from collections.abc import Callable
from typing import Any

import keras

from tflogreg.families.arrays import Array
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.checks import InvalidArgument

# Fewer entries than this gain nothing from another arrangement.
_FEW_ENTRIES = 2**15


def rank(x: Array) -> Any:
    """The number of axes, or `None` if a graph doesn't know it."""
    return x.shape.rank if graphs else x.ndim


def of(x: Array) -> tuple[int | None, ...] | None:
    """The shape as far as it is known, with `None` for a length or a rank that isn't."""
    return None if rank(x) is None else tuple(x.shape)


def is_known(*shapes: tuple[int | None, ...] | None) -> bool:
    """Whether every length of these shapes is known."""
    return all(shape is not None and all(n is not None for n in shape) for shape in shapes)


def may_equal(a: tuple[int | None, ...] | None, b: tuple[int | None, ...] | None) -> bool:
    """False if two shapes are known to differ."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(m is None or n in (None, m) for m, n in zip(a, b, strict=True))


def may_broadcast(x: Array, target: Array) -> bool:
    """False if `x` is known not to broadcast to the shape of `target` without enlarging it."""
    own, other = of(x), of(target)
    if own is None or other is None:
        return True
    pairs = zip(reversed(own), reversed(other), strict=False)
    return len(own) <= len(other) and all(n is None or m in (1, None, n) for m, n in pairs)


def matched(
    labels: Array, scores: Array, *, sparse: bool = False, name: str = "logits or predictions"
) -> Array:
    """`scores`, once `labels` is found to have its shape (less the last axis, if `sparse`)."""
    if sparse:
        message = f"The labels must be class indices, shaped like the {name} less their last axis."
        return _matched(labels, scores, slice(None), slice(-1), message)
    message = f"The labels must have the same shape as the {name}."
    return _matched(labels, scores, slice(None), slice(None), message)


def same_rows(labels: Array, scores: Array) -> Array:
    """`scores`, once `labels` is found to have its shape on every axis but the last."""
    message = "There must be one label for each row of scores."
    return _matched(labels, scores, slice(-1), slice(-1), message)


def _matched(labels: Array, scores: Array, own: slice, other: slice, message: str) -> Array:
    found, expected = of(labels), of(scores)
    parts = found and found[own], expected and expected[other]
    if not may_equal(*parts):
        raise InvalidArgument(f"{message} Received: {found} and {expected}")
    return scores if is_known(*parts) else graphs.matched(labels, scores, own, other, message)


def repeat_single_row(labels: Array, scores: Array) -> Array:
    """`labels` repeated for every row of `scores` if it is one row, else unchanged."""
    own, other = of(labels), of(scores)
    if not is_known(own, other):
        return graphs.repeat_single_row(labels, scores)
    if own == other or not (own and other and own[-1] == other[-1] == xp.size(labels)):
        return labels
    return xp.broadcast_to(as_vector(labels), other)


def same_rank(a: Array, b: Array) -> tuple[Array, Array]:
    """Reconcile a trailing axis of length 1 as Keras does: add it to a vector, or else drop it."""
    if rank(a) is None or rank(b) is None:
        return graphs.same_rank(a, b)
    if rank(a) == rank(b) + 1:
        b, a = same_rank(b, a)
    elif rank(b) == rank(a) + 1 and b.shape[-1] in (1, None):
        return (xp.as_column(a), b) if rank(a) == 1 else (a, xp.squeeze(b))
    return a, b


def drop_label_axis(labels: Array, scores: Array, axis: int = -1) -> Array:
    """Class indices without the axis of length 1 that they may have in place of the classes."""
    if rank(labels) is None or rank(scores) is None:
        return graphs.drop_label_axis(labels, scores, axis)
    if rank(labels) == rank(scores) > 0:
        for candidate in (axis, -1):
            if labels.shape[candidate] in (1, None):
                return xp.squeeze(labels, candidate)
    return labels


def is_last(axis: Any, x: Array) -> bool:
    """Whether `axis` is known to be the last. Raises if `x` is known not to have it."""
    if keras.ops.is_tensor(axis):
        return False
    axis, count = -1 if axis is None else axis, rank(x)
    if isinstance(axis, bool) or (count is not None and not -count <= axis < count):
        raise InvalidArgument(
            f"`axis` must be the number of an axis. Received: axis={axis} for shape {of(x)}"
        )
    return axis == -1 or axis + 1 == count


def move_to_last(x: Array, axis: Any, *, undo: bool = False) -> Array:
    """`x` with `axis` moved to the end or, to `undo` that, with its last axis moved to `axis`."""
    if axis is None or is_last(axis, x):
        return x
    if graphs and (rank(x) is None or keras.ops.is_tensor(axis)):
        return graphs.move_to_last(x, axis, undo)
    order = list(range(rank(x)))
    order.append(order.pop(axis))
    return xp.transpose(x, [order.index(i) for i in range(len(order))] if undo else order)


def as_rows(x: Array) -> Array:
    """`x` as a matrix that keeps its last axis."""
    if rank(x) == 2:
        return x
    if not is_known(of(x)):
        return graphs.as_rows(x)
    return xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def with_width(rows: Array, width: int) -> Array:
    """A matrix whose width is known, as in a graph it may not be yet."""
    return graphs.ensure_shape(rows, [None, width]) if rows.shape[1] is None else rows


def as_vector(x: Array) -> Array:
    """`x` flattened."""
    return x if rank(x) == 1 else xp.reshape(x, (-1,))


def flattener_for_entries(scores: Array) -> Callable[[Array], Array]:
    """How to arrange tensors of this shape for an elementwise kernel.

    XLA doesn't vectorise short rows, and takes twice as long over a vector that its threads can't
    share evenly as over long rows.
    """
    if not rank(scores):
        return as_vector
    size = xp.size(scores) if is_known(of(scores)) else None
    if not isinstance(size, int) or size < _FEW_ENTRIES:
        return lambda x: x
    widths = (n for n in [*scores.shape[::-1], *range(32, 4096)] if n >= 32 and size % n == 0)
    shape = (-1, next(widths, size))
    return lambda x: x if rank(x) == 2 and x.shape[1] == shape[1] else xp.reshape(x, shape)


def like(x: Array, model: Array, *, per_row: bool = False) -> Array:
    """`x`, flattened from `model`, in the shape of `model` (less its last axis, if `per_row`)."""
    shape, axes = of(model), slice(-1 if per_row else None)
    if shape is None or not is_known(shape[axes]):
        return graphs.like(x, model, axes)
    return x if of(x) == shape[axes] else xp.reshape(x, shape[axes])


def if_shaped_like(model: Array, x: Array, otherwise: Callable[[Array], Any]) -> Array:
    """`x` or, if a graph finds its shape not to be `model`'s, that shape full of `otherwise(x)`."""
    if is_known(of(model), of(x)):
        return x
    return graphs.if_shaped_like(model, x, otherwise(x))
