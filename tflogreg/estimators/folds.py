"""Splits the rows into folds, and walks all the folds down one path of strengths."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold, PredefinedSplit, check_cv

from tflogreg import solvers
from tflogreg.estimators.fitting import Problem
from tflogreg.solvers import path
from tflogreg.solvers.data import machine
from tflogreg.solvers.data.design import LARGE
from tflogreg.tables.data import TrainingData

type Split = tuple[np.ndarray, np.ndarray]

# Within these limits, all the folds keep their copy of the rows and their solver's state while a
# path decides whether to go on. Beyond them, one fold at a time does, and starts again from its
# last fit.
_MAX_KEPT_FOLDS, _MAX_KEPT_BYTES = 20, 2**30
# Folds of more entries than this run side by side, up to the size at which the solver splits their
# rows among threads itself. An L1 path spends much of its time between those passes, so it goes on
# to the size at which the folds' copies would take too much memory. With few rows, most of the time
# is the interpreter's, so only as many columns count as there are rows.
_MIN_SHARED = 2**18


def split(cv: Any, data: TrainingData) -> list[Split]:
    """The positions in `data` of each fold's training rows and test rows."""
    y, num_rows = data.labels, len(data.labels)
    is_number = cv is None or isinstance(cv, numbers.Integral)
    if data.trials is not None and is_number:
        # Rows of counts have no class to stratify by, and are often sorted by dose or age.
        cv = KFold(5 if cv is None else cv, shuffle=True, random_state=0)
    elif data.trials is None and y.ndim == 1 and not is_number:
        y = data.classes[y]
    splits = check_cv(cv, y, classifier=True).split(data.x, y, data.groups)
    is_by_position = isinstance(cv, PredefinedSplit) or not (is_number or hasattr(cv, "split"))
    if data.rows is None or not is_by_position:
        return [(np.arange(num_rows)[a], np.arange(num_rows)[b]) for a, b in splits]
    # The user's indices count the rows of `X` that were left out, too.
    positions = np.full(data.num_given, -1)
    positions[data.rows] = np.arange(num_rows)
    kept = ((positions[train], positions[test]) for train, test in splits)
    return [(train[train >= 0], test[test >= 0]) for train, test in kept]


@dataclasses.dataclass
class Folds:
    """The folds of one search.

    Attributes:
        pose: Makes the problem of a fold's training rows.
        score: Gives the scores of some fits on a fold's test rows.
        limits: The solver's `tol` and `max_iter`.
    """

    data: TrainingData
    splits: list[Split]
    pose: Callable[[TrainingData], Problem]
    score: Callable[[Sequence[solvers.Fit], TrainingData], list[float]]
    limits: dict[str, Any]

    def walk(
        self,
        strengths: Sequence[float],
        penalties: Sequence[solvers.Penalty],
        pauses: bool,
        whole: Problem | None = None,
    ) -> tuple[Callable[[int], list[path.Step]], list[solvers.Fit]]:
        """A function that takes every fold so many steps further, and the fits of `whole` so far.

        Losses are negated scores. `pauses` says that it will be called for a few steps at a time.
        `whole`, the problem of all the rows, goes along as one more fold that isn't scored.
        """
        x, count = self.data.x, len(self.splits)
        size = x.size * (12 if sparse.issparse(x) else max(x.itemsize, 4))
        keeps = pauses and count <= _MAX_KEPT_FOLDS and count * size <= _MAX_KEPT_BYTES
        threads = machine.thread_count()
        is_too_large = threads * size > _MAX_KEPT_BYTES if penalties[0].l1 else x.size > LARGE
        if min(x.size, x.shape[0] ** 2) <= _MIN_SHARED or is_too_large or sparse.issparse(x):
            threads = 1
        kept: dict[int, tuple[Iterator[solvers.Fit], TrainingData]] = {}
        steps: list[path.Step] = []
        whole_fits: list[solvers.Fit] = []
        whole_path = whole.fits(penalties, **self.limits) if whole else iter(())

        def fit_fold(fold: int, number: int) -> tuple[list[solvers.Fit], TrainingData | None]:
            if fold < 0:
                return list(itertools.islice(whole_path, number)), None
            start = steps[-1].fits[fold] if steps else None
            rest = penalties[len(steps) :][: None if keeps else number]
            remaining, held_out = kept.get(fold) or self._begin(fold, rest, start)
            if keeps:
                kept[fold] = remaining, held_out
            return list(itertools.islice(remaining, number)), held_out

        def advance(number: int) -> list[path.Step]:
            fit, by_fold = functools.partial(fit_fold, number=number), []
            for own, held_out in _map(fit, range(-1 if whole else 0, count), threads):
                if held_out is None:
                    whole_fits.extend(own)
                else:
                    by_fold.append(list(zip(own, self.score(own, held_out), strict=True)))
            for results in zip(*by_fold, strict=True):
                fits, scores = zip(*results, strict=True)
                steps.append(path.Step(strengths[len(steps)], fits, [-s for s in scores]))
            return steps[-number:]

        return advance, whole_fits

    def _begin(
        self, fold: int, penalties: Sequence[solvers.Penalty], start: solvers.Fit | None
    ) -> tuple[Iterator[solvers.Fit], TrainingData]:
        """A fold's fits, which are made as they are asked for, and its test rows."""
        data, (train, test) = self.data, self.splits[fold]
        # Test rows get weight 0. The solver copies the rows of positive weight anyway, so
        # selecting them here would make a second copy.
        weights = data.sample_weight * np.bincount(train, minlength=len(data.labels))
        problem = self.pose(dataclasses.replace(data, sample_weight=weights))
        held_out = data.take(test[data.sample_weight[test] > 0]).ungrouped()
        return problem.fits(penalties, start, **self.limits), held_out


def _map(function: Callable[[int], Any], folds: Iterable[int], threads: int) -> Iterator[Any]:
    """Like `map`. The pool is not the solver's, on whose threads a fold may have to wait."""
    if threads == 1:
        yield from map(function, folds)
        return
    with machine.blas_threads(1), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, folds, buffersize=2 * threads)
