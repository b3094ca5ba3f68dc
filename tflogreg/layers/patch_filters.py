"""Learns filters from the patches of unlabelled images, and pools their responses."""

import numpy as np
import tensorflow as tf

NUM_PATCHES = 100_000

_CLUSTERING_STEPS = 8
# This share of the image's variance is added to a patch's, so that the noise in a flat patch isn't
# amplified.
_CONTRAST_FLOOR = 0.04
# This does the same for directions in which the normalised patches hardly vary.
_WHITENING_FLOOR = 0.3
_BRIGHTNESS_KEPT = 0.1
_THRESHOLD = 0.25  # In standard deviations of the responses.
_RESPONSES_PER_CHUNK = 1 << 22  # Few enough to stay in the processor's cache.


def _standardized(images: tf.Tensor) -> tf.Tensor:
    """Each image at mean 0 and variance 1. A blank one becomes exactly 0."""
    images = images - images[:, :1, :1, :1]
    mean, variance = tf.nn.moments(images, (1, 2, 3), keepdims=True)
    return (images - mean) * tf.math.rsqrt(variance + 1e-30)


def _normalized(patches: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(patches, [1], keepdims=True)
    return (patches - (1.0 - _BRIGHTNESS_KEPT) * mean) * tf.math.rsqrt(variance + _CONTRAST_FLOOR)


def learn(
    images: np.ndarray, size: int, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Filters of shape (size, size, channels, count), and their bias.

    They are the centres of spherical k-means on whitened patches, with the whitening folded in.
    """
    images = _standardized(tf.constant(images, tf.float32)).numpy()
    windows = np.lib.stride_tricks.sliding_window_view(images, (size, size), axis=(1, 2))
    chosen = windows[tuple(random.integers(n, size=NUM_PATCHES) for n in windows.shape[:3])]
    patches = _normalized(tf.constant(np.moveaxis(chosen, 1, -1).reshape(NUM_PATCHES, -1))).numpy()
    if not patches.any():
        raise ValueError("PatchFeatures can't adapt to images that are all blank.")
    mean = patches.mean(0)
    patches -= mean
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    whitening = (axes / np.sqrt(variances + _WHITENING_FLOOR)) @ axes.T
    white = tf.matmul(patches, whitening)
    # The noise tells apart the centres that start from equal patches, such as a plain background.
    centres = white[:count] + random.normal(0.0, 0.01, (count, len(mean))).astype(np.float32)
    for _ in range(_CLUSTERING_STEPS):
        directions = centres = tf.math.l2_normalize(centres, 1)
        for part in tf.split(white, 20):
            match, nearest = tf.math.top_k(tf.matmul(part, directions, transpose_b=True))
            centres += tf.math.unsorted_segment_sum(match * part, nearest[:, 0], count)
    filters = whitening @ tf.math.l2_normalize(centres, 1).numpy().T
    filters /= np.std(patches[: NUM_PATCHES // 20] @ filters)
    return filters.reshape(size, size, -1, count), -mean @ filters - _THRESHOLD


def grid(shape: tuple[int, ...], size: int, regions: int) -> tuple[np.ndarray, np.ndarray]:
    """The number of patches, and of regions, down and across an image."""
    positions = np.array(shape[:2]) - size + 1
    return positions, np.minimum(positions, regions)


def features_per_region(num_filters: int) -> int:
    """The number of features in one region.

    Each filter gives the sum of its response and its mirror image's. An eighth of the filters also
    give the difference.
    """
    return num_filters + -(-num_filters // 8)


@tf.function(reduce_retracing=True, autograph=False)
def embed(
    images: tf.Tensor,
    weights: list[tf.Tensor],
    image_shape: tuple[int, ...],
    filter_shape: tuple[int, ...],
    regions: int,
) -> tf.Tensor:
    """The features of each region, from the filters, their bias, and each feature's mean and scale.

    The shapes are arguments so that only the number of images is left open in a trace.
    """
    filters, bias, mean, scale = weights
    size, _, _, num_filters = filter_shape
    width = features_per_region(num_filters)
    positions, cells = grid(image_shape, size, regions)
    strides = np.maximum(2 * positions // (2 * cells + 1), 1)  # Neighbours overlap by a third.
    window = positions - (cells - 1) * strides
    down, across = positions.tolist()
    chunk = min(max(_RESPONSES_PER_CHUNK // (down * across * 2 * num_filters), 1), 32)
    kernel = tf.reshape(tf.concat([filters, filters[:, ::-1]], -1), (-1, 2 * num_filters))
    bias = tf.tile(bias, [2])

    def pool(x: tf.Tensor) -> tf.Tensor:
        x = _standardized(tf.cast(x, filters.dtype))
        # Five times faster than `tf.image.extract_patches`.
        x = tf.concat([x[:, :, i : i + across] for i in range(size)], -1)
        x = tf.concat([x[:, i : i + down] for i in range(size)], -1)
        patches = _normalized(tf.reshape(x, (chunk * down * across, -1)))
        responses = tf.nn.relu(tf.nn.bias_add(tf.matmul(patches, kernel), bias))
        responses = tf.reshape(responses, (chunk, down, across, 2 * num_filters))
        means = tf.nn.avg_pool2d(responses, window.tolist(), strides.tolist(), "VALID")
        roots = tf.sqrt(means + 1e-12)  # Keeps the slope finite at 0.
        plain, mirrored = roots[..., :num_filters], roots[:, :, ::-1, num_filters:]
        features = tf.concat([plain + mirrored, (plain - mirrored)[..., : width - num_filters]], -1)
        return (features - mean) / scale

    count = tf.shape(images)[0]
    rows = tf.reshape(images, (-1, int(np.prod(image_shape))))
    chunks = tf.reshape(
        tf.pad(rows, [[0, (chunk - count % chunk) % chunk], [0, 0]]), (-1, chunk, *image_shape)
    )
    shape = (*cells.tolist(), width)
    signature = tf.TensorSpec((chunk, *shape), filters.dtype)
    pooled = tf.map_fn(pool, chunks, fn_output_signature=signature, parallel_iterations=2)
    return tf.reshape(pooled, (-1, *shape))[:count]
