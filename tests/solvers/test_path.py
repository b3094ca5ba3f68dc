import math

import numpy as np
import pytest

from tflogreg.solvers import path


def search(losses_at, strengths, **options):
    """The strengths that were fitted, in order, and the best."""
    fitted = []

    def walk(strengths, neighbour):
        for strength in strengths:
            fitted.append(strength)
            yield path.Step(strength, [], losses_at(strength))

    steps, best = path.search(walk, strengths, **options)
    assert [step.strength for step in steps] == sorted(fitted, reverse=True)
    return fitted, steps[best].strength


def valley(strength):
    return [1 + math.log10(strength) ** 2]


@pytest.mark.parametrize("strengths", [[1e4, 1e3], [1e-2, 1e-3], [100.0]])
def test_a_path_is_extended_until_it_passes_the_best_strength(strengths):
    fitted, best = search(valley, strengths, extend=True)
    np.testing.assert_allclose([fitted[-2], best], 1)
    assert search(valley, strengths)[0] == strengths


def test_stopping_early_fits_only_two_strengths_past_the_best():
    strengths = [1000, 10, 1, 0.1, 0.01, 0.001]
    assert search(valley, strengths, stop_early=True) == (strengths[:5], 1)


def test_undefined_folds_are_left_out_and_ties_go_to_the_stronger_penalty():
    losses = {3: [0.5, math.nan], 2: [0.1 + 0.2, math.nan], 1: [0.3, math.nan]}
    assert search(losses.get, [3, 2, 1])[1] == 2
    with pytest.raises(path.UndefinedLoss):
        search(lambda strength: [math.nan], [3, 2, 1])
