"""Minimises a quadratic plus an L1 term, with exact zeros.

Given the sign of each weight, the minimum is one linear solve. This active-set method (Osborne,
Presnell and Turlach, 2000) corrects the signs, many at a time, until they are right. Coordinate
descent is no faster on a working set, and it crawls among correlated features.
"""

import numpy as np

from tflogreg.solvers.methods.estimates import Matrix
from tflogreg.solvers.objective import smallest_subgradient

_MAX_MOVES = 200
_NEGLIGIBLE = 1e-10  # A pull that is this share of the strongest at the start is rounding error.
_LENGTHS = 8  # The number of lengths that are compared along a direction that changes signs.


def minimize(matrix: Matrix, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The step `s` that minimises `gradient·s + ½·sᵀ·matrix·s + Σ l1·|theta + s|`."""
    step, steepest = np.zeros_like(theta), smallest_subgradient(theta, gradient, l1)
    sizes = np.sqrt(matrix.diagonal)
    negligible = _NEGLIGIBLE * np.abs(steepest / sizes).max() * sizes
    never_held = np.where(l1 == 0, np.inf, 0.0)
    is_solved = False  # Whether the non-zero weights are at their minimum.
    for count in range(_MAX_MOVES):
        at = theta + step
        entering = (at == 0) & (l1 > 0) & (np.abs(steepest) > negligible) & (is_solved or not count)
        if is_solved and not entering.any():
            break
        direction = _direction(matrix, steepest, np.abs(at) * sizes + never_held, entering)
        if is_solved and not direction[entering].any():
            break
        crosses = ((at + direction) * at < 0) & (l1 > 0)
        is_solved = not crosses.any()
        move = direction if is_solved else _best_move(matrix, at, steepest, direction, crosses)
        step = np.where(at + move == 0, -theta, step + move)
        steepest = smallest_subgradient(theta + step, gradient + matrix.times(step), l1)
    return step


def _direction(
    matrix: Matrix, steepest: np.ndarray, firmness: np.ndarray, entering: np.ndarray
) -> np.ndarray:
    """Newton's step for the active weights, and for those entering that it moves the right way.

    `firmness` says how far each weight is from being held at 0.
    """
    active = firmness > 0
    while True:
        free, direction = np.flatnonzero(active | entering), np.zeros_like(steepest)
        if free.size:
            direction[free] = -matrix.restricted(free, firmness).solve(steepest[free])
        is_wrong = entering & (direction * steepest > 0)
        if not is_wrong.any():
            return direction
        entering = entering & ~is_wrong


def _best_move(
    matrix: Matrix,
    at: np.ndarray,
    steepest: np.ndarray,
    direction: np.ndarray,
    crosses: np.ndarray,
) -> np.ndarray:
    """The best of a few moves along `direction`, in which each weight stops when it reaches 0."""
    reach = np.where(crosses, -at / direction, np.inf)
    stops = np.append(np.sort(reach[crosses]), 1.0)
    lengths = stops[np.rint(len(stops) ** np.linspace(0, 1, _LENGTHS)).astype(int) - 1, None]
    moves = np.where(reach <= lengths, -at, lengths * direction)
    return moves[np.argmin(np.einsum("ij,ij->i", moves, steepest + matrix.times(moves) / 2))]
