"""The report of a sweep: what each setting does, and what the best model has learned."""

from collections.abc import Iterable
from html import escape

import keras
import pandas as pd

from tflogreg import models
from tflogreg.datasets import Data
from tflogreg.experiments.results import page
from tflogreg.experiments.sweeping import effects, figures
from tflogreg.experiments.sweeping.grid import AXES

_MOST_PICTURES = 100
_PICTURE_SIDE = 128


def render(table: pd.DataFrame, model: keras.Model, data: Data, features: str) -> bytes:
    """The page for a sweep's table, sorted best first, and the model of its first row."""
    found = effects.findings(table, len(data.y_test))
    return page.document(
        f"Logistic regression on {data.name}",
        [
            *_overview(table, found),
            *_best_runs(table),
            *(_question(table, finding) for finding in found),
            *page.confusion(data, models.predict_classes(model, data.x_test)),
            *_weights(model, data),
            *_method(table, data, features),
        ],
    )


def _overview(table: pd.DataFrame, found: list[effects.Finding]) -> Iterable[str]:
    best = table.iloc[0]
    settings = ", ".join(
        effects.label(axis, best[axis]) for axis in AXES if axis != "l1" or best["l1"]
    )
    yield (
        f'<p class="lead">The run chosen from {len(table):,} has a test accuracy of '
        f"<strong>{best['test_accuracy']:.1%}</strong>: {escape(settings)}.</p>"
    )
    yield page.paragraph(*effects.cautions(table))
    yield '<table class="answers">'
    for finding in found:
        yield (
            f'<tr><th><a href="#{finding.axis}">{finding.question}</a></th>'
            f"<td>{escape(finding.verdict)}</td></tr>"
        )
    yield "</table>"


def _best_runs(table: pd.DataFrame) -> Iterable[str]:
    runs = effects.best_runs(table)
    names = {"val_accuracy": "held-out accuracy"}
    runs.columns = [names.get(column, column.replace("_", " ")) for column in runs.columns]
    yield "<h2>The best runs</h2>"
    yield page.paragraph(effects.HOW_RUNS_ARE_RANKED)
    yield f'<div class="wide">{runs.to_html(index=False, border=0, justify="right")}</div>'


def _question(table: pd.DataFrame, finding: effects.Finding) -> str:
    picture = ""
    if finding.axis in effects.varied_axes(table):
        picture = page.plot(
            lambda figure: figures.plot_effect(table, finding.axis, figure.subplots()),
            f"Test accuracy against {finding.axis}",
        )
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in finding.evidence)
    return (
        f'<h2 id="{finding.axis}">{finding.question}</h2><div class="question"><div>'
        f"<p><strong>{escape(finding.verdict)}</strong></p><ul>{items}</ul></div>{picture}</div>"
    )


def _weights(model: keras.Model, data: Data) -> Iterable[str]:
    if data.image_shape is None:
        return
    pictures = figures.weight_images(model).reshape(-1, *data.image_shape)[..., :3]
    names = data.class_names
    captions = names if len(pictures) > 1 else [f"{names[1]} against {names[0]}"]
    yield "<h2>The best model's weights</h2>"
    yield page.paragraph(
        "Each pixel's weight in the score of a class. Light parts raise the score, dark parts "
        "lower it, and mid-grey has no effect. Any speckle is left from the random start and "
        "from the noise of the batches.",
        f"These are the first {_MOST_PICTURES} classes." if len(names) > _MOST_PICTURES else "",
    )
    yield '<div class="pictures sharp">'
    for picture, caption in zip(pictures[:_MOST_PICTURES], captions, strict=False):
        image = page.picture(picture, f"Weights of {caption}", _PICTURE_SIDE)
        yield f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"
    yield "</div>"


def _method(table: pd.DataFrame, data: Data, features: str) -> Iterable[str]:
    seeds = table["seed"].nunique()
    yield "<h2>Data and method</h2>"
    yield page.paragraph(*page.data_sentences(data, features))
    yield page.paragraph(
        "A tenth of the training rows was held out. Each value of a setting is represented by its "
        "best configuration on those rows, and the scores in the answers are that configuration's "
        "test accuracy. A gap is called clear when it exceeds the test set's 95% sampling margin",
        f"and the spread over the {seeds} seeds, which is the two standard deviations combined. "
        "Scores and bars show the mean over the seeds ± one standard deviation."
        if seeds > 1
        else "(luck in training isn't counted, but --repeats 3 would show it).",
    )
