"""How many rows a block has, and how many blocks there are."""

import tensorflow as tf

from tflogreg.kernels.tensorflow import routes

# The bytes for a block's logits and their gradient. A CPU is fastest if they stay in its cache. An
# accelerator needs large products, and has no such cache.
_CPU_BUDGET, _ACCELERATOR_BUDGET = 2**24, 2**30
# Each block reads the whole kernel and adds to its gradient, which is too costly for fewer rows.
_MIN_ROWS = 256
# More rows would make the products no faster, and a block's sums could overflow in float16.
_MAX_ROWS = 2**14
# Padding to this many rows costs little beside reading the kernel.
_MIN_PADDED_ROWS = 32


def most_rows(device_type: str, classes: int | None, itemsize: int) -> int:
    """The largest block that the device should get, which is a power of 2."""
    budget = _CPU_BUDGET if device_type == "CPU" else _ACCELERATOR_BUDGET
    rows = max(budget // (2 * itemsize * classes) if classes else 0, _MIN_ROWS)
    return min(2 ** (rows.bit_length() - 1), _MAX_ROWS)


def device_type_of(result: tf.Tensor) -> str:
    """Where an operation ran, or where a graph will place it."""
    default = "CPU" if routes.has_only_cpus() else "GPU"
    return tf.DeviceSpec.from_string(result.device).device_type or default


def grid(rows: tf.Tensor, most: int, padded: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The number of blocks and their size, which together hold at least these rows.

    XLA compiles anew for every grid, so there is only one `padded` grid for each power of 2. The
    blocks that hold only padding are never computed.
    """
    powers = tf.constant([2**n for n in range(31) if 2**n >= _MIN_PADDED_ROWS])
    capacity = tf.reduce_min(tf.where(powers >= rows, powers, powers[-1]))
    # Smaller batches get smaller blocks, which wastes less on the last one and saves memory.
    size = tf.minimum(tf.maximum(capacity // 16, _MIN_ROWS), tf.minimum(capacity, most))
    if padded:
        return capacity // size, size
    last = tf.maximum(rows - 1, 0)
    blocks = last // size + 1
    return blocks, last // blocks + 1
