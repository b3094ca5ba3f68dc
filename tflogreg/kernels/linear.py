"""The summed softmax loss of `features @ kernel + bias`, a block of rows at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tflogreg.kernels import passes
from tflogreg.kernels.formulas import SoftmaxFormula
from tflogreg.kernels.gradients import Saved, Tensors, order_watched, with_gradient

_FORMULA = SoftmaxFormula(sparse=True)
_LINEAR = ("features", "kernel", "bias")
_BY_ROW = ("features", "labels", "weights")

# Each block adds to the kernel's gradient, a cost that this many rows make small.
_MIN_ROWS = 256
# Larger blocks come as fresh memory from the system every time, which is slow.
_LOGITS = 2**23


def total_loss(tensors: Tensors) -> tf.Tensor:
    """`Σ weights · loss`, differentiable in the features, the kernel, the bias and the weights.

    `tensors` has those four, `labels` and optionally `smoothing`. The features are a matrix of any
    float type; the other floats are float32 or float64.
    """
    # Taking the gradients on the way saves computing the logits again, but only if they are wanted.
    early = tuple(name for name in _LINEAR if order_watched(tensors[name]) == 1)

    def backward(upstream: tf.Tensor, saved: Saved) -> Tensors:
        losses, *gradients = saved.outputs
        slopes = {"weights": losses, **dict(zip(early, gradients, strict=True))}
        wanted = [name for name in saved.wanted if name in (*_LINEAR, "weights")]
        if late := tuple(name for name in wanted if name not in slopes):
            slopes.update(zip(late, _sweep(saved.inputs, late)[2:], strict=True))
        return {
            name: tf.cast(upstream * _final(slopes[name], saved.inputs), saved.inputs[name].dtype)
            for name in wanted
        }

    return with_gradient(tensors, lambda given: _sweep(given, early), backward)[0]


def _final(slope: tf.Tensor, inputs: Tensors) -> tf.Tensor:
    """`slope`, which autodiff would otherwise take for a constant."""

    def refuse(*_: Any) -> Tensors:
        raise NotImplementedError(
            "`linear_softmax_cross_entropy` has no second derivatives. For those, pass the logits "
            "to `sparse_softmax_cross_entropy_with_logits`."
        )

    return with_gradient(inputs, lambda _: [tf.identity(slope)], refuse)[0]


def _sweep(tensors: Tensors, wanted: tuple[str, ...]) -> Sequence[tf.Tensor]:
    """The total, each row's loss, and the total's gradient for each wanted name."""
    if not tf.executing_eagerly():
        return _blocks(tensors, wanted)
    specs = tuple(
        (name, tf.TensorSpec([None, *x.shape[1:]] if name in _BY_ROW else x.shape, x.dtype))
        for name, x in tensors.items()
    )
    return _traced(specs, wanted)(tensors)


@functools.lru_cache(16)
def _traced(specs: tuple[tuple[str, tf.TensorSpec], ...], wanted: tuple[str, ...]) -> Callable:
    function = tf.function(lambda tensors: _blocks(tensors, wanted), autograph=False)
    return function.get_concrete_function(dict(specs))


def _block(tensors: Tensors, rows: tf.Tensor) -> tuple[tf.Tensor, Tensors, Tensors]:
    """The features of some rows, and the operands of their softmax loss."""
    features = tf.cast(tf.gather(tensors["features"], rows), tensors["kernel"].dtype)
    # What a row of weight 0 holds must not reach the kernel's gradient, even as 0 · NaN.
    counts = tf.not_equal(tf.gather(tensors["weights"], rows), 0.0)[:, None]
    features = tf.where(
        counts | tf.math.is_finite(features), features, tf.zeros((), features.dtype)
    )
    scores = tf.nn.bias_add(tf.matmul(features, tensors["kernel"]), tensors["bias"])
    shared = {name: x for name, x in tensors.items() if name == "smoothing"}
    return features, {"scores": scores, "labels": tf.gather(tensors["labels"], rows)}, shared


def _blocks(tensors: Tensors, wanted: tuple[str, ...]) -> Sequence[tf.Tensor]:
    kernel = tensors["kernel"]
    num_rows = tensors["features"].shape[0]
    if num_rows is None:
        num_rows = tf.shape(tensors["features"])[0]
    block = max(_LOGITS // (kernel.shape[1] or _LOGITS) // 16 * 16, _MIN_ROWS)
    # Transposing once is faster than in every product, but is worth no more memory than a block.
    transposed = tf.transpose(kernel) if (kernel.shape[0] or 0) <= block else None

    def add(rows: tf.Tensor, sums: Tensors) -> Tensors:
        features, by_row, shared = _block(tensors, rows)
        if wanted:
            by_row["upstream"] = tf.gather(tensors["weights"], rows)
            losses, slope = passes.values_and_gradient(_FORMULA, by_row, shared)
        else:
            losses = passes.values(_FORMULA, by_row, shared)
        places = rows[:, None]
        sums = {**sums, "losses": tf.tensor_scatter_nd_update(sums["losses"], places, losses)}
        if "features" in wanted:
            is_lazy = transposed is None
            own = tf.matmul(slope, kernel if is_lazy else transposed, transpose_b=is_lazy)
            sums["features"] = tf.tensor_scatter_nd_update(sums["features"], places, own)
        if "kernel" in wanted:
            sums["kernel"] += tf.matmul(features, slope, transpose_a=True)
        if "bias" in wanted:
            sums["bias"] += tf.reduce_sum(slope, 0)
        return sums

    # `tf.zeros` would become a constant, which stays in memory and can't be added to in place.
    sums: Any = {
        name: tf.raw_ops.Empty(shape=tf.shape(tensors[name]), dtype=kernel.dtype, init=True)
        for name in wanted
    }
    sums["losses"] = tf.zeros([num_rows], kernel.dtype)
    whole = num_rows - num_rows % block
    if tf.is_tensor(whole) or whole:
        _, sums = tf.while_loop(
            lambda start, _: start < whole,
            lambda start, sums: (start + block, add(start + tf.range(block), sums)),
            (0, sums),
            parallel_iterations=1,
        )
    if tf.is_tensor(whole) or whole < num_rows:
        sums = add(tf.range(whole, num_rows), sums)
    total = tf.reduce_sum(tf.math.multiply_no_nan(sums["losses"], tensors["weights"]))
    return [total, sums["losses"], *(sums[name] for name in wanted)]
