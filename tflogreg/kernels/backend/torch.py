"""PyTorch's array operations, its way to attach a gradient, and its way to compile."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual

from tflogreg.families import arrays
from tflogreg.kernels import internals
from tflogreg.kernels.backend.arrays import TensorArrays, of_some

LARGE = 2**18
"""From this many scores up, a function is compiled. One compilation serves all shapes."""

_LONG_ROW = 1024  # A compiled loop sums longer rows in float64.
_FLAGS = torch.int32  # No compiled function has results of this dtype, other than its booleans.


class _Positions(list):
    """A list that `torch.func` takes for one argument, and doesn't look into."""


class _Attached(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(value: torch.Tensor, *_: Any) -> torch.Tensor:
        return value.detach()

    @staticmethod
    def setup_context(context: Any, inputs: tuple, output: torch.Tensor) -> None:
        _, context.gradients, context.by, *tensors = inputs
        context.like = {"size": output.shape, "dtype": output.dtype, "device": output.device}
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor | None) -> tuple:
        tensors, found = context.saved_tensors, {}
        if upstream is not None and any(context.needs_input_grad[3 + i] for i in context.by):
            found = dict(zip(context.by, context.gradients(upstream, *tensors), strict=True))
        return None, None, None, *(found.get(i) for i in range(len(tensors)))

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> torch.Tensor:
        directions = tangents[3:]
        moving = {n: directions[i] for n, i in enumerate(context.by) if directions[i] is not None}
        if not moving:
            return torch.zeros(**context.like)
        tensors = [x if x is None else unpack_dual(x).primal for x in context.saved_tensors]

        def gradients(upstream: torch.Tensor) -> dict[int, torch.Tensor]:
            found = context.gradients(upstream, *tensors)
            return {n: 0.0 * x if found[n] is None else found[n] for n, x in moving.items()}

        # The backward function is linear, and its transpose is the forward derivative.
        return torch.func.vjp(gradients, torch.ones(**context.like))[1](moving)[0]


def attach(value: torch.Tensor, backward: Callable, tensors: Sequence, by: Sequence[int]) -> Any:
    return _Attached.apply(value.detach(), backward, _Positions(by), *tensors)


