"""scikit-learn estimators over the exact solvers, with standard errors."""

from tflogreg.estimators.analysis.comparison import compare_fits
from tflogreg.estimators.cross_validation import LogisticRegressionCV
from tflogreg.estimators.lda import LinearDiscriminantAnalysis
from tflogreg.estimators.logistic import LogisticRegression
from tflogreg.estimators.ordinal import OrdinalRegression
from tflogreg.estimators.summary import Summary
from tflogreg.estimators.svm import LinearSVM

__all__ = [
    "LinearDiscriminantAnalysis",
    "LinearSVM",
    "LogisticRegression",
    "LogisticRegressionCV",
    "OrdinalRegression",
    "Summary",
    "compare_fits",
]
