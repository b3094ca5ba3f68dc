"""JAX's array operations, its way to attach a gradient, and its way to compile."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
from jax.experimental import hijax
from jax.extend.core import get_opaque_trace_state

from tflogreg.families import arrays
from tflogreg.kernels.backend.arrays import TensorArrays, of_some


def _favouring_first(extreme: Callable) -> Any:
    """A minimum or maximum whose first operand gets all the gradient at a tie, not half of it."""

    def jvp(operands: Any, tangents: Any) -> Any:
        result = function(*operands)
        return result, jnp.where(result == operands[0], *tangents)

    def of_numbers(x: Any, y: Any) -> Any:
        dtype = jnp.result_type(x, y)
        x, y = jnp.asarray(x, dtype), jnp.asarray(y, dtype)
        return (function if jnp.issubdtype(dtype, jnp.floating) else extreme)(x, y)

    function: Any = jax.custom_jvp(extreme)
    function.defjvp(jvp)
    return of_numbers


class _Attached(hijax.HiPrim):
    """`attach` as a primitive.

    `jax.custom_vjp` has no forward mode, and under `jax.custom_jvp` a row of weight 0 would get
    the gradient 0 · NaN.
    """

    backward: Callable
    by: tuple[int, ...]

    def __init__(self, backward: Callable, by: Sequence[int], value: Any, tensors: Any) -> None:
        self.in_avals, self.out_aval = jax.tree.map(jax.typeof, ((value, tensors), value))
        self.params = {"backward": backward, "by": tuple(by)}
        super().__init__()

    def expand(self, value: jax.Array, tensors: tuple) -> jax.Array:
        return value

    def vjp_fwd(self, nonzero: Any, value: jax.Array, tensors: tuple) -> Any:
        return self(value, tensors), tensors, any(nonzero[1][i] for i in self.by)

    def vjp_bwd(self, tensors: tuple, upstream: Any, _: Any, sums: tuple) -> None:
        if not isinstance(upstream, hijax.Zero):
            for i, gradient in zip(self.by, self.backward(upstream, *tensors), strict=True):
                if gradient is not None:
                    sums[i].accum(gradient)

    def jvp(self, primals: tuple, tangents: tuple) -> Any:
        (value, tensors), (_, directions) = primals, tangents
        moving = {n: directions[i] for n, i in enumerate(self.by)}
        moving = {n: x for n, x in moving.items() if not isinstance(x, hijax.Zero)}
        if not moving:
            return self(value, tensors), hijax.Zero(self.out_aval.to_tangent_aval())

        chosen = tuple(moving)

        def gradients(upstream: jax.Array, *tensors: Any) -> list[jax.Array]:
            found = self.backward(upstream, *tensors)
            return [
                jnp.zeros_like(tensors[self.by[n]]) if found[n] is None else found[n]
                for n in chosen
            ]

        return self(value, tensors), _tangent(gradients, value, tensors, list(moving.values()))

    lin, linearized = hijax.linearize_from_jvp

    def batch(self, axis_data: Any, arguments: tuple, axes: tuple) -> Any:
        value, tensors = hijax.bdims_at_front(axis_data, arguments, axes)
        return attach(value, jax.vmap(self.backward), tensors, self.by), 0


class _Tangent(hijax.HiPrim):
    """The forward derivative of `attach`, which is the transpose of its backward function.

    `jax.checkpoint` gets its gradients by transposing this, and so finds that function again.
    """

    gradients: Callable

    def __init__(self, gradients: Callable, *arguments: Any) -> None:
        self.in_avals = jax.tree.map(jax.typeof, arguments)
        self.out_aval, self.params = self.in_avals[0], {"gradients": gradients}
        super().__init__()

    def expand(self, like: jax.Array, tensors: tuple, directions: list) -> jax.Array:
        _, transposed = jax.vjp(lambda x: self.gradients(x, *tensors), jnp.ones_like(like))
        return transposed(directions)[0]

    def transpose(self, upstream: Any, _: Any, tensors: tuple, sums: list) -> None:
        if not isinstance(upstream, hijax.Zero):
            for total, gradient in zip(sums, self.gradients(upstream, *tensors), strict=True):
                if isinstance(total, hijax.GradAccum):
                    total.accum(gradient)

    def jvp(self, primals: tuple, tangents: tuple) -> Any:
        leaves, tree = jax.tree.flatten(primals)
        directions = jax.tree.leaves(tangents, lambda x: isinstance(x, hijax.Zero))
        by = [i for i, x in enumerate(directions) if not isinstance(x, hijax.Zero)]
        function = of_some(lambda *x: self.expand(*jax.tree.unflatten(tree, x)), leaves, by)
        return jax.jvp(function, [leaves[i] for i in by], [directions[i] for i in by])

    lin, linearized = hijax.linearize_from_jvp
    vjp_fwd, vjp_bwd_retval = hijax.vjp_from_jvp

    def batch(self, axis_data: Any, arguments: tuple, axes: tuple) -> Any:
        batched = hijax.bdims_at_front(axis_data, arguments, axes)
        return _tangent(jax.vmap(self.gradients), *batched), 0


def _tangent(gradients: Callable, like: jax.Array, tensors: tuple, directions: list) -> jax.Array:
    return _Tangent(gradients, like, tensors, directions)(like, tensors, directions)


def attach(value: jax.Array, backward: Callable, tensors: Sequence, by: Sequence[int]) -> jax.Array:
    arguments = jax.lax.stop_gradient(value), tuple(tensors)
    return _Attached(backward, by, *arguments)(*arguments)


class Arrays(TensorArrays):
    """The namespace of JAX's arrays."""

    float32, float64, int32, int64 = jnp.float32, jnp.float64, jnp.int32, int

    longest_product, longest_where = 16, 64

    sign, sqrt, square, atan = jnp.sign, jnp.sqrt, jnp.square, jnp.arctan
    exp, log, sigmoid = jnp.exp, jnp.log, jax.nn.sigmoid
    own_log1p, own_expm1 = jnp.log1p, jnp.expm1
    equal, isnan, isfinite, where = jnp.equal, jnp.isnan, jnp.isfinite, jnp.where
    minimum, maximum = _favouring_first(jnp.minimum), _favouring_first(jnp.maximum)
    zeros_like, stop_gradient, attach = jnp.zeros_like, jax.lax.stop_gradient, attach
    sum, mean, max, all = jnp.sum, jnp.mean, jnp.max, jnp.all
    reshape, transpose, finfo = jnp.reshape, jnp.transpose, jnp.finfo
    broadcast_to, broadcast_arrays = jnp.broadcast_to, jnp.broadcast_arrays

    @classmethod
    def erfc(cls, x: jax.Array) -> jax.Array:
        return cls.erfc_by_series(x)  # JAX lowers its own after `in_float64` has returned.

    @classmethod
    def in_float64(cls, formula: Callable[..., Sequence], *arrays: Any) -> list[jax.Array]:
        """JAX has float64 only within a context, which the derivatives have to enter again."""

        def backward(index: int, upstream: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
            def slopes(upstream: jax.Array, *arrays: jax.Array) -> Any:
                return jax.vjp(lambda *x: formula(*x)[index], *arrays)[1](upstream)

            return cls.in_float64(slopes, upstream, *arrays)

        arrays = tuple(cls.astype(x, arrays[-1].dtype) for x in arrays)
        with jax.enable_x64(True):
            results = super().in_float64(formula, *jax.lax.stop_gradient(arrays))
        by = range(len(arrays))
        return [
            attach(x, functools.partial(backward, i), arrays, by) for i, x in enumerate(results)
        ]

    @staticmethod
    def is_compiling() -> bool:
        return True

    @staticmethod
    def is_for_cpu() -> bool:
        return jax.default_backend() == "cpu"

    @staticmethod
    def as_tensor(x: Any, dtype_hint: Any = None) -> jax.Array:
        if isinstance(x, jax.Array):
            return x
        return jnp.asarray(keras.ops.convert_to_tensor(x, dtype_hint, sparse=False))

    @staticmethod
    def astype(x: Any, dtype: Any) -> jax.Array:
        return jnp.asarray(x.value if isinstance(x, keras.Variable) else x, dtype)

    @staticmethod
    def is_known_to_fail(condition: jax.Array) -> bool:
        try:
            return not jnp.all(condition)
        except jax.errors.ConcretizationTypeError:  # It is being compiled, or mapped.
            return False

    @staticmethod
    def is_floating(x: jax.Array) -> bool:
        return jnp.issubdtype(x.dtype, jnp.floating)

    @staticmethod
    def squeeze(x: jax.Array, axis: int = -1) -> jax.Array:
        return jnp.squeeze(x, axis)

    @staticmethod
    def concat(parts: Sequence[jax.Array]) -> jax.Array:
        return jnp.concatenate(parts, -1)

    @staticmethod
    def take(x: jax.Array, indices: Any) -> jax.Array:
        return x[..., indices]

    @staticmethod
    def argmax(x: jax.Array) -> jax.Array:
        return jnp.argmax(x, -1).astype(jnp.int32)

    @staticmethod
    def arange(stop: Any, like: jax.Array) -> jax.Array:
        return jnp.arange(stop, dtype=like.dtype)

    @staticmethod
    def pick(x: jax.Array, indices: jax.Array) -> jax.Array:
        return jnp.take_along_axis(x, indices[..., None], -1, mode="promise_in_bounds")

    @staticmethod
    def scatter(x: jax.Array, indices: jax.Array, values: Any) -> jax.Array:
        places = x.at[jnp.arange(len(x), dtype=indices.dtype), indices]
        values = values[:, 0] if jnp.ndim(values) else values
        return places.set(values, unique_indices=True, mode="promise_in_bounds")

    @staticmethod
    def times_ones(x: jax.Array) -> jax.Array:
        return jnp.matmul(x, jnp.ones((x.shape[1], 1), x.dtype), precision="highest")


arrays.namespace.register(jax.Array, lambda _: Arrays)
arrays.namespace.register(jax.core.Tracer, lambda _: Arrays)


@functools.partial(jax.jit, static_argnums=(0, 1))
def plain(function: Callable, static: Hashable, *tensors: Any) -> Any:
    return function(static, *tensors)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def traced(function: Callable, run: Callable, static: Hashable, *tensors: Any) -> Any:
    return function(run, static, *tensors)


def route(scores: jax.Array, per_row: bool) -> Callable:
    # JAX would compile each single operation too, so one compilation of them all always pays.
    return plain


def current_trace() -> Any:
    return get_opaque_trace_state()


def constant(run: Callable, function: Callable, static: Hashable, *tensors: Any) -> Any:
    return run(function, static, *jax.lax.stop_gradient(tensors))


def vjp(function: Callable, tensors: Sequence, by: Sequence[int], upstream: Any) -> list[Any]:
    return list(jax.vjp(of_some(function, tensors, by), *(tensors[i] for i in by))[1](upstream))
