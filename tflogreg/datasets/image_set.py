"""Many images as one array that is decoded only where it is indexed."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np

from tflogreg import memory
from tflogreg.datasets.decoding import bit_depth, images
from tflogreg.datasets.decoding.images import ImageFormat, ImageSource, UnreadableImage
from tflogreg.datasets.sizing import Sizing

_MOST_NAMED = 20
_SMALL_PIXELS = 64 * 64  # Decoding such an image costs little more than reading its header.
_SMALL_FILE_BYTES = 6_000  # Below this, threads spend more time waiting for the GIL than they save.
_IMAGES_AHEAD = 32  # How far the threads may run ahead of the caller.


class ImageSet:
    """Images that act as a read-only uint8 array of shape (N, height, width, channels).

    Indexing with a row, a slice or an array of rows decodes those images, and `np.asarray` decodes
    them all. If one is unreadable, the error names all the unreadable images in `sources`.
    """

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(
        self,
        sources: Sequence[ImageSource],
        image_format: ImageFormat,
        rows: np.ndarray | None = None,
    ) -> None:
        self._sources, self._format = sources, image_format
        self._rows = np.arange(len(sources)) if rows is None else rows
        self.shape = (len(self._rows), *image_format.shape)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def sources(self) -> list[ImageSource]:
        """What each image is decoded from."""
        return [self._sources[row] for row in self._rows.tolist()]

    def subset(self, rows: Any) -> ImageSet:
        """Some of the images, still undecoded."""
        return ImageSet(self._sources, self._format, self._rows[rows])

    def __getitem__(self, rows: Any) -> np.ndarray:
        chosen = self._rows[rows]
        pixels = np.empty((chosen.size, *self._format.shape), np.uint8)
        sources = [self._sources[row] for row in chosen.flat]
        for i, image in enumerate(decode_each(sources, self._format)):
            if isinstance(image, UnreadableImage):
                raise _unreadable_error(self._sources, {chosen.flat[i]: image})
            pixels[i] = image
        return pixels.reshape(*chosen.shape, *self._format.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def open_images(
    sources: Sequence[ImageSource], sizing: Sizing
) -> tuple[np.ndarray | ImageSet, ImageFormat, list[str]]:
    """Survey the images and choose one format for them. Returns the rows, the format and notes."""
    decode_up_to = 0 if sizing.requested or sizing.backbone else _SMALL_PIXELS
    decode_up_to = min(decode_up_to, int(memory.limit() / (len(sources) * sizing.channels)))
    inspect = functools.partial(images.inspect, channels=sizing.channels, decode_up_to=decode_up_to)
    infos = []
    for row, info in enumerate(_map(inspect, sources)):
        if isinstance(info, UnreadableImage):
            raise _unreadable_error(sources, {row: info})
        infos.append(info)

    sizes = {info.size for info in infos}
    size, notes = sizing.choose(sizes, len(infos))
    value_range = None
    if deep := [info.extremes for info in infos if info.extremes]:
        lowest, highest = zip(*deep, strict=True)
        value_range = bit_depth.value_range(min(lowest), max(highest))
        notes.append(
            f"In the {len(deep):,} image(s) with more than 8 bits a channel, values from "
            f"{value_range[0]:g} to {value_range[1]:g} are mapped to 0–255."
        )
    # Images that are never scaled aren't cropped either. That is left to the backbone's model.
    crop = 1.0 if sizes == {size} else sizing.crop
    image_format = ImageFormat(
        *size, sizing.channels, crop, value_range, sizing.framing, sizing.interpolation
    )
    decoded = [info.pixels for info in infos if info.pixels is not None]
    if sizes == {size} and len(decoded) == len(infos):
        return np.array(decoded), image_format, notes
    return ImageSet(sources, image_format), image_format, notes


def decode_each(
    sources: Sequence[ImageSource], image_format: ImageFormat
) -> Iterator[np.ndarray | UnreadableImage]:
    """Each image's pixels or, if it can't be read, the error."""
    return _map(functools.partial(images.decode, image_format=image_format), sources)


def unreadable(sources: Sequence[ImageSource]) -> dict[int, UnreadableImage]:
    """The error of each image that can't be read, found by decoding all at the smallest size."""
    attempts = enumerate(decode_each(sources, ImageFormat(1, 1)))
    return {row: error for row, error in attempts if isinstance(error, UnreadableImage)}


def _map[Result](
    function: Callable[[ImageSource], Result], sources: Sequence[ImageSource]
) -> Iterator[Result | UnreadableImage]:
    def attempt(source: ImageSource) -> Result | UnreadableImage:
        try:
            return function(source)
        except UnreadableImage as error:
            # A new error has no traceback, which would keep the pixels in memory.
            return UnreadableImage(str(error))

    sample = sources[:: math.ceil(len(sources) / 8) or 1]
    if sum(map(_stored_bytes, sample)) <= _SMALL_FILE_BYTES * len(sample):
        yield from map(attempt, sources)
        return
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        yield from pool.map(attempt, sources, buffersize=_IMAGES_AHEAD)


def _stored_bytes(source: ImageSource) -> int:
    if isinstance(source, str):
        return os.path.getsize(source) if os.path.isfile(source) else 0
    return len(source) if isinstance(source, bytes) else source.nbytes


def _unreadable_error(
    sources: Sequence[ImageSource], known: dict[int, UnreadableImage]
) -> ValueError:
    """One error that names all the bad images."""
    failures = unreadable(sources) | known
    lines = [
        f"  {sources[row] if isinstance(sources[row], str) else f'image {row}'!s}: {error}"
        for row, error in itertools.islice(failures.items(), _MOST_NAMED)
    ]
    if len(failures) > _MOST_NAMED:
        lines.append(f"  and {len(failures) - _MOST_NAMED:,} more")
    return ValueError(
        f"Can't read {len(failures):,} of the {len(sources):,} images. Remove them, save them "
        f"again as PNG or JPEG, or go on without them with {images.SKIP_HINT}.\n" + "\n".join(lines)
    )
