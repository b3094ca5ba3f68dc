"""Shape checks and rearrangements, for shapes and ranks that may be unknown until run time."""

import math

import tensorflow as tf

from tflogreg.kernels import checks, routes

type Shape = list[int] | tf.Tensor


def of(x: tf.Tensor) -> Shape:
    """The shape as a list where it is known, else as a tensor."""
    return x.shape.as_list() if x.shape.is_fully_defined() else tf.shape(x)


def equal(a: Shape, b: Shape) -> tf.Tensor:
    """Whether two vectors of integers, of any lengths, are the same."""
    # Both sides have one length whatever theirs are, so the comparison can't fail or broadcast.
    a, b = tf.convert_to_tensor(a, tf.int32), tf.convert_to_tensor(b, tf.int32)
    return tf.reduce_all(
        tf.equal(tf.concat([tf.shape(a), a, b], 0), tf.concat([tf.shape(b), b, a], 0))
    )


def may_broadcast(own: tf.TensorShape, target: tf.TensorShape) -> bool:
    """False if `own` is known not to broadcast to `target` without enlarging it."""
    if own.rank is None or target.rank is None:
        return True
    pairs = zip(reversed(own), reversed(target), strict=False)
    return own.rank <= target.rank and all(w in (1, None, n or w) for w, n in pairs)


def matched(
    labels: tf.Tensor,
    scores: tf.Tensor,
    *,
    sparse: bool = False,
    name: str = "logits or predictions",
) -> tf.Tensor:
    """`scores`, once `labels` is found to have its shape (less the last axis, if `sparse`)."""
    stop = -1 if sparse else None
    if sparse:
        message = f"The labels must be class indices, shaped like the {name} less their last axis."
    else:
        message = f"The labels must have the same shape as the {name}."
    expected = scores.shape if scores.shape.rank is None else scores.shape[:stop]
    if not labels.shape.is_compatible_with(expected):
        raise checks.InvalidArgument(f"{message} Received: {labels.shape} and {scores.shape}")
    if labels.shape.is_fully_defined() and expected.is_fully_defined():
        return scores
    found, other = of(labels), of(scores)
    if None in (labels.shape.rank, expected.rank):
        same = equal(found, other[:stop])
    else:
        same = tf.reduce_all(tf.equal(found, other[:stop]))
    return checks.guard(scores, same, message, found, other)


