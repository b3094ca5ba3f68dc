"""Maximises one likelihood from many starts at once, each under its own linear constraints.

Tests of terms and profiles need hundreds of fits with few coefficients. One by one, they would
spend their time in Python, so here each step is taken for a whole batch.
"""

import itertools
from typing import Any, NamedTuple, Protocol

import numpy as np

from tflogreg.matrices import slices

MAX_STEPS = 300
TOLERANCE = 1e-12
"""A climb ends when its next step predicts less gain than this."""

_SUFFICIENT_GAIN = 1e-4  # The usual share of the gain that the first slope predicts.
_MAX_CUTS = 40
_LEAST_CURVATURE = 1e-14  # As a share of the largest, a smaller eigenvalue is rounding error.
_UNSEEN_GAIN = 500  # A gain under this many rounding errors may not show in the value.
_MAX_STALLS = 5
_SURPRISE = 0.5  # A gain that is off by this share of its prediction calls for a new Hessian.


class Points(NamedTuple):
    """The log-likelihood at each row of parameters. It is -inf where it can't be computed.

    Attributes:
        noise: The rounding error of `value`.
        curvature: The negated Hessian or an estimate of it, if it was asked for.
    """

    value: np.ndarray
    gradient: np.ndarray
    noise: np.ndarray
    curvature: Any = None


class Likelihood(Protocol):
    """What a climb needs of a log-likelihood.

    Attributes:
        is_concave: Whether it has only one maximum under any constraints.
        is_whitened: Whether its curvature is the identity matrix near the maximum.
        wants_newton: Whether the Hessian is worth computing at every step.
        batch_size: How many points it can evaluate together in little memory.
        start: Parameters that give scores near 0.
    """

    is_concave: bool
    is_whitened: bool
    wants_newton: bool
    batch_size: int
    start: np.ndarray

    def at(self, thetas: np.ndarray, with_curvature: bool = False) -> Points:
        """Its value and derivatives at each row of `thetas`."""

    def safe_lengths(self, thetas: np.ndarray, steps: np.ndarray) -> np.ndarray | float:
        """The share of each step, at most 1, that is worth trying first."""


class Maxima(NamedTuple):
    """Where each climb ended."""

    theta: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    steps: np.ndarray
    converged: np.ndarray


