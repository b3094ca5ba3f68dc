import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import tflogreg
from tflogreg.cli import main

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(tflogreg.__file__).parents[1])}
ENVIRONMENT.pop("TF_CPP_MIN_LOG_LEVEL", None)
posix_only = pytest.mark.skipif(os.name != "posix", reason="It sends a POSIX signal.")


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
    assert "100%" not in printed.err  # A log gets no progress bars.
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
        ("compare digits --out out --features patchs", "patchs"),
        ("compare digits --out out --image-size 0", "image_size"),
        ("compare digits --out out --labels a.csv", "folder of images"),
        ("evaluate nowhere digits --out out", "nowhere"),
        ("predict . a.jpg --top 0", "top"),
        ("predict . a.jpg --min-probability 90", "from 0 to 1"),
        ("predict nowhere a.jpg --out out.csv", "nowhere"),
    ],
)
def test_a_mistake_gets_one_message_and_no_folder(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_help_and_mistakes_import_nothing_slow(tmp_path):
    code = """
import contextlib, sys
from tflogreg.cli import main
for command in ["-h", "sweep -h", "compare -h", "predict -h", "sweep digits --epochs x"]:
    with contextlib.suppress(SystemExit):
        main(command.split())
for flags in ["--l2 -1", "--optimizer adma", "--normalize x", "--features a.keras", "--seed -1"]:
    assert main(["sweep", "digits", *flags.split()]) == 2
assert main(["compare", "digits", "--models", "x"]) == main(["compare", "a.npz"]) == 2
assert main(["predict", "a", "b"]) == main(["evaluate", "a", "digits"]) == 2
assert not {"tensorflow", "keras", "pandas", "sklearn", "matplotlib"} & set(sys.modules)
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_commands_ignore_how_keras_is_set(tmp_path):
    settings = {"backend": "absent", "floatx": "float16", "image_data_format": "channels_first"}
    (tmp_path / "keras.json").write_text(json.dumps({**settings, "x64_mode": "off"}))
    x = np.random.default_rng(0).integers(0, 256, (40, 6, 6, 3), np.uint8)
    y = np.arange(40) % 2
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    np.save(tmp_path / "new.npy", x)
    for variable, flags in [
        ("", "compare a.npz --models lda --out run"),
        ("jax", "predict run new.npy --out labels.csv"),
    ]:
        environment = ENVIRONMENT | {"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": variable}
        command = [sys.executable, "-m", "tflogreg", *flags.split()]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    model = keras.models.load_model(tmp_path / "run" / "best.keras")
    labels = pd.read_csv(tmp_path / "labels.csv")["class"]
    np.testing.assert_array_equal(labels, tflogreg.models.predict_classes(model, x))


def test_compare_prints_the_scores_and_the_winner(capsys):
    assert main(["compare", "digits", "--models", "lda,softmax"]) == 0
    printed = capsys.readouterr().out
    for words in ("balanced accuracy", "log loss", "The winner is", "--out DIR"):
        assert words in printed
    for name in (
        "linear discriminant analysis",
        "softmax regression",
        "always the commonest class",
    ):
        (line,) = (line for line in printed.splitlines() if line.startswith(name))
        accuracy = float([word for word in line.split() if "%" in word][1][:-1])
        assert accuracy < 11 if "commonest" in name else accuracy > 90


def test_sweep_has_a_default_folder_that_predict_takes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--image-size 6x4 --optimizer sgd --normalize rescale --l2 0"
    assert main(["sweep", "digits", *flags.split()]) == 0
    (out,) = Path("runs").iterdir()
    printed = capsys.readouterr().out
    assert "(4, 6, 1)" in printed
    assert "still improving" in printed
    np.save("new.npy", np.zeros((2, 8, 8), np.uint8))
    assert main(["predict", str(out), "new.npy"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], len(lines)) == ("row,class,probability", 3)
    assert main(["predict", str(out), "new.npy", "gone.jpg", "--out", "labels.csv"]) == 1
    assert "gone.jpg" in capsys.readouterr().err
    assert len(pd.read_csv("labels.csv")) == 2


@posix_only
def test_an_interrupt_that_a_library_replaces_still_ends_the_run(tmp_path, monkeypatch, capsys):
    def save(model, path):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise RuntimeError("can't write") from None

    monkeypatch.setattr(keras.Model, "save", save)
    assert main(["compare", "digits", "--models", "lda", "--out", str(tmp_path / "out")]) == 130
    assert "Traceback" not in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(
    ("number", "cue"), [(signal.SIGINT, "tensorflow.python"), (signal.SIGTERM, "Training")]
)
def test_a_signal_ends_a_real_run_with_no_file_traceback_or_log_noise(tmp_path, number, cue):
    command = ["sweep", "digits", "--out", str(tmp_path / "out"), "--epochs", "1000000"]
    flags = ["-X", "importtime", "-m", "tflogreg"]  # This shows that start-up has begun.
    if cue == "Training":  # The bar is drawn only on a terminal.
        code = "import sys; sys.stderr.isatty = lambda: True; import tflogreg.cli as cli; "
        flags = ["-c", code + "sys.exit(cli.main())"]
    with subprocess.Popen(
        [sys.executable, *flags, *command],
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores the signal, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            # Each redraw of the bar reads as a line. The second comes after the first steps.
            seen = ""
            for line in process.stderr:
                seen += line
                if seen.count(cue) >= 2:
                    break
            process.send_signal(number)
            seen += process.stderr.read()
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert seen.splitlines()[-1] == "tflogreg: interrupted."
    assert "Traceback" not in seen and "cuInit" not in seen
    assert "XLA service" not in seen
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command", ["compare --models lda", "sweep --normalize none --optimizer sgd --epochs 1 --l2 0"]
)
def test_the_classes_and_their_sizes_are_printed(tmp_path, capsys, command):
    y = np.repeat(["cats", "dogs", "to sort"], [30, 40, 2])
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(72, 3)), y=y)
    name, *flags = command.split()
    assert main([name, str(tmp_path / "a.npz"), "--out", str(tmp_path / "out"), *flags]) == 0
    printed = capsys.readouterr().out
    assert "'dogs' (40), 'cats' (30), 'to sort' (2)." in printed
    assert "no test rows: 'to sort'." in printed
