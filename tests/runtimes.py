"""Running an exported model where it is meant to run."""

import json

import numpy as np
import onnxruntime
import tensorflow as tf


def run_exported(path, x):
    """The outputs for the rows `x`, and the description beside the model."""
    beside = path / "classes.json" if path.is_dir() else path.with_name(f"{path.name}.json")
    description = json.loads(beside.read_bytes())
    x = np.asarray(x, description["input_dtype"])
    if path.suffix == ".onnx":
        [found] = onnxruntime.InferenceSession(path).run(None, {"inputs": x})
    elif path.suffix == ".tflite":
        [found] = tf.lite.Interpreter(str(path)).get_signature_runner()(inputs=x).values()
    else:
        loaded = tf.saved_model.load(path)
        found = loaded.serve(x).numpy()
    return found, description
