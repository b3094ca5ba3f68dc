"""Standardisation inside a model."""

import warnings
from typing import Any

import keras
import numpy as np

from tflogreg.layers.batches import finite_batches
from tflogreg.layers.tensors import real_dtype

_VISIBLE_ROUNDING = 0.01  # As a share of a feature's standard deviation.


@keras.saving.register_keras_serializable("tflogreg")
class Standardize(keras.layers.Layer):
    """`(x - mean) / scale` for each feature, with the statistics that `adapt` finds.

    Unlike `keras.layers.Normalization`, it gives a constant feature scale 1, so a value never seen
    in training isn't multiplied by ten million. It also scales features in very small units
    correctly, since it adds no epsilon to the variance.

    >>> layer = Standardize()
    >>> layer.adapt(np.array([[0.0, 5.0], [4.0, 5.0]]))
    >>> keras.ops.convert_to_numpy(layer(np.array([[6.0, 6.0]])))
    array([[2., 1.]], dtype=float32)
    """

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        shape = tuple(input_shape[1:])
        self.mean = self.add_weight(name="mean", shape=shape, initializer="zeros", trainable=False)
        self.scale = self.add_weight(name="scale", shape=shape, initializer="ones", trainable=False)

    def adapt(self, data: Any) -> None:
        """Takes the mean and standard deviation of an array or a batched dataset, in one pass.

        It warns if the layer's dtype is too narrow for a feature's offset.
        """
        count, is_narrow = 0, real_dtype(self.compute_dtype) != "float64"
        origin: Any = None
        mean: Any = 0.0
        squares: Any = 0.0
        rounding: Any = 0.0
        for batch in finite_batches(data):
            if origin is None:
                # Measured from its first value, a constant feature has a spread of exactly 0.
                origin = batch[0].astype(np.float64)
                expected = tuple(self.mean.shape) if self.built else origin.shape
            if batch.shape[1:] != expected:
                raise ValueError(
                    f"The data to adapt to must be a batch of rows of shape {expected}. "
                    f"Received: shape {batch.shape}"
                )
            deviations = batch - origin
            batch_mean = deviations.mean(axis=0)
            deviations -= batch_mean
            step, share = batch_mean - mean, len(batch) / (count + len(batch))
            squares += np.einsum("i...,i...->...", deviations, deviations) + step**2 * count * share
            mean += step * share
            count += len(batch)
            if is_narrow and not np.can_cast(batch.dtype, np.float32):
                rounding = np.maximum(rounding, np.abs(batch - batch.astype(np.float32)).max(0))
        if not self.built:
            self.build((None, *origin.shape))
        deviation = np.sqrt(squares / count)
        for place in np.argwhere((rounding > _VISIBLE_ROUNDING * deviation) & (deviation > 0))[:1]:
            index = tuple(place.tolist())
            warnings.warn(
                "This layer rounds its inputs to float32 before it centres them, which loses much "
                f"of the feature at {index}: its values move by up to {rounding[index]:.3g}, and "
                f"its standard deviation is {deviation[index]:.3g}. Give the model "
                'dtype="float64", or subtract the offset from the data.',
                stacklevel=2,
            )
        self.mean.assign(origin + mean)
        self.scale.assign(np.where(deviation >= np.finfo(np.float32).tiny, deviation, 1.0))

    def call(self, inputs: Any) -> Any:
        return (keras.ops.cast(inputs, self.compute_dtype) - self.mean) / self.scale

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape
