"""How good `compare`'s probabilities and suspects are on 300 images of five classes.

    python -m benchmarks.trust CIFAR FEATURES.npz [--features PRESET]

CIFAR holds train/<class>/ images. The features of a pool of 900 are computed once, and kept in
FEATURES.npz. Each seed draws 300 of them for `compare`, and the other 600 score its best.keras.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.measure import print_table
from tflogreg import datasets, experiments, models, solvers
from tflogreg.datasets.sources import Request
from tflogreg.experiments.comparing.classifiers import FAMILIES
from tflogreg.experiments.features.extraction import extract
from tflogreg.experiments.results.scores import measure

CLASSES, POOL_PER_CLASS, SAMPLE, SWAPS = 5, 180, 300, 8


def compute_pool(cifar, preset, path):
    with tempfile.TemporaryDirectory() as work:
        for folder in sorted((cifar / "train").iterdir())[:CLASSES]:
            Path(work, folder.name).mkdir()
            for file in sorted(folder.iterdir())[:POOL_PER_CLASS]:
                Path(work, folder.name, file.name).symlink_to(file)
        data = extract(Request(work), preset, None, 0, True).features
    x, y = np.concatenate([data.x_train, data.x_test]), np.concatenate([data.y_train, data.y_test])
    np.savez(path, x=x, y=y)


def run_compare(x, y, seed):
    """The winner's name, its saved model, and the rows from the most suspect to the least."""
    with tempfile.TemporaryDirectory() as work:
        source, out = Path(work, "sample.npz"), Path(work, "run")
        np.savez(source, x=x, y=y)
        winner = experiments.compare(source, seed=seed, out=out, progress=False).winner
        rows = pd.read_csv(out / "suspects.csv").file.str.removeprefix("row ").astype(int)
        return winner, keras.models.load_model(out / "best.keras"), rows.to_numpy()


def best_in_hindsight(x, y, x_test, y_test):
    """The lowest test log loss of any model that has probabilities, at any strength."""
    mean, deviation = x.mean(axis=0), x.std(axis=0)
    design = solvers.Design.from_arrays((x - mean) / deviation, y)
    penalties = [solvers.Penalty(l2=l2) for l2 in np.logspace(1, -5, 25)]
    discriminant = solvers.Discriminant(design, CLASSES)
    fits = [("lda", discriminant.fit(share)) for share in np.linspace(1, 0.05, 20)]
    for name in ("softmax", "ovr"):
        path = solvers.fit_path(design, FAMILIES[name](CLASSES), penalties, tol=1e-6)
        fits += [(name, fit) for fit in path]
    z = (x_test - mean) / deviation
    return min(
        measure("test", FAMILIES[name](CLASSES), z @ fit[0] + fit[1], y_test)["test_log_loss"]
        for name, fit in fits
    )


def trial(x, y, seed):
    rest, sample = datasets.stratified_split(y, SAMPLE / len(y), seed)
    winner, model, _ = run_compare(x[sample], y[sample], seed)
    ours = log_loss(y[rest], models.predict_proba(model, x[rest]))
    best = best_in_hindsight(x[sample], y[sample], x[rest], y[rest])

    random, labels = np.random.default_rng(seed), y[sample]
    swapped = random.choice(SAMPLE, SWAPS, replace=False)
    labels[swapped] = (labels[swapped] + random.integers(1, CLASSES, SWAPS)) % CLASSES
    found = np.isin(swapped, run_compare(x[sample], labels, seed)[2][: 2 * SWAPS]).sum()
    return [seed, winner, f"{ours:.3f}", f"{best:.3f}", f"{ours / best:.2f}", found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cifar", type=Path)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--features", default="hf://facebook/dinov2-small")
    arguments = parser.parse_args()
    if not arguments.pool.exists():
        compute_pool(arguments.cifar.resolve(), arguments.features, arguments.pool)
    with np.load(arguments.pool) as pool:
        rows = [trial(pool["x"], pool["y"], seed) for seed in range(5)]
    header = ["Seed", "Winner", "Its log loss", "Best in hindsight", "Ratio"]
    print_table([*header, f"Of {SWAPS} swapped labels, among the first {2 * SWAPS} suspects"], rows)
