"""The result of `LogisticRegression.summary`, and how it prints."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tflogreg import families
from tflogreg.inference.evidence import Evidence
from tflogreg.inference.significance import check_confidence, from_profiles, wald

_ODDS_RATIOS = {"odds_ratio": "coef", "odds_ratio_low": "ci_low", "odds_ratio_high": "ci_high"}
_ENOUGH_CLUSTERS = 30  # A common rule of thumb for cluster-robust errors.


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Coefficients with their errors, and measures of fit.

    Attributes:
        title: The model, and the classes that it compares.
        table: A row for each coefficient, with `coef`, `std_err`, `z`, `p_value`, `ci_low` and
            `ci_high`. The logit link adds `odds_ratio`, `odds_ratio_low` and `odds_ratio_high`.
        covariance: The covariance of the coefficients, labelled like the table.
        robust: Whether the errors are sandwich errors.
        confidence: The level of the intervals.
        num_observations: The number of rows, each counted as often as its frequency weight says.
        log_likelihood: The fit's log-likelihood, with any sampling weights scaled to a mean of 1.
        null_log_likelihood: The log-likelihood of the same model without features.
        saturated_log_likelihood: The log-likelihood of a model that fits each row exactly.
        lr_df: The degrees of freedom of the likelihood-ratio test against the null model.
        weights: "frequency" or "sampling", or `None` if the rows had no weights.
        num_trials: The total of `trials`, if the fit had them.
        num_clusters: The number of clusters, if the fit had them.
        num_missing: The number of rows that were left out for a missing value.
        penalized_statistic: For Firth's fit, the penalised likelihood-ratio statistic.
    """

    title: str
    table: pd.DataFrame
    robust: bool
    confidence: float
    num_observations: float
    log_likelihood: float
    null_log_likelihood: float
    lr_df: int
    covariance: pd.DataFrame
    saturated_log_likelihood: float = 0.0
    weights: str | None = None
    num_trials: float | None = None
    num_clusters: int | None = None
    num_missing: int = 0
    penalized_statistic: float | None = None

    @property
    def not_estimable(self) -> list[Any]:
        """The rows of `table` whose features are combinations of earlier ones. They hold NaN."""
        return self.table.index[self.table["coef"].isna()].tolist()

    @property
    def num_coefficients(self) -> int:
        """The number of coefficients that were estimated."""
        return int(self.table["coef"].count())

    @property
    def residual_df(self) -> float:
        """The deviance's degrees of freedom: the observations less the coefficients."""
        return self.num_observations - self.num_coefficients

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood by which the fit falls short of the saturated model."""
        return max(2 * (self.saturated_log_likelihood - self.log_likelihood), 0.0)

    @property
    def null_deviance(self) -> float:
        """The deviance of the model without features."""
        return 2 * (self.saturated_log_likelihood - self.null_log_likelihood)

    @property
    def aic(self) -> float:
        """Akaike's information criterion. It is NaN with sampling weights."""
        return self._if_likelihood(-2 * self.log_likelihood + 2 * self.num_coefficients)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. It is NaN with sampling weights."""
        penalty = math.log(self.num_observations) * self.num_coefficients
        return self._if_likelihood(-2 * self.log_likelihood + penalty)

    @property
    def pseudo_r2(self) -> float:
        """McFadden's pseudo-R², `1 - log_likelihood / null_log_likelihood`."""
        return max(1 - self.log_likelihood / self.null_log_likelihood, 0.0)

    @property
    def lr_statistic(self) -> float:
        """The likelihood-ratio statistic against the null model, or NaN with sampling weights."""
        if self.penalized_statistic is not None:
            return self.penalized_statistic
        return self._if_likelihood(max(2 * (self.log_likelihood - self.null_log_likelihood), 0.0))

    @property
    def lr_p_value(self) -> float:
        """The chi-squared p-value of `lr_statistic`."""
        return float(special.chdtrc(self.lr_df, self.lr_statistic)) if self.lr_df else math.nan

    def _if_likelihood(self, value: float) -> float:
        """`value`, or NaN under sampling weights, whose weighted loss is not a likelihood."""
        return math.nan if self.weights == "sampling" else value

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), "", self._cells().to_string(), "", *self._footing()])

    def _repr_html_(self) -> str:
        heading, footing = (
            "<br>".join(map(html.escape, lines)) for lines in (self._heading(), self._footing())
        )
        with pd.option_context("display.max_colwidth", None):
            table = self._cells().to_html(escape=True)
        # These classes keep a notebook from typesetting what lies between two dollar signs.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}"><p>{heading}</p>{table}<p>{footing}</p></div>'

    def _heading(self) -> list[str]:
        size = f"{self.num_observations:,.10g} observations"
        if self.num_trials is not None:
            size += f" of {self.num_trials:,.10g} trials"
        if self.penalized_statistic is not None:
            errors = "from the profile penalised likelihood, as are the p-values"
        elif self.num_clusters is not None:
            errors = f"cluster-robust errors from {self.num_clusters:,} clusters"
        else:
            errors = (
                "robust (sandwich) errors" if self.robust else "errors from observed information"
            )
        lines = [f"{self.title}, {size}", f"{100 * self.confidence:g}% intervals, {errors}"]
        if self.weights == "frequency":
            lines.append('Weights count as frequencies (weights="frequency")')
        if self.weights == "sampling":
            lines.append('Weights are sampling weights (weights="sampling")')
        if self.num_missing:
            rows = "1 row" if self.num_missing == 1 else f"{self.num_missing:,} rows"
            lines.append(f"{rows} with a missing value left out")
        if count := len(self.not_estimable):
            verb = "1 coefficient is" if count == 1 else f"{count:,} coefficients are"
            lines.append(f"{verb} not estimable, for columns that are combinations of earlier ones")
        return lines + self._cluster_cautions()

    def _cluster_cautions(self) -> list[str]:
        if self.num_clusters is None:
            return []
        # The clusters' gradients sum to 0, so the covariance's rank is less than their number.
        if self.num_clusters <= self.num_coefficients:
            return [
                "Warning: these errors, p-values and intervals are not valid, and may be far too "
                "small.",
                f"With {self.num_clusters:,} clusters for {self.num_coefficients:,} coefficients, "
                "the cluster-robust covariance is singular.",
                "It needs more clusters than coefficients. Use more clusters or fewer features.",
            ]
        if self.num_clusters < _ENOUGH_CLUSTERS:
            return [
                f"Caution: with fewer than about {_ENOUGH_CLUSTERS} clusters, errors and p-values "
                "tend to be too small."
            ]
        return []

    def _cells(self) -> pd.DataFrame:
        formats = {"z": "{:.2f}".format, "p_value": _p_value}
        cells = {
            name: list(map(formats.get(name, "{:#.5g}".format), values))
            for name, values in zip(self.table, self.table.to_numpy().T.tolist(), strict=True)
        }
        frame, is_dropped = pd.DataFrame(cells, self.table.index), self.table["coef"].isna()
        frame.loc[is_dropped.to_numpy()] = ["not estimable"] + [""] * (len(cells) - 1)
        return frame.rename(index=_printable)

    def _footing(self) -> list[str]:
        fit = f"McFadden's pseudo-R2 {self.pseudo_r2:.4f}"
        if self.weights == "sampling":
            return [f"Pseudo-log-likelihood {self.log_likelihood:.3f}, {fit}"]
        lines = [
            f"Log-likelihood {self.log_likelihood:.3f}, deviance {self.deviance:.3f}, "
            f"null deviance {self.null_deviance:.3f}",
            f"AIC {self.aic:.3f}, BIC {self.bic:.3f}, {fit}",
        ]
        if self.lr_df:
            test = "Likelihood" if self.penalized_statistic is None else "Penalised likelihood"
            caveat = " (which takes the rows as independent)" if self.num_clusters else ""
            lines.append(
                f"{test}-ratio test{caveat}: chi2({self.lr_df}) = {self.lr_statistic:.3f}, "
                f"p-value {_p_value(self.lr_p_value)}"
            )
        return lines


