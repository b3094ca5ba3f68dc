"""Finds the `Dense` layer that ends a Keras model, and the features that reach it."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tflogreg.layers.head import LinearHead
from tflogreg.layers.standardize import Standardize
from tflogreg.solvers.solution import Penalty
from tflogreg.solving.batches import as_array

_ENDINGS = (keras.layers.Dense, keras.layers.Activation, keras.layers.Softmax)
_RESHAPES = (
    keras.layers.InputLayer,
    keras.layers.Flatten,
    keras.layers.Reshape,
    keras.layers.Dropout,
    keras.layers.Identity,
)
_SCALINGS = (keras.layers.Rescaling, Standardize)


class _Call(NamedTuple):
    layer: keras.Layer
    inputs: Any
    outputs: Any


class Trace(NamedTuple):
    """What one run of a model showed: the last `Dense`, what follows it, and what it was given."""

    head: keras.layers.Dense
    activation: str
    features: Any
    mask: np.ndarray | None


@contextmanager
def _recording(model: keras.Model) -> Iterator[list[_Call]]:
    """Lists the calls to the layers that could end the model.

    Watching a run, unlike reading a graph, also works for nested and subclassed models.
    """
    calls: list[_Call] = []

    def recorded(layer: keras.Layer, call: Callable) -> Callable:
        def wrapper(inputs: Any, *args: Any, **kwargs: Any) -> Any:
            calls.append(_Call(layer, inputs, call(inputs, *args, **kwargs)))
            return calls[-1].outputs

        return wrapper

    layers = [layer for layer in model._flatten_layers() if isinstance(layer, _ENDINGS)]
    originals = [vars(layer).get("call") for layer in layers]
    try:
        for layer in layers:
            vars(layer)["call"] = recorded(layer, layer.call)
        yield calls
    finally:
        for layer, original in zip(layers, originals, strict=True):
            vars(layer).pop("call", None)
            if original is not None:
                vars(layer)["call"] = original


def _as_tensor(x: Any) -> Any:
    if not sparse.issparse(x):
        return x if isinstance(x, tf.RaggedTensor) else tf.convert_to_tensor(x)
    entries = x.tocoo()
    indices = np.column_stack([entries.row, entries.col]).astype(np.int64)
    return tf.sparse.reorder(tf.SparseTensor(indices, entries.data, x.shape))


def trace(model: keras.Model, x: Any) -> Trace:
    """Runs the model on a batch, in inference mode."""
    inputs = keras.tree.map_structure(_as_tensor, x)
    if not model.built:
        model(keras.tree.map_structure(lambda part: _as_tensor(part[:1]), x), training=False)
    with _recording(model) as calls:
        outputs = keras.tree.flatten(model(inputs, training=False))
    if len(outputs) != 1:
        raise ValueError(f"The model must have one output. Received: {len(outputs)} outputs")
    activations, wanted = [], outputs[0]
    for layer, layer_inputs, layer_outputs in reversed(calls):
        if layer_outputs is not wanted:
            continue
        activations.append(_activation(layer))
        if layer.activity_regularizer is not None:
            _refuse(layer, "an `activity_regularizer`")
        if isinstance(layer, keras.layers.Dense):
            if sum(call.layer is layer for call in calls) > 1:
                _refuse(layer, "a second use earlier in the model")
            mask = getattr(outputs[0], "_keras_mask", None)
            return Trace(
                layer,
                " of ".join(name for name in activations if name != "linear") or "linear",
                as_array(layer_inputs, "features"),
                None if mask is None else np.asarray(mask),
            )
        wanted = layer_inputs
    raise ValueError(
        "The model's output must be that of a `Dense` layer, with at most a sigmoid or softmax "
        f"after it. Received: a model whose last layer is {_last_name(model)}"
    )


def _last_name(model: keras.Model) -> str:
    if not isinstance(model, keras.Sequential | keras.Function):
        return "not found. If its `call` is a `tf.function`, remove that decorator"
    layers = _leaves(model)
    is_dense = layers and isinstance(layers[-1], keras.layers.Dense)
    return "followed by other operations" if is_dense or not layers else type(layers[-1]).__name__


def _activation(layer: keras.Layer) -> str:
    if isinstance(layer, keras.layers.Softmax):
        return "softmax" if layer.axis == -1 else f"softmax along axis {layer.axis}"
    name = getattr(layer.activation, "__name__", type(layer.activation).__name__)
    return name if layer.activation is getattr(keras.activations, name, None) else f"custom {name}"


def _refuse(layer: keras.Layer, what: str) -> None:
    raise ValueError(
        f"An exact fit can't honour {what}. Remove it, or train with `model.fit`. "
        f"Received: last layer {layer.name!r}"
    )


def penalty_of(head: keras.layers.Dense) -> Penalty:
    """The layer's regularisers. Refuses a layer that is more than a product and a bias."""
    if type(head).call is not keras.layers.Dense.call and type(head) is not LinearHead:
        _refuse(head, f"the custom `call` of {type(head).__name__}")
    if head.lora_enabled or head.quantization_mode:
        _refuse(head, "LoRA" if head.lora_enabled else "quantization")
    if not all(weight.trainable for weight in head.weights):
        _refuse(head, "`trainable=False` on the layer that it sets")
    factors = []
    for name in ("kernel", "bias") if head.use_bias else ("kernel",):
        weight = getattr(head, name)
        if constraint := getattr(head, f"{name}_constraint") or weight.constraint:
            _refuse(head, f"the `{name}_constraint` {_name(constraint)}")
        regularizer = getattr(head, f"{name}_regularizer") or weight.regularizer
        known = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
        if regularizer is not None and type(regularizer) not in known:
            _refuse(head, f"the `{name}_regularizer` {_name(regularizer)}, only L1, L2 and L1L2")
        factors += [float(getattr(regularizer, norm, 0.0)) for norm in ("l1", "l2")]
    return Penalty(*factors)


