"""Joins blocks of features, and their products, into a dense or sparse matrix."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

MAX_DENSE_DUMMIES = 30
"""With more 0/1 columns for levels than this, the matrix is sparse."""


class Block(NamedTuple):
    """A factor's features: `values` itself, or its rows at `codes`."""

    suffixes: list[str]
    values: Any
    codes: np.ndarray | None = None


def matrix(
    products: list[tuple[list[Block], float]], num_rows: int, dtype: Any = np.float64
) -> Any:
    """The features of these products, each with its multiplier. Many levels are kept sparse."""
    widths = [math.prod(len(block.suffixes) for block in blocks) for blocks, _ in products]
    entries = sum(math.prod(map(_entries_a_row, blocks)) for blocks, _ in products)
    if sum(widths) - entries > max(MAX_DENSE_DUMMIES, 2 * entries):
        parts = [
            _times(multiplier, functools.reduce(_sparse_product, map(_sparse, blocks)))
            for (blocks, multiplier), width in zip(products, widths, strict=True)
            if width
        ]
        joined = sparse.hstack(parts, "csr", dtype)
        joined.eliminate_zeros()
        return joined
    x = np.empty((num_rows, sum(widths)), dtype)
    for (blocks, multiplier), end, width in zip(products, np.cumsum(widths), widths, strict=True):
        values = functools.reduce(_dense_product, map(_dense, blocks))
        x[:, end - width : end] = _times(multiplier, values)
    return x


def _times(multiplier: float, values: Any) -> Any:
    return values if multiplier == 1 else multiplier * values


def _entries_a_row(block: Block) -> float:
    if block.codes is None:
        return len(block.suffixes)
    # The last two rows are for the levels that the fit didn't see.
    return block.values.indptr[-3] / (block.values.shape[0] - 2)


def _dense(block: Block) -> np.ndarray:
    return block.values if block.codes is None else block.values.toarray().take(block.codes, 0)


def _dense_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # The features are checked for NaN and infinity later.
        return (b[:, :, None] * a[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])


def _sparse(block: Block) -> sparse.csr_array:
    if block.codes is not None:
        return block.values[block.codes]
    (num_rows, width), values = block.values.shape, np.array(block.values, np.float64, order="C")
    index = sparse.get_index_dtype(maxval=values.size)
    places = np.tile(np.arange(width, dtype=index), num_rows)
    starts = np.arange(num_rows + 1, dtype=index) * width
    return sparse.csr_array((values.ravel(), places, starts), values.shape)


def _sparse_product(a: sparse.csr_array, b: sparse.csr_array) -> sparse.csr_array:
    """In each row, every entry of `a` times every entry of `b`."""
    sizes = np.diff(a.indptr)
    counts = sizes.astype(np.int64) * np.diff(b.indptr)
    starts, rows = np.append(0, np.cumsum(counts)), np.repeat(np.arange(len(counts)), counts)
    in_b, in_a = np.divmod(np.arange(starts[-1]) - starts[rows], sizes[rows])
    in_a, in_b = in_a + a.indptr[rows], in_b + b.indptr[rows]
    places = b.indices[in_b].astype(np.int64) * a.shape[1] + a.indices[in_a]
    shape = (a.shape[0], a.shape[1] * b.shape[1])
    index = sparse.get_index_dtype(maxval=max(starts[-1], shape[1]))
    values = a.data[in_a] * b.data[in_b]
    return sparse.csr_array((values, places.astype(index), starts.astype(index)), shape)
