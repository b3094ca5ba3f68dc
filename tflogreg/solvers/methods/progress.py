"""Estimates the gap to the optimum from the decreases that the steps predict."""

import math

from tflogreg.solvers.methods.verdict import DISTRUST

_SHRUNK = 0.9  # A predicted decrease shows progress if it is under this share of the last that did.
_PATIENCE = 20  # L-BFGS may need this many steps without progress to learn the curvature.
_LONG_PATIENCE = 4  # A long descent is slow by nature, so it gets one more for this many steps.
# An inexact Hessian predicts too little, and more so the longer the fit takes. So the gap is taken
# to be twice the decreases of the last step and of one in every twenty before it.
_GAP_FACTOR, _GAP_SPAN = 2.0, 20
_RATE_SPAN, _MIN_RATE_STEPS = 4, 3  # Single steps are erratic: a rate is over the last quarter.
_TINY = 1e-300  # This keeps a decrease of 0 out of the logarithms.


class Progress:
    """The decreases that one descent's steps have predicted."""

    def __init__(self) -> None:
        self._decreases: list[float] = []
        self._last_decrease = self._least_value = math.inf  # These date from the last progress.
        self._idle_steps = 0

    def record(self, decrease: float, value: float, noise: float) -> None:
        """Notes the predicted decrease at a point with this value."""
        self._decreases.append(max(decrease, _TINY))
        self._idle_steps += 1
        if decrease < _SHRUNK * self._last_decrease or value < self._least_value - noise:
            self._last_decrease, self._idle_steps = decrease, 0
            self._least_value = min(value, self._least_value)

    def gap(self) -> float:
        """How far the objective is above its minimum, by estimate."""
        return _GAP_FACTOR * sum(self._decreases[-1 - len(self._decreases) // _GAP_SPAN :])

    def steps_left(self, target: float) -> float:
        """The steps until the decrease reaches `target`, at the recent rate."""
        count = len(self._decreases)
        span = min(max(count // _RATE_SPAN, _MIN_RATE_STEPS), count - 1)
        rate = math.log(self._decreases[-1 - span] / self._decreases[-1]) / max(span, 1)
        distance = math.log(self._decreases[-1] / target)
        # A fit that goes on far below its target has failed the verdict, so no end is in sight.
        return distance / rate if rate > 0 and distance > -math.log(DISTRUST) else math.inf

    @property
    def is_stuck(self) -> bool:
        """Whether many steps have gained nothing."""
        return self._idle_steps > _PATIENCE + len(self._decreases) // _LONG_PATIENCE
