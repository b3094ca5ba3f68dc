"""Everyday jobs through the estimators, validation included, against the fastest peer.

    python -m benchmarks.everyday [WORD...] [--tuning] [--peers FILE]

A `WORD` chooses the jobs whose names contain it. Each peer's tolerance is tightened until its
objective is within 1e-6 of ours, relatively, and the fastest such peer is timed
beside our estimator at its defaults. `LinearSVC` penalises the intercept, so it never gets that
close, but it counts at its default tolerance all the same.

The solver was tuned on the sizes that `--tuning` runs. `--peers` keeps the chosen peers in a file,
so that a later run can skip the search.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn import datasets, linear_model, svm
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks import everyday_data as data
from benchmarks.measure import geometric_mean, medians, print_table, timed
from tflogreg.estimators import LinearSVM, LogisticRegression, LogisticRegressionCV

GAP = 1e-6
L2 = 1e-4  # This is the estimators' default.
TOLERANCES = (None, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)


class Job(NamedTuple):
    """Our call, the peers' calls, and the objectives of what any of them returns.

    A peer's call takes its tolerance as `tol`. The first peer is the one that users get by default.
    """

    ours: Callable[[], Any]
    peers: dict[str, Callable[..., Any]]
    objectives: Callable[[Any], Any]


def objective(
    x: Any, y: np.ndarray, loss: str, l1: float, l2: float, coef: Any, bias: Any
) -> float:
    """The mean loss plus the penalty, in float64."""
    coef = np.atleast_2d(coef).astype(np.float64)
    scores = x @ coef.T + bias
    signs = 2.0 * (y[:, None] == (np.arange(len(coef)) if len(coef) > 1 else 1)) - 1
    if loss != "log":
        losses = np.maximum(1 - signs * scores, 0) ** (2 if loss == "squared_hinge" else 1)
    elif len(coef) == 1:
        losses = -special.log_expit(signs * scores)
    else:
        losses = -special.log_softmax(scores, 1)[signs > 0]
    return losses.sum() / len(y) + l1 * np.abs(coef).sum() + l2 * np.square(coef).sum()


def _fit(x: Any, y: np.ndarray, make: Callable, tol_name: str = "tol", **fixed: Any) -> Callable:
    def call(**options: Any) -> Any:
        # A default run keeps the default limit on iterations too.
        tight = {tol_name: options["tol"], "max_iter": 5000} if options else {}
        return make(**fixed, **tight).fit(x, y)

    return call


def logistic(x: Any, y: np.ndarray, l1: float = 0.0) -> Job:
    from glum import GeneralizedLinearRegressor
    from skglm import SparseLogisticRegression

    l2, classes = L2 * (not l1), y.max() + 1
    sklearn = partial(_fit, x, y, linear_model.LogisticRegression, alpha=len(y) * (l1 + 2 * l2))
    glum = partial(_fit, x, y, GeneralizedLinearRegressor, "gradient_tol", family="binomial")
    if l1:
        solver = "newton-cd-gram" if len(y) >= x.shape[1] else "newton-cd"  # Its default for L1.
        peers = {
            solver: sklearn(solver=solver, l1_ratio=1),
            "skglm": _fit(x, y, SparseLogisticRegression, alpha=l1),
        }
    else:
        is_small = classes * x.shape[1] < 1000
        solvers = ["lbfgs", "newton-cg"] + ["newton-cholesky"] * int(is_small)
        peers = {name: sklearn(solver=name) for name in solvers + ["sag"] * sparse.issparse(x)}
    if classes == 2 and x.shape[1] < 1000:  # On wider data, glum's Hessian takes seconds.
        peers["glum"] = glum(alpha=l1 + 2 * l2, l1_ratio=float(l1 > 0))
    ours = _fit(x, y, LogisticRegression, l1=l1, l2=l2)
    return Job(ours, peers, lambda m: objective(x, y, "log", l1, l2, m.coef_, m.intercept_))


def support_vectors(x: Any, y: np.ndarray, loss: str = "squared_hinge") -> Job:
    strength = 1 / (2 * L2 * len(y))
    peers = {"LinearSVC": _fit(x, y, svm.LinearSVC, C=strength, loss=loss)}
    if loss == "hinge" and y.max() == 1:
        peers["SVC"] = _fit(x, y, svm.SVC, C=strength, kernel="linear")
    ours = _fit(x, y, LinearSVM, loss=loss)
    return Job(ours, peers, lambda m: objective(x, y, loss, 0, L2, m.coef_, m.intercept_))


def summary(x: np.ndarray, y: np.ndarray) -> Job:
    import statsmodels.api as sm

    def ours() -> tuple[np.ndarray, np.ndarray]:
        model = LogisticRegression(l2=0).fit(x, y)
        str(model.summary())
        return model.coef_, model.intercept_

    def peer(**options: Any) -> tuple[np.ndarray, np.ndarray]:
        result = sm.Logit(y, sm.add_constant(x)).fit(disp=False, **options)
        str(result.summary())
        return result.params[1:], result.params[0]

    return Job(ours, {"statsmodels": peer}, lambda fit: objective(x, y, "log", 0, 0, *fit))


def cross_validation(x: np.ndarray, y: np.ndarray) -> Job:
    """The peer gets our default penalties and folds, and is judged on every fit of every fold."""
    x, y = x[: len(y) // 5 * 5], y[: len(y) // 5 * 5]  # So one alpha is one penalty in all folds.
    strengths = LogisticRegressionCV().fit(x, y).penalties_
    folds = [train for train, _ in StratifiedKFold(5).split(x, y)]
    options = {"l1_ratios": (0,), "scoring": "neg_log_loss"}
    options["alphas"] = 2 * strengths * len(folds[0])

    def objectives(model: Any) -> list[float]:
        if isinstance(model, LogisticRegressionCV):
            coefs, biases = model.coef_paths_, model.intercept_paths_
        else:
            coefs, biases = model.coefs_paths_[:, 0, ..., :-1], model.coefs_paths_[:, 0, ..., -1]
        return [
            objective(x[rows], y[rows], "log", 0, l2, coefs[fold, step], biases[fold, step])
            for fold, rows in enumerate(folds)
            for step, l2 in enumerate(strengths)
        ]

    peers = {
        solver: _fit(x, y, linear_model.LogisticRegressionCV, solver=solver, **options)
        for solver in ("lbfgs", "newton-cg", "newton-cholesky")
    }
    return Job(_fit(x, y, LogisticRegressionCV), peers, objectives)


def prediction(rows: int, columns: int, classes: int, method: str) -> Job:
    x, y = data.table(max(rows, 2000), columns, classes)
    models = LogisticRegression(), linear_model.LogisticRegression()
    ours, peer = (partial(getattr(m.fit(x[:2000], y[:2000]), method), x[:rows]) for m in models)
    return Job(ours, {"scikit-learn": peer}, lambda _: 1.0)


def jobs(tuning: bool) -> Iterator[tuple[str, Callable[[], Job]]]:
    """Each job's name, and a function that prepares it."""

    def sized(name: str, job: Callable, make: Callable, *sizes: tuple, **options: Any) -> tuple:
        size = sizes[0 if tuning else 1]
        return name.format(*size), lambda: job(*make(*size), **options)

    def bundled(name: str, standardized: bool = False) -> data.Data:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return scale(x) if standardized else x, y

    yield "iris", lambda: logistic(*bundled("iris"))
    yield "breast cancer", lambda: logistic(*bundled("breast_cancer"))
    yield "breast cancer, standardised", lambda: logistic(*bundled("breast_cancer", True))
    yield "digits", lambda: logistic(*bundled("digits"))
    yield "digits, standardised", lambda: logistic(*bundled("digits", True))
    table = "table {:,} × {}"
    yield sized(table, logistic, data.table, (5000, 10), (6000, 14))
    yield sized(table, logistic, data.table, (50_000, 10), (42_000, 12))
    yield sized(table, logistic, data.table, (50_000, 100), (45_000, 90))
    yield sized(table + ", raw", logistic, data.table, (20_000, 50, 2, True), (15_000, 60, 2, True))
    yield sized(table + ", {} classes", logistic, data.table, (20_000, 30, 5), (25_000, 40, 4))
    yield sized(table + ", L1", logistic, data.table, (20_000, 50), (30_000, 70), l1=1e-3)
    yield sized("summary {:,} × {}", summary, data.table, (10_000, 20), (8000, 25))
    yield "CV breast cancer", lambda: cross_validation(*bundled("breast_cancer", True))
    yield sized("CV " + table, cross_validation, data.table, (5000, 20), (7000, 30))
    yield sized(
        "CV " + table + ", {} classes", cross_validation, data.table, (2000, 30, 6), (2500, 25, 5)
    )
    name, make = "embeddings {:,} × {}, {} classes", data.embeddings
    yield sized(name, logistic, make, (10_000, 768, 10, False), (12_000, 640, 10, False))
    yield sized(
        name + ", unit length", logistic, make, (10_000, 384, 10, True), (8000, 512, 10, True)
    )
    yield sized(name, logistic, make, (10_000, 384, 100, False), (12_000, 448, 100, False))
    yield sized(
        name + ", unit length", logistic, make, (10_000, 768, 100, True), (9000, 704, 100, True)
    )
    name, make = "wide {} × {:,}, ", data.wide
    yield sized(name + "strong L1", logistic, make, (200, 10_000), (160, 14_000), l1=0.05)
    yield sized(name + "weak L1", logistic, make, (200, 10_000), (260, 8000), l1=0.005)
    yield sized(name + "L2", logistic, make, (300, 20_000), (240, 16_000))
    yield sized(name + "L2, {} classes", logistic, make, (100, 5000, 4), (130, 7000, 5))
    yield sized(name + "squared hinge", support_vectors, make, (200, 10_000), (280, 12_000))
    yield sized(
        name + "squared hinge, {} classes", support_vectors, make, (100, 5000, 4), (120, 6000, 3)
    )
    yield sized(name + "hinge", support_vectors, make, (200, 10_000), (150, 18_000), loss="hinge")
    name = "text {:,} × {:,}, 20 classes, "
    yield sized(name + "logistic", logistic, data.text, (10_000, 50_000), (8000, 40_000))
    yield sized(name + "SVM", support_vectors, data.text, (10_000, 50_000), (8000, 40_000))
    for rows, method in [(1, "predict"), (100_000, "predict"), (100_000, "predict_proba")]:
        yield f"{method}, {rows:,} rows", partial(prediction, rows, 30 if tuning else 50, 4, method)


