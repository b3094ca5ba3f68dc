"""The statistics that an unpenalised fit stores, so that its summary needs no training rows."""

import itertools
import math
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from tflogreg import families, solvers
from tflogreg.inference import information, redundancy
from tflogreg.inference.profiles import Profile
from tflogreg.inference.residuals import Residuals
from tflogreg.matrices import slices
from tflogreg.validation import abridged

MAX_COEFFICIENTS = 2000
"""With more coefficients, the information matrix would take longer to compute than the fit."""

_BLOCK_ROWS = 4096
_WEIGHTINGS = ("frequency", "sampling")


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of a fit that have weight.

    Attributes:
        x: The features, dense or CSR.
        labels: Indices into `classes` or, with `trials`, numbers of successes.
        classes: The classes in the outcome's own order, with the reference first.
        names: The names of the features.
        offset: What is added to the event's score.
        cluster: The index of each row's cluster.
        num_missing: The number of rows that were left out for a missing value.
    """

    x: Any
    labels: np.ndarray
    weights: np.ndarray
    classes: list[Any]
    names: list[str]
    intercept: bool
    offset: np.ndarray | None = None
    trials: np.ndarray | None = None
    cluster: np.ndarray | None = None
    num_missing: int = 0

    @property
    def counts(self) -> np.ndarray:
        """How many single outcomes each row stands for."""
        return self.weights if self.trials is None else self.weights * self.trials


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a summary, an effect or an interval needs.

    Attributes:
        link: The link from a score to the event's probability.
        classes: The classes in the outcome's own order, with the reference first.
        terms: The names of the coefficients.
        coefficients: A row for each class but the reference, and a column for each of `terms`.
            Those that aren't estimable are 0.
        num_observations: The sum of the sample weights.
        degrees_of_freedom: The number of coefficients that the null model lacks.
        saturated_log_likelihood: The log-likelihood of a perfect fit, which is 0 without trials.
        num_rows: The number of rows of positive weight, which a pickle of version 0.1 lacks.
        has_whole_weights: Whether the weights are whole numbers, and so frequencies by default.
        profiles: Each estimable coefficient's profile, for Firth's fit.
        penalized_statistic: The penalised likelihood-ratio statistic of Firth's fit.
        relations: What makes the redundant features so, if there are any. See `redundancy`.
        pearson_statistic: The sum of the squared Pearson residuals, for rows with trials.
        indicators: The positions of the features that hold only 0 and 1, or that code levels.
        has_intercept: Whether the first of `terms` is the intercept.
        is_ordinal: Whether there is one row of coefficients, which `inference.ordinal` describes.
    """

    link: families.Link
    classes: list[Any]
    terms: list[str]
    coefficients: np.ndarray
    information: information.Information
    num_observations: float
    log_likelihood: float
    null_log_likelihood: float
    degrees_of_freedom: int
    saturated_log_likelihood: float = 0.0
    num_rows: int | None = None
    has_whole_weights: bool = True
    num_trials: float | None = None
    num_clusters: int | None = None
    num_missing: int = 0
    profiles: tuple[Profile, ...] | None = None
    penalized_statistic: float | None = None
    relations: np.ndarray | None = None
    pearson_statistic: float | None = None
    indicators: tuple[int, ...] = ()
    has_intercept: bool = True
    is_ordinal: bool = False

    @property
    def estimable(self) -> np.ndarray:
        """Whether each of `terms` has an estimate, which a redundant feature hasn't."""
        return self.information.to_user.any(1)

    @property
    def num_coefficients(self) -> int:
        """The number of coefficients that were estimated, over all the scores."""
        return len(self.information.hessian)

    def is_estimable(self, combinations: Any) -> np.ndarray:
        """Whether the rows determine each combination, given as a row of weights for `terms`."""
        if self.relations is None:
            return np.ones(combinations.shape[0], bool)
        return redundancy.obeys(combinations, self.relations)

    def weighting(self, weights: Any) -> str | None:
        """What the sample weights stand for, or `None` if there were none."""
        if weights is None and not self.has_whole_weights:
            raise ValueError(
                "The sample weights aren't whole numbers, so say what they are: "
                'weights="sampling" for survey or inverse-probability weights, or '
                'weights="frequency" for counts of identical rows.'
            )
        if not (weights is None or (isinstance(weights, str) and weights in _WEIGHTINGS)):
            raise ValueError(
                '`weights` must be "frequency" or "sampling". The weights themselves go to `fit`, '
                f"as `sample_weight`. Received: weights={reprlib.repr(weights)}"
            )
        if weights == "sampling" and self.num_rows is None:
            raise ValueError(
                'weights="sampling" needs sums that version 0.1 didn\'t keep. Fit again.'
            )
        return weights or (None if self.information.sampled_products is None else "frequency")

    def covariance(self, robust: Any, weights: Any) -> np.ndarray:
        """The covariance of `coefficients`, in the centred coordinates of `information`."""
        if not isinstance(robust, bool | np.bool_ | int) or robust not in (0, 1):
            raise ValueError(
                "`robust` must be True, for HC0 sandwich errors, or False. For cluster-robust "
                f"errors, pass `cluster` to `fit`. Received: {robust=}"
            )
        sums, is_sample = self.information, self.weighting(weights) == "sampling"
        if self.profiles is not None and (robust or is_sample):
            raise ValueError(
                "With firth=True, intervals and tests come from the penalised likelihood, and "
                "have no sandwich form. Leave `robust` and `weights` out. "
                f"Received: {robust=}, {weights=}"
            )
        if self.num_clusters is not None:
            count, clusters = self.size(is_sample), self.num_clusters
            if count <= self.num_coefficients:
                raise ValueError(
                    "Errors by `cluster` need more observations than coefficients. Received: "
                    f"{count:g} observations and {self.num_coefficients} coefficients"
                )
            correction = clusters / (clusters - 1) * (count - 1) / (count - self.num_coefficients)
            return correction * sums.covariance(sums.cluster_products)
        if is_sample and sums.sampled_products is not None:
            return sums.covariance(sums.sampled_products)
        return sums.covariance(sums.outer_products if robust or is_sample else None)

    def size(self, is_sample: bool) -> float:
        """The number of observations: the rows for sampling weights, else the weights' sum."""
        return self.num_rows if is_sample and self.num_rows else self.num_observations


