"""Refuses another Keras backend. Every part that uses TensorFlow imports this through `kernels`."""

import keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        "The losses, layers and models of tflogreg need Keras's TensorFlow backend, but Keras uses "
        f"{keras.backend.backend()!r}. Set the environment variable KERAS_BACKEND=tensorflow "
        "before Keras is imported. `tflogreg.estimators` works with any backend."
    )
