"""Factories that return compiled linear classifiers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tflogreg.families import Family, Link, arguments, checked
from tflogreg.families.options import logistic_family, ordinal_family, svm_family
from tflogreg.layers import tensors
from tflogreg.layers.head import LinearHead
from tflogreg.layers.ordinal import OrdinalHead
from tflogreg.layers.standardize import Standardize
from tflogreg.losses.family import FamilyLoss
from tflogreg.metrics import Accuracy
from tflogreg.models.float64 import functional

type Shape = int | Sequence[int | None]


def logistic_regression(
    input_shape: Shape,
    num_classes: int,
    *,
    normalize: str | None = None,
    adapt_on: Any = None,
    l1: float = 0.0,
    l2: float = 0.0,
    optimizer: Any = "adam",
    dtype: Any = None,
    link: str = "logit",
    multiclass: str = "multinomial",
    multilabel: bool = False,
    reference_class: int | None = None,
    labels: str = "integer",
    penalize_bias: bool = False,
    backbone: keras.Layer | None = None,
) -> keras.Model:
    """A compiled logistic regression that outputs scores. Two classes give one score.

    It minimises the mean row loss + `l1`·Σ|W| + `l2`·ΣW².

    Args:
        input_shape: the shape of one row, without the batch axis.
        num_classes: the number of classes, or of labels if `multilabel`.
        normalize: `None`, `"rescale"` (divide by 255) or `"standardize"`. It happens inside the
            model, so a saved model takes raw inputs.
        adapt_on: the array or batched dataset whose statistics `"standardize"` uses.
        l1: the weight of the L1 penalty.
        l2: the weight of the L2 penalty.
        optimizer: a Keras optimizer or its name.
        dtype: a Keras dtype policy or its name; by default the global one.
        link: `"logit"`, `"probit"` or `"cloglog"`, wherever the scores are binary.
        multiclass: `"multinomial"` (softmax), `"ovr"` (one-vs-rest) or `"ovo"` (one-vs-one).
        multilabel: whether a row has `num_classes` independent labels.
        reference_class: the class whose softmax score is fixed at 0 and left out.
        labels: `"integer"`, `"one_hot"` or `"signed"` (-1 and +1).
        penalize_bias: whether the penalties cover the bias too.
        backbone: a Keras model or layer between the normalisation and the head. It is trained
            with the head unless its `trainable` is false.

    >>> model = logistic_regression((8, 8), 10, normalize="rescale", l2=1e-3)
    >>> model.output_shape
    (None, 10)
    """
    family = logistic_family(num_classes, link, multiclass, multilabel, reference_class)
    return linear_classifier(
        input_shape,
        family,
        normalize=normalize,
        adapt_on=adapt_on,
        l1=l1,
        l2=l2,
        optimizer=optimizer,
        dtype=dtype,
        labels=labels,
        penalize_bias=penalize_bias,
        backbone=backbone,
    )


def linear_svm(
    input_shape: Shape,
    num_classes: int,
    *,
    loss: str = "squared_hinge",
    multiclass: str = "ovr",
    **options: Any,
) -> keras.Model:
    """A compiled linear support vector machine that outputs margins. Two classes give one.

    Args:
        input_shape: the shape of one row, without the batch axis.
        num_classes: the number of classes.
        loss: `"hinge"` or `"squared_hinge"`.
        multiclass: `"ovr"` (one-vs-rest), `"ovo"` (one-vs-one) or `"joint"`, the multiclass hinge
            Σ_{j≠y} max(0, z_j - z_y + 1).
        **options: those of `linear_classifier`, such as `l2` and `normalize`.

    >>> linear_svm((5,), 4, loss="hinge", multiclass="ovo", l2=1e-3).output_shape
    (None, 6)
    """
    return linear_classifier(input_shape, svm_family(num_classes, loss, multiclass), **options)


def ordinal_regression(
    input_shape: Shape, num_classes: int, *, link: str | Link = "logit", **options: Any
) -> keras.Model:
    """A compiled model of ordered classes, with `P(y ≤ k) = F(thresholds[k] - x·w)`.

    It outputs each row's location `x·w`, followed by the thresholds, which always stay in order.

    Args:
        input_shape: the shape of one row, without the batch axis.
        num_classes: the number of classes, whose labels rise from 0.
        link: `"logit"`, `"probit"`, `"cloglog"` or a link of your own, which gives `F`.
        **options: those of `linear_classifier`, such as `l2`, `normalize` and `backbone`.

    >>> model = ordinal_regression(8, 4, link="probit")
    >>> model.layers[-1].kernel.shape, model.layers[-1].thresholds.round(2)
    (TensorShape([8, 1]), array([-0.67,  0.  ,  0.67], dtype=float32))
    """
    return linear_classifier(input_shape, ordinal_family(num_classes, link), **options)


def linear_classifier(
    input_shape: Shape,
    family: Family,
    *,
    normalize: str | None = None,
    adapt_on: Any = None,
    l1: float = 0.0,
    l2: float = 0.0,
    optimizer: Any = "adam",
    dtype: Any = None,
    labels: str = "integer",
    penalize_bias: bool = False,
    backbone: keras.Layer | None = None,
    regularizer: keras.regularizers.Regularizer | None = None,
) -> keras.Model:
    """The compiled linear model of any family. The options are `logistic_regression`'s.

    A `regularizer` for the kernel takes the place of `l1`, `l2` and `penalize_bias`.
    """
    l1, l2 = arguments.penalty("l1", l1), arguments.penalty("l2", l2)
    if regularizer is not None and (l1 or l2 or penalize_bias):
        raise ValueError(
            "Give either `regularizer`, or `l1`, `l2` and `penalize_bias`. "
            f"Received: a regularizer with {l1=}, {l2=}, {penalize_bias=}"
        )
    regularizer = keras.regularizers.L1L2(l1, l2) if l1 or l2 else regularizer
    if keras.dtype_policies.get(dtype).compute_dtype == "float64" and not tensors.has_float64():
        tensors.warn_of_float32(stacklevel=2)
        dtype = "float32"
    kind: Any = OrdinalHead if checked(family).has_thresholds else LinearHead
    head = kind(
        family,
        labels,
        kernel_regularizer=regularizer,
        bias_regularizer=regularizer if penalize_bias else None,
        dtype=dtype,
    )
    # Under mixed precision, raw inputs stay in full precision until they are normalised.
    full = head.variable_dtype
    reads_inputs = normalize is None and getattr(backbone, "inputs", None)
    inputs = keras.Input(
        _row_shape(input_shape), dtype=reads_inputs[0].dtype if reads_inputs else full
    )
    features = _normalized(inputs, normalize, adapt_on)
    if backbone is not None:
        features = _embedded(features, backbone)
    if None in features.shape[1:]:
        raise ValueError(
            "The head needs a fixed number of features: give every size in `input_shape`, or a "
            f"`backbone` that pools. Received: features of shape {features.shape}"
        )
    if len(features.shape) != 2:
        features = keras.layers.Flatten(dtype=full)(features)
    model = functional(inputs, head(features))
    compile_for_head(model, head, optimizer)
    return model


def compile_for_head(model: keras.Model, head: LinearHead, optimizer: Any) -> None:
    """Compiles a model with its head's loss and accuracy."""
    dtype = "float64" if head.compute_dtype == "float64" else "float32"
    model.compile(
        optimizer,
        loss=FamilyLoss(head.family, head.labels, dtype=dtype),
        metrics=[Accuracy(head.family, head.labels)],
    )


