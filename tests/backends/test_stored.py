"""Models saved by each release still open. A new format adds a folder and rewrites none."""

from pathlib import Path

import keras
import numpy as np
import pytest

import tflogreg  # noqa: F401

FILES = sorted(Path(__file__).parents[1].glob("stored/*/*.keras"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # Keras on torch.
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_predicts_evaluates_and_trains_as_it_did(path):
    if "fused" in path.stem and keras.config.backend() != "tensorflow":
        with pytest.raises((ImportError, TypeError), match="KERAS_BACKEND=tensorflow"):
            keras.models.load_model(path)
        return
    model = keras.models.load_model(path)
    with np.load(path.with_name("expected.npz")) as saved:
        x = saved["x"]
        y, outputs, evaluation = (
            saved[f"{path.stem}.{part}"] for part in ("labels", "outputs", "evaluation")
        )
    np.testing.assert_allclose(model.predict_on_batch(x), outputs, rtol=1e-4, atol=1e-4)
    found = model.test_on_batch(x, y, return_dict=True)
    np.testing.assert_allclose([found[name] for name in sorted(found)], evaluation, rtol=1e-4)
    model.train_on_batch(x, y)
    assert model.optimizer.iterations == 2
