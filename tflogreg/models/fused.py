"""A Keras classifier that trains and evaluates through the fused head."""

from typing import Any

import keras
import tensorflow as tf

from tflogreg import arguments, nn
from tflogreg.kernels import reduction
from tflogreg.nn.conversion import smoothing_or_none


@keras.saving.register_keras_serializable("tflogreg")
class FusedSoftmaxClassifier(keras.Model):
    """`backbone` and a `Dense(num_classes)`, for class counts whose logits don't fit in memory.

    `fit` and `evaluate` take class indices and use `nn.linear_softmax_cross_entropy`, so they
    never hold all the logits. Calling the model, or `predict`, gives ordinary scores. Compile it
    with an optimizer alone: the loss is built in, and a metric would need the logits.

    >>> model = FusedSoftmaxClassifier(keras.layers.Embedding(50, 8), num_classes=50)
    >>> model.compile("adam")
    >>> tokens = tf.reshape(tf.range(50), (10, 5))
    >>> history = model.fit(tokens[:, :-1], tokens[:, 1:], verbose=0)
    >>> model.predict(tokens, verbose=0).shape
    (10, 5, 50)
    """

    def __init__(
        self,
        backbone: keras.Layer,
        num_classes: int,
        *,
        ignore_class: int | None = None,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # Under mixed precision Keras would round token numbers that come as floats.
        super().__init__(**{**kwargs, "autocast": False})
        smoothing_or_none(label_smoothing)
        self.backbone = backbone
        units = arguments.whole_number("num_classes", num_classes, 2)
        self.head = keras.layers.Dense(units, dtype=self.dtype_policy)
        self.ignore_class = ignore_class
        self.label_smoothing = label_smoothing
        self.supports_masking = True

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        return self.head(self.backbone(inputs, training=training))

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        given = {"loss": loss, **{key: kwargs.get(key) for key in ("metrics", "weighted_metrics")}}
        if refused := {key: value for key, value in given.items() if value}:
            raise ValueError(
                "This model has its own loss and never holds the logits that a metric needs. "
                f"Compile it with an optimizer alone. Received: {refused}"
            )
        super().compile(optimizer, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras skips this step for a model that overrides `compile`.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = self.optimizer.scale_loss(self._tracked_loss(data, training=True))
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return self.get_metrics_result()

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        self._tracked_loss(data, training=False)
        return self.get_metrics_result()

    def _tracked_loss(self, data: Any, training: bool) -> tf.Tensor:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not self.head.built:
            self(keras.tree.map_structure(lambda part: part[:1], x))
        loss = nn.linear_softmax_cross_entropy(
            y,
            self.backbone(x, training=training),
            self.head.kernel,
            self.head.bias,
            sample_weight,
            ignore_class=self.ignore_class,
            label_smoothing=self.label_smoothing,
        )
        loss += sum(tf.cast(tf.reduce_sum(extra), loss.dtype) for extra in self.losses)
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(loss, sample_weight=tf.shape(y)[0])
        return reduction.per_replica(loss)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.head.units,
            "ignore_class": self.ignore_class,
            "label_smoothing": self.label_smoothing,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FusedSoftmaxClassifier":
        backbone = keras.saving.deserialize_keras_object(config["backbone"])
        return cls(**{**config, "backbone": backbone})
