"""Turns a Keras model's data into the rows that its last layer sees."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tflogreg.solvers import rows
from tflogreg.solvers.spool import Rows
from tflogreg.solving import batches, last_layer
from tflogreg.solving.batches import Batch
from tflogreg.solving.compiled_loss import CompiledLoss
from tflogreg.solving.last_layer import Trace


class ModelRows:
    """Reads the data once, as it is iterated. Its first batch shows how the model ends.

    Attributes:
        head: The last `Dense` layer.
        penalty: Its regularisers.
        loss: The compiled loss.
        is_view: Whether the rows are the inputs themselves, as the model needn't be run.
        affine: The factor and offset still to be applied to the rows, in place of the model's own.
        count: The rows read that the loss counts, whatever their weight.
    """

    def __init__(
        self, model: keras.Model, x: Any, y: Any, sample_weight: Any, class_weight: Any
    ) -> None:
        self._model, self._class_weight, self.count = model, class_weight, 0
        stream: Iterator[Batch] = (
            batch for batch in batches.read(x, y, sample_weight) if len(batch.y)
        )
        first = list(itertools.islice(stream, 1))
        # A worker with an empty shard still needs to know the last layer.
        example = first[0].x if first else _blank_inputs(model)
        stream = itertools.chain(first, stream)
        shortcut = last_layer.shortcut(model, example)
        if shortcut is not None:
            self._adopt(shortcut.trace)
            # Only a free bias can take over an offset.
            if shortcut.offset.any() and (self.penalty.on_bias or not self.head.use_bias):
                shortcut = None
        self.is_view = shortcut is not None
        if shortcut is not None:
            self.affine = shortcut.factor, shortcut.offset
            self._features = self._reshape(batches.merged(stream), example.shape[1:], shortcut)
            return
        self.affine = np.ones(1), np.zeros(1)
        if first and not batches.is_stream(x):
            stream = batches.split(first[0], _batch_size(example))
        traces = ((batch, _trace(model, batch)) for batch in stream)
        traced = list(itertools.islice(traces, 1))
        self._adopt(traced[0][1] if traced else last_layer.trace(model, example))
        self._features = (
            (batch, trace.features, trace.features.shape[:-1], trace.mask)
            for batch, trace in itertools.chain(traced, traces)
        )

    def _adopt(self, trace: Trace) -> None:
        self.head = trace.head
        self.penalty = last_layer.penalty_of(trace.head)
        self.loss = CompiledLoss(self._model, trace.head.units, trace.activation)
        if self.loss.reduction == "sum" and (self.penalty.on_kernel or self.penalty.on_bias):
            raise ValueError(
                'With reduction="sum", the strength of a penalty depends on the batch size, so it '
                "has no one optimum. Use the default reduction, which takes the mean."
            )

    def _reshape(
        self, stream: Iterator[Batch], shape: tuple[int, ...], shortcut: last_layer.Shortcut
    ) -> Iterator[tuple[Batch, Any, tuple[int, ...], np.ndarray | None]]:
        for batch in stream:
            x = batch.x
            if x.shape[1:] != shape:
                raise ValueError(
                    f"All batches must have one row shape. Received: {shape}, then {x.shape[1:]}"
                )
            if (
                shortcut.rescales
                and x.dtype.itemsize == 8
                and self.head.variable_dtype != "float64"
            ):
                x = x.astype(np.float32)  # What the model rounds away, the fit mustn't rely on.
            yield batch, x, (len(batch.y), *shortcut.shape[:-1]), None

    def __iter__(self) -> Iterator[Rows]:
        first_row = 0
        for batch, features, shape, mask in self._features:
            weights = np.ones(shape)
            if batch.weights is not None:
                rows.check_weights(batch.weights, first_row)
                weights *= _spread(batch.weights, shape)
            unmasked = np.ones(shape, bool) if mask is None else _spread(mask, shape)
            labels, kept = self.loss.decode(batch.y, shape, unmasked & (weights > 0), first_row)
            if self._class_weight is not None:
                weights *= self.loss.class_weights(batch.y, shape, self._class_weight)
            kept &= unmasked
            self.count += int(kept.sum())
            first_row += len(batch.y)
            matrix = features.reshape((kept.size, self.head.kernel.shape[0]))
            yield Rows(matrix, labels, (weights * kept).ravel())


def _trace(model: keras.Model, batch: Batch) -> Trace:
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) == 1 and hasattr(batch.x, "shape"):
        # Keras adds or drops a last axis of size 1 by itself.
        expected, shape = tuple(inputs[0].shape), tuple(batch.x.shape)
        forms = (shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else shape)
        if not any(_fits(form, expected) for form in forms):
            hint = ": a dataset must be batched" * (len(shape) < len(expected))
            raise ValueError(
                f"The model takes inputs of shape {expected}, where the first axis is the rows"
                f"{hint}. Received: `x` of shape {(None, *shape[1:])}"
            )
    return last_layer.trace(model, batch.x)


def _fits(shape: tuple[int | None, ...], expected: tuple[int | None, ...]) -> bool:
    pairs = zip(shape[1:], expected[1:], strict=False)
    return len(shape) == len(expected) and all(a == b or None in (a, b) for a, b in pairs)


def _spread(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One weight for each row of scores, from one for each example or for each of its steps."""
    missing = len(shape) - weights.ndim
    try:
        return np.broadcast_to(weights.reshape(weights.shape[: len(shape)] + (1,) * missing), shape)
    except ValueError:
        raise ValueError(
            f"`sample_weight` must have one weight for each loss, of which there are {shape}. "
            f"Received: shape {weights.shape}"
        ) from None


def _batch_size(x: Any) -> int:
    """Enough rows to hide the cost of a call, and few enough for a large network's activations."""
    parts = keras.tree.flatten(x)
    values = sum(math.prod(size or 1 for size in part.shape[1:]) for part in parts)
    is_table = all(
        len(part.shape) <= 2 and getattr(part.dtype, "kind", "") == "f" for part in parts
    )
    return int(np.clip(2**20 // max(values, 1), 8, 4096 if is_table else 256))


def _blank_inputs(model: keras.Model) -> Any:
    if not getattr(model, "inputs", None):
        raise ValueError("There is nothing to fit: the data has no rows.")
    blanks = [np.zeros([1] + [n or 1 for n in i.shape[1:]], i.dtype) for i in model.inputs]
    return blanks[0] if len(blanks) == 1 else keras.tree.pack_sequence_as(model.input, blanks)
