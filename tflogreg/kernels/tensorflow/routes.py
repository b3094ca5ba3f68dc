"""The ways to run a function of rows in TensorFlow, and the choice among them.

XLA fuses a formula into a few passes over memory. But it compiles anew for every shape, which takes
as long as hundreds of calls, and it keeps each result for good. So only large inputs are compiled,
and only in shapes that don't vary. The shapes alone decide, so a call always gives the same bits.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.kernels import internals
from tflogreg.kernels.tensorflow import blocks

LARGE = 2**17
"""A graph's fixed shape of this many scores is compiled. An eager call of fewer uses NumPy."""

BLOCK = 2**18
"""The scores in one compiled block on a CPU, whose cache then holds the intermediate results."""

ROW_BLOCKS = 16
"""A matrix runs in blocks if it fills this many. Joining their results undoes any smaller gain."""

WIDE = 128
"""Shorter rows gain nothing from blocks, so they are spared the cost of the choice."""

_GPU_BLOCK = 2**24

type _Specs = tuple[tuple[tf.DType, tuple[int | None, ...]] | None, ...]


def route(scores: tf.Tensor, per_row: bool) -> Callable:
    """The way to run a function of each row of a matrix, or of each entry of a tensor."""
    if tf.executing_eagerly():
        # An eager caller may vary the width as freely as the rows. Entries have no width.
        return _eager_rows if per_row else _eager_entries
    if per_row and scores.shape[-1] is None:
        return plain
    if internals.inside_xla():
        return compiled
    if (size := scores.shape.num_elements()) is None:
        if not per_row:
            return _any_entries
        return _any_rows if scores.shape[1] >= WIDE else plain
    return compiled if size >= LARGE and xla_works() else plain


def for_one_pass(run: Callable) -> Callable:
    """XLA has nothing to fuse in one pass, and unlike a plain operation it can't work in place."""
    return run if run is _eager_rows else plain


def plain(function: Callable, static: Hashable, *tensors: Any) -> Any:
    """Plain operations. Eager calls of all shapes share one graph of them."""
    if tf.executing_eagerly():
        return _call(function, static, tensors, keep_width=False)
    return function(static, *tensors)


def compiled(function: Callable, static: Hashable, *tensors: Any) -> Any:
    """Compiled for exactly these shapes."""
    return _call(function, static, tensors, keep_width=True, jit_compile=True)


def _eager_rows(function: Callable, static: Hashable, *tensors: Any) -> Any:
    return (_in_numpy if _suits_numpy(tensors) else plain)(function, static, *tensors)


def _eager_entries(function: Callable, static: Hashable, *tensors: Any) -> Any:
    if not tf.executing_eagerly() or tensors[0].shape.num_elements() < _block_size():
        return _eager_rows(function, static, *tensors)
    return plain(_apply, (_any_entries, function, static), *tensors)


def _suits_numpy(tensors: tuple) -> bool:
    """Whether the work is so small that TensorFlow would take longer to start it."""
    return (
        tf.executing_eagerly()
        and not internals.is_recording()
        and 0 < tensors[0].shape.num_elements() < LARGE
        and "CPU" in tensors[0].device
        and tf.bfloat16 not in (x.dtype for x in tensors if x is not None)
    )


@np.errstate(all="ignore")
def _in_numpy(function: Callable, static: Hashable, *tensors: Any) -> Any:
    def as_tensors(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(as_tensors, x))
        return x if x is None else tf.constant(x)

    return as_tensors(function(static, *(x if x is None else np.asarray(x) for x in tensors)))


def _any_rows(function: Callable, static: Hashable, *tensors: Any) -> Any:
    """For a number of rows that is known only at run time."""
    # A multiple of 16 rows keeps the slices aligned, so that they need no copy.
    rows = 16 * math.ceil(_block_size() / (16 * tensors[0].shape[1]))
    in_blocks = partial(blocks.of_rows, partial(compiled, function, static), rows)
    return _by_size(function, static, tensors, in_blocks, ROW_BLOCKS * _block_size())


def _any_entries(function: Callable, static: Hashable, *tensors: Any) -> Any:
    """For a number of entries that is known only at run time."""
    in_blocks = partial(blocks.of_entries, partial(compiled, function, static), _block_size())
    return _by_size(function, static, tensors, in_blocks, _block_size())


