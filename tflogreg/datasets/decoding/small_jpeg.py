"""A shortcut for data sets of many tiny JPEG files.

Pillow parses a header in Python, which takes longer than decoding a 32×32 image. Files that one
program wrote usually have identical headers, so each distinct header is parsed only once.
"""

import functools
import io

import numpy as np
from PIL import Image

_MOST_BYTES = 8192
_START_OF_SCAN = b"\xff\xda"
_SCAN_HEADER_BYTES = 14  # For three channels, with the marker.


def decode(path: str, most_pixels: int) -> np.ndarray | None:
    """The pixels of a small, intact RGB JPEG with no orientation, or None for any other file."""
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read(_MOST_BYTES)
        if len(content) == _MOST_BYTES or not content.startswith(b"\xff\xd8"):
            return None
        size = _plain_size(content[: content.index(_START_OF_SCAN) + _SCAN_HEADER_BYTES])
        if size is None or size[0] * size[1] > most_pixels:
            return None
        image = Image.frombytes("RGB", size, content, "jpeg", "RGB", "")
    except OSError, ValueError, Image.DecompressionBombError:
        return None  # The caller then opens the file with Pillow, and reports the cause.
    return np.frombuffer(image.tobytes(), np.uint8).reshape(size[1], size[0], 3)


@functools.lru_cache(64)
def _plain_size(header: bytes) -> tuple[int, int] | None:
    with Image.open(io.BytesIO(header), formats=["JPEG"]) as image:
        is_plain = image.mode == "RGB" and not {"exif", "xmp"} & set(image.info)
        return image.size if is_plain else None
