"""Opening the JPEG files of 100 and 200 megapixels that phones take.

Pillow warns about an image of that size, or refuses it, as soon as it reads the header. At an
eighth of its size it needs little memory. Pillow's limit belongs to the whole program, so we leave
it alone, and show Pillow a header that has the reduced size.
"""

import io
import math
import struct
from typing import BinaryIO

from PIL import Image

_MOST_PIXELS = 2**28  # A progressive file takes several bytes a pixel, however small it is decoded.
_SCALE = 8
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # Those of baseline, extended and progressive files.
_START_OF_SCAN = 0xDA


def open_reduced(source: str | bytes) -> Image.Image | None:
    """A JPEG above Pillow's limit, at an eighth of its size. None for any other file."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        if (frame := _frame(file)) is None:
            return None
        offset, height, width = frame
        if not (Image.MAX_IMAGE_PIXELS or math.inf) < height * width <= _MOST_PIXELS:
            return None
        file.seek(0)
        content = io.BytesIO(file.read())
    struct.pack_into(">HH", content.getbuffer(), offset, -(-height // _SCALE), -(-width // _SCALE))
    image = Image.open(content, formats=["JPEG"])
    struct.pack_into(">HH", content.getbuffer(), offset, height, width)
    image.decoderconfig = (_SCALE, 0)  # This is what `draft` sets.
    return image


def _frame(file: BinaryIO) -> tuple[int, int, int] | None:
    """Where a JPEG file states its height and width, and those two."""
    if file.read(2) != b"\xff\xd8":
        return None
    while len(start := file.read(9)) == 9:
        escape, marker, length, _, height, width = struct.unpack(">BBHBHH", start)
        if escape != 0xFF or marker == _START_OF_SCAN:
            break
        if marker in _FRAME_MARKERS:
            return file.tell() - 4, height, width
        file.seek(2 + length - len(start), io.SEEK_CUR)
    return None
