import io
import types
import zipfile

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tflogreg import datasets, memory
from tflogreg.datasets import npz


def arrays(**changes):
    x = np.arange(24.0).reshape(6, 4)
    return {"x_train": x, "y_train": [0, 1, 2] * 2, "x_test": x[:3], "y_test": [2, 1, 0]} | changes


def test_digits_have_a_fixed_split_and_byte_pixels():
    first, second = datasets.load("digits"), datasets.load("Digits")
    assert first.x_train.dtype == np.uint8
    assert (first.x_train.min(), first.x_train.max()) == (0, 255)
    assert len(first.y_train) + len(first.y_test) == 1797
    assert first.class_names == tuple("0123456789")
    np.testing.assert_array_equal(first.x_test, second.x_test)


def test_a_results_folder_does_not_hide_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits").mkdir()
    assert datasets.load("digits").num_classes == 10


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([[0], [1], [2]], ("0", "1", "2")),
        ([-1, 3, 10], ("-1", "3", "10")),
        ([1.0, 2.0, 3.0], ("1", "2", "3")),
        (["a", "b", "é"], ("a", "b", "é")),
        ([b"a", b"b", b"c"], ("a", "b", "c")),
    ],
)
def test_npz_labels_become_indices(tmp_path, labels, names):
    np.savez(tmp_path / "a.npz", **arrays(y_train=labels * 2, y_test=labels[:0:-1] + labels[:1]))
    data = datasets.load(tmp_path / "a.npz")
    assert data.class_names == names
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([0, 1, 2] * 2, [2, 1, 0])
    assert data.image_shape is None


def test_npz_images_stay_bytes_under_any_letter_case(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (6, 5, 4))
    with open(tmp_path / "A.NPZ", "wb") as file:
        np.savez_compressed(file, X_train=x, Y_train=[0, 1] * 3, X_test=x[:1], y_test=[1], z=[1])
    data = datasets.load(str(tmp_path / "A.NPZ"))
    assert (data.x_train.dtype, data.image_shape) == (np.uint8, (5, 4, 1))
    np.testing.assert_array_equal(data.x_train, x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": [0, 1, 7]}, "'?7'? has test rows but no training rows"),
        ({"y_test": [0, 1]}, "3 and 2"),
        ({"y_train": [0] * 6}, "two classes"),
        ({"y_train": [0, 1, 2, 0.5, 1, 2]}, "0.5 in row 3"),
        ({"y_test": np.eye(3)}, "argmax"),
        ({"x_test": np.ones((3, 5))}, r"\(4,\) and \(5,\)"),
        ({"x_test": np.array([[0.0] * 4, [0, np.nan, 0, 0], [0] * 4])}, "x_test.*row 1"),
        ({"x_test": np.full((3, 4), -1e200)}, "fit in float32"),
        ({"x_test": np.ones((0, 4)), "y_test": []}, r"shape \(0, 4\)"),
        ({"y_test": np.array([0, 1, 2], object)}, "y_test.npy.*astype"),
    ],
)
def test_bad_npz_arrays_are_named(tmp_path, changes, message):
    np.savez(tmp_path / "a.npz", **arrays(**changes))
    with pytest.raises(ValueError, match=message):
        datasets.load(tmp_path / "a.npz")


def test_bad_npz_files_are_named(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x_train=[1], y_train=[1], x_test=[1])
    with pytest.raises(ValueError, match="lacks y_test"):
        datasets.load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"a\.npz is not an \.npz"):
        datasets.load(path)
    with pytest.raises(FileNotFoundError, match=r"digits.*folder.*b\.npz"):
        datasets.load(str(tmp_path / "b.npz"))


