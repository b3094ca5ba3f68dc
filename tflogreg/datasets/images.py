"""Decoding many image files of one size into one uint8 array."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from PIL import Image

_BULK_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png")
# A file with one of these endings is meant as an image: it is read, or refused by name.
SUFFIXES = (
    *_BULK_SUFFIXES, ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif", ".heic"
)  # fmt: skip
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_SAMPLE = 25


def usual_shape(paths: Sequence[str]) -> tuple[int, int, int]:
    """The commonest (height, width, 3) in a sample, so that an odd first file gets the blame."""
    sizes: Counter[tuple[int, int]] = Counter()
    for path in paths[:: max(1, len(paths) // _SAMPLE)]:
        with _opened(path) as image:
            sizes[image.height, image.width] += 1
    return (*sizes.most_common(1)[0][0], 3)


def read_images(paths: Sequence[str], shape: tuple[int, int, int]) -> np.ndarray:
    """The files as RGB, in an array of shape (len(paths), *shape). Alpha is dropped.

    TensorFlow decodes JPEG and PNG on every core, faster than Pillow and to the same pixels.
    Pillow reads the other formats, and says what is wrong with a file that TensorFlow skipped.
    """
    images = np.empty((len(paths), *shape), np.uint8)
    done = 0
    for rows, batch in _decode_in_bulk(paths, shape):
        images[rows] = batch
        for row in np.setdiff1d(np.arange(done, rows[-1]), rows):
            images[row] = _decode_one(paths[row], shape)
        done = rows[-1] + 1
    for row in range(done, len(paths)):
        images[row] = _decode_one(paths[row], shape)
    return images


def _decode_in_bulk(
    paths: Sequence[str], shape: tuple[int, int, int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    def decode(row: tf.Tensor, path: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # This op reads PNG too. Its default JPEG method is approximate.
        image = tf.io.decode_jpeg(tf.io.read_file(path), 3, dct_method="INTEGER_ACCURATE")
        return row, tf.ensure_shape(image, shape)

    size, threads = max(1, 2**20 // int(np.prod(shape))), os.cpu_count()
    no_autograph = tf.autograph.experimental.do_not_convert

    def decode_batch(*batch: tf.Tensor) -> tf.data.Dataset:
        # A thread takes a whole batch: handing over single small images costs as much as decoding.
        decoded = tf.data.Dataset.from_tensor_slices(batch).map(no_autograph(decode))
        return decoded.ignore_errors().batch(size)

    rows = [row for row, path in enumerate(paths) if path.lower().endswith(_BULK_SUFFIXES)]
    files = tf.constant([os.fsencode(paths[row]) for row in rows], tf.string)
    return (
        tf.data.Dataset.from_tensor_slices((np.array(rows, np.int64), files))
        .batch(size)
        .interleave(no_autograph(decode_batch), threads, num_parallel_calls=threads)
        .as_numpy_iterator()
    )


def _decode_one(path: str, shape: tuple[int, int, int]) -> np.ndarray:
    with _opened(path) as image:
        size = (image.height, image.width)
        if size == shape[:2]:
            if image.mode[0] in "IF":  # conversion would clip these to white
                raise ValueError(f"its pixels have more than 8 bits (mode {image.mode})")
            return np.asarray(image.convert("RGBA"))[..., :3]
    raise ValueError(
        f"The images must have one size, and most are {shape[1]}×{shape[0]}. "
        f"Received: {size[1]}×{size[0]} in {path}. Resize or remove it."
    )


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"Can't read the image {path}: {error}. Remove it, or save it again as PNG or JPEG."
        ) from error
