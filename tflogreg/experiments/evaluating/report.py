"""The report of an evaluation: the scores, and a comparison's sections on the test rows."""

import numpy as np

from tflogreg.experiments.evaluating.evaluation import Evaluation
from tflogreg.experiments.results import gallery, page, reliability
from tflogreg.families import Family


def render(result: Evaluation, family: Family, scores: np.ndarray) -> bytes:
    """The page for an evaluation, given the model's family and its scores on every row."""
    data, predicted = result.data, result.predicted
    # Only the confusion matrix shows the rows of classes that the model lacks.
    is_known = data.y_test < family.num_classes
    shown = np.where(is_known, predicted, data.y_test)
    if family.has_probabilities:
        confidence = family.probabilities(scores).max(axis=1)
        is_right = predicted == data.y_test
        sections = [
            *gallery.mistakes(data, shown, confidence, confidence),
            *reliability.section("the model", confidence[is_known], is_right[is_known]),
        ]
    else:  # The most confident mistakes are then those with the highest loss.
        losses = family.value(np.where(is_known, data.y_test, 0), scores)
        sections = [*gallery.mistakes(data, shown, None, losses)]
    first, *others = result.summary().splitlines()
    return page.document(
        f"{result.model_file} on {data.name}",
        [
            page.paragraph(first, kind="lead"),
            page.paragraph(*others),
            *page.confusion(data, predicted),
            *sections,
            "<h2>Data</h2>",
            page.paragraph(*data.class_sentences(), *data.notes),
        ],
    )
