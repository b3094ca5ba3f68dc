"""What to do with a model that ends in a `LinearHead`: predict, serve, reparameterise."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tflogreg import families
from tflogreg.families import arguments
from tflogreg.families.options import logistic_family
from tflogreg.kernels.dtypes import widened
from tflogreg.layers import batches, tensors
from tflogreg.layers.head import LinearHead, Probabilities
from tflogreg.models.factories import compile_for_head
from tflogreg.models.float64 import Float64Model, functional


def head_of(model: keras.Model) -> LinearHead:
    """The model's last layer, which holds its family."""
    layer = model
    while isinstance(layer, keras.Model) and layer.layers:
        # A subclassed model lists its layers as they were assigned, not as they are called.
        heads = [inner for inner in layer.layers if isinstance(inner, LinearHead)]
        is_graph = isinstance(layer, keras.Sequential | keras.Function)
        layer = heads[0] if len(heads) == 1 and not is_graph else layer.layers[-1]
    if not isinstance(layer, LinearHead):
        raise ValueError(
            "`model` must end in a `tflogreg.layers.LinearHead`, as the factories' models do: "
            f"that layer knows what the scores mean. Received: last layer {type(layer).__name__}"
        )
    return layer


def predict_proba(model: keras.Model, x: Any, batch_size: int = 512) -> np.ndarray:
    """Each row's probabilities: a column a class (two for two classes), or a label if multi-label.

    The largest is always that of `predict_classes`. One-vs-one and SVM models have none, and raise.
    """
    return _predict(model, x, batch_size, Probabilities(head_of(model).family))


def predict_classes(model: keras.Model, x: Any, batch_size: int = 512) -> np.ndarray:
    """Each row's class index, or its 0/1 labels if multi-label; -1 or +1 for signed labels."""
    head = head_of(model)
    classes = _predict(model, x, batch_size, head.family.classes)
    return 2 * classes - 1 if head.labels == "signed" else classes


def _predict(model: keras.Model, x: Any, batch_size: int, convert: Callable) -> np.ndarray:
    """`convert(scores)`, a batch at a time, as the scores may be far larger than the result."""
    arguments.whole_number("batch_size", batch_size, 1)
    has_many_inputs = len(getattr(model, "inputs", None) or ()) > 1
    parts, first_row = [], 0
    # Calling the model avoids `predict`, which rounds float64 inputs and takes 50 ms to start.
    for batch in batches.inputs(x, batch_size, is_structure=has_many_inputs):
        with tensors.without_gradients():
            scores = widened(model(tensors.to_tensors(batch), training=False))
        if (is_nan := np.isnan(tensors.to_numpy(scores))).any():
            raise ValueError(
                "The model's scores are NaN, first in row "
                f"{first_row + np.argwhere(is_nan)[0, 0]}. Look for missing or infinite "
                "values in `x`, or for weights that diverged in training."
            )
        parts.append(tensors.to_numpy(convert(scores)))
        first_row += len(scores)
    if not parts:
        head = head_of(model)
        return tensors.to_numpy(
            convert(widened(keras.ops.zeros((0, head.family.num_scores), head.compute_dtype)))
        )
    return np.concatenate(parts)


def with_probabilities(model: keras.Model) -> keras.Model:
    """A model that shares this one's layers and outputs `predict_proba`'s probabilities.

    Its `export` writes a SavedModel, ONNX or TFLite file that serves without tflogreg.
    """
    to_probabilities = Probabilities(head_of(model).family)
    if getattr(model, "inputs", None):
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        served = functional(inputs, to_probabilities(model.outputs[0]))
        served(inputs)  # Keras exports to ONNX only a model that has been called.
        return served
    served = keras.Sequential([model, to_probabilities])
    shape = (model.get_build_config() or {}).get("input_shape")
    if shape and all(size is None or isinstance(size, int) for size in shape):
        served(keras.Input(shape[1:], dtype=model.variable_dtype))
    return served


def with_reference_class(model: keras.Model, reference_class: int) -> keras.Model:
    """A softmax model with the same probabilities and one score fewer: that class's is 0.

    It has a new head and a fresh optimizer, and shares the layers before the head. A penalty
    carries over as a number, though on these weights it has another optimum.
    """
    head = head_of(model)
    old = head.family
    if old == families.TwoClass(families.Logit()):
        old = families.Softmax(2, reference_class=0)
    if not isinstance(old, families.Softmax):
        raise ValueError(f"Only a softmax model has a reference class. Received: a model of {old}")
    family = logistic_family(old.num_classes, reference_class=reference_class)
    new_head = LinearHead.from_config({**head.get_config(), "family": families.to_config(family)})
    converted = keras.models.clone_model(
        model, clone_function=lambda layer: new_head if layer is head else layer, recursive=True
    )
    if isinstance(model, Float64Model):  # A clone is always a plain functional model.
        converted = Float64Model(converted.input, converted.output)
    for source, target in zip(head.weights, new_head.weights, strict=True):
        by_class = old.class_scores(source.numpy().astype(np.float64))
        target.assign(np.delete(by_class - by_class[..., [reference_class]], reference_class, -1))
    if model.compiled:
        optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(model.optimizer))
        compile_for_head(converted, new_head, optimizer)
    return converted
