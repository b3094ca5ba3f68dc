"""The private names of other libraries that we rely on, each for want of a public one."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager import record

OPTIMIZER_RATE = "_learning_rate"
"""Where an optimizer holds its schedule. `learning_rate` gives only the current value."""

OPTIMIZER_DECAY_EXCLUSIONS = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")
"""Where it holds what `exclude_from_weight_decay` named, which its config leaves out."""


def mask_of(tensor: Any) -> Any:
    """The mask that Keras attached to a tensor, or None. Only a layer's `call` is told it."""
    return getattr(tensor, "_keras_mask", None)


def layers_within(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer in it, each before those it holds. `layers` lists one level."""
    return model._flatten_layers()


def loss_weights_of(model: keras.Model) -> Any:
    """The `loss_weights` given to `compile`.

    `get_compile_config` has them too, but it fails on an optimizer that can't be serialised.
    """
    return model._compile_loss._user_loss_weights


def sources_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """The datasets that this one reads, which alone show whether a filtered dataset repeats."""
    return dataset._inputs()


def inside_xla() -> bool:
    """Whether the caller is being traced for XLA, which can't raise and compiles what it calls."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def is_watched(x: tf.Tensor) -> bool:
    """Whether a gradient tape is recording `x`. Nothing public tells before the backward pass."""
    return record.should_record_backprop([x])


def set_mask(x: tf.Tensor, mask: tf.Tensor) -> None:
    """Attaches a mask, which Keras's losses and metrics then honour."""
    x._keras_mask = mask


def cached_logits(x: Any) -> tf.Tensor | None:
    """The input of the Keras sigmoid or softmax that made `x`. Keras doesn't say which it was."""
    return getattr(x, "_keras_logits", None)


def folded(tensor: tf.Tensor) -> Any:
    """The value of a constant in a graph, or `None`. `tf.get_static_value` can't follow a range."""
    from tensorflow.python.framework.smart_cond import smart_constant_value

    return smart_constant_value(tensor)


def set_direction(metric: Any, direction: str) -> None:
    """Tells callbacks such as `EarlyStopping` whether a metric should go `"up"` or `"down"`."""
    metric._direction = direction
