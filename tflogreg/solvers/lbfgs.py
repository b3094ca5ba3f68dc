"""L-BFGS: corrects a preconditioner by what the latest steps showed of the curvature."""

from collections import deque
from typing import NamedTuple

import numpy as np

from tflogreg.solvers.metrics import Metric
from tflogreg.solvers.objective import Objective, Point


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each group's inner product, as a column."""
    return np.einsum("ij,ij->i", a, b)[:, None]


class Pair(NamedTuple):
    """A step, the change in the gradient, and 1 over their product: 0 where that says nothing."""

    step: np.ndarray
    change: np.ndarray
    inverse: np.ndarray


class QuasiNewton:
    """Steps for a smooth objective. With an exact `metric` and no memory they are Newton's.

    SciPy's L-BFGS takes no preconditioner, and would make all the groups share one step length.
    """

    def __init__(self, objective: Objective, metric: Metric) -> None:
        self.objective, self.metric = objective, metric
        is_dear = objective.has_l1 or np.prod(objective.shape) > 2**16
        self.pairs: deque[Pair] = deque(maxlen=8 if is_dear else 20)
        self.scale = np.ones((objective.shape[0], 1))
        self._solved_gradient: np.ndarray | None = None
        self._solved_changes: deque[np.ndarray] = deque(maxlen=self.pairs.maxlen)

    def propose(self, point: Point) -> tuple[np.ndarray, float]:
        """A step, and the decrease that it promises."""
        # The metric's inverse is linear, so one solve an iteration serves the whole recursion.
        if self._solved_gradient is None:
            self._solved_gradient = self._solve(point.gradient)
        residual, step = point.gradient.copy(), self._solved_gradient.copy()
        shares = []
        for pair, solved in zip(reversed(self.pairs), reversed(self._solved_changes), strict=True):
            shares.append(pair.inverse * dot(pair.step, residual))
            residual -= shares[-1] * pair.change
            step -= shares[-1] * solved
        step *= self.scale
        for pair, share in zip(self.pairs, reversed(shares), strict=True):
            step += (share - pair.inverse * dot(pair.change, step)) * pair.step
        return -step, 0.5 * float(np.abs(dot(step, point.gradient)).sum())

    def learn(self, before: Point, after: Point) -> None:
        """Remembers a step that was taken."""
        pair = self._pair(before, after)
        solved_gradient = self._solve(after.gradient)
        self._remember(pair, solved_gradient - self._solved_gradient)
        self._solved_gradient = solved_gradient

    def inherit(self, other: "QuasiNewton") -> None:
        """Takes over the memory of a method that had another metric."""
        for pair in other.pairs:
            self._remember(pair)

    def _pair(self, before: Point, after: Point) -> Pair:
        step, change = after.theta - before.theta, after.gradient - before.gradient
        product = dot(step, change)
        # Along a straight stretch of a hinge, the change is rounding noise.
        is_curved = product > 1e-8 * np.abs(dot(step, self.objective.steepest(before))) + 1e-200
        return Pair(step, change, np.divide(1, product, np.zeros_like(product), where=is_curved))

    def _remember(self, pair: Pair, solved: np.ndarray | None = None) -> None:
        solved = self._solve(pair.change) if solved is None else solved
        self.pairs.append(pair)
        self._solved_changes.append(solved)
        norm = pair.inverse * dot(pair.change, solved)
        np.divide(1.0, norm, out=self.scale, where=norm > 1e-100)

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        # Nothing but the ridge curves along a common shift of all the scores: stay out of there.
        return self.objective.centered(self.metric.solve(gradient))
