"""Finding identical images, which would inflate a score if a split separated them."""

import collections
import hashlib
import os
from collections.abc import Sequence

import numpy as np

from tflogreg.datasets.decoding.images import ImageSource


def find_groups(sources: Sequence[ImageSource] | np.ndarray) -> np.ndarray:
    """For each image, the position of the first one that has the same bytes.

    A file is read only if another has its size.
    """
    sizes = [os.path.getsize(source) if isinstance(source, str) else None for source in sources]
    counts = collections.Counter(sizes)
    groups = np.arange(len(sources))
    first: dict[bytes, int] = {}
    for row, size in enumerate(sizes):
        if counts[size] > 1:
            groups[row] = first.setdefault(digest(sources[row]), row)
    return groups


def describe(
    groups: np.ndarray,
    labels: np.ndarray,
    num_train: int,
    sources: Sequence[ImageSource] | np.ndarray,
) -> list[str]:
    """Notes on identical images. Any rows after the first `num_train` are the user's test set."""
    rows = np.arange(len(groups))
    is_copy, is_test = groups != rows, rows >= num_train
    findings = {
        "image(s) are copies of others. Identical images stay on one side whenever rows are set "
        "aside, so that they can't inflate a score.": is_copy & ~is_test,
        "test image(s) are copies of training images, which inflates the test scores. Remove them "
        "from one of the two sets.": is_test & (groups < num_train),
        "image(s) are copies of an image in another class. Keep each in one class only.": (
            labels != labels[groups]
        ),
    }

    def name(row: int) -> str:
        if isinstance(source := sources[row], str):
            return source
        return f"row {row}" if row < num_train else f"test row {row - num_train}"

    return [
        f"{found.sum():,} {text} For example, {name(int(found.argmax()))} is the same as "
        f"{name(groups[found.argmax()])}."
        for text, found in findings.items()
        if found.any()
    ]


def digest(source: ImageSource) -> bytes:
    if isinstance(source, str):
        with open(source, "rb", buffering=0) as file:
            source = file.read()
    return hashlib.sha256(source if isinstance(source, bytes) else source.tobytes()).digest()
