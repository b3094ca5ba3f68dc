"""One sweep of the fused head over its rows, which holds the logits of one block at a time."""

from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg.kernels import evaluate
from tflogreg.kernels.dtypes import widened
from tflogreg.kernels.tensorflow import routes
from tflogreg.losses.categorical import SparseSoftmax

# A block aims at this many logits, which mostly stay in the processor's cache.
_LOGITS = 2**23
# Each block reads the whole kernel and adds to its gradient, which is too costly for fewer rows.
_MIN_ROWS, _MAX_ROWS = 256, 2**14


class Tensors(NamedTuple):
    """The inputs of a sweep. The features are a matrix, and what else has rows is a vector."""

    features: tf.Tensor
    kernel: tf.Tensor
    bias: tf.Tensor
    weights: tf.Tensor
    labels: tf.Tensor
    included: tf.Tensor
    """Which rows to compute. The others get a loss of 0."""
    smoothing: tf.Tensor | None


class Plan(NamedTuple):
    """What is fixed when a sweep is traced."""

    inputs: int | None
    classes: int | None
    transposed: bool
    """Whether the kernel has shape (classes, inputs)."""
    z_loss: float
    softcap: float | None
    predict: bool
    """Whether to find each row's likeliest class."""
    route: Any = routes.plain
    """How the softmax of a block runs. It is `COMPILED` only if the whole sweep is."""


def sweep(static: tuple[Plan, tuple[str, ...]], *given: Any) -> dict[str, tf.Tensor]:
    """Each row's `"losses"` and `"classes"`, and the named gradients of `Σ weights · losses`."""
    (plan, wanted), tensors = static, Tensors(*given)
    dtype = tensors.weights.dtype
    is_half = tensors.features.dtype.size == 2 and dtype == tf.float32
    product_dtype = tensors.features.dtype if is_half else dtype
    shape = [plan.classes, plan.inputs] if plan.transposed else [plan.inputs, plan.classes]
    tensors = tensors._replace(
        features=tf.ensure_shape(tf.cast(tensors.features, product_dtype), [None, plan.inputs]),
        kernel=tf.ensure_shape(tf.cast(tensors.kernel, product_dtype), shape),
        bias=tf.ensure_shape(tf.cast(tensors.bias, product_dtype), [plan.classes]),
    )
    num_rows = tf.shape(tensors.features)[0]
    order, count = _included_first(tensors.included)
    block = _block_rows(plan.classes)
    # A product with a transposed operand is a quarter slower. So the kernel is transposed once for
    # the features' gradient, if that takes no more memory than a block of logits does.
    by_class = tensors.kernel if plan.transposed else None
    if by_class is None and "features" in wanted and (plan.inputs or 0) <= block:
        by_class = tf.transpose(tensors.kernel)

    def add_block(start: tf.Tensor, sums: dict) -> tuple[tf.Tensor, dict]:
        # XLA needs blocks of one size, so there the last one is filled up with idle rows.
        size = tf.minimum(block, num_rows if plan.route is routes.compiled else count - start)
        places = start + tf.range(size)
        rows = tf.gather(order, tf.minimum(places, num_rows - 1))
        return start + block, _added(plan, tensors, by_class, rows, places < count, sums)

    sums = {name: _zeros(getattr(tensors, name), dtype, count) for name in wanted}
    sums["losses"] = tf.zeros([num_rows], dtype)
    sums["classes"] = tf.fill([num_rows], -1)
    _, sums = tf.while_loop(
        lambda start, _: start < count, add_block, (0, sums), parallel_iterations=1
    )
    return {name: tf.stop_gradient(x) if name in wanted else x for name, x in sums.items()}


