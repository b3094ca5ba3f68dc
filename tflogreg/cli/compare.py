"""`tflogreg compare`."""

import argparse
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments.comparison import MODELS
from tflogreg.experiments.features import KINDS

_FORMATS = {
    "val_accuracy": ".4f",
    "test_accuracy": ".4f",
    "seconds": ".1f",
    "l2": "g",
    "shrinkage": "g",
}


def add_command(commands: Any) -> None:
    text = "fit softmax, one-vs-rest, one-vs-one, SVM and LDA exactly, and compare them"
    parser = commands.add_parser("compare", help=text, description=f"F{text[1:]}.")
    common.add_shared_arguments(parser, needs_out=False)
    parser.add_argument(
        "--features",
        type=str.lower,
        choices=KINDS,
        default="pixels",
        help="the rows as they are, or features made of image patches (default: pixels)",
    )
    common.add_list(parser, "--models", str.lower, f"any of {' '.join(MODELS)} (default: all)")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    result = experiments.compare(
        arguments.data,
        common.flattened(arguments.models or [MODELS]),
        features=arguments.features,
        seed=arguments.seed,
        out=arguments.out,
        overwrite=arguments.overwrite,
    )
    common.print_data(result.data)
    print(f"The features ({arguments.features}) took {result.feature_seconds:.1f} s.\n")
    table = result.table.dropna(axis=1, how="all")
    if table["converged"].all():
        table = table.drop(columns="converged")
    formatters = {name: f"{{:{spec}}}".format for name, spec in _FORMATS.items()}
    print(table.to_string(index=False, na_rep="-", formatters=formatters))
    if arguments.out:
        print(f"\nThe table and the models are in {arguments.out}")
