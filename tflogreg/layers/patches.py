"""A fixed image embedding made of whitened patches."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tflogreg.families import arguments
from tflogreg.kernels import checks
from tflogreg.layers import patch_filters, tensors
from tflogreg.layers.batches import finite_batches

MAX_PIXELS = 512 * 512
"""One image's filter responses are held at once: about 1 GB at this limit, by default."""

_SAMPLE_VALUES = 1 << 22  # `adapt` keeps about this many pixel values: 1,365 images of 32×32×3.
_SAMPLE_BOUNDS = (32, 2000)


@keras.saving.register_keras_serializable("tflogreg")
class PatchFeatures(keras.layers.Layer):
    """Embeds images for a linear classifier, with filters that `adapt` learns without labels.

    Each patch is normalised for brightness and contrast, and matched with the filters and with
    their mirror images. The rectified matches are averaged over a grid of regions, and their
    square roots are standardised. Most features are sums over a mirrored pair, which generalise
    better on photographs; an eighth as many are differences, which tell left from right. The
    pixels' scale doesn't matter: 0-255 and 0-1 give the same features.

    Args:
        num_filters: the number of filters.
        patch_size: a patch's side, in pixels.
        regions: the regions along each side, or fewer if the image has fewer patches than that.
        seed: decides which images and patches `adapt` samples.

    >>> images = np.random.default_rng(0).integers(0, 256, (20, 12, 12, 3), dtype=np.uint8)
    >>> layer = PatchFeatures(num_filters=8)
    >>> layer.adapt(images)
    >>> tuple(layer(images).shape)
    (20, 81)
    """

    def __init__(
        self,
        num_filters: int = 448,
        patch_size: int = 5,
        regions: int = 3,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.num_filters = arguments.whole_number("num_filters", num_filters, 1, 10_000)
        self.patch_size = arguments.whole_number("patch_size", patch_size, 2)
        self.regions = arguments.whole_number("regions", regions, 1)
        self.seed = arguments.whole_number("seed", seed, 0)

    def build(self, input_shape: tuple[int, ...]) -> None:
        size, channels = self.patch_size, self._image_shape(input_shape)[2]
        width = patch_filters.features_per_region(self.num_filters)
        fixed = {"initializer": "zeros", "trainable": False, "autocast": False}
        self.filters = self.add_weight((size, size, channels, self.num_filters), **fixed)
        self.bias = self.add_weight((self.num_filters,), **fixed)
        self.mean = self.add_weight((width,), **fixed)
        self.scale = self.add_weight((width,), **fixed)

    def adapt(self, images: Any) -> None:
        """Learns the filters from an array or a batched dataset of images, in one pass."""
        random = np.random.default_rng(self.seed)
        sample = self._sample(images, random)
        filters, bias = patch_filters.learn(sample, self.patch_size, self.num_filters, random)
        raw = tensors.to_numpy(self._embed(sample, [filters, bias, [0.0], [1.0]]))
        mean, deviation = raw.mean((0, 1, 2)), raw.std((0, 1, 2))
        # A difference is scaled like the sum of the same two responses, so it stays smaller than
        # the sum.
        deviation[self.num_filters :] = deviation[: len(deviation) - self.num_filters]
        if not self.built:
            self.build(sample.shape)
        self.set_weights([filters, bias, mean, deviation + 0.05 * deviation.mean() + 1e-3])

    def call(self, images: Any) -> Any:
        scale = ops.cast(self.scale, self.variable_dtype)
        message = "PatchFeatures needs its filters and scales: call `adapt(images)` first."
        checks.require([checks.Check(scale > 0, message, scale)])
        features = self._embed(images, self.weights)
        width = self.compute_output_shape(images.shape)[1]
        return ops.cast(ops.reshape(features, (-1, width)), self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, int]:
        cells = patch_filters.grid(self._image_shape(input_shape), self.patch_size, self.regions)[1]
        return input_shape[0], int(cells.prod()) * patch_filters.features_per_region(
            self.num_filters
        )

    def get_config(self) -> dict[str, Any]:
        names = ("num_filters", "patch_size", "regions", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _embed(self, images: Any, weights: list[Any]) -> Any:
        weights = [ops.cast(w, self.variable_dtype) for w in weights]
        shapes = self._image_shape(images.shape), tuple(weights[0].shape)
        rows = ops.reshape(images, (-1, int(np.prod(shapes[0]))))
        return patch_filters.embed(rows, weights, *shapes, self.regions)

    def _sample(self, images: Any, random: np.random.Generator) -> np.ndarray:
        """A uniform sample of the images: those that draw the smallest random keys."""
        kept: list[tuple[float, np.ndarray]] = []
        for batch in finite_batches(images):
            shape = self._image_shape(batch.shape)
            count = np.clip(_SAMPLE_VALUES // np.prod(shape), *_SAMPLE_BOUNDS)
            keys = random.random(len(batch))
            rows = np.flatnonzero(keys < (kept[-1][0] if len(kept) == count else 1.0))
            kept += [(keys[row], batch[row].astype(np.float32).reshape(shape)) for row in rows]
            kept = sorted(kept, key=lambda pair: pair[0])[:count]
        return np.stack([image for _, image in kept])

    def _image_shape(self, batch_shape: Any) -> tuple[int, ...]:
        """Height, width and channels."""
        shape = (*batch_shape[1:], 1) if len(batch_shape) == 3 else tuple(batch_shape[1:])
        if len(shape) != 3 or None in shape or min(shape[:2]) < self.patch_size:
            raise ValueError(
                "PatchFeatures takes images of a fixed shape (batch, height, width[, channels]), "
                f"at least {self.patch_size} pixels a side. Received: shape {batch_shape}"
            )
        if shape[0] * shape[1] > MAX_PIXELS:
            raise ValueError(
                f"PatchFeatures takes images of at most {MAX_PIXELS:,} pixels: resize them. "
                f"Received: shape {batch_shape}"
            )
        if self.built and shape[2] != self.filters.shape[2]:
            raise ValueError(
                f"These filters take {self.filters.shape[2]} channels. "
                f"Received: shape {batch_shape}"
            )
        return shape
