"""`tflogreg.solve` against the fastest peer on each problem.

    python -m benchmarks.solvers CASE... [--data CIFAR_FOLDER]

Our times include building the model. "First" also includes tracing, if the case is the first of
its kind in the process, and it is the time that the ratio uses. Both objectives are computed here,
in float64, from the weights that each side returns.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import tflogreg
from benchmarks.measure import added_memory, medians, print_table, timed
from tflogreg.models import linear_svm, logistic_regression

type Weights = tuple[np.ndarray, np.ndarray]


class Problem(NamedTuple):
    """Data, a way to build our model, the objective in NumPy, and the peers' fits."""

    name: str
    x: Any
    y: np.ndarray
    build: Callable[[], Any]
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]
    l1: float
    l2: float
    peers: dict[str, Callable[[], Weights]]
    peer_repeats: int = 1

    def ours(self) -> Weights:
        model = self.build()
        assert tflogreg.solve(model, self.x, self.y).converged
        return tuple(model.layers[-1].get_weights())

    def objective(self, weights: Weights) -> float:
        kernel, bias = (np.asarray(w, np.float64) for w in weights)
        starts = range(0, len(self.y), 5000)
        scores = np.concatenate([self.x[i : i + 5000] @ kernel for i in starts]) + bias
        penalty = self.l1 * np.abs(kernel).sum() + self.l2 * np.square(kernel).sum()
        return self.loss(self.y, scores).mean() + penalty


