"""A Keras classifier that trains and evaluates through the fused head."""

from typing import Any

import keras

from tflogreg.families import arguments
from tflogreg.kernels import backend, conversion, internals
from tflogreg.models.fused import accuracy, head


@keras.saving.register_keras_serializable("tflogreg")
class FusedSoftmaxClassifier(keras.Model):
    """`backbone` and a `Dense(num_classes)`, for class counts whose logits don't fit in memory.

    `fit` and `evaluate` take class indices and work as `nn.linear_softmax_cross_entropy` does, so
    they never hold all the logits. Calling the model, or `predict`, gives ordinary scores. The
    loss is built in: compile the model with an optimizer and, if you like, `metrics=["accuracy"]`.

    Args:
        backbone: The layer or model that turns the inputs into features.
        num_classes: The number of classes.
        tie_to: An `Embedding` in the backbone, with `num_classes` rows. Its transposed matrix is
            then the head's kernel.
        use_bias: Whether the head has a bias. Those of GPT-2 and Gemma have none.
        ignore_class: A label whose rows are left out of the loss and the accuracy.
        label_smoothing: The share of each label that is spread evenly over the classes.
        z_loss: This factor times the squared log-sum-exp of a row's logits is added to its loss.
        logit_softcap: If given, each score `z` becomes `cap * tanh(z / cap)`, as in Gemma 2.

    >>> embedding = keras.layers.Embedding(50, 8)
    >>> model = FusedSoftmaxClassifier(embedding, num_classes=50, tie_to=embedding)
    >>> model.compile("adam", metrics=["accuracy"])
    >>> tokens = keras.ops.reshape(keras.ops.arange(50), (10, 5))
    >>> history = model.fit(tokens[:, :-1], tokens[:, 1:], verbose=0)
    >>> model.predict(tokens, verbose=0).shape
    (10, 5, 50)
    """

    def __init__(
        self,
        backbone: keras.Layer,
        num_classes: int,
        *,
        tie_to: keras.layers.Embedding | None = None,
        use_bias: bool = True,
        ignore_class: int | None = None,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        logit_softcap: float | None = None,
        **kwargs: Any,
    ) -> None:
        backend.require_tensorflow("`FusedSoftmaxClassifier`")
        from tflogreg.models.fused.signature import Signature
        from tflogreg.nn.fused.function import softcap_or_none

        # Under mixed precision Keras would round token numbers that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        conversion.smoothing_or_none(label_smoothing)
        self.backbone = backbone
        units = arguments.whole_number("num_classes", num_classes, 2)
        # The embedding is found by its place, which survives saving and keeps it one layer's own.
        self._tied_place = None if tie_to is None else _place_of(tie_to, backbone, units)
        layer = keras.layers.Dense if tie_to is None else head.TiedHead
        self.head = layer(units, use_bias=use_bias, dtype=self.dtype_policy)
        self.ignore_class = ignore_class
        self.label_smoothing = label_smoothing
        self.z_loss = arguments.penalty("z_loss", z_loss)
        self.logit_softcap = softcap_or_none(logit_softcap)
        self.supports_masking = True
        self._signature = Signature()
        self._reports_accuracy = self._counts_zero_weights = False

    @property
    def tie_to(self) -> keras.layers.Embedding | None:
        """The embedding whose matrix is the head's kernel, if there is one."""
        return None if self._tied_place is None else _embeddings(self.backbone)[self._tied_place]

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        from tflogreg.nn.fused.block import softcapped

        self._signature.note(inputs, is_labelled=False)
        features = self.backbone(inputs, training=training)
        if self.tie_to is None:
            scores = self.head(features)
        else:
            scores = self.head(features, head.matrix_of(self.tie_to))
        capped = softcapped(scores, self.logit_softcap)
        if (mask := internals.mask_of(scores)) is not None:
            internals.set_mask(capped, mask)
        return capped

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        if loss:
            raise ValueError(
                "This model has its own loss, which never holds the logits. Compile it with an "
                f"optimizer alone, or with an accuracy as well. Received: {loss=}"
            )
        metrics = {
            name: accuracy.from_argument(name, kwargs.get(name))
            for name in ("metrics", "weighted_metrics")
        }
        super().compile(optimizer, **{**kwargs, **metrics})
        self._reports_accuracy = any(metrics.values())
        self._counts_zero_weights = bool(metrics["metrics"])  # Those don't see the weights.

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras skips this step for a model that overrides `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> dict[str, Any]:
        from tflogreg.models.fused import steps

        steps.train(self, *self._unpacked(data))
        return self.get_metrics_result()

    def test_step(self, data: Any) -> dict[str, Any]:
        from tflogreg.models.fused import steps

        steps.tracked_loss(self, *self._unpacked(data), training=False)
        return self.get_metrics_result()

    def _unpacked(self, data: Any) -> tuple[Any, Any, Any]:
        """A batch's inputs, labels and weights, once the model is built for it."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not self.head.built:
            self(keras.tree.map_structure(lambda part: part[:1], x))
        self._signature.note(x, is_labelled=True)
        return x, y, sample_weight

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        """`keras.Model.export`. A model of integer tokens takes them at any length by default."""
        if len(args) < 3 and kwargs.get("input_signature") is None:
            kwargs["input_signature"] = self._signature.of_tokens(self.backbone)
        return super().export(filepath, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.head.units,
            "tie_to": self._tied_place,
            "use_bias": self.head.use_bias,
            "ignore_class": self.ignore_class,
            "label_smoothing": self.label_smoothing,
            "z_loss": self.z_loss,
            "logit_softcap": self.logit_softcap,
            "head": head.adaptations_of(self.head),
            "signature": self._signature.get_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> FusedSoftmaxClassifier:
        config = dict(config)
        backbone = keras.saving.deserialize_keras_object(config.pop("backbone"))
        place, signature = config.pop("tie_to", None), config.pop("signature", None)
        adaptations = config.pop("head", {})
        tie_to = None if place is None else _embeddings(backbone)[place]
        model = cls(backbone=backbone, tie_to=tie_to, **config)
        model._signature = model._signature.from_config(signature)
        head.adapt(model.head, adaptations)
        return model


def _embeddings(backbone: keras.Layer) -> list[keras.layers.Embedding]:
    layers = internals.layers_within(backbone)
    return [layer for layer in layers if isinstance(layer, keras.layers.Embedding)]


def _place_of(embedding: Any, backbone: keras.Layer, num_classes: int) -> int:
    """Which of the backbone's embeddings this is, once it is found to suit the head."""
    if embedding not in (embeddings := _embeddings(backbone)):
        raise ValueError(
            "`tie_to` must be a `keras.layers.Embedding` that is part of `backbone`: pass the "
            f"layer itself. Received: tie_to={embedding!r}"
        )
    if embedding.input_dim != num_classes:
        raise ValueError(
            f"`tie_to` must have a row for each of the {num_classes} classes. "
            f"Received: an embedding with input_dim={embedding.input_dim}"
        )
    return embeddings.index(embedding)
