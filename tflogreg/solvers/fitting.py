"""Exact fits of a design, under one penalty or a path of them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tflogreg.families import Family, arguments
from tflogreg.solvers.data import machine
from tflogreg.solvers.data.design import LARGE, Design
from tflogreg.solvers.diagnostics import collinearity, rounding, separation
from tflogreg.solvers.diagnostics.classes import check_classes
from tflogreg.solvers.factors import Factors, FeaturePenalties
from tflogreg.solvers.methods import extremes, following, screening
from tflogreg.solvers.methods.continuation import is_steady, warm_start
from tflogreg.solvers.methods.descent import Ending, Outcome, StepCounter
from tflogreg.solvers.methods.minimizer import Minimizer
from tflogreg.solvers.methods.preconditioner import MAX_EXACT_PARAMETERS
from tflogreg.solvers.methods.smoothing import HINGE_GAP
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.ordinal import OrdinalObjective, ThresholdDesign
from tflogreg.solvers.solution import Fit, Penalty, Solution

MAX_ITER = 5000


def check_limits(tol: float | None, max_iter: int | None) -> None:
    """Raises unless both are None or make sense."""
    if tol is not None:
        arguments.positive("tol", tol, below=1)
    if max_iter is not None:
        arguments.whole_number("max_iter", max_iter, 1)


def fit(design: Design, family: Family, penalty: Penalty, **options: Any) -> Fit:
    """The minimiser of the weighted mean loss plus `penalty`. `options` are `fit_path`'s.

    >>> from tflogreg.families import Logit, TwoClass
    >>> design = Design.from_arrays(np.arange(8.0)[:, None], [0, 0, 1, 0, 1, 0, 1, 1])
    >>> kernel, bias, solution = fit(design, TwoClass(Logit()), Penalty())
    >>> kernel.round(6), bias.round(6), solution.converged
    (array([[0.594084]]), array([-2.079295]), True)
    """
    return next(fit_path(design, family, [penalty], **options))


def fit_path(
    design: Design,
    family: Family,
    penalties: Iterable[Penalty],
    *,
    factors: Factors | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    start: Fit | None = None,
    on_step: Callable[[float], None] | None = None,
) -> Iterator[Fit]:
    """Yields a fit for each penalty, each starting from the last: put the strongest first.

    It never warns: `Solution.warn` does.

    Args:
        design: The rows.
        family: The loss.
        penalties: The penalties, in the user's units.
        factors: How the penalties differ between the features.
        tol: The relative gap to the optimal objective at which to stop. By default it is 1e-14.
            On large data it is 1e-7 with float32 products, and 1e-8 with many penalised weights.
        max_iter: The most steps for each fit.
        start: An earlier fit to start from.
        on_step: Called with the objective after each step.
    """
    check_limits(tol, max_iter)
    check_classes(design, family)
    penalties, factors = list(penalties), factors or Factors()
    if design.centered and any(penalty.on_bias for penalty in penalties):
        raise ValueError("A penalty on the bias needs a design made with `center=False`.")
    path = partial(_path, family, tol, partial(StepCounter, max_iter or MAX_ITER, on_step))
    if family.has_thresholds:
        yield from path(ThresholdDesign(design, family.num_classes), penalties, factors, start)
    elif screening.suits(design, family, penalties):
        yield from screening.screen(path, design, family, penalties, factors, start)
    else:
        yield from path(design, penalties, factors, start)


def _objective(design: Design, family: Family, *penalties: Any) -> Objective:
    kind: Any = OrdinalObjective if family.has_thresholds else Objective
    return kind(design, family, *penalties)


def _path(
    family: Family,
    tol: float | None,
    new_counter: Callable[[], StepCounter],
    design: Design,
    penalties: Sequence[Penalty],
    factors: Factors,
    start: Fit | None,
) -> Iterator[Fit]:
    tamed = design.clipped(extremes.LIMIT) if extremes.are_in(design) else design
    by_feature, follower = FeaturePenalties(tamed, factors), following.Follower()
    optima: list[np.ndarray] = []
    minimizer = free_fit = None
    for index, penalty in enumerate(penalties):
        steps, steady = new_counter(), is_steady(penalties[max(index - 2, 0) : index + 1])
        # A trial step may overflow, which the line search notices.
        with np.errstate(all="ignore"), machine.blas_threads(1):
            objective = _objective(tamed, family, penalty, by_feature)
            gap = tol or _default_tol(objective)
            theta = optima[-1] if optima else start and tamed.from_user(start.kernel, start.bias)
            outcome, failure, separated = None, None, False
            if theta is not None and len(penalties) > 1 and following.suits(objective):
                outcome = follower.follow(objective, theta, steady, gap, steps)
            if outcome is None:
                minimizer = minimizer or Minimizer(objective)
                theta = warm_start(objective, optima, steady) if optima else theta
                outcome, failure, separated = _minimize(objective, minimizer, theta, gap, steps)
            if penalty.on_kernel and by_feature.free.size:
                # Whether there is an optimum depends on the unpenalised features alone.
                free_fit = free_fit or _fit_free_features(objective)
                _, failure, separated = free_fit
            optima = [*optima[-1:], outcome.theta]
            if tamed is not design:
                objective = _objective(design, family, penalty, FeaturePenalties(design, factors))
                outcome = extremes.carry_over(objective, tamed, outcome, gap, steps)
            result = _report(objective, outcome, steps, failure, separated)
        yield result


def zeroing_l1(design: Design, family: Family, factors: Factors | None = None) -> float:
    """The smallest `l1` at which every penalised weight is 0, whatever `l2` is.

    >>> from tflogreg.families import Logit, TwoClass
    >>> design = Design.from_arrays(np.arange(4.0)[:, None], [0, 1, 0, 1])
    >>> round(zeroing_l1(design, TwoClass(Logit())), 6)
    0.25
    """
    check_classes(design, family)
    design = ThresholdDesign(design, family.num_classes) if family.has_thresholds else design
    by_feature = FeaturePenalties(design, factors)
    with np.errstate(all="ignore"), machine.blas_threads(1):
        objective = _objective(design.in_float64, family, Penalty(), by_feature)
        gradient = objective.by_score(objective.at(_fit_free_features(objective)[0]).gradient)
        ratios = np.abs(gradient[:, : design.num_features]) / by_feature.absolute
    # The margin outweighs the gradient's rounding, which could let a weight leave 0.
    return float(ratios[:, by_feature.absolute > 0].max(initial=0.0)) * (1 + 1e-9)


def _fit_free_features(objective: Objective) -> tuple[np.ndarray, str | None, bool]:
    """The best parameters whose penalised weights are 0, and the rest of `_minimize`'s result."""
    design, free = objective.design, objective.by_feature.free
    kernel = np.zeros((design.num_features, objective.num_scores))
    if not (free.size or design.intercept):
        return kernel.T, None, False
    penalty = dataclasses.replace(objective.penalty, l1=0.0, l2=0.0)
    small = _objective(design.of_features(free), objective.family, penalty)
    outcome, failure, separated = _minimize(
        small, Minimizer(small), None, _default_tol(small), StepCounter(MAX_ITER)
    )
    kernel[free], bias = small.design.to_user(small.by_score(outcome.theta), np.float64)
    return design.from_user(kernel, bias), failure, separated


