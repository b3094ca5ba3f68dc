import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics

from tflogreg import datasets, experiments
from tflogreg.cli import main

STORED = Path(__file__).parents[2] / "stored"
MODEL = STORED / "0.2" / "compare"
NAMES = np.array(["blue", "green", "red"])


def stored(release="0.2", command="compare"):
    """Images, the probabilities that the release gave them, and labels with one mistake."""
    with np.load(STORED / release / "folders.npz") as saved:
        x, probabilities = saved["x"], saved[command]
    y = probabilities.argmax(axis=1)
    y[0] = (y[0] + 1) % 3
    return x, probabilities, y


def save(root, x, names):
    for i, (image, name) in enumerate(zip(x, names, strict=True)):
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name / f"{i}.png")
    return root


def assert_scores(table, probabilities, y):
    (row,) = table.to_dict("records")
    predicted = probabilities.argmax(axis=1)
    recall = metrics.recall_score(y, predicted, labels=np.unique(y), average="macro")
    assert row["test_rows"] == len(y)
    assert row["test_accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
    assert row["test_balanced_accuracy"] == pytest.approx(recall)
    log_loss = -np.log(probabilities[np.arange(len(y)), y]).mean()
    assert row["test_log_loss"] == pytest.approx(log_loss, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("command", ["sweep", "compare"])
def test_stored_folders_are_scored_on_every_image(tmp_path, release, command):
    x, probabilities, y = stored(release, command)
    result = experiments.evaluate(STORED / release / command, save(tmp_path, x, NAMES[y]))
    assert_scores(result.table, probabilities, y)


def test_classes_are_matched_by_name(tmp_path, capsys):
    x, probabilities, y = stored()
    names = np.array(["<aqua>", "green", "RED"])[y]  # Sorted, these are in another order.
    out = tmp_path / "out"
    root = save(tmp_path / "new", x, names)
    assert main(["evaluate", str(MODEL), str(root), "--out", str(out)]) == 0
    assert_scores(pd.read_csv(out / "results.csv"), probabilities[y > 0], y[y > 0])
    printed = capsys.readouterr().out
    overall = np.mean((probabilities.argmax(axis=1) == y) & (y > 0))
    assert f"their {np.sum(y == 0)} row(s): '<aqua>'" in printed
    assert f"mistakes, the accuracy is {overall:.1%}" in printed
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<aqua>" not in page
    for words in ("&lt;aqua&gt;", "confusion matrix", "confident mistakes", "Calibration plot"):
        assert words in page
    assert json.loads((out / "settings.json").read_text())["unknown_classes"] == ["<aqua>"]
    with pytest.raises(ValueError, match="only the scores of"):
        experiments.evaluate(out, root)


@pytest.mark.parametrize("folder", ["red", "red/2024", "test/red"])
def test_one_class_is_enough(tmp_path, folder):
    x, probabilities, _ = stored()
    result = experiments.evaluate(MODEL, save(tmp_path, x, [folder] * len(x)))
    assert_scores(result.table, probabilities, np.full(len(x), 2))


def test_only_a_test_part_is_scored_if_there_is_one(tmp_path):
    x, probabilities, y = stored()
    names, train = NAMES[y], (x[:3], NAMES)
    save(tmp_path / "both" / "train", x[:1], ["another class"])
    save(tmp_path / "both" / "test", x, names)
    np.savez(tmp_path / "all.npz", x=x, y=names)
    np.savez(tmp_path / "both.npz", x_train=train[0], y_train=train[1], x_test=x, y_test=names)
    sources = [tmp_path / name for name in ("both", "all.npz", "both.npz")]
    for source in (*sources, datasets.from_arrays(*train, x, names)):
        assert_scores(experiments.evaluate(MODEL, source).table, probabilities, y)


def test_a_labels_file_and_an_unreadable_image(tmp_path):
    x, probabilities, y = stored()
    root, labels = save(tmp_path, x, ["."] * len(x)), tmp_path / "labels.csv"
    labels.write_text("".join(f"{i}.png\t{name}\n" for i, name in enumerate(NAMES[y])))
    (root / "1.png").write_text("damaged")
    with pytest.raises(ValueError, match=r"1\.png"):
        experiments.evaluate(MODEL, root, labels=labels)
    result = experiments.evaluate(MODEL, root, labels=labels, skip_unreadable=True)
    assert_scores(result.table, np.delete(probabilities, 1, axis=0), np.delete(y, 1))


def test_a_model_with_no_probabilities_gets_a_report(tmp_path):
    x, _, y = stored("0.1")
    np.savez(tmp_path / "a.npz", x=x, y=NAMES[y])
    model = STORED / "0.1" / "compare" / "svm.keras"
    result = experiments.evaluate(model, tmp_path / "a.npz", out=tmp_path / "out")
    assert np.isnan(result.table.test_log_loss[0])
    assert "no probabilities" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_mistakes_are_named_and_the_model_is_never_replaced(tmp_path):
    x, _, y = stored()
    np.savez(tmp_path / "numbers.npz", x=x, y=y)
    np.savez(tmp_path / "vectors.npz", x=np.ones((len(y), 5)), y=NAMES[y])
    with pytest.raises(ValueError, match=r"'blue', 'green', 'red'\. Received: '0'"):
        experiments.evaluate(MODEL, tmp_path / "numbers.npz")
    with pytest.raises(ValueError, match=r"\(4, 6, 3\), but these have shape \(5,\)"):
        experiments.evaluate(MODEL, tmp_path / "vectors.npz")
    run = shutil.copytree(MODEL, tmp_path / "run")
    for model in (run, run / "softmax.keras"):
        with pytest.raises(ValueError, match="must not replace an input"):
            experiments.evaluate(model, "digits", out=run, overwrite=True)
