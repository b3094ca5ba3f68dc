import math
from functools import partial

import numpy as np
import pytest

from tflogreg.solvers import path


def steps_at(losses_at, strengths):
    return (path.Step(strength, [], losses_at(strength)) for strength in strengths)


def searched(losses_at, strengths, reserve=(), patience=None, rule=None):
    """The strengths that the search had fitted."""
    remaining, fitted = steps_at(losses_at, [*strengths, *reserve]), []

    def advance(count):
        fitted.extend(next(remaining) for _ in range(count))
        return fitted[-count:]

    rule = rule or partial(path.until_turned, strengths, patience)
    assert path.search(advance, len(strengths) + len(reserve), rule) == fitted
    return [step.strength for step in fitted]


def valley(strength):
    return [1 + math.log10(strength) ** 2]


@pytest.mark.parametrize("strengths", [[1e4, 1e3], [1e3]])
def test_a_path_is_extended_until_it_passes_the_best_strength(strengths):
    assert searched(valley, strengths, [100, 10, 1, 0.1, 0.01]) == [*strengths, 100, 10, 1, 0.1]


def test_stopping_early_fits_only_two_strengths_past_the_best():
    strengths = [100, 10, 1, 0.1, 0.01, 0.001]
    assert searched(valley, strengths, patience=2) == strengths[:5]
    assert searched(valley, strengths) == strengths


def test_the_coarse_search_stops_after_two_steps_without_gain():
    strengths = [1000, 10, 1, 0.1, 0.01, 0.001]
    fitted = searched(valley, strengths, rule=path.while_improving)
    assert fitted == strengths[:5]
    assert path.Curve.of([valley(strength) for strength in fitted]).best == 2


@pytest.mark.parametrize(("rise", "error"), [(0.005, 0), (0.05, 0.1)])
def test_a_rise_that_is_slight_or_within_the_error_is_no_turn(rise, error):
    means = dict(zip(0.1 ** np.arange(7), [1, *[1 + rise] * 4, 0.5, 0.6], strict=True))
    fitted = searched(lambda s: [means[s] - error, means[s] + error], list(means), patience=2)
    assert fitted == list(means)


def test_undefined_folds_are_left_out_and_ties_go_to_the_stronger_penalty():
    assert path.Curve.of([[0.5, math.nan], [0.1 + 0.2, math.nan], [0.3, math.nan]]).best == 1
    with pytest.raises(path.UndefinedLoss):
        path.Curve.of([[math.nan]] * 3)
