"""Holding out a share of the rows of each class, once or fold by fold."""

import numpy as np

TEST_FRACTION = 0.2  # The share of the rows that become the test set of a source that has none.
VALIDATION_FRACTION = 0.1  # The share of the training rows that is held out to choose settings.


def stratified_split(
    labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted indices of the rows kept and of the `fraction` held out, class by class.

    Unlike scikit-learn's split, it accepts rare classes: one row of every class is always kept.
    Rows that share a value of `groups`, as identical images do, stay on one side.

    >>> labels = np.array([0] * 10 + [1] * 20 + [2])
    >>> kept, held = stratified_split(labels, 0.1, seed=0)
    >>> labels[held].tolist()
    [0, 1, 1]
    """
    if groups is not None:
        return _split_groups(labels, fraction, seed, groups)
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    rank, size = np.arange(len(labels)) - np.repeat(starts, counts), np.repeat(counts, counts)
    # Each class is spread evenly over (0, 1), so the lowest positions are a proportional sample.
    position = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    count = min(max(1, round(fraction * len(labels))), len(labels) - len(counts))
    if count < 1:
        raise _nothing_to_hold_out(labels, len(labels))
    order = order[np.argsort(position, kind="stable")]
    return np.sort(order[count:]), np.sort(order[:count])


def _split_groups(
    labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split the first row of each group, and let the other rows follow it."""
    first = np.sort(np.unique(groups, return_index=True)[1])
    is_held = np.zeros(len(labels), bool)
    if len(first) > len(np.unique(labels[first])):
        held = first[stratified_split(labels[first], fraction, seed)[1]]
        is_held = np.isin(groups, groups[held])
    # A group with several labels may have taken all the rows of a class with it.
    for label in np.setdiff1d(labels, labels[~is_held]):
        is_held &= groups != groups[np.argmax(labels == label)]
    if not is_held.any():
        raise _nothing_to_hold_out(labels, len(first))
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def stratified_folds(
    labels: np.ndarray, count: int, seed: int, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """The sorted indices of the rows that each of up to `count` folds holds out.

    Each class is spread evenly over the folds, and rows that share a value of `groups` stay in one.
    Every fold leaves a row of every class to train on, so a class's only row is in no fold.

    >>> labels = np.array([0, 0, 0, 0, 1, 1, 2])
    >>> [labels[held].tolist() for held in stratified_folds(labels, 2, seed=0)]
    [[0, 0, 1], [0, 0, 1]]
    """
    groups = np.arange(len(labels)) if groups is None else groups
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    order = order[np.argsort(labels[first[order]], kind="stable")]
    folds = (np.argsort(order) % count)[group_of]
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        if np.ptp(folds[rows]) == 0:
            folds[group_of == group_of[rows[0]]] = -1
    if folds.max() < 0:
        raise _nothing_to_hold_out(labels, len(first))
    return [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]


def _nothing_to_hold_out(labels: np.ndarray, distinct: int) -> ValueError:
    classes = len(np.unique(labels))
    if distinct == len(labels):
        return ValueError(
            "Rows can't be held out unless some class has two or more. "
            f"Received: {len(labels)} rows in {classes} classes."
        )
    return ValueError(
        "Rows can't be held out, because identical images must stay on one side and each "
        f"class needs one to train on. Add more images. Received: {len(labels):,} images in "
        f"{classes:,} classes, of which only {distinct:,} are distinct."
    )
