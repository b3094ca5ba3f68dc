"""Proximal steps for L1 and elastic net, with true zeros.

Each step minimises a quadratic model plus the L1 term. Once it is known which parameters are 0
and what sign the others have, that is one linear solve, so the search is over those choices.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from tflogreg.solvers.lbfgs import Pair, QuasiNewton, dot
from tflogreg.solvers.metrics import Diagonal, Matrix, Metric
from tflogreg.solvers.objective import Objective, Point, smallest_subgradient

_LEAST_ENTERING = 128
_SMALL = 128  # Up to this many candidates, the model is minimised to the end.


class Quadratic:
    """A block-diagonal matrix over `scale`, minus the low-rank term `Uᵀ·M⁻¹·U` of L-BFGS."""

    def __init__(
        self, parts: Sequence[Matrix | Diagonal], scale: float, u: np.ndarray, m: np.ndarray
    ) -> None:
        self._parts, self._scale, self._u, self._m = parts, scale, u, m
        self._edges = np.cumsum([part.size for part in parts])[:-1]
        self._solved: dict[int, tuple[np.ndarray, Matrix | Diagonal, np.ndarray, np.ndarray]] = {}

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The matrix times `vector`."""
        pieces = zip(self._parts, np.split(vector[None], self._edges, 1), strict=True)
        product = np.concatenate([part.times(piece)[0] for part, piece in pieces]) / self._scale
        if len(self._m):
            product -= np.linalg.solve(self._m, self._u @ vector) @ self._u
        return product

    def solve(self, free: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Solves with the `free` rows and columns, by Woodbury's identity. The rest is 0."""
        result, along, inner, corrections = np.zeros_like(right), 0.0, self._m, []
        for index, start in enumerate([0, *self._edges]):
            chosen = np.flatnonzero(free[start : start + self._parts[index].size])
            if chosen.size:
                part, solved_u, coupling = self._restricted(index, chosen, start)
                result[start + chosen] = self._scale * part.solve(right[None, start + chosen])[0]
                along, inner = along + solved_u @ right[start + chosen], inner - coupling
                corrections.append(solved_u)
        if len(self._m) and corrections:
            result[free] += np.linalg.solve(inner, along) @ np.concatenate(corrections, 1)
        return result

    def _restricted(
        self, index: int, chosen: np.ndarray, start: int
    ) -> tuple[Matrix | Diagonal, np.ndarray, np.ndarray]:
        if index not in self._solved or not np.array_equal(self._solved[index][0], chosen):
            part, u = self._parts[index].restrict(chosen), self._u[:, start + chosen]
            solved_u = self._scale * part.solve(u) if len(u) else u
            self._solved[index] = chosen, part, solved_u, solved_u @ u.T
        return self._solved[index][1:]


class Subproblem:
    """Minimises `gradient·s + ½·sᵀ·B·s + Σ l1·|theta + s|` over the step `s`."""

    def __init__(
        self, quadratic: Quadratic, theta: np.ndarray, gradient: np.ndarray, l1: np.ndarray
    ) -> None:
        self._quadratic, self._theta, self._gradient, self._l1 = quadratic, theta, gradient, l1

    def minimize(self, rounds: int) -> tuple[np.ndarray, float]:
        """The best step found in so many rounds, and the decrease of the model."""
        step, value, slope = np.zeros_like(self._theta), 0.0, self._gradient
        for _ in range(rounds):
            at = self._theta + step
            steepest = smallest_subgradient(at, slope, self._l1)
            signs = np.where(at, np.sign(at), -np.sign(steepest))
            found = self._drop_all(step, steepest, signs, value)
            found = found or self._stop_at_zero(step, steepest, signs, value)
            if found is None:
                break
            previous = value
            step, value, slope = found
            at = self._theta + step
            is_settled = np.array_equal(at != 0, signs != 0)
            if is_settled and not (np.abs(slope) > self._l1)[at == 0].any():
                break
            if previous - value < 1e-6 * -value and is_settled:
                break
        return step, -value

    def _evaluate(
        self, step: np.ndarray, to_beat: float
    ) -> tuple[np.ndarray, float, np.ndarray] | None:
        """The step, the model's value and its smooth part's slope, if the value is lower."""
        theta, product = self._theta, self._quadratic.times(step)
        # Written without |theta + step| - |theta|, in which a tiny step would be lost.
        signs = np.sign(theta + step)
        growth = signs * step - (np.abs(theta) - signs * theta)
        value = float(np.sum(step * (self._gradient + 0.5 * product) + self._l1 * growth))
        return (step, value, self._gradient + product) if value < to_beat else None

    def _wrong(self, step: np.ndarray, signs: np.ndarray) -> np.ndarray:
        return ((self._theta + step) * signs < 0) & (self._l1 > 0)

    def _drop_all(
        self, step: np.ndarray, steepest: np.ndarray, signs: np.ndarray, to_beat: float
    ) -> tuple[np.ndarray, float, np.ndarray] | None:
        """Sets to 0 all that would change sign and solves again. Fast, but it can fail."""
        free = (signs != 0) | (self._l1 == 0)
        trial = step + self._quadratic.solve(free, -steepest)
        while (wrong := self._wrong(trial, signs)).any():
            free &= ~wrong
            start = np.where(free, step, -self._theta)
            pull = steepest + self._quadratic.times(start - step)
            trial = start + self._quadratic.solve(free, -pull)
        return self._evaluate(trial, to_beat)

    def _stop_at_zero(
        self, step: np.ndarray, steepest: np.ndarray, signs: np.ndarray, to_beat: float
    ) -> tuple[np.ndarray, float, np.ndarray] | None:
        """Shortens the move until it helps, as it must by the first parameter to reach 0."""
        at, free = self._theta + step, (signs != 0) | (self._l1 == 0)
        move = self._quadratic.solve(free, -steepest)
        while (wrong := self._wrong(step + move, signs) & (at == 0)).any():
            free &= ~wrong
            move = self._quadratic.solve(free, -steepest)
        crossing = self._wrong(step + move, signs)
        reach = np.divide(-at, move, out=np.full_like(at, np.inf), where=crossing)
        # Try the lengths at which all, half, a quarter... of the crossing parameters reach 0.
        ordered = np.append(np.sort(reach[crossing]), 1.0)
        for halvings in range(len(ordered).bit_length()):
            length = ordered[(len(ordered) >> halvings) - 1]
            trial = np.where(reach <= length, -self._theta, step + length * move)
            if found := self._evaluate(trial, to_beat):
                return found
        return None


class ProximalQuasiNewton(QuasiNewton):
    """Steps for an objective with an L1 term, under the same model of its smooth part."""

    def __init__(self, objective: Objective, metric: Metric) -> None:
        super().__init__(objective, metric)
        self._products: deque[np.ndarray] = deque(maxlen=self.pairs.maxlen)
        # The inner products of each remembered step with the others' products and changes.
        self._inner = np.zeros((2, objective.shape[0], 0, 0))

    def propose(self, point: Point) -> tuple[np.ndarray, float]:
        step, decrease = np.zeros_like(point.theta), 0.0
        l1 = self.objective.l1
        for group, steepest in enumerate(np.abs(self.objective.steepest(point))):
            chosen = _candidates((point.theta[group] != 0) | (l1 == 0), steepest)
            if chosen.size:
                subproblem = Subproblem(
                    self._quadratic(group, chosen),
                    point.theta[group, chosen],
                    point.gradient[group, chosen],
                    l1[chosen],
                )
                step[group, chosen], gain = subproblem.minimize(50 if chosen.size <= _SMALL else 3)
                decrease += gain
        return step, decrease

    def learn(self, before: Point, after: Point) -> None:
        self._remember(self._pair(before, after))

    def _remember(self, pair: Pair, solved: np.ndarray | None = None) -> None:
        self.pairs.append(pair)
        self._products.append(self.metric.times(pair.step))
        dropped = self._inner.shape[2] + 1 - len(self.pairs)
        self._inner = np.pad(self._inner[:, :, dropped:, dropped:], [(0, 0)] * 2 + [(0, 1)] * 2)
        for kind, others in enumerate([self._products, [other.change for other in self.pairs]]):
            self._inner[kind, :, -1] = np.hstack([dot(pair.step, other) for other in others])
        ratio = pair.inverse * self._inner[0, :, -1, -1:]
        self.scale = np.where(ratio > 0, ratio, self.scale)

    def _quadratic(self, group: int, chosen: np.ndarray) -> Quadratic:
        """The compact form of L-BFGS (Byrd, Nocedal and Schnabel), on the `chosen` parameters."""
        scale = self.scale[group, 0]
        used = [i for i, pair in enumerate(self.pairs) if pair.inverse[group, 0]]
        with_metric, with_changes = self._inner[:, group][:, used][:, :, used]
        earlier = np.tril(with_changes, -1)
        # Steps may repeat a direction, so the first block is kept from being singular.
        first = with_metric + with_metric.T - (1.0 - 1e-6) * np.diag(with_metric.diagonal())
        m = np.block([[first / scale, earlier], [earlier.T, -np.diag(with_changes.diagonal())]])
        u = [self._products[i][group, chosen] / scale for i in used]
        u += [self.pairs[i].change[group, chosen] for i in used]
        # Late steps are far shorter than early ones.
        norms = np.abs(m.diagonal()) ** -0.5
        return Quadratic(
            self.metric.restrict(group * self.objective.shape[1] + chosen),
            scale,
            np.reshape(u, (len(m), len(chosen))) * norms[:, None],
            m * norms * norms[:, None],
        )


def _candidates(active: np.ndarray, steepness: np.ndarray) -> np.ndarray:
    """The active parameters, and at most as many again of those that most want to leave 0."""
    eager = np.flatnonzero(~active & (steepness > 0))
    limit = max(np.count_nonzero(active), _LEAST_ENTERING)
    if len(eager) > limit:
        eager = eager[np.argpartition(-steepness[eager], limit)[:limit]]
    return np.sort(np.concatenate([np.flatnonzero(active), eager]))
