"""`converged` on awkward data, judged in float64 by code that shares nothing with the solver."""

import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.datasets import load_digits

from tflogreg import families as f
from tflogreg.solvers import Design, Penalty, fit
from tflogreg.solvers.data import design, spool
from tflogreg.solvers.methods import costs, minimizer, preconditioner

FAMILIES = {
    "logit": f.TwoClass(f.Logit()),
    "probit": f.TwoClass(f.Probit()),
    "squared hinge": f.TwoClass(f.SquaredHinge()),
    "one-vs-rest": f.OneVsRest(f.SquaredHinge(), 3),
    "softmax": f.Softmax(3),
}


def textbook(name, y, z):
    """Each row's loss, its gradient, and a root `R` of its Hessian `RᵀR`."""
    own = y[:, None] == (np.arange(z.shape[1]) if z.shape[1] > 1 else 1)
    if name == "softmax":
        p = special.softmax(z, 1)
        root = np.sqrt(p)[:, :, None] * (np.eye(3) - p[:, None])
        return -special.log_softmax(z, 1)[own], p - own, root
    sign = 2.0 * own - 1
    m = sign * z
    if name == "logit":
        loss, slope = -special.log_expit(m), special.expit(-m)
        curvature = slope * special.expit(m)
    elif name == "probit":
        loss, slope = -special.log_ndtr(m), (2 / np.pi) ** 0.5 / special.erfcx(-m / 2**0.5)
        curvature = np.clip(slope * (slope + m), 0, 1)
    else:
        loss, slope, curvature = np.maximum(1 - m, 0) ** 2, 2 * np.maximum(1 - m, 0), 2 * (m < 1)
    return loss.sum(1), -sign * slope, np.sqrt(curvature)[:, :, None] * np.eye(z.shape[1])


def value_and_best_nearby(name, x, y, penalty, kernel, bias):
    """The objective, and the lowest that Newton's method reaches from there.

    It works on the SVD of the Hessian's root, which resolves twice the digits of the Hessian.
    """
    x, centre = x.astype(float), np.median(x, 0).astype(float)
    a = np.column_stack([x - centre, np.ones(len(x))])
    w = np.vstack([kernel, bias + centre @ kernel])
    l1, l2 = (np.where(np.arange(len(w))[:, None] < len(kernel), c, 0 * w) for c in penalty)

    def value(w):
        return textbook(name, y, a @ w)[0].mean() + np.sum(l1 * np.abs(w) + l2 * w * w)

    first = value(w)
    for _ in range(4):
        _, slopes, roots = textbook(name, y, a @ w)
        slope = a.T @ slopes / len(a) + 2 * l2 * w
        slope += np.where(w, l1 * np.sign(w), -np.clip(slope, -l1, l1))
        free = (w != 0) | (slope != 0)
        root = np.einsum("ij,irk->irjk", a, roots).reshape(-1, w.size) / len(a) ** 0.5
        root = np.vstack([root, np.diag(np.sqrt(2 * l2).ravel())])[:, free.ravel()]
        norms = np.linalg.norm(root, axis=0) + 1e-100
        inverse = np.linalg.pinv(np.linalg.qr(root / norms, "r"), 1e-13) / norms[:, None]
        step = np.zeros_like(w)
        step[free] = -inverse @ (inverse.T @ slope[free])
        trials = [w + step * 0.25**power for power in range(12)]
        w = min([w, *(np.where((t * w < 0) & (l1 > 0), 0, t) for t in trials)], key=value)
    return first, value(w)


def duality_gap(name, x, y, l2, kernel, bias):
    """The objective under an L2 penalty, and a bound on what its weights can still gain."""
    losses, slopes, _ = textbook(name, y, x @ kernel.astype(float) + bias)
    slope = x.T @ slopes / len(y) + 2 * l2 * kernel
    assert np.abs(slopes.mean(0)).max() < 1e-4
    return losses.mean() + l2 * np.sum(kernel.astype(float) ** 2), np.sum(slope**2) / (4 * l2)


def labelled(random, signal, classes):
    scores = signal @ random.normal(size=(signal.shape[1], classes)) / signal.shape[1] ** 0.5
    y = (2 * scores + random.gumbel(size=scores.shape)).argmax(1)
    y[:classes] = np.arange(classes)
    return y


def near_duplicates(random, classes):
    """Pairs of columns, such as start and end times, whose small difference decides the class."""
    signal = random.normal(size=(300, 8))
    x = signal.copy()
    for column in range(0, 2 * random.integers(1, 3), 2):
        x[:, column] *= 10 ** random.uniform(3, 9)
        x[:, column + 1] += x[:, column]
    return x, labelled(random, signal, classes)


def mixed_units(random, classes):
    signal = random.normal(size=(300, 8)) + random.normal(size=(300, 1))
    x = (signal + 10 ** random.uniform(-1, 4, 8)) * 10 ** random.uniform(-4, 4, 8)
    return x, labelled(random, signal, classes)


def heavy_tails(random, classes):
    x = random.lognormal(0, random.uniform(1, 4), (300, 8)) * (random.random((300, 8)) < 0.6)
    return x, labelled(random, np.log1p(x) - 0.7, classes)


