"""The estimators' base classes, which store a fit and predict from it."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from tflogreg import families, solvers
from tflogreg.estimators import factors, fitting, predicting, scoring, state
from tflogreg.families import arguments
from tflogreg.tables import held_out, inputs, training
from tflogreg.tables.arguments import check_in_line
from tflogreg.tables.data import TrainingData
from tflogreg.tables.levels import Unseen

if TYPE_CHECKING:
    import keras

DEFAULT_L2 = 1e-4

type OfScores = Callable[[np.ndarray], np.ndarray]


@dataclass(eq=False, repr=False, kw_only=True)
class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A family with its coefficients, which a subclass finds in `_fit`.

    Each estimator is a dataclass of its parameters, which only stores them, as scikit-learn asks.
    It inherits the keywords that are declared here and in `Iterative`.
    """

    formula: str | None = None
    handle_unknown: str = "error"
    dtype: Any = None

    _factors: solvers.Factors | None = field(default=None, init=False)
    _is_ordered = False  # Whether the outcome's classes must have an order.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the model. A weight of 3 equals three copies of a row.

        `y` and `sample_weight` are arrays or the names of columns of `X`. A formula may name `y`.
        """
        return self._read_and_fit(X, y=y, sample_weight=sample_weight)

    def _fit(self, data: TrainingData) -> None:
        raise NotImplementedError

    def _is_penalized(self) -> bool:
        raise NotImplementedError

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The scores of the classes, of which the predicted class has the largest.

        For two classes or multi-label they are measured from the link's threshold, so they are
        positive exactly where the prediction is. One-vs-one gives votes, with a small tie-breaker.
        """
        return self._by_class(lambda scores: self.family_.decision_values(scores), X, offset)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each row's class or, for multi-label, its 0/1 labels."""
        rows = self._inputs(X, offset)
        rows.check_complete(
            "Such a row has no class: drop it, or use `predict_proba`, which gives NaN."
        )
        return self._labels(rows)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The accuracy. With a formula, `X` may hold `y`, and incomplete rows are left out."""
        rows, y, weights = self._held_out(X, y, sample_weight, offset, trials)
        return scoring.accuracy(self._labels(rows), y, weights)

    def encode(self, X: Any) -> Any:
        """The matrix of features that `coef_` multiplies, and that `to_keras()` models take."""
        check_is_fitted(self, "coef_")
        rows = self._inputs(X, 0.0 if "offset" in self._features.given else None)
        rows.check_complete("Drop or fill those rows.")
        return rows.x

    # Without the quotes, `inspect.signature` would look up `keras`, which isn't imported here.
    def to_keras(self) -> "keras.Model":  # noqa: UP037
        """A compiled Keras model with these coefficients and penalties, in the fit's dtype.

        It takes the features that `encode` gives, and its classes are indices into `classes_`.
        """
        check_is_fitted(self)
        if "offset" in self._features.given:
            raise ValueError(
                "A Keras model has no input for an offset, so its predictions would differ from "
                "this fit's. Fit without `offset`, or use the estimator's own `predict`."
            )
        from tflogreg import layers, models

        penalty: dict[str, Any] = {"l1": self._penalty.l1, "l2": self._penalty.l2}
        if self._factors is not None:
            penalty = {"regularizer": layers.ScaledL1L2(**penalty, **vars(self._factors))}
        shape, dtype = self.coef_.shape[1], self.coef_.dtype.name
        model = models.linear_classifier(shape, self.family_, dtype=dtype, **penalty)
        head = models.head_of(model)
        head.set_weights(head.weights_for(self.coef_.T, self._bias))
        return model

    def __getstate__(self) -> dict[str, Any]:
        return state.pack(super().__getstate__())

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        super().__setstate__(state.unpack(pickled))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read_and_fit(self, X: Any, **per_row: Any) -> Self:
        """Fits the model. After an error or an interrupt, the previous fit is unchanged."""
        before = dict(vars(self))
        try:
            arguments.choice("handle_unknown", self.handle_unknown, ("error", "average"))
            data = self._read(X, per_row)
            self._describe(data)
            self._fit(data)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _read(self, X: Any, per_row: dict[str, Any]) -> TrainingData:
        return training.read(
            X,
            per_row,
            formula=self.formula,
            intercept=bool(getattr(self, "fit_intercept", True)),
            class_weight=getattr(self, "class_weight", None),
            multilabel=get_tags(self).classifier_tags.multi_label,
            unseen=Unseen(self.handle_unknown == "average", self._is_penalized()),
            ordered=self._is_ordered,
        )

    def _describe(self, data: TrainingData) -> None:
        """Sets the attributes that describe the classes and the features."""
        self.classes_, self._label_dtype = data.classes, data.labels.dtype
        self._features, self._event_sign = data.features, data.event_sign
        columns = data.features.columns
        self.n_features_in_ = data.x.shape[1] if columns is None else len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if columns and all(type(name) is str for name in columns):
            self.feature_names_in_ = np.array(columns, object)
        elif columns and not data.features.has_formula:
            # scikit-learn decides what to do with names that aren't strings.
            validate_data(self, inputs.empty_frame(columns), skip_check_array=True)

    @property
    def coef_names_(self) -> list[str]:
        """The name of each column of `coef_`."""
        check_is_fitted(self)
        return self._names()

    @property
    def _bias(self) -> np.ndarray:
        """What the solver found beside the kernel."""
        return self.intercept_

    def _names(self) -> list[str]:
        if self._features.coding is not None:
            return list(self._features.coding.names)
        names = self._features.columns or getattr(self, "feature_names_in_", None)
        if names is None:
            return [f"x{i}" for i in range(self.n_features_in_)]
        return [str(name) for name in names]

    def _dtype(self) -> str | None:
        dtype = None if self.dtype is None else np.dtype(self.dtype).name
        arguments.choice("dtype", dtype, (None, "float32", "float64"))
        return dtype

    def _keep(
        self,
        family: families.Family,
        penalty: solvers.Penalty,
        kernel: np.ndarray,
        bias: np.ndarray,
    ) -> None:
        self.family_, self._penalty = family, penalty
        self.coef_, self.intercept_ = np.ascontiguousarray(kernel.T), bias

    def _inputs(self, X: Any, offset: Any) -> inputs.Inputs:
        if "coef_" not in vars(self):
            check_is_fitted(self, "coef_")
        has_one_score = len(self.coef_) == 1 and (len(self.classes_) == 2 or self._is_ordered)
        if offset is not None and not has_one_score:
            raise ValueError(
                "`offset` is added to the one score of a fit with two classes, so leave it out. "
                f"Received: a fit with {len(self.classes_)} classes or labels"
            )
        return inputs.read(self._features, X, offset, self._check_columns)

    def _check_columns(self, x: Any) -> None:
        """Has scikit-learn say how the columns differ from the fit's, if they do."""
        is_named = isinstance(x, pd.DataFrame) or hasattr(self, "feature_names_in_")
        if is_named or x.shape[1] != self.n_features_in_:
            validate_data(self, x, reset=False, skip_check_array=True)

    def _held_out(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any
    ) -> held_out.HeldOut:
        rows = self._inputs(X, offset)
        check_in_line(X, {"y": y, "sample_weight": sample_weight, "trials": trials})
        found = held_out.read(self._features, rows, y, sample_weight, trials)
        held_out.check_spellings(found.y, self.classes_)
        is_counts = trials is not None or "trials" in self._features.given
        return found._replace(y=self.classes_[found.y]) if is_counts else found

    def _labels(self, rows: inputs.Inputs) -> np.ndarray:
        indices = self._map_scores(functools.partial(predicting.classes, self.family_), rows)
        if self.family_.multilabel:
            return indices.astype(self._label_dtype)
        return self.classes_.take(indices)

    def _by_class(self, function: OfScores, X: Any, offset: Any) -> np.ndarray:
        """`function` of each row's scores, or NaN for a row that lacks a term of the formula."""
        rows = self._inputs(X, offset)
        return rows.aligned(self._map_scores(function, rows))

    def _map_scores(self, function: OfScores, rows: inputs.Inputs, bias: Any = None) -> np.ndarray:
        bias = self.intercept_ if bias is None else bias
        offset = None if rows.offset is None else self._event_sign * rows.offset
        names = self._names if self._features.columns else lambda: None
        return predicting.map_scores(function, rows.x, self.coef_, bias, offset, names)


