"""`solve` under whichever backend Keras is set to."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import tflogreg
from tflogreg.models import logistic_regression
from tflogreg.solvers import ConvergenceWarning

# Keras causes this whenever it turns a PyTorch tensor into an array.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

BACKEND = keras.config.backend()
_random = np.random.default_rng(0)
X = _random.normal(size=(90, 4)).astype("float32")
Y = (X[:, :3] + _random.gumbel(size=(90, 3))).argmax(1)
WEIGHTS = _random.integers(1, 4, 90).astype("float32")
FROM_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def reference(x=X, y=Y, l2=0.01, weights=None):
    """scikit-learn's kernel."""
    fit = LogisticRegression(alpha=2 * l2 * len(y), tol=1e-10, solver="newton-cholesky")
    return fit.fit(np.float64(x), y, weights).coef_.T


def assert_kernel(dense, expected):
    np.testing.assert_allclose(dense.kernel.numpy(), expected, atol=2e-5)


def compiled(model, loss=FROM_LOGITS):
    model.compile(loss=loss)
    return model


class Batches(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return tuple(array[index::3] for array in self.arrays)


def the_backends_own_data():
    if BACKEND == "jax":
        from jax.experimental.sparse import BCOO, BCSR

        return [(BCOO.fromdense(X, nse=X.size + 5), Y, WEIGHTS), (BCSR.fromdense(X), Y, WEIGHTS)]
    if BACKEND == "torch":
        import torch

        x, *others = map(torch.tensor, (X, Y, WEIGHTS))
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, *others), 25, True)
        watched = x.clone().requires_grad_()
        return [(loader, None, None), (x.to_sparse(), *others), (watched, *others)]
    return []  # tests/last_layer has TensorFlow's.


@pytest.mark.parametrize("backbone", [None, layers.Activation("linear")])
def test_every_kind_of_data_gives_scikit_learns_answer(backbone):
    expected = reference(weights=WEIGHTS)
    for x, y, weights in [
        (X, Y, WEIGHTS),
        (sparse.csr_array(X), Y, WEIGHTS),
        map(ops.convert_to_tensor, (X, Y, WEIGHTS)),
        (Batches(X, Y, WEIGHTS), None, None),
        *the_backends_own_data(),
    ]:
        model = logistic_regression(4, 3, l2=0.01, backbone=backbone)
        assert tflogreg.solve(model, x, y, sample_weight=weights).converged
        assert_kernel(model.layers[-1], expected)


def test_a_given_penalty_takes_the_place_of_the_layers_own():
    bare = compiled(keras.Sequential([keras.Input((4,)), layers.Dense(3)]))
    solution = tflogreg.solve(bare, X, Y, l2=0.01)
    assert_kernel(bare.layers[-1], reference())
    penalty = 0.01 * np.square(reference()).sum()
    assert solution.objective == pytest.approx(bare.test_on_batch(X, Y) + penalty, rel=1e-5)

    both = logistic_regression(4, 3, l1=0.05, l2=0.01)
    expected = tflogreg.solve(both, X, Y).objective
    assert tflogreg.solve(bare, X, Y, l1=0.05, l2=0.01).objective == pytest.approx(expected)
    other = logistic_regression(4, 3, l1=0.05, l2=5.0)
    assert tflogreg.solve(other, X, Y, l2=0.01).objective == pytest.approx(expected)
    tflogreg.solve(both, X, Y, l1=0)
    assert_kernel(both.layers[-1], reference())
    assert tflogreg.solve(both, X, Y).objective == pytest.approx(expected)


@pytest.mark.parametrize("name", ["l1", "l2"])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "0.1", [0.1]])
def test_a_bad_penalty_is_refused(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be a finite, non-negative"):
        tflogreg.solve(logistic_regression(4, 3), X, Y, **{name: value})


class Custom(keras.Model):
    def __init__(self, function, activation=None):
        super().__init__()
        self.head, self.hidden = layers.Dense(3, activation), layers.Dense(4, "tanh")
        self.spare, self.function = layers.Dense(2), function

    def call(self, x):
        return self.function(self, self.hidden(x))


def with_a_later_layer(model, x):
    scores = model.head(x)
    model.add_loss(ops.mean(model.spare(x)))
    return scores


@pytest.mark.parametrize(
    ("function", "activation", "from_logits"),
    [
        (lambda model, x: model.head(x), None, True),
        (lambda model, x: model.head(x), "softmax", False),
        (lambda model, x: ops.softmax(model.head(x)), None, False),
        (with_a_later_layer, None, True),
    ],
)
def test_a_subclassed_model(function, activation, from_logits):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits)
    model = compiled(Custom(function, activation), loss)
    assert tflogreg.solve(model, X, Y, l2=0.01).converged
    assert_kernel(model.head, reference(ops.convert_to_numpy(model.hidden(X))))
    assert "call" not in vars(model.head)


