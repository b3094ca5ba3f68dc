"""How a loss class describes itself to an exact fit."""

from typing import NamedTuple

import numpy as np

from tflogreg.families import Family


class FamilyForm(NamedTuple):
    """A loss with its options, as `factor` times a family's loss of a last layer's scores."""

    family: Family
    kind: str
    """How the labels are written: one of `families.labels.KINDS`."""
    activation: str = "linear"
    """What must turn the scores into the predictions."""
    factor: float = 1.0
    smoothing: float = 0.0
    class_weight: np.ndarray | None = None
    ignore_class: int | None = None
