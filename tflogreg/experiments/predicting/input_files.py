"""Finding the files that `predict` is asked to label. This needs no TensorFlow."""

import os
from collections.abc import Iterable

from tflogreg.datasets import files

type Location = str | os.PathLike[str]


def is_array_file(path: str) -> bool:
    return path.lower().endswith((".npy", ".npz"))


def check_model(model: Location) -> None:
    if not os.path.exists(os.path.expanduser(model)):
        raise FileNotFoundError(
            "MODEL must be a folder that `sweep` or `compare` wrote, or a .keras file. "
            f"Received: {os.fspath(model)!r}, which doesn't exist."
        )


def list_inputs(
    model: Location, inputs: Location | Iterable[Location]
) -> tuple[list[str], list[str]]:
    """The files that `inputs` name, with each folder replaced by its images, and notes."""
    check_model(model)
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    paths = [os.path.expanduser(location) for location in given]
    found: list[str] = []
    skipped: list[str] = []
    for path in paths:
        found += files.images_under(path, skipped) if os.path.isdir(path) else [path]
    # A missing file among others is reported with the unreadable ones, after the rest are labelled.
    if not any(map(os.path.exists, found)):
        raise FileNotFoundError(
            "INPUT must be image files, folders of images, .npy files or .npz files. Received: "
            f"{', '.join(paths[:5]) or 'nothing'}, where there are none."
        )
    if not skipped:
        return found, []
    return found, [f"Skipped {len(skipped):,} file(s) that aren't images, such as {skipped[0]}."]
