"""Proximal L-BFGS and proximal Newton steps, for L1 and elastic net."""

from collections import deque

import numpy as np

from tflogreg.solvers.active_set import Subproblem
from tflogreg.solvers.lbfgs import Pair, QuasiNewton, dot
from tflogreg.solvers.metrics import Metric
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.quadratic import Quadratic

_LEAST_ENTERING = 128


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
                trial = subproblem.minimize()
                step[group, chosen] = trial.step
                decrease += subproblem.promise(trial)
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
    limit = max(int(active.sum()), _LEAST_ENTERING)
    if len(eager) > limit:
        eager = eager[np.argpartition(-steepness[eager], limit)[:limit]]
    return np.sort(np.concatenate([np.flatnonzero(active), eager]))
