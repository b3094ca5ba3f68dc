"""`solve` on KerasHub's pretrained tasks. They need the `pretrained` extra and the network."""

import keras_hub
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import tflogreg


def assert_objective_is_the_tasks_own(solution, task, x, y, l2):
    losses = -log_softmax(task.predict(x, verbose=0), -1)[np.arange(len(y)), y]
    penalty = l2 * np.square(task.output_dense.kernel.numpy()).sum()
    assert solution.converged
    assert solution.objective == pytest.approx(losses.mean() + penalty, rel=1e-4)


def test_an_image_classifier_takes_raw_images():
    task = keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k", num_classes=3)
    task.preprocessor.image_size = (64, 64)
    x = np.random.default_rng(0).integers(0, 256, (36, 20, 30, 3), np.uint8)
    y = np.arange(36) % 3
    for data in [(x, y), (list(x), y), (tf.data.Dataset.from_tensor_slices((x, y)).batch(20),)]:
        assert_objective_is_the_tasks_own(tflogreg.solve(task, *data, l2=0.1), task, x, y, 0.1)


def test_a_text_classifier_takes_raw_text():
    name = "hf://distilbert/distilbert-base-uncased"
    task = keras_hub.models.TextClassifier.from_preset(name, num_classes=2)
    task.preprocessor.sequence_length = 12
    texts = ["A joy to watch.", "Dull and far too long.", "I loved it.", "A waste of an evening."]
    y = [1, 0, 1, 0]
    solution = tflogreg.solve(task, texts, y, l2=1e-3)
    assert_objective_is_the_tasks_own(solution, task, texts, y, 1e-3)
    for x in (np.array(texts), pd.Series(texts)):
        assert tflogreg.solve(task, x, y, l2=1e-3).objective == pytest.approx(solution.objective)

    tokens, task.preprocessor = task.preprocessor(texts), None
    assert tflogreg.solve(task, tokens, y, l2=1e-3).objective == pytest.approx(solution.objective)
