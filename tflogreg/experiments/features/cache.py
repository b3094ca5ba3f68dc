"""The features that a result folder keeps, so that the next run computes only new ones."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import PIL

import tflogreg
from tflogreg.datasets import Data, duplicates
from tflogreg.datasets.data import ArrayOrImages
from tflogreg.layers import tensors

_PARTS = ("train", "test")


class FeatureCache:
    """The features of a data set's rows, each under a digest of the row's content.

    A file is never decoded to look it up, and its name, class and date play no part.

    Args:
        layer: what computes the features.
        identity: all that decides what `layer` computes, apart from its weights.
    """

    def __init__(self, data: Data, layer: keras.Layer, identity: str) -> None:
        self._keys = [_keys(data.x_train), _keys(data.x_test)]
        image_format = data.image_format and dataclasses.asdict(data.image_format)
        rows = [data.input_shape, data.x_train.dtype.str, data.x_test.dtype.str, image_format]
        software = [tflogreg.__version__, keras.__version__, keras.config.backend()]
        facts = json.dumps([identity, rows, software, PIL.__version__], default=str)
        digest = hashlib.sha256(facts.encode())
        for weight in layer.weights:
            digest.update(tensors.to_numpy(weight.value).tobytes())
        self._fingerprint = digest.hexdigest()

    def fill(self, path: Path, features: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Copy what `path` holds into the training and test features. Returns the rows it lacks."""
        lacking = [np.ones(len(part), bool) for part in features]
        for keys, kept in self._read(path, features[0].shape[1]):
            place = {key.tobytes(): row for row, key in enumerate(keys)}
            for own_keys, part, lacks in zip(self._keys, features, lacking, strict=True):
                for row, key in enumerate(own_keys):
                    if (found := place.get(key.tobytes())) is not None:
                        part[row], lacks[row] = kept[found], False
        return [np.flatnonzero(lacks) for lacks in lacking]

    def write(self, path: Path, features: Sequence[np.ndarray]) -> None:
        arrays = {"fingerprint": np.array(self._fingerprint)}
        for name, keys, part in zip(_PARTS, self._keys, features, strict=True):
            arrays |= {f"{name}_keys": keys, f"{name}_features": part}
        np.savez(path, allow_pickle=False, **arrays)

    def _read(self, path: Path, width: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each part's keys and features, or nothing if they are missing, damaged or another's."""
        try:
            with path.open("rb") as file, np.load(file) as archive:
                if archive["fingerprint"] != self._fingerprint or archive.zip.testzip():
                    return []
                parts = [(archive[f"{name}_keys"], archive[f"{name}_features"]) for name in _PARTS]
            return parts if all(kept.shape == (len(keys), width) for keys, kept in parts) else []
        except Exception:  # A damaged archive raises errors of many kinds.
            return []


def _keys(x: ArrayOrImages) -> np.ndarray:
    sources = x if isinstance(x, np.ndarray) else x.sources
    keys = []
    for source in sources:
        # The same bytes in another shape are another image.
        shape = repr(getattr(source, "shape", None)).encode()
        keys.append(hashlib.sha256(duplicates.digest(source) + shape).digest())
    return np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), 32)
