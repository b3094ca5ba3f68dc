"""Runs the solver's matrix products on TensorFlow's devices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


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
