"""What the estimators share: reading a table, keeping a fit, and predicting from it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, column_or_1d, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from tflogreg import arguments, families, models, solvers
from tflogreg.families import predictions


class ConvergenceWarning(solvers.ConvergenceWarning, exceptions.ConvergenceWarning):
    """The coefficients are not the optimum. Filters for either library's warning catch it."""


class Table(NamedTuple):
    """Validated training data.

    `labels` are `y` as indices into `classes_`, and `weights` include the class weights.
    """

    x: Any
    y: np.ndarray
    labels: np.ndarray
    sample_weight: np.ndarray
    weights: np.ndarray
    names: list[str] | None


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A fitted family with its coefficients. Subclasses find them, in `_fit`."""

    dtype: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. A weight of 3 equals three copies of a row."""
        with self._unchanged_on_failure():
            self._fit(self._read(X, y, sample_weight))
        return self

    def _fit(self, table: Table) -> None:
        raise NotImplementedError

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores of the classes: the largest is the predicted one's.

        For two classes or multi-label they are measured from the link's threshold, so they are
        positive exactly where the prediction is. One-vs-one gives votes, with a small tie-breaker.
        """
        scores, family = self._scores(X), self.family_
        if isinstance(family, families.OneVsOne):
            return family.decision_values(scores).numpy()
        if isinstance(family, families.TwoClass | families.MultiLabel):
            scores = scores - family.loss.threshold
        return scores.numpy()[:, 0] if isinstance(family, families.TwoClass) else scores.numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class or, for multi-label, its 0/1 labels."""
        scores = self._scores(X)
        indices = self.family_.classes(scores).numpy()
        if isinstance(self.family_, families.MultiLabel):
            return indices.astype(self._label_dtype)
        return self.classes_[indices]

    def to_keras(self) -> keras.Model:
        """A compiled Keras model with these coefficients and penalties, in the fit's dtype.

        Its classes are indices into `classes_`.
        """
        check_is_fitted(self)
        model = models.linear_classifier(
            self.n_features_in_,
            self.family_,
            l1=self._penalty.l1,
            l2=self._penalty.l2,
            dtype=self.coef_.dtype.name,
        )
        models.head_of(model).set_weights([self.coef_.T, self.intercept_])
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _unchanged_on_failure(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Table:
        """Validates the data, and sets `classes_` and the features' number and names."""
        takes_multilabel = get_tags(self).classifier_tags.multi_label
        # The design finds NaN faster, and names its row and column.
        x, y = validate_data(
            self, X, y, accept_sparse="csr", ensure_all_finite=False, multi_output=takes_multilabel
        )
        y = y.toarray() if sparse.issparse(y) else y
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        sample_weight = _check_sample_weight(
            sample_weight, x, dtype=np.float64, ensure_non_negative=True
        )
        # Not `feature_names_in_`, which scikit-learn sets only if the names are strings.
        names = [str(name) for name in X.columns] if hasattr(X, "columns") else None
        class_weight = getattr(self, "class_weight", None)
        if y.ndim == 2:
            _check_multilabel(y, class_weight)
            self.classes_, self._label_dtype = np.arange(y.shape[1]), y.dtype
            return Table(x, y, y.astype(np.float64), sample_weight, sample_weight, names)

        classes, labels = np.unique(y, return_inverse=True)
        weights = sample_weight
        if class_weight is not None:
            weights = weights * _class_weights(class_weight, classes, labels, weights)[labels]
        # Rows of weight 0 are as good as absent, and so is a class that has no others.
        present = np.bincount(labels, weights) != 0
        self.classes_ = classes[present]
        if len(self.classes_) < 2:
            raise ValueError(
                "`y` must hold at least two classes in rows of positive weight. "
                f"Received: {len(self.classes_)} class, {self.classes_.tolist()}"
            )
        return Table(x, y, (np.cumsum(present) - 1)[labels], sample_weight, weights, names)

    def _design(self, table: Table) -> solvers.Design:
        dtype = None if self.dtype is None else np.dtype(self.dtype).name
        arguments.choice("dtype", dtype, (None, "float32", "float64"))
        return solvers.Design.from_arrays(
            table.x,
            table.labels,
            table.weights,
            intercept=bool(getattr(self, "fit_intercept", True)),
            dtype=dtype,
            feature_names=table.names,
        )

    def _keep(
        self,
        family: families.Family,
        penalty: solvers.Penalty,
        kernel: np.ndarray,
        bias: np.ndarray,
    ) -> None:
        self.family_, self._penalty = family, penalty
        self.coef_, self.intercept_ = np.ascontiguousarray(kernel.T), bias

    def _scores(self, X: Any) -> tf.Tensor:
        check_is_fitted(self)
        x = validate_data(self, X, accept_sparse="csr", reset=False)
        scores = np.asarray(x @ self.coef_.T + self.intercept_)
        return tf.constant(scores if scores.dtype == np.float32 else scores.astype(np.float64))


class Iterative(LinearClassifier):
    """An estimator that the solver fits. `solution_` says how that ended."""

    tol: float | None
    max_iter: int | None

    def _solve(
        self,
        design: solvers.Design,
        family: families.Family,
        penalty: solvers.Penalty,
        start: solvers.Fit | None = None,
    ) -> None:
        kernel, bias, self.solution_ = solvers.fit(
            design, family, penalty, tol=self.tol, max_iter=self.max_iter, start=start
        )
        self._keep(family, penalty, kernel, bias)
        self.n_iter_ = self.solution_.iterations
        if not self.solution_.converged:
            warnings.warn(self.solution_.message, ConvergenceWarning, stacklevel=4)


def _has_probabilities(estimator: Any) -> bool:
    if getattr(estimator, "multiclass", None) == "ovo":
        raise AttributeError('multiclass="ovo" has no probabilities: use "multinomial" or "ovr".')
    return True


class Probabilistic(LinearClassifier):
    """An estimator whose scores stand for probabilities."""

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_` or, for multi-label, of each label."""
        scores = self._scores(X)
        return predictions.probabilities(self.family_, scores).numpy()

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, exact where a probability rounds to 0 or 1."""
        scores = self._scores(X)
        return self.family_.log_probabilities(scores).numpy()


def penalty_of(l1: Any, l2: Any) -> solvers.Penalty:
    """The penalty that a user's two numbers stand for."""
    return solvers.Penalty(arguments.penalty("l1", l1), arguments.penalty("l2", l2))


def _check_multilabel(y: np.ndarray, class_weight: Any) -> None:
    if type_of_target(y) != "multilabel-indicator" or not np.isin(y, (0, 1)).all():
        raise ValueError(
            "A `y` with several columns is multi-label, and must hold only 0 and 1. "
            f"Received: the values {np.unique(y)[:5].tolist()}"
        )
    if class_weight is not None:
        raise ValueError(
            "`class_weight` weighs a row by its one class, so it can't apply to a multi-label "
            f"`y`. Use `sample_weight`. Received: {class_weight=}"
        )


def _class_weights(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    present = np.bincount(labels, weights) > 0
    rows = present[labels]
    by_class = np.zeros(len(classes))
    by_class[present] = compute_class_weight(
        class_weight, classes=classes[present], y=classes[labels[rows]], sample_weight=weights[rows]
    )
    if not (np.isfinite(by_class) & (by_class >= 0)).all():
        raise ValueError(f"`class_weight` must be finite and at least 0. Received: {class_weight}")
    return by_class
