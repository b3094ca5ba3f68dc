"""Where an export goes, and whether it may go there. None of it needs TensorFlow."""

import importlib.util
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tflogreg.experiments.predicting.input_files import Location, check_model
from tflogreg.experiments.results import writing

MARK = "tflogreg export"  # The `format` in a description that we wrote.

_FILE_KINDS = {".onnx": "onnx", ".tflite": "tflite"}
_OTHER_MODELS = (".keras", ".h5", ".pb", ".pt", ".pth", ".safetensors", ".mlmodel", ".lite", ".zip")
_SAVED_MODEL_FILES = ("saved_model.pb", "fingerprint.pb", "variables/variables.*")


class Target:
    """The checked destination of an export of `model`.

    Attributes:
        kind: `"onnx"`, `"tflite"` or `"saved_model"`.
        path: the exported model.
        description: the JSON file with its class names.
    """

    def __init__(self, model: Location, out: writing.Destination, overwrite: bool) -> None:
        check_model(model)
        self.path, self._overwrite = Path(out).expanduser(), overwrite
        suffix = self.path.suffix.lower()
        self.kind = _FILE_KINDS.get(suffix, "saved_model")
        self.description = self.path / "classes.json"
        if suffix in _FILE_KINDS:
            self.description = self.path.with_name(f"{self.path.name}.json")
        self._folder = self.description.parent
        for path in (self.path, self.description):
            writing.check_not_input(path, [model])
        if suffix in _OTHER_MODELS or not os.fspath(out):
            raise ValueError(
                "The output must end in .onnx or .tflite, or be a folder for a SavedModel. "
                f"Received: {os.fspath(out)!r}."
            )
        self._replaced()
        if self.kind == "onnx" and importlib.util.find_spec("tf2onnx") is None:
            raise ImportError(
                'An ONNX file needs tf2onnx. Install it with `pip install "tflogreg[onnx]"` or, '
                'in a clone of tflogreg, with `pip install ".[onnx]"`.'
            )

    @contextmanager
    def hidden_paths(self) -> Iterator[tuple[Path, Path]]:
        """Hidden paths for the model and its description, which move if the block succeeds."""
        with writing.work_folder(self._folder) as work:
            description = work / self.description.name
            # Keras insists on a suffix in lower case.
            path = work if self.kind == "saved_model" else work / f"model.{self.kind}"
            yield path, description
            if path != work:
                path.rename(work / self.path.name)
            files = [file for file in work.rglob("*") if file.is_file() and file != description]
            new = [file.relative_to(work) for file in (*files, description)]
            writing.swap(work, self._folder, self._replaced(), new)

    def _replaced(self) -> list[Path]:
        """The files that the export replaces, with the description last. It raises if it can't."""
        if self.kind != "saved_model":
            files = [self.path]
        elif os.path.lexists(self.path) and not self.path.is_dir():
            raise FileExistsError(
                "The output must end in .onnx or .tflite, or be a folder for a SavedModel. "
                f"Received: the file {self.path}."
            )
        else:
            files = [file for pattern in _SAVED_MODEL_FILES for file in self.path.glob(pattern)]
        files = [file for file in (*files, self.description) if os.path.lexists(file)]
        # The user named the one file, so `overwrite` covers it whoever wrote it.
        if not _is_ours(self.description) and (foreign := set(files) - {self.path}):
            raise FileExistsError(
                f"{min(foreign)} already exists, and isn't from an earlier export. Choose another "
                "output, or move that away."
            )
        for file in files:
            writing.check_file(file, self._overwrite)
        return [file.relative_to(self._folder) for file in files]


def _is_ours(description: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return description.is_file() and json.loads(description.read_bytes())["format"] == MARK
    return False
