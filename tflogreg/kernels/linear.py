"""The summed softmax loss of `features @ kernel + bias`, a block of rows at a time."""

from typing import Any

import tensorflow as tf

from tflogreg.kernels import gradients, routes
from tflogreg.kernels.base import Operands
from tflogreg.kernels.categorical import SparseSoftmax

# Each block adds to the kernel's gradient, a cost that this many rows make small.
_MIN_ROWS = 256
# Larger blocks come as fresh memory from the system every time, which is slow.
_LOGITS = 2**23


def total_loss(*tensors: tf.Tensor | None) -> tf.Tensor:
    """`Σ weights · loss` for (features, kernel, bias, weights, labels, smoothing)."""
    assert tensors[1] is not None
    classes = tensors[1].shape[1]
    block = max(_LOGITS // (classes or _LOGITS) // 16 * 16, _MIN_ROWS)
    return gradients.in_own_graph(_attached, block, *tensors)


def _attached(block: int, *tensors: Any) -> tf.Tensor:
    total, *slopes = gradients.unrecorded(routes.Route.PLAIN, _sweep, block, *tensors)

    def refuse(_: tf.Tensor) -> None:
        raise NotImplementedError(
            "`linear_softmax_cross_entropy` has no second derivatives. For those, pass the logits "
            "to `sparse_softmax_cross_entropy_with_logits`."
        )

    def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
        final = (gradients.attach(slope, tensors[:4], refuse) for slope in slopes)
        return [tf.cast(upstream * x, y.dtype) for x, y in zip(final, tensors, strict=False)]

    return gradients.attach(total, tensors[:4], backward)


def _sweep(block: int, *tensors: Any) -> list[tf.Tensor]:
    """The total, and its gradients by the features, the kernel, the bias and the weights."""
    features, kernel, bias, weights, labels, smoothing = tensors
    num_rows = tf.shape(features)[0]
    kernel = tf.ensure_shape(kernel, [features.shape[1], None])
    bias = tf.ensure_shape(bias, kernel.shape[1:])

    def add(rows: tf.Tensor, sums: list[tf.Tensor]) -> list[tf.Tensor]:
        x, weight = tf.cast(tf.gather(features, rows), kernel.dtype), tf.gather(weights, rows)
        x = tf.where(tf.not_equal(weight, 0.0)[:, None] | tf.math.is_finite(x), x, tf.zeros_like(x))
        scores = tf.nn.bias_add(tf.matmul(x, kernel), bias)
        operands = Operands(tf.gather(labels, rows), smoothing)
        route = routes.choose(scores.shape)
        losses, slope, _ = routes.run(
            route, gradients.forward, (SparseSoftmax(), 1), scores, *operands
        )
        slope = tf.math.multiply_no_nan(slope, weight[:, None])
        by_features = tf.matmul(slope, kernel, transpose_b=True)
        return [
            tf.tensor_scatter_nd_update(sums[0], rows[:, None], by_features),
            sums[1] + tf.matmul(x, slope, transpose_a=True),
            sums[2] + tf.reduce_sum(slope, 0),
            tf.tensor_scatter_nd_update(sums[3], rows[:, None], losses),
        ]

    whole = num_rows - num_rows % block
    _, sums = tf.while_loop(
        lambda start, _: start < whole,
        lambda start, sums: (start + block, add(start + tf.range(block), sums)),
        (0, [tf.zeros_like(x, kernel.dtype) for x in (features, kernel, bias, weights)]),
        parallel_iterations=1,
    )
    sums = add(tf.range(whole, num_rows), sums)
    return [tf.reduce_sum(tf.math.multiply_no_nan(sums[3], weights)), *sums]
