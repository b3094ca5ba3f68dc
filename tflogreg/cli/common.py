"""The arguments, checks and printing that the commands share."""

import argparse
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tflogreg.datasets import Data, sizing, sources
from tflogreg.datasets.named import OTHER_KINDS
from tflogreg.experiments import options
from tflogreg.experiments.results import layout, writing


def add_keyword(parser: argparse.ArgumentParser, flag: str, **settings: Any) -> None:
    """Add a flag that `keywords` passes on to the command's function, under the same name."""
    name = parser.add_argument(flag, **settings).dest
    parser.set_defaults(keywords=[*(parser.get_default("keywords") or []), name])


def keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: vars(arguments)[name] for name in arguments.keywords}


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    text = "a folder from `compare` or `sweep`, or one of its .keras files"
    parser.add_argument("model", metavar="MODEL", help=text)


def add_data_arguments(parser: argparse.ArgumentParser, default_out: str) -> None:
    """The arguments of every command that reads labelled data and writes a result folder."""
    parser.add_argument(
        "data", metavar="DATA", help=f"a tensorflow-datasets name such as `cifar10`, {OTHER_KINDS}"
    )
    add_keyword(
        parser,
        "--labels",
        metavar="FILE",
        help="a CSV file with the name and the class of each image in the folder DATA",
    )
    add_keyword(
        parser,
        "--skip-unreadable",
        action="store_true",
        help="list damaged and missing images, and go on without them",
    )
    add_keyword(parser, "--out", metavar="DIR", help=f"the folder for results ({default_out})")
    add_keyword(parser, "--overwrite", action="store_true", help="replace earlier results in DIR")


def add_training_arguments(parser: argparse.ArgumentParser, default_out: str) -> None:
    add_data_arguments(parser, default_out)
    add_keyword(
        parser,
        "--features",
        default="pixels",
        metavar="KIND",
        help="`pixels` for the rows as they are, `patches`, a .keras file, or a KerasHub preset "
        "such as hf://facebook/dinov2-small (default: pixels)",
    )
    add_keyword(
        parser,
        "--image-size",
        type=_image_size,
        metavar="SIZE",
        help="scale and centre-crop images to this side or WIDTHxHEIGHT (default: the backbone's "
        f"size, else a size that the images share, else {sizing.DEFAULT_SIDE})",
    )
    # This is no keyword, because `sweep` takes it as part of its grid.
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the seed of all randomness (default: 0)"
    )


def check_data_arguments(arguments: argparse.Namespace, *other_inputs: str) -> None:
    sources.Request(arguments.data, arguments.labels).locate()
    if arguments.out is not None:
        writing.check_not_input(arguments.out, [arguments.labels, *other_inputs])
        writing.check_folder(Path(arguments.out).expanduser(), [], arguments.overwrite)


def checked_training_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `compare` and `sweep` pass on, after all the checks that are quick."""
    check_data_arguments(arguments, arguments.features)
    options.feature_kind(arguments.features)
    options.checked_seed(arguments.seed)
    sizing.checked_size(arguments.image_size)
    return keywords(arguments)


def add_list(
    parser: argparse.ArgumentParser, flag: str, convert: Callable[[str], Any], text: str
) -> None:
    """Add a flag that takes values separated by spaces or commas. `flattened` reads them."""

    def values(word: str) -> list[Any]:
        return [convert(part.strip()) for part in word.split(",") if part.strip()]

    values.__name__ = convert.__name__  # This makes argparse say "invalid int value".
    parser.add_argument(flag, type=values, nargs="+", action="extend", metavar="X", help=text)


def flattened(words: Iterable[Iterable[Any]]) -> list[Any]:
    return [value for word in words for value in word]


def print_data(data: Data) -> None:
    print("", data, *data.class_sentences(), *data.notes, sep="\n")


def print_next_steps(out: Path, *more_lines: str) -> None:
    print(
        "\nNext:",
        f"  read the report   {out / layout.REPORT}",
        f"  see every score   {out / layout.RESULTS}",
        f"  use the model     {out / layout.BEST_MODEL}",
        f"  label new data    tflogreg predict {shlex.quote(str(out))} INPUT --out labels.csv",
        *more_lines,
        sep="\n",
    )


def _image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[x×,](\d+))?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"expected a size such as 64 or 64x48, but got {text!r}")
    return int(match[2] or match[1]), int(match[1])
