"""Term tests and profile intervals against R and statsmodels, and the time of Firth's fit.

    python -m benchmarks.inference [ROWS...] [--rscript PATH]

Each side starts from a finished fit. statsmodels has no such methods, so it gets a loop of refits
on the columns of a ready matrix, each started from the full fit. It has no profile intervals.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.measure import added_memory, medians, print_table, timed
from tflogreg.estimators import LogisticRegression

FORMULA = "y ~ a + b + c + d + g + h + a:h"
# The terms that each refit leaves out, for the type II tests.
LEFT_OUT = [["b"], ["c"], ["d"], ["g"], ["a:h"], ["a", "a:h"], ["h", "a:h"]]


def table(num_rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(num_rows, 4)), columns=list("abcd"))
    rows["g"], rows["h"] = (
        pd.Categorical(random.choice(list(s), num_rows)) for s in ("pqrs", "uv")
    )
    score = 0.8 * rows.a - 0.4 * rows.b + 0.5 * (rows.g == "q") + 0.3 * rows.a * (rows.h == "v")
    return rows.assign(y=1 * (score + random.logistic(size=num_rows) > 0))


def compare(num_rows: int, rscript: str) -> list[list[str]]:
    rows, rounds = table(num_rows), 15 if num_rows < 10_000 else 1
    fit = LogisticRegression(l2=0, formula=FORMULA).fit(rows)
    x, y, coef = sm.add_constant(fit.encode(rows)), rows.y.to_numpy(), fit.summary().table["coef"]
    terms = coef.index.str.replace(r"\[.*?\]", "", regex=True)
    masks = [~terms.isin(names) for names in LEFT_OUT]

    def statsmodels() -> list[float]:
        models = [
            (sm.Logit(y, x[:, mask], check_rank=False), coef.to_numpy()[mask]) for mask in masks
        ]
        return [model.fit(start, disp=False).llf for model, start in models]

    ours = {
        "anova": lambda: fit.anova(rows),
        "profile_intervals": lambda: fit.profile_intervals(rows),
    }
    memory = {name: added_memory(call) for name, call in ours.items()}
    times = medians(ours | {"statsmodels": statsmodels}, max(rounds, 3))
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder) / "rows.csv", index=False)
        command = [rscript, str(Path(__file__).with_suffix(".R")), str(path), FORMULA, str(rounds)]
        in_r = map(float, subprocess.check_output(command).split())
    found = []
    for name, r, other in zip(ours, in_r, (times["statsmodels"], np.nan), strict=True):
        cells = [f"{1000 * t:,.1f}".replace("nan", "") for t in (times[name], r, other)]
        ratio = np.fmin(r, other) / times[name]
        found.append([name, f"{num_rows:,}", *cells, f"{ratio:.1f}×", f"{memory[name] / 1e6:.0f}"])
    return found


def firth_seconds(seed: int) -> float:
    random = np.random.default_rng(seed)
    x = random.normal(size=(40, 10))
    y = x @ random.normal(size=10) > 0
    return timed(lambda: LogisticRegression(l2=0, firth=True).fit(x, y).summary())[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1000, 200_000])
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    header = ["Method", "Rows", "Ours, ms", "R, ms", "statsmodels, ms", "Ratio", "Added MB"]
    print_table(header, (row for n in options.rows for row in compare(n, options.rscript)))
    seconds = ", ".join(f"{firth_seconds(seed):.2f}" for seed in range(3))
    print(f"\nFirth's fit of 40 separated rows and 10 features: {seconds} s")


if __name__ == "__main__":
    main()