class ConvergenceWarning(solvers.ConvergenceWarning, exceptions.ConvergenceWarning):
    """The coefficients are not the optimum. Filters for either library's warning catch it."""


@dataclass(eq=False, repr=False, kw_only=True)
class Iterative(LinearClassifier):
    """An estimator that the solver fits. `solution_` says how that ended."""

    standardize: bool | None = None
    penalty_factor: Any = None
    tol: float | None = None
    max_iter: int | None = None

    @property
    def penalty(self) -> str | None:
        """The kind of penalty. "l1" makes `SelectFromModel` keep every non-zero coefficient."""
        l1, l2 = self._penalty_weights()
        return "l1" if l1 else "l2" if l2 else None

    def _is_penalized(self) -> bool:
        return self.penalty is not None

    def _penalty_weights(self) -> tuple[Any, Any]:
        """`l1` and `l2`. The default L2 penalty is for a fit that has no other."""
        if self.l2 is None:
            return self.l1, 0.0 if self.l1 else DEFAULT_L2
        return self.l1, self.l2

    def _read_penalty(self, data: TrainingData) -> tuple[solvers.Penalty, factors.FactorRule]:
        """The one penalty of the user's options, or an error if they are invalid."""
        is_default = not arguments.penalty("l1", self.l1) and self.l2 is None
        l1, l2 = self._penalty_weights()
        penalty = solvers.Penalty(float(l1), arguments.penalty("l2", l2))
        rule = factors.FactorRule.of(data, self.standardize, self.penalty_factor, is_default)
        if rule.frees_all or not penalty.on_kernel:
            return solvers.Penalty(), factors.FactorRule(False, None)
        return penalty, rule

    def _solve(
        self,
        data: TrainingData,
        family: families.Family,
        penalty: solvers.Penalty,
        rule: factors.FactorRule,
    ) -> solvers.Fit:
        data = factors.without_duplicates(data) if rule.standardize else data
        problem = fitting.Problem(data, family, rule, self._dtype(), penalty.on_kernel)
        return self._solve_problem(problem, penalty)

    def _solve_problem(
        self, problem: fitting.Problem, penalty: solvers.Penalty, start: solvers.Fit | None = None
    ) -> solvers.Fit:
        (fit,) = problem.fits([penalty], start, tol=self.tol, max_iter=self.max_iter)
        self._factors = problem.factors
        if fit.solution.separated and penalty.on_kernel:
            message = f"{fit.solution.message} That takes a `penalty_factor` above 0 for them."
            return fit._replace(solution=dataclasses.replace(fit.solution, message=message))
        return fit

    def _keep_fit(
        self, family: families.Family, penalty: solvers.Penalty, fit: solvers.Fit
    ) -> None:
        self._keep(family, penalty, fit.kernel, fit.bias)
        self.solution_, self.n_iter_ = fit.solution, fit.solution.iterations
        if not fit.solution.converged:
            warnings.warn(fit.solution.message, ConvergenceWarning, stacklevel=5)


def _has_probabilities(estimator: Any) -> bool:
    if getattr(estimator, "multiclass", None) == "ovo":
        raise AttributeError('multiclass="ovo" has no probabilities: use "multinomial" or "ovr".')
    return True


class Probabilistic(LinearClassifier):
    """An estimator whose scores stand for probabilities."""

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each row's probability of each of `classes_` or, for multi-label, of each label."""
        return self._by_class(lambda s: predicting.probabilities(self.family_, s), X, offset)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The logarithms of the probabilities, which stay exact where those round to 0 or 1."""
        return self._by_class(lambda scores: self.family_.log_probabilities(scores), X, offset)
