"""Lasso cross-validation against R's `cv.glmnet`, on the same strengths and the same five folds.

    python -m benchmarks.glmnet [TABLE...] [--rscript PATH]

The strengths are those that glmnet chooses for the table, and neither side standardises. Both
start from the frame, if the table is one, and glmnet then gets a sparse matrix.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from benchmarks import everyday_data as data
from benchmarks.measure import geometric_mean, print_table, timed
from tflogreg.estimators import LogisticRegressionCV

TABLES = {
    "wide": lambda: data.wide(250, 12_000),
    "tall": lambda: data.table(40_000, 120),
    "square": lambda: data.table(3000, 800),
    "frame": lambda: data.frame(200_000),
}


def run_glmnet(rscript: str, x: Any, y: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Its seconds and chosen strength, its path of strengths, and its coefficients."""
    with tempfile.TemporaryDirectory() as name:
        folder, is_frame = Path(name), isinstance(x, pd.DataFrame)
        rows = (x if is_frame else pd.DataFrame()).assign(y=y, fold=folds)
        rows.to_csv(folder / "rows.csv", index=False)
        if not is_frame:
            x.T.copy().tofile(folder / "x.bin")
        subprocess.run([rscript, Path(__file__).with_suffix(".R"), folder], check=True)
        path = np.fromfile(folder / "path.bin")
        return path[:2], path[2:], np.fromfile(folder / "coef.bin")


def compare(name: str, rscript: str) -> tuple[list[str], float]:
    x, y = TABLES[name]()
    folds = np.arange(len(y)) % 5
    (theirs, chosen), strengths, coef = run_glmnet(rscript, x, y, folds)
    formula = "~ " + " + ".join(x.columns) if isinstance(x, pd.DataFrame) else None
    model = LogisticRegressionCV(strengths, l1_ratio=1, cv=PredefinedSplit(folds), formula=formula)
    ours, _ = timed(lambda: model.fit(x, y))
    is_used = model.coef_[0] != 0
    row = [f"{name}, {len(y):,} × {len(coef):,}", str(len(strengths)), f"{ours:.2f}"]
    row += [f"{theirs:.2f}", f"{model.l1_ / chosen:.3f}", str(is_used.sum())]
    return [*row, str((is_used != (coef != 0)).sum()), f"{theirs / ours:.1f}×"], theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    results = [compare(name, options.rscript) for name in options.tables or TABLES]
    header = ["Table", "Strengths", "Ours, s", "glmnet, s", "Our choice over its choice"]
    print_table([*header, "Features", "Features that differ", "Ratio"], (row for row, _ in results))
    print(f"\nGeometric mean {geometric_mean(ratio for _, ratio in results):.2f}×")


if __name__ == "__main__":
    main()
