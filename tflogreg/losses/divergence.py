"""The Keras loss of the Kullback-Leibler divergence."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

from tflogreg.families import Terms, arguments, clipped, divergence, namespace
from tflogreg.families.arrays import Array
from tflogreg.kernels import conversion, shapes
from tflogreg.kernels.base import Kernel, Operands, Rule
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import probabilities
from tflogreg.losses.base import Call, Loss


@dataclass(frozen=True)
class LogitDivergence(Kernel):
    """The KL divergence between the softmaxes of two rows of logits, over any `temperature`."""

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        teacher = namespace(scores).astype(operands.labels, scores.dtype)
        return divergence.logit_terms(teacher, scores, order, operands.temperature)


@dataclass(frozen=True)
class ProbabilityDivergence(Kernel):
    """The KL divergence of two rows of probabilities, or their cross-entropy."""

    names: tuple[str, str]
    """What errors call the labels and the scores."""
    advice: str
    """What errors say to do with logits."""
    is_cross_entropy: bool = False
    epsilon: float = 0.0
    """Smaller probabilities are raised to this."""

    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        p, _ = clipped.clip(
            namespace(scores).astype(operands.labels, scores.dtype), self.epsilon, 1.0
        )
        q, is_free = clipped.clip(scores, self.epsilon, 1.0)
        if self.is_cross_entropy:
            value, gradient, _ = divergence.cross_entropy_terms(p, q)
        else:
            value, gradient, _ = divergence.probability_terms(p, q)
        return Terms(value, namespace(scores).multiply_no_nan(gradient, is_free))

    def rules(self, scores: Array, labels: Array) -> Iterator[Rule]:
        for name, x, about_scores in zip(self.names, (labels, scores), (False, True), strict=True):
            message = f"`{name}` must hold probabilities, from 0 to 1. {self.advice}"
            yield Rule(functools.partial(_holds_probabilities, x), message, about_scores)


def _holds_probabilities(rows: Array) -> Array:
    return namespace(rows).row_all(probabilities.may_be_probabilities(rows))


@keras.saving.register_keras_serializable("tflogreg")
class KLDivergence(Loss):
    """`keras.losses.KLDivergence`: `Σ p log(p / q)`, for the labels `p` and the predictions `q`.

    With `from_logits`, both arguments are logits, and `p` and `q` are their softmaxes.
    `temperature` divides both logits. The result isn't multiplied by its square.

    >>> loss = KLDivergence(from_logits=True, temperature=2.0)
    >>> round(float(loss([[0.0, 0.0]], [[2.0, 0.0]])), 4)
    0.1201
    """

    _options = ("from_logits", "temperature")

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "kl_divergence",
        dtype: Any = None,
        from_logits: bool = False,
        temperature: Any = 1.0,
    ) -> None:
        super().__init__(name, reduction, dtype)
        self.from_logits = from_logits
        self.temperature = temperature
        if self._has_temperature() and not from_logits:
            raise ValueError(
                "`temperature` divides logits, so it needs `from_logits=True` and logits for both "
                f"arguments. Received: temperature={temperature!r}"
            )
        if not hasattr(temperature, "shape"):
            arguments.positive("temperature", temperature)

    def _has_temperature(self) -> bool:
        return conversion.is_tensor(self.temperature) or self.temperature != 1

    def _losses(self, call: Call) -> Losses:
        given = call.y_true, call.y_pred
        logits: Any = given
        if not self.from_logits:
            logits = [probabilities.logits_behind(x, softmax_axis=-1) for x in given]
        are_logits = all(x is not None for x in logits)
        labels, scores = logits if are_logits else given
        scores = call.widened(scores)
        # A vector of labels is one row for all, unless the predictions are known to be a column.
        if shapes.rank(labels) != 1 or scores.shape[-1] is not None:
            labels, scores = shapes.same_rank(labels, scores)
        labels = shapes.repeat_single_row(labels, scores)
        if are_logits:
            temperature = self.temperature if self._has_temperature() else None
            return evaluate(LogitDivergence(), labels, scores, temperature=temperature)
        advice = "For logits, pass `from_logits=True`."
        kernel = ProbabilityDivergence(("y_true", "y_pred"), advice, epsilon=keras.config.epsilon())
        return evaluate(kernel, labels, scores)


@keras.saving.register_keras_serializable("tflogreg")
@conversion.entry_point
def kl_divergence(
    y_true: Any, y_pred: Any, from_logits: bool = False, temperature: Any = 1.0
) -> Array:
    """The loss of each sample under `KLDivergence`."""
    return KLDivergence(from_logits=from_logits, temperature=temperature).call(y_true, y_pred)
