"""The loop that every method shares: take a step, judge the progress, and go on or stop."""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tflogreg.solvers.methods import line_search
from tflogreg.solvers.methods.lbfgs import History, dot
from tflogreg.solvers.methods.progress import Progress
from tflogreg.solvers.objective import Point


class Ending(enum.Enum):
    """Why the steps stopped."""

    OPTIMUM = enum.auto()
    LIMIT = enum.auto()
    """They reached the limit on their number."""
    ROUNDING = enum.auto()
    """Rounding errors hide any further gain, even in the highest precision."""


class Verdict(enum.Enum):
    """What to do at a point."""

    GO_ON = enum.auto()
    RAISE_PRECISION = enum.auto()
    STOP = enum.auto()


class Step(NamedTuple):
    """A change to the parameters, and the decrease in the objective that it predicts."""

    change: np.ndarray
    decrease: float


class Outcome(NamedTuple):
    """The last parameters, the objective there, why they are the last, and a hinge's smoothing."""

    theta: np.ndarray
    value: float
    ending: Ending
    smoothing: float | None = None


class StepCounter:
    """Counts the steps of all the descents that make up one fit, and reports each."""

    def __init__(self, limit: int, on_step: Callable[[float], None] | None = None) -> None:
        self.limit, self.taken, self._on_step = limit, 0, on_step

    def count(self, value: float) -> None:
        """Notes a step that reached this value of the objective."""
        self.taken += 1
        if self._on_step:
            self._on_step(value)


class Descent(ABC):
    """Steps from `point` until the objective is within `tol` of its minimum, relatively.

    A method supplies the step and the rounding error. Unless it says otherwise, it believes the
    gap that its steps predict, keeps one estimate of the Hessian, and has one precision.
    """

    def __init__(self, objective: Any, point: Point, tol: float) -> None:
        self.objective, self.point, self.tol = objective, point, tol
        self.history, self.progress = History(point.theta.shape), Progress()

    def run(self, steps: StepCounter, at_most: float = math.inf) -> Ending:
        """Moves `point` until there is a reason to stop."""
        limit = min(steps.limit, steps.taken + at_most)
        while True:
            step = self.propose()
            self.progress.record(step.decrease, self.point.value, self.noise)
            verdict = self.judge(step)
            if verdict is Verdict.STOP:
                self.finish(step)
                return Ending.OPTIMUM
            if verdict is Verdict.RAISE_PRECISION and self.raise_precision():
                continue
            if steps.taken >= limit:
                return Ending.LIMIT
            if not self.progress.is_stuck and self._take(step, steps):
                continue
            # In this precision, rounding hides any further gain.
            if self.is_good_enough(step):
                return Ending.OPTIMUM
            if not self.raise_precision():
                return Ending.ROUNDING

    def _take(self, step: Step, steps: StepCounter) -> bool:
        """Moves along `step`, and says whether it is worth proposing another."""
        if move := self.search(step):
            steps.count(move.point.value)
            self.follow(move)
            return True
        may_have_misled = self.history.count > 0
        self.history.clear()
        return may_have_misled

    @property
    @abstractmethod
    def noise(self) -> float:
        """The rounding error of the value at `point`."""

    @abstractmethod
    def propose(self) -> Step:
        """The step from `point`."""

    def corrected(self, own_step: np.ndarray) -> Step:
        """The step that L-BFGS makes of the one that an estimate of the Hessian gives."""
        change = self.history.correct(own_step, self.point.gradient)
        return predicting(change, self.point.gradient)

    def judge(self, step: Step) -> Verdict:
        """Whether `point` is the optimum, given the step that it would take next."""
        is_close = self.progress.gap() <= self.tol * self.point.value
        return Verdict.STOP if is_close else Verdict.GO_ON

    def search(self, step: Step) -> line_search.Move | None:
        """A move along `step`, unless no gain shows."""
        return line_search.search(self.objective, self.point, step.change, self.noise)

    def follow(self, move: line_search.Move) -> None:
        """Goes to the end of a move, and learns what it shows of the curvature."""
        self.history.add(self.point, move.point, move.first_slope)
        self.point = move.point

    def finish(self, step: Step) -> None:  # noqa: B027
        """May use the last step, which wasn't needed, to gain more digits."""

    def is_good_enough(self, step: Step) -> bool:
        """Whether `point` counts as the optimum, now that `step` can't be taken."""
        return False

    def raise_precision(self) -> bool:
        """Goes on in more precision, and says whether there is any."""
        return False


def predicting(change: np.ndarray, slope: np.ndarray) -> Step:
    """A change that leads to the minimum of a parabola, which starts with this slope."""
    return Step(change, 0.5 * float(np.abs(dot(change, slope)).sum()))
