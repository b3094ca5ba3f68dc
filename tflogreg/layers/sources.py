"""The kinds of dataset that `fit` takes, and how to read each one's batches."""

import sys
from collections.abc import Iterator
from typing import Any

import keras

from tflogreg.layers.tensors import is_instance


def is_dataset(x: Any) -> bool:
    """Whether `x` is a source of batches, which hold their own labels."""
    return (
        isinstance(x, keras.utils.PyDataset)
        or is_instance(x, "tensorflow", "data.Dataset", "distribute.DistributedDataset")
        or is_instance(x, "torch.utils.data", "DataLoader")
    )


def elements(dataset: Any) -> Iterator[Any]:
    """The elements of any kind of dataset. A distributed one gives each local replica's in turn."""
    if _is_infinite(dataset):
        raise ValueError(
            "The dataset must be finite, as every row is read once. Remove its `repeat()`, or "
            "end it with `take(n)`. Received: an infinite dataset"
        )
    if isinstance(dataset, keras.utils.PyDataset):
        yield from (dataset[index] for index in range(dataset.num_batches))
        return
    for element in dataset:
        parts = keras.tree.flatten(element)
        if is_instance(parts[0], "tensorflow", "distribute.DistributedValues"):
            for replica in zip(*(part.values for part in parts), strict=True):
                yield keras.tree.pack_sequence_as(element, replica)
        else:
            yield element


def _is_infinite(dataset: Any) -> bool:
    if isinstance(dataset, keras.utils.PyDataset):
        return dataset.num_batches is None
    if is_instance(dataset, "torch.utils.data", "DataLoader"):
        return False  # It can't tell.
    tf = sys.modules["tensorflow"]
    if isinstance(dataset, tf.distribute.DistributedDataset):
        return bool(dataset.cardinality == tf.data.INFINITE_CARDINALITY)
    cardinality = dataset.cardinality()
    if cardinality != tf.data.UNKNOWN_CARDINALITY:
        return bool(cardinality == tf.data.INFINITE_CARDINALITY)
    from tflogreg.kernels.internals import sources_of

    # A step such as `filter` hides the `repeat` before it.
    sources = sources_of(dataset)
    is_cut_short = "Take" in type(dataset).__name__
    return bool(sources) and not is_cut_short and all(map(_is_infinite, sources))
