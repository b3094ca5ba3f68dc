"""The arguments, checks and printing that `sweep` and `compare` share."""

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


def add_training_arguments(parser: argparse.ArgumentParser, default_out: str) -> None:
    parser.add_argument(
        "data", metavar="DATA", help=f"a tensorflow-datasets name such as `cifar10`, {OTHER_KINDS}"
    )
    parser.add_argument(
        "--features",
        default="pixels",
        metavar="KIND",
        help="`pixels` for the rows as they are, `patches`, a .keras file, or a KerasHub preset "
        "such as hf://facebook/dinov2-small (default: pixels)",
    )
    parser.add_argument(
        "--image-size",
        type=_image_size,
        metavar="SIZE",
        help="scale and centre-crop images to this side or WIDTHxHEIGHT (default: the backbone's "
        f"size, else a size that the images share, else {sizing.DEFAULT_SIDE})",
    )
    parser.add_argument("--out", metavar="DIR", help=f"the folder for results ({default_out})")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in DIR")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the seed of all randomness (default: 0)"
    )


def checked_training_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords that both commands pass on, after all the checks that are quick."""
    sources.locate(arguments.data)
    options.feature_kind(arguments.features)
    options.checked_seed(arguments.seed)
    sizing.checked_size(arguments.image_size)
    if arguments.out is not None:
        writing.check_folder(Path(arguments.out).expanduser(), [], arguments.overwrite)
    return {name: vars(arguments)[name] for name in ("features", "image_size", "out", "overwrite")}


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
