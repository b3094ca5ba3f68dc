"""The forward and backward passes of a formula over a matrix of scores, and their derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tflogreg import checks
from tflogreg.families.primitives import row_sum
from tflogreg.kernels import routes
from tflogreg.kernels.formulas import Formula
from tflogreg.kernels.gradients import Tensors, pull_back, with_gradient


def compute_dtype(dtype: tf.DType) -> tf.DType:
    """Half precision is computed in float32."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def losses(formula: Formula, by_row: Tensors, shared: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
    """The differentiable losses, NaN where the labels are invalid, and where they are valid."""

    def split(tensors: Tensors) -> tuple[Tensors, Tensors]:
        sliced = {name: x for name, x in tensors.items() if name not in shared}
        return sliced, {name: tensors[name] for name in shared}

    def gradients(upstream: tf.Tensor, saved: Sequence[tf.Tensor], wanted: list[str]) -> Tensors:
        given = {**by_row, **shared, "upstream": upstream}
        found = {}
        if "scores" in wanted:
            [found["scores"]] = with_gradient(
                given,
                lambda tensors: [backward(formula, *split(tensors), saved)],
                lambda direction, _, names: _second_order(formula, given, direction, names),
            )
        if others := tuple(name for name in wanted if name != "scores"):
            results = routes.run_plain(_OperandGradients(formula, others), *split(given))
            found.update(zip(others, results, strict=True))
        return found

    values, valid, *_ = with_gradient(
        {**by_row, **shared}, lambda tensors: forward(formula, *split(tensors)), gradients
    )
    return values, valid


def forward(formula: Formula, by_row: Tensors, shared: Tensors) -> Sequence[tf.Tensor]:
    """The losses, then what `backward` takes as `saved`, starting with which labels are valid."""
    return routes.run(_Forward(formula), by_row, shared)


def backward(
    formula: Formula, by_row: Tensors, shared: Tensors, saved: Sequence[tf.Tensor]
) -> tf.Tensor:
    """The gradient for the scores, given `by_row["upstream"]`, the one for the losses."""
    named = {f"saved{i}": x for i, x in enumerate(saved)}
    return routes.run(_Backward(formula), {**by_row, **named}, shared)[0]


def _prepare(formula: Formula, tensors: Tensors) -> tuple[Any, tf.Tensor, tf.Tensor]:
    scores = tf.cast(tensors["scores"], compute_dtype(tensors["scores"].dtype))
    targets, valid = formula.targets(tensors, scores)
    return targets, scores, valid


def _scale(formula: Formula, upstream: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """The factor on the gradient: NaN for an invalid label, unless its loss doesn't count."""
    scale = tf.math.multiply_no_nan(checks.nan_unless(valid, tf.ones((), upstream.dtype)), upstream)
    return tf.expand_dims(scale, -1) if formula.per_row else scale


@dataclass(frozen=True)
class _Forward:
    formula: Formula

    @property
    def needs_temporaries(self) -> bool:
        return self.formula.per_row

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        targets, scores, valid = _prepare(self.formula, tensors)
        values, summary = self.formula.value(targets, scores)
        return checks.nan_unless(valid, values), valid, *summary


@dataclass(frozen=True)
class _Backward:
    formula: Formula

    needs_temporaries = False

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        targets, scores, _ = _prepare(self.formula, tensors)
        valid, *summary = (x for name, x in tensors.items() if name.startswith("saved"))
        scale = _scale(self.formula, tensors["upstream"], valid)
        gradient = self.formula.gradient(targets, scores, summary, scale)
        return [tf.cast(gradient, tensors["scores"].dtype)]


@dataclass(frozen=True)
class _OperandGradients:
    """The gradients for labels and parameters. The loss is linear in each, so autodiff is exact."""

    formula: Formula
    names: tuple[str, ...]

    needs_temporaries = True

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        def values(watched: Tensors) -> tf.Tensor:
            return _Forward(self.formula)(watched)[0]

        return list(pull_back(values, tensors, self.names, tensors["upstream"]).values())


def _second_order(
    formula: Formula, tensors: Tensors, direction: tf.Tensor, names: list[str]
) -> Tensors:
    """The gradients of `Σ direction · upstream · gradient`."""
    targets, scores, valid = _prepare(formula, tensors)
    direction = tf.cast(direction, scores.dtype)
    scale = _scale(formula, tensors["upstream"], valid)

    def gradient(watched: Tensors, scale: tf.Tensor = scale) -> tf.Tensor:
        targets = _prepare(formula, watched)[0]
        return formula.gradient(targets, scores, formula.value(targets, scores)[1], scale)

    found = {}
    if "scores" in names:
        product = formula.curvature_product(targets, scores, direction)
        found["scores"] = tf.cast(tf.math.multiply_no_nan(product, scale), tensors["scores"].dtype)
    if "upstream" in names:
        slope = gradient(tensors, _scale(formula, tf.ones_like(tensors["upstream"]), valid))
        slope = tf.math.multiply_no_nan(slope, direction)
        found["upstream"] = tf.squeeze(row_sum(slope), -1) if formula.per_row else slope
    if others := [name for name in names if name not in found]:
        found.update(pull_back(gradient, tensors, others, direction))
    return found
