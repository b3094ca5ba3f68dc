"""The forward and backward passes of a formula over a matrix of scores, and their derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from tflogreg import checks
from tflogreg.kernels import routes
from tflogreg.kernels.formulas import Formula, Targets
from tflogreg.kernels.gradients import Saved, Tensors, order_watched, with_gradient
from tflogreg.kernels.primitives import row_sum, stored


def compute_dtype(dtype: tf.DType) -> tf.DType:
    """Half precision is computed in float32."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def losses(
    formula: Formula, by_row: Tensors, shared: Tensors, run: Callable = routes.run
) -> tuple[tf.Tensor, tf.Tensor]:
    """The differentiable losses, NaN where the labels are invalid, and where they are valid."""
    scores = by_row["scores"]
    # Two compiled passes move the least memory. Elsewhere one call for both has less overhead.
    order = max(order_watched(x) for x in (*by_row.values(), *shared.values()))
    at_once = order == 1 and not routes.is_known_to_be_large(scores)
    kernel = _Both(formula) if at_once else _Forward(formula)

    def split(tensors: Tensors) -> tuple[Tensors, Tensors]:
        sliced = {name: x for name, x in tensors.items() if name not in shared}
        return sliced, {name: tensors[name] for name in shared}

    def gradients(upstream: tf.Tensor, saved: Saved) -> Tensors:
        def for_scores(tensors: Tensors) -> Sequence[tf.Tensor]:
            if at_once:
                scale = _by_row(formula, tensors["upstream"])
                return [tf.cast(tf.math.multiply_no_nan(saved.outputs[1], scale), scores.dtype)]
            if order == 2:
                # One call, so that `tape.jacobian` rewrites all of it in the outer tape's sight.
                return [tf.cast(run(_Both(formula), *split(tensors))[2], scores.dtype)]
            named = {f"saved{i}": x for i, x in enumerate(saved.outputs)}
            return run(_Backward(formula), *split({**tensors, **named}))

        given = {**saved.inputs, "upstream": upstream}
        found = {}
        if "scores" in saved.wanted:
            [found["scores"]] = with_gradient(given, for_scores, partial(_second_order, formula))
        found |= _operand_gradients(formula, saved._replace(inputs=given), saved.outputs[0], None)
        return found

    values, valid, *_ = with_gradient(
        {**by_row, **shared}, lambda tensors: run(kernel, *split(tensors)), gradients
    )
    return values, valid


def values(formula: Formula, by_row: Tensors, shared: Tensors) -> tf.Tensor:
    """The losses alone, which can't be differentiated."""
    return routes.run(_Forward(formula), by_row, shared)[0]


def values_and_gradient(
    formula: Formula, by_row: Tensors, shared: Tensors
) -> tuple[tf.Tensor, tf.Tensor]:
    """Likewise the losses, and the gradient of their sum under the weights `by_row["upstream"]`."""
    values, _, gradient = routes.run(_Both(formula), by_row, shared)
    return values, gradient


def _by_row(formula: Formula, x: tf.Tensor) -> tf.Tensor:
    """One value a loss, shaped to broadcast against the scores."""
    return tf.expand_dims(x, -1) if formula.per_row else x


def _scores(tensors: Tensors) -> tf.Tensor:
    return tf.cast(tensors["scores"], compute_dtype(tensors["scores"].dtype))


def _prepare(formula: Formula, tensors: Tensors) -> tuple[Targets, tf.Tensor]:
    scores = _scores(tensors)
    return formula.targets(tensors, scores), scores


def _scale(formula: Formula, upstream: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """The factor on the gradient: NaN for an invalid label, unless its loss doesn't count."""
    scale = tf.math.multiply_no_nan(checks.nan_unless(valid, tf.ones((), upstream.dtype)), upstream)
    return _by_row(formula, scale)


@dataclass(frozen=True)
class _Forward:
    formula: Formula

    @property
    def needs_temporaries(self) -> bool:
        return self.formula.per_row

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        targets, scores = _prepare(self.formula, tensors)
        values, valid, *summary = self.formula.value(targets, scores)
        return stored(checks.nan_unless(valid, values), scores), valid, *summary


@dataclass(frozen=True)
class _Backward:
    formula: Formula

    needs_temporaries = False

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        targets, scores = _prepare(self.formula, tensors)
        valid, *summary = (x for name, x in tensors.items() if name.startswith("saved"))
        scale = _scale(self.formula, tensors["upstream"], valid)
        gradient = self.formula.gradient(targets, scores, summary, scale)
        return [stored(tf.cast(gradient, tensors["scores"].dtype), scores)]


@dataclass(frozen=True)
class _Both:
    """The losses, which labels are valid, and the gradient of each loss, times any `upstream`."""

    formula: Formula

    needs_temporaries = False  # They fit where the gradient will go.

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        targets, scores = _prepare(self.formula, tensors)
        values, valid, *summary = self.formula.value(targets, scores)
        one = checks.nan_unless(valid, tf.ones((), values.dtype))
        scale = tf.math.multiply_no_nan(one, tensors["upstream"]) if "upstream" in tensors else one
        gradient = self.formula.gradient(targets, scores, summary, _by_row(self.formula, scale))
        return values * one, valid, stored(gradient, scores)


def _operand_gradients(
    formula: Formula, saved: Saved, valid: tf.Tensor, direction: tf.Tensor | None
) -> Tensors:
    """The wanted gradients for labels and parameters, in their own shapes and dtypes."""
    tensors = saved.inputs
    wanted = [name for name in saved.wanted if name not in ("scores", "upstream")]
    if not wanted:
        return {}
    scale = _scale(formula, tensors["upstream"], valid)
    found = formula.operand_gradients(tensors, _scores(tensors), scale, direction)
    return {
        name: tf.cast(
            tf.reduce_sum(found[name], list(range(2 - tensors[name].shape.rank))),
            tensors[name].dtype,
        )
        for name in wanted
        if name in found
    }


def _second_order(formula: Formula, direction: tf.Tensor, saved: Saved) -> Tensors:
    """The gradients of `Σ direction · upstream · gradient`."""
    tensors = saved.inputs
    targets, scores = _prepare(formula, tensors)
    _, valid, *summary = formula.value(targets, scores)
    direction = tf.cast(direction, scores.dtype)
    found = _operand_gradients(formula, saved, valid, direction)
    if "scores" in saved.wanted:
        product = formula.curvature_product(targets, scores, direction)
        product = tf.math.multiply_no_nan(product, _scale(formula, tensors["upstream"], valid))
        found["scores"] = tf.cast(product, tensors["scores"].dtype)
    one = _scale(formula, tf.ones_like(tensors["upstream"]), valid)
    slope = tf.math.multiply_no_nan(formula.gradient(targets, scores, summary, one), direction)
    found["upstream"] = tf.squeeze(row_sum(slope), -1) if formula.per_row else slope
    return found
