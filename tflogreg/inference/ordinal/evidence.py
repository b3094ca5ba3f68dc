"""The `Evidence` of an ordinal fit, and how its coefficients become weights and thresholds."""

import dataclasses
import itertools

import numpy as np
from scipy import sparse

from tflogreg import families, solvers
from tflogreg.families.ordinal import Interval, IntervalTerms
from tflogreg.inference import evidence, information
from tflogreg.inference.evidence import Evidence, Sample
from tflogreg.solvers.data.blocks import symmetric
from tflogreg.solvers.ordinal.forms import Forms, to_gaps


def gather(data: Sample, family: families.Ordinal, fit: solvers.Fit) -> Evidence | str:
    """The `Evidence` of a converged fit, or the reason why it has none."""
    thresholds, weights, count = fit.bias.astype(np.float64), data.weights, family.num_classes
    coefficients = np.concatenate([-thresholds[:1], fit.kernel[:, 0], np.diff(thresholds)])
    if reason := evidence.why_none(data, len(coefficients)):
        return reason
    width = data.x.shape[1] + 1
    locations = evidence.scores_of(data.x, coefficients[None, :width])[:, 0]
    terms = row_terms(data, slice(None), family, locations, coefficients[width:])
    hessians = Forms.of_springs(data.labels, count, terms).scaled(weights)
    matrix = information.Centered(data.x, True, hessians.location)
    pulls, pushes = terms.by_location, terms.by_upper
    products = Forms(data.labels, count, pulls * pulls, pulls * pushes, pushes * pushes)
    products = products.scaled(weights)
    sampled = [products.scaled(weights)] if (weights != 1).any() else []
    hessian, outer_products, *sampled_products = grams(matrix, [hessians, products, *sampled])
    if collinear := information.collinear_features(hessian[:width, :width], matrix):
        return evidence.collinearity_message(data.names, collinear)
    sums = information.Information(
        hessian,
        outer_products,
        with_gaps(matrix.to_user, count),
        collinear,
        sampled_products[0] if sampled else None,
        None if data.cluster is None else _cluster_products(data, data.cluster, matrix, terms),
    )
    return Evidence(
        link=family.link,
        terms=term_names(data.names, data.classes),
        coefficients=coefficients[None],
        information=sums,
        log_likelihood=-float(weights @ terms.value),
        null_log_likelihood=evidence.null_log_likelihood(data, family),
        degrees_of_freedom=width - 1,
        is_ordinal=True,
        **evidence.description(data),
    )


def term_names(names: list[str], classes: list) -> list[str]:
    """The intercept and each gap are named for the threshold that they place, as in "low|high"."""
    thresholds = [f"{low}|{high}" for low, high in itertools.pairwise(classes)]
    unique = evidence.term_names([*names, *thresholds], intercept=False)
    return [unique[len(names)], *unique[: len(names)], *unique[len(names) + 1 :]]


def to_reported(size: int, num_classes: int) -> np.ndarray:
    """The matrix that takes `size` coefficients to the weights, and then the thresholds."""
    count = num_classes - 1
    matrix = np.eye(size)[_reported_order(size, count)]
    matrix[-count, 0] = -1.0
    matrix[-count:] = matrix[-count:].cumsum(0)
    return matrix


def as_reported(found: Evidence) -> Evidence:
    """The evidence with the terms that a summary shows."""
    size, count = len(found.terms), len(found.classes)
    matrix, sums = to_reported(size, count), found.information
    return dataclasses.replace(
        found,
        terms=[found.terms[i] for i in _reported_order(size, count - 1)],
        coefficients=found.coefficients @ matrix.T,
        information=dataclasses.replace(sums, to_user=matrix @ sums.to_user),
    )


def _reported_order(size: int, count: int) -> np.ndarray:
    return np.r_[1 : size - count + 1, 0, size - count + 1 : size]


def row_terms(
    data: Sample,
    rows: slice,
    family: families.Ordinal,
    locations: np.ndarray,
    gaps: np.ndarray,
    order: int = 2,
) -> IntervalTerms:
    """Those rows' terms. `locations` are measured from the first threshold, and lack the offset."""
    locations = locations if data.offset is None else locations + data.offset[rows]
    return family.interval_terms(Interval.of_classes(data.labels[rows], locations, gaps), order)


def grams(matrix: information.Centered, forms: list[Forms]) -> list[np.ndarray]:
    """The sum of each set of the rows' matrices, over the centred coefficients."""
    size = matrix.width + forms[0].num_classes - 2
    sums = [np.zeros((size, size)) for _ in forms]
    for rows, block in matrix.blocks():
        for gram, own in zip(sums, forms, strict=True):
            own.of_rows(rows).add_gram(gram, block)
    first = np.arange(-1, size - 1)  # The solver has the intercept last.
    return [symmetric(gram)[first][:, first] for gram in sums]


def with_gaps(to_user: np.ndarray, num_classes: int) -> np.ndarray:
    """A change of the intercept and the weights, as one that also leaves the gaps alone."""
    whole = np.eye(len(to_user) + num_classes - 2)
    whole[: len(to_user), : len(to_user)] = to_user
    return whole


def _cluster_products(
    data: Sample, cluster: np.ndarray, matrix: information.Centered, terms: IntervalTerms
) -> np.ndarray:
    pulls, pushes = data.weights * terms.by_location, data.weights * terms.by_upper
    places = data.labels, cluster
    by_gap = to_gaps(*(sparse.coo_array((v, places)).toarray() for v in (pulls, pushes)))
    return information.cluster_products(matrix, pulls[:, None], cluster, by_gap.T)
