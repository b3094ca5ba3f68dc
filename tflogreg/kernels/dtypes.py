"""The precision that the losses are computed in."""

from typing import Any

import keras

from tflogreg.families import namespace
from tflogreg.families.arrays import Array
from tflogreg.kernels.backend import xp


def compute_dtype(dtype: Any) -> Any:
    """Half precision is computed in float32."""
    return xp.float64 if keras.backend.standardize_dtype(dtype) == "float64" else xp.float32


def widened(x: Array) -> Array:
    """An array of any library, in the dtype that it is computed in."""
    own = namespace(x)
    return x if x.dtype in (own.float32, own.float64) else own.astype(x, own.float32)