def wide(random, classes):
    x = random.normal(size=(30, 70)) * 10 ** random.uniform(-1, 1, 70) + random.normal(size=(30, 1))
    x[-1], x[:, 0] = x[-2], x[:, 0] * 10 ** random.uniform(0, 8)
    return x, labelled(random, x[:, 1:6] / x[:, 1:6].std(0), classes)


# These settings give small problems the methods and the precision of large ones.
SWITCHES = [
    (design, "LARGE", 0),
    (costs, "_SMALL_GRAM_FLOPS", 0),
    (preconditioner, "_CHEAP", 0),
    (preconditioner, "_CHEAP_AT_KINKS", 0),
    (preconditioner, "_MAX_FIRST_COST", 0),
    (spool, "_CHUNK_ROWS", 128),
    (minimizer, "_MAX_SPARSE_ROWS", 0),
]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("make", [near_duplicates, mixed_units, heavy_tails, wide])
def test_fits_converge_and_cannot_be_improved(make, seed, monkeypatch):
    random = np.random.default_rng(seed)
    name = list(FAMILIES)[seed % len(FAMILIES)]
    penalties = [(0, 1e-4), (1e-3, 0), (1e-3, 1e-3), (0, 1e-7), (0, 0)]
    penalty = penalties[random.integers(3 if make is wide else 5)]
    dtype, is_sparse = random.choice(["float32", "float64"]), random.random() < 0.3
    for switch in SWITCHES:
        if random.random() < 0.4:
            monkeypatch.setattr(*switch)
    x, y = make(random, FAMILIES[name].num_classes)
    x = x.astype(dtype)
    rows = Design.from_arrays(sparse.csr_array(x) if is_sparse else x, y)
    kernel, bias, solution = fit(rows, FAMILIES[name], Penalty(*penalty))
    value, best = value_and_best_nearby(name, x, y, penalty, kernel, bias)
    assert solution.converged or "collinear but for their rounding" in solution.message
    assert solution.objective == pytest.approx(value, rel=1e-6)
    assert value <= best * (1 + 1e-6) or not solution.converged


@pytest.mark.parametrize(
    ("name", "rows", "columns", "dtype", "density"),
    [
        ("logit", 20_900, 100, "float32", 1),
        ("logit", 21_000, 100, "float32", 1),
        ("softmax", 2100, 1030, "float32", 1),
        ("softmax", 600, 1400, "float64", 1),
        ("softmax", 150, 15_000, "float32", 1),
        ("one-vs-rest", 150, 1000, "float64", 1),
        ("one-vs-rest", 500, 13_000, "float64", 0.002),
        ("one-vs-rest", 600, 13_000, "float64", 0.002),
        ("softmax", 600, 13_000, "float32", 0.002),
        ("logit", 14_000, 13_000, "float64", 0.001),
    ],
)
def test_the_duality_gap_is_small_on_each_side_of_a_switch(name, rows, columns, dtype, density):
    random = np.random.default_rng(rows)
    if density < 1:
        x = sparse.csr_array(sparse.random(rows, columns, density, random_state=random))
    else:
        x = random.standard_normal((rows, columns), np.float32) + random.random((rows, 1))
    x, y = x.astype(dtype), labelled(random, x, FAMILIES[name].num_classes)
    kernel, bias, solution = fit(Design.from_arrays(x, y), FAMILIES[name], Penalty(l2=1e-3))
    value, gap = duality_gap(name, x, y, 1e-3, kernel, bias)
    assert solution.converged and kernel.dtype == dtype
    assert solution.objective == pytest.approx(value, rel=1e-7)
    assert gap <= 1e-6 * value


@pytest.mark.parametrize("penalty", [Penalty(), Penalty(l2=1e-4), Penalty(l1=1e-4)])
def test_float32_does_not_hide_a_duration(penalty):
    random = np.random.default_rng(0)
    x = random.normal(size=(30_000, 72)).astype(np.float32)
    x[:, 0], duration = random.integers(190 * 86_400, size=30_000), random.integers(10, size=30_000)
    x[:, 1] = x[:, 0] + duration
    y = 0.7 * (duration - 4.5) + x[:, 2] + random.logistic(size=30_000) > 0
    kernel, bias, solution = fit(Design.from_arrays(x, y), FAMILIES["logit"], penalty)
    assert solution.converged and solution.objective == pytest.approx(0.407, abs=0.005)
    assert np.mean((x @ kernel + bias > 0)[:, 0] == y) > 0.81
    fixed = fit(Design.from_arrays(x, y, dtype="float32"), FAMILIES["logit"], penalty).solution
    assert not fixed.converged and "float32 is too narrow" in fixed.message


EVERY_LOSS = [
    *(
        f.TwoClass(loss)
        for loss in (f.Logit(), f.Probit(), f.Cloglog(), f.SquaredHinge(), f.Hinge())
    ),
    f.Softmax(2),
    f.MulticlassHinge(f.SquaredHinge(), 2),
]


