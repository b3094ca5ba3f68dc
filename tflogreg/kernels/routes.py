"""Runs a function of rows as a graph that is traced once: with plain operations, or compiled.

XLA fuses a formula into a few passes over memory, but it compiles anew for every shape, which takes
as long as hundreds of calls. So small inputs use plain operations. Where the number of rows varies,
it is padded to one of four sizes between each two powers of 2, which bounds the compilations.

The route depends on the shapes alone, so the same call always gives the same bits.
"""

import enum
import functools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from tflogreg.kernels.internals import inside_xla

SMALL = 2**15
"""A known number of scores below this isn't worth a compilation."""

_SMALLEST_PADDED = 2**12  # Up to this many scores, a compiled call takes the same time.

_Specs = tuple[tuple[tf.DType, tuple[int | None, ...]] | None, ...]


class Route(enum.Enum):
    """How a function runs."""

    PLAIN = enum.auto()
    COMPILED = enum.auto()
    PADDED = enum.auto()
    """Compiled, after the rows are padded."""


def choose(shape: tf.TensorShape) -> Route:
    """The route for a vector or a matrix of scores."""
    rows, width = shape[0], shape[1] if shape.rank == 2 else 1
    if not width:
        return Route.PLAIN
    if inside_xla():
        return Route.COMPILED
    if (rows is not None and rows * width < SMALL) or not xla_works():
        return Route.PLAIN
    # A graph with fixed shapes is built to be run many times, but eager calls vary.
    return Route.PADDED if rows is None or tf.executing_eagerly() else Route.COMPILED


def run(route: Route, function: Callable, static: Hashable, *tensors: tf.Tensor | None) -> Any:
    """`function(static, *tensors)`, which must treat each row by itself.

    A tensor is a scalar, or has the rows of the first one. Every result has those rows too.
    """
    if route is Route.PLAIN and not tf.executing_eagerly():
        return function(static, *tensors)
    return call(route, function, static, *tensors)


def call(route: Route, function: Callable, static: Hashable, *tensors: tf.Tensor | None) -> Any:
    """`run`, which even in a graph goes through a function of its own."""
    # Eager callers may vary the width as freely as the rows, so they share one plain trace.
    any_width = route is Route.PLAIN and tf.executing_eagerly()
    specs = tuple(None if x is None else (x.dtype, _open_shape(x, any_width)) for x in tensors)
    return _traced(route, function, static, specs)(*(x for x in tensors if x is not None))


def _open_shape(x: tf.Tensor, any_width: bool) -> tuple[int | None, ...]:
    shape = tuple(x.shape)
    return tuple(n if axis and (n == 1 or not any_width) else None for axis, n in enumerate(shape))


@functools.cache
def _traced(route: Route, function: Callable, static: Hashable, specs: _Specs) -> Callable:
    def flat(*given: tf.Tensor) -> Any:
        if route is Route.PADDED:
            return _padded(_traced(Route.COMPILED, function, static, specs), given)
        tensors = iter(given)
        return function(static, *(spec and next(tensors) for spec in specs))

    # The trace outlives the graph, the tape and the replica that first ask for it.
    with tf.init_scope():
        traced = tf.function(flat, autograph=False, jit_compile=route is Route.COMPILED or None)
        return traced.get_concrete_function(*(tf.TensorSpec(s[1], s[0]) for s in specs if s))


def padded_sizes(width: int) -> list[int]:
    """The numbers of rows that get compiled, for rows of this length."""
    least = 2 ** max((_SMALLEST_PADDED // width).bit_length() - 1, 0)
    return sorted({least * (k << shift >> 2) for shift in range(40) for k in (4, 5, 6, 7)})


def _padded(compiled: Callable, tensors: tuple[tf.Tensor, ...]) -> Any:
    rows = tf.shape(tensors[0], tf.int64)[0]
    sizes = tf.constant(padded_sizes(tensors[0].shape[1:].num_elements()), tf.int64)
    missing = tf.reduce_min(tf.where(sizes >= rows, sizes, sizes[-1])) - rows

    def pad(x: tf.Tensor) -> tf.Tensor:
        if x.shape.rank == 0:
            return x
        padded = tf.pad(x, missing * tf.constant([[0, 1], [0, 0]][: x.shape.rank], tf.int64))
        return tf.ensure_shape(padded, x.shape)

    results = compiled(*map(pad, tensors))
    return tf.nest.map_structure(lambda x: None if x is None else x[:rows], results)


@functools.cache
def xla_works() -> bool:
    """Whether the default device can compile. The GPU of a Mac, for one, can't."""
    try:
        with tf.init_scope():
            tf.function(lambda x: tf.exp(x), autograph=False, jit_compile=True)(tf.zeros(()))
    except tf.errors.OpError, RuntimeError:
        return False
    return True
