"""`tflogreg compare`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments import options
from tflogreg.experiments.results import layout


def add_command(commands: Any) -> None:
    text = "fit softmax, one-vs-rest, one-vs-one, SVM and LDA exactly, and name the best"
    parser = commands.add_parser("compare", help=text, description=f"F{text[1:]}.")
    common.add_training_arguments(parser, "default: nothing is saved")
    names = " ".join(options.MODEL_TITLES)
    common.add_list(parser, "--models", str.lower, f"any of {names} (default: all)")
    parser.set_defaults(prepare=_prepare)


def _prepare(arguments: argparse.Namespace) -> Callable[[], int]:
    models = arguments.models and options.checked_models(common.flattened(arguments.models))
    keywords = common.checked_training_options(arguments)

    def run() -> int:
        result = experiments.compare(arguments.data, models, seed=arguments.seed, **keywords)
        common.print_data(result.data)
        seconds = result.feature_seconds
        print(
            f"Reading the data and computing features ({arguments.features}) took {seconds:.1f} s."
        )
        print("", result.summary(), sep="\n")
        if arguments.out is None:
            print("\nNothing was saved. Add --out DIR to keep the models and get a report.")
        else:
            out = Path(arguments.out)
            common.print_next_steps(out, f"  check the labels  {out / layout.SUSPECTS}")
        return 0

    return run
