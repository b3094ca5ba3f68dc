"""TensorBoard logs of a sweep, laid out for the HParams dashboard."""

import time
from pathlib import Path
from typing import Any

import pandas as pd
import tensorflow as tf

from tflogreg.experiments.sweeping.effects import varied_axes
from tflogreg.experiments.sweeping.grid import AXES

_HPARAMS = (*AXES, "seed", "diverged")
_METRICS = ("val_accuracy", "test_accuracy", "val_loss", "test_loss")


def write_logs(table: pd.DataFrame, folder: Path) -> None:
    """One TensorBoard run for each row. A diverged run is listed with no metrics."""
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import summary_v2 as hp

    _write_events(folder, [_experiment(table)], step=0)
    for row in table.to_dict("records"):
        name = f"run-{row['run']:0{len(str(len(table)))}}"
        summaries = [hp.hparams_pb({key: row[key] for key in _HPARAMS}, trial_id=name)]
        if not row["diverged"]:
            values = [Summary.Value(tag=key, simple_value=row[key]) for key in _METRICS]
            summaries.append(Summary(value=values))
        _write_events(folder / name, summaries, step=row["epochs"])


def _experiment(table: pd.DataFrame) -> Any:
    """The summary that declares the dashboard's columns."""
    from tensorboard.plugins.hparams import plugin_data_pb2
    from tensorboard.plugins.hparams import summary_v2 as hp

    hparams = [hp.HParam(name, hp.Discrete(table[name].unique().tolist())) for name in _HPARAMS]
    summary = hp.hparams_config_pb(hparams, [hp.Metric(name) for name in _METRICS])
    # The dashboard shows five columns at first, and prefers those that are marked as differing.
    plugin = summary.value[0].metadata.plugin_data
    content = plugin_data_pb2.HParamsPluginData.FromString(plugin.content)
    varied = varied_axes(table)
    for column in content.experiment.hparam_infos:
        column.differs = column.name in varied or (
            column.name == "seed" and table.seed.nunique() > 1
        )
    plugin.content = content.SerializeToString()
    return summary


def _write_events(folder: Path, summaries: list, step: int) -> None:
    # Events are written as plain records, because `tf.summary` is slow to start for each file.
    from tensorboard.compat.proto.event_pb2 import Event

    folder.mkdir()
    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    events += [Event(wall_time=now, step=step, summary=summary) for summary in summaries]
    with tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{int(now)}.tflogreg")) as writer:
        for event in events:
            writer.write(event.SerializeToString())
