"""Minimises a quadratic plus an L1 term, with exact zeros.

Scikit-learn's coordinate descent (Friedman, Hastie and Tibshirani, 2010) finds nearly the right
signs cheaply, but converges slowly among correlated features. Given the signs, the minimum is one
linear solve, so an active-set method (Osborne, Presnell and Turlach, 2000) finishes the job.
"""

import warnings

import numpy as np

from tflogreg.solvers.methods.estimates import Matrix
from tflogreg.solvers.objective import smallest_subgradient

_SWEEPS = 50
_MAX_SOLVES = 200
_FEW = 2
_ACCURACY = 1e-10  # The share of the first subgradient that may be left.
_LENGTHS = 8  # The lengths that are compared along a direction that changes signs.


def minimize(matrix: Matrix, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The step `s` that minimises `gradient·s + ½·sᵀ·matrix·s + Σ l1·|theta + s|`."""
    step, steepest = np.zeros_like(theta), smallest_subgradient(theta, gradient, l1)
    units = matrix.diagonal**-0.5
    negligible = _ACCURACY * np.abs(steepest * units).max() / units
    may_enter, is_solved, may_sweep = True, False, _SWEEPS > 0
    for _ in range(_MAX_SOLVES):
        at = theta + step
        entering = may_enter & (at == 0) & (np.abs(steepest) > negligible) & (l1 > 0)
        if may_enter and is_solved and not entering.any():
            break
        signs = np.sign(np.where(entering, -steepest, at)) * (l1 > 0)
        free = np.flatnonzero((signs != 0) | (l1 == 0))
        direction = np.zeros_like(theta)
        while free.size:
            direction[free] = -matrix.restricted(free).solve(steepest[free])
            crosses = (at + direction) * signs < 0
            if (may_sweep and crosses.sum() > _FEW) or not (crosses & entering).any():
                break
            direction[crosses & entering] = 0.0
            free = free[~(crosses & entering)[free]]
        crosses = (at + direction) * signs < 0
        if not crosses.any():
            step += direction
            if may_enter and is_solved and not direction[entering].any():
                break
            may_enter = is_solved = True
        elif may_sweep and crosses.sum() > _FEW:
            step, may_sweep, may_enter = _sweep(matrix.dense, theta, gradient, l1), False, False
        else:
            move = _best_move(matrix, at, steepest, direction, crosses)
            step, may_enter = np.where(at + move == 0, -theta, step + move), False
        steepest = smallest_subgradient(theta + step, gradient + matrix.times(step), l1)
    return step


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


def _sweep(
    matrix: np.ndarray, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray
) -> np.ndarray:
    """The step of some sweeps of coordinate descent."""
    from sklearn.linear_model import enet_path  # It takes longer to import than the solver.

    # Scikit-learn has one penalty for all the weights. So the unpenalised ones are eliminated, and
    # the others are measured in units of their penalty.
    free, held = np.flatnonzero(l1 == 0), np.flatnonzero(l1)
    rows, bound = matrix[free], l1[held]
    solved = np.linalg.solve(rows[:, free], np.column_stack([rows[:, held], gradient[free]]))
    gram = matrix.take(held, 0).take(held, 1) - rows[:, held].T @ solved[:, :-1]
    linear = gram @ theta[held] - gradient[held] + rows[:, held].T @ solved[:, -1]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Objective did not converge")
        _, weights, _ = enet_path(
            np.empty((1, len(held))),
            np.array([1e100]),
            l1_ratio=1.0,
            alphas=[1.0],
            precompute=gram / bound / bound[:, None],
            Xy=linear / bound,
            coef_init=theta[held] * bound,
            check_input=False,
            max_iter=_SWEEPS,
            tol=0.0,
        )
    step = np.empty_like(theta)
    step[held] = weights[:, 0] / bound - theta[held]
    step[free] = -solved[:, -1] - solved[:, :-1] @ step[held]
    return step
