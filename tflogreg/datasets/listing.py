"""Image files with their classes, however those were given."""

from dataclasses import dataclass

import numpy as np

from tflogreg.datasets import image_set
from tflogreg.datasets.data import Data, from_images
from tflogreg.datasets.sizing import Sizing

type Classes = dict[str, list[str]]  # The image files of each class.


@dataclass(frozen=True)
class Listing:
    """The files of a data set. Without a test part, `test` is empty and all are in `train`."""

    name: str
    train: Classes
    test: Classes
    notes: list[str]

    def readable(self) -> Listing:
        """The listing without the files that can't be decoded, and with a note that names them."""
        parts = self.train, self.test
        paths = [path for part in parts for files in part.values() for path in files]
        causes = {paths[row]: error for row, error in image_set.unreadable(paths).items()}
        if not causes:
            return self
        lines = "".join(f"\n  {path}: {cause}" for path, cause in causes.items())
        train, test = (
            {
                name: kept
                for name, files in part.items()
                if (kept := [path for path in files if path not in causes])
            }
            for part in parts
        )
        if not train or (self.test and not test):
            raise ValueError(f"The {'test ' if train else ''}images can't be read at all:{lines}")
        note = f"Skipped {len(causes):,} image(s) that can't be read:{lines}"
        return Listing(self.name, train, test, [*self.notes, note])

    def opened(self, sizing: Sizing) -> Data:
        """The data set to train on. Its classes are sorted by name."""
        names, parts = sorted(self.train | self.test), (self.train, self.test)
        if len(names) < 2:
            raise ValueError(f"{self.name} must have two classes or more. Received: {names}.")
        paths = [path for part in parts for name in names for path in part.get(name, [])]
        y_train, y_test = (
            np.repeat(np.arange(len(names)), [len(part.get(name, [])) for name in names])
            for part in parts
        )
        return from_images(
            paths, y_train, y_test if self.test else None, sizing, self.name, names, self.notes
        )
