"""Seeded stand-ins for the kinds of data that linear classifiers meet every day."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

type Data = tuple[Any, np.ndarray]


def _labels(scores: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    scores = strength * (scores - scores.mean(0)) / scores.std()
    return (scores + random.gumbel(size=scores.shape)).argmax(1)


def table(rows: int, columns: int, classes: int = 2, raw: bool = False) -> Data:
    """Columns whose correlation halves with their distance. `raw` gives them units and offsets."""
    random = np.random.default_rng(rows)
    distance = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    x = random.standard_normal((rows, columns)) @ np.linalg.cholesky(0.5**distance).T
    y = _labels(x @ random.standard_normal((columns, classes)), 1.5, random)
    if raw:
        x = (x + random.uniform(0, 10, columns)) * 10 ** random.uniform(-1, 3, columns)
    return x, y


def frame(rows: int) -> Data:
    """Ten numbers and four categories of 3 to 50 levels, which are unevenly common."""
    random = np.random.default_rng(rows)
    numbers = table(rows, 10)[0]
    x = pd.DataFrame(numbers).add_prefix("number")
    scores = numbers[:, :5] @ random.standard_normal((5, 2))
    for count in (3, 8, 20, 50):
        shares = 1 / np.arange(2, count + 2)
        codes = random.choice(count, rows, p=shares / shares.sum())
        x[f"kind{count}"] = pd.Categorical.from_codes(codes, [f"k{i:02}" for i in range(count)])
        scores += (random.standard_normal((count, 2)) * (random.random((count, 1)) < 0.5))[codes]
    return x, _labels(scores, 1.5, random)


def embeddings(rows: int, columns: int, classes: int, normalized: bool) -> Data:
    """Overlapping float32 clusters with a common offset and a falling spectrum."""
    random = np.random.default_rng(rows)
    y = random.integers(classes, size=rows)
    centres = random.standard_normal((classes, columns)) * 3.5 / columns**0.5
    spectrum = np.arange(1, columns + 1) ** -0.5
    rotation = np.linalg.qr(random.standard_normal((columns, columns)))[0]
    x = (centres[y] + random.standard_normal((rows, columns))) * spectrum @ rotation
    x = x / x.std() + 0.5 * random.standard_normal(columns)
    return (x / np.linalg.norm(x, axis=1)[:, None] if normalized else x).astype(np.float32), y


def wide(rows: int, columns: int, classes: int = 2) -> Data:
    """Few rows of many features, which share five factors. Twenty features decide the class."""
    random = np.random.default_rng(rows)
    factors = random.standard_normal((rows, 5)) @ random.standard_normal((5, columns))
    x = random.standard_normal((rows, columns)) + 0.2 * factors
    return x, _labels(x[:, :20] @ random.standard_normal((20, classes)), 3.0, random)


def text(rows: int, vocabulary: int, classes: int = 20) -> Data:
    """TF-IDF of documents whose words follow Zipf's law. One word in eight depends on the class."""
    random = np.random.default_rng(rows)
    y = random.integers(classes, size=rows)
    documents = np.repeat(np.arange(rows), random.lognormal(4.7, 0.7, rows).astype(int) + 5)
    frequencies = 1 / (np.arange(vocabulary) + 3.0)
    words = random.choice(vocabulary, len(documents), p=frequencies / frequencies.sum())
    topics = random.integers(100, vocabulary // 10, size=(classes, 500))
    topical = topics[y[documents], (500 * random.random(len(words)) ** 2).astype(int)]
    words = np.where(random.random(len(words)) < 1 / 8, topical, words)
    counts = sparse.csr_matrix((np.ones(len(words)), (documents, words)))
    return TfidfTransformer().fit_transform(counts[:, np.unique(words)]), y
