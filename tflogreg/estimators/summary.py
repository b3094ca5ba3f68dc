"""The summary of a `LogisticRegression` or an `OrdinalRegression`."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from tflogreg import families
from tflogreg.estimators.analysis import printing
from tflogreg.estimators.plotting import forest
from tflogreg.inference.errors import Errors
from tflogreg.inference.evidence import Evidence
from tflogreg.inference.ordinal.evidence import as_reported
from tflogreg.inference.significance import from_profiles, odds_ratios

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Coefficients with their errors, and measures of fit.

    Attributes:
        title: The model, and the classes that it compares.
        table: A row for each coefficient, with `coef`, `std_err`, `z`, `p_value`, `ci_low` and
            `ci_high`. The logit link adds `odds_ratio`, `odds_ratio_low` and `odds_ratio_high`.
            Quasi-binomial errors have `t` in place of `z`.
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
        pearson_statistic: The sum of the squared Pearson residuals, if the fit had `trials`.
        test_df: The degrees of freedom of the t tests, or infinity for normal tests.
        intercepts: The names of the terms that are no feature's effect.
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
    pearson_statistic: float | None = None
    test_df: float = math.inf
    intercepts: tuple[str, ...] = ("intercept",)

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
    def dispersion(self) -> float | None:
        """For a fit with `trials`, Pearson's statistic over its degrees of freedom.

        It is near 1 for binomial counts, and NaN with a coefficient for each row.
        """
        if self.pearson_statistic is None:
            return None
        return self.pearson_statistic / self.residual_df if self.residual_df > 0 else math.nan

    @property
    def fit_p_value(self) -> float:
        """The chi-squared p-value of `pearson_statistic`. A small one says that the fit is poor."""
        if self.pearson_statistic is None or self.residual_df <= 0 or self.weights == "sampling":
            return math.nan
        return float(special.chdtrc(self.residual_df, self.pearson_statistic))

    @property
    def is_quasi(self) -> bool:
        """Whether the errors are quasi-binomial."""
        return self.test_df < math.inf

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
        """`value`, or NaN without a likelihood: for sampling weights or quasi-binomial errors."""
        return math.nan if self.weights == "sampling" or self.is_quasi else value

    # Without the quotes, `inspect.signature` would look up `Axes`, which isn't imported here.
    def plot(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draws a forest plot of the odds ratios, and returns the Matplotlib axes.

        It leaves out the intercept. A link without odds ratios gets its coefficients.
        """
        printing.warn_of_few_clusters(self.num_clusters, self.num_coefficients, stacklevel=2)
        is_intercept = self.table.index.get_level_values(-1).isin(self.intercepts)
        return forest.draw(self.table[~is_intercept], self.title, self.confidence, ax)

    def __repr__(self) -> str:
        return printing.as_text(self)

    def _repr_html_(self) -> str:
        return printing.as_html(self)


def summarize(
    evidence: Evidence,
    robust: bool,
    confidence: float,
    reference_class: Any,
    weights: Any,
    dispersion: Any = None,
) -> Summary:
    """The summary that `LogisticRegression.summary` describes."""
    evidence = as_reported(evidence) if evidence.is_ordinal else evidence
    classes, terms = evidence.classes, evidence.terms
    reference = _position(evidence, reference_class)
    errors = Errors.of(evidence, confidence, robust, weights, dispersion)
    # Against another reference, each coefficient is the difference of two of the fit's.
    by_class = np.eye(len(evidence.coefficients) + 1)[:, 1:]
    contrast = np.delete(by_class - by_class[reference], reference, 0)
    coef = (contrast @ evidence.coefficients[:, evidence.estimable]).ravel()
    to_table = np.kron(contrast, evidence.information.to_user[evidence.estimable])
    covariance = to_table @ errors.covariance @ to_table.T
    std_err = np.sqrt(covariance.diagonal())
    columns = {"coef": coef, "std_err": std_err, **errors.wald(coef, std_err)}
    if evidence.profiles is not None:
        columns |= from_profiles(evidence.profiles, coef, confidence, contrast.item())
    if evidence.link == families.Logit():
        columns |= odds_ratios(columns)
    others = classes[:reference] + classes[reference + 1 :]
    index = pd.Index(terms) if len(contrast) == 1 else by_class_index(others, terms)
    estimated = index[np.tile(evidence.estimable, len(contrast))]
    table = pd.DataFrame(np.column_stack(list(columns.values())), estimated, list(columns))
    labelled = pd.DataFrame(0.5 * (covariance + covariance.T), estimated, estimated)
    weighting = evidence.weighting(weights)
    size = evidence.size(weighting == "sampling")
    scale = size / evidence.num_observations
    intercepts = (
        terms[1 - len(classes) :] if evidence.is_ordinal else terms[: evidence.has_intercept]
    )
    return Summary(
        title=_title(evidence, classes[reference], others),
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
        pearson_statistic=evidence.pearson_statistic and scale * evidence.pearson_statistic,
        test_df=errors.df,
        intercepts=tuple(intercepts),
    )


def _title(evidence: Evidence, reference: Any, others: list[Any]) -> str:
    link = families.name_of(evidence.link)
    if evidence.is_ordinal:
        return f"Ordinal {link} of {len(others) + 1} classes, from {reference!r} to {others[-1]!r}"
    model = f"{link.capitalize()} of {others[0]!r}" if len(others) == 1 else "Multinomial logit"
    method = "" if evidence.profiles is None else ", with Firth's penalty"
    return f"{model} against {reference!r}{method}"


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
