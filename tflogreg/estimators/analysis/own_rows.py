"""Takes a fit's training rows again, for the statistics that need them. A fit keeps no rows."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import special

from tflogreg.estimators.base import LinearClassifier
from tflogreg.tables.data import TrainingData
from tflogreg.tables.fingerprints import Fingerprint
from tflogreg.tables.frames import Table


class OwnRows(LinearClassifier):
    """An estimator that knows its training rows when it sees them."""

    _evidence: Any
    _fingerprint: Fingerprint | None = None  # Releases 0.1 and 0.2 kept none.

    def _remember_rows(self, data: TrainingData | None) -> None:
        self._fingerprint = None if data is None else Fingerprint.of(data)

    def _own_rows(self, X: Any, **per_row: Any) -> TrainingData:
        """The fit's rows, read as `fit` reads them, in the order in which they are now given.

        An argument that `fit` got as the name of a column defaults to that name. The clusters
        needn't be given, since the fit keeps what it needs of them.
        """
        table, features = Table.of(X), self._features
        per_row = {name: value for name, value in per_row.items() if value is not None}
        for name, column in (features.named or {}).items():
            if table is not None and column in table.names:
                per_row.setdefault(name, column)
        for name in features.given:
            if name not in (*per_row, "cluster") and not (name == "y" and features.has_formula):
                held = (features.named or {}).get(name)
                source = f" `X` has no column {held!r}, which held it." if held else ""
                raise ValueError(
                    f"The fit was given `{name}`, and keeps no rows, so pass `{name}` again."
                    f"{source}"
                )
        data = self._read(X, per_row)
        if difference := self._difference(data):
            raise ValueError(
                "These are not the rows that were fitted. Pass the same `X` and other arguments "
                f"as to `fit`, in any order of rows. Received: {difference}"
            )
        if self._fingerprint is not None:
            return dataclasses.replace(data, order=self._fingerprint.order)
        classes = data.classes.tolist()
        return dataclasses.replace(data, order=list(map(classes.index, self._evidence.classes)))

    def _difference(self, data: TrainingData) -> str | None:
        if data.labels.ndim != 1 or data.classes.tolist() != self.classes_.tolist():
            return f"the classes {data.classes.tolist()}, not {self.classes_.tolist()}"
        if self._fingerprint is not None:
            return self._fingerprint.difference(Fingerprint.of(data))
        # An older pickle is known by its number of observations and its log-likelihood.
        count, found = float(data.counted().sample_weight.sum()), self._evidence
        if not math.isclose(count, found.num_observations):
            return f"{count:,.10g} observations, not {found.num_observations:,.10g}"
        if data.x.shape[1] != self.coef_.shape[1]:
            return f"{data.x.shape[1]} features, where the fit had {self.coef_.shape[1]}"
        value = self._log_likelihood(data)
        if not math.isclose(value, found.log_likelihood, rel_tol=1e-9):
            return f"rows with a log-likelihood of {value:.10g}, not {found.log_likelihood:.10g}"
        return None

    def _log_likelihood(self, data: TrainingData) -> float:
        rows = data.ungrouped()
        scores = rows.x @ self.coef_.T.astype(np.float64) + self.intercept_
        if rows.offset is not None:
            scores += self._event_sign * rows.offset[:, None]
        value = -rows.sample_weight @ self.family_.value(rows.labels, scores)
        if data.trials is not None:
            ways = -np.log1p(data.trials) - special.betaln(
                data.labels + 1, data.trials - data.labels + 1
            )
            value += data.sample_weight @ ways
        return float(value)