def _row_shape(input_shape: Shape) -> tuple[int | None, ...]:
    sizes: Any = input_shape if np.iterable(input_shape) else [input_shape]
    return tuple(n if n is None else arguments.whole_number("input_shape", n, 1) for n in sizes)


def _normalized(inputs: keras.KerasTensor, normalize: str | None, adapt_on: Any) -> Any:
    arguments.choice("normalize", normalize, (None, "rescale", "standardize"))
    if (normalize == "standardize") != (adapt_on is not None):
        raise ValueError(
            'normalize="standardize" takes its statistics from `adapt_on`, usually the training '
            f"inputs: give both or neither. Received: {normalize=} "
            f"{'without' if adapt_on is None else 'with'} `adapt_on`"
        )
    if normalize is None:
        return inputs
    if normalize == "rescale":
        return keras.layers.Rescaling(1 / 255, dtype=inputs.dtype)(inputs)
    layer = Standardize(dtype=inputs.dtype)
    standardized = layer(inputs)
    layer.adapt(adapt_on)
    return standardized


def _embedded(inputs: keras.KerasTensor, backbone: Any) -> keras.KerasTensor:
    if not isinstance(backbone, keras.Layer):
        raise TypeError(f"`backbone` must be a Keras model or layer. Received: {backbone=}")
    outputs = keras.tree.flatten(backbone(inputs))
    if len(outputs) != 1:
        raise ValueError(f"`backbone` must have one output. Received: {len(outputs)} outputs")
    return outputs[0]
