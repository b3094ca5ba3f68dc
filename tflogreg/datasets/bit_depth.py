"""Images with more than 8 bits a channel, such as 16-bit PNG and TIFF files."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import Image

_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep(image: Image.Image) -> bool:
    """Whether an image that is open, but not yet loaded, has more than 8 bits a channel."""
    return image.mode[0] in "IF" or ";16" in _raw_mode(image)


def values(
    image: Image.Image, reopen: Callable[[], AbstractContextManager[Image.Image]]
) -> tuple[np.ndarray, np.ndarray | None]:
    """An image's grey or RGB values at their full bit depth, and its 8-bit alpha if it has one."""
    if image.mode[0] in "IF":
        return np.asarray(image), None
    # Pillow has no 16-bit colour mode, and keeps the high byte of each value. Decoding the file
    # again, as if it had the other byte order, gives the low bytes. Without them, a 12-bit
    # photo would have only 16 shades.
    raw_mode = _raw_mode(image)
    is_grey = raw_mode == "LA;16B"
    # For grey with alpha, reading the four bytes as ARGB puts the low grey byte in the red channel.
    swapped = "ARGB" if is_grey else raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]
    with reopen() as again:
        again.tile = [_with_raw_mode(tile, swapped) for tile in again.tile]  # type: ignore[attr-defined]
        low = np.asarray(again)
    high = np.asarray(image)
    combined = high[..., :3].astype(np.uint16) << 8 | low[..., :3]
    alpha = high[..., 3] if image.mode == "RGBA" else None
    return combined[..., 0] if is_grey else combined, alpha


def extremes(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest finite values, as integers unless the image holds floats."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (finite.min().item(), finite.max().item()) if finite.size else (0.0, 0.0)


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
    low, high = limits or value_range(*extremes(values))
    scaled = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    image = Image.fromarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha))
    return image


def _raw_mode(image: Image.Image) -> str:
    """How a colour PNG or TIFF file stores its pixels, in Pillow's notation."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return ""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return arguments if isinstance(arguments, str) else arguments[0]


def _with_raw_mode(tile: Any, raw_mode: str) -> Any:
    arguments = raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:])
    return tile._replace(args=arguments)
