"""Follows the optimum of one score along a path of L1 penalties, in about one pass for each.

The quadratic model at one optimum predicts the next, and the pass at that prediction usually just
confirms it (Park and Hastie, 2007). The model's Hessian is carried along: only the rows whose
curvature has changed much are replaced in it. There is no line search, so the follower gives up
where the steps don't converge, and the general method takes over.
"""

import numpy as np

from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.methods import hessians, lasso, verdict
from tflogreg.solvers.methods.descent import Ending, Outcome, StepCounter
from tflogreg.solvers.methods.estimates import BlockDiagonal
from tflogreg.solvers.methods.preconditioner import MAX_EXACT_PARAMETERS
from tflogreg.solvers.objective import Objective, Point

NEAR = 0.98
"""A weight may be about to leave 0 if its gradient is this share of its penalty."""

_SOON = 0.8  # At this share it is likely to within a few strengths.
_LEAST_SPARE = 32  # The Hessian covers this many zero weights, or half as many as the others.
_ALL_COLUMNS = 128  # Up to this width, gathering columns costs as much as it saves.
# Each row's curvature in the Hessian is within the first factor of the true one. Once one isn't,
# all that are beyond the second are replaced, so that one factorisation serves many steps.
_DRIFT, _STALE = 2.5, 1.5
_INEXACT_PASSES, _MAX_PASSES = 2, 10  # After the first few, the Hessian is made anew each time.
_KEPT = 0.8  # A step that an outlier holds back leaves that row about half its curvature, or less.
_NOISE = 1e-12  # The relative rounding error of a value.


def suits(objective: Objective) -> bool:
    """Whether the follower can take this objective."""
    design, family = objective.design, objective.family
    is_plain = design.is_local and not (design.has_outliers or family.has_margin)
    return is_plain and family.num_scores == 1 and objective.penalty.l1 > 0


