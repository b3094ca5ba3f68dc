"""What a sweep's table says about each setting, in numbers and in sentences."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from tflogreg.experiments.grid import AXES, NORMALIZATIONS

QUESTIONS = {
    "normalize": "Does normalising help?",
    "optimizer": "Does the optimizer matter?",
    "epochs": "Do more epochs help?",
    "l2": "How much regularisation?",
    "l1": "How much L1 regularisation?",
    "learning_rate": "Which learning rate?",
    "batch_size": "Which batch size?",
}
_ALWAYS_ASKED = ("normalize", "optimizer", "epochs", "l2")
_BEST_RUNS = 5
_MOST_COMPARED = 8  # values of one setting that get a sentence each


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
    """
    varied = varied_axes(table)
    asked = [axis for axis in QUESTIONS if axis in _ALWAYS_ASKED or axis in varied]
    return [Finding(axis, QUESTIONS[axis], *_answer(table, axis, test_rows)) for axis in asked]


def varied_axes(table: pd.DataFrame) -> list[str]:
    """The settings with several values. A rate that comes with its optimizer isn't one."""
    counts = table[list(AXES)].nunique()
    counts["learning_rate"] = table.groupby("optimizer")["learning_rate"].nunique().max()
    return [axis for axis in AXES if counts[axis] > 1]


def levels(table: pd.DataFrame, axis: str) -> list[Any]:
    """The values of a setting, from the plainest up."""
    key = NORMALIZATIONS.index if axis == "normalize" else None
    return sorted(table[axis].unique().tolist(), key=key)


def best_by(table: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """For each combination of `axes`, its best configuration on validation; the best comes first.

    `test` is the mean over seeds and `spread` the standard deviation, NaN with one seed.
    A configuration that diverged with any seed is left out.
    """
    configurations = table.groupby(list(AXES), as_index=False).agg(
        val=("val_accuracy", "mean"),
        val_loss=("val_loss", "mean"),
        test=("test_accuracy", "mean"),
        spread=("test_accuracy", "std"),
        diverged=("diverged", "any"),
    )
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
    # "Does it help" is asked against the plainest value; "which one" against the chosen one.
    base = next(v for v in values if v in best) if axis in ("normalize", "epochs") else chosen
    rival = runner_up if base == chosen else chosen
    gaps = {v: _gap(best[v], best[base], test_rows) for v in values if v in best and v != base}
    shown = list(gaps)
    if len(shown) > _MOST_COMPARED:
        shown = sorted({shown[0], rival, shown[-1]})
    evidence = [
        f"The best configuration with {label(axis, base)} scores {_score(best[base])}.",
        *(f"With {label(axis, v)} it is {_score(best[v])}: {gaps[v].words}." for v in shown),
    ]
    verdict = _verdict(axis, base, rival, {value: gap.sign for value, gap in gaps.items()})

    paired = _paired_gaps(table, axis, rival, base)
    if len(paired) > 1:
        wins, losses = (paired > 0).sum(), (paired < 0).sum()
        evidence.append(
            f"In {len(paired):,} pairs of runs that differ in nothing else, the one with "
            f"{label(axis, rival)} wins {wins:,} and loses {losses:,} against the one with "
            f"{label(axis, base)}: {100 * paired.mean():+.1f} points on average."
        )
        if gaps[rival].sign and (wins if gaps[rival].sign > 0 else losses) < 2 / 3 * len(paired):
            verdict += " That holds for the best configurations, but not across the grid."
    return verdict, evidence + lost


def _verdict(axis: str, base: Any, rival: Any, signs: dict[Any, int]) -> str:
    """`signs` says whether each value is clearly better (1) or worse (-1) than `base`."""
    first, second = label(axis, base), label(axis, rival)
    if axis in ("normalize", "epochs"):
        return {
            1: f"Yes: accuracy is clearly higher with {second} than with {first}.",
            0: f"Not clearly: the gap between {second} and {first} could be chance.",
            -1: f"No: accuracy is clearly lower with {second} than with {first}.",
        }[signs[rival]]
    clauses = [
        f"{_listed(axis, values)} {'is' if len(values) == 1 else 'are'} clearly {word}"
        for sign, word in ((-1, "worse"), (1, "better on the test rows"))
        if (values := [value for value in signs if signs[value] == sign])
    ]
    opening = "" if axis != "optimizer" else "Yes. " if clauses else "Not clearly. "
    rest = "; ".join(clauses) or "no other value is clearly better or worse"
    return f"{opening}Validation picks {first}; {rest}."


def _listed(axis: str, values: list[Any]) -> str:
    if len(values) > _MOST_COMPARED:
        return f"{len(values)} other values"
    *most, last = (label(axis, value) for value in values)
    return f"{', '.join(most)} and {last}" if most else last


class _Gap(NamedTuple):
    sign: int  # 0 unless the gap is clear
    words: str


def _gap(row: dict[str, Any], base: dict[str, Any], test_rows: int) -> _Gap:
    gap, mean = row["test"] - base["test"], (row["test"] + base["test"]) / 2
    margin = 1.96 * math.sqrt(mean * (1 - mean) / test_rows)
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


def _paired_gaps(table: pd.DataFrame, axis: str, first: Any, second: Any) -> pd.Series:
    """The first value's lead in test accuracy, over all runs that differ in nothing else."""
    keys = [other for other in varied_axes(table) if other != axis] + ["seed"]
    pairs = table[table[axis] == first].merge(table[table[axis] == second], on=keys)
    return (pairs["test_accuracy_x"] - pairs["test_accuracy_y"]).dropna()
