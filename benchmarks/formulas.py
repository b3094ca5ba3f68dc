"""From a data frame to a printed table of coefficients, against statsmodels.

Run it as `python -m benchmarks.formulas`, with `small`, `row`, `tall` or `large` for one part.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.measure import added_memory, in_new_process, medians, print_table, timed
from tflogreg.estimators import LogisticRegression

PLAIN = "y ~ age + income + sex + C(site)"
SMALL = {
    "numbers and categories": PLAIN,
    "interaction, logarithm and spline": "y ~ bs(age, df=4) + np.log(income) * sex + C(site)",
}


def patients(rows: int, sites: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    age, income = random.uniform(20, 80, rows), random.lognormal(10, 0.5, rows)
    sex, site = random.choice(["female", "male"], rows), random.integers(0, sites, rows)
    score = 0.03 * (age - 50) - 0.5 * np.log(income / 2e4) + 0.4 * (sex == "male")
    y = score + random.normal(0, 0.5, sites)[site] + random.logistic(size=rows) > 0
    names = np.array([f"site {i}" for i in range(sites)])
    return pd.DataFrame({"y": 1 * y, "age": age, "income": income, "sex": sex, "site": names[site]})


def ours(formula: str, frame: pd.DataFrame) -> np.ndarray:
    summary = LogisticRegression(l2=0, formula=formula).fit(frame).summary()
    str(summary)
    return np.sort(summary.table["std_err"])


def logit(formula: str, frame: pd.DataFrame) -> np.ndarray:
    fit = smf.logit(formula, frame).fit(disp=False)
    str(fit.summary())
    return np.sort(fit.bse)


def glm(formula: str, frame: pd.DataFrame) -> np.ndarray:
    fit = smf.glm(formula, frame, family=sm.families.Binomial()).fit()
    str(fit.summary())
    return np.sort(fit.bse)


def small() -> None:
    frame, rows = patients(1000, 5), []
    for name, formula in SMALL.items():
        np.testing.assert_allclose(ours(formula, frame), logit(formula, frame), rtol=1e-6)
        calls = {f.__name__: lambda f=f, x=formula: f(x, frame) for f in (ours, logit, glm)}
        times = medians(calls, seconds=2)
        ratio = min(times["logit"], times["glm"]) / times["ours"]
        rows.append([name, *(f"{1e3 * t:.1f} ms" for t in times.values()), f"{ratio:.1f}×"])
    print_table(["1,000 rows", "tflogreg", "`smf.logit`", "`smf.glm`", "Speed-up"], rows)


def row() -> None:
    frame, rows = patients(1000, 5), []
    for name, formula in SMALL.items():
        mine, one = LogisticRegression(l2=0, formula=formula).fit(frame), frame[:1]
        peer = smf.logit(formula, frame).fit(disp=False)
        np.testing.assert_allclose(mine.predict_proba(one)[:, 1], peer.predict(one), rtol=1e-6)
        calls = {"ours": partial(mine.predict_proba, one), "logit": partial(peer.predict, one)}
        times = medians(calls, seconds=1)
        ratio = times["logit"] / times["ours"]
        rows.append([name, *(f"{1e3 * t:.2f} ms" for t in times.values()), f"{ratio:.1f}×"])
    print_table(["Predicting one row", "tflogreg", "`smf.logit`", "Speed-up"], rows)


def tall() -> None:
    frame = patients(200_000, 20).astype({"sex": "category", "site": "category"})
    np.testing.assert_allclose(ours(PLAIN, frame), logit(PLAIN, frame), rtol=1e-6)
    times = medians({f.__name__: partial(f, PLAIN, frame) for f in (ours, logit)}, seconds=2)
    cells = [*(f"{t:.2f} s" for t in times.values()), f"{times['logit'] / times['ours']:.1f}×"]
    print_table(["200,000 rows", "tflogreg", "`smf.logit`", "Speed-up"], [["categories", *cells]])


def measured(analysis, rows: int, repeats: int) -> tuple[float, int, np.ndarray]:
    """The median seconds, the added bytes and the standard errors, in a process of their own."""
    analysis(PLAIN, patients(1000, 5))  # So that imports aren't counted.
    frame, runs = patients(rows, 200), []
    memory = added_memory(lambda: runs.append(timed(lambda: analysis(PLAIN, frame))))
    runs += [timed(lambda: analysis(PLAIN, frame)) for _ in range(repeats - 1)]
    return float(np.median([seconds for seconds, _ in runs])), memory, runs[0][1]


def large() -> None:
    mine, peer = (
        in_new_process(measured, ours, 500_000, 3),
        in_new_process(measured, logit, 500_000, 1),
    )
    np.testing.assert_allclose(mine[2], peer[2], rtol=1e-6)
    print_table(
        ["500,000 rows, 200 levels", "tflogreg", "`smf.logit`", "Ratio"],
        [
            ["time", f"{mine[0]:.2f} s", f"{peer[0]:.1f} s", f"{peer[0] / mine[0]:.0f}×"],
            [
                "added memory",
                *(f"{run[1] / 1e6:,.0f} MB" for run in (mine, peer)),
                f"{peer[1] / mine[1]:.0f}×",
            ],
        ],
    )


if __name__ == "__main__":
    for part in (small, row, tall, large):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