def _default_tol(objective: Objective) -> float:
    """Every digit where Newton's method makes digits cheap, and plenty where it can't."""
    design, k = objective.design, objective.num_scores
    if objective.is_narrow:
        return 1e-7
    is_large = design.entries * k > LARGE and design.width * k > MAX_EXACT_PARAMETERS
    return 1e-8 if is_large and objective.penalty.on_kernel else 1e-14


def _minimize(
    objective: Objective,
    minimizer: Minimizer,
    theta: np.ndarray | None,
    tol: float,
    steps: StepCounter,
) -> tuple[Outcome, str | None, bool]:
    """The outcome, why the problem has no proper optimum if so, and whether that is separation."""
    may_separate, preconditioner = separation.is_possible(objective), minimizer.preconditioner
    tol = min(tol, separation.tolerance(objective)) if may_separate else tol
    outcome = minimizer.minimize(objective, theta, tol, steps)
    if objective.penalty.on_kernel or (
        may_separate and separation.is_clearly_curved(objective, preconditioner, outcome.theta, tol)
    ):
        return outcome, None, False
    outcome, failure = collinearity.smallest_optimum(objective, outcome)
    if may_separate and not failure and outcome.ending is not Ending.LIMIT:
        failure = separation.explanation(objective, preconditioner, *outcome[:2], tol)
        return outcome, failure, failure is not None
    return outcome, failure, False


def _report(
    objective: Objective, outcome: Outcome, steps: StepCounter, failure: str | None, separated: bool
) -> Fit:
    """The weights as they will be stored, with the verdict on them."""
    kernel, bias, value, is_lost = rounding.store(objective, outcome)
    if not failure and outcome.ending is Ending.LIMIT:
        advice = "strengthen the penalty" if objective.penalty.on_kernel else "add an `l2` penalty"
        failure = (
            f"Stopped at the iteration limit, max_iter={steps.limit}, before the optimum. "
            f"Raise `max_iter`, or {advice}."
        )
    if not failure and outcome.ending is Ending.ROUNDING:
        failure = (
            "Rounding errors stopped the fit before the optimum. Clip extreme values, replace "
            "nearly equal features by their difference, or strengthen the `l2` penalty."
        )
    if not failure and is_lost:
        failure = rounding.too_narrow(kernel.dtype)
    within = f" to within {HINGE_GAP:g}" * objective.family.has_kink
    message = failure or f"Reached the optimum{within} in {steps.taken} steps."
    return Fit(kernel, bias, Solution(failure is None, value, steps.taken, message, separated))
