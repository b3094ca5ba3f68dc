"""Minimises a quadratic model plus an L1 term, with true zeros.

Once it is known which parameters are 0 and what sign the others have, that is one linear solve.
Near the optimum the signs are those of the last step. Further away they have to be found.
"""

from typing import NamedTuple

import numpy as np

from tflogreg.solvers.interior_point import sparse_minimum
from tflogreg.solvers.objective import smallest_subgradient
from tflogreg.solvers.quadratic import Quadratic

_GUESSES = 2
_MAX_SOLVES = 3
_WALK_STEPS, _WALK_FLOPS = 4, 2**30  # For each parameter, and in all.


class Trial(NamedTuple):
    """The model's value after a step, the step, and the smallest subgradient there."""

    value: float
    step: np.ndarray
    steepest: np.ndarray


class Subproblem:
    """`gradient·s + ½·sᵀ·B·s + Σ l1·(|theta + s| - |theta|)`, as a function of the step `s`."""

    def __init__(
        self, quadratic: Quadratic, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray
    ) -> None:
        self._quadratic, self._theta, self._gradient, self._l1 = quadratic, theta, gradient, l1

    def minimize(self) -> Trial:
        """A step that gains nearly all there is to gain."""
        steepest = smallest_subgradient(self._theta, self._gradient, self._l1)
        trials = [Trial(0.0, np.zeros_like(self._theta), steepest)]
        if not steepest.any():
            return trials[0]
        for _ in range(_GUESSES):
            trials.append(guess := self._keeping_signs(trials[-1], enter=True))
            if not guess.value <= trials[-2].value:
                break
            at_zero = (self._theta + guess.step == 0) & (self._l1 > 0)
            if np.abs(guess.steepest[at_zero]).sum() <= 0.01 * np.abs(steepest).sum():
                return guess
        trials.append(self._downhill(steepest))
        if self._l1.any():
            size = np.mean(self._l1 * (0.3 * np.abs(self._theta) + np.abs(trials[-1].step)))
            problem = self._quadratic, self._theta, self._gradient, self._l1
            with np.errstate(all="ignore"):  # If it fails, another trial is taken.
                trials.append(self._evaluate(sparse_minimum(*problem, size)))
                trials.append(self._keeping_signs(trials[-1], enter=False))
        return self._walk(min(trials, key=lambda trial: trial.value), np.abs(steepest).max())

    def promise(self, trial: Trial) -> float:
        """What `trial` gains, plus what its slope shows to be left: a poor step is no optimum."""
        slope = trial.steepest
        curvature = abs(slope @ self._quadratic.times(slope))
        return -trial.value + ((slope @ slope) ** 2 / (2 * curvature) if curvature else 0.0)

    def _evaluate(self, step: np.ndarray) -> Trial:
        theta, product = self._theta, self._quadratic.times(step)
        # Written without |theta + step| - |theta|, in which a tiny step would be lost.
        signs = np.sign(theta + step)
        growth = signs * step - (np.abs(theta) - signs * theta)
        value = float(np.sum(step * (self._gradient + 0.5 * product) + self._l1 * growth))
        steepest = smallest_subgradient(theta + step, self._gradient + product, self._l1)
        return Trial(value, step, steepest)

    def _keeping_signs(self, start: Trial, enter: bool) -> Trial:
        """Solves for the non-zeros and, with `enter`, for the zeros that want to move.

        Those that would change sign become 0 instead.
        """
        at, step, slope = self._theta + start.step, start.step.copy(), start.steepest
        signs = np.where(at, np.sign(at), -np.sign(start.steepest) * enter)
        free = (signs != 0) | (self._l1 == 0)
        for _ in range(_MAX_SOLVES):
            if free.any():
                step[free] -= self._quadratic.restrict(free).solve(slope[free])
            wrong = ((self._theta + step) * signs < 0) & (self._l1 > 0)
            if not wrong.any():
                break
            free &= ~wrong
            step[wrong] = -self._theta[wrong]
            slope = start.steepest + self._quadratic.times(step - start.step)
        return self._evaluate(step)

    def _walk(self, trial: Trial, first_slope: float) -> Trial:
        """Goes on from `trial` by changing one sign at a time, for as long as that is cheap.

        Where the model is flat in some direction, as with a hinge or a softmax, the bolder methods
        overshoot. This one stops at the first 0, which takes that direction away.
        """
        size, is_settled = len(self._theta), False
        for _ in range(min(_WALK_STEPS * size, _WALK_FLOPS // size**3)):
            if np.abs(trial.steepest).max() <= 1e-3 * first_slope:
                break
            at = self._theta + trial.step
            free = (at != 0) | (self._l1 == 0)
            if is_settled or not trial.steepest[free].any():
                if not trial.steepest[~free].any():
                    break
                free[np.argmax(np.abs(trial.steepest) * ~free)] = True
            direction = np.zeros_like(at)
            direction[free] = -self._quadratic.restrict(free).solve(trial.steepest[free])
            closing = (at * direction < 0) & (self._l1 > 0)
            reach = np.divide(-at, direction, np.full_like(at, np.inf), where=closing)
            length = min(reach.min(), 1.0)
            step = np.where(reach <= length, -self._theta, trial.step + length * direction)
            moved = self._evaluate(step)
            if not moved.value <= trial.value + 1e-9 * abs(trial.value):
                break
            trial, is_settled = moved, length == 1.0
        return trial

    def _downhill(self, steepest: np.ndarray) -> Trial:
        """A step that is sure to gain something: straight down, but not past a 0."""
        length = steepest @ steepest / abs(steepest @ self._quadratic.times(steepest))
        closing = (self._theta * steepest > 0) & (self._l1 > 0)
        reach = np.divide(self._theta, steepest, np.full_like(steepest, np.inf), where=closing)
        length = min(length, reach.min())
        return self._evaluate(np.where(reach <= length, -self._theta, -length * steepest))
