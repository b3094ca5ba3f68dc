"""Images with more than 8 bits a channel, such as 16-bit PNG and TIFF files."""

import io
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffTags
from PIL import TiffImagePlugin as Tiff

_TOP = 2**16 - 1
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_PLANE_TAGS = (
    *(Tiff.IMAGEWIDTH, Tiff.IMAGELENGTH, Tiff.COMPRESSION, Tiff.PREDICTOR),
    *(Tiff.ROWSPERSTRIP, Tiff.TILEWIDTH, Tiff.TILELENGTH, ExifTags.Base.Orientation),
)


def is_deep(image: Image.Image) -> bool:
    """Whether an image that is open, but not yet loaded, has more than 8 bits a channel."""
    return image.mode[0] in "IF" or ";16" in _raw_mode(image) or _is_deep_ppm(image)


def values(
    image: Image.Image, reopen: Callable[[], AbstractContextManager[Image.Image]]
) -> tuple[np.ndarray, np.ndarray | None]:
    """An image's grey or RGB values at their full bit depth, and its 8-bit alpha if it has one."""
    tags = getattr(image, "tag_v2", {})
    is_premultiplied = tags.get(Tiff.EXTRASAMPLES) == (1,)
    if image.mode[0] in "IF":
        pixels = np.asarray(image)
        if image.mode.startswith("I;16") and tags.get(Tiff.PHOTOMETRIC_INTERPRETATION) == 0:
            pixels = _TOP - pixels  # In this kind of TIFF, zero is white.
    elif image.format == "PPM":
        pixels = _ppm_values(image)
    elif tags.get(Tiff.PLANAR_CONFIGURATION) == 2:
        pixels = _tiff_planes(image)
    else:
        pixels = _both_bytes(image, reopen)

    if image.mode == "RGBA":
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if is_premultiplied:
            pixels = np.minimum(pixels * (_TOP / np.maximum(alpha, 1))[..., None], _TOP)
            pixels = pixels.round().astype(np.uint16)
        return pixels[..., 0] if pixels.shape[2] == 1 else pixels, (alpha >> 8).astype(np.uint8)
    if "transparency" in image.info:
        is_opaque = (np.atleast_3d(pixels) != image.info["transparency"]).any(axis=2)
        return pixels, is_opaque * np.uint8(255)
    return pixels, None


def extremes(values: np.ndarray, alpha: np.ndarray | None) -> tuple[float, float]:
    """The lowest and highest values that show, as integers unless the image holds floats."""
    shown = values if alpha is None else values[alpha > 0]
    finite = shown[np.isfinite(shown)] if shown.dtype.kind == "f" else shown
    return (finite.min().item(), finite.max().item()) if finite.size else (0, 0)


def value_range(lowest: float, highest: float) -> tuple[float, float]:
    """The values to map to 0 and 255, for images with these extremes.

    Integers get the range of the fewest bits that hold them, which leaves room for brighter images.

    >>> value_range(3, 4000), value_range(0, 200), value_range(30_000, 31_000)
    ((0, 4095), (0, 255), (30000, 31000))
    """
    is_float = isinstance(highest, float)
    is_far_from_zero = (is_float or highest > 255) and highest - lowest < highest / 8
    if lowest < highest and (lowest < 0 or is_far_from_zero):
        return lowest, highest
    if is_float:
        return 0.0, highest if highest > 0 else 1.0
    return 0, 2 ** max(8, int(highest).bit_length()) - 1


def to_bytes(
    values: np.ndarray, alpha: np.ndarray | None, limits: tuple[float, float] | None
) -> Image.Image:
    """The 8-bit image in which `limits` are 0 and 255. Values beyond them are clipped."""
    low, high = limits or value_range(*extremes(values, alpha))
    scaled = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    image = Image.fromarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha))
    return image


def _both_bytes(
    image: Any, reopen: Callable[[], AbstractContextManager[Image.Image]]
) -> np.ndarray:
    """The 16-bit channels of a colour PNG or TIFF file.

    Pillow has no 16-bit colour mode, and keeps the high byte of each value. Decoding the file
    again, as if it had the other byte order, gives the low bytes. Without them, a 12-bit photo
    would have only 16 shades.
    """
    raw_mode = _raw_mode(image).replace("RGBa", "RGBA")  # Pillow would divide each byte by alpha.
    if raw_mode == "LA;16B":  # Its four bytes fit in one RGBA pixel.
        return _decoded_as(image, "RGBA").view(">u2")
    with reopen() as again:
        low = _decoded_as(again, raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]])
    return _decoded_as(image, raw_mode).astype(np.uint16) << 8 | low


def _decoded_as(image: Any, raw_mode: str) -> np.ndarray:
    image.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in image.tile
    ]
    return np.asarray(image)


def _tiff_planes(image: Any) -> np.ndarray:
    """The channels of a TIFF that stores them one after another, each read as a grey TIFF."""
    tags = image.tag_v2
    image.fp.seek(0)
    content = image.fp.read()
    is_tiled = Tiff.TILEOFFSETS in tags
    offsets = Tiff.TILEOFFSETS if is_tiled else Tiff.STRIPOFFSETS
    lengths = Tiff.TILEBYTECOUNTS if is_tiled else Tiff.STRIPBYTECOUNTS
    count, planes = len(tags[offsets]) // tags[Tiff.SAMPLESPERPIXEL], []
    for start in range(0, count * len(image.getbands()), count):
        grey = Tiff.ImageFileDirectory_v2(prefix=tags.prefix)
        grey.update({tag: tags[tag] for tag in _PLANE_TAGS if tag in tags})
        grey.update({Tiff.BITSPERSAMPLE: 16, Tiff.PHOTOMETRIC_INTERPRETATION: 1})
        for tag in (offsets, lengths):
            grey.tagtype[tag] = TiffTags.LONG
            grey[tag] = tags[tag][start : start + count]
        if is_tiled:  # The pixels move behind the new header. Pillow allows for that in strips.
            header = grey.save(io.BytesIO())
            grey[offsets] = tuple(header + offset for offset in tags[offsets][start:][:count])
        grey.save(file := io.BytesIO())
        file.write(content)
        with Image.open(file, formats=["TIFF"]) as plane:
            planes.append(np.asarray(plane, np.uint16))
    return np.dstack(planes)


def _is_deep_ppm(image: Any) -> bool:
    """Whether it has 16-bit colour. Pillow maps any lower maximum that a file states to 255."""
    is_colour_ppm = image.format == "PPM" and image.mode == "RGB" and image.tile
    return bool(is_colour_ppm) and image.tile[0].args[-1] == _TOP


def _ppm_values(image: Any) -> np.ndarray:
    image.fp.seek(image.tile[0].offset)
    content, count = image.fp.read(), 3 * image.width * image.height
    if image.tile[0].codec_name == "ppm_plain":
        numbers = np.array(re.sub(rb"#.*", b"", content).split()[:count], int).clip(0, _TOP)
    else:
        numbers = np.frombuffer(content, ">u2", count)
    return numbers.astype(np.uint16).reshape(image.height, image.width, 3)


def _raw_mode(image: Image.Image) -> str:
    """How a colour PNG or TIFF file stores its pixels, in Pillow's notation."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return ""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return arguments if isinstance(arguments, str) else arguments[0]
