"""The array operations that every backend builds in the same way from its own primitives.

`families.arrays.NumPyArrays` documents those that the formulas use.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflogreg.families.arrays import Array


def _log1p_ratio(low: float, degree: int) -> list[float]:
    """`log1p(x) / x` from `low` to 1, as a polynomial with the highest power first."""
    series = np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(x) / x, degree, [low, 1])
    return series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


# The compilers' own `log1p` and `expm1` are several times slower than these float32 versions.
_LOG1P_UNIT, _LOG1P_NEAR_0 = _log1p_ratio(0.0, 8), _log1p_ratio(-0.25, 11)
_EXPM1_RATIO = [1 / math.factorial(k) for k in range(8, 0, -1)]  # For |x| < 0.5.

# erfc is 0 in float64 beyond this.
_ERFC_END = 28.0
# This argument of erfc is the middle of the interval on which its polynomial is fitted.
_ERFC_MIDDLE = 3.75


@functools.cache
def _erfc_coefficients() -> list[float]:
    """The series of the smooth `(1 + 2x) exp(x²) erfc(x)` in `(x - middle) / (x + middle)`."""
    from scipy import special

    def scaled(t: np.ndarray) -> np.ndarray:
        x = _ERFC_MIDDLE * (1.0 + t) / (1.0 - t)
        return (1.0 + 2.0 * x) * special.erfcx(x)

    polynomial = np.polynomial.Chebyshev.interpolate(scaled, 21)
    return polynomial.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial with these coefficients, highest power first."""
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


