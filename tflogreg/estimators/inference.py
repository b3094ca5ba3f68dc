"""From an unpenalised fit to its errors and tests, without keeping the data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from tflogreg import families, solvers
from tflogreg.estimators.base import Iterative
from tflogreg.estimators.summary import Summary

MAX_COEFFICIENTS = 2000
"""Beyond this, the information matrix would cost every unpenalised fit more than the fit."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a summary needs.

    `coefficients` has a row for each class but the first, against that first one, and a column
    for each of `terms`.
    """

    link: str
    classes: list[Any]
    terms: list[str]
    coefficients: np.ndarray
    information: solvers.Information
    num_observations: float
    log_likelihood: float
    null_log_likelihood: float
    degrees_of_freedom: int

    def summarize(self, robust: bool, confidence: float, reference_class: Any) -> Summary:
        """The summary that `LogisticRegression.summary` describes."""
        if not 0 < confidence < 1:
            raise ValueError(f"`confidence` must be above 0 and below 1. Received: {confidence=}")
        reference = self._position(reference_class)
        # Against another reference, each coefficient is the difference of two of these.
        by_class = np.eye(len(self.classes))[:, 1:]
        contrast = np.kron(
            np.delete(by_class - by_class[reference], reference, 0), np.eye(len(self.terms))
        )
        coef = contrast @ self.coefficients.ravel()
        std_err = np.sqrt(np.sum(contrast @ self.information.covariance(robust) * contrast, 1))
        margin = special.ndtri((1 + confidence) / 2) * std_err
        columns = {
            "coef": coef,
            "std_err": std_err,
            "z": coef / std_err,
            "p_value": 2 * special.ndtr(-np.abs(coef / std_err)),
            "ci_low": coef - margin,
            "ci_high": coef + margin,
        }
        if self.link == "logit":
            with np.errstate(over="ignore"):
                columns["odds_ratio"] = np.exp(coef)
        others = self.classes[:reference] + self.classes[reference + 1 :]
        if len(others) == 1:
            index, model = pd.Index(self.terms), f"{self.link.capitalize()} of {others[0]!r}"
        else:
            index = pd.MultiIndex.from_product([others, self.terms], names=["class", "feature"])
            model = "Multinomial logit"
        return Summary(
            title=f"{model} against {self.classes[reference]!r}",
            table=pd.DataFrame(columns, index),
            robust=bool(robust),
            confidence=confidence,
            num_observations=self.num_observations,
            log_likelihood=self.log_likelihood,
            null_log_likelihood=self.null_log_likelihood,
            lr_df=self.degrees_of_freedom,
        )

    def _position(self, reference_class: Any) -> int:
        # Probit is symmetric as well, but swapping the classes of a cloglog fit is another model.
        choices = self.classes[:1] if self.link == "cloglog" else self.classes
        if reference_class is not None and reference_class not in choices:
            raise ValueError(
                f"`reference_class` must be one of {choices}. Received: {reference_class=}"
            )
        return 0 if reference_class is None else choices.index(reference_class)


def gather_evidence(estimator: Iterative, design: solvers.Design) -> Evidence | str:
    """The evidence in a converged binary or multinomial fit, or why there is none."""
    family, classes = estimator.family_, estimator.classes_.tolist()
    if (count := (len(classes) - 1) * design.width) > MAX_COEFFICIENTS:
        return f"It has {count} coefficients, and the limit is {MAX_COEFFICIENTS}: use fewer."
    weights = np.column_stack([estimator.intercept_, estimator.coef_]).astype(np.float64)
    link = "logit"
    if isinstance(family, families.TwoClass):
        link = families.to_config(family.loss)["name"]
    else:
        family, weights = families.Softmax(len(classes), 0), weights[1:] - weights[0]
    fit = solvers.Fit(weights[:, 1:].T, weights[:, 0], estimator.solution_)
    information = solvers.information(design, family, fit)
    names = design.feature_names
    names = [f"x{i}" for i in range(design.num_features)] if names is None else list(names)
    if information.collinear:
        return (
            f"The columns {[names[i] for i in information.collinear]} are collinear (constant, or "
            "combinations of each other), so their coefficients aren't determined. Drop the "
            "redundant ones, such as one level of each one-hot encoded category."
        )
    return Evidence(
        link=link,
        classes=classes,
        terms=["intercept", *names] if design.intercept else names,
        coefficients=weights if design.intercept else weights[:, 1:],
        information=information,
        num_observations=design.total_weight,
        log_likelihood=-estimator.solution_.objective * design.total_weight,
        null_log_likelihood=_null_log_likelihood(design, family),
        degrees_of_freedom=family.num_scores * design.num_features,
    )


def _null_log_likelihood(design: solvers.Design, family: families.Family) -> float:
    """That of the model without features: the classes' shares or, with no intercept, scores 0."""
    (counts,) = design.total(
        lambda block: (np.bincount(block.labels, block.weights, family.num_classes),)
    )
    if design.intercept:
        return math.fsum(counts * np.log(counts / counts.sum()))
    at_zero = family.log_probabilities(tf.zeros(family.num_scores, tf.float64))
    return math.fsum(counts * at_zero.numpy())
