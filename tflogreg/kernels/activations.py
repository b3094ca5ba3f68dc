"""Sigmoid, softmax and log-softmax, with gradients that stay exact where the output saturates."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tflogreg.families import Family, Logit
from tflogreg.families import softmax as formulas
from tflogreg.families.arrays import Array
from tflogreg.kernels import backend, internals, shapes
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.dtypes import widened

if graphs:
    from tflogreg.kernels.tensorflow import portable


class Origin(NamedTuple):
    """The logits behind probabilities, and the softmax's axis (`None` for a sigmoid)."""

    logits: Array
    axis: Any


def origin_of(probabilities: Array) -> Origin | None:
    """Where probabilities came from, if `sigmoid` or `softmax` made them."""
    return internals.note_on(probabilities, "_tflogreg_origin")


def sigmoid(scores: Array, finish: Callable = lambda x: x) -> Array:
    """The sigmoid of each score. `finish` is applied to the result before its origin is noted."""
    flat = shapes.flattener_for_entries(scores)(widened(scores))
    result = backend.traced(_sigmoid, backend.route(flat, False), None, flat)
    result = finish(xp.astype(shapes.like(result, scores), scores.dtype))
    internals.set_note(result, "_tflogreg_origin", Origin(scores, None))
    return result


def softmax(scores: Array, axis: Any = -1, finish: Callable = lambda x: x) -> Array:
    """The softmax along an axis, with `finish` as for `sigmoid`."""
    result = finish(_along(axis, formulas.softmax, formulas.softmax_gradient, scores))
    internals.set_note(result, "_tflogreg_origin", Origin(scores, axis))
    return result


def log_softmax(scores: Array, axis: Any = -1) -> Array:
    """The logarithm of `softmax`."""
    return _along(axis, formulas.log_softmax, formulas.log_softmax_gradient, scores)


def exportable(family: Family, scores: Array) -> contextlib.AbstractContextManager:
    """Within this, a family's formulas build a graph that can be exported, if they build one."""
    return portable.for_family(family, scores.dtype) if graphs else contextlib.nullcontext()


def _apply(formula: Callable, *tensors: Array) -> Array:
    return formula(*tensors)


def _sigmoid(run: Callable, _: None, scores: Array) -> Array:
    def backward(upstream: Array, scores: Array) -> list[Array]:
        return [run(_apply, _sigmoid_gradient, scores, upstream)]

    value = backend.constant(backend.plain, _apply, xp.sigmoid, scores)
    return backend.attach(value, backward, [scores], [0])


def _sigmoid_gradient(scores: Array, upstream: Array) -> Array:
    p, q = Logit().probabilities(scores)
    return upstream * p * q


def _along(axis: Any, formula: Callable, gradient: Callable, scores: Array) -> Array:
    moved = widened(shapes.move_to_last(scores, axis))
    rows = shapes.as_rows(moved)
    # A graph that isn't training may be exported, and no converter takes a compiled call.
    is_portable = bool(graphs) and portable.may_be_exported(rows)
    run = backend.plain if is_portable else backend.route(rows, True)
    result = backend.traced(_of_rows, run, (formula, gradient, is_portable), rows)
    result = shapes.move_to_last(shapes.like(result, moved), axis, undo=True)
    return xp.astype(result, scores.dtype)


def _of_rows(run: Callable, static: tuple[Callable, Callable, bool], scores: Array) -> Array:
    formula, gradient, is_portable = static
    value = backend.constant(run, portable.apply if is_portable else _apply, formula, scores)
    # The gradient is a function of the output, which needs a gradient of its own in turn.
    from_scores = partial(_from_scores, formula, gradient)
    # In a graph, `attach` copies by itself, and `tf.vectorized_map` needs to see through the copy.
    copy = value if graphs and graphs.is_symbolic(value) else xp.stop_gradient(value)
    output = backend.attach(copy, from_scores, [scores], [0])
    return backend.attach(value, partial(_from_output, run, gradient), [scores, output], [0])


def _from_output(run: Callable, gradient: Callable, upstream: Array, *saved: Array) -> list[Array]:
    return [run(_apply, gradient, saved[1], upstream)]


def _from_scores(formula: Callable, gradient: Callable, upstream: Array, scores: Array) -> list:
    return [gradient(formula(scores), upstream)]
