"""Finds which parameters are 0 at the minimum of a quadratic plus an L1 term.

Among strongly correlated features, guessing and correcting takes hundreds of factorisations.
Mehrotra's predictor-corrector method takes about ten, however the problem is conditioned.
"""

import numpy as np

from tflogreg.solvers.quadratic import Quadratic

_MAX_STEPS = 40
_SIDES = np.array([[1.0], [-1.0]])


def _longest(values: np.ndarray, changes: np.ndarray) -> float:
    """The share of `changes`, up to all, that keeps `values` from going negative."""
    return 1.0 / max(float((-changes / values).max()), 1.0)


def sparse_minimum(
    quadratic: Quadratic, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray, size: float
) -> np.ndarray:
    """A step `s` that nearly minimises `gradient·s + ½·sᵀ·B·s + Σ l1·|theta + s|`.

    `size` is a guess at a typical term of that sum.
    """
    penalized = l1 > 0
    bound, step, slope = l1[penalized], np.zeros_like(theta), gradient
    # Each parameter is a positive part minus a negative one, and its multiplier has some slack
    # below `l1` and above `-l1`. At the minimum, each part or its slack is 0.
    parts = np.maximum(_SIDES * theta[penalized], 0.0) + size / bound
    slacks = bound + _SIDES * np.clip(gradient[penalized], -bound / 2, bound / 2)
    state, unsolved = np.stack([parts, slacks]), 1.0

    def gain(step: np.ndarray, slope: np.ndarray) -> float:
        return -np.sum(step * (gradient + slope) / 2 + l1 * (np.abs(theta + step) - np.abs(theta)))

    for _ in range(_MAX_STEPS):
        parts, slacks = state
        gap, terms, gained = np.sum(parts * slacks), l1 * np.abs(theta + step), gain(step, slope)
        is_final = gap < 1e-13 * terms.sum()
        if unsolved < 1e-2 and (is_final or gap < 1e-2 * gained):
            # A parameter that is heading for 0 has a term as small as its share of the gap. So has
            # one that is hardly penalised, until the gap is smaller: then zeroing costs too much.
            sparse = np.where(penalized & (terms < 30 * gap / parts.size), -theta, step)
            if is_final or gain(sparse, gradient + quadratic.times(sparse)) > 0.9 * gained:
                return sparse
        stiffness, residual = np.zeros_like(theta), slope.copy()
        stiffness[penalized] = 1.0 / (parts / slacks).sum(0)
        residual[penalized] += (slacks[1] - slacks[0]) / 2
        system = quadratic.plus(stiffness)

        _, change = _direction(system, stiffness, residual, penalized, state, 0.0)
        change *= _longest(state, change)
        target = ((state + change).prod(0).sum() / gap) ** 3 * gap / parts.size - change.prod(0)
        move, change = _direction(system, stiffness, residual, penalized, state, target)
        length = 0.99 * _longest(state, change)
        if not np.isfinite(move).all():
            break
        step, state = step + length * move, state + length * change
        unsolved *= 1 - length
        slope = gradient + quadratic.times(step)
    return step


def _direction(
    system: Quadratic,
    stiffness: np.ndarray,
    residual: np.ndarray,
    penalized: np.ndarray,
    state: np.ndarray,
    target: np.ndarray | float,
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's changes to the step and to `state`, for products of parts and slacks at `target`."""
    parts, slacks = state
    growth, pull = target / slacks - parts, np.zeros_like(residual)
    pull[penalized] = growth[0] - growth[1]
    move = system.solve(stiffness * pull - residual)
    multiplier = _SIDES * (stiffness * (move - pull))[penalized]
    return move, np.stack([growth + parts / slacks * multiplier, -multiplier])
