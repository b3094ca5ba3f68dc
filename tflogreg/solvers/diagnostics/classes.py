"""Checks that the family can be fitted, that the labels suit it, and that every class has rows."""

import numpy as np

from tflogreg.families import Family
from tflogreg.families import labels as label_rules
from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.data.design import Design


def check_classes(design: Design, family: Family) -> None:
    """Raises for labels of the wrong shape or range, and for a class without rows."""
    count, first = family.num_classes, next(iter(design.blocks(family.num_scores)))
    if not family.convex:
        raise ValueError(
            "Only a convex loss can be fitted exactly. Train with `model.fit`, or choose another "
            f"loss. Received: {family}"
        )
    if first.offset is not None and family.num_scores > 1 and not family.has_thresholds:
        raise ValueError(
            "An `offset` is added to a row's one score, so it needs two classes. "
            f"Received: {family.num_scores} scores a row"
        )
    shape = first.labels.shape[1:]
    shapes = [(count,)] if family.multilabel else [(), (count,)][: 1 + family.takes_soft_labels]
    if shape not in shapes:
        raise ValueError(
            f"Each row's label must have the shape {' or '.join(map(str, shapes))}. "
            f"Received: {shape}"
        )

    def tally(block: Block) -> list:
        labels, slack = block.labels, label_rules.ROUNDING_SLACK
        is_valid = label_rules.is_valid(family, labels)
        if shape:
            return [(~is_valid).sum(), (labels > slack).sum(0), (labels < 1 - slack).sum(0)]
        return [(~is_valid).sum(), np.bincount(labels[is_valid], minlength=count), np.ones(count)]

    invalid, positives, negatives = design.total(tally, family.num_scores)
    if invalid:
        expected = label_rules.describe(family, "one_hot" if shape else "integer")
        raise ValueError(f"The labels must be {expected}. Received: {invalid} others")
    if family.multilabel and count > 1:
        for label in np.flatnonzero((positives == 0) | (negatives == 0)):
            missing = "negative" if positives[label] else "positive"
            raise ValueError(
                f"Label {label} has no rows of its {missing} class (rows of weight 0 don't "
                "count), so it can't be fitted. Add such rows, or leave that label out."
            )
    elif not (positives := np.append(negatives, positives) if count == 1 else positives).all():
        missing = ", ".join(map(str, np.flatnonzero(positives == 0)[:10]))
        raise ValueError(
            f"Each of the {len(positives)} classes needs rows of positive weight. Add some, or "
            f"build the model with fewer classes. Received: no rows of class {missing}"
        )
