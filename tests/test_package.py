"""What importing the package does, and the order of its parts."""

import ast
import graphlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tflogreg

PACKAGE = Path(tflogreg.__file__).parent

# What each part may import, besides whatever those may import in turn.
IMPORTS = {
    "families": [],
    "matrices": [],
    "validation": ["matrices"],
    "kernels": ["families"],
    "mirroring": [],
    "memory": [],
    "losses": ["kernels", "mirroring"],
    "nn": ["losses"],
    "layers": ["losses", "validation"],
    "metrics": ["layers"],
    "models": ["metrics", "nn"],
    "solvers": ["families", "memory", "validation"],
    "last_layer": ["models", "solvers"],
    "tables": ["validation"],
    "inference": ["solvers"],
    "estimators": ["inference", "models", "tables"],
    "datasets": ["families", "memory", "validation"],
    "experiments": ["datasets", "models", "solvers"],
    "cli": ["experiments"],
    "__main__": ["cli"],
}

SETTINGS = """
import logging, os, sys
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
"""

REGISTERED = """
import sys
registered = sys.modules["keras"].saving.get_custom_objects()
for name in ("LinearHead", "FamilyLoss", "Accuracy", "FusedSoftmaxClassifier", "Hinge"):
    assert f"tflogreg>{name}" in registered, name
assert "tflogreg.kernels" in sys.modules
"""

ESTIMATOR = """
import tflogreg
estimator = tflogreg.estimators.LogisticRegression().fit([[0], [1], [2], [3]], [0, 1, 0, 1])
assert estimator.predict([[9]]) == 1
"""

HELP = """
import contextlib, tflogreg.cli
with contextlib.suppress(SystemExit):
    tflogreg.cli.main(["--help"])
"""

OTHER_BACKEND = """
import tflogreg
import keras
for part in ("nn", "losses", "layers", "metrics", "models", "solve", "losses"):
    try:
        getattr(tflogreg, part)
    except ImportError as error:
        assert "KERAS_BACKEND" in str(error), error
    else:
        raise AssertionError(part)
"""


def run(code, **variables):
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent), **variables}
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_after_keras_registers_the_classes_and_changes_no_setting():
    assert not run(SETTINGS + REGISTERED)


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "import tflogreg, keras",
        "import tflogreg, tensorflow",
        "import tflogreg.kernels",
        "from tflogreg.layers.head import LinearHead",
        "from tflogreg import solve",
    ],
)
def test_the_classes_are_registered_whoever_imports_keras_first(imports):
    run(imports + REGISTERED)


@pytest.mark.parametrize(
    "code", ["import tflogreg", HELP, ESTIMATOR], ids=["import", "help", "fit"]
)
def test_tensorflow_is_not_loaded(code):
    run(f"{code}\nimport sys\nassert not {{'tensorflow', 'keras'}} & set(sys.modules)")


@pytest.mark.slow
def test_only_the_keras_parts_refuse_a_backend_that_cannot_train():
    run(OTHER_BACKEND + ESTIMATOR, KERAS_BACKEND="numpy")


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'loses'"):
        _ = tflogreg.loses


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


# The package's own `__init__` is left out, because it imports its parts only when they are used.
MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}
del MODULES["tflogreg"]


def imported_modules(path):
    """Our modules that a file imports, also inside a function or only for type checking."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import."
            source = getattr(node, "module", None)
            for alias in node.names:
                name = f"{source}.{alias.name}" if source else alias.name
                yield from [module for module in (name, source) if module in MODULES][:1]


def allowed(part):
    return {part}.union(*map(allowed, IMPORTS[part]))


def test_imports_run_one_way():
    for name, path in MODULES.items():
        parts = {module.split(".")[1] for module in imported_modules(path)}
        assert parts <= allowed(name.split(".")[1]), name


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: set(imported_modules(path)) for name, path in MODULES.items()}
    # This import is inside a function.
    assert "tflogreg.tables.formulas.coding" in graph["tflogreg.tables.training"]
    graphlib.TopologicalSorter(graph).prepare()  # Its `CycleError` lists the circle.