def test_an_npz_that_cannot_fit_is_refused(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", **arrays(x_train=np.zeros((1000, 1000))))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1e7))
    with pytest.raises(MemoryError, match=r"a\.npz.*limit"):
        datasets.load(tmp_path / "a.npz")


def test_the_limit_of_a_cgroup_counts_too(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", **arrays())
    (tmp_path / "own").write_text("0::/\n")
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=r"a\.npz.*limit is 0\.0 GB"):
        datasets.load(tmp_path / "a.npz")


@pytest.mark.parametrize("read", [datasets.load, npz.rows_to_label])
@pytest.mark.parametrize(
    ("intact", "damaged"), [(b"(9000, 4)", b"(1000, 4)"), (b"\7" * 8, bytes(8))], ids=str
)
def test_an_npz_with_a_wrong_checksum_is_named(tmp_path, read, intact, damaged):
    path = tmp_path / "a.npz"
    np.savez(path, x=np.full((9000, 4), 7, np.uint8), y=np.arange(9000) % 2)
    path.write_bytes(path.read_bytes().replace(intact, damaged, 1))
    with pytest.raises(ValueError, match=r"x\.npy in .*a\.npz.*CRC"):
        read(path)


def test_an_npz_member_that_is_no_array_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for key, value in arrays().items():
            np.save(content := io.BytesIO(), value)
            archive.writestr(f"{key}.npy", content.getvalue()[: -8 if key == "x_test" else None])
    with pytest.raises(ValueError, match=r"x_test\.npy"):
        datasets.load(tmp_path / "a.npz")


@pytest.mark.parametrize("place", range(6, 80, 7))
@pytest.mark.parametrize("byte", [b"(", b"\0"])
def test_a_damaged_array_header_gets_a_message(tmp_path, place, byte):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for key, value in arrays().items():
            np.save(content := io.BytesIO(), value)
            if key == "x_train" and content.getvalue()[place : place + 1] != byte:
                content.getbuffer()[place : place + 1] = byte
            archive.writestr(f"{key}.npy", content.getvalue())
    try:
        x = datasets.load(tmp_path / "a.npz").x_train
    except ValueError as error:
        assert "x_train" in str(error)
    else:
        np.testing.assert_array_equal(x, arrays()["x_train"])


@pytest.mark.parametrize("names", [("x_train", "y_train"), ("X", "y")])
def test_an_npz_with_no_test_part_is_split(tmp_path, names):
    x = np.asfortranarray(np.arange(40.0).reshape(20, 2))
    np.savez(tmp_path / "a.npz", **dict(zip(names, [x, np.arange(20) % 2], strict=True)))
    data = datasets.load(tmp_path / "a.npz")
    assert sorted(data.y_test) == [0, 0, 1, 1]
    assert sorted([*data.x_train.tolist(), *data.x_test.tolist()]) == x.tolist()
    assert "stratified split" in data.notes[0]


@pytest.mark.parametrize("name", ["a.csv", "a.XLSX", "a.tsv.gz"])
def test_a_table_is_pointed_to_the_estimators(tmp_path, name):
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match=r"is a table.*estimators\.LogisticRegression"):
        datasets.load(tmp_path / name)


def test_the_output_of_get_dummies_is_accepted():
    frame = pd.DataFrame({"age": [1.5, 2, 3, 4], "town": list("abab")})
    x, y = pd.get_dummies(frame), pd.get_dummies(pd.Series(["no", "yes", "yes", "no"]))
    data = datasets.from_arrays(x, y, x[x.columns[::-1]], y)
    np.testing.assert_array_equal(data.x_test, [[1.5, 1, 0], [2, 0, 1], [3, 1, 0], [4, 0, 1]])
    assert (data.class_names, data.y_train.tolist()) == (("no", "yes"), [0, 1, 1, 0])
    with pytest.raises(ValueError, match=r"same columns.*town_b"):
        datasets.from_arrays(x, y, pd.get_dummies(frame[:1]), y[:1])
    with pytest.raises(ValueError, match=r"Column 'town'.*get_dummies"):
        datasets.from_arrays(frame, y)


def test_image_size_scales_byte_arrays_and_refuses_others():
    assert datasets.load("digits", image_size=(4, 6)).input_shape == (4, 6, 1)
    with pytest.raises(ValueError, match="`image_size` applies to images"):
        datasets.load(datasets.from_arrays(**arrays()), image_size=4)
    with pytest.raises(ValueError, match="`image_size` must be"):
        datasets.load("digits", image_size=0)


def test_missing_labels_in_a_table_are_named():
    with pytest.raises(ValueError, match="no label in row 1"):
        datasets.from_arrays(**arrays(y_test=np.array(["a", None, "b"], object)))


@given(st.lists(st.integers(1, 80), min_size=1, max_size=6), st.integers(0, 99))
def test_split_is_a_stratified_partition_that_keeps_every_class(counts, seed):
    counts = np.array([30, *counts])
    labels = np.repeat(np.arange(len(counts)), counts)
    kept, held = datasets.stratified_split(labels, 0.1, seed)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert len(held) == round(0.1 * len(labels))
    assert set(labels[kept]) == set(labels)
    assert np.abs(np.bincount(labels[held], minlength=len(counts)) - 0.1 * counts).max() < 2
    np.testing.assert_array_equal(held, datasets.stratified_split(labels, 0.1, seed)[1])


def test_a_long_list_of_classes_keeps_the_smallest():
    y = np.repeat(np.arange(100), [20] * 50 + [5] + [20] * 49)
    (sentence,) = datasets.from_arrays(y[:, None], y).class_sentences()
    assert "88 more" in sentence and sentence.endswith("'50' (5).") and len(sentence) < 250
