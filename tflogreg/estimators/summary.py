"""The result of `LogisticRegression.summary`, and how it prints."""

import html
import math
from dataclasses import dataclass
from typing import Any

import pandas as pd
from scipy import special


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Coefficients with their errors, and measures of fit.

    Attributes:
        title: the model, and the classes that it compares.
        table: a row a coefficient, with `coef`, `std_err`, `z`, `p_value`, `ci_low`, `ci_high`
            and, for the logit link, `odds_ratio`.
        robust: whether the errors are sandwich errors.
        confidence: the level of the intervals.
        num_observations: the sum of the sample weights.
        log_likelihood: that of the fit.
        null_log_likelihood: that of the same model without features.
        lr_df: the degrees of freedom of the likelihood-ratio test between the two.
    """

    title: str
    table: pd.DataFrame
    robust: bool
    confidence: float
    num_observations: float
    log_likelihood: float
    null_log_likelihood: float
    lr_df: int

    @property
    def deviance(self) -> float:
        """`-2 · log_likelihood`."""
        return -2 * self.log_likelihood

    @property
    def null_deviance(self) -> float:
        """The deviance without features."""
        return -2 * self.null_log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.deviance + 2 * len(self.table)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self.deviance + math.log(self.num_observations) * len(self.table)

    @property
    def pseudo_r2(self) -> float:
        """McFadden's: the share of the null deviance that the features explain."""
        return self.lr_statistic / self.null_deviance

    @property
    def lr_statistic(self) -> float:
        """The likelihood-ratio statistic against the model without features."""
        return max(self.null_deviance - self.deviance, 0.0)

    @property
    def lr_p_value(self) -> float:
        """Its chi-squared p-value."""
        return float(special.chdtrc(self.lr_df, self.lr_statistic))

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
        errors = "robust (sandwich) errors" if self.robust else "errors from observed information"
        return [
            f"{self.title}, {self.num_observations:,.10g} observations",
            f"{100 * self.confidence:g}% intervals, {errors}",
        ]

    def _cells(self) -> pd.DataFrame:
        cells = self.table.map("{:#.5g}".format)
        cells["z"] = self.table["z"].map("{:.2f}".format)
        cells["p_value"] = self.table["p_value"].map(_p_value)
        return cells.rename(index=_printable)

    def _footing(self) -> list[str]:
        return [
            f"Log-likelihood {self.log_likelihood:.3f}, deviance {self.deviance:.3f}, "
            f"null deviance {self.null_deviance:.3f}",
            f"AIC {self.aic:.3f}, BIC {self.bic:.3f}, McFadden's pseudo-R2 {self.pseudo_r2:.4f}",
            f"Likelihood-ratio test: chi2({self.lr_df}) = {self.lr_statistic:.3f}, "
            f"p-value {_p_value(self.lr_p_value)}",
        ]


def _p_value(p: float) -> str:
    return f"{p:#.3g}" if p >= 1e-300 else "<1e-300"


def _printable(name: Any) -> str:
    """A name in which control characters can't act on a terminal."""
    return str(name) if str(name).isprintable() else repr(name)
