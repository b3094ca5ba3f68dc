"""Everyday jobs through the estimators, validation included, against the fastest peer.

    python -m benchmarks.everyday [WORD...] [--tuning]

A `WORD` chooses the jobs whose names contain it. Each peer's tolerance is tightened until its
objective is within 1e-6 of ours, relatively, and the fastest such peer is timed beside our
estimator. Where our default penalty standardises, the peer's time includes doing so in NumPy.
`LinearSVC` penalises the intercept, so it never gets that close, but it counts at its default
tolerance all the same. A job leaves out the peers that are far behind on its kind of data.

The solver was tuned on the sizes that `--tuning` runs.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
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
SLOW = 0.7  # A peer that takes this many seconds is timed only once.


class Job(NamedTuple):
    """Our call, the peers' calls, and the objectives of what any of them returns.

    A peer's call takes its tolerance as `tol`.
    """

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[..., Any]]
    objectives: Callable[[Any], Any]


def objective(x: Any, y: np.ndarray, loss: str, l1: float, l2: Any, coef: Any, bias: Any) -> float:
    """The mean loss plus the penalty, in float64. `l2` may differ between the features."""
    coef = np.atleast_2d(coef).astype(np.float64)
    scores = x @ coef.T + bias
    signs = 2.0 * (y[:, None] == (np.arange(len(coef)) if len(coef) > 1 else 1)) - 1
    if loss != "log":
        losses = np.maximum(1 - signs * scores, 0) ** (2 if loss == "squared_hinge" else 1)
    elif len(coef) == 1:
        losses = -special.log_expit(signs * scores)
    else:
        losses = -special.log_softmax(scores, 1)[signs > 0]
    return losses.sum() / len(y) + l1 * np.abs(coef).sum() + (l2 * np.square(coef)).sum()


def _fitter(make: Callable, tol_name: str = "tol", **fixed: Any) -> Callable:
    def call(x: Any, y: np.ndarray, **options: Any) -> Any:
        # A default run keeps the default limit on iterations too.
        tight = {tol_name: options["tol"], "max_iter": 5000} if options else {}
        return make(**fixed, **tight).fit(x, y)

    return call


def _default_job(x: Any, y: np.ndarray, loss: str, ours: Callable, peers: dict) -> Job:
    """A job under our default penalty, which is on the standardised columns of a dense matrix."""
    if sparse.issparse(x):
        return _given_job(x, y, loss, 0.0, L2, ours, peers)
    is_unscaled = ((x == 0) | (x == 1)).all(0) | (x == x[0]).all(0)
    scales = np.where(is_unscaled, 1.0, x.std(0, np.float64))

    def on_standardized(peer: Callable, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        z = x - (means := x.mean(0))
        z /= (spreads := np.where(is_unscaled, 1, np.sqrt(np.einsum("ij,ij->j", z, z) / len(z))))
        coef, bias = _weights(peer(z, y, **options))
        return coef / spreads, bias - coef / spreads @ means

    calls = {name: partial(on_standardized, peer) for name, peer in peers.items()}
    objectives = partial(objective, x, y, loss, 0.0, L2 * scales**2)
    return Job(lambda: _weights(ours().fit(x, y)), calls, lambda fit: objectives(*fit))


def _given_job(
    x: Any, y: np.ndarray, loss: str, l1: float, l2: float, ours: Callable, peers: dict
) -> Job:
    """A job under a penalty that the user gives, which is on the columns as they are."""
    calls = {name: partial(peer, x, y) for name, peer in peers.items()}
    fit = partial(_fitter(ours, l1=l1, l2=l2), x, y)
    return Job(fit, calls, lambda model: objective(x, y, loss, l1, l2, *_weights(model)))


def _weights(model: Any) -> tuple[np.ndarray, np.ndarray]:
    return model.coef_, model.intercept_


def logistic(x: Any, y: np.ndarray, l1: float = 0.0, is_default: bool = True) -> Job:
    l2, classes, is_narrow = L2 * (not l1), y.max() + 1, x.shape[1] < 200
    sklearn = partial(_fitter, linear_model.LogisticRegression, alpha=len(y) * (l1 + 2 * l2))
    if l1 and is_narrow:
        peers = {"newton-cd-gram": sklearn(solver="newton-cd-gram", l1_ratio=1)}
    elif l1:
        from skglm import SparseLogisticRegression

        peers = {"skglm": _fitter(SparseLogisticRegression, alpha=l1)}
        peers["newton-cd"] = sklearn(solver="newton-cd", l1_ratio=1)
    else:
        solvers = ["newton-cg"] + ["newton-cholesky", "lbfgs"] * is_narrow
        solvers += ["lbfgs"] * (len(y) < 1000 and not is_narrow)
        peers = {name: sklearn(solver=name) for name in solvers}
    if classes == 2 and is_narrow:
        from glum import GeneralizedLinearRegressor as Glum

        penalty = {"alpha": l1 + 2 * l2, "l1_ratio": float(l1 > 0)}
        peers["glum"] = _fitter(Glum, "gradient_tol", family="binomial", **penalty)
    if l1 or not is_default:
        return _given_job(x, y, "log", l1, l2, LogisticRegression, peers)
    return _default_job(x, y, "log", LogisticRegression, peers)


def support_vectors(x: Any, y: np.ndarray, loss: str = "squared_hinge") -> Job:
    strength = 1 / (2 * L2 * len(y))
    peers = {"LinearSVC": _fitter(svm.LinearSVC, C=strength, loss=loss)}
    if loss == "hinge" and y.max() == 1:
        peers["SVC"] = _fitter(svm.SVC, C=strength, kernel="linear")
    return _default_job(x, y, loss, partial(LinearSVM, loss=loss), peers)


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
    """Both get the same penalties and folds, and the peer is judged on every fit of every fold."""
    x, y = x[: len(y) // 5 * 5], y[: len(y) // 5 * 5]  # So one alpha is one penalty in all folds.
    strengths = np.geomspace(1, 1e-4, 10)
    folds = [train for train, _ in StratifiedKFold(5).split(x, y)]
    options: dict[str, Any] = {"l1_ratios": (0,), "scoring": "neg_log_loss"}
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
        solver: partial(_fitter(linear_model.LogisticRegressionCV, solver=solver, **options), x, y)
        for solver in ("newton-cholesky", "lbfgs", "newton-cg")
    }
    return Job(lambda: LogisticRegressionCV(strengths).fit(x, y), peers, objectives)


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
    yield (
        "breast cancer, given L2",
        lambda: logistic(*bundled("breast_cancer", True), is_default=False),
    )
    yield "digits", lambda: logistic(*bundled("digits"))
    yield "digits, given L2", lambda: logistic(*bundled("digits", True), is_default=False)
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
    make: Callable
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


class Trial(NamedTuple):
    """A peer's settings, its seconds, and the excess of its objective over ours."""

    name: str
    tol: float | None
    threads: int | None
    seconds: float
    gap: float


