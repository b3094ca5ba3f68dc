"""The private names of other libraries that we rely on, each for want of a public one."""

from collections.abc import Callable
from typing import Any

import keras
from keras.src.backend.common import tensor_attributes

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf
    from tensorflow.python.eager import record
elif keras.backend.backend() == "torch":
    import torch

OPTIMIZER_RATE = "_learning_rate"
"""Where an optimizer holds its schedule. `learning_rate` gives only the current value."""

OPTIMIZER_DECAY_EXCLUSIONS = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")
"""Where it holds what `exclude_from_weight_decay` named, which its config leaves out."""

note_on, set_note = tensor_attributes.get_tensor_attr, tensor_attributes.set_tensor_attr
"""Read (as None if unset) and set a tensor's attribute. Keras keeps JAX's in a table of its own."""


def mask_of(tensor: Any) -> Any:
    """The mask that Keras attached to a tensor, or None. Only a layer's `call` is told it."""
    return note_on(tensor, "_keras_mask")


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


def is_recording() -> bool:
    """Whether any gradient tape or forward accumulator is active."""
    return record.could_possibly_record()


def unrecorded() -> Any:
    """A context that hides eager operations from the tapes. `tf.init_scope` takes far longer."""
    return record.stop_recording()


def recorded(value: tf.Tensor, inputs: list[tf.Tensor], backward: Callable) -> tf.Tensor:
    """What `tf.custom_gradient` does eagerly, which takes as long there as a small loss does."""
    record.record_operation("TflogregLoss", [value], inputs, backward)
    return value


def is_transforming() -> bool:
    """Whether a transform of `torch.func` is active, under which nothing can be compiled."""
    return torch._C._are_functorch_transforms_active()


def set_mask(x: Any, mask: Any) -> None:
    """Attaches a mask, which Keras's losses and metrics then honour."""
    set_note(x, "_keras_mask", mask)


def cached_logits(x: Any) -> Any:
    """The input of the Keras sigmoid or softmax that made `x`. Keras doesn't say which it was."""
    return getattr(x, "_keras_logits", None)


def folded(tensor: tf.Tensor) -> Any:
    """The value of a constant in a graph, or `None`. `tf.get_static_value` can't follow a range."""
    from tensorflow.python.framework.smart_cond import smart_constant_value

    return smart_constant_value(tensor)


def set_direction(metric: Any, direction: str) -> None:
    """Tells callbacks such as `EarlyStopping` whether a metric should go `"up"` or `"down"`."""
    metric._direction = direction
