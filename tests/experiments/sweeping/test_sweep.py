import dataclasses
import gc
import json
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

from tflogreg import datasets, models
from tflogreg.experiments import Grid, findings, sweep
from tflogreg.experiments.sweeping import training
from tflogreg.experiments.sweeping.grid import OPTIMIZER_NAMES
from tflogreg.experiments.sweeping.stack import Stack
from tflogreg.kernels.tensorflow import routes

DIGITS = datasets.load("digits")
SMALL = Grid(normalize="rescale", optimizer="sgd", epochs=[1, 3], l2=[0, 0.1], learning_rate=0.5)


def run(grid, data=DIGITS, **options):
    return sweep(data, grid, progress=False, **options)


def by_settings(table):
    return table.drop(columns="run").sort_values(["seed", "l2", "epochs"], ignore_index=True)


@pytest.fixture(scope="module")
def small():
    return run(SMALL)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    grid = dataclasses.replace(SMALL, normalize=["standardize", None], l2=[0, 0.1, 1e6], repeats=2)
    return out, run(grid, out=out)


def test_the_default_grid():
    grid = Grid()
    assert len(grid) == 80
    assert list(grid.optimizer_configs()) == [("adam", 0.001), ("sgd", 0.01)]
    assert len(Grid(optimizer="SGD", learning_rate=[None, 0.01], l2=[0, 0.0])) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": "minmax"}, "standardize"),
        ({"optimizer": "adma"}, "adam.*adma"),
        ({"optimizer": ["adam", keras.optimizers.Adam(name="Adam")]}, "own name"),
        ({"epochs": [0]}, "epochs"),
        ({"l2": [-1]}, "l2"),
        ({"l1": float("nan")}, "l1"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"batch_size": []}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"repeats": 10**9}, "up to 100,000 runs"),
    ],
)
def test_a_bad_grid_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Grid(**options)


def test_the_folder_holds_what_the_table_says(saved):
    out, result = saved
    table = pd.read_csv(out / "results.csv")
    pd.testing.assert_frame_equal(table, result.table)
    assert len(table.drop_duplicates(["normalize", "epochs", "l2", "seed"])) == len(table) == 24
    assert table.val_accuracy.idxmax() == 0
    predicted = models.predict_classes(keras.models.load_model(out / "best.keras"), DIGITS.x_test)
    assert np.mean(predicted == DIGITS.y_test) == pytest.approx(table.test_accuracy[0])
    settings = json.loads((out / "settings.json").read_text())
    assert settings["format_version"] == 3
    assert settings["versions"]["keras"] == keras.__version__
    assert settings["files"] == sorted(path.name for path in out.iterdir())
    assert len(Grid(**settings["grid"])) == 24


def test_a_diverged_run_is_marked_and_spoils_no_other(saved):
    table = saved[1].table
    assert (table.diverged == (table.l2 == 1e6)).all()
    assert (table.test_accuracy.isna() == table.diverged).all()
    alone = run(dataclasses.replace(SMALL, normalize="standardize")).table
    beside = table.query("normalize == 'standardize' and seed == 0 and not diverged")
    pd.testing.assert_frame_equal(by_settings(beside), by_settings(alone), rtol=1e-4)


def test_tensorboard_lists_every_run_with_its_settings_and_scores(saved):
    out, result = saved
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(out))
    events.Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(out))
    backend = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=99, allowed_statuses=api_pb2.Status.values()
    )
    groups = list_session_groups.Handler(context.RequestContext(), backend, "", request).run()
    assert groups.total_size == len(result.table)
    for group, row in zip(groups.session_groups, result.table.itertuples(), strict=True):
        assert group.hparams["normalize"].string_value == row.normalize
        assert group.hparams["l2"].number_value == row.l2
        metrics = {metric.name.tag: metric.value for metric in group.metric_values}
        assert metrics.get("test_accuracy", np.nan) == pytest.approx(row.test_accuracy, nan_ok=True)


def test_the_seed_decides_everything_and_test_labels_nothing(small):
    relabelled = dataclasses.replace(DIGITS, y_test=DIGITS.y_test[::-1])
    again = run(SMALL, relabelled)
    same = small.table.columns.drop(["test_accuracy", "test_loss"])
    pd.testing.assert_frame_equal(again.table[same], small.table[same], check_exact=True)
    np.testing.assert_array_equal(again.model.get_weights()[0], small.model.get_weights()[0])


def test_held_out_rows_are_a_tenth_and_are_not_trained_on(small):
    held = datasets.stratified_split(DIGITS.y_train, 0.1, seed=0)[1]
    correct = models.predict_classes(small.model, DIGITS.x_train[held]) == DIGITS.y_train[held]
    assert small.table.val_accuracy[0] == pytest.approx(correct.mean())
    x = DIGITS.x_train.copy()
    x[held] = 0
    blanked = run(SMALL, dataclasses.replace(DIGITS, x_train=x)).table
    assert by_settings(blanked).test_loss.equals(by_settings(small.table).test_loss)


