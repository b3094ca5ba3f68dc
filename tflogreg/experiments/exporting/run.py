"""The export: a model that takes raw rows and gives probabilities without tflogreg."""

import dataclasses
import json
from pathlib import Path

import keras

from tflogreg import families, layers, models
from tflogreg.experiments.exporting.target import MARK, Target
from tflogreg.experiments.predicting.input_files import Location
from tflogreg.experiments.predicting.saved_model import SavedModel, open_model
from tflogreg.experiments.results import writing
from tflogreg.kernels import backend
from tflogreg.models.float64 import functional


@dataclasses.dataclass(frozen=True)
class ExportResult:
    """What `export` wrote.

    Attributes:
        model_file: the .keras file that it read.
        path: the exported file or folder.
        description: the JSON file with the class names and the form of the input.
        notes: sentences on whatever had to be assumed, or differs from the usual.
    """

    model_file: Path
    path: Path
    description: Path
    notes: tuple[str, ...]


def export(model: Location, out: writing.Destination, *, overwrite: bool = False) -> ExportResult:
    """Write a model that takes a batch of raw rows and gives each class's probability.

    Args:
        model: a folder that `compare` or `sweep` wrote, or one of its .keras files.
        out: a file that ends in .onnx or .tflite, or a folder for a SavedModel.
        overwrite: whether to replace an earlier export.
    """
    backend.require_tensorflow("`export`")
    from tflogreg.experiments.exporting import converters  # It imports TensorFlow.

    target = Target(model, out, overwrite)
    saved = open_model(Path(model).expanduser())
    notes = list(saved.notes)
    if has_probabilities := models.head_of(saved.model).family.has_probabilities:
        served = models.with_probabilities(saved.model)
    else:
        served = _with_class_scores(saved.model)
        notes.append("This model has no probabilities, so it gives scores. The highest one wins.")
    if target.kind == "tflite" and served.inputs[0].dtype == "float64":
        raise ValueError(
            f"TFLite has no float64, which {saved.path} computes in. Export it as an .onnx file, "
            "or as a SavedModel."
        )
    with target.hidden_paths() as (path, description):
        try:
            converters.write(served, target.kind, path)
        except OSError, MemoryError, ImportError:
            raise
        except Exception as error:  # Each converter raises errors of its own.
            raise ValueError(
                f"Can't export {saved.path} to {target.path}. The format may lack an operation of "
                f"its backbone, so try another.\nThe cause: {str(error).strip()[-500:]}"
            ) from error
        description.write_text(_described(saved, has_probabilities), encoding="utf-8")
    return ExportResult(saved.path, target.path, target.description, tuple(notes))


def _with_class_scores(model: keras.Model) -> keras.Model:
    """A model with one output for each class, where `model` has one for each pair, or just one."""
    family, inputs, scores = models.head_of(model).family, model.inputs[0], model.outputs[0]
    if isinstance(family, families.OneVsOne):
        scores = layers.Votes(family)(scores)
    elif family.num_scores == 1:
        scores = keras.ops.concatenate([-scores, scores], axis=1)
    return functional(inputs, scores)


def _described(saved: SavedModel, has_probabilities: bool) -> str:
    taken = saved.model.inputs[0]
    record = {
        "format": MARK,
        "class_names": list(saved.class_names),
        "output": "probabilities" if has_probabilities else "scores",
        "input_shape": [None, *taken.shape[1:]],
        "input_dtype": taken.dtype,
        "image_format": saved.image_format and dataclasses.asdict(saved.image_format),
    }
    return json.dumps(record, indent=2) + "\n"
