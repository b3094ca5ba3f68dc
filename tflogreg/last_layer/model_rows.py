"""Turns a Keras model's data into the rows that its last layer sees."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from scipy import sparse

from tflogreg.kernels import shapes
from tflogreg.last_layer import compiled_loss, finding, precision, preprocessing, shortcut, tracing
from tflogreg.layers import batches, tensors
from tflogreg.solvers.data.rows import Rows
from tflogreg.validation import check_weights


class ModelRows:
    """Reads the data once, as it is iterated.

    Attributes:
        last: How the model ends.
        penalty: The last layer's regularisers, with the factors of `overrides` in place of theirs.
        loss: The compiled loss.
        half_dtype: The half-precision dtype that the scores pass through, if there is one.
        shortcut: What turns the rows into features, if the rows are the inputs themselves.
        has_intercept: Whether the last layer has a bias, or thresholds in its place.
        count: The number of rows read that the loss counts, whatever their weight.
    """

    def __init__(
        self,
        model: keras.Model,
        x: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Any,
        overrides: dict[str, float],
    ) -> None:
        read_loss = compiled_loss.reader_of(model)
        self._model, self._class_weight, self.count = model, class_weight, 0
        self._is_dataset = batches.is_dataset(x)
        if preprocess := preprocessing.preprocessor_of(model, x):
            source = preprocessing.examples(preprocess, x, y, sample_weight)
        else:
            source = batches.examples(x, y, sample_weight)
        source = (batch for batch in source if len(batch.y))
        first = list(itertools.islice(source, 1))
        self._batches: Iterator[Any] = itertools.chain(first, source)
        # A worker with an empty shard still needs to know the last layer.
        example = first[0].x if first else _blank_inputs(model)
        _check_shape(model, example, self._is_dataset)

        self.last = finding.find(model, example)
        self.penalty = dataclasses.replace(finding.penalty_of(self.last.dense), **overrides)
        self.loss = read_loss(tracing.num_scores(self.last.dense), self.last.activations)
        if self.loss.reduction == "sum" and (self.penalty.on_kernel or self.penalty.on_bias):
            raise ValueError(
                'With reduction="sum", the strength of a penalty depends on the batch size, so it '
                "has no one optimum. Use the default reduction, which takes the mean."
            )
        self.half_dtype = precision.half_dtype([*self.last.dtypes, self.loss.dtype])
        finding.check_thresholds(self.last.dense, self.loss.family, self.half_dtype)

        self.shortcut = found = None if preprocess else shortcut.find(self.last, example)
        self.has_intercept = self.last.dense.use_bias or self.loss.family.has_thresholds
        if found and found.offset.any() and (self.penalty.on_bias or not self.has_intercept):
            self.shortcut = None  # Only an unpenalised bias can absorb the inputs' offset.
        if found and found.rescales and self.half_dtype:
            self.shortcut = None  # Measuring the rounding error needs the real features.
        self._whole = None  # The user's arrays, if they are read in pieces.
        if first and not self.shortcut and not self._is_dataset and not preprocess:
            self._whole = first[0]
            self._batches = batches.split(first[0], _batch_size(example))

    def __iter__(self) -> Iterator[Rows]:
        first_row, stays_sparse = 0, None
        for x, y, sample_weight in self._batches:
            _check_shape(self._model, x, self._is_dataset)
            features, mask = (
                (self.shortcut.rows(x), None) if self.shortcut else self.last.features(x)
            )
            if stays_sparse is None:
                stays_sparse = _is_still_sparse(x, features)
            features = sparse.csr_array(features) if stays_sparse else features
            # An example may have many rows of scores, such as one for each step of a sequence.
            shape = (len(y), *(self.shortcut.shape if self.shortcut else features.shape[1:])[:-1])
            if self._whole is not None and first_row == 0:
                self._check_whole(self._whole, shape[1:])
            self.loss.check_label_shape(y, shape)
            columns = self.loss.as_columns(y)
            weights = self.loss.row_weights(columns, self._class_weight)
            if sample_weight is not None:
                check_weights(sample_weight, "sample_weight", first_row)
                weights *= _per_score_row(sample_weight, shape)
            is_counted = self.loss.is_counted(columns)
            if mask is not None:
                is_counted &= _per_score_row(mask, shape)
            weights *= is_counted
            row_of = _per_score_row(first_row + np.arange(len(y)), shape)
            labels = self.loss.decode(columns, weights > 0, row_of)
            self.count += int(is_counted.sum())
            first_row += len(y)
            yield Rows(features.reshape((len(weights), -1)), labels, weights)

    def _check_whole(self, whole: batches.Examples, steps: tuple[int, ...]) -> None:
        """Checks the arrays before their pieces, so that an error gives the user's own shapes."""
        shape = (len(whole.y), *steps)
        self.loss.check_label_shape(whole.y, shape)
        if whole.weights is not None:
            _per_score_row(whole.weights, shape)


def _is_still_sparse(x: Any, features: Any) -> bool:
    """Whether the model has only stored sparse inputs densely, as JAX and PyTorch must."""
    if tensors.KEEPS_SPARSE or not sparse.issparse(x) or sparse.issparse(features):
        return False
    return features.shape == x.shape and np.count_nonzero(features) <= x.nnz


def _check_shape(model: keras.Model, x: Any, is_dataset: bool) -> None:
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) != 1 or not hasattr(x, "shape"):
        return
    expected, shape = tuple(inputs[0].shape), tuple(x.shape)
    # Keras adds or drops a last axis of size 1 by itself.
    for form in (shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else shape):
        if len(form) == len(expected) and shapes.may_equal(form[1:], expected[1:]):
            return
    hint = ": a dataset must be batched" * (is_dataset and len(shape) < len(expected))
    raise ValueError(
        f"The model takes inputs of shape {expected}, where the first axis is the rows{hint}. "
        f"Received: `x` of shape {(None, *shape[1:])}"
    )


def _per_score_row(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One value for each row of scores, from one for each example or for each of its steps."""
    padded = values.shape[: len(shape)] + (1,) * (len(shape) - values.ndim)
    try:
        return np.broadcast_to(values.reshape(padded), shape).ravel()
    except ValueError:
        raise ValueError(
            f"`sample_weight` must have one weight for each loss, of which there are {shape}. "
            f"Received: shape {values.shape}"
        ) from None


def _batch_size(x: Any) -> int:
    """Enough rows to hide the cost of a call, and few enough for a large network's activations."""
    parts = keras.tree.flatten(x)
    is_table = all(len(p.shape) <= 2 and getattr(p.dtype, "kind", "") == "f" for p in parts)
    return int(np.clip(batches.rows_per_batch(x), 8, 4096 if is_table else 256))


def _blank_inputs(model: keras.Model) -> Any:
    if not getattr(model, "inputs", None):
        raise ValueError("There is nothing to fit: the data has no rows.")
    blanks = [np.zeros([1] + [n or 1 for n in i.shape[1:]], i.dtype) for i in model.inputs]
    return blanks[0] if len(blanks) == 1 else keras.tree.pack_sequence_as(model.input, blanks)
