"""Choosing how to run a function of rows: as plain ops, compiled whole, or compiled in blocks.

XLA fuses the formulas into a few passes over memory, but compiles anew for every shape, in the
time of hundreds of calls. So only a bounded number of shapes are compiled whole. All others go
through one compiled block of a fixed number of rows, or through plain ops if they are small.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from tflogreg import checks
from tflogreg.kernels.budget import Budget
from tflogreg.kernels.gradients import Tensors
from tflogreg.kernels.primitives import NARROW, is_narrow

SMALL = 2**15
"""Fewer scores than this aren't worth compiling for."""
BLOCK = 2**18
"""The scores in a block: enough to hide the cost of a call, few enough to stay in cache."""
HUGE = 4_000_000
"""With more scores, temporaries are fresh pages from the system, which cost more than the sums."""

_ALIGNED = 16  # A slice between multiples of this many rows needs no copy.
_MAX_CACHED = 512  # traced functions

_budget = Budget()


class Kernel(Protocol):
    """A hashable function of named tensors that treats each row of `scores` by itself."""

    @property
    def needs_temporaries(self) -> bool: ...

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]: ...

    def __hash__(self) -> int: ...


class _Signature(NamedTuple):
    """Everything that fixes a trace but the number of rows: names, dtypes and other axes."""

    kernel: Kernel
    by_row: tuple[tuple[str, tf.DType, tuple[int | None, ...]], ...]
    shared: tuple[tuple[str, tf.DType, tuple[int | None, ...]], ...]

    def trace(self, function: Callable, rows: int | None, compiled: bool = False) -> Callable:
        specs = [tf.TensorSpec((rows, *shape), dtype) for _, dtype, shape in self.by_row]
        specs += [tf.TensorSpec(shape, dtype) for _, dtype, shape in self.shared]
        # The trace outlives the graph or the replica that first asks for it.
        with tf.init_scope():
            traced = tf.function(function, autograph=False, jit_compile=compiled or None)
            return traced.get_concrete_function(*specs)

    def call(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        names = (name for name, _, _ in self.by_row + self.shared)
        return list(self.kernel(dict(zip(names, tensors, strict=True))))


def run(kernel: Kernel, by_row: Tensors, shared: Tensors) -> Sequence[tf.Tensor]:
    """`kernel` on a matrix of `scores`, other tensors with as many rows, and shared tensors."""
    if checks.inside_xla():
        return kernel({**by_row, **shared})
    rows, width = by_row["scores"].shape
    signature = _signature(kernel, by_row, shared)
    outputs = _call(_choose(signature, rows, width), by_row, shared)
    if not tf.executing_eagerly():
        for output in outputs:
            output.set_shape([rows, *output.shape[1:]])
    return outputs


def is_known_to_be_large(scores: tf.Tensor) -> bool:
    """Whether the scores have a fixed shape that is worth compiling for."""
    return (scores.shape.num_elements() or 0) >= SMALL


def runner(shape: tf.TensorShape) -> Callable:
    """`run`, or `run_plain` for an unknown number of narrow samples.

    Those are nearly always mini-batches, for which building the compiled branch would only delay
    the first call.
    """
    if shape.rank is None or shape.is_fully_defined():
        return run
    return run if math.prod(n or 1 for n in shape) >= NARROW else run_plain


def run_plain(kernel: Kernel, by_row: Tensors, shared: Tensors) -> Sequence[tf.Tensor]:
    """As `run`, but never compiled."""
    if checks.inside_xla():
        return kernel({**by_row, **shared})
    return _call(_plain(_signature(kernel, by_row, shared)), by_row, shared)


def _call(function: Any, by_row: Tensors, shared: Tensors) -> Sequence[tf.Tensor]:
    # The signature has settled what a public call would check, at a tenth of a small loss's time.
    return function._call_flat([*by_row.values(), *shared.values()], function.captured_inputs)


def _signature(kernel: Kernel, by_row: Tensors, shared: Tensors) -> _Signature:
    # Eager callers may vary the width as freely as the rows: small inputs share one trace.
    rows, width = by_row["scores"].shape
    any_width = tf.executing_eagerly() and rows * width < SMALL and width > 1

    def describe(name: str, x: tf.Tensor, start: int) -> Any:
        shape = tuple(x.shape)[start:]
        return name, x.dtype, tuple(None if any_width and n > 1 else n for n in shape)

    return _Signature(
        kernel,
        tuple(describe(name, x, 1) for name, x in by_row.items()),
        tuple(describe(name, x, 0) for name, x in shared.items()),
    )


def _choose(signature: _Signature, rows: int | None, width: int | None) -> Callable:
    if not width or (rows is not None and rows * width < SMALL) or not _xla_works():
        return _plain(signature)
    kind = signature.kernel, *(dtype for _, dtype, _ in signature.by_row + signature.shared)
    # Blocks suit a processor's caches. On an accelerator they would only add launches.
    use_blocks = not tf.config.get_visible_devices("GPU")
    if rows is not None:
        huge = use_blocks and signature.kernel.needs_temporaries and rows * width > HUGE
        if not (huge and rows > _block_rows(width)) and _budget.admits(kind, rows, width):
            return _whole(signature, rows)
        use_blocks = use_blocks and rows >= _block_rows(width)
        use_blocks = use_blocks and not _budget.is_retracing(kind, rows, width)
    if use_blocks and _budget.admits(kind, None, width):
        return _blocks_if_large(signature, _block_rows(width))
    return _plain(signature)


def _block_rows(width: int) -> int:
    # A power of two divides the usual batch sizes.
    rows = max(BLOCK // width, 1)
    return max(2 ** round(math.log2(rows)), _ALIGNED) if rows >= 4 else rows


@functools.cache
def _xla_works() -> bool:
    try:
        with tf.init_scope():
            tf.function(lambda x: tf.exp(x), autograph=False, jit_compile=True)(tf.zeros(()))
    except (tf.errors.OpError, RuntimeError):
        return False
    return True


@functools.lru_cache(_MAX_CACHED)
def _plain(signature: _Signature) -> Callable:
    return signature.trace(signature.call, None)


@functools.cache  # The budget bounds this cache and the next.
def _whole(signature: _Signature, rows: int) -> Callable:
    if not is_narrow(signature.by_row[0][2][0]):
        return signature.trace(signature.call, rows, compiled=True)
    if rows % 2 and rows > _ALIGNED:
        # XLA doesn't vectorise narrow rows that it can't share evenly between its threads.
        return _in_two_parts(signature, rows, rows - rows % _ALIGNED)
    shapes: list[tf.TensorShape] = []

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        outputs = signature.call(*tensors)
        shapes[:] = [x.shape for x in outputs]
        return [tf.reshape(x, [-1]) for x in outputs]

    compiled = signature.trace(flat, rows, compiled=True)
    return signature.trace(lambda *tensors: list(map(tf.reshape, compiled(*tensors), shapes)), rows)


def _in_two_parts(signature: _Signature, rows: int, first: int) -> Callable:
    compiled, plain = _whole(signature, first), _plain(signature)

    def join(*tensors: tf.Tensor) -> list[tf.Tensor]:
        by_row, shared = tensors[: len(signature.by_row)], tensors[len(signature.by_row) :]
        heads = compiled(*(_rows_of(x, 0, first) for x in by_row), *shared)
        tails = plain(*(x[first:] for x in by_row), *shared)
        return [tf.concat(parts, 0) for parts in zip(heads, tails, strict=True)]

    return signature.trace(join, rows)


@functools.cache
def _blocks_if_large(signature: _Signature, block: int) -> Callable:
    plain, compiled = _plain(signature), _whole(signature, block)

    def choose(*tensors: tf.Tensor) -> Any:
        by_row, shared = tensors[: len(signature.by_row)], tensors[len(signature.by_row) :]
        return tf.cond(
            tf.shape(by_row[0])[0] < block,
            lambda: plain(*tensors),
            lambda: _in_blocks(compiled, block, by_row, shared),
        )

    return signature.trace(choose, None)


def _in_blocks(
    compiled: Any, block: int, by_row: Sequence[tf.Tensor], shared: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    rows = tf.shape(by_row[0])[0]
    last = (rows - 1) // block

    def from_row(start: tf.Tensor) -> list[tf.Tensor]:
        return compiled(*(_rows_of(x, start, block) for x in by_row), *shared)

    def step(i: tf.Tensor, results: list[tf.TensorArray]) -> Any:
        return i + 1, [r.write(i, x) for r, x in zip(results, from_row(i * block), strict=True)]

    empty = [tf.TensorArray(x.dtype, last + 1, element_shape=x.shape) for x in compiled.outputs]
    _, results = tf.while_loop(lambda i, _: i < last, step, (0, empty), parallel_iterations=4)
    # The last block overlaps the one before it, so that it has the compiled shape too. The overlap
    # is cut off only at the end, because `tape.jacobian` can't join blocks of unequal length.
    overlap = (last + 1) * block - rows
    tails = (tf.roll(x, -overlap, 0) for x in from_row(rows - block))
    joined = (r.write(last, x).concat() for r, x in zip(results, tails, strict=True))
    return [_rows_of(x, 0, rows) for x in joined]


def _rows_of(x: tf.Tensor, start: int | tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    # TensorFlow copies a slice of a matrix row by row, but shares an aligned slice of a vector.
    size = tf.constant(x.shape[1:].num_elements(), tf.int64)
    first, length = (tf.cast(n, tf.int64) * size for n in (start, count))
    return tf.reshape(tf.reshape(x, [-1])[first : first + length], [count, *x.shape[1:]])
