"""`tflogreg export`."""

import argparse
from collections.abc import Callable
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments.exporting.target import Target


def add_command(commands: Any) -> None:
    text = "write a saved model as an ONNX file, a TFLite file or a SavedModel"
    parser = commands.add_parser("export", help=text, description=f"W{text[1:]}.")
    common.add_model_argument(parser)
    parser.add_argument(
        "--out",
        required=True,
        metavar="PATH",
        help="a file that ends in .onnx or .tflite, or a folder for a SavedModel",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    parser.set_defaults(prepare=_prepare)


def _prepare(arguments: argparse.Namespace) -> Callable[[], int]:
    Target(arguments.model, arguments.out, arguments.overwrite)

    def run() -> int:
        result = experiments.export(arguments.model, arguments.out, overwrite=arguments.overwrite)
        print(
            f"Exported {result.model_file} to {result.path}",
            f"Its class names and the form of its input are in {result.description}",
            *result.notes,
            sep="\n",
        )
        return 0

    return run