def _call(job: Job, name: str, tol: float | None) -> Callable[[], Any]:
    return partial(job.peers[name], tol=tol) if tol else job.peers[name]


def choose_peer(job: Job, best: np.ndarray, is_small: bool) -> Trial:
    """The fastest settings that come close enough."""

    def run(name: str, tol: float | None, threads: int | None) -> Trial:
        with threadpool_limits(threads):
            seconds, result = timed(_call(job, name, tol))
            if seconds < 0.03 or name == "skglm":  # The first call of skglm compiles it.
                seconds = min(timed(_call(job, name, tol))[0] for _ in range(2))
        return Trial(name, tol, threads, seconds, float(np.max(job.objectives(result) / best - 1)))

    # BLAS's threads can slow a small fit a hundredfold, so such a search starts without them.
    likely, other = (1, None) if is_small else (None, 1)
    close: list[Trial] = []
    far: list[Trial] = []
    for name in job.peers:
        for tol in TOLERANCES:
            trial = run(name, tol, likely)
            is_close = trial.gap <= GAP or name == "LinearSVC"
            (close if is_close else far).append(trial)
            if is_close or any(found.seconds < trial.seconds for found in close):
                break
    if not close:
        return min(far, key=lambda trial: trial.gap)
    fastest = min(close, key=lambda trial: trial.seconds)
    if fastest.seconds > SLOW:
        return fastest
    return min(fastest, run(fastest.name, fastest.tol, other), key=lambda trial: trial.seconds)


def compare(name: str, job: Job) -> tuple[list[str], float]:
    first, result = timed(job.ours)
    peer = choose_peer(job, np.asarray(job.objectives(result)), first < 0.1)
    # Each side runs alone, as the peer's idle BLAS threads would go on spinning during our turn.
    theirs = peer.seconds
    if theirs < SLOW:
        with threadpool_limits(peer.threads):
            theirs = medians({"peer": _call(job, peer.name, peer.tol)}, 3, 0.1)["peer"]
    seconds = medians({"ours": job.ours}, 3, 0.3)["ours"]
    settings = peer.name + f", tol={peer.tol or 0:g}" * bool(peer.tol)
    settings += ", 1 thread" * bool(peer.threads)
    times = [
        f"{1000 * s:,.{max(2 - int(np.log10(1000 * s)), 0)}f}" for s in (first, seconds, theirs)
    ]
    row = [name, *times[:2], settings, times[2], f"{peer.gap:+.0e}", f"{theirs / seconds:.2f}×"]
    return row, theirs / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios = []

    def rows() -> Iterator[list[str]]:
        for name, prepare in jobs(options.tuning):
            if any(word in name for word in options.words):
                row, ratio = compare(name, prepare())
                ratios.append(ratio)
                yield row

    header = ["Job", "First, ms", "Later, ms", "Fastest peer", "Peer, ms", "Peer's excess", "Ratio"]
    print_table(header, rows())
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}×, lowest {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
