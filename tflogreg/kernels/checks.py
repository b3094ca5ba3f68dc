"""Checks of the values in tensors. They raise where they can, and compiled code gets NaN."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from tflogreg.families.arrays import Array
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.dtypes import widened

InvalidArgument: Any = graphs.InvalidArgument if graphs else ValueError
"""A bad shape or value. Under TensorFlow it is also a `tf.errors.InvalidArgumentError`."""


class Check(NamedTuple):
    """Which entries pass a check, and what to say about one that doesn't."""

    valid: Array
    message: str
    received: Array
    """The values to quote, or `None`. Their leading axes are those of `valid`."""


def require(checks: Sequence[Check]) -> Array:
    """Raises unless every entry passes. Compiled code can't raise, so there it does nothing.

    In a TensorFlow graph the result is a `True` that exists only once the checks have passed.
    """
    for valid, message, received in checks:
        if xp.is_known_to_fail(valid):
            flags = keras.ops.convert_to_numpy(valid)
            place = tuple(map(int, np.unravel_index(flags.argmin(), flags.shape)))
            found: Any = "a bad value"
            if received is not None:
                found = keras.ops.convert_to_numpy(xp.stop_gradient(received))[place]
            at = f" at index {list(place)}" if place else ""
            raise InvalidArgument(f"{message} Received: {found!s}{at}")
    return graphs and graphs.require(checks)


def differs(labels: Array, value: int) -> Array:
    """Which labels aren't `value`, which their own dtype may be unable to hold."""
    wide = widened(labels) if xp.is_floating(labels) else xp.astype(labels, xp.int64)
    return ~xp.equal(wide, value)