def choose_peer(job: Job, best: np.ndarray, is_small: bool) -> dict[str, Any]:
    """The fastest settings that come close enough, and what the first peer's defaults reach."""

    def run(name: str, tol: float | None, threads: int | None) -> dict[str, Any]:
        call = partial(job.peers[name], tol=tol) if tol else job.peers[name]
        with threadpool_limits(threads):
            seconds, result = timed(call)
            if seconds < 0.05 or name == "skglm":  # The first call of skglm compiles it.
                seconds = min(timed(call)[0] for _ in range(2))
        gap = float(np.max(job.objectives(result) / best - 1))
        return {"name": name, "tol": tol, "threads": threads, "s": seconds, "gap": gap}

    # BLAS's threads can slow a small fit a hundredfold, so such a search starts without them.
    likely, other = (1, None) if is_small else (None, 1)
    close, far = [], []
    for name in reversed(job.peers):
        for tol in TOLERANCES:
            trial = run(name, tol, likely)
            counts = trial["gap"] <= GAP or name == "LinearSVC"
            is_hopeless = any(2 * found["s"] < trial["s"] for found in close)
            if counts:
                close += [trial] if is_hopeless else [trial, run(name, tol, other)]
            if counts or any(1.5 * found["s"] < trial["s"] for found in close):
                break
            far.append(trial)
    fastest = min(close, key=lambda t: t["s"]) if close else min(far, key=lambda t: t["gap"])
    return {"fastest": fastest, "default": run(next(iter(job.peers)), None, None)}


