import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tflogreg.cli import main


def test_flags_set_each_axis(tmp_path, capsys):
    x = np.random.default_rng(0).normal(size=(60, 3))
    y = (x[:, :1] > 0).astype(int)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    flags = "--normalize standardize --optimizer RMSprop --epochs 2 --l2 0,0.1 1 --l1 0.01"
    flags += " --learning-rate 0.1 --batch-size 999 --repeats 2 --seed 5"
    command = ["sweep", str(tmp_path / "a.npz"), "--out", str(tmp_path / "my runs"), *flags.split()]
    assert main(command) == 0
    table = pd.read_csv(tmp_path / "my runs" / "results.csv")
    assert {name: set(table[name]) for name in table.columns[1:9]} == {
        "normalize": {"standardize"},
        "optimizer": {"rmsprop"},
        "learning_rate": {0.1},
        "batch_size": {999},
        "epochs": {2},
        "l1": {0.01},
        "l2": {0, 0.1, 1},
        "seed": {5, 6},
    }
    printed = capsys.readouterr()
    assert "100%" in printed.err
    assert f"{table.test_accuracy[0]:.4f}" in printed.out
    assert f"tensorboard --logdir '{tmp_path / 'my runs' / 'tensorboard'}'" in printed.out
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sweep missing.npz --out out", "missing.npz"),
        ("sweep digits --out out --optimizer adma", "adma"),
        ("sweep digits --out out --l2 -1", "l2"),
        ("compare digits --out out --models forest", "forest"),
    ],
)
def test_a_mistake_gets_one_message_and_no_folder(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_compare_prints_accuracy_and_time(capsys):
    assert main(["compare", "digits", "--models", "lda,softmax"]) == 0
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines()[-3:])
    table = pd.DataFrame(rows, columns=header)
    assert list(table.model) == ["lda", "softmax"]
    assert (table.test_accuracy.astype(float) > 0.9).all()
    assert (table.seconds.astype(float) >= 0).all()


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_real_run_with_no_file_traceback_or_log_noise(tmp_path):
    command = ["sweep", "digits", "--out", str(tmp_path / "out"), "--epochs", "1000000"]
    with subprocess.Popen(
        [sys.executable, "-m", "tflogreg", *command],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores the signal, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            # Each redraw of the bar reads as a line. The second comes after the first steps.
            bars = (line for line in process.stderr if line.startswith("Training"))
            seen = next(bars) + next(bars)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        lines = [line for line in (seen + process.stderr.read()).splitlines() if line]
    assert lines[-1] == "tflogreg: interrupted."
    assert all(line.startswith("Training") and "XLA" not in line for line in lines[:-1])
    assert not list(tmp_path.iterdir())
