"""The fused classifier is TensorFlow's alone, and says so."""

import keras
import pytest

from tflogreg import models


@pytest.mark.skipif(keras.config.backend() == "tensorflow", reason="It works with TensorFlow.")
def test_other_backends_refuse_it():
    with pytest.raises(ImportError, match="`FusedSoftmaxClassifier` needs Keras's TensorFlow"):
        models.FusedSoftmaxClassifier(keras.layers.Dense(4), 3)
