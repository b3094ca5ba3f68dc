"""The time that each way of starting takes, against importing the library that it builds on.

python -m benchmarks.importing
"""

import subprocess
import sys
from functools import partial

from benchmarks.measure import medians, print_table

PEERS = {
    "import tflogreg": "import numpy",
    "import tflogreg.estimators": "import sklearn.linear_model",
    "import tflogreg.losses": "import tensorflow, keras",
}

if __name__ == "__main__":
    run = partial(subprocess.run, capture_output=True, check=True)
    rows = []
    for pair in PEERS.items():
        calls = {code: partial(run, [sys.executable, "-c", code]) for code in pair}
        ours, theirs = medians(calls, repeats=3).values()
        rows.append([f"`{pair[0]}`", f"{ours:.2f} s", f"`{pair[1]}`", f"{theirs:.2f} s"])
    print_table(["Statement", "Time", "Peer", "Its time"], rows)
