"""What importing the package does, and the order of its parts."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tflogreg

PACKAGE = Path(tflogreg.__file__).parent
ORDER = [
    *["arguments", "checks", "shapes", "families", "labels", "kernels", "reduction", "nn"],
    *["losses", "layers", "metrics", "models", "solvers", "solving", "estimators"],
    *["datasets", "experiments", "cli", "__main__"],
]

IMPORT = """
import logging, os, sys, warnings
import keras, tensorflow as tf
from tensorflow.python.eager import context

def settings():
    return dict(os.environ), tf.get_logger().level, logging.root.level, logging.root.handlers[:]

before, loaded = settings(), set(sys.modules)
import tflogreg
assert settings() == before
assert not context.context()._initialized, "Devices could no longer be configured."
slow = {"tflogreg.estimators", "tensorflow_datasets", "tensorboard", "matplotlib", "sklearn"}
assert not slow & (set(sys.modules) - loaded)
assert tflogreg.estimators.LogisticRegression
"""

OTHER_BACKEND = """
import keras
keras.backend.backend = lambda: "jax"
import tflogreg
"""


def python(code):
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_importing_changes_no_setting_and_leaves_slow_libraries_for_later():
    result = python(IMPORT)
    assert result.returncode == 0, result.stderr
    assert not result.stdout


def test_another_backend_is_refused():
    assert "KERAS_BACKEND=tensorflow" in python(OTHER_BACKEND).stderr.splitlines()[-1]


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'loses'"):
        _ = tflogreg.loses


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tflogreg"):
            yield from (f"{node.module}.{name.name}".split(".")[1] for name in node.names)


def test_imports_run_one_way():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        later = set(ORDER[ORDER.index(own) + 1 :])
        assert not later.intersection(imported_parts(path)), path
