"""Finds the last `Dense` layer of any model, by watching the model run.

This serves subclassed and nested models, whose layers don't show what is called last. The order in
which the model reads its weights gives the candidate. That layer then returns scores of our
choosing, and the model's output shows what is done to them.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import keras
import ml_dtypes
import numpy as np
from keras import ops
from scipy import special

from tflogreg.kernels import internals
from tflogreg.layers import tensors

_ACTIVATIONS = {
    "linear": np.asarray,
    "sigmoid": special.expit,
    "softmax": partial(special.softmax, axis=-1),
}
# The trial scores are multiplied by these. The large ones reveal a clip or a soft cap.
_SPREADS = (1.0, -20.0, 5000.0, -5000.0)


def num_scores(dense: keras.layers.Dense) -> int:
    """The width of a layer's output, which for an ordinal head isn't that of its kernel."""
    return dense.compute_output_shape((None, None))[-1]


def refuse(layer: keras.Layer, what: str) -> NoReturn:
    """Raises for something about `layer` that would make the fit minimise the wrong loss."""
    raise ValueError(
        f"An exact fit can't honour {what}. Remove it, or train with `model.fit`. "
        f"Received: {type(layer).__name__} {layer.name!r}"
    )


class _Watcher(keras.StatelessScope):
    """Lists the variables that its thread reads, and keeps a run from changing the model."""

    def __init__(self) -> None:
        super().__init__(collect_losses=True)
        self.reads: list[int] = []

    def get_current_value(self, variable: keras.Variable) -> Any:
        self.reads.append(id(variable))
        return super().get_current_value(variable)


class _Trial(NamedTuple):
    """A run in which a layer gave random scores. `losses` were added after it did."""

    features: Any
    scores: Any
    output: Any
    losses: list[Any]
    is_direct: bool
    """Whether the output is the very tensor that the layer returned, and can't have changed."""


