"""What users pass to a loss, as tensors."""

import numbers
from typing import Any

import tensorflow as tf

entry_point = tf.autograph.experimental.do_not_convert
"""For public functions: AutoGraph would spend a second rewriting code that has no use for it."""


def as_floats(x: Any, name: str = "logits") -> tf.Tensor:
    """`x` as a tensor of floats."""
    tensor = as_tensor(x, name)
    if tensor.dtype.is_floating:
        return tensor
    if tensor.dtype.is_integer and isinstance(x, int | list | tuple):
        return tf.cast(tensor, tf.float32)
    raise TypeError(f"`{name}` must be floats: cast it first. Received: dtype={tensor.dtype.name}")


def as_tensor(x: Any, name: str, dtype_hint: tf.DType | None = None) -> tf.Tensor:
    """`x` as a tensor. Python numbers take the hinted type, so they lose no precision to it."""
    if x is None:
        raise ValueError(f"`{name}` must be given. Received: {name}=None")
    if isinstance(x, tf.RaggedTensor):
        raise ValueError(
            f"`{name}` can't be ragged here: pass its `flat_values`, or use a loss class. "
            f"Received: a ragged tensor of shape {x.shape}"
        )
    # Arrays keep their own type: rounding labels to half precision would change them.
    return tf.convert_to_tensor(x, dtype_hint=None if hasattr(x, "dtype") else dtype_hint)


def as_labels(labels: Any, logits: tf.Tensor, name: str = "labels") -> tf.Tensor:
    """Labels or weights as a tensor. Python numbers are as precise as the logits."""
    return as_tensor(labels, name, tf.float64 if logits.dtype == tf.float64 else None)


def smoothing_or_none(label_smoothing: Any) -> Any:
    """A valid `label_smoothing`, or `None` if there is no smoothing to do."""
    if tf.is_tensor(label_smoothing):
        return label_smoothing
    is_number = isinstance(label_smoothing, numbers.Real) and not isinstance(label_smoothing, bool)
    if not (is_number and 0 <= label_smoothing <= 1):
        raise ValueError(
            "`label_smoothing` must be a number in the range [0, 1]. "
            f"Received: label_smoothing={label_smoothing!r}"
        )
    return float(label_smoothing) or None
