import itertools
import os
import shutil
from pathlib import Path

import pytest

from tflogreg import datasets
from tflogreg.experiments.results import layout, writing

DATA = datasets.from_arrays([[0], [1]], [0, 1], [[0]], [0])


def write(out, text, overwrite=False, name="results.csv", during=lambda: None):
    with writing.result_folder(out, [name, layout.SETTINGS], overwrite) as folder:
        (folder / name).write_text(text)
        during()
        layout.write_settings(folder, text, DATA)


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


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("move", range(4))
def test_a_failure_at_any_move_keeps_the_earlier_results(tmp_path, monkeypatch, move, error):
    write(tmp_path, "first")
    before, replace, count = contents(tmp_path), os.replace, itertools.count()

    def failing(source, target):
        fails = next(count) == move
        if not (fails and error is OSError):  # An interrupt can arrive just after a move.
            replace(source, target)
        if fails:
            raise error

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(error):
        write(tmp_path, "second", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moves", range(1, 4))
def test_a_swap_that_cannot_be_undone_loses_nothing_and_is_no_result(tmp_path, monkeypatch, moves):
    write(tmp_path, "first")
    before, replace, count = contents(tmp_path), os.replace, itertools.count()
    monkeypatch.setattr(
        os, "replace", lambda *paths: replace(*paths) if next(count) < moves else interrupt()
    )
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "second", overwrite=True)
    left = {(path.name, path.read_text()) for path in tmp_path.rglob("*") if path.is_file()}
    assert left >= set(before.items())
    assert layout.read_settings(tmp_path) is None


@pytest.mark.skipif(os.name != "posix", reason="It sets POSIX modes.")
def test_a_replaced_file_keeps_its_mode_and_a_new_one_gets_the_usual(tmp_path):
    write(tmp_path, "first")
    (tmp_path / "labels.csv").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    write(tmp_path, "second", overwrite=True)
    with writing.result_file(tmp_path / "labels.csv", overwrite=True) as path:
        path.write_text("second")
    assert all("second" in text for text in contents(tmp_path).values())
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("command", ["sweep", "compare"])
def test_overwriting_a_stored_folder_keeps_the_users_files(tmp_path, release, command):
    out = shutil.copytree(Path(__file__).parents[2] / "stored" / release / command, tmp_path / "a")
    mine = ["notes.txt", "tensorboard/my-cnn/events.out.tfevents.1.pc", "tensorboard/run-1/a.txt"]
    mine += [".unfinished-essay/draft.txt", ".unfinished-thesis/old/a.txt"]
    for name in mine:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    log = "tensorboard/run-2/events.out.tfevents.5.tflogreg"
    with writing.result_folder(out, [layout.LOGS, layout.SETTINGS], overwrite=True) as folder:
        (folder / log).parent.mkdir(parents=True)
        (folder / log).touch()
        layout.write_settings(folder, "sweep", DATA)
    left = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert left == {*mine, log, "settings.json"}
