"""What a fit keeps in place of its rows: their `Evidence`, and a way to know them again."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from tflogreg import solvers
from tflogreg.estimators.analysis import statistics
from tflogreg.estimators.base import Iterative
from tflogreg.estimators.redundant import Reduction
from tflogreg.estimators.summary import Summary
from tflogreg.inference.evidence import Evidence
from tflogreg.tables.data import TrainingData
from tflogreg.tables.fingerprints import Fingerprint
from tflogreg.tables.frames import Table

_LOOSEST_TOL = 1e-4


class WithEvidence(Iterative):
    """The base of the estimators that have a summary."""

    summary: Callable[..., Summary]
    _evidence: Evidence | str  # Text gives the reason why there is none.
    _fingerprint: Fingerprint | None = None  # Releases 0.1 and 0.2 kept none.

    def _keep_evidence(self, found: Evidence | str, reduction: Reduction) -> None:
        if isinstance(found, str):
            self._evidence, self._fingerprint = found, None
        else:
            self._evidence = reduction.whole_evidence(found)
            self._fingerprint = Fingerprint.of(reduction.whole)

    def _why_no_summary(self, own_reason: str | None = None) -> str | None:
        if self._penalty.l1 or self._penalty.l2:
            return (
                "A penalty biases the coefficients, so the usual errors and tests don't hold. Fit "
                f"with l1=0 and l2=0. Received: l1={self.l1}, l2={self.l2}"
            )
        if own_reason:
            return own_reason
        if self.class_weight is not None:
            return (
                "`class_weight` makes up observations that the data doesn't have. Leave it out, "
                "and pass true frequencies as `sample_weight`."
            )
        if self.tol is not None and self.tol > _LOOSEST_TOL:
            return f"It stopped short of the optimum. Leave `tol` out. Received: tol={self.tol}"
        return None if self.solution_.converged else self.solution_.message

    def _checked_evidence(self) -> Evidence:
        check_is_fitted(self)
        if isinstance(self._evidence, str):
            raise ValueError(f"This fit has no summary or standard errors. {self._evidence}")
        return self._evidence

    def _check_two_classes(self, method: str) -> None:
        if (count := len(self._checked_evidence().classes)) != 2:
            raise ValueError(
                f"`{method}` is for two classes. Fit one class against the rest. "
                f"Received: a fit with {count} classes"
            )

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
        return self._in_own_order(data)

    def _in_own_order(self, data: TrainingData) -> TrainingData:
        order = map(data.classes.tolist().index, self._checked_evidence().classes)
        return dataclasses.replace(data, order=list(order))

    def _difference(self, data: TrainingData) -> str | None:
        if data.labels.ndim != 1 or data.classes.tolist() != self.classes_.tolist():
            return f"the classes {data.classes.tolist()}, not {self.classes_.tolist()}"
        if self._fingerprint is not None:
            return self._fingerprint.difference(Fingerprint.of(data))
        # An older pickle is known by its number of observations and its log-likelihood.
        count, found = float(data.counted().sample_weight.sum()), self._checked_evidence()
        if not math.isclose(count, found.num_observations):
            return f"{count:,.10g} observations, not {found.num_observations:,.10g}"
        if data.x.shape[1] != self.coef_.shape[1]:
            return f"{data.x.shape[1]} features, where the fit had {self.coef_.shape[1]}"
        fit = solvers.Fit(self.coef_.T, self.intercept_, self.solution_)
        again = statistics.evidence_of(self._in_own_order(data), found.link, self._names(), fit)
        value = math.nan if isinstance(again, str) else again.log_likelihood
        if not math.isclose(value, found.log_likelihood, rel_tol=1e-9):
            return f"rows with a log-likelihood of {value:.10g}, not {found.log_likelihood:.10g}"
        return None
