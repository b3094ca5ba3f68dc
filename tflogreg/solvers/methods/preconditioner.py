"""Chooses how good an estimate of the Hessian is worth its cost, and when to make a new one.

The estimates range from a diagonal to the exact Hessian. Where that is cheap it is made at every
step, which is Newton's method. Otherwise a fit starts with a cheaper estimate, and moves to the
next when it has spent about what that costs and is still far from the end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflogreg.solvers.methods import hessians, proximal, whitening
from tflogreg.solvers.methods.costs import Costs
from tflogreg.solvers.methods.estimates import BlockDiagonal, Estimate
from tflogreg.solvers.objective import Objective, Point

MAX_EXACT_PARAMETERS = 4096
_MAX_MATRIX_WIDTH = 12288
_MAX_MATRIX_ENTRIES = 2**27

# Costs are in passes over the rows.
_CHEAP = 3  # An estimate this cheap is made at every step.
_CHEAP_AT_KINKS = 12  # With L1 or a hinge, an old estimate is worth less.
_MAX_FIRST_COST = 100
_MOVED = 0.01  # The curvature counts as changed once the objective falls by this share.
_PATIENCE = 0.33


class Option(NamedTuple):
    """A way to estimate the Hessian, from `share` of the rows."""

    make: Callable[..., Estimate]
    share: float
    cost: float


def options_by_cost(objective: Objective, costs: Costs) -> list[Option]:
    """The estimates that fit in memory, from the crudest."""
    design, k = objective.design, objective.num_scores
    width = design.width
    options = [Option(hessians.diagonal, 1.0, Costs.DIAGONAL)]
    if width > _MAX_MATRIX_WIDTH:
        return options
    best: Callable
    if not objective.family.separable and k * width <= MAX_EXACT_PARAMETERS:
        best, sizes = hessians.full, [k * width]
    elif k == 1 or k * width**2 <= _MAX_MATRIX_ENTRIES:
        best, sizes = hessians.by_score, [width] * k
    else:
        best, sizes = hessians.pooled, [width]
    if k > 1:
        share = costs.sample_share([width])
        options.append(Option(hessians.pooled, share, costs.of_matrices([width], share)))
    if (share := costs.sample_share(sizes)) < 1:
        options.append(Option(best, share, costs.of_matrices(sizes, share)))
    return [*options, Option(best, 1.0, costs.of_matrices(sizes, 1.0))]


class Preconditioner:
    """Holds the current estimate of the Hessian. It outlives a fit, to serve the next of a path.

    Attributes:
        is_exact: Whether `estimate` is the Hessian at the current point, in float64.
    """

    estimate: Estimate

    def __init__(self, objective: Objective) -> None:
        self._costs = Costs(objective)
        self._options = options = options_by_cost(objective, self._costs)
        self._dtype = self._costs.gram_dtype
        self._exact = hessians.by_score if objective.family.separable else hessians.full
        has_kinks = objective.has_l1 or objective.family.has_margin
        self._cheap = _CHEAP_AT_KINKS if has_kinks else _CHEAP
        is_affordable = len(options) > 1 and options[1].cost <= _MAX_FIRST_COST
        cheap = [level for level, option in enumerate(options) if self._is_cheap(option)]
        self._level = max([int(is_affordable), *cheap])
        self._value = np.inf  # The objective where the estimate was made.
        self._age = self._steps = 0  # The steps since then, and since the level changed.
        self._ridge: np.ndarray | None = None
        self.is_exact = self.is_whole = self.is_whitened = False

    def _is_cheap(self, option: Option) -> bool:
        return option.make is self._exact and option.cost <= self._cheap

    @property
    def is_newton(self) -> bool:
        """Whether the estimate is the Hessian of all the rows, at every step."""
        option = self._options[self._level]
        return option.share == 1 and self._is_cheap(option)

    def prepare(self, objective: Objective) -> None:
        """Tells `objective` whether the next estimate will need its rows' Hessians."""
        objective.keeps_hessians = self.is_whole or self._is_cheap(self._options[self._level])

    def begin(self, objective: Objective, point: Point) -> None:
        """Makes `estimate` ready for the first step of a fit."""
        is_same = self._ridge is not None and np.array_equal(objective.ridge, self._ridge)
        if self._use_working_set(objective, point, 0):
            return
        if is_same and not self._is_cheap(self._options[self._level]):
            self._value, self.is_exact, self.is_whole = point.value, False, False
        else:
            self._renew(objective, point)

    def advance(self, objective: Objective, point: Point, steps_left: float) -> bool:
        """Follows a step, given a guess at how many remain. Says whether `estimate` is new."""
        self._age, self._steps = self._age + 1, self._steps + 1
        self.is_exact = self.is_whole = False
        if self._use_working_set(objective, point, min(self._steps * _PATIENCE, steps_left)):
            return True
        here = self._options[self._level]
        above = min(self._level + 1, len(self._options) - 1)
        cost = self._options[above].cost
        has_moved = self._value - point.value > _MOVED * point.value
        if self._ridge is None or self.is_newton or (self._is_cheap(here) and has_moved):
            self._steps = 0
        elif above and self._steps >= max(_PATIENCE * cost, 3) and steps_left >= cost + 3:
            self._level, self._steps = above, 0
        elif not (has_moved and self._age >= max(2 * here.cost, self._steps / 2)):
            return False
        self._renew(objective, point)
        return True

    def sharpen(self, objective: Objective, point: Point) -> bool:
        """Makes an estimate that resolves more directions. Says whether there was one."""
        is_diagonal = self._level == 0 and self._ridge is not None
        if is_diagonal:
            if len(self._options) == 1 or self._options[1].cost > _MAX_FIRST_COST + self._steps:
                return False
            self._level = 1
        elif self._dtype == np.float64:
            if self.is_whitened:
                return False
            self.is_whitened = True
        self._dtype, self._steps = np.dtype(np.float64), 0
        self.is_exact = self.is_whole = False
        if not self._use_working_set(objective, point, 0):
            self._renew(objective, point)
        return True

    def cheap_hessian(self, objective: Objective, theta: np.ndarray) -> BlockDiagonal | None:
        """The Hessian at the end of a fit, or that of a sample, if one is at hand or affordable."""
        if self.is_whole and self._ridge is not None and isinstance(self.estimate, BlockDiagonal):
            return self.estimate
        for make, share, cost in self._options:
            if make is self._exact and cost <= _CHEAP_AT_KINKS:
                return self._exact(objective, Point(theta, np.nan, theta), share, self._dtype)
        return None

    def _renew(self, objective: Objective, point: Point) -> None:
        make, share, _ = self._options[self._level]
        vars(self).pop("estimate", None)  # This frees the old matrices first.
        if self.is_whitened and self._level:
            self.estimate = whitening.estimate(make, objective, point, share)
        else:
            self.estimate = make(objective, point, share, self._dtype)
        self._value, self._age, self._ridge = point.value, 0, objective.ridge
        self.is_hessian = make is self._exact
        self.is_whole = self.is_hessian and share == 1
        self.is_exact = self.is_whole and self._dtype == np.float64

    def _use_working_set(self, objective: Objective, point: Point, credit: float) -> bool:
        """Under L1, makes the Hessian of the weights that can move, if that is cheap enough."""
        if not objective.has_l1 or (self.is_newton and objective.shape[1] < 100):
            return False
        chosen = proximal.working_set(objective, point)
        sizes = chosen.sum(1).tolist()
        cost = self._costs.of_matrices(sizes, 1.0)
        if max(sizes) > MAX_EXACT_PARAMETERS or cost > self._cheap + credit:
            return False
        columns = [np.flatnonzero(own) for own in objective.by_score(chosen)]
        if self.is_whitened:
            self.estimate = whitening.estimate(self._exact, objective, point, 1.0, columns)
        else:
            self.estimate = self._exact(objective, point, 1.0, np.dtype(np.float64), columns)
        self._ridge, self.is_exact, self.is_whole, self.is_hessian = None, True, True, True
        return True
