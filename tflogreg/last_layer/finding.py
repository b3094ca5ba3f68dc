"""Finds the `Dense` layer that ends a Keras model, and computes the features that reach it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np

from tflogreg.families import Family
from tflogreg.kernels import internals
from tflogreg.last_layer.compiled_loss import display_name
from tflogreg.last_layer.tracing import TracedModel, refuse
from tflogreg.layers import tensors
from tflogreg.layers.batches import as_array, split
from tflogreg.layers.head import InDefaultPrecision
from tflogreg.layers.ordinal import OrdinalHead
from tflogreg.layers.regularizers import ScaledL1L2
from tflogreg.solvers.factors import Factors
from tflogreg.solvers.solution import Penalty

_ACTIVATION_LAYERS = (keras.layers.Activation, keras.layers.Softmax)


class LastLayer(NamedTuple):
    """How a model ends.

    Attributes:
        dense: The last `Dense` layer.
        activations: The names of the activations that follow its product, in order.
        dtypes: The dtypes that the scores pass through on their way to the output.
        earlier: The layers before it, or None if the model doesn't list them.
        run: Maps a batch of tensors to the input of `dense`, and the mask of the output or None.
    """

    dense: keras.layers.Dense
    activations: list[str]
    dtypes: list[str]
    earlier: list[keras.Operation] | None
    run: Callable[[Any], tuple[Any, Any]]

    def features(self, x: Any) -> tuple[Any, np.ndarray | None]:
        """The result of `run` for a batch of arrays, as arrays."""
        features, mask = self.run(tensors.to_tensors(x))
        features = as_array(features, "features")
        return features, None if mask is None else tensors.to_numpy(mask)


def find(model: keras.Model, x: Any) -> LastLayer:
    """The last layer of a model that takes batches like `x`."""
    row = tensors.to_tensors(next(split(x, 1)))
    if not model.built:
        model(row, training=False)
    if listed := _from_layers(model):
        return listed
    traced = TracedModel(model, row)
    return LastLayer(traced.dense, traced.activations, traced.dtypes, None, traced.run)


def _from_layers(model: keras.Model) -> LastLayer | None:
    """Reads a sequential or functional model that plainly ends in a `Dense` layer, else None."""
    is_graph = isinstance(model, keras.Sequential | keras.Function) and hasattr(model, "inputs")
    has_own_call = not type(model).call.__module__.startswith("keras.")
    if not is_graph or has_own_call or len(model.outputs) != 1:
        return None
    is_sequential = isinstance(model, keras.Sequential)
    earlier = list(model.layers if is_sequential else model.operations)
    ending = [earlier.pop()]
    while type(ending[0]) in _ACTIVATION_LAYERS and earlier:
        ending.insert(0, earlier.pop())
    dense = ending[0]
    if not isinstance(dense, keras.layers.Dense):
        return None

    # Only tracing can show the effect of an added loss or of a second use of the weights.
    others = [w for layer in earlier for w in getattr(layer, "weights", ())]
    is_tied = any(weight is other for weight in dense.weights for other in others)
    if is_tied or any(layer.activity_regularizer for layer in (model, *ending)):
        return None
    if is_sequential:
        # The first step converts the inputs to the dtype and rank that the model declares.
        steps = [keras.Model(model.inputs[0], model.inputs[0], name="inputs"), *earlier]
    else:
        # A layer's `input` and `output` are those of its first call, which may be another model's.
        consumed = [layer.input for layer in ending[1:]] + model.outputs
        if any(layer.output is not tensor for layer, tensor in zip(ending, consumed, strict=True)):
            return None
        steps = [keras.Model(model.input, dense.input, name="features")]
    activations = [name for name in map(_activation, ending) if name != "linear"]
    dtypes = [layer.compute_dtype for layer in ending]
    dtype = tensors.real_dtype(dense.compute_dtype)
    return LastLayer(dense, activations, dtypes, earlier, partial(_run, steps, dtype))


def _run(steps: list[keras.Layer], dtype: str, x: Any) -> tuple[Any, Any]:
    for step in steps:
        x = step(x, training=False)
    return keras.ops.cast(x, dtype), internals.mask_of(x)


def _activation(layer: keras.Layer) -> str:
    if isinstance(layer, keras.layers.Softmax):
        return "softmax" if layer.axis == -1 else f"softmax along axis {layer.axis}"
    name = display_name(layer.activation)
    return name if layer.activation is getattr(keras.activations, name, None) else f"custom {name}"


def penalty_of(dense: keras.layers.Dense) -> Penalty:
    """The layer's regularisers. Refuses a layer that is more than a product and a bias."""
    if type(dense).call not in (keras.layers.Dense.call, OrdinalHead.call):
        refuse(dense, f"the custom `call` of {type(dense).__name__}")
    if dense.lora_enabled or dense.quantization_mode:
        refuse(dense, "LoRA" if dense.lora_enabled else "quantization")
    if not all(weight.trainable for weight in dense.weights):
        refuse(dense, "`trainable=False` on the layer that it sets")
    factors = []
    for name in ("kernel", "bias") if dense.use_bias else ("kernel",):
        # Keras trains by the variable's settings, not by the layer's attributes.
        weight = getattr(dense, name)
        if weight.constraint:
            refuse(dense, f"the `{name}_constraint` {display_name(weight.constraint)}")
        regularizer = _regularizer(weight)
        known = [keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2]
        known += [ScaledL1L2] if name == "kernel" else []
        if regularizer is not None and type(regularizer) not in known:
            refuse(
                dense, f"the `{name}_regularizer` {display_name(regularizer)}, only L1, L2 and L1L2"
            )
        factors += [float(getattr(regularizer, norm, 0.0)) for norm in ("l1", "l2")]
    return Penalty(*factors)


def check_thresholds(dense: keras.layers.Dense, family: Family, half_dtype: str | None) -> None:
    """Refuses a layer and a loss of which only one is ordinal, and thresholds in half precision."""
    if isinstance(dense, OrdinalHead) != family.has_thresholds:
        raise ValueError(
            "An `OrdinalHead` and the loss of an `Ordinal` family need each other, as in "
            f"`models.ordinal_regression`. Received: {type(dense).__name__} with {family}"
        )
    if family.has_thresholds and half_dtype:
        raise ValueError(
            "Half precision merges thresholds, so give the loss and what follows the head dtype="
            f'"float32". Received: {half_dtype}'
        )


def factors_of(dense: keras.layers.Dense) -> Factors | None:
    """How the kernel's penalty differs between the features, if it does."""
    found = _regularizer(dense.kernel)
    return Factors(found.weights, found.scales) if isinstance(found, ScaledL1L2) else None


def _regularizer(weight: keras.Variable) -> Any:
    found = weight.regularizer
    return found.regularizer if isinstance(found, InDefaultPrecision) else found
