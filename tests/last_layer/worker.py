"""One of the two processes that test_workers.py starts. It prints a line of JSON for each step."""

import json
import os
import sys

import numpy as np
import tensorflow as tf

import tflogreg
from tflogreg.solvers.methods import descent

strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
x, y = np.load(sys.argv[1]).values()
with strategy.scope():
    model = tflogreg.models.logistic_regression(x.shape[1], 3, l2=1e-3, dtype="float64")


def report(*data):
    try:
        result = tflogreg.solve(model, *data).objective
    except (ValueError, RuntimeError) as error:
        result = str(error)
    print(json.dumps([result, np.vstack(model.get_weights()).tolist()]), flush=True)


def shard(cut):
    rows = slice(cut, None) if index else slice(cut)
    return x[rows], y[rows]


report(tf.data.Dataset.from_tensor_slices(shard(30)).batch(16))
report(*shard(0))
whole = tf.data.Dataset.from_tensor_slices((x, y)).batch(64)
report(strategy.experimental_distribute_dataset(whole))
report(x * np.nan if index else x, y)
if index:
    descent.StepCounter.count = lambda *_: os._exit(1)
report(2 * x, y)
os._exit(0)  # TensorFlow's own shutdown would wait for the dead worker.
