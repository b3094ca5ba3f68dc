"""What every command does with its input files."""

import io
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tflogreg import datasets
from tflogreg.cli import main

STORED = Path(__file__).parents[1] / "stored"
SWEEP = "sweep --normalize none --optimizer sgd --epochs 1 --l2 0"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "0.2" / "compare", "run")
    Path("photos").mkdir()
    rows = ["\ufeffFile;Class"]
    for i in range(20):
        pixels = np.random.default_rng(i).integers(0, 100, (4, 6, 3), np.uint8)
        pixels[..., 2 * (i % 2)] += 150
        Image.fromarray(pixels).save(f"photos/{i}.png")
        rows.append(f"{i}.png;{['red', 'blue'][i % 2]}")
    Path("labels.csv").write_text("\n".join(rows), encoding="utf-8")


@pytest.mark.parametrize("command", ["compare --models lda", SWEEP])
def test_labels_are_read_and_bad_files_skipped(capsys, command):
    name, *flags = command.split()
    arguments = [name, "photos", "--labels", "labels.csv", "--out", "out", *flags]
    Path("photos/3.png").write_text("damaged")
    assert main(arguments) == 2
    assert "--skip-unreadable" in capsys.readouterr().err
    assert main([*arguments, "--skip-unreadable"]) == 0
    printed = capsys.readouterr().out
    assert "'red' (10), 'blue' (9)" in printed
    assert "3.png: the file is damaged" in printed
    settings = json.loads(Path("out/settings.json").read_text())
    assert (settings["labels"], settings["skip_unreadable"]) == ("labels.csv", True)


@pytest.mark.parametrize(
    "command",
    [
        "predict run/best.keras photos --out run/best.keras",
        "predict run photos --out photos/../run/best.keras",
        "predict run photos --out run/settings.json",
        "predict run photos --out photos/0.png",
        "predict run photos --out link",
        "compare photos --labels labels.csv --features run/best.keras --out run",
        "sweep photos --labels run/results.csv --out run",
    ],
)
def test_an_output_never_replaces_an_input(tmp_path, capsys, command):
    os.symlink("photos/1.png", "link")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert main([*command.split(), "--overwrite"]) == 2
    assert "must not replace an input" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    "command",
    ["predict run photos", "compare photos --labels labels.csv --features run/best.keras"],
)
def test_a_model_with_damaged_weights_is_named(capsys, command):
    path = Path("run/best.keras")
    with zipfile.ZipFile(path) as archive:
        weights = archive.read("model.weights.h5")
    content = bytearray(path.read_bytes())
    content[content.index(weights) + len(weights) - 20] ^= 1
    path.write_bytes(content)
    assert main(command.split()) == 2
    message = capsys.readouterr().err
    assert "best.keras" in message and "checksum" in message


@pytest.mark.skipif(os.name != "posix", reason="It sets POSIX modes.")
def test_predict_keeps_the_users_folders_and_a_private_files_mode():
    (mine := Path("o/.unfinished-thesis/old/a.txt")).parent.mkdir(parents=True)
    mine.write_text("mine")
    (out := Path("o/labels.csv")).touch(0o600)
    assert main(["predict", "run", "photos", "--out", str(out), "--overwrite"]) == 0
    assert (mine.read_text(), out.stat().st_mode & 0o777) == ("mine", 0o600)
    # The output names files from the working folder, and serves as a labels file.
    data = datasets.load("photos", labels=out)
    assert (len(data.y_train), data.class_names) == (16, ("blue", "red"))


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    os.rename("photos/0.png", "猫.png")
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    assert main(["predict", "run", "猫.png", "--top", "2", "--min-probability", "0.5"]) == 0
    lines = stream.buffer.getvalue().decode().splitlines()
    assert [line.split(",")[:2] for line in lines[1:]] == [["猫.png", "red"], ["猫.png", ""]]


@pytest.mark.parametrize(("release", "command"), [("0.1", "compare --models lda"), ("0.2", SWEEP)])
def test_a_folder_of_an_earlier_format_is_overwritten(release, command):
    shutil.copytree(STORED / release / "compare", "old")
    name, *flags = command.split()
    flags += ["--labels", "labels.csv", "--out", "old", "--overwrite"]
    assert main([name, "photos", *flags, "--features", "run/best.keras"]) == 0
    assert not Path("old/softmax.keras").exists()
    assert main(["evaluate", "old", "photos", "--labels", "labels.csv"]) == 0
