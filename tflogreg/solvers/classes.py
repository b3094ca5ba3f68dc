"""Checks that the labels suit the family, and that every class has rows."""

import numpy as np
from numpy.typing import ArrayLike

from tflogreg.families import Family, MultiLabel, Softmax
from tflogreg.solvers.blocks import Block
from tflogreg.solvers.design import Design


def check_classes(design: Design, family: Family) -> None:
    """Raises for labels of the wrong shape or range, and for a class without rows."""
    count, is_multilabel = family.num_classes, isinstance(family, MultiLabel)
    shape = next(design.blocks()).labels.shape[1:]
    shapes = [(count,)] if is_multilabel else [(), (count,)] if type(family) is Softmax else [()]
    if shape not in shapes:
        raise ValueError(
            f"Each row's label must have the shape {' or '.join(map(str, shapes))}. "
            f"Received: {shape}"
        )

    def tally(block: Block) -> tuple[ArrayLike, ...]:
        labels = block.labels
        if shape:
            is_valid = (labels >= 0) & (labels <= 1 if is_multilabel else np.isfinite(labels))
            return (~is_valid).sum(), (labels > 0).sum(0), (labels < 1).sum(0)
        is_valid = (labels >= 0) & (labels < count)
        return (~is_valid).sum(), np.bincount(labels[is_valid], minlength=count), np.ones(count)

    invalid, positives, negatives = design.total(tally)
    if invalid:
        expected = "values from 0 to 1" if shape else f"whole numbers from 0 to {count - 1}"
        raise ValueError(f"The labels must be {expected}. Received: {invalid} others")
    if is_multilabel and count == 1:
        is_multilabel, count, positives = False, 2, np.append(negatives, positives)
    if is_multilabel:
        for label in np.flatnonzero((positives == 0) | (negatives == 0)):
            missing = "negative" if positives[label] else "positive"
            raise ValueError(
                f"Label {label} has no rows of its {missing} class (rows of weight 0 don't "
                "count), so it can't be fitted. Add such rows, or leave that label out."
            )
    elif not positives.all():
        missing = ", ".join(map(str, np.flatnonzero(positives == 0)[:10]))
        raise ValueError(
            f"Each of the {count} classes needs rows of positive weight. Add some, or build the "
            f"model with fewer classes. Received: no rows of class {missing}"
        )