def test_a_grid_split_into_small_stacks_gives_the_same_runs(small, monkeypatch):
    sizes = []
    monkeypatch.setattr(training, "STACK_BYTES", 90_000)
    monkeypatch.setattr(training, "Stack", lambda *args: sizes.append(args[2]) or Stack(*args))
    split = run(dataclasses.replace(SMALL, l2=[0, 0.01, 0.1])).table.query("l2 != 0.01")
    assert sizes == [2]
    pd.testing.assert_frame_equal(by_settings(split), by_settings(small.table), rtol=1e-4)


def test_a_clipped_norm_does_not_leak_between_runs():
    optimizer = keras.optimizers.SGD(global_clipnorm=0.1)
    grid = dataclasses.replace(SMALL, optimizer=optimizer, l2=[100, 0])
    together = run(grid).table.query("l2 == 0")
    alone = run(dataclasses.replace(grid, l2=0)).table
    pd.testing.assert_frame_equal(by_settings(together), by_settings(alone))
    assert not optimizer.built


def test_every_optimizer_that_keras_can_build_by_name_is_known():
    classes = [c for c in vars(keras.optimizers).values() if isinstance(c, type)]
    names = {c.__name__.lower() for c in classes if issubclass(c, keras.optimizers.Optimizer)}
    assert {name for name in names if not name.endswith("optimizer")} <= set(OPTIMIZER_NAMES)


def test_the_saved_model_holds_no_optimizer_slots(tmp_path):
    run(dataclasses.replace(SMALL, optimizer="adam", learning_rate=None, l2=0), out=tmp_path)
    optimizer = keras.models.load_model(tmp_path / "best.keras").optimizer
    assert [variable.shape for variable in optimizer.variables] == [(), ()]


def test_a_run_with_the_users_own_schedule_is_saved_so_that_it_loads(tmp_path):
    inner = keras.optimizers.SGD(lambda: 0.5)
    grid = dataclasses.replace(SMALL, learning_rate=None, l2=0)
    scaled = keras.optimizers.LossScaleOptimizer(inner, name="scaled")
    table = run(dataclasses.replace(grid, optimizer=[inner, scaled]), out=tmp_path).table
    assert (table.learning_rate == 0.5).all()
    assert (table.query("epochs == 3").test_accuracy > 0.85).all()
    assert keras.models.load_model(tmp_path / "best.keras").optimizer.learning_rate == 0.5


def test_a_device_with_no_xla_gives_the_same_runs(small, monkeypatch):
    function = tf.function

    def without_compiler(*args, jit_compile=None, **kwargs):
        if jit_compile:
            raise tf.errors.NotFoundError(None, None, "could not find registered platform")
        return function(*args, **kwargs)

    monkeypatch.setattr(tf, "function", without_compiler)
    monkeypatch.setattr(routes, "xla_works", routes.xla_works.__wrapped__)
    pd.testing.assert_frame_equal(run(SMALL).table, small.table, rtol=1e-4)


def test_a_sweep_frees_its_stacks_and_its_copy_of_the_data(monkeypatch):
    references = []

    def watched(*arguments):
        made = Stack(*arguments)
        references.extend(map(weakref.ref, [made, made._kernel.value, arguments[4]]))
        return made

    monkeypatch.setattr(training, "Stack", watched)
    run(SMALL)
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_undertrained_runs_are_told_from_unstable_ones():
    grid = Grid(optimizer="sgd", l2=0)
    table = run(grid).table
    assert table.query("normalize == 'rescale'").still_improving.all()
    assert "still improving" in findings(table, 359)[0].verdict
    longer = run(dataclasses.replace(grid, normalize="none", epochs=[30], learning_rate=1)).table
    assert not longer.still_improving.any()


def test_standardizing_keeps_timestamps_apart():
    seconds = np.random.default_rng(0).uniform(0, 50, (400, 1))
    data = datasets.from_arrays(1.7e9 + seconds, seconds > 25)
    result = run(dataclasses.replace(SMALL, normalize="standardize"), data)
    assert result.table.test_accuracy[0] > 0.95
    accuracy = np.mean(models.predict_classes(result.model, data.x_test) == data.y_test)
    assert accuracy == pytest.approx(result.table.test_accuracy[0])


def test_when_every_run_diverges_nothing_is_written(tmp_path):
    with pytest.raises(ValueError, match="Every run diverged"):
        run(dataclasses.replace(SMALL, l2=1e6), out=tmp_path / "a" / "b")
    assert not list(tmp_path.iterdir())