def _block_rows(classes: int | None) -> int:
    if classes is None:
        return _MIN_ROWS
    most = min(max(_LOGITS // classes, _MIN_ROWS), _MAX_ROWS)
    return most


def _included_first(included: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The row numbers with the included ones first, in shapes that XLA knows, and their count."""
    ones = tf.cast(included, tf.int32)
    count = tf.reduce_sum(ones)
    places = tf.where(included, tf.cumsum(ones), count + tf.cumsum(1 - ones)) - 1
    return tf.math.invert_permutation(places), count


def _zeros(like: tf.Tensor, dtype: tf.DType, count: tf.Tensor) -> tf.Tensor:
    # `tf.zeros` would become a constant, which stays in memory and can't be added to in place.
    return tf.fill(tf.shape(like), tf.cast(tf.minimum(count, 0), dtype))


def _added(
    plan: Plan,
    tensors: Tensors,
    by_class: tf.Tensor | None,
    rows: tf.Tensor,
    live: tf.Tensor,
    sums: dict,
) -> dict:
    """`sums` with the share of one block. `by_class` is the kernel as (classes, inputs)."""
    sums, dtype = dict(sums), tensors.weights.dtype
    features, labels = tf.gather(tensors.features, rows), tf.gather(tensors.labels, rows)
    scores = tf.matmul(features, tensors.kernel, transpose_b=plan.transposed)
    scores = tf.nn.bias_add(scores, tensors.bias)
    weights = tf.where(live, tf.gather(tensors.weights, rows), tf.zeros((), dtype))
    # What a row of weight 0 holds must not reach the kernel's gradient, even as 0 · NaN.
    features = tf.where(tf.not_equal(weights, 0.0)[:, None], features, tf.zeros((), scores.dtype))
    unit = _float16_unit(features, weights) if scores.dtype == tf.float16 else None
    static = plan.z_loss, any(name in sums for name in Tensors._fields), plan.predict, plan.softcap
    weights = weights if unit is None else weights / unit
    losses, slope, classes = plan.route(
        _softmax, static, scores, labels, weights, tensors.smoothing
    )

    def product(a: tf.Tensor, b: tf.Tensor, **transposes: bool) -> tf.Tensor:
        result = tf.cast(tf.matmul(a, b, **transposes), dtype)
        return result if unit is None else result * unit

    def add_rows(name: str, values: tf.Tensor) -> None:
        sums[name] = tf.tensor_scatter_nd_add(sums[name], rows[:, None], values)

    add_rows("losses", tf.where(live, losses, tf.zeros((), dtype)))
    if plan.predict:
        add_rows("classes", tf.where(live, classes + 1, 0))
    if "features" in sums:
        right = tensors.kernel if by_class is None else by_class
        add_rows("features", product(slope, right, transpose_b=by_class is None))
    if "kernel" in sums:
        left, right = (slope, features) if plan.transposed else (features, slope)
        sums["kernel"] += product(left, right, transpose_a=True)
    if "bias" in sums:
        sums["bias"] += product(tf.ones_like(weights, slope.dtype)[None], slope)[0]
    return sums


def _float16_unit(features: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """What to divide the weights by, so that a block's gradients stay within float16's range.

    Loss scaling can't do this, because the gradients are taken before its factor is known.
    """
    largest_sum = tf.reduce_max(tf.reduce_sum(tf.abs(widened(features)), 0))
    largest_weight = tf.maximum(tf.reduce_max(tf.abs(weights)), 1e-30)
    return tf.stop_gradient(largest_weight * tf.maximum(largest_sum / 2.0**14, 1.0))


def _softmax(
    static: tuple[float, bool, bool, float | None],
    scores: tf.Tensor,
    labels: tf.Tensor,
    weights: tf.Tensor,
    smoothing: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor | None]:
    """The losses and, where asked for, their weighted gradients and the likeliest classes."""
    z_loss, differentiate, predict, cap = static
    logits = softcapped(widened(scores), cap)
    losses, slope, scale, _ = evaluate.forward(
        SparseSoftmax(z_loss=z_loss), logits, labels, smoothing
    )
    weights = tf.math.multiply_no_nan(scale, weights)
    if differentiate:
        slope = slope if cap is None else slope * (1.0 - tf.square(logits / cap))
        slope = tf.cast(tf.math.multiply_no_nan(slope, weights[:, None]), scores.dtype)
    return losses, slope, _first_largest(widened(softcapped(scores, cap))) if predict else None


def softcapped(scores: tf.Tensor, cap: float | None) -> tf.Tensor:
    """`cap * tanh(scores / cap)`, which half precision rounds only once."""
    return scores if cap is None else tf.cast(cap * tf.tanh(widened(scores) / cap), scores.dtype)


def _first_largest(scores: tf.Tensor) -> tf.Tensor:
    """`tf.argmax` of each row, which XLA doesn't vectorise."""
    width = tf.shape(scores)[1]
    is_exact = (scores.shape[1] or 2**31) <= 2**24
    indices = tf.cast(tf.range(width + 1), tf.float32 if is_exact else tf.float64)
    is_largest = tf.equal(scores, tf.reduce_max(scores, 1, keepdims=True))
    return tf.cast(tf.reduce_min(tf.where(is_largest, indices[:-1], indices[-1]), 1), tf.int32)
