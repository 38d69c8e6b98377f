"""The linear solvers against Clarabel, on every shape that picks another solver."""

import tracemalloc

import clarabel
import numpy as np
import pytest
import scipy.sparse as sp
from reference import scores
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning

from dualsvm import SVC, LinearSVC, LinearSVR
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear import linear_start
from dualsvm.solvers.tasks import DualProblem

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def shaped(kind):
    """Rows, and a noisy target that is linear in them."""
    rng = np.random.default_rng(0)
    n, d = {"tall": (300, 8), "wide": (40, 150), "sparse": (120, 600), "binary": (500, 40)}[kind.split()[0]]
    X = rng.standard_normal((n, d))
    if kind.startswith("sparse"):
        X[:, 3:] *= rng.random((n, d - 3)) < 0.01
    if kind == "binary":  # Degenerate: rows repeat, and columns depend on each other.
        X = np.eye(10)[rng.integers(0, 10, (150, 4))].reshape(150, d)[rng.integers(0, 150, n)]
    t = X[:, :10].sum(axis=1) + X[:, 0] + rng.standard_normal(n)
    if kind.endswith("unscaled"):
        X[:, :3] = (X[:, :3] + 2) * [1e4, 1e2, 1e-2]
    return sp.csr_array(X) if kind.startswith("sparse") else X, t - np.median(t)


SHAPES = ["tall", "tall unscaled", "binary", "wide", "wide unscaled", "sparse", "sparse unscaled"]


