"""Second derivatives, and those by labels and options. They are rare, and take the plain route.

The `inputs` of each function are the scores and then the kernel's `Operands`.
"""

from collections.abc import Sequence

from tflogreg.families.arrays import Array
from tflogreg.kernels import backend
from tflogreg.kernels.backend import xp
from tflogreg.kernels.base import Kernel, Operands
from tflogreg.kernels.dtypes import widened


def float_operands(kernel: Kernel, inputs: Sequence[Array]) -> tuple[int, ...]:
    """The positions of the operands that can have a gradient. Class indices have none."""
    positions = range(2 if kernel.sparse else 1, len(inputs))
    return tuple(i for i in positions if inputs[i] is not None and xp.is_floating(inputs[i]))


def by_operands(kernel: Kernel, upstream: Array, *inputs: Array) -> list[Array]:
    """The gradients of `Σ upstream · loss` by the float operands."""
    skipped = xp.equal(xp.as_column(upstream) if kernel.per_row else upstream, 0.0)

    def losses(*inputs: Array) -> Array:
        return kernel.operand_terms(*_without_skipped_nan(skipped, *inputs)).value

    return backend.vjp(losses, inputs, float_operands(kernel, inputs), upstream)


def second_order(kernel: Kernel, upstream: Array, *inputs_and_scale: Array) -> list[Array]:
    """The gradients of `Σ upstream · gradient / scale` by the scores and the float operands."""
    *inputs, scale = inputs_and_scale
    direction = xp.multiply_no_nan(1.0 / xp.as_column(scale), upstream)
    skipped = xp.all(xp.equal(direction, 0.0), -1, keepdims=True)

    def gradient(*inputs: Array) -> Array:
        return kernel.operand_terms(*_without_skipped_nan(skipped, *inputs)).gradient

    floats = float_operands(kernel, inputs)
    curvature = kernel.terms(*_without_skipped_nan(skipped, *inputs), 2).curvature
    if curvature is None:
        return backend.vjp(gradient, inputs, (0, *floats), direction)
    by_scores = xp.astype(curvature.times(direction), inputs[0].dtype)
    return [by_scores, *(backend.vjp(gradient, inputs, floats, direction) if floats else [])]


def _without_skipped_nan(skipped: Array, scores: Array, *given: Array) -> tuple[Array, Operands]:
    """The inputs without the NaN in skipped rows, which autodiff would multiply by 0."""

    def finite(x: Array) -> Array:
        if x is None or not xp.is_floating(x) or x.ndim != scores.ndim:
            return x
        return xp.where(skipped & ~xp.isfinite(x), 0.0, x)

    return widened(finite(scores)), Operands(*map(finite, given))