class Arrays(TensorArrays):
    """The namespace of PyTorch's tensors."""

    float32, float64, int32, int64 = torch.float32, torch.float64, torch.int32, torch.int64

    sqrt, square, atan = torch.sqrt, torch.square, torch.atan
    exp, log, erfc, sigmoid = torch.exp, torch.log, torch.erfc, torch.sigmoid
    is_compiling = torch.compiler.is_compiling
    own_log1p, own_expm1 = torch.log1p, torch.expm1
    equal, isnan, isfinite = torch.eq, torch.isnan, torch.isfinite
    zeros_like, stop_gradient, attach = torch.zeros_like, torch.detach, attach
    sum, mean, max, all = torch.sum, torch.mean, torch.amax, torch.all
    reshape, transpose, is_floating = torch.reshape, torch.permute, torch.is_floating_point
    broadcast_to, broadcast_arrays = torch.broadcast_to, torch.broadcast_tensors

    @staticmethod
    def as_tensor(x: Any, dtype_hint: Any = None) -> torch.Tensor:
        # Keras moves it to its own device. Given no dtype, it would also halve one of 64 bits.
        return keras.ops.convert_to_tensor(x, getattr(x, "dtype", dtype_hint), sparse=False)

    @staticmethod
    def astype(x: Any, dtype: Any) -> torch.Tensor:
        if isinstance(x, torch.Tensor) and isinstance(dtype, torch.dtype):
            return x.to(dtype)
        return keras.ops.convert_to_tensor(x, dtype)

    @staticmethod
    def is_known_to_fail(condition: torch.Tensor) -> bool:
        try:
            return not torch.compiler.is_compiling() and not condition.all()
        except RuntimeError:  # It is being mapped, or has a shape and no values.
            return False

    @staticmethod
    def finfo(x: torch.Tensor) -> Any:
        return torch.finfo(x.dtype)

    @staticmethod
    def sign(x: torch.Tensor) -> torch.Tensor:
        return torch.where(x.isnan(), x, x.sign())

    @classmethod
    def abs(cls, x: torch.Tensor) -> torch.Tensor:
        return super().abs(x) if torch.is_grad_enabled() else x.abs()

    @classmethod
    def minimum(cls, x: Any, y: Any) -> torch.Tensor:
        x, y = (x, y) if torch.is_tensor(x) else (y, x)
        # PyTorch's own splits the gradient at a tie, where the formulas give it to `x`.
        return cls.where((x <= y) | x.isnan(), x, y) if torch.is_grad_enabled() else x.clamp(max=y)

    @classmethod
    def maximum(cls, x: Any, y: Any) -> torch.Tensor:
        x, y = (x, y) if torch.is_tensor(x) else (y, x)
        return cls.where((x >= y) | x.isnan(), x, y) if torch.is_grad_enabled() else x.clamp(min=y)

    @staticmethod
    def row_sum(x: torch.Tensor) -> torch.Tensor:
        # A compiled loop adds its terms in order, which in float32 loses digits in long rows.
        is_loop = x.is_cpu and torch.compiler.is_compiling() and x.shape[-1] > _LONG_ROW
        return x.sum(-1, keepdim=True, dtype=torch.float64 if is_loop else None).to(x.dtype)

    @classmethod
    def where(cls, condition: Any, x: Any, y: Any) -> torch.Tensor:
        is_array = isinstance(condition, np.ndarray)
        return torch.where(cls.as_tensor(condition) if is_array else condition, x, y)

    @classmethod
    def multiply_no_nan(cls, x: torch.Tensor, weight: Any) -> torch.Tensor:
        if torch.is_grad_enabled():
            return super().multiply_no_nan(x, weight)
        weight = cls.astype(weight, x.dtype)
        # On a CPU, a plain `where` takes ten times as long as a product, and is seldom needed.
        if x.is_cpu and cls.is_known_to_fail((product := x * weight).sum().isnan()):
            return product
        return cls.zero_safe_product(x, weight)

    @classmethod
    def overwrite(cls, x: torch.Tensor, indices: torch.Tensor, values: Any) -> torch.Tensor:
        if torch.compiler.is_compiling():
            return cls.put(x, indices, values)
        return x.scatter(-1, indices[..., None].long(), values)

    @staticmethod
    def squeeze(x: torch.Tensor, axis: int = -1) -> torch.Tensor:
        return x.squeeze(axis)

    @staticmethod
    def concat(parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(parts), -1)

    @staticmethod
    def take(x: torch.Tensor, indices: Any) -> torch.Tensor:
        return x[..., torch.as_tensor(indices, device=x.device)]

    @staticmethod
    def argmax(x: torch.Tensor) -> torch.Tensor:
        return x.argmax(-1).int()

    @staticmethod
    def arange(stop: Any, like: torch.Tensor) -> torch.Tensor:
        return torch.arange(stop, dtype=like.dtype, device=like.device)

    @staticmethod
    def pick(x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        return x.gather(-1, indices[..., None].long())


arrays.namespace.register(torch.Tensor, lambda _: Arrays)


def current_trace() -> bool:
    return internals.is_transforming()


def traced(function: Callable, run: Callable, static: Hashable, *tensors: Any) -> Any:
    return function(run, static, *tensors)


def plain(function: Callable, static: Hashable, *tensors: Any) -> Any:
    return function(static, *tensors)


def route(scores: torch.Tensor, per_row: bool) -> Callable:
    if torch.compiler.is_compiling() or scores.is_meta or scores.numel() < LARGE:
        return plain
    return _compiled if _can_compile(scores.device.type) else plain


def _compiled(function: Callable, static: Hashable, *tensors: Any) -> Any:
    # Higher derivatives, and the transforms of `torch.func`, need to see the plain operations.
    if torch.is_grad_enabled() or internals.is_transforming():
        return function(static, *tensors)
    tensors = tuple(x if x is None else x.detach() for x in tensors)
    if (key := (function, static, *map(_kind, tensors))) not in _programs:
        _programs[key] = _program(functools.partial(function, static), tensors)
    return _programs[key](*tensors)


_programs: dict[Hashable, Callable] = {}


def _kind(x: torch.Tensor | None) -> Hashable:
    """What a trace fixes about a tensor."""
    if x is None:
        return None
    return (
        x.dtype,
        x.device,
        x.is_contiguous(),
        *((n == 1, n > _LONG_ROW) for n in x.shape[1:]),
        x.shape[:1] == (1,),
    )


def _program(function: Callable, tensors: tuple) -> Callable:
    """`function` compiled. `torch.compile` can't read the formulas' Python, so they are traced."""

    class Function(torch.nn.Module):
        def forward(self, *tensors: Any) -> Any:
            # A compiled loop takes longer to store booleans than to compute the losses.
            return _recast(function(*tensors), torch.bool, _FLAGS)

    lengths = tuple(x if x is None else [torch.export.Dim.AUTO] * x.ndim for x in tensors)
    graph = torch.export.export(Function(), tensors, dynamic_shapes=(lengths,), strict=False)
    compiled = torch.compile(graph.module(check_guards=False), dynamic=True)
    return lambda *tensors: _recast(compiled(*tensors), _FLAGS, torch.bool)


def _recast(x: Any, old: torch.dtype, new: torch.dtype) -> Any:
    if isinstance(x, tuple):
        return tuple(_recast(part, old, new) for part in x)
    return x.to(new) if x is not None and x.dtype == old else x


@functools.cache
def _can_compile(device: str) -> bool:
    """Whether the device has a compiler. A CPU needs one for C++, and a GPU needs Triton."""
    try:
        torch.compile(torch.exp)(torch.zeros(2, device=device))
    except RuntimeError:
        return False
    return True


def constant(run: Callable, function: Callable, static: Hashable, *tensors: Any) -> Any:
    with torch.no_grad():
        return run(function, static, *(x if x is None else x.detach() for x in tensors))


def vjp(function: Callable, tensors: Sequence, by: Sequence[int], upstream: Any) -> list[Any]:
    return list(
        torch.func.vjp(of_some(function, tensors, by), *(tensors[i] for i in by))[1](upstream)
    )
