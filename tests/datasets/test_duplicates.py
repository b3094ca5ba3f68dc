"""Identical images never lie on both sides of a split that the library makes."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tflogreg import datasets, experiments


def noise(count, side=6):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def save(folder, images, prefix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for i, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{prefix}{i:02}.png")


def distinct(x):
    return {row.tobytes() for row in x}


@pytest.mark.parametrize("image_size", [None, 4])  # The second reads the files lazily.
def test_copied_files_stay_on_one_side(tmp_path, image_size):
    for name, images in zip("ab", np.split(noise(40), 2), strict=True):
        save(tmp_path / name, images)
        save(tmp_path / name, images, "copy of ")
    data = datasets.load(tmp_path, image_size)
    assert (len(data.y_train), np.bincount(data.y_test).tolist()) == (64, [8, 8])
    assert not distinct(data.x_train) & distinct(data.x_test)
    kept, held = datasets.stratified_split(data.y_train, 0.1, 0, data.train_groups)
    assert not distinct(data.x_train[kept]) & distinct(data.x_train[held])
    assert data.notes[-1].startswith("40 image(s) are copies of others.")
    assert "copy of 00.png is the same as" in data.notes[-1]


def test_copies_in_a_given_test_set_or_another_class_are_reported(tmp_path):
    for name, images in zip(["train/a", "train/b", "test/a"], np.split(noise(12), 3), strict=True):
        save(tmp_path / name, images)
    assert datasets.load(tmp_path).notes == ()
    shutil.copy(tmp_path / "train/a/00.png", tmp_path / "test/a/leaked.png")
    shutil.copy(tmp_path / "train/a/01.png", tmp_path / "train/b/both.png")
    data = datasets.load(tmp_path)
    assert (len(data.y_train), len(data.y_test)) == (9, 5)
    _, leaked, both = data.notes
    assert leaked.startswith("1 test image(s) are copies of training") and "leaked.png" in leaked
    assert "another class" in both and "both.png" in both


def test_arrays_of_images_are_grouped_and_tables_are_not():
    x, y = np.tile(noise(30), (2, 1, 1, 1)), np.arange(60) % 2
    images = datasets.load(datasets.from_arrays(x, y), image_size=4)
    assert not distinct(images.x_train) & distinct(images.x_test)
    assert len(set(images.train_groups)) == len(distinct(images.x_train)) == 24
    assert sum("copies" in note for note in images.notes) == 1

    table = datasets.from_arrays(x.reshape(60, -1), y)
    test = datasets.stratified_split(y, 0.2, seed=0)[1]
    np.testing.assert_array_equal(table.x_test, x[test].reshape(12, -1))
    assert table.train_groups is None and len(table.notes) == 1


def test_images_without_copies_get_the_plain_split():
    x, y = noise(50), np.arange(50) % 3
    data = datasets.from_arrays(x, y)
    np.testing.assert_array_equal(data.x_test, x[datasets.stratified_split(y, 0.2, seed=0)[1]])
    assert data.train_groups is None and len(data.notes) == 1
    assert datasets.load("digits").notes == ()


def test_too_few_distinct_images_are_refused():
    with pytest.raises(ValueError, match=r"20 images in 2 classes, of which only 2 are distinct"):
        datasets.from_arrays(np.tile(noise(2), (10, 1, 1, 1)), np.arange(20) % 2)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 45)), max_size=8), st.integers(0, 99))
def test_a_grouped_split_keeps_groups_whole_and_every_class(copies, seed):
    labels, groups = np.array([(0, group) for group in range(45)] + copies).T
    kept, held = datasets.stratified_split(labels, 0.2, seed, groups)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert len(held) and not set(groups[kept]) & set(groups[held])
    assert set(labels[kept]) == set(labels)


def test_copies_do_not_inflate_the_scores_of_either_command():
    data = datasets.from_arrays(np.tile(noise(200, 12), (4, 1, 1, 1)), np.arange(800) % 2)
    grid = experiments.Grid(
        normalize="standardize", optimizer="adam", epochs=10, l2=0, learning_rate=0.01
    )
    compared = experiments.compare(data, ["softmax"], progress=False)
    # The labels are arbitrary, and a model that had seen the copies would score 100%.
    for table in (compared.table, experiments.sweep(data, grid, progress=False).table):
        assert table.val_accuracy[0] < 0.85 and table.test_accuracy[0] < 0.75
