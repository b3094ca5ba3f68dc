"""The mathematics of each loss: its value, gradient, curvature and predictions.

Each formula is written once, and runs on NumPy arrays or on the tensors of Keras's backend. This
package imports only NumPy and SciPy.
"""

from tflogreg.families import labels, predictions
from tflogreg.families.arrays import namespace
from tflogreg.families.base import Family, checked
from tflogreg.families.binary import BinaryLoss, Link, Logit
from tflogreg.families.coded import CodedFamily, MultiLabel, OneVsOne, OneVsRest, TwoClass
from tflogreg.families.config import LINKS, MARGINS, from_config, name_of, register, to_config
from tflogreg.families.focal import Focal
from tflogreg.families.hinge import Hinge, MarginLoss, MulticlassHinge, SquaredHinge
from tflogreg.families.links import Cloglog, Probit
from tflogreg.families.options import logistic_family, ordinal_family, svm_family
from tflogreg.families.ordinal import Ordinal
from tflogreg.families.reflected import Reflected
from tflogreg.families.softmax import Softmax
from tflogreg.families.terms import Terms

__all__ = [
    "LINKS",
    "MARGINS",
    "BinaryLoss",
    "Cloglog",
    "CodedFamily",
    "Family",
    "Focal",
    "Hinge",
    "Link",
    "Logit",
    "MarginLoss",
    "MultiLabel",
    "MulticlassHinge",
    "OneVsOne",
    "OneVsRest",
    "Ordinal",
    "Probit",
    "Reflected",
    "Softmax",
    "SquaredHinge",
    "Terms",
    "TwoClass",
    "checked",
    "from_config",
    "labels",
    "logistic_family",
    "name_of",
    "namespace",
    "ordinal_family",
    "predictions",
    "register",
    "svm_family",
    "to_config",
]
