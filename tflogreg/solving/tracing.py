"""Finds the last `Dense` layer of any model, by tracing it and reading its graph backwards.

This serves subclassed and nested models, whose layers don't show what is called last. The trace
runs in a `keras.StatelessScope`, which belongs to one thread and leaves the layers as they are.
"""

from typing import Any, NoReturn

import keras
import tensorflow as tf

from tflogreg.kernels import internals

_ACTIVATIONS = {"Sigmoid": "sigmoid", "Softmax": "softmax"}


def refuse(layer: keras.Layer, what: str) -> NoReturn:
    """Raises for something about `layer` that would make the fit minimise the wrong loss."""
    raise ValueError(
        f"An exact fit can't honour {what}. Remove it, or train with `model.fit`. "
        f"Received: {type(layer).__name__} {layer.name!r}"
    )


class TracedModel:
    """A model, traced on inputs like `example`. The attributes are those of `LastLayer`."""

    dense: keras.layers.Dense
    activations: list[str]
    dtypes: list[str]

    def __init__(self, model: keras.Model, example: Any) -> None:
        self._model = model
        self._layers = internals.layers_within(model)
        self._function = tf.function(self._trace, autograph=False, reduce_retracing=True)
        try:
            self._function.get_concrete_function(example)
        except (AttributeError, TypeError, NotImplementedError) as error:
            raise ValueError(
                "To find the last layer of a subclassed or nested model, `solve` traces it, so it "
                "must run in a `tf.function`. Otherwise, make its `Dense` layer the last of a "
                f"`keras.Sequential`. Received: {type(model).__name__}, which raised {error!r}"
            ) from error

    def run(self, x: Any) -> tuple[Any, Any]:
        """The input of the last layer, and the mask of the model's output or None."""
        # A concrete function is a graph even under `tf.config.run_functions_eagerly`.
        return self._function.get_concrete_function(x)(x)

    def _trace(self, x: Any) -> tuple[Any, Any]:
        # Each weight of a `Dense` layer enters as one tensor, which the graph can be searched for.
        candidates = [layer for layer in self._layers if isinstance(layer, keras.layers.Dense)]
        weights = [weight for layer in candidates for weight in layer.weights]
        tensors = {id(weight): tf.identity(tf.convert_to_tensor(weight)) for weight in weights}
        mapping = [(weight, tensors[id(weight)]) for weight in weights]
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            outputs = keras.tree.flatten(self._model(x, training=False))
            if len(outputs) != 1:
                raise ValueError(f"The model must have one output. Received: {len(outputs)}")
            features, operands = self._read_backwards(outputs[0])
            for layer in candidates:
                if [id(tensors[id(weight)]) for weight in layer.weights] == list(map(id, operands)):
                    self.dense = layer
                    break
            else:
                self._refuse_ending(outputs[0])
            if _depends_on(features, operands):
                refuse(self.dense, "a second use of the last layer earlier in the model")
            for loss in scope.losses:
                if _depends_on(loss, operands):
                    # A layer lists the losses of those inside it, and those come later.
                    owners = [layer for layer in self._layers if _is_among(loss, layer.losses)]
                    refuse(
                        (owners or [self._model])[-1],
                        "a loss that depends on the last layer, from an `activity_regularizer` "
                        "or `add_loss`",
                    )
        return features, internals.mask_of(outputs[0])

    def _read_backwards(self, output: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The features, and the kernel and any bias, of the product that gives `output`."""
        if not isinstance(output, tf.Tensor):
            raise ValueError(f"The model's output must be a dense tensor. Received: {output}")
        tensor, self.activations, self.dtypes = output, [], [output.dtype.name]
        while tensor.dtype.is_floating and tensor.op.type in (*_ACTIVATIONS, "Identity", "Cast"):
            if tensor.op.type in _ACTIVATIONS:
                self.activations.insert(0, _ACTIVATIONS[tensor.op.type])
            tensor = tensor.op.inputs[0]
            self.dtypes.insert(0, tensor.dtype.name)
        biases = []
        if tensor.op.type in ("BiasAdd", "AddV2"):
            tensor, *biases = tensor.op.inputs
        shape = None
        if tensor.op.type == "Reshape" and tensor.shape[-1] == tensor.op.inputs[0].shape[-1]:
            tensor, shape = tensor.op.inputs  # Keras multiplies sequences as one matrix.
        flags = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}
        if tensor.op.type not in flags or any(map(tensor.op.get_attr, flags[tensor.op.type])):
            self._refuse_ending(output)
        features, kernel = tensor.op.inputs
        if shape is not None:
            features = tf.reshape(features, tf.concat([shape[:-1], [kernel.shape[0]]], 0))
        return features, [_before_casts(weight) for weight in (kernel, *biases)]

    def _refuse_ending(self, output: tf.Tensor) -> NoReturn:
        last = self._model
        while isinstance(last, keras.Sequential | keras.Function) and last.layers:
            last = last.layers[-1]
        hint = " If its `call` is a `tf.function`, remove that decorator."
        raise ValueError(
            "The model's output must be that of a `Dense` layer, with at most a sigmoid or softmax "
            f"after it.{hint * output.op.type.endswith('Call')} "
            f"Received: {type(last).__name__} {last.name!r}, whose last op is {output.op.type}"
        )


def _before_casts(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type == "Cast":
        tensor = tensor.op.inputs[0]
    return tensor


def _is_among(tensor: tf.Tensor, others: list[tf.Tensor]) -> bool:
    return any(tensor is other for other in others)


def _depends_on(tensor: tf.Tensor, sources: list[tf.Tensor]) -> bool:
    """Whether any path in the graph leads from one of `sources` to `tensor`."""
    seen, waiting = set(), [source.op for source in sources]
    while waiting:
        operation = waiting.pop()
        if operation not in seen:
            seen.add(operation)
            waiting += [user for output in operation.outputs for user in output.consumers()]
    return tensor.op in seen
