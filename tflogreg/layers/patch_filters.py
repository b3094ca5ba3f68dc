"""Learns filters from the patches of unlabelled images, and pools their responses."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from tflogreg.layers import tensors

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


def _compiled(function: Callable) -> Callable:
    """Compiles a function whose last three arguments are plain values."""
    if keras.config.backend() != "jax":
        return tensors.as_graph(function)
    import jax

    return jax.jit(function, static_argnums=(2, 3, 4))


def _unit_rows(x: Any) -> Any:
    return x * ops.rsqrt(ops.maximum(ops.sum(x * x, 1, keepdims=True), 1e-12))


def _standardized(images: Any) -> Any:
    """Each image at mean 0 and variance 1. A blank one becomes exactly 0."""
    images = images - images[:, :1, :1, :1]
    mean, variance = ops.moments(images, [1, 2, 3], keepdims=True)
    return (images - mean) * ops.rsqrt(variance + 1e-30)


def _normalized(patches: Any) -> Any:
    mean, variance = ops.moments(patches, [1], keepdims=True)
    return (patches - (1.0 - _BRIGHTNESS_KEPT) * mean) * ops.rsqrt(variance + _CONTRAST_FLOOR)


def learn(
    images: np.ndarray, size: int, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Filters of shape (size, size, channels, count), and their bias.

    They are the centres of spherical k-means on whitened patches, with the whitening folded in.
    """
    images = tensors.to_numpy(_standardized(ops.convert_to_tensor(images, "float32")))
    windows = np.lib.stride_tricks.sliding_window_view(images, (size, size), axis=(1, 2))
    chosen = windows[tuple(random.integers(n, size=NUM_PATCHES) for n in windows.shape[:3])]
    patches = ops.convert_to_tensor(np.moveaxis(chosen, 1, -1).reshape(NUM_PATCHES, -1))
    patches = tensors.to_numpy(_normalized(patches))
    if not patches.any():
        raise ValueError("PatchFeatures can't adapt to images that are all blank.")
    mean = patches.mean(0)
    patches = patches - mean
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    whitening = (axes / np.sqrt(variances + _WHITENING_FLOOR)) @ axes.T
    white = ops.matmul(patches, whitening)
    # The noise tells apart the centres that start from equal patches, such as a plain background.
    noise = random.normal(0.0, 0.01, (count, len(mean))).astype(np.float32)
    centres = ops.add(white[:count], noise)
    for _ in range(_CLUSTERING_STEPS):
        centres = _unit_rows(centres)
        directions = ops.transpose(centres)
        for part in ops.split(white, 20):
            match, nearest = ops.top_k(ops.matmul(part, directions), 1)
            centres = centres + ops.segment_sum(match * part, nearest[:, 0], count)
    filters = whitening @ tensors.to_numpy(_unit_rows(centres)).T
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


@_compiled
def embed(
    rows: Any,
    weights: list[Any],
    image_shape: tuple[int, ...],
    filter_shape: tuple[int, ...],
    regions: int,
) -> Any:
    """The features of each region, from the filters, their bias, and each feature's mean and scale.

    `rows` are the flattened images. The shapes are arguments so that only the number of images is
    left open in a trace.
    """
    filters, bias, mean, scale = weights
    size, _, _, num_filters = filter_shape
    width = features_per_region(num_filters)
    positions, cells = grid(image_shape, size, regions)
    strides = np.maximum(2 * positions // (2 * cells + 1), 1)  # Neighbours overlap by a third.
    window = positions - (cells - 1) * strides
    window, strides = tuple(window.tolist()), tuple(strides.tolist())
    down, across = positions.tolist()
    chunk = min(max(_RESPONSES_PER_CHUNK // (down * across * 2 * num_filters), 1), 32)
    kernel = ops.reshape(
        ops.concatenate([filters, ops.flip(filters, 1)], -1), (-1, 2 * num_filters)
    )
    bias = ops.reshape(ops.tile(bias, [2]), (2 * num_filters,))

    def pool(x: Any) -> Any:
        x = _standardized(ops.cast(x, filters.dtype))
        # Five times faster than TensorFlow's `extract_patches`.
        x = ops.concatenate([x[:, :, i : i + across] for i in range(size)], -1)
        x = ops.concatenate([x[:, i : i + down] for i in range(size)], -1)
        patches = _normalized(ops.reshape(x, (chunk * down * across, -1)))
        responses = ops.relu(ops.add(ops.matmul(patches, kernel), bias))
        responses = ops.reshape(responses, (chunk, down, across, 2 * num_filters))
        means = ops.average_pool(responses, window, strides, "valid", "channels_last")
        roots = ops.sqrt(means + 1e-12)  # Keeps the slope finite at 0.
        plain, mirrored = roots[..., :num_filters], ops.flip(roots[..., num_filters:], 2)
        features = ops.concatenate(
            [plain + mirrored, (plain - mirrored)[..., : width - num_filters]], -1
        )
        return (features - mean) / scale

    shape = (*cells.tolist(), width)
    if rows.shape[0] == 0:
        return ops.zeros((0, *shape), filters.dtype)
    count = ops.shape(rows)[0]
    rows = ops.pad(rows, [[0, (chunk - count % chunk) % chunk], [0, 0]])
    pooled = _map(
        pool, ops.reshape(rows, (-1, chunk, *image_shape)), (chunk, *shape), filters.dtype
    )
    return ops.reshape(pooled, (-1, *shape))[:count]


def _map(function: Callable, chunks: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Stacks `function` of each chunk, which has this shape and dtype."""
    if keras.config.backend() != "tensorflow":
        return ops.map(function, chunks)
    import tensorflow as tf

    # Keras's `map` would let TensorFlow hold the responses of ten chunks at once.
    signature = tf.TensorSpec(shape, dtype)
    return tf.map_fn(function, chunks, fn_output_signature=signature, parallel_iterations=2)