def softmax_loss(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return special.logsumexp(scores, 1) - scores[np.arange(len(y)), y]


def squared_hinge_loss(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    signs = 2 * np.eye(scores.shape[1])[y] - 1
    return np.square(np.maximum(1 - signs * scores, 0)).sum(1)


def logit_loss(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return -special.log_expit((2 * y - 1) * scores[:, 0])


def probit_loss(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return -special.log_ndtr((2 * y - 1) * scores[:, 0])


def fitted(estimator: Any, x: Any, y: np.ndarray) -> Callable[[], Weights]:
    def call() -> Weights:
        estimator.fit(x, y)
        return np.atleast_2d(estimator.coef_).T, np.atleast_1d(estimator.intercept_)

    return call


@cache
def cifar(path: str) -> tuple[np.ndarray, np.ndarray]:
    """The shuffled training pixels, divided by 255, and their labels."""
    data = tflogreg.datasets.load(path)
    order = np.random.default_rng(0).permutation(len(data.y_train))
    return data.x_train[order].reshape(len(order), -1) / np.float32(255), data.y_train[order]


@cache
def correlated(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Features whose correlation falls off as 0.9^distance. A third of them matter."""
    random = np.random.default_rng(0)
    distance = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    x = random.standard_normal((rows, columns)) @ np.linalg.cholesky(0.9**distance).T
    truth = random.standard_normal(columns) * (np.arange(columns) % 3 == 0)
    scores = x @ truth
    return x, (2 * scores / scores.std() + random.logistic(size=rows) > 0).astype(int)


def softmax(path: str, l2: float) -> Iterator[Problem]:
    x, y = cifar(path)
    peer = LogisticRegression(alpha=2 * l2 * len(y), solver="newton-cg")
    yield Problem(
        f"CIFAR-10 softmax, l2={l2:g}",
        *(x, y, lambda: logistic_regression(x.shape[1], 10, l2=l2), softmax_loss, 0.0, l2),
        {"scikit-learn newton-cg": fitted(peer, x, y)},
    )


def svm(path: str, l2: float = 1e-3) -> Iterator[Problem]:
    for rows in (5000, 50000):
        x, y = (array[:rows] for array in cifar(path))
        peer = LinearSVC(C=1 / (2 * l2 * rows), dual=False)
        yield Problem(
            f"CIFAR-10 one-vs-rest squared hinge, {rows:,} rows, l2={l2:g}",
            *(x, y, lambda: linear_svm(3072, 10, l2=l2), squared_hinge_loss, 0.0, l2),
            {"LinearSVC": fitted(peer, x, y)} if rows == 5000 else {},
        )


def tall(l1: float, l2: float) -> Iterator[Problem]:
    from glum import GeneralizedLinearRegressor

    x, y = correlated(500_000, 100)
    peer = GeneralizedLinearRegressor(family="binomial", alpha=l1 + 2 * l2, l1_ratio=float(l1 > 0))
    peers = {"glum": fitted(peer, x, y)}
    if not l1:
        newton = LogisticRegression(alpha=2 * l2 * len(y), solver="newton-cholesky")
        peers["scikit-learn newton-cholesky"] = fitted(newton, x, y)
    yield Problem(
        f"500,000 × 100 float64, {f'l1={l1:g}' if l1 else f'l2={l2:g}'}",
        *(x, y, lambda: logistic_regression(100, 2, l1=l1, l2=l2, dtype="float64"), logit_loss),
        *(l1, l2, peers, 3),
    )


def probit() -> Iterator[Problem]:
    import statsmodels.api as sm

    x, y = correlated(500_000, 100)

    def peer() -> Weights:
        parameters = sm.Probit(y, sm.add_constant(x), check_rank=False).fit(disp=False).params
        return parameters[1:, None], parameters[:1]

    yield Problem(
        "500,000 × 100 float64, probit, no penalty",
        *(x, y, lambda: logistic_regression(100, 2, link="probit", dtype="float64"), probit_loss),
        *(0.0, 0.0, {"statsmodels": peer}, 3),
    )


def sparse_rows(rows: int = 200_000, columns: int = 100_000) -> Iterator[Problem]:
    l2 = 1 / (2 * rows)  # This is scikit-learn's default, alpha=1.
    for name, power in (("uniform columns", 1), ("skewed columns", 4)):
        random = np.random.default_rng(0)
        indices = (columns * random.random(rows * 50) ** power).astype(np.int32)
        starts = np.arange(rows + 1, dtype=np.int32) * 50
        x = sparse.csr_matrix((random.random(rows * 50), indices, starts), (rows, columns))
        x.sum_duplicates()
        scores = x @ random.standard_normal(columns) / 2
        y = (scores - scores.mean() + random.logistic(size=rows) > 0).astype(int)
        peers = {
            f"scikit-learn {solver}": fitted(
                LogisticRegression(solver=solver, tol=tol, max_iter=5000), x, y
            )
            for solver, tol in (("lbfgs", 1e-7), ("newton-cg", 1e-7))
        }
        yield Problem(
            f"sparse 200,000 × 100,000, {name}, l2={l2:g}",
            *(x, y, lambda: logistic_regression(columns, 2, l2=l2, dtype="float64"), logit_loss),
            *(0.0, l2, peers, 3),
        )


def compare(problem: Problem) -> Iterator[list[str]]:
    first, weights = timed(problem.ours)
    later = statistics.median(timed(problem.ours)[0] for _ in range(3))
    objective = problem.objective(weights)
    ours = [problem.name, f"{first:.2f}", f"{later:.2f}"]
    if not problem.peers:
        yield [*ours, f"{objective:.7f}", "", "", "", ""]
    for name, peer in problem.peers.items():
        times, results = zip(*(timed(peer) for _ in range(problem.peer_repeats)), strict=True)
        seconds, excess = statistics.median(times), problem.objective(results[0]) / objective - 1
        ratio = f"{seconds / first:.1f}×" if excess > -1e-6 else "doesn't count"
        yield [*ours, f"{objective:.7f}", name, f"{seconds:.2f}", f"{excess:+.0e}", ratio]


def small() -> None:
    x, y = correlated(500, 10)
    model, peer = logistic_regression(10, 2, l2=1e-3, dtype="float64"), LogisticRegression()
    calls = {"solve": lambda: tflogreg.solve(model, x, y), "scikit-learn": fitted(peer, x, y)}
    first = timed(calls["solve"])[0]
    ours, theirs = medians(calls, repeats=50).values()
    times = [f"{1000 * seconds:.1f}" for seconds in (first, ours, theirs)]
    header = ["Problem", "First, ms", "Later, ms", "scikit-learn, ms", "Later / scikit-learn"]
    print_table(header, [["500 × 10", *times, f"{ours / theirs:.1f}×"]])


def streaming() -> None:
    x, y = (tf.constant(array) for array in correlated(10_000, 100))
    x = tf.cast(x, tf.float32)

    def measure(batches: int) -> list[str]:
        dataset = tf.data.Dataset.range(batches).map(lambda _: (x + tf.random.normal(x.shape), y))
        model, seconds = logistic_regression(100, 2, l2=1e-4), []
        solve = lambda: tflogreg.solve(model, dataset)  # noqa: E731
        added = added_memory(lambda: seconds.append(timed(solve)[0]))
        return [f"{batches * len(x):,}", f"{seconds[0]:.2f}", f"{added / 2**20:.0f}"]

    measure(10)
    print_table(["Streamed rows × 100", "Seconds", "Added memory, MiB"], map(measure, (50, 500)))


def main() -> None:
    problems: dict[str, Callable[[], Iterator[Problem]]] = {
        "softmax": lambda: softmax(options.data, 1e-3),
        "softmax-weak": lambda: softmax(options.data, 1e-4),
        "svm": lambda: svm(options.data),
        "tall-l2": lambda: tall(0.0, 1e-4),
        "tall-l1": lambda: tall(1e-3, 0.0),
        "probit": probit,
        "sparse": sparse_rows,
    }
    tables = {"small": small, "streaming": streaming}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*problems, *tables])
    parser.add_argument("--data", default="cifar10", help="CIFAR-10, as `tflogreg sweep` takes it")
    options = parser.parse_args()
    tf.zeros(1)  # TensorFlow starts up once a process, whatever it is used for.
    header = ["Problem", "First, s", "Later, s", "Objective"]
    header += ["Peer", "Peer, s", "Peer's excess", "Ratio"]
    for case in options.cases:
        if case in tables:
            tables[case]()
        else:
            print_table(header, (row for problem in problems[case]() for row in compare(problem)))


if __name__ == "__main__":
    main()
