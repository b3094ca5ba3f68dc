"""The array operations that the formulas use, and NumPy's version of them.

A formula asks for `xp = namespace(z)` and calls `xp.exp(z)`. `tflogreg.kernels.backend` supplies
the same operations for the tensors of Keras's backend.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

type Array = Any
"""A NumPy array, or a tensor of Keras's backend."""

# NumPy reduces rows one at a time, so up to this length it is faster to combine whole columns.
_SHORT_ROW = 24


class NumPyArrays:
    """The namespace of NumPy arrays. A row is the last axis, and reductions keep that axis."""

    float32, float64, int32 = np.float32, np.float64, np.int32

    abs, sign, sqrt, square, atan = np.abs, np.sign, np.sqrt, np.square, np.arctan
    exp, expm1, log, log1p = np.exp, np.expm1, np.log, np.log1p
    equal, minimum, maximum = np.equal, np.minimum, np.maximum
    isnan, isfinite = np.isnan, np.isfinite
    where = staticmethod(np.where)
    zeros_like = staticmethod(np.zeros_like)

    log1p_unit = np.log1p
    """`log(1 + x)` for `x` from 0 to 1."""

    @staticmethod
    def erfc(x: Array) -> Array:
        """The complementary error function."""
        from scipy import special  # It takes longer to import than all of this package.

        return special.erfc(x)

    @staticmethod
    def astype(x: Any, dtype: Any) -> Array:
        """An array or a number, as an array of `dtype`."""
        return np.asarray(x, dtype)

    @staticmethod
    def in_float64(formula: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
        """The results of `formula` in float64, rounded to the dtype of the last array."""
        results = formula(*(np.asarray(x, np.float64) for x in arrays))
        return [np.asarray(result, arrays[-1].dtype) for result in results]

    @staticmethod
    def is_floating(x: Array) -> bool:
        """Whether `x` holds floats."""
        return x.dtype.kind == "f"

    @staticmethod
    def finfo(x: Array) -> Any:
        """The limits of the dtype of `x`."""
        return np.finfo(x.dtype)

    @staticmethod
    def multiply_no_nan(x: Array, weight: Array) -> Array:
        """`x * weight`, which is 0 where the weight is, even if `x` is infinite or NaN."""
        product = x * weight
        return np.where(weight == 0, 0, product) if np.isnan(product).any() else product

    @staticmethod
    def is_known_false(condition: Array) -> bool:
        """Whether `condition` is false everywhere. A graph that is being built can't know."""
        return not condition.any()

    @staticmethod
    def stop_gradient(x: Array) -> Array:
        """`x`, which automatic differentiation takes for a constant."""
        return x

    @staticmethod
    def patch(
        values: Sequence[Array],
        where: Array,
        formula: Callable[[Array], Sequence[Array]],
        x: Array,
        stand_in: float,
    ) -> list[Array]:
        """`values`, replaced by those of `formula(x)` in the places that `where` marks.

        A library that evaluates the formula everywhere gives it `stand_in` in the other places.
        """
        if not where.any():
            return list(values)
        patched = [np.array(value) for value in values]
        for value, replacement in zip(patched, formula(x[where]), strict=True):
            value[where] = replacement
        return patched

    @staticmethod
    def concat(parts: Sequence[Array]) -> Array:
        """The parts' rows, joined end to end."""
        # Joining the transposes copies whole columns, which is quicker for short rows.
        return np.concatenate([part.T for part in parts]).T

    @staticmethod
    def take(x: Array, indices: np.ndarray) -> Array:
        """The same entries of every row."""
        return np.take(x, indices, -1)

    @staticmethod
    def width(x: Array) -> Any:
        """The length of a row."""
        return x.shape[-1]

    @staticmethod
    def squeeze(x: Array) -> Array:
        """Rows of length 1 without their axis."""
        return x[..., 0]

    @staticmethod
    def as_column(x: Array) -> Array:
        """One value a row, shaped to broadcast against the rows."""
        return x[..., None]

    @staticmethod
    def row_sum(x: Array) -> Array:
        """The sum of each row."""
        if x.shape[-1] == 1:
            return x
        if x.shape[-1] <= _SHORT_ROW and x.flags.c_contiguous:
            return np.einsum("...i->...", x)[..., None]
        return x.sum(-1, keepdims=True)

    @staticmethod
    def row_max(x: Array) -> Array:
        """The largest entry of each row."""
        if x.shape[-1] <= _SHORT_ROW and x.size > 8 * x.shape[-1] ** 2 and x.flags.c_contiguous:
            return functools.reduce(np.maximum, x.T).T[..., None]
        return x.max(-1, keepdims=True)

    @staticmethod
    def row_all(x: Array) -> Array:
        """Whether each row is all true. The result has no last axis."""
        return x.all(-1)

    @staticmethod
    def argmax(x: Array) -> Array:
        """The index of each row's first largest entry. The result has no last axis."""
        return x.argmax(-1).astype(np.int32)

    @staticmethod
    def marks(indices: Array, width: Any) -> Array:
        """Rows of booleans that are true at one index each."""
        return indices[..., None] == np.arange(width)

    @staticmethod
    def pick(x: Array, indices: Array) -> Array:
        """The entry of each row at that row's index."""
        entries, places = _places(x, indices)
        return entries[places][..., None]

    @classmethod
    def put(cls, x: Array, indices: Array, values: Array) -> Array:
        """A copy of `x` with a new entry at each row's index: one a row, or one number for all."""
        return cls.overwrite(x.copy("K"), indices, values)

    @staticmethod
    def overwrite(x: Array, indices: Array, values: Array) -> Array:
        """`put` for an `x` that is no longer needed, whose memory it may reuse."""
        entries, places = _places(x, indices)
        entries[places] = values if np.ndim(values) == 0 else values[..., 0]
        return x


def _places(x: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, Any]:
    """A view of `x`, and the places in it of the entry at each row's index."""
    if x.ndim == 2 and x.flags.f_contiguous:  # One flat index is several times as fast as two.
        return x.T.reshape(-1), indices.astype(np.intp) * len(x) + np.arange(len(x))
    return x, (*np.indices(indices.shape, sparse=True), indices)


@functools.singledispatch
def namespace(x: Array) -> Any:
    """The operations of the library that `x` belongs to.

    >>> z = np.zeros(2)
    >>> namespace(z).exp(z)
    array([1., 1.])
    """
    return NumPyArrays


def quiet[**P, R](formula: Callable[P, R]) -> Callable[P, R]:
    """`formula` without NumPy's warnings. Formulas overflow on purpose, in branches they drop."""
    return np.errstate(all="ignore")(formula)