def _by_size(
    function: Callable, static: Hashable, tensors: tuple, in_blocks: Callable, least: int
) -> Any:
    """Plain operations, or `in_blocks` if the graph finds at least so many scores."""
    if not xla_works():
        return function(static, *tensors)
    tensors = _local(tensors)
    is_large = tf.size(tensors[0], tf.int64) >= least
    result = tf.cond(is_large, lambda: in_blocks(*tensors), lambda: function(static, *tensors))
    if not tf.is_tensor(result):  # These are the losses, which get their derivatives elsewhere.
        return result
    # TensorFlow's higher derivatives fail on a branch with a loop, so they take plain operations.
    floats = [i for i, x in enumerate(tensors) if x is not None and x.dtype.is_floating]

    def backward(upstream: tf.Tensor) -> list[Any]:
        return vjp(partial(function, static), tensors, floats, upstream)

    return tf.custom_gradient(lambda *_: (result, backward))(*(tensors[i] for i in floats))


def vjp(function: Callable, tensors: Sequence, by: Sequence[int], upstream: tf.Tensor) -> list[Any]:
    """The gradients of `Σ upstream · function(*tensors)` by the tensors at the positions `by`."""
    tensors = _local(tensors)
    found = tf.gradients(function(*tensors), [tensors[i] for i in by], upstream)
    return [x if x is None else tf.convert_to_tensor(x) for x in found]


def _local(tensors: Sequence) -> tuple:
    """The tensors in the current graph. A branch or `tf.gradients` can't reach a forward pass's."""
    return tuple(x if x is None else tf.identity(x) for x in tensors)


def _block_size() -> int:
    return BLOCK if has_only_cpus() else _GPU_BLOCK


def traced(function: Callable, run: Callable, static: Hashable, *tensors: Any) -> Any:
    """`function(run, static, *tensors)`, which in a graph goes through a graph of its own.

    In a graph, `tf.custom_gradient` puts its closure in a global registry for good. So it must run
    only inside our own functions, which are traced once, or it would keep a user's model alive.
    """
    if tf.executing_eagerly():
        return function(run, static, *tensors)
    # The trace serves many shapes. This reshape gives the gradient back what is known of its own.
    tensors = tf.reshape(tensors[0], tf.shape(tensors[0])), *tensors[1:]
    return _call(_apply, (function, run, static), tensors, run in (compiled, _any_rows))


def _apply(call: tuple, *tensors: Any) -> Any:
    return call[0](*call[1:], *tensors)


def _call(
    function: Callable,
    static: Hashable,
    tensors: tuple,
    keep_width: bool,
    jit_compile: bool = False,
) -> Any:
    graph = _traced(function, static, _specs(tensors, keep_width), jit_compile)
    return graph(*(x for x in tensors if x is not None))


def _specs(tensors: tuple, keep_width: bool) -> _Specs:
    def shape(x: tf.Tensor) -> tuple[int | None, ...]:
        return (None, x.shape[1]) if keep_width and x.ndim == 2 else (None,) * x.ndim

    return tuple(None if x is None else (x.dtype, shape(x)) for x in tensors)


@functools.cache
def _traced(function: Callable, static: Hashable, specs: _Specs, jit_compile: bool) -> Any:
    def flat(*given: tf.Tensor) -> Any:
        tensors = iter(given)
        return function(static, *(spec and next(tensors) for spec in specs))

    # The trace outlives the graph, the tape and the replica that first ask for it.
    with tf.init_scope():
        graph = tf.function(flat, autograph=False, jit_compile=jit_compile or None)
        return graph.get_concrete_function(*(tf.TensorSpec(s[1], s[0]) for s in specs if s))


@functools.cache
def has_only_cpus() -> bool:
    """Whether a graph is sure to run on a CPU. Its operations have no device while it is traced."""
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


@functools.cache
def xla_works() -> bool:
    """Whether the default device can compile. The GPU of a Mac, for one, can't."""
    try:
        with tf.init_scope():
            tf.function(lambda x: tf.exp(x), autograph=False, jit_compile=True)(tf.zeros(()))
    except tf.errors.OpError, RuntimeError:
        return False
    return True
