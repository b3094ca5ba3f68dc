"""One sweep over the rows, which holds the logits of one block at a time."""

import functools
from typing import Any

import tensorflow as tf

from tflogreg.nn.fused import block, sizes
from tflogreg.nn.fused.block import Plan, Tensors

_OF_ROWS = ("features", "weights", "labels")
_SUMMED = ("kernel", "bias")


def sweep(static: tuple[Plan, tuple[str, ...]], *given: Any) -> dict[str, tf.Tensor]:
    """Each row's `"losses"` and `"classes"`, and the named gradients of `Σ weights · losses`."""
    (plan, wanted), tensors = static, Tensors(*given)
    places, count = _included_first(tensors.included)
    blocks, size = sizes.grid(tf.size(places), plan.most_rows, plan.padded)
    at = tf.stack([places // size, places % size], 1)

    def in_blocks(x: tf.Tensor) -> tf.Tensor:
        shape = tf.concat([[blocks, size], tf.shape(x)[1:]], 0)
        return tf.ensure_shape(tf.scatter_nd(at, x, shape), [None, *x.shape])

    tensors = tensors._replace(
        **{name: in_blocks(getattr(tensors, name)) for name in _OF_ROWS},
        included=tf.reshape(tf.range(blocks * size) < count, [blocks, size]),
    )
    # Compiled as a whole, the loop uses the same memory for every block. Plain operations would
    # ask the system for it each time, which without oneDNN takes half as long as the products.
    loop = tf.function(
        functools.partial(_loop, plan, wanted), autograph=False, jit_compile=plan.compiled or None
    )
    found = loop(tensors, (count + size - 1) // size)
    found = {name: x if name in _SUMMED else tf.gather_nd(x, at) for name, x in found.items()}
    return {name: tf.stop_gradient(x) if name in wanted else x for name, x in found.items()}


def _included_first(included: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's place once the included ones come first, and the count of those."""
    ones = tf.cast(included, tf.int32)
    count = tf.reduce_sum(ones)
    return tf.where(included, tf.cumsum(ones), count + tf.cumsum(1 - ones)) - 1, count


def _loop(
    plan: Plan, wanted: tuple[str, ...], tensors: Tensors, blocks: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The results of the first `blocks` blocks. What has rows has them on two axes."""
    dtype = tensors.weights.dtype
    is_half = tensors.features.dtype.size == 2 and dtype == tf.float32
    score_dtype = tensors.features.dtype if is_half else dtype
    shape = [plan.classes, plan.inputs] if plan.transposed else [plan.inputs, plan.classes]
    kernel = tf.ensure_shape(tf.cast(tensors.kernel, score_dtype), shape)
    tensors = tensors._replace(
        features=tf.ensure_shape(tensors.features, [None, None, plan.inputs]),
        kernel=kernel if plan.half_products else tf.cast(kernel, dtype),
        bias=tf.ensure_shape(tf.cast(tensors.bias, score_dtype), [plan.classes]),
    )

    def add_block(index: tf.Tensor, sums: dict) -> tuple[tf.Tensor, dict]:
        rows = {name: tf.gather(getattr(tensors, name), index) for name in (*_OF_ROWS, "included")}
        sums = dict(sums)
        for name, x in block.results(plan, wanted, tensors._replace(**rows)).items():
            if name in _SUMMED:
                sums[name] += x
            else:
                sums[name] = tf.tensor_scatter_nd_update(sums[name], [[index]], x[None])
        return index + 1, sums

    sums = {name: tf.zeros_like(getattr(tensors, name), dtype) for name in wanted}
    sums["losses"] = tf.zeros_like(tensors.weights)
    sums["classes"] = tf.fill(tf.shape(tensors.weights), -1)
    return tf.while_loop(
        lambda index, _: index < blocks, add_block, (0, sums), parallel_iterations=1
    )[1]
