"""The objective of a design, a family and a penalty, as a function of the parameters."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tflogreg.families import Family, MarginLoss, MulticlassHinge, Softmax
from tflogreg.solvers.blocks import Block
from tflogreg.solvers.design import Design
from tflogreg.solvers.solution import Penalty

_PROBES = 4
_TRACING = threading.Lock()


def _loss(family: Family, labels: tf.Tensor, scores: tf.Tensor) -> list[tf.Tensor]:
    return [family.value(labels, scores), family.gradient(labels, scores)]


def _curvature(family: Family, labels: tf.Tensor, scores: tf.Tensor) -> list[tf.Tensor]:
    return [family.curvature(labels, scores)]


def _curvature_diagonal(family: Family, labels: tf.Tensor, scores: tf.Tensor) -> list[tf.Tensor]:
    # Hutchinson's estimate, which needs no matrix for each row.
    total = 0.0
    for probe in range(_PROBES):
        signs = tf.sign(tf.random.stateless_uniform(tf.shape(scores), (probe, 0), -1.0, 1.0))
        signs = tf.cast(signs, scores.dtype)
        total += signs * family.curvature_product(labels, scores, signs)
    return [tf.maximum(total / _PROBES, 0.0)]


@lru_cache(maxsize=256)
def _traced(formula: Callable, family: Family, label_rank: int, dtype: np.dtype) -> Callable:
    """`formula` as a graph for any number of rows, so that no later fit traces it again."""
    scores = tf.TensorSpec([None, family.num_scores], dtype)
    labels = tf.TensorSpec([None], tf.int32)
    if label_rank == 2:
        labels = tf.TensorSpec([None, family.num_classes], dtype)
    function = tf.function(lambda y, z: formula(family, y, z), autograph=False)
    return function.get_concrete_function(labels, scores)


class Point(NamedTuple):
    """Parameters, the objective there, and the gradient of all of it but the L1 term."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray


class Objective:
    """The weighted mean loss plus the penalty, in the design's units.

    Parameters have the shape `(groups, size)`. Each group is a problem of its own, which gets its
    own steps: a separable family has one for each score, and any other family has one in all.
    """

    def __init__(self, design: Design, family: Family, penalty: Penalty) -> None:
        self.design, self.family, self.penalty = design, family, penalty
        self.num_scores = family.num_scores
        groups = self.num_scores if family.separable else 1
        self.shape = groups, self.num_scores // groups * design.width
        self.has_l1 = bool(penalty.l1 or penalty.bias_l1)
        self.has_margin = isinstance(getattr(family, "loss", None), MarginLoss)
        self.shifts_freely = isinstance(family, MulticlassHinge) or (
            isinstance(family, Softmax) and family.reference_class is None
        )

        def factors(kernel: float, bias: float, power: int) -> np.ndarray:
            with np.errstate(over="ignore"):
                by_feature = kernel * np.minimum(np.abs(design.scale) ** -power, 1e200)
            return np.tile(
                np.append(by_feature, [bias] * design.intercept), self.num_scores // groups
            )

        self.l1 = factors(penalty.l1, penalty.bias_l1, 1)
        self.l2 = factors(penalty.l2, penalty.bias_l2, 2)

    def by_score(self, theta: np.ndarray) -> np.ndarray:
        """Parameters with a row for each score."""
        return theta.reshape(self.num_scores, self.design.width)

    def at(self, theta: np.ndarray) -> Point:
        """Takes one pass over the rows."""

        def sums(block: Block) -> tuple[float, np.ndarray]:
            values, gradients = self.losses(block, theta)
            weights = block.weights / self.design.total_weight
            with np.errstate(all="ignore"):  # A trial step may overflow.
                return np.sum(weights * values), block.sums(weights[:, None] * gradients)

        theta = theta.reshape(self.shape)
        with np.errstate(all="ignore"):
            loss, gradient = self.design.total(sums, self.num_scores)
            gradient = gradient.reshape(self.shape) + 2.0 * self.l2 * theta
            return Point(theta, float(loss) + self._penalty(theta), gradient)

    def losses(self, block: Block, theta: np.ndarray) -> list[np.ndarray]:
        """Each row's loss, and its gradient by the scores, without the row's weight."""
        return self._apply(_loss, block, theta)

    def curvatures(self, block: Block, theta: np.ndarray, diagonal: bool) -> np.ndarray:
        """Each row's share of the Hessian by the scores, or an estimate of its diagonal."""
        estimate = diagonal and not self.family.separable
        (curvature,) = self._apply(_curvature_diagonal if estimate else _curvature, block, theta)
        return (curvature.T * (block.weights / self.design.total_weight)).T

    def _apply(self, formula: Callable, block: Block, theta: np.ndarray) -> list[np.ndarray]:
        dtype, labels = self.design.product_dtype, block.labels
        with _TRACING:
            function = _traced(formula, self.family, labels.ndim, dtype)
        labels = labels.astype(dtype if labels.ndim == 2 else np.int32, copy=False)
        scores = block.scores(self.by_score(theta)).astype(dtype, copy=False)
        return [np.asarray(x) for x in function(tf.constant(labels), tf.constant(scores))]

    def steepest(self, point: Point) -> np.ndarray:
        """The smallest subgradient, which is 0 exactly at an optimum."""
        if not self.has_l1:
            return point.gradient
        return smallest_subgradient(point.theta, point.gradient, self.l1)

    def extrapolated(self, before: np.ndarray, last: np.ndarray, share: float) -> np.ndarray:
        """`last`, plus a share of the move that led to it. Under L1 a weight stops at zero."""
        ahead = last + share * (last - before)
        return np.where((ahead * last > 0) | (self.l1 == 0), ahead, 0.0)

    def centered(self, theta: np.ndarray) -> np.ndarray:
        """`theta` with the least penalty that a common shift of the class scores allows.

        Without L1, the scores then sum to zero.
        """
        if not self.shifts_freely:
            return theta
        by_score, k = self.by_score(theta), self.num_scores
        shift = by_score.mean(0)
        if self.has_l1:
            # Between two of a feature's weights its penalty is a parabola. The best shift is the
            # median of the weights and of those parabolas' lowest points (Li and Osher).
            l1, l2 = self.l1[: self.design.width], self.l2[: self.design.width]
            with np.errstate(all="ignore"):
                lowest = shift + np.nan_to_num(
                    np.arange(k, -k - 1, -2)[:, None] * l1 / (2 * k * l2)
                )
            shift = np.partition(np.vstack([by_score, lowest]), k, axis=0)[k]
        return (by_score - shift).reshape(self.shape)

    def recentered(self, point: Point) -> Point:
        """The point at `centered` parameters, which takes no pass: the loss is the same."""
        theta = self.centered(point.theta)
        value = point.value + self._penalty(theta) - self._penalty(point.theta)
        return Point(theta, value, point.gradient + 2.0 * self.l2 * (theta - point.theta))

    def _penalty(self, theta: np.ndarray) -> float:
        ridge = np.sum(self.l2 * theta * theta)
        return float(ridge + np.sum(self.l1 * np.abs(theta)) if self.has_l1 else ridge)


def smallest_subgradient(theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """That of a smooth function with this gradient, plus `Σ l1·|theta|`."""
    return gradient + np.where(theta, l1 * np.sign(theta), -np.clip(gradient, -l1, l1))
