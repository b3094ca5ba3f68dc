"""What users pass to a loss, as tensors."""

from collections.abc import Callable
from typing import Any

import keras

from tflogreg.families import arguments
from tflogreg.families.arrays import Array
from tflogreg.kernels.backend import graphs, xp


def entry_point[Function: Callable](function: Function) -> Function:
    """For public functions: AutoGraph would spend a second rewriting them to no purpose."""
    return graphs.entry_point(function) if graphs else function


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor or a variable, as opposed to a number that is fixed now."""
    return keras.ops.is_tensor(x) or isinstance(x, keras.Variable)


def is_ragged(x: Any) -> bool:
    """Whether `x` is one of TensorFlow's ragged tensors."""
    return bool(graphs) and isinstance(x, graphs.RaggedTensor)


def as_floats(x: Any, name: str = "logits") -> Array:
    """`x` as a tensor of floats."""
    tensor = as_tensor(x, name)
    if xp.is_floating(tensor):
        return tensor
    dtype = keras.backend.standardize_dtype(tensor.dtype)
    if "int" in dtype and isinstance(x, int | list | tuple):
        return xp.astype(tensor, xp.float32)
    raise TypeError(f"`{name}` must be floats: cast it first. Received: dtype={dtype}")


def as_tensor(x: Any, name: str, dtype_hint: Any = None) -> Array:
    """`x` as a tensor. Python numbers take the hinted type, so they lose no precision to it."""
    if x is None:
        raise ValueError(f"`{name}` must be given. Received: {name}=None")
    if is_ragged(x):
        raise ValueError(
            f"`{name}` can't be ragged here: pass its `flat_values`, or use a loss class. "
            f"Received: a ragged tensor of shape {x.shape}"
        )
    # Arrays keep their own type: rounding labels to half precision would change them.
    return xp.as_tensor(x, None if hasattr(x, "dtype") else dtype_hint)


def as_labels(labels: Any, logits: Array, name: str = "labels") -> Array:
    """Labels or weights as a tensor. Python numbers are as precise as the logits."""
    return as_tensor(labels, name, xp.float64 if logits.dtype == xp.float64 else None)


def smoothing_or_none(label_smoothing: Any) -> Any:
    """A valid `label_smoothing`, or `None` if there is no smoothing to do."""
    if not isinstance(label_smoothing, float) and is_tensor(label_smoothing):
        return label_smoothing
    return arguments.share("label_smoothing", label_smoothing) or None
