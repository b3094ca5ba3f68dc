"""Builds a family from the options that users write."""

from tflogreg.families import arguments
from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Link, Logit
from tflogreg.families.coded import MultiLabel, OneVsOne, OneVsRest, TwoClass
from tflogreg.families.config import LINKS, MARGINS
from tflogreg.families.hinge import MulticlassHinge
from tflogreg.families.ordinal import Ordinal
from tflogreg.families.softmax import Softmax


def logistic_family(
    num_classes: int,
    link: str | Link = "logit",
    multiclass: str = "multinomial",
    multilabel: bool = False,
    reference_class: int | None = None,
) -> Family:
    """The family of a logistic regression, or a `ValueError` if the options conflict."""
    num_classes = arguments.whole_number("num_classes", num_classes, 1 if multilabel else 2)
    loss = _link(link)
    arguments.choice("multiclass", multiclass, ("multinomial", "ovr", "ovo"))
    if reference_class is not None:
        if multilabel or multiclass != "multinomial" or loss != Logit():
            raise ValueError(
                '`reference_class` belongs to the softmax: it needs multiclass="multinomial", '
                f'link="logit" and multilabel=False. Received: {multiclass=}, {link=}, '
                f"{multilabel=}"
            )
        k = arguments.whole_number("reference_class", reference_class, 0, num_classes - 1)
        return Softmax(num_classes, k)
    if multilabel:
        if multiclass != "multinomial":
            raise ValueError(
                "With multilabel=True each label has its own score, so leave `multiclass` out. "
                f"Received: {multiclass=}"
            )
        return MultiLabel(loss, num_classes)
    if multiclass != "multinomial" or num_classes == 2:
        return _coded(loss, num_classes, multiclass)
    if loss != Logit():
        raise ValueError(
            'The multinomial model has only link="logit". For another link with more than two '
            f'classes, use multiclass="ovr" (or "ovo" with probit). Received: {link=} with '
            f"{num_classes} classes"
        )
    return Softmax(num_classes)


def svm_family(num_classes: int, loss: str, multiclass: str) -> Family:
    """The family of a linear support vector machine."""
    num_classes = arguments.whole_number("num_classes", num_classes, 2)
    arguments.choice("loss", loss, MARGINS)
    arguments.choice("multiclass", multiclass, ("ovr", "ovo", "joint"))
    margin = MARGINS[loss]()
    if multiclass == "joint" and num_classes > 2:
        return MulticlassHinge(margin, num_classes)
    return _coded(margin, num_classes, multiclass)


def ordinal_family(num_classes: int, link: str | Link = "logit") -> Ordinal:
    """The family of an ordinal regression."""
    return Ordinal(_link(link), arguments.whole_number("num_classes", num_classes, 2))


def _link(link: str | Link) -> Link:
    if isinstance(link, Link):
        return link
    arguments.choice("link", link, LINKS)
    return LINKS[link]()


def _coded(loss: BinaryLoss, num_classes: int, multiclass: str) -> Family:
    # Built for two classes as well, so that one-vs-one refuses the same links at every size.
    family = (OneVsOne if multiclass == "ovo" else OneVsRest)(loss, num_classes)
    return TwoClass(loss) if num_classes == 2 else family
