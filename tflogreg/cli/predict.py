"""`tflogreg predict`."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tflogreg import experiments
from tflogreg.cli import common
from tflogreg.experiments import options
from tflogreg.experiments.predicting import input_files
from tflogreg.experiments.results import writing


def add_command(commands: Any) -> None:
    text = "label new images or arrays with a saved model, as CSV"
    parser = commands.add_parser("predict", help=text, description=f"L{text[1:]}.")
    common.add_model_argument(parser)
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="image files, folders of images, .npy or .npz"
    )
    parser.add_argument("--out", metavar="FILE", help="the CSV file (default: standard output)")
    common.add_keyword(parser, "--overwrite", action="store_true", help="replace FILE if it exists")
    common.add_keyword(
        parser,
        "--top",
        type=int,
        default=1,
        metavar="K",
        help="write the K likeliest classes of each input, best first (default: 1)",
    )
    common.add_keyword(
        parser,
        "--min-probability",
        type=float,
        default=0.0,
        metavar="P",
        help="leave the class empty where its probability is below P (default: 0)",
    )
    parser.set_defaults(prepare=_prepare)


def _prepare(arguments: argparse.Namespace) -> Callable[[], int]:
    options.checked_ranking(arguments.top, arguments.min_probability)
    files, _ = input_files.list_inputs(arguments.model, arguments.inputs)
    if arguments.out is not None:
        writing.check_not_input(arguments.out, [arguments.model, *files])
        writing.check_file(Path(arguments.out).expanduser(), arguments.overwrite)

    def run() -> int:
        result = experiments.predict(
            arguments.model,
            arguments.inputs,
            sys.stdout if arguments.out is None else arguments.out,
            **common.keywords(arguments),
            # A bar would be drawn between the rows if they went to the terminal too.
            progress=arguments.out is not None or not sys.stdout.isatty(),
        )
        destination = "" if arguments.out is None else f" The labels are in {arguments.out}"
        lines = [f"Labelled {result.labelled:,} row(s) with {result.model_file}.{destination}"]
        lines += result.notes
        if result.unreadable:
            lines.append(f"Left out {len(result.unreadable):,} input(s) that can't be read:")
            lines += [f"  {name}: {cause}" for name, cause in result.unreadable.items()]
        print(*lines, sep="\n", file=sys.stderr)
        return 1 if result.unreadable else 0

    return run
