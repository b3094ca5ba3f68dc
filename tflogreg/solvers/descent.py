"""The loop that every method shares, and the test that ends it."""

import enum
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tflogreg.solvers.lbfgs import QuasiNewton
from tflogreg.solvers.line_search import search
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.preconditioner import Preconditioner
from tflogreg.solvers.proximal import ProximalQuasiNewton

GOOD_ENOUGH = 1e-6
"""The relative gap that still counts as the optimum when rounding allows no better."""

_NO_GAP = 1e-24
_PATIENCE = 20


class Ending(enum.Enum):
    """Why the steps stopped."""

    OPTIMUM = enum.auto()
    LIMIT = enum.auto()
    ROUNDING = enum.auto()


class Outcome(NamedTuple):
    """The last point, and why it is the last."""

    point: Point
    ending: Ending


class Budget:
    """Counts the steps of all the descents that make up one fit, and reports each."""

    def __init__(self, limit: int, on_step: Callable[[float], None] | None = None) -> None:
        self.limit, self.spent, self._on_step = limit, 0, on_step

    def spend(self, value: float) -> None:
        """Notes a step that reached this value of the objective."""
        self.spent += 1
        if self._on_step:
            self._on_step(value)


def magnitude(objective: Objective, point: Point) -> float:
    """What gaps are relative to. Without a penalty the objective may head for 0."""
    return max(point.value, 1e-100 if objective.penalty.on_kernel else 1e-3)


class _Progress:
    """Estimates the gap to the optimum from the decreases that the steps promise."""

    def __init__(self) -> None:
        self._promises: list[float] = []
        self._least_promise = self._least_value = math.inf
        self.idle_steps = 0

    def record(self, promise: float, value: float, noise: float) -> None:
        self._promises.append(max(promise, 1e-300))
        self.idle_steps += 1
        if promise < 0.9 * self._least_promise or value < self._least_value - noise:
            self._least_promise = min(promise, self._least_promise)
            self._least_value, self.idle_steps = min(value, self._least_value), 0

    def gap(self, exact: bool) -> float:
        # An inexact Hessian promises too little, and more so the longer the fit takes.
        if exact:
            return self._promises[-1]
        return 2.0 * sum(self._promises[-1 - len(self._promises) // 20 :])

    def steps_left(self, target: float) -> float:
        span = min(max(len(self._promises) // 4, 3), len(self._promises) - 1)
        rate = math.log(self._promises[-1 - span] / self._promises[-1]) / max(span, 1)
        return math.log(self._promises[-1] / target) / rate if rate > 0 else math.inf

    def is_stuck(self) -> bool:
        return self.idle_steps > _PATIENCE + len(self._promises) // 4


def descend(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    tol: float,
    budget: Budget,
) -> Outcome:
    """Steps from `theta` until the objective is within `tol` of its minimum, relatively."""
    kind = ProximalQuasiNewton if objective.has_l1 else QuasiNewton
    precision = 1e-6 if objective.design.product_dtype == np.float32 else 1e-12
    point = objective.at(theta)
    if not math.isfinite(point.value):  # A warm start from far away.
        point = objective.at(np.zeros_like(theta))
    preconditioner.begin(objective, point)
    method, progress = kind(objective, preconditioner.metric), _Progress()
    while True:
        size = magnitude(objective, point)
        step, promise = method.propose(point)
        progress.record(promise, point.value, precision * size)
        gap = progress.gap(preconditioner.is_exact or promise == 0) / size
        # One outlier's curvature can hide a real gap from any Hessian, but not from the gradient.
        steepness = np.abs(objective.steepest(point)).max(initial=0.0) / size
        is_level = steepness <= math.sqrt(tol) * (0.1 if preconditioner.metric.has_outlier else 10)
        if gap <= tol and (is_level or gap <= _NO_GAP):
            if preconditioner.is_exact or objective.has_l1:
                # Newton's last step doubles the digits, and a proximal one makes the zeros exact.
                last = objective.at(point.theta + step)
                point = last if last.value <= point.value + precision * size else point
            return Outcome(point, Ending.OPTIMUM)
        if budget.spent >= budget.limit:
            return Outcome(point, Ending.LIMIT)
        better = None
        if not progress.is_stuck():
            better = search(objective, point, step, precision * size, preconditioner.is_exact)
        if better is None:
            if method.pairs and not progress.is_stuck():
                method = kind(objective, preconditioner.metric)
                continue
            return Outcome(
                point, Ending.OPTIMUM if promise <= 0.1 * GOOD_ENOUGH * size else Ending.ROUNDING
            )
        budget.spend(better.value)
        steps_left = progress.steps_left(tol * size) if gap > tol else math.inf
        previous = method
        if preconditioner.advance(objective, better, steps_left):
            method = kind(objective, preconditioner.metric)
            if preconditioner.is_diagonal:  # Which knows less than the steps have shown.
                method.inherit(previous)
        else:
            method.learn(point, better)
        # Only the penalty acts along a common shift of the scores, too weakly for the steps.
        point = objective.recentered(better) if objective.has_l1 else better
