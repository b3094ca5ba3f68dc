import shutil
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
        return np.asarray(image.convert("RGBA"))[..., :3]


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
    save(tmp_path / "Train" / "ant" / "a.png")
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


@pytest.mark.parametrize("keep", [0, 0.1, 0.97])
def test_a_corrupt_image_is_named(root, keep):
    path = root / "test" / "dog" / "broken.jpg"
    save(path)
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"Can't read.*broken\.jpg"):
        datasets.load(root)


@pytest.mark.parametrize("name", ["train/cat/0.png", "test/dog/z.png"])
def test_an_odd_size_is_named_even_if_it_comes_first(root, name):
    save(root / name, size=(4, 6))
    with pytest.raises(ValueError, match=f"most are 6×4.*4×6 in .*{name}"):
        datasets.load(root)


def test_wrong_classes_and_layouts_are_named(root):
    save(root / "test" / "emu" / "a.png")
    with pytest.raises(ValueError, match="'emu' is found only in the test folder"):
        datasets.load(root)
    (root / "train" / "emu").mkdir()
    with pytest.raises(ValueError, match="'emu' has no images"):
        datasets.load(root)
    with pytest.raises(ValueError, match=r"must hold train/<class>/.*'cat'"):
        datasets.load(root / "train")


def test_images_that_cannot_fit_are_refused_unread(root, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1000))
    monkeypatch.setattr(datasets.folder.images, "read_images", None)
    with pytest.raises(MemoryError, match="20 images of 6×4"):
        datasets.load(root)
