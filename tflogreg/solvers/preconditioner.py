"""Chooses how good an estimate of the Hessian is worth its cost, and when to make a new one.

The estimates form a ladder, from a diagonal to the exact Hessian. A fit starts on the highest rung
that costs only a few passes. It climbs when it has spent about what the next rung costs and is
still far from the end. Where the exact Hessian is cheap it is made at every step: that is Newton's
method. Costs come from the shapes and not from a clock, so a fit can be repeated exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflogreg.solvers import newton
from tflogreg.solvers.objective import Objective, Point

MAX_EXACT_PARAMETERS = 4096
_MAX_DENSE_WIDTH = 12288
_MAX_MATRIX_BYTES = 2**29

# In passes over the data.
_FIRST_COST = 40.0
_CHEAP = 4.0


class _Rung(NamedTuple):
    estimate: Callable[[Objective, np.ndarray, float], newton.Estimate]
    share: float
    cost: float
    exact: bool = False


def _ladder(objective: Objective) -> list[_Rung]:
    """The estimates that fit in memory, from the crudest."""
    design, k = objective.design, objective.num_scores
    n, width, entries = design.num_rows, design.width, design.entries
    # Rough seconds on a small machine. Only their ratios matter.
    flop = design.gram_dtype.itemsize * 2.5e-12
    an_entry = design.product_dtype.itemsize * (8e-11 + 1e-11 * k)
    a_row = 1e-9 * width + flop * width**2
    if design.is_sparse:
        an_entry, a_row = 1e-9 * (1 + k), 1e-7 + 1e-8 * (entries / n) ** 2
    a_pass = 1.5e-3 + entries * an_entry + 4e-8 * k * (n + width)

    def rung(estimate: Callable, rows: int, grams: int, parts: int, size: int) -> _Rung:
        rows = min(rows, n)
        a_gram = (3e-4 if design.is_sparse else 5e-5) + 5e-9 * (n + width**2) + rows * a_row
        seconds = grams * a_gram + parts * flop * size**3 / 2
        whole = estimate is (newton.by_score if objective.family.separable else newton.full)
        return _Rung(estimate, rows / n, 0.7 + seconds / a_pass, whole and rows == n)

    ladder = [_Rung(newton.diagonal, 1.0, 2.0)]
    if width > _MAX_DENSE_WIDTH:
        return ladder
    sample = design.sample_size
    if k > 1:
        ladder.append(rung(newton.scaled_gram, sample, 1, 1, width))
    if not objective.family.separable and k * width <= MAX_EXACT_PARAMETERS:
        best = newton.full, k * (k + 1) // 2, 1, k * width
    elif k == 1 or k * width**2 * design.gram_dtype.itemsize <= _MAX_MATRIX_BYTES:
        best = newton.by_score, k, k, width
    else:
        best = newton.shared, 1, 1, width
    if 2 * sample < n:
        ladder.append(rung(best[0], sample, *best[1:]))
    return [*ladder, rung(best[0], n, *best[1:])]


class Preconditioner:
    """The current estimate of the Hessian. It outlives a fit, to serve the next along a path."""

    def __init__(self, objective: Objective) -> None:
        self._ladder = _ladder(objective)
        self._level = max(i for i, rung in enumerate(self._ladder) if rung.cost <= _FIRST_COST)
        self._estimate: newton.Estimate | None = None
        self._value, self._age = np.inf, 0
        self._least_damping = 1e-6 if objective.design.product_dtype == np.float32 else 1e-13
        self._damping = self._least_damping

    @property
    def is_exact(self) -> bool:
        """Whether `metric` is the Hessian at the current point."""
        return self._age == 0 and self._ladder[self._level].exact

    def begin(self, objective: Objective, point: Point) -> None:
        """Prepares `metric` for the first step of a fit."""
        if self._estimate is None or self._ladder[self._level].cost <= _CHEAP:
            self._renew(objective, point, self._level)
        else:
            self._value, self._age = point.value, max(self._age, 1)
            self._factorize(objective)

    def advance(self, objective: Objective, point: Point, steps_left: float) -> bool:
        """Follows a step, given a guess at how many remain. Says whether `metric` changed."""
        self._age += 1
        level = min(self._level + 1, len(self._ladder) - 1)
        here, above = self._ladder[self._level], self._ladder[level]
        has_moved = self._value - point.value > 3e-3 * point.value
        if above.exact and above.cost <= _CHEAP:
            pass
        elif here.estimate is not newton.diagonal and here.cost <= _CHEAP and has_moved:
            level = self._level
        elif self._age < max(above.cost / 2, 3) or steps_left < above.cost + 3:
            if not (here.estimate is newton.diagonal and has_moved and self._age >= 30):
                return False
            level = self._level
        elif above.estimate is newton.diagonal and not (has_moved and self._age >= 10):
            return False
        self._renew(objective, point, level)
        return True

    def _renew(self, objective: Objective, point: Point, level: int) -> None:
        self._level, self._value, self._age = level, point.value, 0
        rung = self._ladder[level]
        self._estimate = self.metric = None  # type: ignore[assignment]  # Frees them first.
        self._estimate = rung.estimate(objective, point.theta, rung.share)
        self._factorize(objective)

    def _factorize(self, objective: Objective) -> None:
        assert self._estimate is not None
        self.metric = self._estimate(2.0 * objective.l2[: objective.design.width], self._damping)
