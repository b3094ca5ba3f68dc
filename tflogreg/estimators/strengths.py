"""The strengths that cross-validation tries when the user lists none."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tflogreg import solvers
from tflogreg.estimators.factors import indicators
from tflogreg.estimators.fitting import Problem

# The held-out loss changes more slowly with the logarithm of an L2 penalty than of an L1 penalty.
_L1_STEPS, _L2_STEPS = 16, 4  # These are the strengths to each power of ten.
_L1_RANGE = 1e-4  # This share of the strength that zeroes all coefficients hardly shrinks them.
_NEGLIGIBLE_L2 = 1e-5  # Nor does this penalty on a standardised feature.
_LEAST_L1_RATIO = 1e-3  # Under it, the L2 penalty has crushed the coefficients before L1 does.
_RESERVE = 6  # The powers of ten by which a path may be extended.
_EXTREME = 1e290  # The square of a spread may leave the range of float64.
_DEAD = 1e-6  # A feature of this share of the median's size doesn't stretch the range.
_ROUNDING = 1e-5  # The first strength has this margin, since the gradient may be in float32.


class Strengths(NamedTuple):
    """A path, strongest first, and the weaker strengths to go on with while the loss falls."""

    planned: list[float]
    reserve: list[float]


def default_strengths(problem: Problem, l1_ratio: float, count: int | None) -> Strengths:
    """`count` strengths, or enough to find the minimum, from an empty model to a free one."""
    with np.errstate(over="ignore"):
        strongest, weakest = _range(problem, l1_ratio)
    decades = math.log10(strongest) - math.log10(weakest)
    count = count or round(decades * (_L1_STEPS if l1_ratio else _L2_STEPS)) + 1
    planned = np.geomspace(strongest, weakest, count)
    step = min(decades / (count - 1), 1.0) if count > 1 else 1.0
    reserve = planned[-1] * 0.1 ** (step * np.arange(1, round(_RESERVE / step) + 1))
    return Strengths(planned.tolist(), reserve.tolist())


def _range(problem: Problem, l1_ratio: float) -> tuple[float, float]:
    """A strength that leaves every penalised coefficient at or near 0, and one that frees all."""
    design, factors = problem.design, problem.factors or solvers.Factors()
    if design is None or not problem.data.x.shape[1]:
        return 1.0, _NEGLIGIBLE_L2
    weights = np.ones(design.num_features) if factors.weights is None else factors.weights
    scales = 1.0 if factors.scales is None else factors.scales
    spreads = design.spreads / scales
    counts = (spreads > 0) & (weights > 0)
    if not counts.any():
        return 1.0, _NEGLIGIBLE_L2
    sizes = (_sizes(problem, design, factors.scales is not None) / scales)[counts]
    narrowest = sizes[sizes >= _DEAD * np.median(sizes)].min()
    # The loss's curvature is under a quarter of the total variance, and far under it unless the
    # features move together. The ends are powers of ten, so that a column more or less doesn't move
    # the strengths between them.
    variances = spreads[counts] ** 2 / weights[counts]
    crushing = _power_of_ten(max(variances.max(), variances.sum() / 10), math.ceil)
    freeing = _power_of_ten(_NEGLIGIBLE_L2 * narrowest**2 / np.median(weights[counts]), math.floor)
    freeing = min(freeing, _NEGLIGIBLE_L2 * crushing)
    zeroing = l1_ratio and solvers.zeroing_l1(design, problem.family, factors) * (1 + _ROUNDING)
    if not zeroing:
        return crushing, freeing
    weakest = _L1_RANGE * zeroing * narrowest / sizes.max()
    strongest = zeroing / max(l1_ratio, _LEAST_L1_RATIO)
    return strongest, weakest if l1_ratio == 1 else min(weakest, freeing)


def _sizes(problem: Problem, design: solvers.Design, is_standardized: bool) -> np.ndarray:
    """The size of a change in each feature. A rare level or word has a small spread, but is 1."""
    x = problem.data.x
    if sparse.issparse(x) and not is_standardized:
        return abs(x[problem.data.weights() > 0].astype(np.float64)).max(0).toarray().ravel()
    sizes = design.spreads.copy()
    sizes[indicators(problem.data)] = 1.0
    return sizes


def _power_of_ten(value: float, rounded: Callable[[float], int]) -> float:
    return 10.0 ** rounded(round(math.log10(np.clip(value, 1 / _EXTREME, _EXTREME)), 6))
