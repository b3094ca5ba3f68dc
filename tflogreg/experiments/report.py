"""report.html: one page, with its figures inside it and no script."""

import base64
import io
from collections import Counter
from collections.abc import Iterable
from html import escape

import keras
import numpy as np
import pandas as pd
from PIL import Image

from tflogreg import models
from tflogreg.datasets import Data
from tflogreg.experiments import effects, figures
from tflogreg.experiments.grid import AXES

_MOST_CLASSES = 25  # in the confusion table; past that it is a picture
_MOST_PICTURES = 100
_PICTURE_SIDE = 128
_MATRIX_SIDE = 1000
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
  max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2.2rem 0 .6rem; padding-top: 1rem; border-top: 1px solid #d8dee4 }
a { color: #1f5faa } ul { padding-left: 1.2rem }
.lead { font-size: 1.2rem } .note { font-size: .875rem; color: #57606a }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right }
.answers { background: #f3f6fa; width: 100% }
.answers th, .answers td { text-align: left; vertical-align: top; padding: .4rem .8rem }
@media (min-width: 50rem) { .answers th { white-space: nowrap } }
.question { display: flex; flex-wrap: wrap; gap: 1rem; align-items: flex-start }
.question div { flex: 1 1 20rem } .question img { width: 31rem; max-width: 100% }
.confusion { font-size: .875rem } .confusion td, .confusion th { padding: .3rem .5rem }
.confusion tr:first-child { vertical-align: bottom }
.upright span { writing-mode: vertical-rl; rotate: 180deg; max-height: 10rem; text-align: left }
.weights { display: flex; flex-wrap: wrap; gap: 1rem }
figure { margin: 0; width: 10rem; text-align: center }
figure img, .matrix img { width: 100%; max-width: 36rem; image-rendering: pixelated }
"""


def render(table: pd.DataFrame, model: keras.Model, data: Data) -> str:
    """The page for a sweep's table, sorted best first, and the model of its first row."""
    found = effects.findings(table, len(data.y_test))
    title = escape(f"Logistic regression on {data.name}")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
            *_overview(table, data, found),
            *(_question(table, finding) for finding in found),
            *_confusion(model, data),
            *_weights(model, data),
            "</body></html>\n",
        ]
    )


def _overview(table: pd.DataFrame, data: Data, found: list[effects.Finding]) -> Iterable[str]:
    best, seeds, diverged = table.iloc[0], table["seed"].nunique(), table["diverged"].sum()
    settings = ", ".join(
        effects.label(axis, best[axis]) for axis in AXES if axis != "l1" or best["l1"]
    )
    yield (
        f'<p class="lead">The best of {len(table):,} runs has a test accuracy of '
        f"<strong>{best['test_accuracy']:.1%}</strong>: {escape(settings)}.</p>"
    )
    yield _paragraph(
        f"The data has {len(data.y_train):,} training rows, {len(data.y_test):,} test rows and "
        f"{data.num_classes:,} classes. A tenth of the training rows was held out for validation. "
        "Every choice is made on those rows, and every score in the sentences is test accuracy.",
        *data.notes,
        f"{diverged:,} of the runs diverged, and are left out." if diverged else "",
    )
    yield '<table class="answers">'
    for finding in found:
        yield (
            f'<tr><th><a href="#{finding.axis}">{finding.question}</a></th>'
            f"<td>{escape(finding.verdict)}</td></tr>"
        )
    yield "</table>"
    yield _paragraph(
        "A gap is called clear when it exceeds the test set's 95% sampling margin"
        + (
            f" and the spread over the {seeds} seeds: the two standard deviations, combined. "
            "Scores and bars show the mean over seeds ± one standard deviation."
            if seeds > 1
            else ". Each configuration was trained once, so luck in training isn't counted: "
            "--repeats 3 shows the spread over seeds."
        ),
        "In the figures, grey dots are single runs, and lines follow the configurations that "
        "validation picks.",
        kind="note",
    )
    runs = effects.best_runs(table).to_html(index=False, border=0, justify="right")
    yield f'<h2>The best runs</h2><div class="wide">{runs}</div>'


def _question(table: pd.DataFrame, finding: effects.Finding) -> str:
    from matplotlib.figure import Figure

    picture = ""
    if finding.axis in effects.varied_axes(table):
        figure, png = Figure(figsize=(5.2, 3.7), layout="constrained"), io.BytesIO()
        figures.plot_effect(table, finding.axis, figure.subplots())
        figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
        picture = _img(png.getvalue(), f"Test accuracy against {finding.axis}")
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in finding.evidence)
    return (
        f'<h2 id="{finding.axis}">{finding.question}</h2><div class="question"><div>'
        f"<p><strong>{escape(finding.verdict)}</strong></p><ul>{items}</ul></div>{picture}</div>"
    )


