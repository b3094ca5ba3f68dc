"""Decoding one image into an array of a given shape, with Pillow."""

import functools
import io
import math
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Concatenate, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from tflogreg.datasets.decoding import bit_depth, large_jpeg, png_metadata, small_jpeg
from tflogreg.datasets.decoding.framing import Framing, kept_shares

# A file with one of these endings is meant as an image, so it is either read or reported.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif"),
)
SKIP_HINT = "--skip-unreadable (`skip_unreadable=True` in Python)"
# Pillow's other decoders are never tried. Some are rarely audited, and one runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, struct.error),
    Image.DecompressionBombError,
)
# What makes an image upright, for each value of the EXIF orientation tag.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_DRAFT_MARGIN = 2.5  # A JPEG that is decoded at this many times the final size scales as if whole.

# A file's path, a file's content, or pixels of dtype uint8.
type ImageSource = str | bytes | np.ndarray


class UnreadableImage(ValueError):
    """An image can't be decoded. The message gives the cause, but not the file's name."""


@dataclass(frozen=True)
class ImageFormat:
    """How any image becomes one row of a model's input.

    Attributes:
        height, width: the row's size. An image of another size is scaled and centre-cropped.
        channels: 1 for grey, 3 for RGB or 4 for RGBA.
        crop: the share of each side that the crop keeps. Some backbones expect less than 1.
        value_range: the values that become 0 and 255 in images of more than 8 bits.
            With `None`, each such image gets the range that suits its own values.
        framing, interpolation: how a pretrained backbone expects its images to be scaled.
    """

    height: int
    width: int
    channels: int = 3
    crop: float = 1.0
    value_range: tuple[float, float] | None = None
    framing: Framing = "cover"
    interpolation: str = "bicubic"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


class ImageInfo(NamedTuple):
    """An image's upright size, its extreme values if it has over 8 bits, and maybe its pixels."""

    size: tuple[int, int]
    extremes: tuple[float, float] | None = None
    pixels: np.ndarray | None = None


def _despite_metadata[**P, Result](
    read: Callable[Concatenate[ImageSource, P], Result],
) -> Callable[Concatenate[ImageSource, P], Result]:
    """Makes `read` try an unreadable PNG file again without its metadata."""

    @functools.wraps(read)
    def attempt(source: ImageSource, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        try:
            return read(source, *args, **kwargs)
        except UnreadableImage:
            with suppress(OSError):
                if not isinstance(source, np.ndarray) and (plain := png_metadata.stripped(source)):
                    return read(plain, *args, **kwargs)
            raise

    return attempt


@_despite_metadata
def inspect(source: ImageSource, channels: int, decode_up_to: int) -> ImageInfo:
    """Read an image's header, and its pixels too if it has at most `decode_up_to` of them."""
    if decode_up_to and channels == 3 and isinstance(source, str):
        pixels = small_jpeg.decode(source, decode_up_to)
        if pixels is not None:
            return ImageInfo((pixels.shape[0], pixels.shape[1]), None, pixels)
    with _opened(source) as image:
        is_deep = bit_depth.is_deep(image)
        is_small = image.width * image.height <= decode_up_to
        # To look for EXIF data after a PNG's header, Pillow would decode the whole file.
        is_plain_png = image.format == "PNG" and "exif" not in image.info and not is_small
        if is_deep:
            values, alpha = bit_depth.values(image, lambda: _opened(source))
        orientation = 1 if is_plain_png else _orientation(image)
        size = image.size if orientation in _SIDEWAYS else image.size[::-1]
        if is_deep:
            return ImageInfo(size, bit_depth.extremes(values, alpha))
        if not is_small:
            return ImageInfo(size)
        return ImageInfo(size, None, _upright(_converted(image, channels), orientation))


@_despite_metadata
def decode(source: ImageSource, image_format: ImageFormat) -> np.ndarray:
    """The image as an upright uint8 array of `image_format.shape`, on a white background."""
    with _opened(source) as image:
        if bit_depth.is_deep(image):
            values, alpha = bit_depth.values(image, lambda: _opened(source))
            orientation = _orientation(image)
            image = bit_depth.to_bytes(values, alpha, image_format.value_range)
        else:
            orientation = _orientation(image)
        size = (image_format.width, image_format.height)
        size = size[::-1] if orientation in _SIDEWAYS else size
        # A checkpoint also crops an image that has its size already.
        if image_format.framing != "cover" and (image.size != size or image_format.crop < 1):
            return _for_checkpoint(image, orientation, image_format)
        if image.size == size:
            return _upright(_converted(image, image_format.channels), orientation)

        scale = max(size[0] / image.width, size[1] / image.height) / image_format.crop
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, which is much faster.
        full_width, full_height = image.size
        reduced = image.draft(None, (math.ceil(full_width * scale), math.ceil(full_height * scale)))
        width, height = reduced[1][2:] if reduced else image.size
        left = max(0.0, width * (1 - size[0] / scale / full_width) / 2)
        top = max(0.0, height * (1 - size[1] / scale / full_height) / 2)
        method = Image.Resampling[image_format.interpolation.upper()]
        resized = _converted(image, image_format.channels).resize(
            size, method, (left, top, width - left, height - top), reducing_gap=3
        )
        return _upright(resized, orientation)


def _for_checkpoint(image: Image.Image, orientation: int, image_format: ImageFormat) -> np.ndarray:
    """The image as a checkpoint's own library scales it, which is upright and in a single step."""
    size, order = image_format.shape[:2], -1 if orientation in _SIDEWAYS else 1
    old_width, old_height = image.size[::order]
    left, top, right, bottom = kept_shares(
        (old_height, old_width), size, image_format.crop, image_format.framing
    )
    least = math.ceil(_DRAFT_MARGIN * max(size) / image_format.crop)
    reduced = image.draft(None, (least, least))
    width, height = (reduced[1][2:] if reduced else image.size)[::order]
    image = _converted(image, image_format.channels)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
    method = Image.Resampling[image_format.interpolation.upper()]
    box = (left * width, top * height, right * width, bottom * height)
    return _upright(image.resize(size[::-1], method, box), 1)


def _orientation(image: Image.Image) -> int:
    if image.format in ("PNG", "TIFF"):
        image.load()  # A PNG's EXIF data may follow its pixels, and loading turns a TIFF upright.
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except _DECODING_ERRORS:  # Viewers show a photo whose metadata is damaged, and so do we.
        return 1


def _converted(image: Image.Image, channels: int) -> Image.Image:
    if channels != 4 and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == _MODES[channels] else image.convert(_MODES[channels])


def _upright(image: Image.Image, orientation: int) -> np.ndarray:
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    if isinstance(source, np.ndarray):
        yield Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
        return
    try:
        with large_jpeg.open_reduced(source) or Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, "r", _formats()
        ) as image:
            yield image
    except UnreadableImage:
        raise
    except _DECODING_ERRORS as error:
        raise UnreadableImage(_cause(source, error)) from error


@functools.cache
def _formats() -> list[str]:
    """Those of our formats that Pillow was built with."""
    return [name for name in _FORMATS if name in Image.registered_extensions().values()]


def _cause(source: str | bytes, error: Exception) -> str:
    if not isinstance(error, Image.UnidentifiedImageError):
        return getattr(error, "strerror", None) or str(error)
    if isinstance(source, str) and not os.path.getsize(source):
        return "the file is empty"
    if isinstance(source, str) and source.lower().endswith((".heic", ".heif")):
        return "HEIC isn't supported, so export the photo as JPEG"
    return "the file is damaged, or is not an image"
