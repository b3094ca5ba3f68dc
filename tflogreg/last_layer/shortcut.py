"""Avoids running the model if its earlier layers only reshape and rescale the inputs.

The solver then works on the inputs themselves, so an array isn't copied and a sparse matrix stays
sparse.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import sparse

from tflogreg.last_layer.finding import LastLayer
from tflogreg.layers.standardize import Standardize
from tflogreg.layers.tensors import real_dtype
from tflogreg.matrices import dense

_SIMPLE_LAYERS = (
    keras.layers.InputLayer,
    keras.layers.Flatten,
    keras.layers.Reshape,
    keras.layers.Dropout,
    keras.layers.Identity,
    keras.layers.Rescaling,
    Standardize,
)


class Shortcut(NamedTuple):
    """The features of one example are `inputs · factor + offset`, reshaped to `shape`."""

    shape: tuple[int, ...]
    factor: np.ndarray
    offset: np.ndarray
    dtype: str

    @property
    def rescales(self) -> bool:
        """Whether the features differ from the inputs in value."""
        return bool((self.factor != 1).any() or self.offset.any())

    def rows(self, x: Any) -> Any:
        """A batch of inputs, as the solver takes them."""
        if np.prod(x.shape[1:]) != np.prod(self.shape):
            raise ValueError(
                f"Every batch must have rows of {np.prod(self.shape)} values, as the first has. "
                f"Received: `x` of shape {x.shape}"
            )
        # The fit mustn't rely on digits that the model rounds away before it rescales.
        is_rounded = self.rescales and not np.can_cast(x.dtype, self.dtype)
        return x.astype(self.dtype) if is_rounded else x


def find(last: LastLayer, x: Any) -> Shortcut | None:
    """The shortcut for batches like `x`, if there is one."""
    if not (isinstance(x, np.ndarray) or sparse.issparse(x)) or x.dtype.kind not in "biuf":
        return None
    if last.earlier is None or any(type(layer) not in _SIMPLE_LAYERS for layer in last.earlier):
        return None
    shape = x.shape[1:]
    # The model runs on one row to check the result. No float holds a third exactly, so these values
    # also reveal a layer that rounds to a narrower dtype.
    probe = (np.arange(np.prod(shape), dtype=np.float64) % 251 + 4 / 3).reshape(1, *shape)
    factor, offset = np.ones(shape), np.zeros(shape)
    try:
        features, _ = last.features(probe)
        for layer in last.earlier:
            if isinstance(layer, Standardize):
                scale, mean = (np.reshape(w.numpy(), shape) for w in (layer.scale, layer.mean))
                factor, offset = factor / scale, (offset - mean) / scale
            elif isinstance(layer, keras.layers.Rescaling):
                factor, offset = factor * layer.scale, offset * layer.scale + layer.offset
        expected = (probe * factor + offset).reshape(features.shape)
    except ValueError:  # For example, scales that fit the inputs only once they are reshaped.
        return None
    dtype = real_dtype(last.dense.compute_dtype)
    slack = {"float64": 1e-11, "float32": 1e-4}.get(dtype, 1e-2)
    if not factor.all() or not np.allclose(dense(features), expected, slack, slack):
        return None
    dtype = "float64" if dtype == "float64" else "float32"
    shortcut = Shortcut(features.shape[1:], factor.ravel(), offset.ravel(), dtype)
    if len(shortcut.shape) == 1:
        return shortcut
    # An example is several rows of features, and the solver can't scale each in its own way.
    return None if shortcut.rescales else shortcut._replace(factor=np.ones(1), offset=np.zeros(1))
