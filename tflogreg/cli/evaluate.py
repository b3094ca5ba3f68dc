"""`tflogreg evaluate`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments.predicting import input_files
from tflogreg.experiments.results import layout


def add_command(commands: Any) -> None:
    text = "score a saved model on labelled data"
    parser = commands.add_parser("evaluate", help=text, description=f"S{text[1:]}.")
    common.add_model_argument(parser)
    common.add_data_arguments(parser, "default: nothing is saved")
    parser.set_defaults(prepare=_prepare)


def _prepare(arguments: argparse.Namespace) -> Callable[[], int]:
    input_files.check_model(arguments.model)
    common.check_data_arguments(arguments, arguments.model)

    def run() -> int:
        result = experiments.evaluate(arguments.model, arguments.data, **common.keywords(arguments))
        data = result.data
        print(f"\n{result.model_file} on {data.name}")
        print(*data.class_sentences(), *data.notes, "", result.summary(), "", sep="\n")
        if arguments.out is None:
            print("Nothing was saved. Add --out DIR to get a report.")
        else:
            print(f"The report is {Path(arguments.out) / layout.REPORT}")
        return 0

    return run
