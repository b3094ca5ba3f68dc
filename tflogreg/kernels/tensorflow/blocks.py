"""Runs a function on blocks of one fixed size, so that inputs of any length share a compilation.

Each tensor is `None`, a scalar, or has the rows of the first one. Each result has those rows too.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def of_entries(function: Callable, size: int, *tensors: Any) -> Any:
    """`function(*tensors)`, for a function that treats each entry by itself."""
    results = of_rows(function, size, *_map_rows(lambda x: tf.reshape(x, [-1]), tensors))
    return _map_rows(lambda x: tf.reshape(x, tf.shape(tensors[0])), results)


def of_rows(function: Callable, rows: int, *tensors: Any) -> Any:
    """`function(*tensors)`, for one that treats each row by itself. The last block is padded."""
    count = tf.shape(tensors[0], tf.int64)[0]
    full_blocks = tf.maximum(count - 1, 0) // rows

    def filled(x: tf.Tensor) -> tf.Tensor:
        missing = tf.maximum(rows - tf.shape(x, tf.int64)[0], 0)
        padded = tf.pad(x, missing * tf.constant([[0, 1], [0, 0]][: x.ndim], tf.int64))
        return tf.ensure_shape(padded, [None, *x.shape[1:]])

    def block(x: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        begin = start * tf.constant([1, 0][: x.ndim], tf.int64)
        return tf.slice(x, begin, tf.constant([rows, *x.shape[1:]], tf.int64))

    def add_block(index: tf.Tensor, stacks: list) -> tuple[tf.Tensor, list]:
        results = function(*_map_rows(lambda x: block(x, index * rows), whole))
        return index + 1, _written(stacks, index, results)

    # This pads nothing. But if XLA ever compiles this graph, it needs a block's rows to exist.
    whole = _map_rows(filled, tensors)
    last = _map_rows(lambda x: block(filled(x[full_blocks * rows :]), 0), tensors)
    last = function(*last)
    size = tf.cast(full_blocks + 1, tf.int32)
    stacks = [
        tf.TensorArray(x.dtype, size, element_shape=[rows, *x.shape[1:]]) for x in _leaves(last)
    ]
    start = tf.zeros((), tf.int64), _written(stacks, full_blocks, last)
    _, stacks = tf.while_loop(lambda i, _: i < full_blocks, add_block, start, parallel_iterations=2)
    done = iter(stacks)
    return _map_rows(lambda x: tf.reshape(next(done).stack(), [-1, *x.shape[1:]])[:count], last)


def _written(stacks: list[tf.TensorArray], index: tf.Tensor, results: Any) -> list[tf.TensorArray]:
    pairs = zip(stacks, _leaves(results), strict=True)
    return [stack.write(tf.cast(index, tf.int32), x) for stack, x in pairs]


def _leaves(structure: Any) -> list[tf.Tensor]:
    return [x for x in tf.nest.flatten(structure) if x is not None]


def _map_rows(function: Callable, structure: Any) -> Any:
    """`function` of each tensor that has rows. Scalars and `None` are left as they are."""
    return tf.nest.map_structure(lambda x: x if x is None or not x.ndim else function(x), structure)
