"""The methods that fit an estimator's rows again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.estimators.analysis import refitting, statistics
from tflogreg.estimators.analysis.hypotheses import Hypotheses, check_likelihood, scale_of
from tflogreg.inference.evidence import Evidence
from tflogreg.tables.data import TrainingData


class Profiling(Hypotheses):
    """Adds `profile_intervals`, and the refits that `anova` needs."""

    _checked_evidence: Callable[[], Evidence]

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

    def _coefficient_features(self) -> np.ndarray:
        num_scores, width = self._checked_evidence().coefficients.shape
        return np.tile(np.arange(width) - (width - self.coef_.shape[1]), num_scores)

    def _refits(self, data: TrainingData, masks: Sequence[np.ndarray]) -> list[tuple[float, int]]:
        rows = statistics.sample(data, self._names())
        return refitting.without_features(self._checked_evidence(), rows, masks)
