import itertools
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from tflogreg import datasets, models
from tflogreg.experiments import findings, report


def make_table(accuracy, seeds=1, **axes):
    """A sweep's table in which `accuracy(run)` gives the validation and the test accuracy."""
    plain = {"normalize": ["none"], "optimizer": ["sgd"], "epochs": [1], "l2": [0.0], "l1": [0.0]}
    axes = plain | {"learning_rate": [0.01], "batch_size": [32], "seed": range(seeds)} | axes
    table = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    table[["val_accuracy", "test_accuracy"]] = [accuracy(run) for run in table.itertuples()]
    table = table.assign(val_loss=1.0, diverged=table.val_accuracy.isna(), run=table.index + 1)
    return table.sort_values("val_accuracy", ascending=False, ignore_index=True)


def answer(table, axis, test_rows=10_000):
    finding = next(finding for finding in findings(table, test_rows) if finding.axis == axis)
    return " ".join([finding.verdict, *finding.evidence])


@pytest.mark.parametrize(("gain", "verdict"), [(0.1, "Yes"), (-0.1, "No:"), (0.005, "Not clearly")])
def test_the_verdict_follows_the_results(gain, verdict):
    table = make_table(
        lambda run: [0.5 + gain * (run.normalize == "rescale")] * 2, normalize=["rescale", "none"]
    )
    assert answer(table, "normalize").startswith(verdict)
    assert f"{100 * abs(gain):.1f} points" in answer(table, "normalize")
    assert answer(table, "epochs").startswith("Not tested")


@pytest.mark.parametrize(("noise", "words"), [(0.05, "within"), (0.001, "beyond")])
def test_gaps_are_set_against_the_spread_over_seeds(noise, words):
    table = make_table(
        lambda run: [0.5 + 0.03 * run.epochs + noise * run.seed] * 2, seeds=3, epochs=[1, 2]
    )
    assert f"± {100 * noise:.1f}: 3.0 points higher, {words} the spread" in answer(table, "epochs")


def test_values_are_chosen_on_validation_and_reported_on_test():
    scores = {0.0: (0.5, 0.9), 0.01: (0.6, 0.6), 0.1: (0.3, 0.3), 9.0: (np.nan, np.nan)}
    text = answer(make_table(lambda run: scores[run.l2], l2=list(scores)), "l2")
    assert text.startswith("Validation picks L2 = 0.01; L2 = 0.1 is clearly worse; L2 = 0 is")
    assert "With L2 = 9, every configuration diverged" in text


def test_an_effect_that_reverses_across_the_grid_is_qualified():
    scores = {("none", "sgd"): 0.9, ("rescale", "sgd"): 0.4, ("none", "adam"): 0.5}
    table = make_table(
        lambda run: [scores.get((run.normalize, run.optimizer), 0.6)] * 2,
        normalize=["none", "rescale"],
        optimizer=["adam", "sgd"],
    )
    assert "not across the grid" in answer(table, "normalize")
    assert "wins 1 and loses 1" in answer(table, "normalize")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(
    ("shape", "classes", "pictures"), [((4, 5, 3), 3, 3), ((4, 5), 2, 1), ((7,), 30, 1)]
)
def test_the_page_is_self_contained_and_names_stay_text(shape, classes, pictures):
    hostile = '"><script>$x_{$</script>&amp; 猫'
    names = [f"{hostile}{i}" for i in range(classes)]
    x, y = np.random.default_rng(0).normal(size=(90, *shape)), np.arange(90) % classes
    data = datasets.from_arrays(x, y, x, y, name=hostile, class_names=names)
    model = models.logistic_regression(shape, classes)
    table = make_table(lambda run: [0.1 * run.epochs] * 2, seeds=2, epochs=[1, 2])

    page = Page(report.render(table, model, data))
    assert "script" not in {tag for tag, _ in page.tags}
    assert f"Logistic regression on {hostile}" in page.texts
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 1 + pictures
    assert all(source.startswith("data:image/png") for source in sources)
    if classes < 30:
        expected = confusion_matrix(y, models.predict_classes(model, x))
        for name, row in zip(names, expected, strict=True):
            assert "|".join([name, *map(str, row)]) in "|".join(page.texts)
