"""Progress bars, which would only clutter a log file."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(wanted: bool, **options: Any) -> tqdm:
    """A bar with tqdm's `options`, which is drawn only on a terminal or in a notebook."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    return tqdm(disable=not (wanted and (on_terminal or in_notebook)), **options)
