"""What a sweep's table says about each setting, in numbers and in sentences."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from tflogreg.experiments.results.scores import sampling_margin
from tflogreg.experiments.sweeping.grid import AXES, NORMALIZATIONS

QUESTIONS = {
    "normalize": "Does normalising help?",
    "optimizer": "Does the optimizer matter?",
    "epochs": "Do more epochs help?",
    "l2": "How much regularisation?",
    "l1": "How much L1 regularisation?",
    "learning_rate": "Which learning rate?",
    "batch_size": "Which batch size?",
}
HOW_RUNS_ARE_RANKED = (
    "The runs are ranked by accuracy on a held-out tenth of the training rows, so the chosen run "
    "need not have the highest test accuracy. Choosing by the test rows would reward luck, and "
    "their score would then overstate the accuracy on new data."
)
_ALWAYS_ASKED = ("normalize", "optimizer", "epochs", "l2")
_BEST_RUNS = 5
_MOST_COMPARED = 8  # The most values of one setting that get a sentence each.


class Finding(NamedTuple):
    """The answer to one question: a short verdict, then the sentences that back it."""

    axis: str
    question: str
    verdict: str
    evidence: list[str]


def findings(table: pd.DataFrame, test_rows: int) -> list[Finding]:
    """Answer a question for each setting from a sweep's table and the size of its test set.

    Each value is judged by its best configuration: the one with the highest validation accuracy,
    averaged over seeds. A gap in test accuracy is clear if it exceeds the test set's 95% sampling
    margin and, with several seeds, the spread over them: the two standard deviations, combined.
    A value whose best configuration is still improving is never called worse.
    """
    varied = varied_axes(table)
    asked = [axis for axis in QUESTIONS if axis in _ALWAYS_ASKED or axis in varied]
    return [Finding(axis, QUESTIONS[axis], *_answer(table, axis, test_rows)) for axis in asked]


def cautions(table: pd.DataFrame) -> list[str]:
    """Sentences on the runs of a sweep that were still improving or that diverged."""
    sentences = []
    last = table[table["epochs"] == table["epochs"].max()]
    if improving := last["still_improving"].sum():
        including = ", including the chosen one" if table["still_improving"].iloc[0] else ""
        sentences.append(
            f"After {label('epochs', last['epochs'].iloc[0])}, {improving:,} of the {len(last):,} "
            f"models were still improving{including}. Raise --epochs or --learning-rate to see "
            "where they end."
        )
    if diverged := table["diverged"].sum():
        sentences.append(f"{diverged:,} of the {len(table):,} runs diverged, and are left out.")
    return sentences


def varied_axes(table: pd.DataFrame) -> list[str]:
    """The settings with several values. A rate that comes with its optimizer isn't one."""
    counts = table[list(AXES)].nunique()
    counts["learning_rate"] = table.groupby("optimizer")["learning_rate"].nunique().max()
    return [axis for axis in AXES if counts[axis] > 1]


def levels(table: pd.DataFrame, axis: str) -> list[Any]:
    """The values of a setting, in rising order, with no normalisation first."""
    key = NORMALIZATIONS.index if axis == "normalize" else None
    return sorted(table[axis].unique().tolist(), key=key)


