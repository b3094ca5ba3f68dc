"""TensorBoard logs of a sweep, laid out for the HParams dashboard."""

import time
from pathlib import Path

import pandas as pd
import tensorflow as tf

from tflogreg.experiments.grid import AXES

_HPARAMS = (*AXES, "seed", "diverged")
_METRICS = ("val_accuracy", "test_accuracy", "val_loss", "test_loss")


def write_logs(table: pd.DataFrame, folder: Path) -> None:
    """One TensorBoard run for each row. A diverged run is listed with no metrics."""
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import summary_v2 as hp

    hparams = [hp.HParam(name, hp.Discrete(table[name].unique().tolist())) for name in _HPARAMS]
    config = hp.hparams_config_pb(hparams, [hp.Metric(name) for name in _METRICS])
    _write_events(folder, [config], step=0)
    for row in table.to_dict("records"):
        name = f"run-{row['run']:0{len(str(len(table)))}}"
        summaries = [hp.hparams_pb({key: row[key] for key in _HPARAMS}, trial_id=name)]
        if not row["diverged"]:
            values = [Summary.Value(tag=key, simple_value=row[key]) for key in _METRICS]
            summaries.append(Summary(value=values))
        _write_events(folder / name, summaries, step=row["epochs"])


def _write_events(folder: Path, summaries: list, step: int) -> None:
    # An event file is a record file; `tf.summary` would start a writer and run ops for each one.
    from tensorboard.compat.proto.event_pb2 import Event

    folder.mkdir()
    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    events += [Event(wall_time=now, step=step, summary=summary) for summary in summaries]
    with tf.io.TFRecordWriter(str(folder / f"events.out.tfevents.{int(now)}.tflogreg")) as writer:
        for event in events:
            writer.write(event.SerializeToString())