class TracedModel:
    """A model, watched on inputs like `example`. The attributes are those of `LastLayer`."""

    dense: keras.layers.Dense
    activations: list[str]
    dtypes: list[str]

    def __init__(self, model: keras.Model, example: Any) -> None:
        self._model = model
        # If the model compiles a part of itself, that must happen before any layer is stood in for.
        self._output(example)
        trials = self._find_dense(example)
        dtype = keras.backend.standardize_dtype(trials[0].output.dtype)
        if not keras.backend.is_float_dtype(dtype):
            self._refuse_ending()
        self.dtypes = [self.dense.compute_dtype, dtype]
        for name in _ACTIVATIONS:
            if all(self._is_activation(name, trial.scores, trial.output) for trial in trials):
                break
        else:
            self._refuse_ending()
        self._activation, self.activations = name, [name] * (name != "linear")
        for losses in zip(*(trial.losses for trial in trials), strict=False):
            if not _are_equal(losses):
                refuse(
                    self._owner_of(losses[-1]),
                    "a loss that depends on the last layer, from an `activity_regularizer` or "
                    "`add_loss`",
                )
        self._run = tensors.as_graph(self._features)

    def run(self, x: Any) -> tuple[Any, Any]:
        """The input of the last layer, and the mask of the model's output or None."""
        try:
            features, mask, ending = self._run(x)
        except (AttributeError, TypeError, NotImplementedError) as error:
            raise ValueError(
                "Under TensorFlow, `solve` traces a subclassed or nested model, so it must run in "
                "a `tf.function`. Otherwise, make its `Dense` layer the last of a "
                f"`keras.Sequential`. Received: {type(self._model).__name__}, which raised "
                f"{error!r}"
            ) from error
        # What follows the layer may depend on the inputs, so every batch is checked.
        if ending and not self._is_activation(self._activation, *ending):
            self._refuse_ending()
        return features, mask

    def _features(self, x: Any) -> tuple[Any, Any, tuple]:
        trial = self._trial(self.dense, x, _SPREADS[0])
        ending = () if trial.is_direct else (trial.scores, trial.output)
        return trial.features, internals.mask_of(trial.output), ending

    def _output(self, x: Any) -> Any:
        outputs = keras.tree.flatten(self._model(x, training=False))
        if len(outputs) != 1:
            raise ValueError(f"The model must have one output. Received: {len(outputs)}")
        return outputs[0]

    def _find_dense(self, example: Any) -> list[_Trial]:
        """Sets `dense` to the last such layer that affects the output, and returns its trials."""
        with _Watcher() as watcher:
            self._output(example)
        owners = {
            id(weight): layer
            for layer in internals.layers_within(self._model)
            if isinstance(layer, keras.layers.Dense)
            for weight in layer.weights
        }
        used = {id(owners[read]): owners[read] for read in watcher.reads[::-1] if read in owners}
        for dense in used.values():
            if dense.quantization_mode:
                refuse(dense, "quantization")
            trials = [self._trial(dense, example, spread) for spread in _SPREADS]
            if not _are_equal([trial.output for trial in trials]):
                self.dense = dense
                return trials
        self._refuse_ending()

    def _trial(self, dense: keras.layers.Dense, x: Any, spread: float) -> _Trial:
        calls = []

        def stand_in(inputs: Any) -> Any:
            shape = (*ops.shape(inputs)[:-1], num_scores(dense))
            scores = spread * keras.random.normal(shape, dtype="float32", seed=0)
            scores = ops.cast(scores, tensors.real_dtype(dense.compute_dtype))
            returned = dense.activation(ops.copy(scores))  # PyTorch may change it in place.
            calls.append((inputs, scores, returned, len(watcher.losses)))
            return returned

        with _standing_in(dense, stand_in), _Watcher() as watcher:
            output = self._output(x)
        if len(calls) != 1 or any(id(weight) in watcher.reads for weight in dense.weights):
            refuse(self._model, "a second use of the last layer or its weights, as in `add_loss`")
        features, scores, returned, earlier_losses = calls[0]
        is_direct = output is returned and keras.config.backend() != "torch"
        return _Trial(features, scores, output, watcher.losses[earlier_losses:], is_direct)

    def _is_activation(self, name: str, scores: Any, output: Any) -> bool:
        """Whether `output` is that activation of `scores`, up to rounding."""
        scores, output = tensors.to_numpy(scores), tensors.to_numpy(output)
        if not isinstance(output, np.ndarray) or output.shape != scores.shape:
            return False
        slack = 1e-6 + 4 * max(float(ml_dtypes.finfo(dtype).eps) for dtype in self.dtypes)
        expected = _ACTIVATIONS[name](scores.astype(np.float64))
        return np.allclose(output.astype(np.float64), expected, slack, slack)

    def _owner_of(self, loss: Any) -> keras.Layer:
        """The innermost layer that added `loss` in the latest run."""
        with keras.StatelessScope([(w, w) for w in self._model.trainable_weights]) as scope:
            scope.add_loss(loss)
            # A layer lists the losses of those inside it, and those come later.
            for layer in reversed(internals.layers_within(self._model)):
                if any(loss is own for own in layer.losses):
                    return layer
        return self._model

    def _refuse_ending(self) -> NoReturn:
        last = self._model
        while isinstance(last, keras.Sequential | keras.Function) and last.layers:
            last = last.layers[-1]
        raise ValueError(
            "The model's output must be that of a `Dense` layer, with at most a sigmoid or softmax "
            "after it. That layer must be called outside any `tf.function` or `jit` of the model's "
            f"own. Received: {type(last).__name__} {last.name!r}"
        )


@contextmanager
def _standing_in(dense: keras.layers.Dense, stand_in: Callable) -> Iterator[None]:
    """Makes the layer call `stand_in`, in this thread alone. Keras has no hook for a call."""
    thread, own_call = threading.current_thread(), partial(type(dense).call, dense)

    def call(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is thread
        return stand_in(inputs) if is_ours else own_call(inputs, *args, **kwargs)

    vars(dense)["call"] = call
    try:
        yield
    finally:
        vars(dense).pop("call", None)


def _are_equal(values: Sequence[Any]) -> bool:
    first, *others = (tensors.to_numpy(value).astype(np.float64) for value in values)
    return all(np.array_equal(first, other, equal_nan=True) for other in others)
