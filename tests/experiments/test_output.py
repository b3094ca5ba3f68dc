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
