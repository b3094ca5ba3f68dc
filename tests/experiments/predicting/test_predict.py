import csv
import io
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from tflogreg import datasets, experiments, models

STORED = Path(__file__).parents[2] / "stored"
NAMES = ["=1+1", "b;é, c", "-1"]


def labels(model, inputs, **options):
    stream = io.StringIO()
    result = experiments.predict(model, inputs, stream, progress=False, **options)
    return list(csv.DictReader(io.StringIO(stream.getvalue()))), result


def assert_agrees(rows, probabilities, names):
    assert [row["class"] for row in rows] == [names[i] for i in probabilities.argmax(axis=1)]
    found = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(found, probabilities.max(axis=1), atol=1e-4)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on 12-bit images of mixed sizes, whose classes differ only in brightness."""
    root, random = tmp_path_factory.mktemp("predict"), np.random.default_rng(0)
    for level, name in enumerate(NAMES):
        (root / "photos" / name).mkdir(parents=True)
        for i in range(15):
            values = random.integers(0, 500, random.integers(5, 40, 2)) + 1200 * level
            Image.fromarray(values.astype(np.uint16)).save(root / "photos" / name / f"{i}.png")
    result = experiments.compare(
        root / "photos", "softmax", image_size=4, out=root / "run", progress=False
    )
    # Earlier releases saved models that give no probabilities.
    backbone, head = result.models["softmax"].layers[1:]
    svm = models.linear_svm(result.data.input_shape, 3, backbone=backbone)
    models.head_of(svm).set_weights(head.get_weights())
    svm.save(root / "svm.keras")
    return root, result


def test_a_model_file_alone_reads_images_as_training_did(trained, tmp_path):
    root, result = trained
    alone = shutil.copy(root / "run" / "softmax.keras", tmp_path / "mine.keras")
    expected = models.predict_proba(keras.models.load_model(alone), result.data.x_test)
    assert (expected.argmax(axis=1) == result.data.y_test).all()
    written = ["-1", "'=1+1", "b;é, c"]
    rows, _ = labels(alone, result.data.test_files)
    assert [row["file"] for row in rows] == list(result.data.test_files)
    assert_agrees(rows, expected, written)
    # A dark file by itself still gets the scale of the training files.
    (dark,) = labels(root / "run", root / "photos" / NAMES[0] / "0.png")[0]
    assert dark["class"] == "'=1+1"


def test_unreadable_files_are_reported_and_the_others_labelled(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained[0] / "photos" / "-1", "@new/inner")
    Path("@new/empty.JPG").touch()
    Path("@new/notes.txt").touch()
    rows, result = labels(trained[0] / "svm.keras", ["@new", "gone.png"])
    assert len(rows) == result.labelled == 15
    assert rows[0] == {"file": "'@new/inner/0.png", "class": "-1", "probability": ""}
    assert list(result.unreadable) == ["@new/empty.JPG", "gone.png"]
    assert "notes.txt" in result.notes[0]
    with pytest.raises(ValueError, match=r"None of the inputs.*empty"):
        experiments.predict(trained[0] / "run", "@new/empty.JPG", "out/a.csv", progress=False)
    assert not Path("out").exists()


def test_a_file_is_replaced_only_when_asked(trained, tmp_path):
    out, arguments = tmp_path / "labels.csv", (trained[0] / "run", trained[0] / "photos")
    out.write_text("mine")
    with pytest.raises(FileExistsError, match="--overwrite"):
        experiments.predict(*arguments, out)
    assert out.read_text() == "mine"
    experiments.predict(*arguments, out, overwrite=True, progress=False)
    assert out.read_text(encoding="utf-8").count('"b;é, c"') == 15
    assert list(tmp_path.iterdir()) == [out]


def test_arrays_are_labelled_by_row_in_full_precision(tmp_path):
    seconds = np.random.default_rng(0).uniform(0, 50, (5000, 2))
    x = 1.7e9 + seconds
    data = datasets.from_arrays(x[:200], np.where(seconds[:200, 0] > 25, "late", "early"))
    result = experiments.compare(data, "lda", out=tmp_path / "run", progress=False)
    expected = models.predict_proba(result.models["lda"], x)
    np.save(tmp_path / "a.npy", x)
    np.savez_compressed(tmp_path / "b.npz", X_test=np.asfortranarray(x), y_test=[0])
    for name in ("a.npy", "b.npz"):
        rows, _ = labels(tmp_path / "run", tmp_path / name)
        assert list(rows[-1].items())[0] == ("row", "4999")  # noqa: RUF015
        assert_agrees(rows, expected, data.class_names)

    x[1, 0] = np.nan
    for name, array in {"a": x[:3], "one": x[0], "wide": np.ones((2, 3))}.items():
        np.save(tmp_path / f"{name}.npy", array)
    rows, found = labels(tmp_path / "run", sorted(tmp_path.glob("*.npy")))
    places = [(Path(row["file"]).stem, row["row"]) for row in rows]
    assert places == [("a", "0"), ("a", "2"), ("one", "0")]
    assert [Path(name).name for name in found.unreadable] == ["a.npy, row 1", "wide.npy"]
    Image.new("L", (2, 1)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="can't read image files"):
        labels(tmp_path / "run", tmp_path / "a.png")


def test_what_is_no_model_gets_a_message(trained, tmp_path):
    (tmp_path / "a.keras").write_text("text")
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).save(tmp_path / "b.keras")
    for name, message in [("a.keras", "damaged"), ("b.keras", "from `sweep`"), (".", "settings")]:
        with pytest.raises(ValueError, match=message):
            labels(tmp_path / name, trained[0] / "photos")


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize(("command", "file"), [("sweep", "best"), ("compare", "softmax")])
def test_stored_folders_predict_as_they_did(tmp_path, release, command, file):
    folder = STORED / release / command
    with np.load(folder.parent / "folders.npz") as saved:
        x, expected = saved["x"], saved[command]
    names = ["blue", "green", "red"]
    for i, image in enumerate(x):
        Image.fromarray(image).save(tmp_path / f"{i}.png")
    for model in (folder, folder / f"{file}.keras"):
        assert_agrees(labels(model, tmp_path)[0], expected, names)

    rows, result = labels(shutil.copy(folder / f"{file}.keras", tmp_path), tmp_path / "0.png")
    assert (
        rows[0]["class"] == (["0", "1", "2"] if release == "0.1" else names)[expected[0].argmax()]
    )
    assert bool(result.notes) == (release == "0.1")


@pytest.mark.parametrize("top", [2, 9])
def test_the_top_classes_come_best_first_and_unlikely_ones_are_empty(tmp_path, top):
    with np.load(STORED / "0.2" / "folders.npz") as saved:
        np.save(tmp_path / "x.npy", saved["x"])
        expected = saved["compare"]
    least, names = float(np.quantile(expected.max(axis=1), 0.3)), ["blue", "green", "red"]
    least -= 1e-4
    model = STORED / "0.2" / "compare"
    rows, result = labels(model, tmp_path / "x.npy", top=top)
    order = np.argsort(-expected, axis=1)[:, :top]
    assert [row["class"] for row in rows] == [names[i] for i in order.flat]
    assert [int(row["row"]) for row in rows] == sorted([*range(len(order))] * min(top, 3))
    assert result.labelled == len(expected)
    probabilities = np.take_along_axis(expected, order, axis=1).ravel()
    rows, _ = labels(model, tmp_path / "x.npy", top=top, min_probability=least)
    np.testing.assert_allclose([float(r["probability"]) for r in rows], probabilities, atol=1e-4)
    assert [row["class"] == "" for row in rows] == list(probabilities < least)


def test_a_model_with_no_probabilities_ranks_but_takes_no_minimum(trained):
    model, files = trained[0] / "svm.keras", trained[1].data.test_files
    scores = keras.models.load_model(model, compile=False).predict(
        trained[1].data.x_test, verbose=0
    )
    written = np.array(["-1", "'=1+1", "b;é, c"])[np.argsort(-scores, axis=1)]
    assert [row["class"] for row in labels(model, files, top=3)[0]] == list(written.flat)
    with pytest.raises(ValueError, match="gives none"):
        labels(model, files, min_probability=0.5)


def test_links_that_lead_nowhere_do_not_stop_the_rest(trained, tmp_path):
    shutil.copy(trained[1].data.test_files[0], tmp_path / "z.png")
    for name in ("loop", "loop.jpg", "loop.npy"):
        (tmp_path / name).symlink_to(name)
    rows, result = labels(trained[0] / "run", [tmp_path, tmp_path / "loop.npy"])
    assert [Path(row["file"]).name for row in rows] == ["z.png"]
    assert [Path(name).name for name in result.unreadable] == ["loop", "loop.jpg", "loop.npy"]


def test_the_scores_of_format_1_as_a_spreadsheet_saves_them_get_a_message(tmp_path):
    results = shutil.copytree(STORED / "0.1" / "compare", tmp_path / "run") / "results.csv"
    results.write_text(results.read_text().replace(",", ";"))
    with pytest.raises(ValueError, match=r"results\.csv.*\.keras files as MODEL"):
        labels(results.parent, STORED / "0.1" / "folders.npz")