def term_names(names: list[str], intercept: bool) -> list[str]:
    """A different name for each coefficient. A feature keeps its own unless an earlier one has it.

    >>> term_names(["intercept", "a", "a"], True)
    ['(intercept)', 'intercept', 'a', 'a (2)']
    """
    found: dict[str, None] = {}
    given = set(names)
    for name in names:
        numbered = (f"{name} ({number})" for number in itertools.count(2))
        if name in found:
            name = next(other for other in numbered if other not in given and other not in found)
        found[name] = None
    first = "intercept"
    while first in found:
        first = f"({first})"
    return [first, *found] if intercept else list(found)


def collinearity_message(names: list[str], features: tuple[int, ...]) -> str:
    """Says which features leave their coefficients undetermined."""
    return (
        f"The columns {abridged([names[i] for i in features], 12)} are collinear, or too nearly so "
        "for their coefficients to be determined. Drop the redundant ones, or replace nearly equal "
        "columns by their difference."
    )


def gather(data: Sample, link: families.Link, coefficients: np.ndarray) -> Evidence | str:
    """The `Evidence` of a converged binary or multinomial fit, or the reason why it has none.

    `coefficients` has a row for each class but the reference. Its first column is the intercept,
    which is 0 if the model has none.
    """
    names, num_classes, width = data.names, len(data.classes), len(data.names) + data.intercept
    if reason := why_none(data, (num_classes - 1) * width):
        return reason
    family = families.TwoClass(link) if num_classes == 2 else families.Softmax(num_classes, 0)
    scores = scores_of(data.x, coefficients)
    if data.offset is not None:
        scores += data.offset[:, None]
    weights, trials = data.weights, np.ones(1) if data.trials is None else data.trials
    labels = data.labels if data.trials is None else data.labels / trials
    value, gradient, hessians = family.terms(labels, scores)
    curvature = hessians.matrices()[:, *np.tril_indices(num_classes - 1)]
    terms = families.Terms(trials * value, trials[:, None] * gradient, trials[:, None] * curvature)
    sums = information.measure(data.x, data.intercept, terms, weights, data.cluster)
    if sums.collinear:
        return collinearity_message(names, sums.collinear)
    constant, saturated = _binomial_terms(data)
    pearson = None
    if data.trials is not None:
        pearson = float(data.counts @ Residuals(link, labels, scores[:, 0]).pearson ** 2)
    return Evidence(
        link=link,
        terms=term_names(names, data.intercept),
        coefficients=coefficients[:, 0 if data.intercept else 1 :],
        information=sums,
        log_likelihood=constant - float(weights @ terms.value),
        null_log_likelihood=constant + null_log_likelihood(data, family, sums.spans_constant),
        degrees_of_freedom=(num_classes - 1) * (width - sums.spans_constant),
        saturated_log_likelihood=constant + saturated,
        num_trials=None if data.trials is None else float(weights @ trials),
        pearson_statistic=pearson,
        **description(data),
    )


