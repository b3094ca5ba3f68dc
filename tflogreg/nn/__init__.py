"""Drop-in versions of the cross-entropies and activations of `tf.nn`, and their relatives.

Every other name is `tf.nn`'s own.
"""

# ruff: noqa: E402

from typing import Any

from tflogreg.kernels import backend

backend.require_tensorflow("`tflogreg.nn`, which mirrors `tf.nn`,")

import tensorflow as tf

from tflogreg import mirroring
from tflogreg.nn.activations import log_softmax, sigmoid, softmax
from tflogreg.nn.fused import linear_softmax_cross_entropy
from tflogreg.nn.information import cross_entropy, entropy, kl_divergence
from tflogreg.nn.with_logits import (
    logistic_loss,
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)

__all__ = [
    "cross_entropy",
    "entropy",
    "kl_divergence",
    "linear_softmax_cross_entropy",
    "log_softmax",
    "logistic_loss",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "sparse_softmax_cross_entropy_with_logits",
    "weighted_cross_entropy_with_logits",
]
__all__ += mirroring.passed_names(tf.nn, __all__)


def __getattr__(name: str) -> Any:
    return mirroring.passed_through(tf.nn, __name__, name)


def __dir__() -> list[str]:
    return __all__
