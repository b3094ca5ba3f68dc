"""Traces profile likelihoods, by fitting the other coefficients at chosen values of each one."""

import bisect
import itertools
import math
from collections.abc import Generator, Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from tflogreg.inference.profiles import USUAL_LEVELS, Profile, interpolate
from tflogreg.solvers import climbing

UNTRACEABLE = "Its profile likelihoods couldn't be traced. Clip or drop extreme values."

_MAX_STEPS = 200
_SHORT_CLIMB = 30
# A gap is no longer halved once interpolation predicts its midpoint to this share of a standard
# error. Adding that midpoint then makes the interpolation about a hundred times more accurate.
_INTERPOLATION_ERROR = 1e-5
_MAX_HALVINGS = 8
# Several local maxima give a profile corners, which would take hundreds of nodes to follow. So
# halving stops when a profile has its share of the nodes, and the usual levels are solved for.
_ALL_NODES, _LEAST_NODES = 300, 28
_CROSSING_ERROR = 1e-7
_MAX_CROSSING_STEPS = 12
_JUMP = 1e-3  # A larger error in a predicted deviance suggests another local maximum.
_SEARCHED = 6.7  # Beyond the deviance of the 99% interval, fewer starts are tried.
_SCATTERED = 20  # The random starts at each end of an interval, if the profile has corners.
_MOVED = 0.05  # An end whose deviance is off by this much is searched again.
_HIGHER = 1e-7  # A fit that is higher by this much is at another local maximum.


class ProfileError(ArithmeticError):
    """A profile couldn't be traced. `better` is a point above the maximum, if one was found."""

    def __init__(self, better: np.ndarray | None = None) -> None:
        self.better = better


def trace(
    likelihood: climbing.Likelihood,
    theta: np.ndarray,
    to_user: np.ndarray,
    confidence: float,
    is_stored: bool = False,
) -> tuple[Profile, ...]:
    """The profile of each of the coefficients `to_user @ theta`, around the maximum `theta`.

    Each reaches far enough for `confidence`. One that `is_stored` serves the usual levels, and has
    its test. The tracers take turns to ask for fits, which are
    made together.
    """
    top = likelihood.at(theta[None], True)
    best = _Node(theta, float(top.value[0]), 0.0)
    solved = np.linalg.solve(top.curvature[0], to_user.T).T
    tracers = [
        _Tracer(likelihood, best, *own, confidence)
        for own in zip(to_user, solved, np.linalg.inv(to_user).T, strict=True)
    ]
    for tracer in tracers:
        tracer.others = [other for other in tracers if other is not tracer]
    running = [(tracer, tracer.run(is_stored)) for tracer in tracers]
    while asked := [(tracer, *start) for tracer, run in running for start in next(run, ())]:
        # Most long climbs lead nowhere, so only those that are ahead of the known fits go on.
        for limit in (_SHORT_CLIMB, climbing.MAX_STEPS):
            if asked:
                asked = _fit(likelihood, asked, limit, best.value + 1e-6 + top.noise[0])
    return tuple(tracer.profile for tracer in tracers)


type _Request = tuple[_Tracer, float, np.ndarray]


def _fit(
    likelihood: climbing.Likelihood, asked: list[_Request], max_steps: int, ceiling: float
) -> list[_Request]:
    """Hands the tracers their fits, and returns the unfinished ones that are already the best."""
    starts = np.array([start for _, _, start in asked])
    normals = np.array([tracer.normal for tracer, _, _ in asked])[:, None]
    found = climbing.maximize(likelihood, starts, normals, max_steps=max_steps)
    if found.value.max() > ceiling:
        raise ProfileError(found.theta[found.value.argmax()])
    for i in np.flatnonzero(found.converged):
        tracer, value, _ = asked[i]
        tracer.keep(value, found.theta[i], float(found.value[i]), found.gradient[i])
    return [
        (tracer, value, found.theta[i])
        for i, (tracer, value, _) in enumerate(asked)
        if found.value[i] > tracer.height(value) + _HIGHER
    ]