def minimiser(quadratic, linear, A, b):
    """Minimise quadratic.z^2 / 2 + linear.z subject to A z >= b."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    P, cones = sp.diags(quadratic, format="csc"), [clarabel.NonnegativeConeT(len(b))]
    return np.array(clarabel.DefaultSolver(P, linear, -sp.csc_matrix(A), -b, cones, settings).solve().x)


def as_margins(model, X, y):
    """Write the loss as max(0, b - A w), taking the worst of the constraints that `owner` gives to each row."""
    X, n = sp.hstack([sp.csr_array(X), np.ones((len(y), 1))], format="csr"), len(y)
    if isinstance(model, LinearSVR):
        return sp.vstack([X, -X]), np.append(y, -y) - model.epsilon, np.tile(np.arange(n), 2)
    if model.multi_class == "ovr":
        return sp.diags(2.0 * y - 1) @ X, np.ones(n), np.arange(n)
    k = y.max() + 1
    blocks = [[sp.diags(1.0 * (y == m) - (rival == m)) @ X for m in range(k)] for rival in range(k)]
    return sp.bmat(blocks), np.concatenate([1.0 * (y != rival) for rival in range(k)]), np.tile(np.arange(n), k)


def excess(model, X, y, weight):
    """How far the fitted model's objective lies above Clarabel's, relatively."""
    (A, b, owner), n, C = as_margins(model, X, y), len(y), model.C * weight
    d, l1 = A.shape[1], getattr(model, "penalty", "") == "l1"
    squared = model.loss.startswith("squared") and getattr(model, "multi_class", "ovr") == "ovr"

    def objective(w):
        miss = np.zeros(n)
        np.maximum.at(miss, owner, b - A @ w)
        return (np.abs(w).sum() if l1 else w @ w / 2) + C @ miss ** (1 + squared)

    # The unknowns are w, the slacks, and bounds on |w|.
    one = sp.eye(d)
    rows = [[A, sp.eye(n, format="csr")[owner], None], [None, sp.eye(n), None], [one, None, one], [-one, None, one]]
    quadratic = np.concatenate([np.full(d, 1.0 - l1), 2 * C * squared, np.full(d, 1e-12)])
    linear = np.concatenate([np.zeros(d), C * (1 - squared), np.full(d, 1.0 * l1)])
    best = minimiser(quadratic, linear, sp.bmat(rows), np.append(b, np.zeros(n + 2 * d)))[:d]
    return objective(np.c_[np.atleast_2d(model.coef_), model.intercept_].ravel()) / objective(best) - 1


MODELS = {
    "squared hinge": lambda: LinearSVC(),
    "hinge": lambda: LinearSVC(loss="hinge"),
    "l1": lambda: LinearSVC(penalty="l1"),
    "joint": lambda: LinearSVC(multi_class="crammer_singer"),
    "absolute": lambda: LinearSVR(),
    "tube": lambda: LinearSVR(epsilon=0.3),
    "squared tube": lambda: LinearSVR(epsilon=0.3, loss="squared_epsilon_insensitive"),
}


def posed(name, shape):
    X, t = shaped(shape)
    y = t if isinstance(MODELS[name](), LinearSVR) else np.digitize(t, [-1, 1] if name == "joint" else [0])
    return MODELS[name](), X, y, np.random.default_rng(1).integers(0, 4, len(t))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", MODELS)
def test_the_default_fit_is_optimal(name, shape):
    model, X, y, weight = posed(name, shape)
    model.fit(X, y, weight)
    assert -1e-3 < excess(model, X, y, weight) <= model.optimality_.duality_gap * 1.01 + 1e-9
    assert model.optimality_.duality_gap <= model.tol


@pytest.mark.filterwarnings("ignore:The model predicts")
@pytest.mark.parametrize("shape", ["tall", "binary", "sparse"])
@pytest.mark.parametrize("name", MODELS)
def test_a_small_C_is_optimal_in_few_rounds(name, shape):
    model, X, y, weight = posed(name, shape)
    model.set_params(C=0.003).fit(X, y, weight)
    assert -1e-3 < excess(model, X, y, weight) <= model.optimality_.duality_gap * 1.01 + 1e-9
    assert model.n_iter_ < 10


@pytest.mark.parametrize("name", MODELS)
def test_float32_rows_are_read_in_float64(name, monkeypatch):
    model, X, y, _ = posed(name, "tall unscaled")
    X = X.astype(np.float32)
    expected = model.fit(X.astype(np.float64), y).coef_
    monkeypatch.setattr("dualsvm.solvers.linear.design_matrix.CHEAP_COPY", 0)
    assert np.allclose(model.fit(X, y).coef_, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: LinearSVC(n_jobs=1).fit(X, y),
        lambda X, y: LinearSVR(epsilon=0.1, C=0.001, tol=0.01, n_jobs=1).fit(X, y),
        lambda X, y: linear_start(c_svc(y, np.full(len(y), 0.01)), X, 0.1, Pool(1)),
        lambda X, y: linear_start(nu_svr(y, np.full(len(y), 0.01), 0.1), X, 0.1, Pool(1)),
    ],
)
def test_the_solvers_neither_copy_nor_change_the_rows(fit):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 200))
    y = np.sign(X[:, 0] + rng.standard_normal(len(X)))
    before = X.copy()
    fit(X, y)  # Compiling takes memory too.
    tracemalloc.start()
    try:
        fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert X.flags.writeable and np.array_equal(X, before)


@pytest.mark.parametrize("name", MODELS)
def test_the_gap_bounds_the_error_of_an_unfinished_fit(name):
    model, X, y, weight = posed(name, "sparse")
    with pytest.warns(ConvergenceWarning):
        error = excess(model.set_params(max_iter=1).fit(X, y, weight), X, y, weight)
    assert error / (1 + error) <= model.optimality_.duality_gap + 1e-9


@pytest.mark.parametrize("name", MODELS)
def test_one_far_row_does_not_spoil_the_hessian(name):
    model, X, y, weight = posed(name, "tall")
    X[weight.argmax()] *= 1e6
    assert model.fit(X, y, weight).optimality_.converged


@pytest.mark.parametrize(
    ("name", "X", "y"),
    [
        *((name, *load_breast_cancer(return_X_y=True)) for name in ("squared hinge", "hinge", "l1")),
        *((name, *load_diabetes(return_X_y=True, scaled=False)) for name in ("absolute", "squared tube")),
        ("joint", *load_wine(return_X_y=True)),
    ],
)
def test_raw_data(name, X, y):
    assert abs(excess(MODELS[name]().fit(X, y), X, y, np.ones(len(y)))) < 1e-4


@pytest.mark.parametrize("name", ["squared hinge", "hinge", "absolute"])
def test_features_far_from_zero(name):
    """An offset of 1e9 in all the columns frees the intercept, and forbids weights that do not add up to 0."""
    model, X, y, weight = posed(name, "tall")
    far = model.set_params(tol=1e-7).fit(X + 1e9, y, weight).coef_
    near = model.set_params(intercept_scaling=1e3).fit(X - X.mean(axis=1, keepdims=True), y, weight).coef_
    assert np.allclose(far, near, atol=1e-3)


def test_two_classes_in_the_joint_machine():
    X, t = shaped("tall")
    model = LinearSVC(multi_class="crammer_singer").fit(X, y := (t > 0).astype(int))
    model.coef_, model.intercept_ = model.coef_ * [[-0.5], [0.5]], model.intercept_ * [-0.5, 0.5]
    assert abs(excess(model, X, y, np.ones(len(y)))) < 1e-4


def c_svc(y, C):
    return DualProblem(np.arange(len(y)), y, np.minimum(0, y * C), np.maximum(0, y * C), np.zeros(len(y)), 0)


def epsilon_svr(t, C, epsilon):
    rows, zero = np.tile(np.arange(len(t)), 2), np.zeros(len(t))
    return DualProblem(
        rows, np.append(t - epsilon, t + epsilon), np.append(zero, -C), np.append(C, zero), 0.0 * rows, 0
    )


def nu_svr(t, C, nu):
    return epsilon_svr(t, C, 0.0)._replace(a=np.append(C, -C) * nu / 2, split=len(t))


def dual_problem(kind, t):
    """The problem, and the order of the rows that it expects."""
    order = np.argsort(-t)
    n, t = len(t), t[order]
    y, C, zero = np.where(t > 0, 1.0, -1.0), np.ones(n), np.zeros(n)
    return order, {
        "svc": c_svc(y, 10 * C),
        "tiny C": c_svc(y, 1e-6 * C),
        "weights": c_svc(y, np.arange(n) % 3.0),
        "svr": epsilon_svr(t + 1e6, C, 0.1),
        "one class": DualProblem(np.arange(n), zero, zero, C, np.clip(0.2 * n - np.arange(n), 0, 1), 0),
        "nu svc": c_svc(y, C)._replace(p=zero, a=y * 0.8, split=int((y > 0).sum())),
        "nu svr": nu_svr(t, C, 0.5),
    }[kind]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["svc", "tiny C", "weights", "svr", "one class", "nu svc", "nu svr"])
def test_a_start_for_the_linear_kernel_is_feasible_and_optimal(kind, shape):
    X, t = shaped(shape)
    order, problem = dual_problem(kind, t)
    rows, p, low, high, start, split = problem
    a = linear_start(problem._replace(rows=order[rows]), X, 1e-3, Pool(1))
    Z = X[order[rows]]
    g = p - Z @ (Z.T @ a)
    assert np.all((low <= a) & (a <= high))
    for k in [slice(split), slice(split, None)] if split else [slice(None)]:
        assert abs(a[k].sum() - start[k].sum()) <= 1e-12 * np.abs(a).sum()
        assert g[k][a[k] < high[k]].max() - g[k][a[k] > low[k]].min() < 1e-3


def test_a_hard_margin_has_a_start_only_if_the_classes_are_apart():
    X, t = shaped("tall")
    infinite = np.full(len(t), np.inf)
    assert linear_start(c_svc(np.sign(t), infinite), X, 1e-3, Pool(1)) is None
    y = np.sign(X[:, 0])
    a = linear_start(c_svc(y, infinite), X, 1e-3, Pool(1))
    f = X @ (X.T @ a)
    assert f[y > 0].min() - f[y < 0].max() == pytest.approx(2, abs=2e-3)


def test_svc_reaches_the_known_optimum_of_raw_breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=100).fit(X, y)
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    assert (model.coef_**2).sum() / 2 + 100 * hinge.sum() == pytest.approx(2892.09, rel=1e-3)


@pytest.mark.parametrize(("scale", "C"), [(1, 1e-2), (1, 1e4), (1e3, 1)])
@pytest.mark.parametrize("apart", [False, True])
def test_a_mid_sized_linear_kernel_closes_the_gap_by_either_route(apart, scale, C):
    X, t = shaped("tall")
    y = np.sign(X[:, 0] if apart else t)
    model = SVC(kernel="linear", C=C).fit(X := scale * X, y)
    penalty = (model.coef_**2).sum() / 2
    primal = penalty + C * np.maximum(0, 1 - y * model.decision_function(X)).sum()
    assert 1 - (np.abs(model.dual_coef_).sum() - penalty) / primal < 2 * model.tol


def test_l1_on_correlated_columns_too_many_to_factorise(monkeypatch):
    monkeypatch.setattr("dualsvm.solvers.linear.lasso.LARGEST_GRAM", 0)
    model, X, y, weight = posed("l1", "wide")
    X += 3 * X[:, :1]
    assert abs(excess(model.fit(X, y, weight), X, y, weight)) <= model.tol


@pytest.mark.parametrize("C", [1e6, 1e10])
def test_a_huge_C_on_separable_rows_gives_the_hard_margin(C):
    X, t = shaped("wide")
    X = 30 * X + 500
    hard = LinearSVC(loss="hinge", C=C).fit(X, t > 0)
    assert LinearSVC(C=C).fit(X, t > 0).coef_ == pytest.approx(hard.coef_, abs=1e-7)
    assert LinearSVR(C=C, loss="squared_epsilon_insensitive").fit(X, t).predict(X) == pytest.approx(t, abs=1e-6)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("shape", ["wide", "sparse"])
@pytest.mark.parametrize("name", ["squared hinge", "hinge", "absolute"])
def test_dates_among_many_features(name, shape, columns):
    """Far enough from zero, a column only frees the intercept, so its distance no longer matters."""
    model, X, y, _ = posed(name, shape)
    offset = np.tile(np.arange(X.shape[1]) < columns, (len(y), 1))
    near, far = (X + size * (sp.csr_array(offset) if sp.issparse(X) else offset) for size in (900, 20240101))
    expected = scores(model.set_params(tol=1e-6).fit(near, y), near)
    assert scores(model.fit(far, y), far) == pytest.approx(expected, abs=0.02)
