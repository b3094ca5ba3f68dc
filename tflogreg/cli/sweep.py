"""`tflogreg sweep`."""

import argparse
import itertools
import re
import shlex
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments import options
from tflogreg.experiments.results import layout
from tflogreg.experiments.sweeping.grid import FEATURE_NORMALIZATIONS

_LINE_WIDTH = 100
_AXES = {
    "normalize": (str, "none, rescale or standardize"),
    "optimizer": (str, "names of Keras optimizers"),
    "epochs": (int, "epochs after which a model is scored"),
    "l2": (float, "factors of the sum of squared weights"),
    "l1": (float, "factors of the sum of absolute weights"),
    "learning_rate": (float, "learning rates"),
    "batch_size": (int, "rows in a step"),
}


def add_command(commands: Any) -> None:
    text = "train a logistic regression for every combination of the settings"
    parser = commands.add_parser("sweep", help=text, description=text.capitalize() + ".")
    common.add_training_arguments(parser, "default: a new folder under runs/")
    for axis, (convert, text) in _AXES.items():
        values = getattr(experiments.Grid, axis)
        default = "each optimizer's own" if None in values else " ".join(map(str, values))
        if axis == "normalize":
            default += f"; with --features, {' '.join(FEATURE_NORMALIZATIONS)}"
        common.add_list(
            parser, "--" + axis.replace("_", "-"), convert, f"{text} (default: {default})"
        )
    parser.add_argument(
        "--repeats", type=int, default=1, metavar="N", help="seeds for each setting (default: 1)"
    )
    parser.set_defaults(prepare=_prepare)


def _prepare(arguments: argparse.Namespace) -> Callable[[], int]:
    given = vars(arguments)
    axes: dict[str, Any] = {axis: common.flattened(given[axis]) for axis in _AXES if given[axis]}
    if options.feature_kind(arguments.features) != "pixels":
        axes.setdefault("normalize", FEATURE_NORMALIZATIONS)
    grid = experiments.Grid(**axes, repeats=arguments.repeats, seed=arguments.seed)
    keywords = common.checked_training_options(arguments)

    def run() -> int:
        out = _new_folder(arguments.data) if arguments.out is None else Path(arguments.out)
        keywords["out"] = out
        _print_result(experiments.sweep(arguments.data, grid, **keywords), out)
        return 0

    return run


def _new_folder(data: str) -> Path:
    """An unused folder under runs/, named after the data and the time."""
    name = re.sub(r"\W+", "-", Path(data).resolve().stem)
    first = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))
    return next(path for path in map(Path, candidates) if not path.exists())


def _print_result(result: experiments.SweepResult, out: Path) -> None:
    # This imports pandas, which `--help` doesn't need.
    from tflogreg.experiments.sweeping import effects

    common.print_data(result.data)
    print("\nThe best runs, by accuracy on the held-out tenth of the training rows:")
    print(effects.best_runs(result.table).to_string(index=False))
    print()
    for finding in effects.findings(result.table, len(result.data.y_test)):
        answer = f"{finding.question} {finding.verdict}"
        print(textwrap.fill(answer, _LINE_WIDTH, subsequent_indent="  "))
    if cautions := effects.cautions(result.table):
        print("", textwrap.fill(" ".join(cautions), _LINE_WIDTH), sep="\n")
    logs = shlex.quote(str(out / layout.LOGS))
    common.print_next_steps(out, f"  explore the runs  tensorboard --logdir {logs}")
