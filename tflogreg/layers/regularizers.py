"""A penalty that differs from one feature to the next."""

from typing import Any

import keras
import numpy as np

from tflogreg.families import arguments
from tflogreg.families.arrays import Array


@keras.saving.register_keras_serializable("tflogreg")
class ScaledL1L2(keras.regularizers.Regularizer):
    """`l1·Σ weights·|scales·W| + l2·Σ weights·(scales·W)²`, for the kernel of a `Dense` layer.

    `weights` and `scales` have a number for each feature, which is a row of the kernel, or are
    `None` for all ones. `tflogreg.solve` understands it.

    >>> float(ScaledL1L2(l2=1.0, scales=[3, 0])(keras.ops.ones((2, 1))))
    9.0
    """

    def __init__(
        self, l1: float = 0.0, l2: float = 0.0, weights: Any = None, scales: Any = None
    ) -> None:
        self.l1, self.l2 = arguments.penalty("l1", l1), arguments.penalty("l2", l2)
        self.weights, self.scales = _checked("weights", weights), _checked("scales", scales)

    def __call__(self, kernel: Array) -> Array:
        kernel = keras.ops.convert_to_tensor(kernel)
        weights, scales = (
            1.0 if part is None else keras.ops.convert_to_tensor(np.c_[part], kernel.dtype)
            for part in (self.weights, self.scales)
        )
        scaled = kernel * scales
        # The operators keep float64, which some of Keras's functions round to float32.
        return keras.ops.sum(weights * (self.l1 * abs(scaled) + self.l2 * scaled * scaled))

    def get_config(self) -> dict[str, Any]:
        return {"l1": self.l1, "l2": self.l2, "weights": self.weights, "scales": self.scales}


def _checked(name: str, values: Any) -> list[float] | None:
    return None if values is None else [arguments.penalty(name, value) for value in values]
