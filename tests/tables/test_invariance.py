"""How a table is held never changes a result."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tflogreg.estimators import LinearDiscriminantAnalysis, LinearSVM, LogisticRegression

NAMES = [
    "dose %",
    "dose #",
    "1",
    "0",
    "C",
    "I",
    "np",
    "class",
    "a.b",
    "a:b",
    "µg",
    "μg",
    "_0",
    "f1",
]
NAMES += ["it's", 'the "x"', "(", "y ~ x", ".", "scale", "Q", " "]
# Each formula takes one term from each list, so that none is collinear.
TERMS = [
    ["{x}", "scale({x})", "poly({x}, 2)", "bs({x}, df=5)", "cr({x}, df=3, constraints='center')"],
    ["scale({n})", "I({n}**9 / 1e18)", "I({n} > {n}.median())", "C({n} // 50)", "standardize({n})"],
    ["I({a} + {b})", "{a} * {b}", "C({a}):center({b})", "np.exp({a})"],
    ["{g}", "C({g}, contr.sum)", "I({g}.cat.codes)", "I({g} == 'b')", "scale({x}**3):{g}"],
    [
        "{m}",
        "I({m}.fillna({m}.mean())) + I({m}.isna())",
        "I({m}.clip(upper={m}.quantile(0.8)) / {m}.std())",
        "C({m}.fillna(-1) > 3)",
    ],
]
DTYPES = {
    "x": ["float32", "float64", "Float64", object],
    "n": ["int8", "uint16", "int64", "float32", "Int32"],
    "a": [bool, "boolean", "int8", float],
    "b": [bool, object, "uint8"],
    "g": ["str", object, "category", "string"],
    "m": ["float32", "Int16", "Float64"],
}
LIBRARIES = [
    lambda frame: frame,
    lambda frame: frame.set_axis(np.arange(len(frame))[::-1] // 2),
    pa.Table.from_pandas,
    lambda frame: pl.from_arrow(pa.Table.from_pandas(frame)),
    lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
]
ESTIMATORS = [
    lambda formula: LogisticRegression(l2=0, formula=formula),
    lambda formula: LinearSVM(l2=0.01, formula=formula),
    lambda formula: LinearDiscriminantAnalysis(formula=formula),
]


@pytest.mark.parametrize("seed", range(30))
def test_names_order_dtypes_libraries_batches_and_weights_change_nothing(seed):
    random, size = np.random.default_rng(seed), 200

    def pick(options):
        return options[random.integers(len(options))]

    table = pd.DataFrame(
        {
            "x": random.normal(size=size).astype("float32").astype(float),
            "n": random.integers(0, 128, size),
            "a": random.random(size) < 0.5,
            "b": random.random(size) < 0.5,
            "g": random.choice(["a", "b", "c"], size),
            "m": np.where(random.random(size) < 0.2, np.nan, random.integers(0, 9, size)),
            "y": random.choice(["no", "yes"], size),
        }
    )
    names = dict(zip(table, random.permutation(NAMES).tolist(), strict=False))

    def held_otherwise(frame):
        frame = frame.astype({name: pick(dtypes) for name, dtypes in DTYPES.items()})
        frame = frame[random.permutation(list(frame))].rename(columns=names)
        return pick(LIBRARIES)(frame.reset_index(drop=True))

    formula, estimator = "{y} ~ " + " + ".join(map(pick, TERMS)), ESTIMATORS[seed % 3]
    copies = random.integers(0, 4, size)
    repeated = table.loc[table.index.repeat(copies)]
    expected = estimator(formula.format(**{name: name for name in names})).fit(repeated)
    quoted = {old: pick([f"`{new}`", f"Q({new!r})"]) for old, new in names.items()}
    found = estimator(formula.format(**quoted)).fit(held_otherwise(table), sample_weight=copies)
    found = pickle.loads(pickle.dumps(found))
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-6, atol=1e-8)

    rows = repeated.sample(frac=1, random_state=seed)
    ends = [0, 1, 2, *np.sort(random.choice(np.arange(3, size // 2), 2, False)), len(rows)]
    batches = [held_otherwise(rows[start:end]) for start, end in itertools.pairwise(ends)]
    scores = np.concatenate([found.decision_function(batch) for batch in batches])
    np.testing.assert_allclose(scores, expected.decision_function(rows), rtol=1e-6, atol=1e-7)


def test_trials_count_as_rows_and_the_scale_of_sampling_weights_does_not():
    counts = pd.DataFrame({"dose": [1, 2, 4, 8.0], "hits": [1, 3, 4, 9], "total": [9, 8, 6, 11]})
    rows = counts.loc[counts.index.repeat(counts.total)]
    rows = rows.assign(hits=rows.groupby("dose").cumcount() < rows.hits)
    model = LogisticRegression(l2=0, formula="hits ~ scale(dose) + I(dose > dose.median())")
    expected = model.fit(rows).coef_
    np.testing.assert_allclose(model.fit(counts, trials="total").coef_, expected)
    weights = np.linspace(0.5, 2, len(rows))
    expected = model.fit(rows, sample_weight=weights).coef_
    np.testing.assert_allclose(model.fit(rows, sample_weight=weights / 1000).coef_, expected)