class TensorArrays:
    """The base of the backends' namespaces. As in NumPy's, a row is the last axis."""

    # What a backend has to supply, besides the elementwise functions that NumPy's namespace has.
    float32: Any
    float64: Any
    astype: Any
    where: Any
    equal: Any
    exp: Any
    log: Any
    own_log1p: Any
    own_expm1: Any
    arange: Any
    sum: Any
    max: Any
    all: Any
    broadcast_arrays: Any
    scatter: Any
    """`overwrite` by a scatter, for a matrix."""
    times_ones: Any
    """Each row's sum, as a matrix product."""
    attach: Any

    longest_product = 0
    """On a CPU, XLA sums rows up to this length faster as a product with a column of ones. A
    product adds its terms in order, which loses digits in long rows, and a GPU's rounds to TF32."""
    longest_where = 0
    """On a CPU, XLA passes over rows up to this length faster than it scatters into them."""

    @staticmethod
    def is_compiling() -> bool:
        """Whether the operations are being traced for a compiler."""
        return False

    @staticmethod
    def is_for_cpu() -> bool:
        """Whether XLA is known to run them on a CPU."""
        return False

    @classmethod
    def log1p_unit(cls, x: Array) -> Array:
        if x.dtype == cls.float32 and cls.is_compiling():
            return x * polynomial(_LOG1P_UNIT, x)
        return cls.own_log1p(x)

    @classmethod
    def log1p(cls, x: Array) -> Array:
        if x.dtype == cls.float32 and cls.is_compiling():
            is_small = (x > -0.25) & (x < 1.0)
            small = cls.where(is_small, x, 0.0)
            return cls.where(is_small, small * polynomial(_LOG1P_NEAR_0, small), cls.log(1.0 + x))
        return cls.own_log1p(x)

    @classmethod
    def expm1(cls, x: Array) -> Array:
        if x.dtype == cls.float32 and cls.is_compiling():
            is_small = cls.abs(x) < 0.5
            small = cls.where(is_small, x, 0.0)
            return cls.where(is_small, small * polynomial(_EXPM1_RATIO, small), cls.exp(x) - 1.0)
        return cls.own_expm1(x)

    @classmethod
    def erfc_by_series(cls, x: Array) -> Array:
        """`erfc` from more basic operations, for where the library's own can't be used."""
        a = cls.abs(x)
        a = cls.where(a > _ERFC_END, _ERFC_END, a)
        t = (a - _ERFC_MIDDLE) / (a + _ERFC_MIDDLE)
        scaled = polynomial(_erfc_coefficients(), t)
        tail = cls.exp(-(a * a)) * (scaled / (1.0 + 2.0 * a))
        return cls.where(x < 0.0, 2.0 - tail, tail)

    @classmethod
    def in_float64(cls, formula: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
        results = formula(*(cls.astype(x, cls.float64) for x in arrays))
        return [cls.astype(result, arrays[-1].dtype) for result in results]

    @classmethod
    def abs(cls, x: Array) -> Array:
        # The libraries' own has slope 0 at 0. This takes the side x > 0 there, as the formulas do.
        return cls.where(x < 0, -x, x)

    @classmethod
    def multiply_no_nan(cls, x: Array, weight: Any) -> Array:
        def backward(upstream: Array, x: Array, weight: Array) -> list[Array]:
            return [cls.multiply_no_nan(upstream, weight), cls.multiply_no_nan(x, upstream)]

        # Autodiff of the `where` would lose the slope by a weight of 0.
        weight = cls.astype(weight, x.dtype)
        product = cls.zero_safe_product(x, weight)
        return cls.attach(product, backward, cls.broadcast_arrays(x, weight), (0, 1))

    @classmethod
    def zero_safe_product(cls, x: Array, weight: Array) -> Array:
        """The value of `multiply_no_nan`, without its care for derivatives."""
        return cls.where(cls.equal(weight, 0.0), 0.0, x * weight)

    @classmethod
    def divide_no_nan(cls, x: Array, divisor: Array) -> Array:
        """`x / divisor`, which is 0 where the divisor is."""
        is_zero = cls.equal(divisor, 0.0)
        return cls.where(is_zero, 0.0, x / cls.where(is_zero, 1.0, divisor))

    @staticmethod
    def is_known_false(condition: Array) -> bool:
        return False

    @classmethod
    def patch(
        cls,
        values: Sequence[Array],
        where: Array,
        formula: Callable[[Array], Sequence[Array]],
        x: Array,
        stand_in: float,
    ) -> list[Array]:
        replacements = formula(cls.where(where, x, stand_in))
        return [cls.where(where, new, old) for new, old in zip(replacements, values, strict=True)]

    @staticmethod
    def shape(x: Array) -> Any:
        """The shape, which is a tensor if a graph doesn't know it yet."""
        return tuple(x.shape)

    @staticmethod
    def size(x: Array) -> Any:
        """The number of entries, which is a tensor if a graph doesn't know it yet."""
        return math.prod(x.shape)

    @staticmethod
    def width(x: Array) -> Any:
        return x.shape[-1]

    @staticmethod
    def as_column(x: Array) -> Array:
        return x[..., None]

    @classmethod
    def row_sum(cls, x: Array) -> Array:
        if _is_matrix_within(x, cls.longest_product) and cls.is_compiling() and cls.is_for_cpu():
            return x if x.shape[1] == 1 else cls.times_ones(x)
        return cls.sum(x, -1, keepdims=True)

    @classmethod
    def row_max(cls, x: Array) -> Array:
        return cls.max(x, -1, keepdims=True)

    @classmethod
    def row_all(cls, x: Array) -> Array:
        if cls.is_compiling():  # XLA sums floats several times faster than it reduces booleans.
            return cls.equal(cls.row_sum(cls.astype(~x, cls.float32))[..., 0], 0.0)
        return cls.all(x, -1)

    @classmethod
    def marks(cls, indices: Array, width: Any) -> Array:
        return cls.equal(cls.as_column(indices), cls.arange(width, like=indices))

    @classmethod
    def put(cls, x: Array, indices: Array, values: Any) -> Array:
        return cls.where(cls.marks(indices, cls.width(x)), values, x)

    @classmethod
    def overwrite(cls, x: Array, indices: Array, values: Any) -> Array:
        # A plain scatter is slow, and on a GPU the `where` is fused and costs nothing.
        is_long = x.ndim == 2 and not _is_matrix_within(x, cls.longest_where)
        is_cheaper = is_long and cls.is_compiling() and cls.is_for_cpu()
        return (cls.scatter if is_cheaper else cls.put)(x, indices, values)


def _is_matrix_within(x: Array, width: int) -> bool:
    return x.ndim == 2 and isinstance(x.shape[1], int) and x.shape[1] <= width


def of_some(function: Callable, tensors: Sequence, by: Sequence[int]) -> Callable:
    """`function(*tensors)` as a function of those at the positions `by`."""

    def of_chosen(*chosen: Array) -> Array:
        replaced = dict(zip(by, chosen, strict=True))
        return function(*(replaced.get(i, x) for i, x in enumerate(tensors)))

    return of_chosen
