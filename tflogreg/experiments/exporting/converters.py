"""Writing a Keras model in each format, with only the operations that its runtime has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tflogreg import layers
from tflogreg.layers.resample import separably


def write(model: keras.Model, kind: str, path: Path) -> None:
    """Export `model`, whose layers may be changed on the way."""
    taken = model.inputs[0]
    signature = [tf.TensorSpec((None, *taken.shape[1:]), taken.dtype, name="inputs")]
    options = {"verbose": False, "input_signature": signature}
    if kind == "saved_model":
        model.export(path, **options)
        return
    for layer in _all_layers(model):
        if isinstance(layer, keras.layers.Resizing) and layer.interpolation == "bicubic":
            _resize_by_products(layer)
    if kind == "onnx":
        _write_onnx(model, signature, path)
    else:
        builtins = {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}
        model.export(path, format="litert", target_spec=builtins, **options)


def _all_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    is_frozen = isinstance(layer, layers.Frozen)
    for inner in [layer.model] if is_frozen else getattr(layer, "layers", []):
        yield from _all_layers(inner)


def _resize_by_products(layer: keras.layers.Resizing) -> None:
    """Makes a bicubic layer, which TFLite lacks and release 0.2 saved, two matrix products."""
    shape = (layer.get_build_config() or {}).get("input_shape") or layer.input.shape
    if None in shape[1:] or layer.pad_to_aspect_ratio or layer.data_format != "channels_last":
        return
    height, width = shape[1:3]
    resize = layer.call
    # Lit rows of pixels reveal the one matrix, and lit columns the other.
    down = [resize(np.outer(row, np.ones(width))[None, ..., None]) for row in np.eye(height)]
    across = [resize(np.outer(np.ones(height), row)[None, ..., None]) for row in np.eye(width)]
    matrices = np.array([x[0, 0, :, 0] for x in across]), np.array([x[0, :, 0, 0] for x in down])
    layer.call = lambda images, training=None: separably(images, *matrices)


def _write_onnx(model: keras.Model, signature: list[tf.TensorSpec], path: Path) -> None:
    import onnx
    import tf2onnx

    serve = tf.function(lambda inputs: model(inputs, training=False), autograph=False)
    converted, _ = tf2onnx.convert.from_function(serve, signature, custom_rewriter=[_without_erfc])
    onnx.checker.check_model(converted)  # tf2onnx only logs the operations that it can't convert.
    path.write_bytes(converted.SerializeToString())


def _without_erfc(graph: Any, nodes: list[Any]) -> list[Any]:
    """Rewrites each `Erfc`, which the exact GELU needs and ONNX lacks, as 1 - `Erf`."""
    import tf2onnx

    for node in [node for node in nodes if node.type == "Erfc"]:
        dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
        one = graph.make_const(f"{node.name}/one", np.ones((), dtype))
        erf = graph.make_node("Erf", [node.input[0]])
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])
    return graph.get_nodes()
