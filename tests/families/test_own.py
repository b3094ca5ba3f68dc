"""Links, losses and families that users write, by the recipes of docs/extending.md."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pytest
import scipy.special
import statsmodels.api as sm
import tensorflow as tf
from sklearn.linear_model import Ridge

import tflogreg
from tests.harness import assert_close, assert_same, random_batch, with_gradients
from tflogreg import families, losses, models

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The names that the page's examples define."""
    page, names = (ROOT / "docs/extending.md").read_text(encoding="utf-8"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("recipe"))
        for example in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            exec(example, names)
    return names


def test_an_asymmetric_link_matches_statsmodels(recipe):
    x, y = recipe["x"], recipe["y"]
    family = sm.families.Binomial(sm.families.links.LogLog())
    expected = sm.GLM(y, sm.add_constant(x), family).fit(method="newton", tol=1e-12)
    fit = tflogreg.estimators.LogisticRegression(l2=0, link="loglog").fit(x, y)
    assert_close(fit.summary().table[["coef", "std_err"]].T, [expected.params, expected.bse], 1e-6)
    assert_close(models.predict_proba(recipe["model"], x)[:, 1], expected.predict(), atol=1e-5)
    np.testing.assert_array_equal(fit.predict(x), expected.predict() > 0.5)
    with pytest.raises(ValueError, match="reference_class"):
        fit.summary(reference_class=1)
    with pytest.raises(ValueError, match="symmetric link"):
        models.logistic_regression(2, 3, link="loglog", multiclass="ovo")


def test_a_family_trains_solves_and_saves(recipe, tmp_path):
    x, y, model = recipe["x"], recipe["y"], recipe["ridge"]
    expected = Ridge(1e-3 * len(y)).fit(x, np.eye(2)[y])
    assert_close(model.get_weights(), [expected.coef_.T, expected.intercept_], atol=1e-6)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert_close(loaded.train_on_batch(x, y), model.train_on_batch(x, y))


@dataclass(frozen=True)
class Unnamed(families.Logit):
    pass


def test_what_is_not_registered_says_how(tmp_path):
    model = models.logistic_regression(1, 2, link=Unnamed())
    with pytest.raises(ValueError, match=r"families\.register"):
        model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"families\.register"):
        families.from_config({"name": "unknown"})
    with pytest.raises(ValueError, match="belongs to"):
        families.register("logit")(Unnamed)
    with pytest.raises(TypeError, match="frozen=True"):
        families.register("plain")(type("Plain", (), {}))


def test_a_loss_is_not_taken_for_a_link():
    z = np.linspace(-3, 3, 7)[:, None]
    p = families.TwoClass(families.Focal()).probabilities(z)
    assert_close(p, scipy.special.expit(np.hstack([-z, z])), 1e-12)
    assert not families.TwoClass(families.Focal()).is_likelihood


@pytest.mark.parametrize("pos_weight", [[1, 3], np.array([1, 3]), tf.constant([1.0, 3])])
def test_a_family_may_hold_a_sequence(pos_weight):
    model = models.linear_classifier(2, families.MultiLabel(families.Logit(), 2, pos_weight))
    history = model.fit(np.eye(2), np.eye(2), epochs=2, verbose=0).history["loss"]
    assert history[1] < history[0]


def test_soft_labels_get_a_gradient():
    batch = random_batch("dense", (3, 4))
    ours = losses.FamilyLoss(families.Softmax(4), "one_hot")
    theirs = keras.losses.CategoricalCrossentropy(from_logits=True)
    assert_same(with_gradients(ours, (0, 1))(*batch), with_gradients(theirs, (0, 1))(*batch))


def test_the_families_import_no_tensorflow():
    code = "import sys, tflogreg.families; assert not {'tensorflow', 'keras'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
