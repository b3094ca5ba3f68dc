"""Reading a PNG file whose metadata Pillow refuses, as it does any that unpacks to a megabyte."""

import io
import struct

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_METADATA = (b"iCCP", b"zTXt", b"iTXt", b"tEXt")


def stripped(source: str | bytes) -> bytes | None:
    """A PNG file's content without its colour profile and text, or None if it has neither."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            return None
        content = file.read()
    kept, start = [], 0
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        end = start + length + 12  # The length, the kind and a checksum take four bytes each.
        if kind not in _METADATA:
            kept.append(content[start:end])
        start = end
    rest = b"".join(kept) + content[start:]
    return _SIGNATURE + rest if len(rest) < len(content) else None
