"""Reads inputs a batch at a time, for `adapt` and for predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import tensorflow as tf

_VALUES_PER_BATCH = 1 << 20


def batches(data: Any, rows: int | None = None) -> Iterator[np.ndarray]:
    """The rows of an array, data frame or sparse matrix, or the inputs of a batched dataset."""
    if isinstance(data, tf.data.Dataset):
        if data.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("Expected a finite dataset. Received one that repeats: use `take`.")
        for batch in data:
            inputs = batch[0] if isinstance(batch, tuple) else batch
            is_sparse = isinstance(inputs, tf.SparseTensor)
            yield np.asarray(tf.sparse.to_dense(inputs) if is_sparse else inputs)
        return
    is_sparse = scipy.sparse.issparse(data)
    data = data.tocsr() if is_sparse else np.atleast_1d(np.asarray(data))
    if data.dtype == object and not all(isinstance(v, str | bytes) for v in data.flat[:1]):
        data = data.astype(np.float64)  # A data frame whose columns differ in type.
    rows = rows or max(1, _VALUES_PER_BATCH // max(1, int(np.prod(data.shape[1:]))))
    for start in range(0, data.shape[0], rows):
        batch = data[start : start + rows]
        yield batch.toarray() if is_sparse else batch


def finite_batches(data: Any) -> Iterator[np.ndarray]:
    """The non-empty batches of data to adapt to, which must have some rows, all finite."""
    count = 0
    for batch in batches(data):
        if batch.dtype.kind == "f" and not np.isfinite(batch).all():
            row, *place = np.argwhere(~np.isfinite(batch))[0].tolist()
            raise ValueError(
                "The data to adapt to must be finite: drop or fill the missing values. "
                f"Received: {batch[(row, *place)]} in row {count + row}, at {tuple(place)}"
            )
        count += len(batch)
        if len(batch):
            yield batch
    if not count:
        raise ValueError("The data to adapt to must have at least one row. Received: none")
