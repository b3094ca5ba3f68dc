"""Kernels with one loss for each row of scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tflogreg.families import Family, Terms, clipped, focal, hinge, namespace, softmax
from tflogreg.families import labels as label_rules
from tflogreg.kernels import shapes
from tflogreg.kernels.base import Kernel, Operands, Rule, widened
from tflogreg.kernels.binary import NOT_PROBABILITIES, may_be_probabilities


def index_message(num_classes: int | None) -> str:
    """What valid class indices are."""
    return (
        f"Sparse labels must be whole numbers in the range [0, {num_classes or 'classes'}). To "
        "skip a label, name it as `ignore_class`, or give it weight 0 in a loss class."
    )


def _smoothed(labels: tf.Tensor, smoothing: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    labels = tf.cast(labels, dtype)
    if smoothing is None:
        return labels
    return labels * (1.0 - smoothing) + smoothing / tf.cast(namespace(labels).width(labels), dtype)


@dataclass(frozen=True)
class _OfClasses(Kernel):
    epsilon: float | None = None
    """If given, the scores are probabilities, which are kept this far from 0 and 1."""

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        xp = namespace(scores)
        if self.epsilon is not None:
            yield Rule(lambda: xp.row_all(may_be_probabilities(scores)), NOT_PROBABILITIES, True)
        if self.sparse:
            message = index_message(scores.shape[xp.axis])
            yield Rule(lambda: label_rules.class_indices(labels, xp.width(scores))[1], message)
        else:
            yield Rule(
                lambda: tf.math.is_finite(xp.squeeze(xp.row_sum(widened(labels)))),
                "Labels must be finite. To skip a row, give it weight 0 in a loss class.",
                gives_nan=True,
            )


@dataclass(frozen=True)
class DenseSoftmax(_OfClasses):
    """The softmax loss of labels with one column a class, with an optional `smoothing`."""

    narrow: ClassVar[int] = 16

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        if self.epsilon is not None:
            return DenseFocal(self.epsilon, gamma=0.0).terms(scores, operands, order)
        labels = _smoothed(operands.labels, operands.smoothing, scores.dtype)
        return softmax.dense_terms(labels, scores, order)

    def operand_terms(self, scores: tf.Tensor, operands: Operands) -> Terms:
        if self.epsilon is not None:
            return self.terms(scores, operands, 1)
        labels = _smoothed(operands.labels, operands.smoothing, scores.dtype)
        return softmax.linear_terms(labels, scores)


@dataclass(frozen=True)
class SparseSoftmax(_OfClasses):
    """The softmax loss of class indices, with an optional `smoothing` and `z_loss`."""

    z_loss: float = 0.0

    sparse: ClassVar[bool] = True
    narrow: ClassVar[int] = 40

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        xp = namespace(scores)
        indices = label_rules.class_indices(operands.labels, xp.width(scores))[0]

        def of_logits(logits: tf.Tensor) -> Terms:
            if operands.smoothing is None:
                return softmax.index_terms(indices, logits, order)
            one_hot = xp.marks(indices, xp.width(logits))
            labels = _smoothed(one_hot, operands.smoothing, logits.dtype)
            return softmax.dense_terms(labels, logits, order)

        if self.epsilon is not None:
            return clipped.of_log(of_logits, scores, self.epsilon)
        if not self.z_loss:
            return of_logits(scores)
        both = zip(of_logits(scores), softmax.z_loss_terms(scores, order), strict=True)
        return Terms(*(None if extra is None else x + self.z_loss * extra for x, extra in both))


@dataclass(frozen=True)
class DenseFocal(_OfClasses):
    """The focal loss of labels with one column a class, which `pos_weight` multiplies."""

    gamma: float = 2.0

    narrow: ClassVar[int] = 16

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        labels = _smoothed(operands.labels, operands.smoothing, scores.dtype)
        if operands.pos_weight is not None:
            labels *= operands.pos_weight

        def of_log(log_p: tf.Tensor) -> Terms:
            return focal.log_probability_terms(labels, log_p, self.gamma)

        if (epsilon := self.epsilon) is not None:
            return clipped.of_normalized(lambda p: clipped.of_log(of_log, p, epsilon), scores)
        log_p = softmax.log_softmax(scores)
        value, by_log_p, _ = of_log(log_p)
        return Terms(value, softmax.log_softmax_gradient(log_p, by_log_p))


@dataclass(frozen=True)
class SparseFocal(_OfClasses):
    """The focal loss of class indices."""

    gamma: float = 2.0

    sparse: ClassVar[bool] = True
    narrow: ClassVar[int] = 40

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        xp = namespace(scores)
        indices = label_rules.class_indices(operands.labels, xp.width(scores))[0]
        if self.epsilon is not None:
            one_hot = Operands(xp.marks(indices, xp.width(scores)))
            return DenseFocal(self.epsilon, self.gamma).terms(scores, one_hot, order)
        cross_entropy, gradient, _ = softmax.index_terms(indices, scores, 1)
        value, slope = focal.of_cross_entropy(cross_entropy, self.gamma)
        return Terms(value, gradient * xp.as_column(slope))


@dataclass(frozen=True)
class DenseHinge(_OfClasses):
    """Keras's hinge against the best other class, for labels with one column a class."""

    narrow: ClassVar[int] = 16

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        return hinge.categorical_hinge_terms(tf.cast(operands.labels, scores.dtype), scores, order)


@dataclass(frozen=True)
class FamilyKernel(Kernel):
    """Any family's loss, for labels of one of `families.labels.KINDS`, with the scores' rank."""

    family: Family
    kind: str

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        # A user's family may rely on the number of scores, which a shared trace leaves open.
        scores = tf.ensure_shape(scores, [None, self.family.num_scores])
        return self.family.terms(self._decoded(scores, operands.labels)[0], scores, order)

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        expected = label_rules.describe(self.family, self.kind)
        message = f"With `labels={self.kind!r}` the labels must be {expected}."
        yield Rule(lambda: self._decoded(widened(scores), labels)[1], message)

    def matched(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return shapes.same_rows(labels, scores)

    def _decoded(self, scores: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        labels = tf.ensure_shape(labels, [None, label_rules.width(self.family, self.kind)])
        return label_rules.decode(self.family, self.kind, labels, scores.dtype)
