"""Drop-in versions of the classification losses of `keras.losses` and `tf.compat.v1.losses`.

Every other name is `keras.losses`'s own.
"""

from typing import Any

import keras

from tflogreg import mirroring
from tflogreg.kernels import backend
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

_VERSION_1 = [
    "hinge_loss",
    "log_loss",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_softmax_cross_entropy",
]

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
    "kl_divergence",
    "sparse_categorical_crossentropy",
    "sparse_categorical_focal_crossentropy",
    "squared_hinge",
]
if backend.NAME == "tensorflow":
    from tflogreg.losses.v1 import (  # noqa: F401
        hinge_loss,
        log_loss,
        sigmoid_cross_entropy,
        softmax_cross_entropy,
        sparse_softmax_cross_entropy,
    )

    __all__ += _VERSION_1
__all__ += mirroring.passed_names(keras.losses, __all__)


def get(identifier: Any) -> Any:
    """`keras.losses.get`, which for a name or a config gives our loss where we have one.

    >>> get("bce") is binary_crossentropy, get("mse") is keras.losses.mean_squared_error
    (True, True)
    """
    return mirroring.get(keras.losses, globals(), identifier)


def __getattr__(name: str) -> Any:
    if name in _VERSION_1:
        backend.require_tensorflow(f"`losses.{name}`, which mirrors TensorFlow 1,")
    return mirroring.passed_through(keras.losses, __name__, name)


def __dir__() -> list[str]:
    return __all__
