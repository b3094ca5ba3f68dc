"""The mathematics of each loss: value, gradient, curvature and predictions. No Keras here."""

from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Logit
from tflogreg.families.coded import CodedFamily, MultiLabel, OneVsOne, OneVsRest, TwoClass
from tflogreg.families.config import LINKS, MARGINS, from_config, to_config
from tflogreg.families.hinge import Hinge, MarginLoss, MulticlassHinge, SquaredHinge
from tflogreg.families.links import Cloglog, Probit
from tflogreg.families.softmax import Softmax

__all__ = [
    "LINKS",
    "MARGINS",
    "BinaryLoss",
    "Cloglog",
    "CodedFamily",
    "Family",
    "Hinge",
    "Logit",
    "MarginLoss",
    "MultiLabel",
    "MulticlassHinge",
    "OneVsOne",
    "OneVsRest",
    "Probit",
    "Softmax",
    "SquaredHinge",
    "TwoClass",
    "from_config",
    "to_config",
]
