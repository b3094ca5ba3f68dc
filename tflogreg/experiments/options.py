"""The options that the commands take, and their checks. None of it needs TensorFlow."""

import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tflogreg.families import arguments

MAX_SEED = 2**30
MODEL_TITLES = {
    "softmax": "softmax regression",
    "ovr": "one-vs-rest logistic regression",
    "ovo": "one-vs-one logistic regression",
    "svm": "linear support vector machine",
    "lda": "linear discriminant analysis",
}
INSTALL_EXTRA = (
    'Install it with `pip install "tflogreg[pretrained]"` or, in a clone of tflogreg, with '
    '`pip install ".[pretrained]"`.'
)

type FeatureChoice = str | os.PathLike[str]

# A handle such as hf://..., or a name such as resnet_50_imagenet.
_PRESET = re.compile(r"\w+://.+|[a-z][a-z\d]*(_[a-z\d.]+)+")


def checked_seed(seed: Any) -> int:
    return arguments.whole_number("seed", seed, 0, MAX_SEED)


def checked_ranking(top: Any, least: Any) -> tuple[int, float]:
    return arguments.whole_number("top", top, 1), arguments.share("min_probability", least)


def checked_models(models: Sequence[str] | None) -> list[str]:
    """The distinct names among `models`, or all the names for `None`."""
    if models is None:
        return list(MODEL_TITLES)
    names = list(dict.fromkeys([models] if isinstance(models, str) else models))
    for name in names or [""]:
        arguments.choice("models", name, MODEL_TITLES)
    return names


def feature_kind(features: FeatureChoice) -> str:
    """Whether `features` means `"pixels"`, `"patches"`, a .keras `"file"` or a `"preset"`."""
    text = os.fspath(features) if isinstance(features, str | os.PathLike) else ""
    path = Path(text).expanduser()
    if text.lower() in ("pixels", "patches"):
        return text.lower()
    if path.suffix.lower() == ".keras":
        if not path.is_file():
            raise FileNotFoundError(f"`features` names the file {path}, which doesn't exist.")
        return "file"
    if not (_PRESET.fullmatch(text) or (text and (path / "config.json").is_file())):
        raise ValueError(
            "`features` must be one of pixels, patches, a .keras file, or a KerasHub preset such "
            f"as hf://facebook/dinov2-small. Received: {features!r}."
        )
    if importlib.util.find_spec("keras_hub") is None:
        raise ImportError(f"The preset {text} needs KerasHub. {INSTALL_EXTRA}")
    return "preset"


def import_keras_hub(user: str) -> Any:
    """The `keras_hub` module, or an error that says that `user` needs it and what to install."""
    try:
        import keras_hub
    except Exception as error:  # Beside a Keras that it doesn't support, it may raise anything.
        raise ImportError(
            f"{user} needs KerasHub, which can't be imported ({error}). {INSTALL_EXTRA}"
        ) from error
    return keras_hub
