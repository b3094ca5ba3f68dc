import itertools
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from tflogreg import datasets, models
from tflogreg.experiments import compare, findings
from tflogreg.experiments.sweeping import report as sweep_report


def make_table(accuracy, seeds=1, **axes):
    """A sweep's table in which `accuracy(run)` gives the validation and the test accuracy."""
    plain = {"normalize": ["none"], "optimizer": ["sgd"], "epochs": [1], "l2": [0.0], "l1": [0.0]}
    axes = plain | {"learning_rate": [0.01], "batch_size": [32], "seed": range(seeds)} | axes
    table = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    table[["val_accuracy", "test_accuracy"]] = [accuracy(run) for run in table.itertuples()]
    table = table.assign(val_loss=1.0, diverged=table.val_accuracy.isna(), run=table.index + 1)
    table["still_improving"] = False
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
    found = {0.0: (0.5, 0.9), 0.01: (0.6, 0.6), 0.1: (0.3, 0.3), 9.0: (np.nan, np.nan)}
    text = answer(make_table(lambda run: found[run.l2], l2=list(found)), "l2")
    assert "held-out rows favour L2 = 0.01, but the test rows favour L2 = 0." in text
    assert "With L2 = 9, every configuration diverged" in text


@pytest.mark.parametrize(
    ("axis", "values"),
    [("normalize", ["none", "rescale"]), ("optimizer", ["adam", "sgd"]), ("l2", [0.0, 0.1])],
)
@pytest.mark.parametrize("behind", [0, 1])
def test_a_value_that_is_still_improving_is_not_called_worse(axis, values, behind):
    table = make_table(
        lambda run: [0.9 - 0.3 * (getattr(run, axis) == values[behind])] * 2, **{axis: values}
    )
    assert "clearly" in answer(table.drop(columns="still_improving"), axis)
    text = answer(table.assign(still_improving=table[axis] == values[behind]), axis)
    assert text.startswith("Too early to tell")
    assert "clearly" not in text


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

    page = Page(sweep_report.render(table, model, data, "pixels").decode())
    assert "script" not in {tag for tag, _ in page.tags}
    assert f"Logistic regression on {hostile}" in page.texts
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 1 + pictures
    assert all(source.startswith("data:image/png") for source in sources)
    if classes < 30:
        expected = confusion_matrix(y, models.predict_classes(model, x))
        for name, row in zip(names, expected, strict=True):
            assert "|".join([name, *map(str, row)]) in "|".join(page.texts)


@pytest.mark.parametrize(("model", "shape"), [("softmax", (4, 5)), ("svm", (4, 5)), ("lda", (7,))])
def test_the_comparison_report_has_each_part_that_applies(tmp_path, model, shape):
    hostile = '"><script>$x_{$</script>&amp; 猫'
    x, y = np.random.default_rng(0).normal(size=(200, *shape)), np.arange(200) % 3
    data = datasets.from_arrays(x, y, name=hostile, class_names=[f"{hostile}{i}" for i in "abc"])
    result = compare(data, model, out=tmp_path, progress=False)

    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in {tag for tag, _ in page.tags}
    pictures = [attributes["alt"] for tag, attributes in page.tags if tag == "img"]
    assert "The regularisation paths" in pictures
    assert "Calibration plot" in pictures
    suspects = pd.read_csv(tmp_path / "suspects.csv").query("`class` != predicted")
    expected = list(suspects.file[:20]) if len(shape) == 2 else []
    assert [text for text in pictures if text.startswith("row")] == expected
    shown = [int(text.split()[-1]) for text in pictures if text.startswith("test row")]
    assert len(shown) == (10 if len(shape) == 2 else 0)
    is_wrong = models.predict_classes(result.models[model], data.x_test) != data.y_test
    assert is_wrong[shown].all()
    if model == "softmax":
        confidence = models.predict_proba(result.models[model], data.x_test).max(axis=1)
        assert shown[0] == np.argmax(confidence * is_wrong)
