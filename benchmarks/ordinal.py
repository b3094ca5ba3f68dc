"""An ordinal fit with its standard errors, against MASS::polr and statsmodels' `OrderedModel`.

    python -m benchmarks.ordinal [ROWS...] [--features 3] [--rscript PATH]

There are four classes. All start from the same table, and the peers keep their default tolerances.
statsmodels runs L-BFGS, which is faster here than BFGS or Newton's method.
"""

import argparse
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.measure import medians, print_table
from tflogreg.estimators import OrdinalRegression


def table(rows: int, width: int) -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(rows, width))).add_prefix("x")
    latent = x.to_numpy() @ np.linspace(1, -0.5, width) + random.logistic(size=rows)
    return x, np.searchsorted([-1.0, 0.3, 1.5], latent)


def run_polr(rscript: str, rows: pd.DataFrame, repeats: int) -> tuple[float, np.ndarray]:
    """Its median seconds, and its coefficients."""
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "rows.csv"), index=False)
        command = [rscript, str(Path(__file__).with_suffix(".R")), str(path), str(repeats)]
        seconds, *coef = map(float, subprocess.check_output(command).split())
    return seconds, np.array(coef)


def compare(rows: int, width: int, rscript: str) -> list[str]:
    (x, y), repeats = table(rows, width), 61 if rows <= 10_000 else 3
    model = OrdinalRegression(l2=0)
    calls = {
        "ours": lambda: model.fit(x, y),
        "statsmodels": lambda: OrderedModel(y, x, distr="logit").fit(method="lbfgs", disp=False),
    }
    seconds = medians(calls, repeats)
    seconds["polr"], coef = run_polr(rscript, x.assign(y=y), repeats)
    ratio = min(seconds["polr"], seconds["statsmodels"]) / seconds["ours"]
    tracemalloc.start()
    model.fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = [f"{1000 * value:,.1f}" for value in seconds.values()]
    difference = np.abs(coef - model.coef_[0]).max()
    return [
        f"{rows:,} × {width}",
        *times,
        f"{ratio:.1f}×",
        f"{peak / 1e6:.1f}",
        f"{difference:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1000, 200_000])
    parser.add_argument("--features", type=int, default=3)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    header = ["Table", "Ours, ms", "statsmodels, ms", "polr, ms", "Ratio", "Our memory, MB"]
    results = (compare(rows, options.features, options.rscript) for rows in options.rows)
    print_table([*header, "Difference from polr"], results)


if __name__ == "__main__":
    main()
