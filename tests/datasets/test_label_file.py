import numpy as np
import pytest
from PIL import Image

from tflogreg import datasets

CLASSES = {f"{i:03}.jpg": "cat" if i < 5 else "éléphant" for i in range(10)}
ROWS = [f"{name},{label}" for name, label in CLASSES.items()]
CLEAN = "\n".join(["file,class", *ROWS, ""])


def save(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4), (shade,) * 3).save(path, "PNG")


@pytest.fixture
def load(tmp_path):
    for i, name in enumerate(CLASSES):
        save(tmp_path / "photos" / name, i)

    def load(content, **options):
        path = tmp_path / "photos" / "labels.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return datasets.load(path.parent, labels=path, **options)

    return load


def classes_by_shade(data):
    x, y = np.concatenate([data.x_train, data.x_test]), [*data.y_train, *data.y_test]
    return {int(row.max()): data.class_names[label] for row, label in zip(x, y, strict=True)}


SAVED = {
    "clean": CLEAN,
    "no header": "\n".join(ROWS),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and no header": "\ufeff" + "\r\n".join(ROWS),
    "old Mac": CLEAN.replace("\n", "\r"),
    "empty rows": "\n,\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "empty column": "\n".join(f",{row}," for row in ROWS),
    "title": "My photos\nExported,2024\n\n" + CLEAN,
    "quotes and spaces": "\n".join(f'"{name}", "{label} "' for name, label in CLASSES.items()),
    "more columns": CLEAN.replace("\n", ',"a; b; c"\n'),
    "two files joined": CLEAN + CLEAN,
    "reversed": "\n".join(reversed(ROWS)),
    "case of names": CLEAN.replace(".jpg", ".JPG"),
    "case of classes": CLEAN.replace("cat", "Cat", 1),
    "typed by hand": CLEAN.replace("cat", "cat.", 1).replace("1.jpg,cat", "1.jpg,ｃａｔ"),
    "accents": CLEAN.replace("é", "e\u0301"),
    "no endings": CLEAN.replace(".jpg", ""),
    "no zeros": CLEAN.replace(".jpg", "").replace("00", ""),
    "paths": CLEAN.replace("\n0", "\nC:\\me\\photos\\0"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_file_as_spreadsheets_save_it(load, kind):
    data = load(SAVED[kind])
    assert classes_by_shade(data) == dict(enumerate(CLASSES.values()))
    np.testing.assert_array_equal(data.x_test, load(CLEAN).x_test)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "gone.jpg,cat", r"(?s)1 row.*--skip-unreadable.*line 12: gone\.jpg"),
        ("gone,cat\n" + "\n".join(ROWS), "line 1: gone"),
        (CLEAN + "000.JPG,dog", "'cat' in line 2 and 'dog' in line 12"),
        ("\n".join(f"{label},{name}" for name, label in CLASSES.items()), "names in column 2"),
        ("\n".join(f"{i},{row}" for i, row in enumerate(ROWS)), "names in column 2"),
        ("\n".join(CLASSES), "no class beside them"),
        ("a.png,cat\nb.png,dog", "no name of an image.*'b.png'"),
        (CLEAN.replace("cat", '"cat', 1), "quotation mark"),
        (CLEAN.replace("éléphant", "cat"), "two classes"),
        ("\n", "an empty file"),
        (CLEAN.encode("cp1252"), "line 7.*CSV UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_a_name_that_fits_two_files_needs_its_folder(load, tmp_path):
    for shade, folder in enumerate(["a", "b"], 10):
        save(tmp_path / "photos" / folder / "x.png", shade)
    with pytest.raises(ValueError, match=r"Line 12.*fits.*a.x\.png and .*b.x\.png"):
        load(CLEAN + "x.png,cat")
    with pytest.raises(ValueError, match=r"line 12: c/x\.png"):
        load(CLEAN + "c/x.png,cat")
    found = classes_by_shade(load(CLEAN + "a/x.png,A\nb\\x.png,a"))
    assert (found[10], found[11]) == ("A", "a")


def test_what_is_left_out_is_told(load, tmp_path):
    (tmp_path / "photos" / "009.jpg").write_text("damaged")
    content = CLEAN.replace("000.jpg,cat", "000.jpg,").replace("001", "gone")
    data = load(content, skip_unreadable=True)
    assert sorted(classes_by_shade(data)) == list(range(2, 9))
    notes = "\n".join(data.notes)
    for words in ("no class, such as line 2", "line 3: gone.jpg", "2 image(s)", "009.jpg: the"):
        assert words in notes


def test_a_test_folder_stays_the_test_set(load, tmp_path):
    rows = []
    for i, name in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        save(tmp_path / "photos" / f"{name}.png", 20 + i)
        rows.append(f"{name}.png,{name[-1]}")
    assert load("\n".join(rows)).x_test[:, 0, 0, 0].tolist() == [22, 23]


def test_labels_need_a_folder_and_a_file(load, tmp_path):
    with pytest.raises(ValueError, match="must be a folder of images"):
        datasets.load("digits", labels="a.csv")
    with pytest.raises(FileNotFoundError, match=r"a\.csv"):
        datasets.load(tmp_path / "photos", labels=tmp_path / "a.csv")
    with pytest.raises(ValueError, match="--labels"):
        datasets.load(tmp_path / "photos")
