"""Compares fits on the same rows."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.estimators.analysis.hypotheses import Hypotheses, check_likelihood
from tflogreg.inference import significance


def compare_fits(*fits: Any, weights: str | None = None) -> pd.DataFrame:
    """A row for each fit, with its criteria and a likelihood-ratio test against the fit before.

    The columns are `deviance`, `aic`, `bic`, `statistic`, `df` and `p_value`. The last three are
    NaN unless one of the two fits is a special case of the other. `weights` is as in `summary`.

    Raises:
        ValueError: If the fits are on different rows, or their likelihoods can't be compared.

    >>> from tflogreg.estimators import LogisticRegression
    >>> rows = pd.DataFrame({"x": range(8), "y": [0, 0, 1, 0, 1, 0, 1, 1]})
    >>> fits = [LogisticRegression(l2=0, formula=f).fit(rows) for f in ("y ~ 1", "y ~ x")]
    >>> compare_fits(*fits)[["deviance", "statistic", "df"]].round(2)
       deviance  statistic   df
    0     11.09        NaN  NaN
    1      8.45       2.64  1.0
    """
    if not fits or not all(isinstance(fit, Hypotheses) for fit in fits):
        raise ValueError(
            "`compare_fits` takes fitted estimators that have a summary, as in "
            f"`compare_fits(small, large)`. Received: {[type(fit).__name__ for fit in fits]}"
        )
    summaries = [fit.summary(weights=weights) for fit in fits]
    for position, (fit, summary) in enumerate(zip(fits, summaries, strict=True)):
        check_likelihood(summary, "`compare_fits`", 'Use the larger fit\'s anova(test="wald").')
        if summary.penalized_statistic is not None:
            raise ValueError(
                "Firth's penalty differs between formulas, so such fits can't be compared. Use the "
                f"larger fit's `anova`, which keeps one penalty. Received: fit {position}"
            )
        if fit._fingerprint is None:
            raise ValueError(
                "A fit that release 0.1 or 0.2 pickled doesn't say which rows it had. Fit it "
                f"again. Received: fit {position}"
            )
    for (i, first), (j, second) in itertools.combinations(enumerate(fits), 2):
        if difference := first._fingerprint.row_difference(second._fingerprint):
            raise ValueError(
                "The fits must be on the same rows. A formula leaves out the rows that lack one of "
                "its terms, so drop the incomplete rows first. "
                f"Received: fits {i} and {j} on different rows, the second with {difference}"
            )
    tests = [(math.nan, math.nan)]
    for pair in itertools.pairwise(zip(fits, summaries, strict=True)):
        (small, of_small), (large, of_large) = sorted(pair, key=lambda p: p[1].num_coefficients)
        gain = of_small.deviance - of_large.deviance
        is_nested = _is_same_model(small, large) and large._fingerprint.contains(small._fingerprint)
        df = of_large.num_coefficients - of_small.num_coefficients
        tests.append((gain, df) if is_nested else tests[0])
    criteria = {name: [getattr(s, name) for s in summaries] for name in ("deviance", "aic", "bic")}
    return pd.DataFrame(criteria | significance.chi_squared(*np.array(tests).T))


def _is_same_model(first: Any, second: Any) -> bool:
    """Whether the fits differ only in their features. The order matters to ordinal outcomes."""
    is_unordered = first.family_.shift_invariant or len(first.classes_) == 2
    is_in_order = is_unordered or first._fingerprint.order == second._fingerprint.order
    return first.family_ == second.family_ and is_in_order
