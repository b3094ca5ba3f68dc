"""The Keras loss of the Kullback-Leibler divergence."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg.kernels import shapes
from tflogreg.kernels.divergence import LogitDivergence, ProbabilityDivergence
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.reduction import Losses
from tflogreg.losses import options, probabilities
from tflogreg.losses.base import Call, Loss
from tflogreg.nn import conversion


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
        if (
            not hasattr(temperature, "shape")
            and options.finite_number("temperature", temperature) <= 0
        ):
            raise ValueError(
                f"`temperature` must be above 0. Received: temperature={temperature!r}"
            )

    def _has_temperature(self) -> bool:
        return (
            tf.is_tensor(self.temperature)
            or hasattr(self.temperature, "assign")
            or self.temperature != 1
        )

    def _losses(self, call: Call) -> Losses:
        given = call.y_true, call.y_pred
        logits: Any = given
        if not self.from_logits:
            logits = [probabilities.logits_behind(x, softmax_axis=-1) for x in given]
        are_logits = all(x is not None for x in logits)
        labels, scores = logits if are_logits else given
        labels, scores = shapes.same_rank(labels, call.widened(scores))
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
) -> tf.Tensor:
    """The loss of each sample under `KLDivergence`."""
    return KLDivergence(from_logits=from_logits, temperature=temperature).call(y_true, y_pred)
