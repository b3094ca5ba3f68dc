"""Which part of an image is kept when it is scaled to another size.

A shift of one pixel changes a network's features measurably, so a checkpoint's images are framed
with the rounding of the library that it comes from.
"""

from typing import Literal

type Framing = Literal["cover", "stretch", "transformers", "timm"]
"""`"cover"` keeps the proportions exactly, and `"stretch"` gives them up. The other two scale the
shorter side, and round the longer side and the margins as those libraries do."""


def kept_shares(
    old: tuple[int, int], new: tuple[int, int], crop: float, framing: Framing
) -> tuple[float, float, float, float]:
    """The left, top, right and bottom edges of the part that is kept, as shares of the sides.

    The sizes are (height, width). An image is scaled to about `new / crop`, and cropped to `new`.
    """
    scaled: list[float]
    if framing == "cover":
        scale = max(new[0] / old[0], new[1] / old[1]) / crop
        scaled = [max(side * scale, least) for side, least in zip(old, new, strict=True)]
    else:
        height, width = (round(side / crop) for side in new)
        scaled = [height, width]
        if framing != "stretch":
            scaled = [max(height, width * old[0] // old[1]), max(width, height * old[1] // old[0])]
    top, left = ((side - kept) / 2 for side, kept in zip(scaled, new, strict=True))
    if framing != "cover":
        top, left = (round(top), round(left)) if framing == "timm" else (int(top), int(left))
    return (
        left / scaled[1],
        top / scaled[0],
        (left + new[1]) / scaled[1],
        (top + new[0]) / scaled[0],
    )