def _name(thing: Any) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def _leaves(layer: keras.Layer) -> list[keras.Layer]:
    if not isinstance(layer, keras.Model):
        return [layer]
    return [leaf for inner in layer.layers for leaf in _leaves(inner)]


class Shortcut(NamedTuple):
    """For a model that only reshapes and rescales its inputs, which then needn't be run at all.

    The features are `inputs · factor + offset`, with a row of them in `shape`.
    """

    trace: Trace
    shape: tuple[int, ...]
    factor: np.ndarray
    offset: np.ndarray

    @property
    def rescales(self) -> bool:
        """Whether the features differ from the inputs in value."""
        return bool((self.factor != 1).any() or self.offset.any())


def shortcut(model: keras.Model, x: Any) -> Shortcut | None:
    """The shortcut for inputs like `x`, if there is one."""
    if not (isinstance(x, np.ndarray) or sparse.issparse(x)) or x.dtype.kind not in "biuf":
        return None
    # Only these kinds of model are known to do nothing but call their layers.
    is_graph = isinstance(model, keras.Sequential) or (
        isinstance(model, keras.Function) and len(model.operations) == len(model.layers)
    )
    layers = itertools.dropwhile(lambda layer: isinstance(layer, _ENDINGS[1:]), model.layers[::-1])
    before = list(layers)[:0:-1]
    if not is_graph or not all(type(layer) in _RESHAPES + _SCALINGS for layer in before):
        return None
    shape = x.shape[1:]
    # Thirds show whether a layer rounds to a narrower dtype than the head's.
    probe = (np.arange(np.prod(shape), dtype=np.float64) % 251 + 4 / 3).reshape(1, *shape)
    try:
        found = trace(model, probe)
    except ValueError:  # A run on the inputs themselves gives the better message.
        return None
    factor, offset = np.ones(shape), np.zeros(shape)
    try:
        for layer in before:
            if isinstance(layer, Standardize):
                scale, mean = (np.reshape(w.numpy(), shape) for w in (layer.scale, layer.mean))
                factor, offset = factor / scale, (offset - mean) / scale
            elif isinstance(layer, keras.layers.Rescaling):
                factor, offset = factor * layer.scale, offset * layer.scale + layer.offset
        expected = (probe * factor + offset).reshape(found.features.shape)
    except ValueError:  # Scales that fit the inputs only once they are reshaped.
        return None
    features = found.features.toarray() if sparse.issparse(found.features) else found.features
    slack = {"float64": 1e-11, "float32": 1e-4}.get(found.head.compute_dtype, 1e-2)
    if not factor.all() or not np.allclose(features, expected, slack, slack):
        return None
    result = Shortcut(found, features.shape[1:], factor.ravel(), offset.ravel())
    if len(result.shape) > 1:
        return None if result.rescales else result._replace(factor=np.ones(1), offset=np.zeros(1))
    return result
