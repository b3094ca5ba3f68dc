"""Choosing the one size that all the images of a data set are read at."""

import math
import numbers
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tflogreg import memory
from tflogreg.datasets.decoding.framing import Framing

DEFAULT_SIDE = 32
MAX_SIDE = 4096

type Size = tuple[int, int]  # The height and the width.
type ImageSize = int | Sequence[int] | None  # As users give it: a side, or a height and a width.


@dataclass(frozen=True)
class Sizing:
    """What decides the shape of the images.

    Attributes:
        requested: the user's size, which overrides the others.
        backbone: the size that the features' backbone expects.
        default: the size for images that don't share one that fits.
        max_shared_pixels: the most pixels of a shared size that is kept.
        channels, crop, framing, interpolation: as in `ImageFormat`.
    """

    requested: Size | None = None
    backbone: Size | None = None
    default: Size = (DEFAULT_SIDE, DEFAULT_SIDE)
    max_shared_pixels: int = 640 * 480
    channels: int = 3
    crop: float = 1.0
    framing: Framing = "cover"
    interpolation: str = "bicubic"

    def choose(self, sizes: Collection[Size], count: int) -> tuple[Size, list[str]]:
        """The size for `count` images of these distinct `sizes`, and a note if any is scaled."""
        shared = next(iter(sizes)) if len(sizes) == 1 else None
        size = self.requested or self.backbone
        if shared and (shared == size or (size is None and self.keeps(shared, count))):
            return shared, []
        if self.requested:
            reason = "as requested"
        elif self.backbone:
            reason = "the backbone's size"
        else:
            reason = "the default; --image-size sets another"
        size = size or self.default
        found = f"are {described(shared)}" if shared else f"have {len(sizes):,} different sizes"
        how = (
            "scaled" if (self.framing, self.crop) == ("stretch", 1) else "scaled and centre-cropped"
        )
        return size, [f"The images {found}. They are {how} to {described(size)} ({reason})."]

    def keeps(self, size: Size, count: int) -> bool:
        """Whether `count` images that all have this size are small enough to keep it."""
        pixels = math.prod(size)
        return pixels <= self.max_shared_pixels and count * pixels * self.channels <= memory.limit()


def checked_size(image_size: ImageSize) -> Size | None:
    """The user's `image_size` as (height, width)."""
    if image_size is None:
        return None
    sides = list(image_size) if isinstance(image_size, Sequence) else [image_size] * 2
    if len(sides) != 2 or not all(
        isinstance(side, numbers.Integral) and 1 <= int(side) <= MAX_SIDE for side in sides
    ):
        raise ValueError(
            f"`image_size` must be a side, or a height and a width, from 1 to {MAX_SIDE} pixels. "
            f"Received: {image_size!r}."
        )
    return int(sides[0]), int(sides[1])


def described(size: Sequence[int]) -> str:
    """A (height, width) as people write it, with the width first."""
    return f"{size[1]}×{size[0]}"
