"""`solve` under `tf.distribute`, against the answer of one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tflogreg
from tflogreg.solvers.data import design, spool

pytestmark = pytest.mark.slow

_random = np.random.default_rng(0)
Y = np.sort(_random.integers(0, 3, 200))  # So the smaller shard lacks two of the classes.
X = _random.normal(size=(200, 5)) * [1, 10, 0.1, 1, 1] + Y[:, None]


def _model():
    return tflogreg.models.logistic_regression(5, 3, l2=1e-3, dtype="float64")


@pytest.fixture(scope="module")
def expected():
    model = _model()
    return tflogreg.solve(model, X, Y).objective, np.vstack(model.get_weights())


def test_mirrored_strategy(expected, monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_ROWS", 64)
    monkeypatch.setattr(design, "LARGE", 0)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(33)
    for data in [(X, Y), (strategy.experimental_distribute_dataset(dataset),)]:
        with strategy.scope():
            model = _model()
        assert tflogreg.solve(model, *data).objective == pytest.approx(expected[0], rel=1e-12)
        for copy in strategy.experimental_local_results(model.layers[-1].kernel.value):
            np.testing.assert_allclose(copy, expected[1][:-1], atol=1e-10)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """For each step of worker.py, the report of each worker that lived to give one."""
    data = tmp_path_factory.mktemp("workers") / "data.npz"
    np.savez(data, X, Y)
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    environment = {**os.environ, "PYTHONPATH": str(Path(tflogreg.__file__).parents[1])}
    workers = [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("worker.py"), data],
            env={
                **environment,
                "no_proxy": "127.0.0.1",
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": i}}
                ),
            },
            stdout=subprocess.PIPE,
            text=True,
        )
        for i in range(2)
    ]
    try:
        outputs = [worker.communicate(timeout=180)[0].splitlines() for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    return [[json.loads(lines[i]) for lines in outputs if i < len(lines)] for i in range(5)]


@pytest.mark.parametrize("step", range(3), ids=["uneven", "one empty", "distributed dataset"])
def test_two_workers_give_the_one_process_answer(reports, expected, step):
    first, second = reports[step]
    assert first == second
    assert first[0] == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(first[1], expected[1], atol=1e-10)


def test_bad_data_on_one_worker_is_an_error_on_both(reports):
    assert "Worker 1" in reports[3][0][0]
    assert "nan in row 0" in reports[3][1][0]


def test_a_dead_worker_ends_the_other_with_an_error(reports):
    ((message, weights),) = reports[4]
    assert "Lost contact" in message
    assert weights == reports[3][0][1]
