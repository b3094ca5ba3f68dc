"""Gives the solver TensorFlow's devices, and the workers of a `tf.distribute` strategy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tflogreg.solvers.data.workers import Workers


def strategy_of(model: Any) -> tf.distribute.Strategy | None:
    """The strategy whose scope the caller is in, or else the one that the model was built in."""
    in_scope = tf.distribute.has_strategy() or not isinstance(model, keras.Model)
    return tf.distribute.get_strategy() if in_scope else model.distribute_strategy


def workers_of(strategy: tf.distribute.Strategy | None) -> Workers:
    """The processes of the strategy."""
    if strategy is None or strategy.num_replicas_in_sync == 1:
        return Workers()
    devices = tuple(strategy.extended.worker_devices)
    replicas = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    return Workers(
        all_reduce=partial(_all_reduce, strategy),
        count=strategy.num_replicas_in_sync // len(devices),
        index=int(strategy.experimental_local_results(replicas)[0]) // len(devices),
    )


def _all_reduce(strategy: tf.distribute.Strategy, values: np.ndarray) -> np.ndarray:
    """The sum of every worker's `values`."""

    def contribution(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        # The strategy sums over replicas, so only one replica of each worker contributes.
        is_first = context.replica_id_in_sync_group % len(strategy.extended.worker_devices) == 0
        return tf.constant(values if is_first else np.zeros_like(values))

    contributions = strategy.experimental_distribute_values_from_function(contribution)
    try:
        on_devices = strategy.run(tf.identity, (contributions,))
        return strategy.reduce("SUM", on_devices, axis=None).numpy()
    except tf.errors.OpError as error:
        raise RuntimeError(
            "Lost contact with another worker, so the fit was abandoned and the weights are "
            "unchanged. Restart all the workers."
        ) from error


class DeviceMatrix:
    """A matrix on a TensorFlow device, whose products with NumPy arrays are NumPy arrays."""

    __array_ufunc__ = None  # This makes NumPy leave `array @ self` to this class.

    def __init__(self, x: np.ndarray, device: str) -> None:
        self._device = device
        with tf.device(device):
            self._tensor = tf.identity(x)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        return self._product(self._tensor, np.ascontiguousarray(other))

    def __rmatmul__(self, other: np.ndarray) -> np.ndarray:
        return self._product(np.ascontiguousarray(other), self._tensor)

    def _product(self, left: Any, right: Any) -> np.ndarray:
        with tf.device(self._device):
            return np.asarray(tf.raw_ops.MatMul(a=left, b=right))


def placement(
    strategy: tf.distribute.Strategy | None,
) -> Callable[[np.ndarray, int], DeviceMatrix] | None:
    """Spreads the blocks over the strategy's devices, or puts them on the caller's device."""
    # The solver's threads don't inherit a `tf.device` scope, so they are given the device's name.
    devices: Sequence[str] = [tf.identity(0.0).device]
    if strategy is not None and strategy.num_replicas_in_sync > 1:
        devices = strategy.extended.worker_devices
    if len(devices) == 1 and devices[0].endswith("CPU:0"):
        return None  # NumPy is as fast there, and needs no copy of the rows.
    return lambda x, index: DeviceMatrix(x, devices[index % len(devices)])
