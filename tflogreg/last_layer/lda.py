"""Linear discriminant analysis that returns a Keras model."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import keras
import numpy as np
from scipy import sparse

from tflogreg import families, models
from tflogreg.families import arguments
from tflogreg.layers import batches
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.spool import STREAM_MEMORY, Spool
from tflogreg.solvers.lda import Discriminant, Shrinkage, check_shrinkage

MAX_CLASSES = 100_000


def linear_discriminant_analysis(
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    priors: Any = None,
    shrinkage: Shrinkage = None,
    dtype: str | None = None,
) -> keras.Model:
    """The classifier for Gaussian classes that share a covariance, as a logistic regression model.

    Args:
        x: an array of any row shape, a sparse matrix, or a batched dataset of (inputs, labels) or
            (inputs, labels, weights), which is read once.
        y: class indices from 0. Every class needs rows.
        sample_weight: how many times each row counts.
        priors: each class's probability. By default, its share of the weight.
        shrinkage: see `Discriminant.fit`.
        dtype: the model's. By default float64 for float64 inputs and for float32 ones whose scores
            need it, else float32. A backend that has no float64 gives float32, with a warning.

    >>> x = np.array([[0.0, 1.0], [0.0, 3.0], [1.0, 1.0], [1.0, 3.0]])
    >>> models.predict_classes(linear_discriminant_analysis(x, [0, 0, 1, 1]), x).tolist()
    [0, 0, 1, 1]
    """
    check_shrinkage(shrinkage)
    arguments.choice("dtype", dtype, (None, "float32", "float64"))
    source = batches.examples(x, y, sample_weight)
    first = next(source, None)
    if first is None or not (isinstance(first.x, np.ndarray) or sparse.issparse(first.x)):
        raise ValueError("`x` must be one array of features with some rows, or a dataset of such.")
    # The design takes float32 from float32 features, and may then give it up.
    if dtype is None and first.x.dtype != np.float32:
        dtype = "float64" if first.x.dtype == np.float64 else "float32"
    memory = STREAM_MEMORY if batches.is_dataset(x) else np.inf
    design = Design(Spool(_as_rows(chain([first], source)), memory), dtype=dtype)
    discriminant = Discriminant(design, 1 + max(block.labels.max() for block in design.blocks()))
    kernel, bias = discriminant.fit(shrinkage, priors)
    shape = first.x.shape[1:]
    model = models.linear_classifier(shape, discriminant.family, dtype=kernel.dtype.name)
    models.head_of(model).set_weights([kernel, bias])
    return model


def _as_rows(source: Iterator[batches.Examples]) -> Iterator[Rows]:
    first_row = 0
    for x, y, weights in source:
        count = len(y)
        if y.size != count or (weights is not None and weights.size != count):
            raise ValueError(
                "Each row needs one class index and at most one weight. For one-hot labels, use "
                f"`argmax`. Received: `y` of shape {y.shape}"
            )
        labels, is_valid = families.labels.class_indices(y.ravel(), MAX_CLASSES)
        for row in np.flatnonzero(~is_valid)[:1]:
            raise ValueError(
                f"`y` must hold class indices, from 0 and below {MAX_CLASSES:,}. "
                f"Received: {y.flat[row]:g} in row {first_row + row}"
            )
        first_row += count
        weights = np.ones(count) if weights is None else weights.ravel().astype(np.float64)
        yield Rows(x.reshape(count, int(np.prod(x.shape[1:]))), labels, weights)
