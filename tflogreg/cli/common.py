"""Arguments and printing that the commands share."""

import argparse
import os
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from tflogreg.datasets import Data
from tflogreg.datasets.named import OTHER_KINDS


def add_shared_arguments(parser: argparse.ArgumentParser, *, needs_out: bool) -> None:
    parser.add_argument(
        "data", metavar="DATA", help=f"a tensorflow-datasets name such as `cifar10`, {OTHER_KINDS}"
    )
    parser.add_argument("--out", metavar="DIR", required=needs_out, help="the folder for results")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in DIR")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="decides all that is random (default: 0)"
    )


def add_list(
    parser: argparse.ArgumentParser, flag: str, convert: Callable[[str], Any], text: str
) -> None:
    """A flag with one or more values, after spaces or commas. `flattened` reads them."""

    def values(word: str) -> list[Any]:
        return [convert(part.strip()) for part in word.split(",") if part.strip()]

    values.__name__ = convert.__name__  # argparse says "invalid int value"
    parser.add_argument(flag, type=values, nargs="+", action="extend", metavar="X", help=text)


def flattened(words: Iterable[Iterable[Any]]) -> list[Any]:
    return [value for word in words for value in word]


def print_data(data: Data) -> None:
    print("", data, *data.notes, sep="\n")


def start_xla_quietly() -> None:
    """XLA logs a few lines on its first use, which would land in the middle of a progress bar.

    No setting stops them once TensorFlow is imported, so that first use happens here, unheard.
    """
    one = tf.ones(())  # starts the devices: what they log may matter, and stays visible
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        tf.function(tf.exp, jit_compile=True, autograph=False)(one)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
