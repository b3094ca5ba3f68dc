"""Holding out a share of the rows of each class."""

import numpy as np

TEST_FRACTION = 0.2  # The share of the rows that become the test set of a source that has none.
VALIDATION_FRACTION = 0.1  # The share of the training rows that is held out to choose settings.


def stratified_split(
    labels: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted indices of the rows kept and of the `fraction` held out, class by class.

    Unlike scikit-learn's split, it accepts rare classes: one row of every class is always kept.

    >>> labels = np.array([0] * 10 + [1] * 20 + [2])
    >>> kept, held = stratified_split(labels, 0.1, seed=0)
    >>> labels[held].tolist()
    [0, 1, 1]
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    rank, size = np.arange(len(labels)) - np.repeat(starts, counts), np.repeat(counts, counts)
    # Each class is spread evenly over (0, 1), so the lowest positions are a proportional sample.
    position = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    count = min(max(1, round(fraction * len(labels))), len(labels) - len(counts))
    if count < 1:
        raise ValueError(
            "Rows can't be held out unless some class has two or more. "
            f"Received: {len(labels)} rows in {len(counts)} classes."
        )
    order = order[np.argsort(position, kind="stable")]
    return np.sort(order[count:]), np.sort(order[:count])