def summarize(
    evidence: Evidence, robust: bool, confidence: float, reference_class: Any, weights: Any
) -> Summary:
    """The summary that `LogisticRegression.summary` describes."""
    classes, terms = evidence.classes, evidence.terms
    reference, quantile = _position(evidence, reference_class), check_confidence(confidence)
    # Against another reference, each coefficient is the difference of two of the fit's.
    by_class = np.eye(len(classes))[:, 1:]
    contrast = np.delete(by_class - by_class[reference], reference, 0)
    coef = (contrast @ evidence.coefficients[:, evidence.estimable]).ravel()
    to_table = np.kron(contrast, evidence.information.to_user[evidence.estimable])
    covariance = to_table @ evidence.covariance(robust, weights) @ to_table.T
    std_err = np.sqrt(covariance.diagonal())
    columns = {"coef": coef, "std_err": std_err, **wald(coef, std_err, quantile)}
    if evidence.profiles is not None:
        columns |= from_profiles(evidence.profiles, coef, confidence, contrast.item())
    if evidence.link == families.Logit():
        with np.errstate(over="ignore"):
            columns |= {name: np.exp(columns[source]) for name, source in _ODDS_RATIOS.items()}
    others = classes[:reference] + classes[reference + 1 :]
    if len(others) == 1:
        index = pd.Index(terms)
        model = f"{families.name_of(evidence.link).capitalize()} of {others[0]!r}"
    else:
        index, model = by_class_index(others, terms), "Multinomial logit"
    estimated = index[np.tile(evidence.estimable, len(others))]
    table = pd.DataFrame(np.column_stack(list(columns.values())), estimated, list(columns))
    labelled = pd.DataFrame(0.5 * (covariance + covariance.T), estimated, estimated)
    weighting = evidence.weighting(weights)
    size = evidence.size(weighting == "sampling")
    scale = size / evidence.num_observations
    method = "" if evidence.profiles is None else ", with Firth's penalty"
    return Summary(
        title=f"{model} against {classes[reference]!r}{method}",
        table=table.reindex(index),
        covariance=labelled.reindex(index=index, columns=index),
        robust=bool(robust or weighting == "sampling" or evidence.num_clusters),
        confidence=confidence,
        num_observations=size,
        log_likelihood=scale * evidence.log_likelihood,
        null_log_likelihood=scale * evidence.null_log_likelihood,
        saturated_log_likelihood=scale * evidence.saturated_log_likelihood,
        lr_df=evidence.degrees_of_freedom,
        weights=weighting,
        num_trials=evidence.num_trials and scale * evidence.num_trials,
        num_clusters=evidence.num_clusters,
        num_missing=evidence.num_missing,
        penalized_statistic=evidence.penalized_statistic,
    )


def by_class_index(classes: list[Any], names: list[str]) -> pd.MultiIndex:
    """The index of a multinomial table."""
    return pd.MultiIndex.from_product([classes, names], names=["class", "feature"])


def _position(evidence: Evidence, reference_class: Any) -> int:
    # Under an asymmetric link, swapping the classes gives another model.
    choices = evidence.classes if evidence.link.symmetric else evidence.classes[:1]
    if reference_class is not None and reference_class not in choices:
        why = "The link is asymmetric, so for the other, order the outcome's levels and fit again. "
        raise ValueError(
            f"`reference_class` must be one of {choices}. "
            f"{'' if evidence.link.symmetric else why}Received: {reference_class=}"
        )
    return 0 if reference_class is None else choices.index(reference_class)


def _p_value(p: float) -> str:
    return f"{p:#.3g}" if p >= 1e-300 else "<1e-300"


def _printable(name: Any) -> str:
    """The name, with any control characters escaped so that a terminal doesn't act on them."""
    return str(name) if str(name).isprintable() else repr(name)
