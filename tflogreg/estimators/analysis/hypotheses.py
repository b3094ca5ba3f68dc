"""Tests of whole terms and of linear combinations, and intervals from the profile likelihood."""

from typing import Any

import numpy as np
import pandas as pd

from tflogreg.estimators.analysis import combinations, printing, refitting, statistics
from tflogreg.estimators.analysis.base import WithEvidence
from tflogreg.estimators.summary import Summary
from tflogreg.families import arguments
from tflogreg.inference import significance
from tflogreg.tables.coding import Term
from tflogreg.tables.data import TrainingData


class Hypotheses(WithEvidence):
    """Adds `anova`, `contrast` and `profile_intervals`."""

    def anova(
        self,
        X: Any,
        y: Any = None,
        test: str = "lr",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        cluster: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """A chi-squared test of each term, after all the terms that don't contain it (type II).

        Args:
            X: The rows that were fitted, in any order. `y` and the next four are as in `fit`, and
                default to the columns that it named.
            test: "lr" for likelihood ratios, or "wald" for tests from the summary's covariance.
            options: Those of `summary`, such as `robust` and `weights`.

        Returns:
            A row for each term, with `statistic`, `df` and `p_value`.
        """
        arguments.choice("test", test, ("lr", "wald"))
        summary = self.summary(**options)
        if test == "lr":
            check_likelihood(summary, "A likelihood-ratio test", 'Use test="wald".')
        per_row = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
        data = self._own_rows(X, y=y, cluster=cluster, **per_row)
        terms = self._terms(data)
        masks = [_masks(term, terms, data.x.shape[1]) for term in terms]
        if test == "wald":
            tests = [self._wald(summary, t, *own) for t, own in zip(terms, masks, strict=True)]
            printing.warn_of_few_clusters(
                summary.num_clusters, summary.num_coefficients, stacklevel=2
            )
        else:
            tests = self._likelihood_ratios(data, masks, scale_of(summary))
        statistic, df = np.reshape(tests, (-1, 2)).T
        columns = significance.chi_squared(statistic, df.astype(int))
        return pd.DataFrame(columns, pd.Index([term.name for term in terms], name="term"))

    def contrast(self, combination: Any, **options: Any) -> pd.DataFrame:
        """The summary's columns for linear combinations of the coefficients, from Wald's test.

        Args:
            combination: Text such as `"g[T.c] - g[T.b]"`, `"10 * age"` or `"x = 1"`, a dictionary
                from the names of coefficients to weights, or a list of those.
            options: Those of `summary`, such as `robust` and `confidence`.
        """
        summary = self.summary(**options)
        table, coef = summary.table, summary.table["coef"].to_numpy()
        labels, rows, nulls = zip(*combinations.read(combination, table.index), strict=True)
        weights, known = np.array(rows), ~np.isnan(coef)
        if (is_missing := weights.any(0) & ~known).any():
            raise ValueError(
                "A contrast can't use a coefficient that is not estimable. "
                f"Received: {table.index[is_missing].tolist()}"
            )
        weights, covariance = weights[:, known], summary.covariance.to_numpy()[np.ix_(known, known)]
        estimates = weights @ coef[known]
        std_err = np.sqrt(np.maximum(np.vecdot(weights @ covariance, weights), 0.0))
        df = summary.test_df
        quantile = significance.check_confidence(summary.confidence, df)
        columns = significance.wald(estimates - nulls, std_err, quantile, df)
        columns |= {name: columns[name] + nulls for name in ("ci_low", "ci_high")}
        columns = {"coef": estimates, "std_err": std_err, **columns}
        if "odds_ratio" in table:
            columns |= significance.odds_ratios(columns)
        printing.warn_of_few_clusters(summary.num_clusters, summary.num_coefficients, stacklevel=2)
        index = pd.Index(list(labels))
        if isinstance(index, pd.MultiIndex):
            by_class = index.set_names(["class", "contrast"])
            index = index.droplevel(0) if index.levels[0].tolist() == [""] else by_class
        return pd.DataFrame(columns, index)

    def profile_intervals(
        self,
        X: Any,
        y: Any = None,
        confidence: float = 0.95,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        cluster: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Each coefficient's `ci_low` and `ci_high` from the profile likelihood.

        The rows are labelled like the summary's. The other arguments are those of `anova`.
        """
        summary, found = self.summary(**options), self._checked_evidence()
        check_likelihood(summary, "A profile likelihood", "Use the summary's intervals.")
        per_row = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
        data = self._own_rows(X, y=y, cluster=cluster, **per_row)
        if (reference := options.get("reference_class")) is not None:
            found, data = refitting.against(found.classes.index(reference), found, data)
        rows, table = statistics.sample(data, self._names()), summary.table
        bounds = np.full((len(table), 2), np.nan)
        bounds[table["coef"].notna()] = refitting.profile_intervals(
            found, rows, confidence, scale_of(summary)
        )
        return pd.DataFrame(bounds, table.index, ["ci_low", "ci_high"])

    def _terms(self, data: TrainingData) -> list[Term]:
        # A formula that release 0.2 fitted doesn't say which features are whose, but `data` does.
        coding = (data.features if self._features.has_formula else self._features).coding
        if coding is not None:
            return coding.terms
        return [Term(name, [i], [i]) for i, name in enumerate(self._names())]

    def _likelihood_ratios(
        self, data: TrainingData, masks: list[tuple[np.ndarray, np.ndarray]], scale: float
    ) -> list[tuple[float, int]]:
        pairs = [(~containing, ~(containing | own)) for own, containing in masks]
        distinct = {mask.tobytes(): mask for pair in pairs for mask in pair}
        found, rows = self._checked_evidence(), statistics.sample(data, self._names())
        refits = refitting.without_features(found, rows, [*distinct.values()]) if distinct else []
        if np.isnan(refits).any():
            raise ValueError(
                "A fit without one of the terms didn't converge. Clip or drop extreme values, or "
                'use test="wald".'
            )
        fits = dict(zip(distinct, refits, strict=True))
        gains = [np.subtract(fits[a.tobytes()], fits[b.tobytes()]) for a, b in pairs]
        return [(2 * gain / scale, df) for gain, df in gains]

    def _wald(
        self, summary: Summary, term: Term, own: np.ndarray, containing: np.ndarray
    ) -> tuple[float, int]:
        coef, features = summary.table["coef"].to_numpy(), self._coefficient_features()
        known = (features >= 0) & ~np.isnan(coef)
        given, tested = (np.flatnonzero(known & mask[features]) for mask in (containing, own))
        both = np.append(given, tested)
        covariance = summary.covariance.to_numpy()[np.ix_(both, both)]
        statistic = significance.conditional_wald(coef[both], covariance, len(given))
        if np.isnan(statistic) or len(both) >= (summary.num_clusters or np.inf):
            raise ValueError(
                f"The covariance is singular, so there is no Wald test of {term.name!r}. It takes "
                "more clusters than the term has coefficients, with those that contain it. "
                f"Received: {len(both)} coefficients, and {summary.num_clusters or 'no'} clusters"
            )
        return statistic, len(tested)

    def _coefficient_features(self) -> np.ndarray:
        """For each row of the summary's table, the position of its feature, or -1 for none."""
        num_scores, width = self._checked_evidence().coefficients.shape
        return np.tile(np.arange(width) - (width - self.coef_.shape[1]), num_scores)


def check_likelihood(summary: Summary, subject: str, advice: str) -> None:
    """Raises if the summary's errors don't rest on the likelihood, as `subject` does."""
    if not summary.robust:
        return
    reason = "robust=True"
    if summary.num_clusters or summary.weights == "sampling":
        reason = "a fit with `cluster`" if summary.num_clusters else 'weights="sampling"'
    raise ValueError(
        f"{subject} takes the rows as independent draws from the model, so it has no sandwich "
        f"form. {advice} Received: {reason}"
    )


def scale_of(summary: Summary) -> float:
    """What differences of deviance are divided by: the dispersion, under quasi-binomial errors."""
    return (summary.dispersion or 1.0) if summary.is_quasi else 1.0


def _masks(term: Term, terms: list[Term], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of a term's features, and of those of the terms that contain it."""
    own, containing = np.zeros((2, width), bool)
    own[term.features] = True
    factors = set(term.factors)
    for other in terms:
        if len(other.factors) > len(factors) and factors.issubset(other.factors):
            containing[other.features] = True
    return own, containing