def best_by(table: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """For each combination of `axes`, its best configuration on validation; the best comes first.

    `test` is the mean over seeds and `spread` the standard deviation, NaN with one seed.
    `improving` says whether it was still improving with at least half of its seeds.
    A configuration that diverged with any seed is left out.
    """
    # A table of format 1 lacks this column.
    table = table.assign(improving=table.get("still_improving", False))
    configurations = table.groupby(list(AXES), as_index=False).agg(
        val=("val_accuracy", "mean"),
        val_loss=("val_loss", "mean"),
        test=("test_accuracy", "mean"),
        spread=("test_accuracy", "std"),
        diverged=("diverged", "any"),
        improving=("improving", "mean"),
    )
    configurations["improving"] = configurations["improving"] >= 0.5
    usable = configurations[~configurations["diverged"]].round({"val": 12})
    ranked = usable.sort_values(["val", "val_loss"], ascending=[False, True], kind="stable")
    return ranked.drop_duplicates(list(axes))


def best_runs(table: pd.DataFrame) -> pd.DataFrame:
    """The top of the table as text to show, with only the settings that vary."""
    top = table[~table["diverged"]].head(_BEST_RUNS)
    settings = top[["run", *varied_axes(table), *["seed"] * (table["seed"].nunique() > 1)]]
    return settings.map(lambda value: f"{value:g}" if isinstance(value, float) else value).join(
        top[["val_accuracy", "test_accuracy"]].map("{:.4f}".format)
    )


def label(axis: str, value: Any) -> str:
    """A setting and its value, as a phrase."""
    if axis == "normalize":
        return "no normalisation" if value == "none" else value
    if axis == "epochs":
        return "1 epoch" if value == 1 else f"{value} epochs"
    if axis == "optimizer":
        return value
    return (
        f"{axis.upper()} = {value:g}" if len(axis) == 2 else f"{axis.replace('_', ' ')} {value:g}"
    )


def _answer(table: pd.DataFrame, axis: str, test_rows: int) -> tuple[str, list[str]]:
    values = levels(table, axis)
    best = {row[axis]: row for row in best_by(table, [axis]).to_dict("records")}
    lost = [
        f"With {label(axis, v)}, every configuration diverged." for v in values if v not in best
    ]
    if len(values) == 1:
        flag = "--" + axis.replace("_", "-")
        return "Not tested.", [f"Every run has {label(axis, values[0])}. Give {flag} more values."]
    if len(best) < 2:
        return "Too many runs diverged to tell.", lost

    chosen, runner_up = list(best)[:2]
    usable = [value for value in values if value in best]
    # "Does it help?" is measured against the first value, and "Which?" against the chosen one.
    asks_if_it_helps = axis in ("normalize", "epochs")
    base = usable[0] if asks_if_it_helps else chosen
    rival = runner_up if base == chosen else chosen
    gaps = {value: _gap(best[value], best[base], test_rows) for value in usable if value != base}
    # When the setting is the number of epochs, being undertrained is the very effect in question.
    improving = [value for value in usable if best[value]["improving"] and axis != "epochs"]
    if asks_if_it_helps:
        verdict = _whether_it_helps(axis, base, rival, gaps[rival].sign, improving)
    else:
        signs = {value: 0 if value == base else gaps[value].sign for value in usable}
        verdict = _which_is_best(axis, chosen, signs, improving)

    shown = list(gaps)
    if len(shown) > _MOST_COMPARED:
        shown = sorted({shown[0], rival, shown[-1]})
    evidence = [
        f"The best configuration with {label(axis, base)} scores {_score(best[base])}.",
        *(f"With {label(axis, v)} it is {_score(best[v])}: {gaps[v].words}." for v in shown),
    ]
    return verdict, evidence + lost


def _whether_it_helps(axis: str, base: Any, rival: Any, sign: int, improving: list[Any]) -> str:
    """`sign` says whether `rival` is clearly better (1) or worse (-1) than `base`."""
    first, second = label(axis, base), label(axis, rival)
    if sign == 0:
        return f"Not clearly: the gap between {second} and {first} could be chance."
    behind = base if sign > 0 else rival
    if behind in improving:
        return f"Too early to tell: {_undertrained(axis, [behind])}."
    if sign > 0:
        return f"Yes: accuracy is clearly higher with {second} than with {first}."
    return f"No: accuracy is clearly lower with {second} than with {first}."


def _which_is_best(axis: str, chosen: Any, signs: dict[Any, int], improving: list[Any]) -> str:
    """`signs` says whether each value is clearly better (1) or worse (-1) than `chosen`."""
    better, level, behind = ([v for v in signs if signs[v] == sign] for sign in (1, 0, -1))
    if better:
        return (
            f"Not settled: the held-out rows favour {label(axis, chosen)}, but the test rows "
            f"favour {_listed(axis, better)}."
        )
    worse = [value for value in behind if value not in improving]
    if behind and not worse:
        return f"Too early to tell: {_undertrained(axis, behind)}."
    best = f"{_listed(axis, level)} {'does best' if len(level) == 1 else 'do about equally well'}"
    if not worse:
        return (
            f"{'Not clearly' if axis == 'optimizer' else 'It makes no clear difference'}: {best}."
        )
    clauses = [best, f"{_listed(axis, worse)} {'is' if len(worse) == 1 else 'are'} clearly worse"]
    if undertrained := [value for value in behind if value in improving]:
        clauses.append(_undertrained(axis, undertrained))
    sentence = "; ".join(clauses)
    return f"Yes: {sentence}." if axis == "optimizer" else f"{sentence[0].upper()}{sentence[1:]}."


def _undertrained(axis: str, values: list[Any]) -> str:
    return (
        f"the runs with {_listed(axis, values)} are behind, but they are still improving and may "
        "win with more steps"
    )


def _listed(axis: str, values: list[Any]) -> str:
    if len(values) > _MOST_COMPARED:
        return f"{len(values)} values from {label(axis, values[0])} to {label(axis, values[-1])}"
    *most, last = (label(axis, value) for value in values)
    return f"{', '.join(most)} and {last}" if most else last


class _Gap(NamedTuple):
    sign: int  # This is 0 unless the gap is clear.
    words: str


def _gap(row: dict[str, Any], base: dict[str, Any], test_rows: int) -> _Gap:
    gap, mean = row["test"] - base["test"], (row["test"] + base["test"]) / 2
    margin = sampling_margin(mean, test_rows)
    spread = math.hypot(row["spread"], base["spread"])
    size = f"{100 * abs(gap):.1f} points {'higher' if gap > 0 else 'lower'}"
    size = size if abs(gap) >= 0.0005 else "the same"
    if abs(gap) <= spread:
        return _Gap(0, f"{size}, within the spread over seeds")
    if abs(gap) <= margin:
        return _Gap(0, f"{size}, within the test set's margin of ±{100 * margin:.1f}")
    beyond = "" if math.isnan(spread) else ", beyond the spread over seeds"
    return _Gap(1 if gap > 0 else -1, size + beyond)


def _score(row: dict[str, Any]) -> str:
    spread = "" if math.isnan(row["spread"]) else f" ± {100 * row['spread']:.1f}"
    return f"{row['test']:.1%}{spread}"
