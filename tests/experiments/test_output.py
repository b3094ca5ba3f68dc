import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tflogreg import datasets
from tflogreg.experiments import output

DATA = datasets.from_arrays([[0], [1]], [0, 1], [[0]], [0])


def write(out, text, overwrite=False, name="results.csv", during=lambda: None):
    with output.result_folder(out, [name, output.SETTINGS], overwrite) as folder:
        (folder / name).write_text(text)
        during()
        output.write_settings(folder, text, DATA)


def contents(out):
    return {path.name: path.read_text() for path in out.iterdir()}


def interrupt():
    raise KeyboardInterrupt


def test_results_are_replaced_only_when_asked_and_other_files_never(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, "first")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(tmp_path, "second", during=pytest.fail)
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        write(tmp_path, "second", overwrite=True, name="notes.txt")
    with pytest.raises(FileExistsError, match="must be a folder"):
        write(tmp_path / "notes.txt", "second", overwrite=True)
    assert contents(tmp_path) == before
    write(tmp_path, "second", overwrite=True, name="other.csv")
    assert set(contents(tmp_path)) == {"notes.txt", "other.csv", "settings.json"}


def test_results_that_arrive_in_the_meantime_are_kept(tmp_path):
    with pytest.raises(FileExistsError):
        write(tmp_path, "slow", during=lambda: write(tmp_path, "quick"))
    assert contents(tmp_path)["results.csv"] == "quick"


def test_an_interrupt_leaves_no_new_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "a" / "b", "first", during=interrupt)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("move", range(4))
def test_an_interrupt_at_any_move_keeps_the_earlier_results(tmp_path, monkeypatch, move):
    write(tmp_path, "first")
    before, rename, count = contents(tmp_path), Path.rename, iter(range(99))

    def rename_then_interrupt(source, target):
        rename(source, target)
        if next(count) == move:
            interrupt()

    monkeypatch.setattr(Path, "rename", rename_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "second", overwrite=True)
    assert contents(tmp_path) == before


KILLED = """
import os, sys
from pathlib import Path
from tflogreg import datasets
from tflogreg.experiments import output

rename, moves = Path.rename, iter(range(99))
def die_or_rename(source, target):
    if next(moves) == int(sys.argv[2]):
        os._exit(9)
    rename(source, target)
Path.rename = die_or_rename
with output.result_folder(sys.argv[1], ["other.csv", "settings.json"], True) as folder:
    (folder / "other.csv").write_text("killed")
    output.write_settings(folder, "killed", datasets.from_arrays([[0], [1]], [0, 1], [[0]], [0]))
"""


@pytest.mark.parametrize("move", range(5))
def test_the_next_run_undoes_what_a_killed_one_left(tmp_path, move):
    write(tmp_path, "first")
    before = contents(tmp_path)
    environment = os.environ | {"PYTHONPATH": str(Path(output.__file__).parents[2])}
    command = [sys.executable, "-c", KILLED, tmp_path, str(move)]
    assert subprocess.run(command, env=environment).returncode == 9
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(tmp_path, "second")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("command", ["sweep", "compare"])
def test_overwriting_a_stored_folder_keeps_the_users_files(tmp_path, release, command):
    out = shutil.copytree(Path(__file__).parents[1] / "stored" / release / command, tmp_path / "a")
    mine = ["notes.txt", "tensorboard/my-cnn/events.out.tfevents.1.pc", "tensorboard/run-1/a.txt"]
    for name in [*mine, ".unfinished-essay/draft.txt", ".unfinished-x1y2/new/results.csv"]:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    log = "tensorboard/run-2/events.out.tfevents.5.tflogreg"
    with output.result_folder(out, [output.LOGS, output.SETTINGS], overwrite=True) as folder:
        (folder / log).parent.mkdir(parents=True)
        (folder / log).touch()
        output.write_settings(folder, "sweep", DATA)
    left = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert left == {*mine, ".unfinished-essay/draft.txt", log, "settings.json"}
