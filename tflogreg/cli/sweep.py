"""`tflogreg sweep`."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments import effects, output, sweeping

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
    common.add_shared_arguments(parser, needs_out=True)
    for axis, (convert, text) in _AXES.items():
        values = getattr(experiments.Grid, axis)
        default = "each optimizer's own" if None in values else " ".join(map(str, values))
        common.add_list(
            parser, "--" + axis.replace("_", "-"), convert, f"{text} (default: {default})"
        )
    parser.add_argument(
        "--repeats", type=int, default=1, metavar="N", help="seeds for each setting (default: 1)"
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    given = vars(arguments)
    axes = {axis: common.flattened(given[axis]) for axis in _AXES if given[axis]}
    grid = experiments.Grid(**axes, repeats=arguments.repeats, seed=arguments.seed)
    result = experiments.sweep(
        arguments.data, grid, out=arguments.out, overwrite=arguments.overwrite
    )
    common.print_data(result.data)

    table, out = result.table, Path(arguments.out)
    print("\nThe best runs, by accuracy on the held-out tenth of the training rows:")
    print(effects.best_runs(table).to_string(index=False))
    if diverged := table["diverged"].sum():
        print(f"{diverged:,} of the {len(table):,} runs diverged; {output.RESULTS} marks them.")
    print(
        "\nOpen next:",
        f"  what helps   {out / sweeping.REPORT}",
        f"  every run    {out / output.RESULTS}",
        f"  best model   {out / sweeping.BEST_MODEL}",
        f"  HParams      tensorboard --logdir {shlex.quote(str(out / sweeping.LOGS))}",
        sep="\n",
    )