class _Node(NamedTuple):
    """The best fit at one value of a coefficient, with the deviance's slope there."""

    theta: np.ndarray
    value: float
    slope: float


type _Start = tuple[float, np.ndarray]
type _Asking[T] = Generator[list[_Start], None, T]
"""Yields lists of values and starts, never empty. It goes on once their fits have been kept."""


class _Tracer:
    """Chooses the values of one coefficient at which to fit the others, and keeps the best fits."""

    def __init__(
        self,
        likelihood: climbing.Likelihood,
        best: _Node,
        combination: np.ndarray,
        solved: np.ndarray,
        axis: np.ndarray,
        confidence: float,
    ) -> None:
        self._likelihood, self._best, self._combination = likelihood, best, combination
        self._axis, self._confidence = axis, confidence
        self._furthest = special.chdtri(1, 1 - confidence)
        self.normal = combination / np.linalg.norm(combination)
        self._shortest = combination / (combination @ combination)
        self._direction = solved / (combination @ solved)
        self._error = math.sqrt(abs(combination @ solved))
        self._estimate = float(combination @ best.theta)
        self._nodes = {self._estimate: best}
        self.others: list[_Tracer] = []

    def run(self, is_stored: bool) -> _Asking[None]:
        """Traces the profile, and leaves it in `profile`."""
        yield from self._walk()
        if rough := (yield from self._refine()):
            yield from self._solve_crossings(rough, is_stored)
        # The table leaves 0 out, since a node that is nearly another would spoil the interpolation.
        nodes, statistic = self._table(), math.nan
        if is_stored:
            sides = ([v for v in self._nodes if v < 0], [v for v in self._nodes if v > 0])
            near = [self._nodes[min(side, key=abs)].theta for side in sides if side]
            yield from self._search([0.0])
            yield [self._start(0.0, theta) for theta in near] + (
                self._scattered(0.0)[::3] if self._is_doubtful(0.0) else []
            )
            statistic = max(self._deviance(0.0), 0.0)
        self.profile = Profile(nodes, statistic, tuple(sorted(rough)))

    def keep(self, value: float, theta: np.ndarray, height: float, gradient: np.ndarray) -> None:
        """Keeps a fit if it is the best so far at its value."""
        if height > self.height(value):
            self._nodes[value] = _Node(theta, height, -2 * float(gradient @ self._direction))

    def height(self, value: float) -> float:
        """The highest log-likelihood so far at a value."""
        return self._nodes[value].value if value in self._nodes else -math.inf

    def _table(self) -> np.ndarray:
        """The nodes of a `Profile`."""
        values = sorted(self._nodes)
        return np.array([(v, self._deviance(v), self._nodes[v].slope) for v in values])

    def _walk(self) -> _Asking[set[float]]:
        """Steps outwards until the deviance exceeds the furthest, and returns the new values.

        It is needed again whenever a higher maximum is found at one of the ends.
        """
        ends, known = {-1: min(self._nodes), 1: max(self._nodes)}, set(self._nodes)
        first = min(2.1, 1.1 * math.sqrt(self._furthest)) * self._error
        steps = {
            side: max(first, 0.5 * abs(end - self._estimate))
            for side, end in ends.items()
            if self._deviance(end) <= self._furthest
        }
        for _ in range(_MAX_STEPS):
            if not steps:
                return self._nodes.keys() - known
            ahead = {side: ends[side] + side * step for side, step in steps.items()}
            yield from self._search(ahead.values())
            for side, value in ahead.items():
                if value not in self._nodes:  # The information was singular there.
                    steps[side] /= 2
                    continue
                ends[side], deviance = value, self._deviance(value)
                steps[side] *= 2.0 if deviance < 0.8 * self._furthest else 1.0
                if deviance > self._furthest:
                    del steps[side]
        raise ProfileError()

    def _search(self, values: Iterable[float]) -> _Asking[None]:
        """Fits at new values, from several starts where there may be several local maxima."""
        values = list(values)
        nearest = {value: self._nearest(value) for value in values}
        yield [self._start(v, self._nodes[n].theta, self._chord(n)) for v, n in nearest.items()]
        # The second direction changes the scores least, and the third only this coefficient.
        directions = (self._direction, self._shortest, self._axis)
        wide = list(itertools.product((self._best.theta, self._likelihood.start), directions))
        if starts := [
            self._start(value, theta, direction)
            for value in filter(self._is_doubtful, values)
            for theta, direction in (
                (self._nodes[nearest[value]].theta, self._direction),
                *(wide if self._deviance(nearest[value]) < _SEARCHED else ()),
            )
        ]:
            yield starts

    def _is_doubtful(self, value: float) -> bool:
        """Whether the fit failed, or is so far from the parabola that it may be a lower maximum."""
        if value not in self._nodes:
            return True
        parabola = ((value - self._estimate) / self._error) ** 2
        is_far = abs(self._deviance(value) - parabola) > 0.2 * parabola
        return is_far and not self._likelihood.is_concave

    def _refine(self) -> _Asking[set[float]]:
        """Halves gaps until interpolation predicts their middles. It returns where it doesn't."""
        rough, share = set(self._nodes), max(_ALL_NODES // len(self._axis), _LEAST_NODES)
        left_rough: set[float] = set()
        for _ in range(_MAX_HALVINGS):
            table = self._table()
            gaps = {
                0.5 * (left + right): (i, left, right)
                for i, (left, right) in enumerate(itertools.pairwise(table[:, 0].tolist()))
                if (left in rough or right in rough) and table[i : i + 2, 1].min() <= self._furthest
            }
            if not self._likelihood.is_concave:
                # The far tails are the dearest part and the least read, so they stop first.
                reach = np.select(
                    [len(table) > share, len(table) > share // 4], [0, _SEARCHED], np.inf
                )
                for middle, (i, *pair) in list(gaps.items()):
                    if table[i : i + 2, 1].min() >= reach:
                        left_rough.update(pair)
                        del gaps[middle]
            if not gaps:
                break
            predicted = {middle: interpolate(table, gap[0], middle) for middle, gap in gaps.items()}
            ends = {middle: [self._nodes[v].theta for v in gap[1:]] for middle, gap in gaps.items()}
            yield [self._start(middle, 0.5 * (a + b)) for middle, (a, b) in ends.items()]
            jumps = [m for m in gaps if m not in self._nodes or self._is_jump(m, predicted[m])]
            rough = set()
            if jumps:  # The two ends may lie on different local maxima.
                yield [self._start(middle, theta) for middle in jumps for theta in ends[middle]]
                rough = yield from self._spread(jumps)
                rough |= yield from self._walk()
            for middle, expected in predicted.items():
                if middle not in self._nodes:
                    rough.update(gaps[middle][1:])
                    continue
                error = abs(expected - self._deviance(middle))
                slope = abs(self._nodes[middle].slope) * self._error
                if error > _INTERPOLATION_ERROR * max(slope, 0.1):
                    rough.add(middle)
        return rough | left_rough

    def _solve_crossings(self, rough: set[float], is_stored: bool) -> _Asking[None]:
        """Adds nodes at the ends of the usual intervals, by fitting where the curve puts them."""
        # The level that is most likely to be read gets the widest search.
        levels, main = (
            (USUAL_LEVELS, 0.95) if is_stored else ((self._confidence,), self._confidence)
        )
        for step in range(_MAX_CROSSING_STEPS):
            table, starts = self._table(), []
            profile, values = Profile(table, math.nan, tuple(rough)), table[:, 0].tolist()
            for level in levels:
                limit = special.chdtri(1, 1 - level)
                for end in profile.interval(level):
                    pair = values[(right := bisect.bisect(values, end)) - 1 : right + 1]
                    error = min(abs(self._deviance(value) - limit) for value in pair)
                    is_open = level == main and (not step or error > _MOVED)
                    is_open &= not self._likelihood.is_concave and self._is_doubtful(
                        max(pair, key=self._deviance)
                    )
                    if is_open:
                        starts += self._scattered(end) + self._borrowed(end)
                    # From a node this near, interpolation leaves about the square of the error.
                    if is_open or (rough.intersection(pair) and error**2 > _CROSSING_ERROR):
                        starts += [self._start(end, self._nodes[value].theta) for value in pair]
            if not starts:
                return
            yield starts
            added = list({value for value, _ in starts if value in self._nodes})
            rough.update(added, (yield from self._spread(added)), (yield from self._walk()))

    def _scattered(self, value: float) -> list[_Start]:
        """Starts around the maximum, which is also scaled, since other maxima lie further out."""
        random, origin = np.random.default_rng(len(self._nodes)), self._likelihood.start
        best = self._best.theta - origin
        noise = random.normal(size=(_SCATTERED, len(best))) * np.sqrt(np.mean(best**2))
        scales = np.geomspace(0.7, 10, _SCATTERED)[:, None]
        thetas = origin + scales * best + random.uniform(0.2, 1.5, scales.shape) * noise
        return [self._start(value, theta, self._shortest) for theta in thetas]

    def _borrowed(self, value: float) -> list[_Start]:
        """A start from each side of each other profile: the fit that is high and near the value."""
        starts = []
        for other in self.others:
            places, nodes = np.array(list(other._nodes)), other._nodes.values()
            thetas = np.array([node.theta for node in nodes])
            shares = (thetas @ self._combination - self._estimate) / (value - self._estimate)
            merits = np.array([node.value for node in nodes]) - 4 * np.abs(shares - 1)
            for side in (places < other._estimate, places > other._estimate):
                theta = thetas[np.where(side, merits, -np.inf).argmax()]
                starts.append(self._start(value, theta, self._shortest))
        return starts[:_SCATTERED]

    def _is_jump(self, value: float, predicted: float) -> bool:
        return not self._likelihood.is_concave and abs(self._deviance(value) - predicted) > _JUMP

    def _spread(self, sources: list[float]) -> _Asking[set[float]]:
        """Refits the neighbours of these values from their fits, for as long as that improves them.

        It returns the values whose fits improved.
        """
        values = sorted(self._nodes)
        improved: set[float] = set()
        moves = [(values.index(v), side) for v in sources if v in self._nodes for side in (-1, 1)]
        while moves := [(i + side, side) for i, side in moves if 0 <= i + side < len(values)]:
            before = [self._nodes[value].value for value in values]
            yield [self._start(values[i], self._nodes[values[i - s]].theta) for i, s in moves]
            moves = [m for m in moves if self._nodes[values[m[0]]].value > before[m[0]] + _HIGHER]
            improved.update(values[i] for i, _ in moves)
        return improved

    def _start(
        self, value: float, theta: np.ndarray, direction: np.ndarray | None = None
    ) -> _Start:
        """`theta`, moved along `direction` until the coefficient has this value."""
        direction = self._direction if direction is None else direction
        return value, theta + direction * (value - self._combination @ theta)

    def _chord(self, value: float) -> np.ndarray:
        """The direction in which the fits went from the estimate to this value."""
        distance = value - self._estimate
        return (
            (self._nodes[value].theta - self._best.theta) / distance
            if distance
            else self._direction
        )

    def _nearest(self, value: float) -> float:
        return min(self._nodes, key=lambda known: abs(known - value))

    def _deviance(self, value: float) -> float:
        if value not in self._nodes:
            raise ProfileError()
        return 2 * (self._best.value - self._nodes[value].value)
