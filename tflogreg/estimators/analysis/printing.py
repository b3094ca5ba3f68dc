"""Prints a `Summary`, as text and as HTML."""

import html
import warnings
from typing import Any

import pandas as pd

type Summary = Any  # `estimators.summary` imports this module.

_ENOUGH_CLUSTERS = 30  # A common rule of thumb for cluster-robust errors.
_ENOUGH_TRIALS = 5  # With fewer in a row, Pearson's statistic is far from chi-squared.
_LEVEL_OF_FIT = 0.05


def as_text(summary: Summary) -> str:
    """The summary for a terminal."""
    table = _cells(summary).to_string()
    return "\n".join([*_heading(summary), "", table, "", *_footing(summary)])


def as_html(summary: Summary) -> str:
    """The summary for a notebook."""
    heading, footing = (
        "<br>".join(map(html.escape, lines)) for lines in (_heading(summary), _footing(summary))
    )
    with pd.option_context("display.max_colwidth", None):
        table = _cells(summary).to_html(escape=True)
    # These classes keep a notebook from typesetting what lies between two dollar signs.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><p>{heading}</p>{table}<p>{footing}</p></div>'


def _heading(summary: Summary) -> list[str]:
    size = f"{summary.num_observations:,.10g} observations"
    if summary.num_trials is not None:
        size += f" of {summary.num_trials:,.10g} trials"
    if summary.penalized_statistic is not None:
        errors = "from the profile penalised likelihood, as are the p-values"
    elif summary.is_quasi:
        errors = f"quasi-binomial errors, with t tests on {summary.test_df:.10g} degrees of freedom"
    elif summary.num_clusters is not None:
        errors = f"cluster-robust errors from {summary.num_clusters:,} clusters"
    else:
        errors = (
            "robust (sandwich) errors" if summary.robust else "errors from observed information"
        )
    lines = [f"{summary.title}, {size}", f"{100 * summary.confidence:g}% intervals, {errors}"]
    if summary.weights == "frequency":
        lines.append('Weights count as frequencies (weights="frequency")')
    if summary.weights == "sampling":
        lines.append('Weights are sampling weights (weights="sampling")')
    if summary.num_missing:
        rows = "1 row" if summary.num_missing == 1 else f"{summary.num_missing:,} rows"
        lines.append(f"{rows} with a missing value left out")
    if count := len(summary.not_estimable):
        verb = "1 coefficient is" if count == 1 else f"{count:,} coefficients are"
        lines.append(f"{verb} not estimable, for columns that are combinations of earlier ones")
    return lines + _cluster_cautions(summary.num_clusters, summary.num_coefficients)


def warn_of_few_clusters(num_clusters: int | None, num_coefficients: int, stacklevel: int) -> None:
    """Gives the summary's caution as a warning. `stacklevel` counts from the caller."""
    if lines := _cluster_cautions(num_clusters, num_coefficients):
        warnings.warn(" ".join(lines), stacklevel=stacklevel + 1)


def _cluster_cautions(num_clusters: int | None, num_coefficients: int) -> list[str]:
    """The lines that say why errors from so few clusters can't be trusted, if they can't."""
    if num_clusters is None:
        return []
    # The clusters' gradients sum to 0, so the covariance's rank is less than their number.
    if num_clusters <= num_coefficients:
        return [
            "Warning: these errors, p-values and intervals are not valid, and may be far too "
            "small.",
            f"With {num_clusters:,} clusters for {num_coefficients:,} coefficients, "
            "the cluster-robust covariance is singular.",
            "It needs more clusters than coefficients. Use more clusters or fewer features.",
        ]
    if num_clusters < _ENOUGH_CLUSTERS:
        return [
            f"Caution: with fewer than about {_ENOUGH_CLUSTERS} clusters, errors and p-values "
            "tend to be too small."
        ]
    return []


def _cells(summary: Summary) -> pd.DataFrame:
    formats = {"z": "{:.2f}".format, "t": "{:.2f}".format, "p_value": _p_value}
    cells = {
        name: list(map(formats.get(name, "{:#.5g}".format), values))
        for name, values in zip(summary.table, summary.table.to_numpy().T.tolist(), strict=True)
    }
    frame, is_dropped = pd.DataFrame(cells, summary.table.index), summary.table["coef"].isna()
    frame.loc[is_dropped.to_numpy()] = ["not estimable"] + [""] * (len(cells) - 1)
    return frame.rename(index=printable)


def _footing(summary: Summary) -> list[str]:
    fit = f"McFadden's pseudo-R2 {summary.pseudo_r2:.4f}"
    if summary.weights == "sampling":
        return [f"Pseudo-log-likelihood {summary.log_likelihood:.3f}, {fit}"]
    if summary.is_quasi:
        deviances = f"Deviance {summary.deviance:.3f}, null deviance {summary.null_deviance:.3f}"
        return [deviances, *_test_of_fit(summary)]
    lines = [
        f"Log-likelihood {summary.log_likelihood:.3f}, deviance {summary.deviance:.3f}, "
        f"null deviance {summary.null_deviance:.3f}",
        f"AIC {summary.aic:.3f}, BIC {summary.bic:.3f}, {fit}",
    ]
    if summary.lr_df:
        test = "Likelihood" if summary.penalized_statistic is None else "Penalised likelihood"
        caveat = " (which takes the rows as independent)" if summary.num_clusters else ""
        lines.append(
            f"{test}-ratio test{caveat}: chi2({summary.lr_df}) = {summary.lr_statistic:.3f}, "
            f"p-value {_p_value(summary.lr_p_value)}"
        )
    return lines + _test_of_fit(summary)


def _test_of_fit(summary: Summary) -> list[str]:
    """Pearson's test, and what follows from it. Rows of one trial each have none."""
    if not summary.dispersion or not summary.residual_df > 0:
        return []
    mean_trials, p_value = summary.num_trials / summary.num_observations, summary.fit_p_value
    if mean_trials <= 1:
        return []
    lines = [
        f"Pearson's test of fit: chi2({summary.residual_df:.10g}) = "
        f"{summary.pearson_statistic:.3f}, p-value {_p_value(p_value)}, "
        f"dispersion {summary.dispersion:.4f}"
    ]
    if mean_trials < _ENOUGH_TRIALS:
        lines.append("With so few trials in a row, that test is only a rough guide.")
    if p_value < _LEVEL_OF_FIT:
        lines.append("The model doesn't fit: the counts vary more than it allows.")
        if summary.robust or summary.is_quasi:
            lines.append("These errors allow for that, but a term may be missing.")
        else:
            option = 'dispersion="pearson"'
            advice = f", or use summary({option})" if summary.penalized_statistic is None else ""
            lines.append(f"These errors and p-values are too small. Add a missing term{advice}.")
    return lines


def _p_value(p: float) -> str:
    return f"{p:#.3g}" if p >= 1e-300 else "<1e-300"


def printable(name: Any) -> str:
    """The name, with any control characters escaped so that a terminal doesn't act on them."""
    return str(name) if str(name).isprintable() else repr(name)
