import os
import shutil
import sys
import types
import unicodedata

import numpy as np
import psutil
import pytest
from PIL import Image

from tflogreg import datasets


def save(path, mode="RGB", size=(6, 4), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(path.name.encode())).integers(0, 256, (*size[::-1], 4))
    Image.fromarray(pixels.astype(np.uint8)).convert(mode).save(path, **options)
    with Image.open(path) as image:
        white = Image.new("RGBA", size, "white")
        return np.asarray(Image.alpha_composite(white, image.convert("RGBA")))[..., :3]


@pytest.fixture
def root(tmp_path):
    for part in ("train", "test"):
        for name in ("cat", "dog"):
            for i in range(5):
                save(tmp_path / part / name / f"{part}{name}{i}.jpg")
    return tmp_path


def test_a_folder_as_people_save_it(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "éléphant") for form in ("NFC", "NFD"))
    folder = tmp_path / "Train" / decomposed
    expected = [
        save(folder / "0.bmp"),
        save(folder / "a.JPG"),
        save(folder / "b.PNG", "RGBA"),
        save(folder / "c.jpeg", "L"),
        save(folder / "d.png", "LA"),
        save(folder / "e.png", "P"),
        save(folder / "f.jpg", format="PNG"),
        save(folder / "g.jpg", format="WEBP"),
        save(folder / "more" / "h.tiff"),
    ]
    save(tmp_path / "Train" / "ant" / "ant.png")
    save(tmp_path / "TEST" / composed / "a.png")
    save(tmp_path / "Train" / ".ipynb_checkpoints" / "a.png")
    for stray in (".DS_Store", "Thumbs.db", "._a.JPG", "notes.txt", "../.DS_Store"):
        (folder / stray).write_text("stray")

    data = datasets.load(tmp_path)
    assert data.class_names == ("ant", composed)
    assert (data.y_train.tolist(), data.y_test.tolist()) == ([0] + [1] * 9, [1])
    assert data.x_train.dtype == np.uint8
    np.testing.assert_array_equal(data.x_train[1:], expected)
    assert len(data.notes) == 1
    assert "Skipped 1 " in data.notes[0]
    assert "notes.txt" in data.notes[0]


def test_sixteen_bit_png_keeps_its_shades(root):
    Image.fromarray(np.full((4, 6), 0x8080, np.uint16)).save(root / "train" / "cat" / "0.png")
    assert (datasets.load(root).x_train[0] == 128).all()


def test_without_a_test_folder_the_split_is_seeded_stratified_and_told(root):
    shutil.rmtree(root / "test")
    first, second = datasets.load(root), datasets.load(root)
    assert sorted(first.y_test) == [0, 1]
    assert len(first.y_train) == 8
    assert "stratified split" in first.notes[0]
    np.testing.assert_array_equal(first.x_test, second.x_test)


@pytest.mark.parametrize("size", [(6, 4), (100, 80)])
def test_unreadable_images_are_named_together(root, size):
    for keep, folder in [(0, "train/cat"), (0.1, "test/cat"), (0.97, "test/dog")]:
        save(path := root / folder / f"broken{keep}.jpg", size=size)
        path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    (root / "train" / "dog" / "link.png").symlink_to("nowhere")
    with pytest.raises(ValueError, match="Can't read 4 of the 24 images") as caught:
        datasets.load(root)
    for name in ("broken0.jpg: the file is empty", "broken0.1.jpg", "broken0.97.jpg", "link.png"):
        assert name in str(caught.value)


def test_class_folders_may_sit_at_the_top_and_have_any_name(tmp_path, monkeypatch):
    for name in ("car", "test tube", "train"):
        for i in range(5):
            save(tmp_path / "digits" / name / f"{i}.png")
    (tmp_path / "digits" / "runs").mkdir()
    (tmp_path / "digits" / "car" / "loop").symlink_to(tmp_path / "digits")
    monkeypatch.chdir(tmp_path)
    for source in ("digits", "."):  # The second is a single folder around the data set.
        data = datasets.load(source)
        assert data.class_names == ("car", "test tube", "train")
        assert (len(data.y_train), len(data.y_test)) == (12, 3)
        assert "no images: runs" in data.notes[0]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "val"),
        ("train", "valid"),
        ("TRAIN", "Validation"),
        ("Training", "Testing"),
        ("seg_train", "seg_test"),
    ],
)
def test_other_names_of_splits(root, train, test):
    expected = datasets.load(root)
    (root / "test" / "cat").rename(root / "test" / "Cat")
    (root / "train").rename(root / train)
    (root / "test").rename(root / test)
    found = datasets.load(root)
    for name in ("x_train", "y_train", "x_test", "y_test"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def test_validation_images_join_the_training_set_unless_the_test_images_have_no_labels(root):
    for name in ("cat", "dog"):
        save(root / "val" / name / "a.png")
    data = datasets.load(root)
    assert (len(data.y_train), len(data.y_test)) == (12, 10)
    assert "val/ join" in data.notes[0]
    shutil.rmtree(root / "test")
    save(root / "test" / "unknown.png")
    data = datasets.load(root)
    assert (len(data.y_train), len(data.y_test)) == (10, 2)
    shutil.copytree(root / "val", root / "valid")
    with pytest.raises(ValueError, match=r"one validation folder.*'val', 'valid'"):
        datasets.load(root)


def test_wrong_classes_and_layouts_are_named(root):
    save(root / "test" / "emu" / "a.png")
    with pytest.raises(ValueError, match="'emu' is found only in the test folder"):
        datasets.load(root)
    (root / "train" / "emu").mkdir()
    with pytest.raises(ValueError, match="'emu' has no images"):
        datasets.load(root)
    with pytest.raises(ValueError, match=r"one folder of images for each class.*5 image"):
        datasets.load(root / "train" / "cat")


def test_images_that_cannot_fit_are_refused(root, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1000))
    with pytest.raises(MemoryError, match=r"20 images of 6×4.*--image-size"):
        datasets.load(root, image_size=(4, 6))


def test_unreadable_images_can_be_skipped(root):
    expected = datasets.load(root)
    save(cut := root / "train" / "cat" / "cut.jpg", size=(100, 80))
    cut.write_bytes(cut.read_bytes()[:-200])
    (root / "test" / "dog" / "loop.png").symlink_to("loop.png")
    (root / "train" / "emu").mkdir()
    (root / "train" / "emu" / "empty.png").touch()
    data = datasets.load(root, skip_unreadable=True)
    assert data.class_names == expected.class_names
    np.testing.assert_array_equal(data.x_train, expected.x_train)
    np.testing.assert_array_equal(data.y_test, expected.y_test)
    assert all(name in data.notes[0] for name in ("cut.jpg", "loop.png", "empty.png"))


@pytest.mark.parametrize("name", ["#recycle", "#snapshot", "@Recycle", "$RECYCLE.BIN"])
def test_a_systems_folder_is_no_class(root, name):
    save(root / "train" / name / "deleted.png")
    save(root / "train" / "cat" / name / "deleted.png")
    (root / "train" / "loop").symlink_to("loop")
    data = datasets.load(root)
    assert (data.class_names, len(data.y_train)) == (("cat", "dog"), 10)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_names_that_are_not_utf8_stay_two_classes(root):
    for old, new in [("cat", b"caf\xe9"), ("dog", b"caf\xe8")]:
        (root / "train" / old).rename(root / "train" / os.fsdecode(new))
    assert datasets.load(root / "train").class_names == (r"caf\xe8", r"caf\xe9")