def compare(name: str, job: Job, chosen: dict[str, Any]) -> tuple[list[str], float]:
    first, result = timed(job.ours)
    ours = np.asarray(job.objectives(result))
    if name not in chosen:
        chosen[name] = choose_peer(job, ours, first < 0.2)
    fastest, default = chosen[name]["fastest"], chosen[name]["default"]
    tol = fastest["tol"]
    peer = partial(job.peers[fastest["name"]], **({"tol": tol} if tol else {}))
    # Each side runs alone, as the peer's idle BLAS threads would go on spinning during our turn.
    repeats = 3 if fastest["s"] < 1 else 1
    with threadpool_limits(fastest["threads"]):
        theirs = medians({"peer": peer}, repeats, 0.2)["peer"]
    seconds = medians({"ours": job.ours}, 3, 0.4)["ours"]
    settings = fastest["name"] + f", tol={tol or 0:g}" * bool(tol)
    settings += ", 1 thread" * bool(fastest["threads"])
    times = [
        f"{1000 * s:,.{max(2 - int(np.log10(1000 * s)), 0)}f}" for s in (first, seconds, theirs)
    ]
    row = [name, *times[:2], settings, times[2], f"{fastest['gap']:+.0e}"]
    row += [f"{1000 * default['s']:,.1f}", f"{default['gap']:+.0e}", f"{theirs / seconds:.2f}×"]
    return row, theirs / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--peers", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = (
        json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    )
    ratios = []

    def rows() -> Iterator[list[str]]:
        for name, prepare in jobs(options.tuning):
            if any(word in name for word in options.words):
                row, ratio = compare(name, prepare(), chosen)
                ratios.append(ratio)
                if options.peers:
                    options.peers.write_text(json.dumps(chosen))
                print(*row, sep=" | ", file=sys.stderr)
                yield row

    header = ["Job", "First, ms", "Later, ms", "Fastest peer", "Peer, ms", "Peer's excess"]
    print_table([*header, "Default, ms", "Default's excess", "Ratio"], rows())
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}×, lowest {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
