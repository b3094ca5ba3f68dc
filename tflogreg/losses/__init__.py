"""Drop-in versions of the losses of `keras.losses` and `tf.compat.v1.losses`."""

from tflogreg.losses.binary import BinaryCrossentropy, Hinge, SquaredHinge, binary_crossentropy
from tflogreg.losses.categorical import (
    CategoricalCrossentropy,
    SparseCategoricalCrossentropy,
    categorical_crossentropy,
    sparse_categorical_crossentropy,
)
from tflogreg.losses.family import FamilyLoss
from tflogreg.losses.v1 import (
    Reduction,
    hinge_loss,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    sparse_softmax_cross_entropy,
)

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "FamilyLoss",
    "Hinge",
    "Reduction",
    "SparseCategoricalCrossentropy",
    "SquaredHinge",
    "binary_crossentropy",
    "categorical_crossentropy",
    "hinge_loss",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_categorical_crossentropy",
    "sparse_softmax_cross_entropy",
]