def maximize(
    likelihood: Likelihood,
    starts: np.ndarray,
    normals: np.ndarray,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> Maxima:
    """Climbs from each row of `starts`, at right angles to its rows of `normals`.

    `normals` has the shape (climbs, constraints, parameters). A climb's rows are orthonormal, and
    padded with rows of zeros if it has fewer constraints than the others.
    """
    batches = []
    for own in slices(len(starts), likelihood.batch_size):
        with np.errstate(all="ignore"):  # A trial step may overflow, and is then cut.
            batches.append(_Batch(likelihood, starts[own], normals[own]).run(tolerance, max_steps))
    return Maxima(*map(np.concatenate, zip(*batches, strict=True)))


class _Batch:
    """Newton's method where the Hessian is cheap, and otherwise BFGS, with backtracking."""

    def __init__(self, likelihood: Likelihood, starts: np.ndarray, normals: np.ndarray) -> None:
        self.likelihood, self.theta = likelihood, starts.copy()
        self.free = np.eye(starts.shape[1]) - normals.mT @ normals
        first = likelihood.at(starts, likelihood.wants_newton or not likelihood.is_whitened)
        self.value, self.gradient, self.noise = first[:3]
        self.inverse = self.free.copy()
        self.is_active = np.isfinite(self.value)
        if first.curvature is not None:
            self._invert(np.flatnonzero(self.is_active), first.curvature[self.is_active])
        self.step = np.zeros_like(starts)
        self.gain, self.length = np.zeros((2, len(starts)))
        self.least_gain = np.full(len(starts), np.inf)
        self.steps, self.cuts, self.stalls = np.zeros((3, len(starts)), int)

    def run(self, tolerance: float, max_steps: int) -> Maxima:
        """Each pass of the loop tries one point for every climb that hasn't ended."""
        moved, converged = np.flatnonzero(self.is_active), np.zeros(len(self.theta), bool)
        for attempt in itertools.count():
            self._propose(moved)
            is_stuck = (self.stalls >= _MAX_STALLS) | (self.cuts >= _MAX_CUTS)
            allowed = np.where(
                is_stuck, _UNSEEN_GAIN * self.noise, tolerance * np.minimum(np.abs(self.value), 1)
            )
            converged |= self.is_active & (self.gain <= allowed)
            self.is_active &= ~(converged | is_stuck) & (self.steps < max_steps)
            self.is_active &= np.isfinite(self.gain)
            if not self.is_active.any() or attempt > max_steps + _MAX_CUTS:
                break
            moved = self._try(np.flatnonzero(self.is_active))
        return Maxima(self.theta, self.value, self.gradient, self.steps, converged)

    def _propose(self, own: np.ndarray) -> None:
        gradient = np.matvec(self.free[own], self.gradient[own])
        self.step[own] = step = np.matvec(self.inverse[own], gradient)
        self.gain[own] = gain = 0.5 * np.abs(np.vecdot(step, gradient))
        self.length[own] = self.likelihood.safe_lengths(self.theta[own], step)
        is_stalled = (gain > 0.5 * self.least_gain[own]) & (gain < _UNSEEN_GAIN * self.noise[own])
        self.stalls[own] = (self.stalls[own] + 1) * is_stalled
        self.least_gain[own] = np.minimum(self.least_gain[own], gain)

    def _try(self, own: np.ndarray) -> np.ndarray:
        """Moves the climbs whose steps gain enough, which it returns, and cuts the other steps."""
        length = self.length[own]
        change, slope = length[:, None] * self.step[own], 2 * length * self.gain[own]
        new = self.likelihood.at(self.theta[own] + change, self.likelihood.wants_newton)
        gained = new.value - self.value[own]
        is_better = gained >= _SUFFICIENT_GAIN * slope - self.noise[own]
        # The next length is at the top of the parabola through both ends, within limits.
        self.length[own] *= np.fmin(np.fmax(0.5 * slope / (slope - gained), 0.1), 0.5)
        self.cuts[own] = (self.cuts[own] + 1) * ~is_better
        moved, change, gradient = own[is_better], change[is_better], new.gradient[is_better]
        fall = self.gradient[moved] - gradient
        self.theta[moved] += change
        self.value[moved], self.noise[moved] = new.value[is_better], new.noise[is_better]
        self.gradient[moved] = gradient
        self.steps[moved] += 1
        if new.curvature is not None:
            self._invert(moved, new.curvature[is_better])
            return moved
        self._update(moved, change, fall)
        gain = self.gain[moved]
        is_surprise = np.abs(gained[is_better] - gain) > _SURPRISE * gain + self.noise[moved]
        if len(stale := moved[is_surprise & (gain > 1e-3) | (self.steps[moved] % 20 == 0)]):
            self._invert(stale, self.likelihood.at(self.theta[stale], True).curvature)
        return moved

    def _update(self, own: np.ndarray, change: np.ndarray, fall: np.ndarray) -> None:
        """The BFGS update of the inverses, for the moves along which the gradient fell."""
        product = np.vecdot(change, fall)[:, None]
        scaled = np.where(product > 0, change / product, 0.0)
        mapped = np.matvec(self.inverse[own], fall)
        partner = 0.5 * (product + np.vecdot(fall, mapped)[:, None]) * scaled - mapped
        half = scaled[:, :, None] * partner[:, None, :]
        self.inverse[own] += half + half.mT

    def _invert(self, own: np.ndarray, curvature: np.ndarray) -> None:
        """Inverts within the free directions. A negative curvature counts as a positive one."""
        free = self.free[own]
        size = np.abs(curvature.diagonal(0, 1, 2)).mean(1)[:, None, None]
        within = free @ curvature @ free + size * (np.eye(free.shape[1]) - free)
        # Eigenvalues cost several times what an inverse does, so they are for the doubtful ones.
        is_plain = np.linalg.slogdet(within).sign > 0
        inverse = np.zeros_like(within)
        inverse[is_plain] = np.linalg.inv(within[is_plain])
        gradient = np.matvec(free, self.gradient[own])
        is_plain &= np.vecdot(gradient, np.matvec(inverse, gradient)) >= 0
        is_plain &= (inverse.diagonal(0, 1, 2) > 0).all(1)
        if not is_plain.all():
            values, vectors = np.linalg.eigh(np.nan_to_num(within[~is_plain]))
            sizes = np.abs(values)[:, None, :]
            sizes = np.maximum(sizes, _LEAST_CURVATURE * sizes.max(2, keepdims=True))
            inverse[~is_plain] = vectors / sizes @ vectors.mT
        self.inverse[own] = free @ inverse @ free
