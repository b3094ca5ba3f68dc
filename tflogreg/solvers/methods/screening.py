"""Fits a path of L1 penalties on the few features of a wide design that may get a weight.

Several strengths are fitted on the most eager features. One product with all the features then
shows which of these fits are optima of the whole problem, and which features to try next (Qian and
others, 2020).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tflogreg.families import Family
from tflogreg.solvers.data import machine
from tflogreg.solvers.data.blocks import Block
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.factors import Factors, FeaturePenalties
from tflogreg.solvers.methods.following import NEAR
from tflogreg.solvers.solution import Fit, Penalty

_BATCH_SCORES = 20  # One product checks so many scores for little more than the cost of one.
_LEAST_SPARE, _SPARE = 400, 4  # A batch tries so many unused features, and so many for each used.
_MAX_SHARE = 1 / 4  # A copy of more than this share of the features would save too little.

type Path = Callable[[Design, Sequence[Penalty], Factors, Fit | None], Iterator[Fit]]


def suits(design: Design, family: Family, penalties: Sequence[Penalty]) -> bool:
    """Whether this is a path to screen."""
    is_plain = design.is_local and not (design.has_outliers or family.has_kink)
    is_wide = _MAX_SHARE * design.num_features > _LEAST_SPARE
    return is_plain and is_wide and len(penalties) > 2 and all(p.l1 for p in penalties)


def screen(
    path: Path,
    design: Design,
    family: Family,
    penalties: Sequence[Penalty],
    factors: Factors,
    start: Fit | None,
) -> Iterator[Fit]:
    """Yields the fits that `path` would, mostly by calling it on a part of the design."""
    by_feature = FeaturePenalties(design, factors)
    last = next(path(design, penalties[:1], factors, start))
    yield last
    (pulls,) = _pulls(design, family, by_feature, np.arange(design.num_features), [last])
    done, spare, length = 1, _LEAST_SPARE, max(_BATCH_SCORES // family.num_scores, 2)
    while done < len(penalties):
        pulls[last.kernel.any(1)] = pulls[by_feature.free] = np.inf
        used = int((pulls == np.inf).sum())
        count = used + max(spare, _SPARE * used)
        if count > _MAX_SHARE * design.num_features:
            yield from path(design, penalties[done:], factors, last)
            return
        kept, batch = np.sort(np.argpartition(-pulls, count)[:count]), penalties[done:][:length]
        part, start = design.of_features(kept), last._replace(kernel=last.kernel[kept])
        fits = list(path(part, batch, factors.of_features(kept), start))
        all_pulls = _pulls(design, family, by_feature, kept, fits)
        for penalty, fit, pulls in zip(batch, fits, all_pulls, strict=True):
            if not np.delete(pulls, kept).max() <= NEAR * penalty.l1:
                spare = 2 * spare if fit is fits[0] else spare
                pulls[kept[fit.kernel.any(1)]] = np.inf
                break
            kernel = np.zeros((design.num_features, family.num_scores), fit.kernel.dtype)
            kernel[kept] = fit.kernel
            last, done = fit._replace(kernel=kernel), done + 1
            yield last


def _pulls(
    design: Design,
    family: Family,
    by_feature: FeaturePenalties,
    kept: np.ndarray,
    fits: Sequence[Fit],
) -> np.ndarray:
    """For each fit of the `kept` features, the least `l1` that holds each weight at 0."""
    kernel = np.hstack([fit.kernel for fit in fits], dtype=np.float64)
    theta = np.zeros((kernel.shape[1], design.width))
    theta[:, kept] = kernel.T * design.scale[kept]
    if design.intercept:
        theta[:, -1] = np.hstack([fit.bias for fit in fits]) + design.shift[kept] @ kernel

    def sums(block: Block) -> list[np.ndarray]:
        scores = np.split(block.scores(theta), len(fits), 1)
        slopes = np.hstack([family.gradient(block.labels, own) for own in scores])
        return [block.sums(block.weighted(slopes))]

    with np.errstate(all="ignore"), machine.blas_threads(1):
        sizes = np.abs(design.in_float64.total(sums, len(theta))[0][:, : design.num_features])
        sizes = sizes.reshape(len(fits), family.num_scores, -1).max(1)
        return sizes / (design.num_rows * by_feature.absolute)
