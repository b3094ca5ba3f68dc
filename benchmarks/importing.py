"""The time of `import tflogreg`, against that of TensorFlow and Keras.

python -m benchmarks.importing
"""

import subprocess
import sys
from functools import partial

from benchmarks.measure import medians, print_table

if __name__ == "__main__":
    run = partial(subprocess.run, capture_output=True, check=True)
    statements = ["import tflogreg", "import tensorflow, keras"]
    calls = {code: partial(run, [sys.executable, "-c", code]) for code in statements}
    ours, theirs = medians(calls, repeats=7).values()
    row = [f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"]
    print_table([*(f"`{code}`" for code in statements), "Ratio"], [row])