def _confusion(model: keras.Model, data: Data) -> Iterable[str]:
    names, truth = data.class_names, data.y_test
    predicted = models.predict_classes(model, data.x_test)
    counts = Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
    sizes = np.bincount(truth, minlength=len(names))
    mistakes = [
        f"“{names[true]}” taken for “{names[guess]}” ({count:,} of {sizes[true]:,})"
        for (true, guess), count in counts.most_common()
        if true != guess
    ]
    yield "<h2>The best model's confusion matrix</h2>"
    yield _paragraph(
        "Test rows, by true class (down) and predicted class (across).",
        f"The commonest mistakes: {'; '.join(mistakes[:3])}." if mistakes else "None is wrong.",
    )
    if len(names) > _MOST_CLASSES:
        side = min(len(names), _MATRIX_SIDE)
        cells = np.zeros((side, side))
        np.add.at(cells, (truth * np.int64(side) // len(names), predicted * side // len(names)), 1)
        shares = cells / np.maximum(cells.sum(axis=1, keepdims=True), 1)
        yield f'<div class="matrix">{_img(_png(1 - np.sqrt(shares)), "Confusion matrix")}</div>'
        yield _paragraph("Darker is more. The classes are in settings.json's order.", kind="note")
        return
    upright = " upright" if max(map(len, names)) > 3 else ""
    header = "".join(f"<th><span>{escape(name)}</span></th>" for name in names)
    yield f'<div class="wide"><table class="confusion{upright}">'
    yield f"<tr><td></td>{header}<td>right</td></tr>"
    for true, name in enumerate(names):
        row = "".join(_cell(counts[true, guess], sizes[true]) for guess in range(len(names)))
        recall = f"{counts[true, true] / sizes[true]:.0%}" if sizes[true] else "–"
        yield f"<tr><th>{escape(name)}</th>{row}<td>{recall}</td></tr>"
    yield "</table></div>"


def _cell(count: int, total: int) -> str:
    share = count / max(total, 1)
    ink = "#fff" if share > 0.6 else "inherit" if count else "#bbb"
    return f'<td style="background:rgba(31,95,170,{share:.2f});color:{ink}">{count}</td>'


def _weights(model: keras.Model, data: Data) -> Iterable[str]:
    if data.image_shape is None:
        return
    pictures = figures.weight_images(model).reshape(-1, *data.image_shape)[..., :3]
    names = data.class_names
    captions = names if len(pictures) > 1 else [f"{names[1]} against {names[0]}"]
    yield "<h2>The best model's weights</h2>"
    yield _paragraph(
        "Each pixel's weight in the score of a class. Light parts raise the score, dark parts "
        "lower it, and mid-grey has no effect. Any speckle is left from the random start and "
        "from the noise of the batches.",
        f"These are the first {_MOST_PICTURES} classes." if len(names) > _MOST_PICTURES else "",
    )
    yield '<div class="weights">'
    for picture, caption in zip(pictures[:_MOST_PICTURES], captions, strict=False):
        image = _img(_png(picture, _PICTURE_SIDE), f"Weights of {caption}")
        yield f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"
    yield "</div>"


def _paragraph(*sentences: str, kind: str = "text") -> str:
    return f'<p class="{kind}">{escape(" ".join(filter(None, sentences)))}</p>'


def _png(values: np.ndarray, side: int = _MATRIX_SIDE) -> bytes:
    """A grey or RGB picture with values in [0, 1], shrunk to `side` if it is larger."""
    pixels = np.round(255 * values).astype(np.uint8)
    image, png = (
        Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels),
        io.BytesIO(),
    )
    image.thumbnail((side, side))
    image.save(png, "PNG")
    return png.getvalue()


def _img(png: bytes, text: str) -> str:
    return (
        f'<img alt="{escape(text)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )
