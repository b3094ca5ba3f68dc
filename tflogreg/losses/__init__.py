"""Drop-in versions of the classification losses of `keras.losses` and `tf.compat.v1.losses`.

Every other name is `keras.losses`'s own.
"""

from typing import Any

import keras

from tflogreg.kernels.reduction import Reduction
from tflogreg.losses.binary import (
    BinaryCrossentropy,
    BinaryFocalCrossentropy,
    binary_crossentropy,
    binary_focal_crossentropy,
)
from tflogreg.losses.categorical import (
    CategoricalCrossentropy,
    SparseCategoricalCrossentropy,
    categorical_crossentropy,
    sparse_categorical_crossentropy,
)
from tflogreg.losses.categorical_focal import (
    CategoricalFocalCrossentropy,
    SparseCategoricalFocalCrossentropy,
    categorical_focal_crossentropy,
    sparse_categorical_focal_crossentropy,
)
from tflogreg.losses.divergence import KLDivergence, kl_divergence
from tflogreg.losses.family import FamilyLoss
from tflogreg.losses.margins import (
    CategoricalHinge,
    Hinge,
    SquaredHinge,
    categorical_hinge,
    hinge,
    squared_hinge,
)
from tflogreg.losses.v1 import (
    hinge_loss,
    log_loss,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    sparse_softmax_cross_entropy,
)
from tflogreg.nn import mirroring

__all__ = [
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalHinge",
    "FamilyLoss",
    "Hinge",
    "KLDivergence",
    "Reduction",
    "SparseCategoricalCrossentropy",
    "SparseCategoricalFocalCrossentropy",
    "SquaredHinge",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "get",
    "hinge",
    "hinge_loss",
    "kl_divergence",
    "log_loss",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_categorical_crossentropy",
    "sparse_categorical_focal_crossentropy",
    "sparse_softmax_cross_entropy",
    "squared_hinge",
]
__all__ += mirroring.passed_names(keras.losses, __all__)


def get(identifier: Any) -> Any:
    """`keras.losses.get`, which for a name or a config gives our loss where we have one.

    >>> get("bce") is binary_crossentropy, get("mse") is keras.losses.mean_squared_error
    (True, True)
    """
    return mirroring.get(keras.losses, globals(), identifier)


def __getattr__(name: str) -> Any:
    return mirroring.passed_through(keras.losses, __name__, name)


def __dir__() -> list[str]:
    return __all__
