"""What both reports are made of. Each is one HTML file with its figures inside, and no script."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import numpy as np
from PIL import Image

from tflogreg.datasets import Data

BLUE = "#1f5faa"
_MOST_CLASSES = 25  # With more classes, the confusion matrix is a picture instead of a table.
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
.pictures { display: flex; flex-wrap: wrap; gap: 1rem }
figure { margin: 0; width: 10rem; text-align: center }
figure img, .matrix img { width: 100%; max-width: 36rem } .sharp img { image-rendering: pixelated }
figcaption { font-size: .875rem; line-height: 1.35 } figcaption small { color: #57606a }
.scores { width: 100%; font-size: .875rem } .scores tr { border-bottom: 1px solid #e6eaef }
.scores th { vertical-align: bottom } .scores tr > :first-child { text-align: left }
.scores td, .scores th { padding: .35rem .5rem; white-space: nowrap }
.winner { background: #e7f0fb; font-weight: 600 } .baseline { color: #57606a }
.plot { max-width: 100% }
"""


def document(title: str, parts: Iterable[str]) -> bytes:
    """The whole page, given its title as text and its content as HTML."""
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>",
        f"<body><h1>{escape(title)}</h1>",
        *parts,
        "</body></html>\n",
    ]
    return "\n".join(lines).encode(errors="replace")  # A file's name need not be valid Unicode.


def data_sentences(data: Data, features: str) -> list[str]:
    """What the data is, and how it was read."""
    return [
        f"The data has {len(data.y_train):,} training rows, {len(data.y_test):,} test rows and "
        f"{data.num_classes:,} classes.",
        *data.class_sentences(),
        *data.notes,
        "" if features.lower() == "pixels" else f"The features come from {features}.",
    ]


def confusion(data: Data, predicted: np.ndarray) -> Iterable[str]:
    """The section with the confusion matrix of the classes `predicted` for the test rows."""
    names, truth = data.class_names, data.y_test
    counts = Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
    sizes = np.bincount(truth, minlength=len(names))
    mistakes = [
        f"“{names[true]}” taken for “{names[guess]}” ({count:,} of {sizes[true]:,})"
        for (true, guess), count in counts.most_common()
        if true != guess
    ]
    yield "<h2>The model's confusion matrix</h2>"
    yield paragraph(
        "Each cell counts the test rows of one true class (down) and predicted class (across).",
        f"The commonest mistakes: {'; '.join(mistakes[:3])}."
        if mistakes
        else "There are no mistakes.",
    )
    if len(names) > _MOST_CLASSES:
        side = min(len(names), _MATRIX_SIDE)
        cells = np.zeros((side, side))
        np.add.at(cells, (truth * np.int64(side) // len(names), predicted * side // len(names)), 1)
        shares = cells / np.maximum(cells.sum(axis=1, keepdims=True), 1)
        yield f'<div class="matrix sharp">{picture(1 - np.sqrt(shares), "Confusion matrix")}</div>'
        yield paragraph(
            "Darker cells hold more rows. The classes are in the order of settings.json.",
            kind="note",
        )
        return
    upright = " upright" if max(map(len, names)) > 3 else ""
    header = "".join(f"<th><span>{escape(name)}</span></th>" for name in names)
    yield f'<div class="wide"><table class="confusion{upright}">'
    yield f"<tr><td></td>{header}<td>correct</td></tr>"
    for true, name in enumerate(names):
        row = "".join(_cell(counts[true, guess], sizes[true]) for guess in range(len(names)))
        recall = f"{counts[true, true] / sizes[true]:.0%}" if sizes[true] else "–"
        yield f"<tr><th>{escape(name)}</th>{row}<td>{recall}</td></tr>"
    yield "</table></div>"


def _cell(count: int, total: int) -> str:
    share = count / max(total, 1)
    ink = "#fff" if share > 0.6 else "inherit" if count else "#bbb"
    return f'<td style="background:rgba(31,95,170,{share:.2f});color:{ink}">{count}</td>'


def paragraph(*sentences: str, kind: str = "text") -> str:
    return f'<p class="{kind}">{escape(" ".join(filter(None, sentences)))}</p>'


def picture(values: np.ndarray, text: str, side: int = _MATRIX_SIDE) -> str:
    """A grey or RGB image of values in [0, 1], shrunk to `side` if it is larger."""
    pixels = np.round(255 * values).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.thumbnail((side, side))
    image.save(content := io.BytesIO(), "PNG")
    return _img(content, text)


def _img(content: io.BytesIO, text: str, attributes: str = "") -> str:
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return f'<img alt="{escape(text)}" src="{source}" {attributes}>'


def plot(draw: Callable[[Any], None], text: str, size: tuple[float, float] = (5.2, 3.7)) -> str:
    """An image of what `draw` puts on a Matplotlib figure of `size` inches."""
    from matplotlib.figure import Figure

    figure, content = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(figure)
    figure.savefig(content, format="png", dpi=150, metadata={"Software": None})
    return _img(content, text, f'class="plot" width="{round(96 * size[0])}"')


def percent(share: float, position: float) -> str:
    return f"{100 * share:g}%"


def tidy(ax: Any) -> None:
    """Gives Matplotlib axes the look that all the figures share."""
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