@pytest.mark.parametrize("fill", [1e6, 1e15, 9.97e36, 1e300])
@pytest.mark.parametrize("penalty", [Penalty(), Penalty(l2=1e-3), Penalty(l1=1e-3)])
@pytest.mark.parametrize("family", EVERY_LOSS)
def test_a_fill_value_costs_its_row_nothing_or_its_feature_everything(family, penalty, fill):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 4))
    y = (2 * x[:, 0] + x[:, 1] + random.logistic(size=400) > 0).astype(int)
    x[0], y[0] = 0, 1
    # Without the row, the mean is over one row less.
    rest = Penalty(penalty.l1 * 400 / 399, penalty.l2 * 400 / 399)
    for sign, kept in [(1, slice(None)), (-1, slice(1, None))]:
        x[0, 0] = sign * fill
        expected = fit(Design.from_arrays(x[1:, kept], y[1:]), family, rest).solution.objective
        solution = fit(Design.from_arrays(x, y), family, penalty).solution
        tolerance = 2e-3 if family.has_kink else 1e-6 + (sign < 0) * 30 / fill
        assert solution.converged
        assert solution.objective == pytest.approx(expected * 399 / 400, rel=tolerance)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FAMILIES)
def test_many_fill_values_act_as_a_mark_of_missing_values(name, dtype, kind):
    random, family = np.random.default_rng(1), FAMILIES[name]
    x = random.normal(size=(400, 4)).astype(dtype)
    y, is_missing = labelled(random, x, family.num_classes), np.arange(400) % 6 == 0
    filled, marked = x.copy(), x.copy()
    filled[is_missing, 0], marked[:, 0] = 9.97e36, is_missing
    ours, expected = (
        fit(Design.from_arrays(kind(z), y), family, Penalty()) for z in (filled, marked)
    )
    assert ours.solution.converged
    assert ours.solution.objective == pytest.approx(expected.solution.objective, rel=1e-6)


@pytest.mark.parametrize("label", range(3))
@pytest.mark.parametrize("columns", [[0], [0, 1, 2, 3]])
def test_a_fill_value_constrains_a_softmax(label, columns):
    """The row has no loss if its class's weights have the largest sum over the filled columns."""
    random = np.random.default_rng(2)
    x = random.normal(size=(200, 4))
    y, a = labelled(random, x, 3), np.column_stack([x, np.ones(200)])[1:]

    def rest(w):
        w = w.reshape(5, 3)
        return textbook("softmax", y[1:], a @ w)[0].sum() / 200 + 1e-3 * np.sum(w[:4] ** 2)

    def leads(w):
        sums = w.reshape(5, 3)[columns].sum(0)
        return np.delete(sums[label] - sums, label)

    constraint = {"type": "ineq", "fun": leads}
    expected = optimize.minimize(rest, np.zeros(15), constraints=constraint, tol=1e-13).fun
    x[0, columns], y[0] = 9.97e36, label
    solution = fit(Design.from_arrays(x, y), FAMILIES["softmax"], Penalty(l2=1e-3)).solution
    assert solution.converged and solution.objective == pytest.approx(expected, rel=1e-6)


class TenBitProducts:
    """A matrix whose products round their inputs as TF32 does on a GPU."""

    __array_ufunc__ = None

    def __init__(self, x, index):
        self.x = self.rounded(x)

    @staticmethod
    def rounded(x):
        return ((np.ascontiguousarray(x).view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)

    def __matmul__(self, other):
        return self.x @ self.rounded(other)

    def __rmatmul__(self, other):
        return self.rounded(other) @ self.x


@pytest.mark.parametrize("name", ["logit", "softmax"])
def test_coarse_products_still_give_the_promised_gap(name):
    random, family = np.random.default_rng(0), FAMILIES[name]
    x = (0.1 * random.normal(size=(22_000, 100)) + random.normal(size=(22_000, 1))).astype("f4")
    y = labelled(random, 10 * (x - x.mean(1, keepdims=True)), family.num_classes)
    coarse, exact = (
        fit(Design.from_arrays(x, y, **options), family, Penalty(l2=1e-4))
        for options in ({"place": TenBitProducts}, {"dtype": "float64"})
    )
    value, _ = duality_gap(name, x, y, 1e-4, coarse.kernel, coarse.bias)
    assert coarse.solution.converged and value <= exact.solution.objective * (1 + 1e-7)
    assert coarse.solution.objective == pytest.approx(value, rel=1e-9)


@pytest.mark.parametrize("loss", [f.Hinge(), f.SquaredHinge()])
@pytest.mark.parametrize("l2", [1e-4, 1e-7])
def test_float32_keeps_a_hard_margin(loss, l2):
    x, y = load_digits(n_class=2, return_X_y=True)
    narrow, exact = (
        fit(Design.from_arrays(x * 255 / 16, y, dtype=dtype), f.TwoClass(loss), Penalty(l2=l2))
        for dtype in ("float32", "float64")
    )
    assert narrow.solution.converged and narrow.kernel.dtype == np.float32
    tolerance = 1e-3 if loss.has_kink else 1e-6
    assert narrow.solution.objective == pytest.approx(exact.solution.objective, rel=tolerance)
