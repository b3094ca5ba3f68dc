"""The `tflogreg` command, which only parses arguments and prints.

TensorFlow takes seconds to import, so a command checks all that it can before that happens.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from tflogreg.cli import compare, evaluate, export, interrupts, predict, sweep


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    It is 0 for success, 1 if `predict` left out some inputs, 2 for a mistake in the input, and 130
    for Ctrl-C or SIGTERM.
    """
    parser = argparse.ArgumentParser(
        prog="tflogreg",
        description="Train linear classifiers, and label new data with them.",
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (compare, sweep, evaluate, predict, export):
        command.add_command(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may have no code for a class's name.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = parser.parse_args(argv)
    try:
        with interrupts.exiting_at_once():
            run = arguments.prepare(arguments)
            _load_keras()
        with interrupts.raising():
            status = run()
            sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit.
        return 1
    except (ValueError, OSError, MemoryError, ImportError) as error:
        print(f"tflogreg: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(interrupts.MESSAGE, file=sys.stderr)
        return interrupts.STATUS


def _load_keras() -> None:
    """Imports Keras with its default settings, so that the user's own change no result."""
    # Without this, TensorFlow logs a CUDA error on every machine that has no GPU.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if "keras" not in sys.modules:  # Otherwise a program called `main`, and keeps its settings.
        # These take precedence over ~/.keras/keras.json.
        os.environ.update(
            KERAS_BACKEND="tensorflow", KERAS_X64_MODE="explicit_x64", KERAS_NNX_ENABLED="0"
        )
        import keras

        keras.config.set_floatx("float32")
        keras.config.set_image_data_format("channels_last")
    importlib.import_module("tflogreg.models")
