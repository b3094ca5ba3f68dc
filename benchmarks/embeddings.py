"""Default cross-validation on embeddings, against scikit-learn's default.

    python -m benchmarks.embeddings FILE.npz [--train 1500]

The file has the embeddings as `x`, a row for each text, and their labels as `y`. A stratified
sample of `--train` rows is fitted, and the other rows give the held-out loss.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from sklearn import linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.measure import medians, print_table
from tflogreg.estimators import LogisticRegressionCV


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--train", type=int, default=1500, help="the number of rows to fit")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with np.load(options.file) as arrays:
        x, y = arrays["x"], arrays["y"]
    x, test_x, y, test_y = train_test_split(
        x, y, train_size=options.train, stratify=y, random_state=0
    )
    by_loss = partial(linear_model.LogisticRegressionCV, scoring="neg_log_loss")
    models = {
        "tflogreg": (LogisticRegressionCV(), None),
        "scikit-learn": (linear_model.LogisticRegressionCV(), None),
        "scikit-learn, by log loss, 1 thread": (by_loss(), 1),
    }

    def fit(name: str) -> None:
        model, threads = models[name]
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            model.fit(x, y)

    seconds = medians({name: partial(fit, name) for name in models}, options.repeats)
    rows = (
        [
            name,
            f"{seconds[name]:.2f}",
            f"{log_loss(test_y, model.predict_proba(test_x)):.4f}",
            f"{np.mean(model.predict(test_x) == test_y):.3f}",
        ]
        for name, (model, _) in models.items()
    )
    shape = f"{x.shape[0]:,} × {x.shape[1]}, {len(np.unique(y))} classes"
    print_table([shape, "Seconds", "Held-out log loss", "Accuracy"], rows)


if __name__ == "__main__":
    main()