class _CarriedHessian:
    """The loss's Hessian by some of the weights, which are `columns`."""

    def __init__(self, objective: Objective, point: Point, columns: np.ndarray) -> None:
        self.columns, self._replaced = columns, 0
        is_whole = len(columns) == objective.design.width
        self._features = None if is_whole else hessians.features_among(objective, columns)
        self._held = {i: np.zeros(len(rows.diagonal())) for i, rows in point.hessians.items()}
        self._gram = np.zeros((len(columns), len(columns)), order="F")
        self._replace(objective, point, dict.fromkeys(self._held, True))

    def refresh(self, objective: Objective, point: Point) -> bool:
        """Brings it within `_DRIFT` of the Hessian at `point`, unless a new one is due."""

        def beyond(factor: float) -> dict[int, np.ndarray]:
            both = ((i, self._held[i], rows.diagonal()[:, 0]) for i, rows in point.hessians.items())
            return {i: (own > factor * held) | (held > factor * own) for i, held, own in both}

        if not any(map(np.any, beyond(_DRIFT).values())):
            return True
        is_stale = beyond(_STALE)
        self._replaced += sum(map(np.count_nonzero, is_stale.values()))
        if self._replaced > objective.design.num_rows:  # Rounding errors would build up.
            return False
        self._replace(objective, point, is_stale)
        return True

    def _replace(self, objective: Objective, point: Point, is_stale: dict) -> None:
        def add(block: Block, grams: list[np.ndarray]) -> None:
            held, curvatures = self._held[block.index], point.hessians[block.index].diagonal()[:, 0]
            change = (np.maximum(curvatures, 0.0) - held) * is_stale[block.index]
            block.add_gram(grams[0], change * block.weights, self._features)
            np.copyto(held, np.maximum(curvatures, 0.0), where=is_stale[block.index])

        self._gram = self._gram + objective.design.grams(add, [len(self._gram)], np.float64)[0]
        self._penalize(objective)

    def _penalize(self, objective: Objective) -> None:
        self.matrix = hessians.damped(objective, self._gram, self.columns, 1.0)

    def step(self, objective: Objective, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The step to the minimum of the quadratic model plus the L1 term."""
        own, step = self.columns, np.zeros_like(theta)
        if not np.array_equal(self.matrix.ridge, objective.ridge[own]):
            self._penalize(objective)
        step[0, own] = lasso.minimize(
            self.matrix, theta[0, own], gradient[0, own], objective.l1[own]
        )
        return step

    def times(self, step: np.ndarray) -> np.ndarray:
        """The change that a step makes in the loss's gradient by `columns`. The rest is 0."""
        own, change = self.columns, np.zeros_like(step)
        change[0, own] = self.matrix.times(step[0, own]) - self.matrix.ridge * step[0, own]
        return change


class Follower:
    """Fits the objectives of one design and one family, whose penalties change little by little."""

    def __init__(self) -> None:
        self._hessian: _CarriedHessian | None = None
        # The last two optima, each with the loss's gradient there.
        self._optima: list[tuple[np.ndarray, np.ndarray]] = []

    def follow(
        self,
        objective: Objective,
        theta: np.ndarray,
        is_steady: bool,
        tol: float,
        steps: StepCounter,
    ) -> Outcome | None:
        """The optimum, unless the steps fail. They start at `theta` if no optimum is known.

        `is_steady` says that the penalty has changed by as much as it did the last time.
        """
        objective = objective.in_float64
        objective.keeps_hessians = True
        if self._optima:
            theta = self._predict(objective, is_steady)
        outcome = self._correct(objective, theta.reshape(objective.shape), tol, steps)
        if outcome is None:
            self._hessian, self._optima = None, []
        return outcome

    def _predict(self, objective: Objective, is_steady: bool) -> np.ndarray:
        assert self._hessian
        (before, earlier_gradient), (theta, gradient) = self._optima[0], self._optima[-1]
        if is_steady:  # The model is likely to miss as much as it would have on the last move.
            gradient = 2 * gradient - earlier_gradient - self._hessian.times(theta - before)
        return theta + self._hessian.step(objective, theta, gradient + objective.ridge * theta)

    def _correct(
        self, objective: Objective, theta: np.ndarray, tol: float, steps: StepCounter
    ) -> Outcome | None:
        highest, close = np.inf, None
        for count in range(min(_MAX_PASSES, steps.limit)):
            point = objective.at(theta)
            if not point.value < highest:
                return None
            steps.count(point.value)
            if close and _keeps_curvature(close, point):
                self._remember(theta, point.gradient - objective.ridge * theta)
                return Outcome(theta, point.value, Ending.OPTIMUM)
            if not (hessian := self._hessian_at(objective, point, count >= _INEXACT_PASSES)):
                return None
            step = hessian.step(objective, theta, point.gradient)
            gap = 0.5 * abs(np.vdot(step, objective.steepest(point)))
            size = objective.magnitude(point.value)
            allowed = verdict.allowed_gap(tol) * size
            close = point if _DRIFT * gap <= tol * size else None
            estimate = BlockDiagonal([hessian.matrix], [hessian.columns])
            if close and verdict.behind_damping(objective, estimate, point, step, allowed):
                return None
            if close and verdict.is_credible(objective, point, gap, True, allowed):
                gradient = point.gradient - objective.ridge * theta + hessian.times(step)
                self._remember(theta + step, gradient)
                # The value holds after the last step only if that step is too short to show.
                last = theta + step if gap < _NOISE * size else theta
                return Outcome(last, point.value, Ending.OPTIMUM)
            theta, highest = theta + step, point.value + _NOISE * size
        return None

    def _remember(self, theta: np.ndarray, gradient: np.ndarray) -> None:
        self._optima = [*self._optima[-1:], (theta, gradient)]

    def _hessian_at(self, objective: Objective, point: Point, anew: bool) -> _CarriedHessian | None:
        """One that covers the weights that can move, unless they are too many."""
        hessian, eagerness = self._hessian, np.abs(point.gradient[0]) / objective.l1
        eagerness[(point.theta[0] != 0) | (objective.l1 == 0)] = np.inf
        if hessian and not anew:
            is_near = eagerness > NEAR
            is_near[hessian.columns] = False
            if not is_near.any() and hessian.refresh(objective, point):
                return hessian
        columns = _columns_to_cover(objective, eagerness)
        fits = 0 < len(columns) <= MAX_EXACT_PARAMETERS
        self._hessian = _CarriedHessian(objective, point, columns) if fits else None
        return self._hessian


def _keeps_curvature(before: Point, after: Point) -> bool:
    """Whether no row's curvature has faded over a step. If so, no outlier hid any gain from it."""
    pairs = ((rows, after.hessians[index]) for index, rows in before.hessians.items())
    return all((new.diagonal() >= _KEPT * old.diagonal()).all() for old, new in pairs)


def _columns_to_cover(objective: Objective, eagerness: np.ndarray) -> np.ndarray:
    """The weights that aren't at 0, whose eagerness is infinite, and the next most eager."""
    design = objective.design
    if design.intercept:
        eagerness[-1] = np.inf
    active = int((eagerness == np.inf).sum())
    count = active + max(active // 2, _LEAST_SPARE)
    if design.num_rows < design.width:  # A new Hessian is cheap, and a large one slows the steps.
        count = min(count, int((eagerness > _SOON).sum()))
    elif design.width <= max(2 * count, _ALL_COLUMNS):
        count = design.width
    return np.sort(np.argsort(-eagerness)[:count])