def same_rows(labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """`scores`, once `labels` is found to have its shape on every axis but the last."""
    if labels.shape.is_fully_defined() and scores.shape.is_fully_defined():
        return scores
    found, other = of(labels), of(scores)
    message = "There must be one label for each row of scores."
    return checks.guard(scores, equal(found[:-1], other[:-1]), message, found, other)


def same_width(a: tf.Tensor, b: tf.Tensor, message: str) -> tf.Tensor:
    """`b`, once its last axis is found to be as long as that of `a`."""
    if a.shape[-1] is None or b.shape[-1] is None:
        return checks.guard(b, tf.equal(tf.shape(a)[-1], tf.shape(b)[-1]), message, of(a), of(b))
    if a.shape[-1] != b.shape[-1]:
        raise checks.InvalidArgument(f"{message} Received: {a.shape} and {b.shape}")
    return b


def repeat_single_row(labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """`labels` repeated for every row of `scores` if it is one row, else unchanged."""
    if labels.shape.is_fully_defined() and scores.shape.is_fully_defined():
        single = labels.shape[-1:] == scores.shape[-1:] == [labels.shape.num_elements()]
        if labels.shape == scores.shape or not single:
            return labels
        return tf.broadcast_to(tf.reshape(labels, [-1]), scores.shape)
    own, other = tf.shape(labels), tf.shape(scores)
    if labels.shape.rank is None or labels.shape.rank != scores.shape.rank:
        missing = tf.maximum(tf.rank(scores) - tf.rank(labels), 0)
        own = tf.pad(own, [[missing, 0]], constant_values=1)
    single = tf.equal(tf.size(labels), own[-1]) & tf.equal(own[-1], other[-1])
    return tf.broadcast_to(labels, tf.where(single, other, own))


def broadcast(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Both tensors in the shape that they broadcast to."""
    if a.shape.is_fully_defined() and a.shape == b.shape:
        return a, b
    shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
    known = tf.broadcast_static_shape(a.shape, b.shape)
    return tf.ensure_shape(tf.broadcast_to(a, shape), known), tf.ensure_shape(
        tf.broadcast_to(b, shape), known
    )


def same_rank(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Reconcile a trailing axis of length 1 as Keras does: add it to a vector, or else drop it."""
    if a.shape.rank is None or b.shape.rank is None:
        low, high = tf.minimum(tf.rank(a), tf.rank(b)), tf.maximum(tf.rank(a), tf.rank(b))
        rank = tf.where(tf.equal(low, 1), high, low)
        a, b = (tf.reshape(x, tf.concat([tf.shape(x), [1]], 0)[:rank]) for x in (a, b))
    elif a.shape.rank == b.shape.rank + 1:
        b, a = same_rank(b, a)
    elif b.shape.rank == a.shape.rank + 1 and b.shape[-1] in (1, None):
        return (a[:, None], b) if a.shape.rank == 1 else (a, tf.squeeze(b, -1))
    return a, b


def drop_label_axis(labels: tf.Tensor, scores: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """Class indices without the axis of length 1 that they may have in place of the classes."""
    if labels.shape.rank is None or scores.shape.rank is None:
        shape = tf.shape(labels)
        is_axis = tf.equal(tf.range(tf.rank(labels)), axis % tf.rank(scores))
        dropped = is_axis & tf.equal(shape, 1) & tf.equal(tf.rank(labels), tf.rank(scores))
        return tf.reshape(labels, tf.boolean_mask(shape, ~dropped))
    if labels.shape.rank == scores.shape.rank > 0:
        for candidate in (axis, -1):
            if labels.shape[candidate] in (1, None):
                return tf.squeeze(labels, candidate)
    return labels


def is_last(axis: int | tf.Tensor | None, x: tf.Tensor) -> bool:
    """Whether `axis` is known to be the last. Raises if `x` is known not to have it."""
    rank = x.shape.rank
    if tf.is_tensor(axis):
        return False
    axis = -1 if axis is None else axis
    if isinstance(axis, bool) or (rank is not None and not -rank <= axis < rank):
        raise checks.InvalidArgument(
            f"`axis` must be the number of an axis. Received: axis={axis} for shape {x.shape}"
        )
    return axis == -1 or axis + 1 == rank


def move_to_last(x: tf.Tensor, axis: int | tf.Tensor | None, *, undo: bool = False) -> tf.Tensor:
    """`x` with `axis` moved to the end or, to `undo` that, with its last axis moved to `axis`."""
    if axis is None or is_last(axis, x):
        return x
    if x.shape.rank is None or tf.is_tensor(axis):
        rank = tf.rank(x)
        axis = tf.cast(axis, tf.int32) % rank
        order = tf.concat([tf.range(axis), tf.range(axis + 1, rank), [axis]], 0)
        return tf.transpose(x, tf.math.invert_permutation(order) if undo else order)
    order = list(range(x.shape.rank))
    order.append(order.pop(axis))
    return tf.transpose(x, [order.index(i) for i in range(len(order))] if undo else order)


def as_rows(x: tf.Tensor) -> tf.Tensor:
    """`x` as a matrix that keeps its last axis."""
    if x.shape.rank == 2:
        return x
    if x.shape.is_fully_defined():
        return tf.reshape(x, [math.prod(x.shape[:-1]), x.shape[-1]])
    shape = tf.shape(x)
    return tf.reshape(x, [tf.reduce_prod(shape[:-1]), x.shape[-1] or shape[-1]])


def as_vector(x: tf.Tensor) -> tf.Tensor:
    """`x` flattened."""
    return x if x.shape.rank == 1 else tf.reshape(x, [-1])


def for_elementwise(shape: tf.TensorShape) -> list[int]:
    """The shape in which a tensor's entries go through an elementwise kernel.

    XLA takes twice as long over a vector that its threads can't share evenly as over long rows. A
    vector that is padded is shared evenly, and lets all shapes of one size share a compilation.
    """
    size = shape.num_elements()
    if tf.executing_eagerly() or not size or size < routes.SMALL:
        return [-1]
    width = next((n for n in [*shape[::-1], *range(32, 4096)] if n >= 32 and size % n == 0), None)
    return [-1] if width in (None, size) else [-1, width]


def like(x: tf.Tensor, model: tf.Tensor, *, per_row: bool = False) -> tf.Tensor:
    """`x`, flattened from `model`, in the shape of `model` (less its last axis, if `per_row`)."""
    stop = -1 if per_row else None
    if model.shape.rank is None or x.shape != model.shape[:stop]:
        x = tf.reshape(x, of(model)[:stop])
    if model.shape.rank is not None and not tf.executing_eagerly():
        x.set_shape(model.shape[:stop])
    return x
