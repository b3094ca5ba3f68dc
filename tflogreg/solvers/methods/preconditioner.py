"""Chooses how good an estimate of the Hessian is worth its cost, and when to make a new one.

The estimates range from a diagonal to the exact Hessian. Where that is cheap it is made at every
step, which is Newton's method. Otherwise a fit starts with a cheaper estimate, and moves to the
next when it has spent about what that costs and is still far from the end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tflogreg.solvers.methods import hessians, proximal, whitening
from tflogreg.solvers.methods.costs import Costs
from tflogreg.solvers.methods.estimates import BlockDiagonal, Estimate
from tflogreg.solvers.objective import Objective, Point

MAX_EXACT_PARAMETERS = 4096
_MAX_MATRIX_WIDTH = 12288
_MAX_MATRIX_ENTRIES = 2**27

# Costs are in passes over the rows. These thresholds were tuned on `benchmarks.everyday`.
_CHEAP = 3.0  # An estimate this cheap is made at every step.
_CHEAP_AT_KINKS = 12.0  # Under L1 or a hinge an old estimate is worth less.
_MAX_FIRST_COST = 100.0  # A fit starts with a diagonal only if any matrix would cost more.
_MIN_STEPS = 3  # It takes this many steps to tell how fast an estimate converges.
_STEPS_PER_COST = 0.6  # A fit pays for a better estimate after this many steps for each pass.
_INEXACT = 3.0  # An estimate that ignores how scores are coupled saves this many times fewer steps.
_MOVED = 0.3  # The curvature counts as changed once the objective has fallen by this share.
_MAX_WEAKENING = 8.0  # It also does once the L2 penalty has fallen by this factor.
_SMALL_GROUP = 100  # Up to this many parameters, a working set saves nothing.
_FLOAT64 = np.dtype(np.float64)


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
        options.append(Option(hessians.pooled, share, costs.of([width], share)))
    if (share := costs.sample_share(sizes)) < 1:
        options.append(Option(best, share, costs.of(sizes, share)))
    return [*options, Option(best, 1.0, costs.of(sizes, 1.0))]


class Preconditioner:
    """Holds the current estimate of the Hessian. It outlives a fit, to serve the next of a path.

    Attributes:
        is_whole: Whether `estimate` is the Hessian of all the rows at the current point.
        is_whitened: Whether estimates are made by `whitening`.
    """

    estimate: Estimate

    def __init__(self, objective: Objective) -> None:
        self._costs = Costs(objective)
        self._options = options = options_by_cost(objective, self._costs)
        self._hessian = hessians.by_score if objective.family.separable else hessians.full
        self._cheap = _CHEAP_AT_KINKS if objective.has_kinks else _CHEAP
        is_affordable = len(options) > 1 and options[1].cost <= _MAX_FIRST_COST
        cheap = [level for level, option in enumerate(options) if self._is_cheap(option)]
        self._level, self._dtype = max([int(is_affordable), *cheap]), self._costs.gram_dtype
        # These describe the last estimate for all the weights: the penalty and the objective when
        # it was made, the steps since then, and the steps since the level last changed.
        self._ridge: np.ndarray | None = None
        self._value, self._age, self._steps = np.inf, 0, 0
        self._weakening = 1.0  # The factor by which its penalty has been changed since.
        self.is_whole = self.is_whitened = self._is_on_working_set = False

    def _is_cheap(self, option: Option) -> bool:
        return option.make is self._hessian and option.cost <= self._cheap

    @property
    def is_newton(self) -> bool:
        """Whether the estimate is the Hessian of all the rows, at every step."""
        option = self._options[self._level]
        return option.share == 1 and self._is_cheap(option)

    @property
    def is_exact(self) -> bool:
        """Whether the estimate is the current Hessian in float64."""
        return self.is_whole and (self._dtype == _FLOAT64 or self._is_on_working_set)

    def prepare(self, objective: Objective) -> None:
        """Tells `objective` whether the next estimate is likely to need its rows' Hessians."""
        is_renewing = not self._age and self._is_cheap(self._options[self._level])
        objective.keeps_hessians = is_renewing or self._is_on_working_set

    def begin(self, objective: Objective, point: Point) -> None:
        """Makes `estimate` ready for the first step of a fit."""
        if self._use_working_set(objective, point, 0):
            return
        is_same = self._ridge is not None and np.array_equal(objective.ridge, self._ridge)
        # A better estimate has to be factorised anew for each penalty, so only the steps under one
        # of them can pay for it.
        self._steps = self._steps if is_same else 0
        is_costly = not self._is_cheap(self._options[self._level])
        if is_costly and (is_same or self._adopt_ridge(objective.ridge)):
            self._value, self.is_whole = point.value, False
        else:
            self._renew(objective, point)

    def _adopt_ridge(self, ridge: np.ndarray) -> bool:
        """Puts a slightly weaker penalty into the matrices at hand, and says whether it could."""
        if self._ridge is None or type(self.estimate) is not BlockDiagonal or self.is_whitened:
            return False
        factor = ridge.max() / self._ridge.max()
        self._weakening *= factor
        is_near = 1 / _MAX_WEAKENING < self._weakening < 1
        if not (is_near and np.allclose(ridge, factor * self._ridge, 1e-12, 0)):
            return False
        self.estimate = BlockDiagonal([m.with_ridge_times(factor) for m in self.estimate.matrices])
        self._ridge = ridge
        return True

    def advance(self, objective: Objective, point: Point, steps_left: float) -> bool:
        """Follows a step, given a guess at how many remain. Says whether `estimate` is new."""
        self._age, self._steps, self.is_whole = self._age + 1, self._steps + 1, False
        if self._use_working_set(objective, point, min(self._steps * _STEPS_PER_COST, steps_left)):
            return True
        here, above = self._options[self._level], min(self._level + 1, len(self._options) - 1)
        make, _, cost = self._options[above]
        cost *= 1 if make is self._hessian else _INEXACT
        is_due = self._steps >= max(_STEPS_PER_COST * cost, _MIN_STEPS)
        has_moved = self._value - point.value > _MOVED * point.value
        if self._is_on_working_set or self.is_newton or (self._is_cheap(here) and has_moved):
            self._steps = 0
        elif above and is_due and steps_left >= cost + _MIN_STEPS:
            self._level, self._steps = above, 0
        elif not (has_moved and self._age >= max(2 * here.cost, self._steps / 2)):
            return False
        self._renew(objective, point)
        return True

    def sharpen(self, objective: Objective, point: Point) -> bool:
        """Makes an estimate that resolves more directions, and says whether there is one."""
        if not (self._level or self._is_on_working_set):
            if len(self._options) == 1 or self._options[1].cost > _MAX_FIRST_COST + self._steps:
                return False
            self._level = 1
        elif self._dtype == _FLOAT64 or self._is_on_working_set:
            if self.is_whitened:
                return False
            self.is_whitened = True
        self._dtype = _FLOAT64
        if not self._use_working_set(objective, point, np.inf if self._is_on_working_set else 0):
            self._renew(objective, point)
        return True

    def cheap_hessian(self, objective: Objective, theta: np.ndarray) -> Any:
        """The Hessian at the end of a fit, or that of a sample, if one is at hand or affordable."""
        if self.is_whole and not self._is_on_working_set:
            return self.estimate
        for make, share, cost in self._options:
            if make is self._hessian and cost <= _CHEAP_AT_KINKS:
                return make(objective, Point(theta, np.nan, theta), share, self._dtype)
        return None

    def _renew(self, objective: Objective, point: Point) -> None:
        make, share, _ = self._options[self._level]
        vars(self).pop("estimate", None)  # This frees the old matrices first.
        if self.is_whitened and self._level:
            self.estimate = whitening.estimate(make, objective, point, share)
        else:
            self.estimate = make(objective, point, share, self._dtype)
        self._ridge, self._value, self._age = objective.ridge, point.value, 0
        self._weakening = 1.0
        self.is_whole, self._is_on_working_set = make is self._hessian and share == 1, False

    def _use_working_set(self, objective: Objective, point: Point, credit: float) -> bool:
        """Under L1, makes the Hessian of the weights that can move, if that is cheap enough."""
        if not objective.has_l1 or (
            self._is_cheap(self._options[self._level]) and objective.shape[1] <= _SMALL_GROUP
        ):
            return False
        chosen = proximal.working_set(objective, point)
        sizes = chosen.sum(1).tolist()
        if max(sizes) > MAX_EXACT_PARAMETERS or self._costs.of(sizes, 1) > self._cheap + credit:
            return False
        columns = [np.flatnonzero(own) for own in objective.by_score(chosen)]
        if self.is_whitened:
            self.estimate = whitening.estimate(self._hessian, objective, point, 1.0, columns)
        else:
            self.estimate = self._hessian(objective, point, 1.0, _FLOAT64, columns)
        self._ridge, self.is_whole, self._is_on_working_set = None, True, True
        return True
