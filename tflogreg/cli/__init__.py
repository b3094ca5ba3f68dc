"""The `tflogreg` command: argument parsing and printing only."""

import argparse
import sys
from collections.abc import Sequence

from tflogreg.cli import common, compare, sweep


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a mistake in the input, 130 for Ctrl-C."""
    parser = argparse.ArgumentParser(
        prog="tflogreg", description="Train and compare linear classifiers."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    sweep.add_command(commands)
    compare.add_command(commands)
    arguments = parser.parse_args(argv)
    try:
        common.start_xla_quietly()
        arguments.run(arguments)
    except (ValueError, OSError, MemoryError) as error:
        print(f"tflogreg: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\ntflogreg: interrupted.", file=sys.stderr)
        return 130
    return 0
