"""Moves data between NumPy and the tensors of Keras's backend, and says when float64 survives."""

import operator
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np
from scipy import sparse

from tflogreg.matrices import dense

_BACKEND = keras.config.backend()

KEEPS_SPARSE = _BACKEND == "tensorflow"
"""Whether a sparse matrix reaches a model as a sparse tensor. Otherwise a batch is made dense."""


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """Whether `value` is of one of a module's classes. A module that isn't loaded stays so."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, operator.attrgetter(*classes)(loaded))


def is_ragged(values: Any) -> bool:
    """Whether `values` is a ragged tensor, which only TensorFlow has."""
    return is_instance(values, "tensorflow", "RaggedTensor")


def to_numpy(values: Any) -> Any:
    """An array, or a CSR matrix, from the dense or sparse data of any backend."""
    if is_instance(values, "torch", "Tensor"):
        values = values.detach().cpu()
        if keras.backend.standardize_dtype(values.dtype) == "bfloat16":
            values = values.float()  # PyTorch doesn't give bfloat16 to NumPy.
        if values.layout != sys.modules["torch"].strided:
            values = values.to_sparse_coo().coalesce()
            return _from_entries(values.values(), values.indices().T, values.shape)
    elif is_instance(values, "tensorflow", "SparseTensor"):
        return _from_entries(values.values, values.indices, values.dense_shape.numpy())
    elif is_instance(values, "jax.experimental.sparse", "JAXSparse"):
        values = values.to_bcoo() if hasattr(values, "to_bcoo") else values
        if getattr(values, "n_sparse", None) != values.ndim:
            return np.asarray(values.todense())
        is_real = np.all(np.asarray(values.indices) < values.shape, axis=1)  # The rest is padding.
        return _from_entries(values.data[is_real], values.indices[is_real], values.shape)
    return sparse.csr_array(values) if sparse.issparse(values) else np.asarray(values)


def _from_entries(values: Any, indices: Any, shape: Any) -> Any:
    values, places = np.asarray(values), tuple(np.asarray(indices).T)
    if len(shape) != 2:
        array = np.full(tuple(shape), b"" if values.dtype == object else 0, values.dtype)
        array[places] = values
        return array
    if values.dtype.kind == "V" or values.dtype == np.float16:  # SciPy has no half precision.
        values = values.astype(np.float32)
    return sparse.csr_array((values, places), tuple(shape))


def to_tensors(arrays: Any) -> Any:
    """A structure of arrays and sparse matrices as the backend's tensors."""
    return keras.tree.map_structure(_to_tensor, arrays)


def _to_tensor(array: Any) -> Any:
    if sparse.issparse(array) and KEEPS_SPARSE:
        import tensorflow as tf

        entries = array.tocoo()
        indices = np.column_stack([entries.row, entries.col]).astype(np.int64)
        return tf.sparse.reorder(tf.SparseTensor(indices, entries.data, array.shape))
    if not isinstance(array := dense(array), np.ndarray):
        return array
    # JAX keeps 64 bits only if they are asked for by name.
    is_wide = array.dtype.name in ("float64", "int64") and has_float64()
    return keras.ops.convert_to_tensor(array, array.dtype.name if is_wide else None)


def has_float64() -> bool:
    """Whether Keras's layers compute in float64 when their dtype says so."""
    if _BACKEND == "jax" and sys.modules["jax"].config.jax_enable_x64:
        return True
    return keras.backend.result_type("float64") == "float64"


def real_dtype(dtype: str) -> str:
    """The dtype that a layer of this dtype really computes in."""
    return "float32" if dtype == "float64" and not has_float64() else dtype


def warn_of_float32(stacklevel: int) -> None:
    """Tells the user of a float64 model that the backend can't give it float64."""
    warnings.warn(
        f"This model was to be float64, but Keras's {_BACKEND} backend is limited to 32 bits, so "
        "it computes in float32. For float64, set the environment variable "
        "KERAS_X64_MODE=explicit_x64, which needs Keras 3.16 or later.",
        stacklevel=stacklevel + 1,
    )


def without_gradients() -> AbstractContextManager:
    """A scope in which PyTorch keeps no activations for a backward pass. The others never do."""
    return sys.modules["torch"].no_grad() if _BACKEND == "torch" else nullcontext()


def as_graph(function: Callable, takes: keras.KerasTensor | None = None) -> Callable:
    """`function` as a `tf.function` under TensorFlow, whose eager calls are slow. Else as it is.

    If `takes` describes the function's one argument, it is traced only once.
    """
    if _BACKEND != "tensorflow":
        return function
    import tensorflow as tf

    graph = tf.function(function, autograph=False, reduce_retracing=True)
    if takes is None:
        return graph
    return graph.get_concrete_function(tf.TensorSpec(takes.shape, takes.dtype))
