"""The estimators against their peers, validation included.

    python -m benchmarks.estimators CASE... [--data CIFAR_FOLDER] [--skip-peers]

The single fits are the problems of `benchmarks.solvers`, timed beside `tflogreg.solve`.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn import linear_model
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from benchmarks import solvers
from benchmarks.measure import medians, print_table, timed
from tflogreg.estimators import LinearSVM, LogisticRegression, LogisticRegressionCV


def single_fit(problem: solvers.Problem, with_peers: bool) -> list[str]:
    link = "probit" if problem.loss is solvers.probit_loss else "logit"
    estimator: Any = LogisticRegression(problem.l1, problem.l2, link)
    if problem.loss is solvers.squared_hinge_loss:
        estimator = LinearSVM(problem.l1, problem.l2)
    ours = solvers.fitted(estimator, problem.x, problem.y)
    first, weights = timed(ours)
    peers = problem.peers if with_peers else {}
    seconds = medians({"ours": ours, "solve": problem.ours, **peers}, repeats=3)
    row = [problem.name, *(f"{s:.2f}" for s in (first, seconds["ours"], seconds["solve"]))]
    row.append(f"{problem.objective(weights):.7f}")
    if not peers:
        return [*row, "", "", ""]
    peer = min(peers, key=seconds.__getitem__)
    return [*row, peer, f"{seconds[peer]:.2f}", f"{seconds[peer] / seconds['ours']:.1f}×"]


def small() -> None:
    x, y = solvers.correlated(500, 10)
    fits = {
        "tflogreg, l2=1e-3": LogisticRegression(l2=1e-3),
        "tflogreg, l2=0, ready for `summary`": LogisticRegression(l2=0),
        "scikit-learn": linear_model.LogisticRegression(),
    }
    seconds = medians({name: solvers.fitted(fit, x, y) for name, fit in fits.items()}, repeats=50)
    print_table(["500 × 10", "ms"], ([name, f"{1000 * s:.1f}"] for name, s in seconds.items()))


def cross_validation(
    name: str,
    x: np.ndarray,
    y: np.ndarray,
    strengths: np.ndarray,
    peers: list[tuple[str, float, int]],
) -> Iterator[list[str]]:
    """The excess is the peer's objective over ours, for every fold and penalty.

    Each of `peers` is a solver, its tolerance and its number of threads.
    """
    folds = list(StratifiedKFold(5).split(x, y))
    ours = LogisticRegressionCV(strengths, cv=folds)
    first, later = (timed(lambda: ours.fit(x, y))[0] for _ in range(2))
    for solver, tol, threads in peers:
        peer = linear_model.LogisticRegressionCV(
            alphas=2 * strengths * len(folds[0][0]),
            l1_ratios=(0,),
            cv=folds,
            scoring="accuracy",
            solver=solver,
            tol=tol,
            max_iter=5000,
        )
        with threadpool_limits(threads):
            seconds = timed(lambda peer=peer: peer.fit(x, y))[0]
        excess = []
        for fold, (train, _) in enumerate(folds):
            rows, labels = x[train].astype(np.float64), y[train]
            for step, (l2, theirs) in enumerate(
                zip(strengths, peer.coefs_paths_[fold, 0], strict=True)
            ):
                problem = solvers.Problem(name, rows, labels, list, solvers.softmax_loss, 0, l2, {})
                mine = ours.coef_paths_[fold, step].T, ours.intercept_paths_[fold, step]
                other = theirs[:, :-1].T, theirs[:, -1]
                excess.append(problem.objective(other) / problem.objective(mine) - 1)
        times = [f"{s:.2f}" for s in (first, later)]
        spread = f"{min(excess):+.0e} to {max(excess):+.0e}"
        yield [
            name,
            *times,
            f"{solver}, tol={tol:g}",
            f"{seconds:.2f}",
            spread,
            f"{seconds / first:.1f}×",
        ]


def cv_table(case: str, path: str) -> None:
    if case == "cv-cifar":
        x, y = (array[:10_000] for array in solvers.cifar(path))
        problem = "10,000 CIFAR-10 rows", x, y, np.geomspace(1, 1e-3, 10), [("newton-cg", 1e-4, 2)]
    else:
        x, y = (array[:1795] for array in load_digits(return_X_y=True))  # Folds of equal size.
        # At this size a second thread slows the peer down.
        peers = [
            ("lbfgs", 1e-4, 1),
            ("newton-cg", 1e-4, 1),
            ("newton-cg", 1e-7, 1),
            ("newton-cg", 1e-8, 1),
        ]
        problem = "digits", x / 16, y, np.geomspace(1, 1e-6, 10), peers
    header = ["Data", "First, s", "Later, s", "Peer's solver", "Peer, s", "Peer's excess", "Ratio"]
    print_table(header, cross_validation(*problem))


def main() -> None:
    problems = {
        "softmax": lambda: solvers.softmax(options.data, 1e-3),
        "svm": lambda: [next(solvers.svm(options.data))],
        "tall-l2": lambda: solvers.tall(0.0, 1e-4),
        "tall-l1": lambda: solvers.tall(1e-3, 0.0),
        "probit": solvers.probit,
        "sparse": solvers.sparse_rows,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*problems, "small", "cv-cifar", "cv-digits"])
    parser.add_argument("--data", default="cifar10", help="CIFAR-10, as `tflogreg sweep` takes it")
    parser.add_argument("--skip-peers", action="store_true", help="time single fits without them")
    options = parser.parse_args()
    tf.zeros(1)  # TensorFlow starts up once a process, whatever it is used for.
    header = [
        "Problem",
        "First, s",
        "Later, s",
        "`solve`, s",
        "Objective",
        "Peer",
        "Peer, s",
        "Ratio",
    ]
    for case in options.cases:
        if case == "small":
            small()
        elif case not in problems:
            cv_table(case, options.data)
        else:
            print_table(header, (single_fit(p, not options.skip_peers) for p in problems[case]()))


if __name__ == "__main__":
    main()