def halved_in_place(model, x):
    scores = model.head(x)
    scores /= 2
    return scores


def penalised(model, x):
    scores = model.head(x)
    model.add_loss(ops.mean(ops.relu(scores - 50)))
    return scores


def shifted_after_the_first_row(model, x):
    return model.head(x) + (x - x[:1])[:, :3]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (halved_in_place, "must be that of a `Dense`"),
        (shifted_after_the_first_row, "must be that of a `Dense`"),
        (lambda model, x: ops.clip(model.head(x), -100, 100), "must be that of a `Dense`"),
        (lambda model, x: ops.flip(model.head(x), 0), "must be that of a `Dense`"),
        (lambda model, x: model.head(x + model.head(x)[:, :1]), "second use"),
        (lambda model, x: model.head(x * ops.sum(model.head.kernel)), "second use"),
        (penalised, "add_loss.*Custom"),
    ],
)
def test_what_the_solver_would_miss_is_refused(function, message):
    model = Custom(function)
    model.head.build((None, 4))
    with pytest.raises(ValueError, match=message):
        tflogreg.solve(compiled(model), X, Y)


@pytest.mark.parametrize("is_nested", [False, True])
def test_masked_steps_do_not_count(is_nested):
    tokens, y = np.random.default_rng(1).integers(0, 6, (30, 3)), Y.reshape(30, 3)
    embedding, head = layers.Embedding(6, 2, "ones", mask_zero=True), layers.Dense(3)
    model = keras.Sequential([keras.Input((3,), dtype="int32"), embedding, head])
    embedding.set_weights([X[:6, :2]])
    if is_nested:
        model = keras.Sequential([keras.Input((3,), dtype="int32"), model])
    tflogreg.solve(compiled(model), tokens, y, l2=0.01)
    assert_kernel(head, reference(X[tokens[tokens > 0], :2], y[tokens > 0]))


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_half_precision_reports_the_models_own_loss(dtype, container):
    model = logistic_regression(4, 3, dtype=dtype)
    solution = tflogreg.solve(model, container(X), Y)
    assert solution.converged
    assert solution.objective == pytest.approx(float(model.loss(Y, model(X))), rel=1e-5)
    with pytest.warns(ConvergenceWarning, match="half precision loses"):
        tflogreg.solve(model, container(np.round(2 * X) + 2010), Y)


class Task(keras.Sequential):
    """Like a KerasHub task, it parses text and shifts the labels before it fits."""

    def preprocess_samples(self, x, y=None, sample_weight=None):
        assert isinstance(x, list)
        rows = np.array([text.split() for text in x], "float32")
        return keras.utils.pack_x_y_sample_weight(rows, np.asarray(y) - 1, sample_weight)


def test_a_tasks_preprocessor_is_applied():
    texts = [" ".join(map(str, row)) for row in X]
    for x, y, weights in [
        (texts, Y + 1, WEIGHTS),
        (np.array(texts), list(Y + 1), WEIGHTS),
        (Batches(np.array(texts), Y + 1, WEIGHTS), None, None),
    ]:
        task = compiled(Task([keras.Input((4,)), layers.Dense(3)]))
        tflogreg.solve(task, x, y, sample_weight=weights, l2=0.01)
        assert_kernel(task.layers[-1], reference(weights=WEIGHTS))
    with pytest.raises(ValueError, match=r"90 rows.*\(89,\)"):
        tflogreg.solve(task, texts, Y[1:])
    with pytest.raises(ValueError, match="3 in row 89"):
        tflogreg.solve(task, texts, np.r_[Y[:-1], 3] + 1)