def why_none(data: Sample, count: int) -> str | None:
    """The reason, if any, why a fit of these rows with `count` coefficients has no `Evidence`."""
    if count > MAX_COEFFICIENTS:
        return f"It has {count} coefficients, and the limit is {MAX_COEFFICIENTS}. Use fewer."
    if data.cluster is not None and (data.cluster == data.cluster[0]).all():
        return "Errors by `cluster` need at least two clusters, and every row is in the same one."
    return None


def description(data: Sample) -> dict[str, Any]:
    """The fields of `Evidence` that describe the rows, whatever the model."""
    weights, cluster = data.weights, data.cluster
    return {
        "classes": data.classes,
        "num_observations": float(weights.sum()),
        "num_rows": len(weights),
        "has_whole_weights": bool((weights == weights.round()).all()),
        "num_clusters": None if cluster is None else int(np.count_nonzero(np.bincount(cluster))),
        "num_missing": data.num_missing,
        "has_intercept": data.intercept,
    }


def scores_of(x: Any, coefficients: np.ndarray) -> np.ndarray:
    """The scores in float64. Features of another dtype are converted a block at a time."""
    size = x.shape[0] if x.dtype == np.float64 else _BLOCK_ROWS
    blocks = [x[rows] @ coefficients[:, 1:].T for rows in slices(x.shape[0], size)]
    return np.concatenate(blocks) + coefficients[:, 0]


def null_log_likelihood(data: Sample, family: families.Family, constant: bool = True) -> float:
    """The log-likelihood of the null model, which has the offset and, if `constant`, intercepts."""
    labels, weights, offset = data.labels, data.weights, data.offset
    if data.trials is not None:  # Each row becomes one of failures and one of successes.
        weights = np.ravel(weights * [data.trials - labels, labels])
        labels = np.repeat([0, 1], len(labels))
        offset = None if offset is None else np.tile(offset, 2)
    if not constant:
        scores = np.zeros((len(labels), family.num_scores))
        return -float(weights @ family.value(labels, scores if offset is None else offset[:, None]))
    if offset is None:  # The fitted probabilities are then the classes' shares.
        counts = np.bincount(labels, weights)
        return math.fsum(special.xlogy(counts, counts / counts.sum()))
    design = solvers.Design.from_arrays(np.zeros((len(labels), 1)), labels, weights, offset=offset)
    solution = solvers.fit(design, family, solvers.Penalty()).solution
    return -solution.objective * design.total_weight if solution.converged else math.nan


def _binomial_terms(data: Sample) -> tuple[float, float]:
    """The sum of the log binomial coefficients, and the rest of the saturated log-likelihood."""
    if data.trials is None:
        return 0.0, 0.0
    counts = np.array([data.labels, data.trials - data.labels])
    ways = special.gammaln(data.trials + 1) - special.gammaln(counts + 1).sum(0)
    saturated = special.xlogy(counts, counts / data.trials).sum(0)
    return float(data.weights @ ways), float(data.weights @ saturated)
