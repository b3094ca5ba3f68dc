"""Chooses how good an estimate of the Hessian is worth its cost, and when to make a new one.

The estimates form a ladder, from a diagonal to the exact Hessian. A fit starts on a rung
that costs only a few passes. It climbs when it has spent about what the next rung costs and is
still far from the end. Where the exact Hessian is cheap it is made at every step: that is Newton's
method. Costs come from the shapes and not from a clock, so a fit can be repeated exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflogreg.solvers import newton
from tflogreg.solvers.metrics import Metric
from tflogreg.solvers.objective import Objective, Point

MAX_EXACT_PARAMETERS = 4096
_MAX_DENSE_WIDTH = 12288
_MAX_MATRIX_BYTES = 2**29

_MAX_FIRST_COST = 100.0
_MOVED = 0.01  # The share by which the objective falls before the curvature counts as changed.


class _Rung(NamedTuple):
    estimate: Callable[[Objective, np.ndarray, float], newton.Estimate]
    share: float
    cost: float
    """In passes over the data."""
    exact: bool = False
    cheap: bool = False
    """Whether it can be made at every step."""


def _ladder(objective: Objective) -> list[_Rung]:
    """The estimates that fit in memory, from the crudest."""
    design, k = objective.design, objective.num_scores
    n, width, entries = design.num_rows, design.width, design.entries
    # Rough seconds on a small machine. Only their ratios matter.
    flop = design.gram_dtype.itemsize * 2.5e-12
    an_entry = design.product_dtype.itemsize * (1e-10 + 1e-11 * k)
    a_row = 2e-9 * width + flop * width**2
    if design.is_sparse:
        an_entry, a_row = 1e-9 * (1 + k), 1e-7 + 1e-8 * (entries / n) ** 2
    a_pass = 1.5e-3 + entries * an_entry + 4e-8 * k * (n + width)
    # Around kinks, steps are dearer and an old Hessian is worth less.
    negligible = 0.04 if objective.has_l1 or objective.has_margin else 0.006

    def rung(estimate: Callable, rows: int, grams: int, parts: int, size: int) -> _Rung:
        rows = min(rows, n)
        a_gram = (3e-4 if design.is_sparse else 5e-5) + 5e-9 * (n + width**2) + rows * a_row
        seconds = grams * a_gram + parts * flop * size**3 / 2
        whole = estimate is (newton.by_score if objective.family.separable else newton.full)
        cheap = whole and seconds < max(0.8 * a_pass, negligible)
        return _Rung(estimate, rows / n, 0.5 + seconds / a_pass, whole and rows == n, cheap)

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
        affordable = len(self._ladder) > 1 and self._ladder[1].cost <= _MAX_FIRST_COST
        cheap = [level for level, rung in enumerate(self._ladder) if rung.cheap]
        self._level = max([int(affordable), *cheap])
        self._estimate: newton.Estimate | None = None
        self._l2 = objective.l2
        self._value = np.inf  # The objective where the estimate was made.
        self._age = self._steps = 0  # The steps since then, and since the last climb.

    @property
    def is_exact(self) -> bool:
        """Whether `metric` is the Hessian at the current point."""
        return self._age == 0 and self._ladder[self._level].exact

    @property
    def is_newton(self) -> bool:
        """Whether it is at every point."""
        return self._ladder[self._level].exact and self._ladder[self._level].cheap

    @property
    def is_diagonal(self) -> bool:
        """Whether `metric` is the crudest estimate."""
        return self._level == 0

    def begin(self, objective: Objective, point: Point) -> None:
        """Prepares `metric` for the first step of a fit."""
        if self._estimate is None or self._ladder[self._level].cheap:
            self._renew(objective, point, self._level)
        else:
            self._value, self._age = point.value, max(self._age, 1)
            if not np.array_equal(objective.l2, self._l2):
                self._factorize(objective)

    def advance(self, objective: Objective, point: Point, steps_left: float) -> bool:
        """Follows a step, given a guess at how many remain. Says whether `metric` changed."""
        self._age += 1
        self._steps += 1
        here = self._ladder[self._level]
        above = min(self._level + 1, len(self._ladder) - 1)
        cost = self._ladder[above].cost
        has_moved = self._value - point.value > _MOVED * point.value
        if here.cheap and (here.exact or has_moved):
            level, self._steps = self._level, 0
        elif above and self._steps >= max(cost / 3, 3) and steps_left >= cost + 3:
            level, self._steps = above, 0
        elif self.is_diagonal and has_moved and self._age >= max(self._steps / 2, 5):
            level = 0
        else:
            return False
        self._renew(objective, point, level)
        return True

    def _renew(self, objective: Objective, point: Point, level: int) -> None:
        self._level, self._value, self._age = level, point.value, 0
        rung = self._ladder[level]
        self._estimate, self.metric = None, Metric([], 0.0)  # Frees the old ones first.
        self._estimate = rung.estimate(objective, point.theta, rung.share)
        self._factorize(objective)

    def _factorize(self, objective: Objective) -> None:
        assert self._estimate is not None
        self._l2 = objective.l2
        self.metric = self._estimate(2.0 * objective.l2[: objective.design.width])
