"""`converged` is a promise: the violation is under `tol` in extended precision too, and through `predict`."""

import numpy as np
import pytest
import scipy.sparse as sp
from reference import by_formula, coefficients, data

from dualsvm import LSSVR, SVC, SVR, NuSVC, NuSVR, kernels
from dualsvm.gram.base import Rounding
from dualsvm.gram.cache import StoredGram
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.solve import solve
from dualsvm.solvers.tasks import CONVERGED, Settings, make_tasks

pytestmark = pytest.mark.filterwarnings("ignore")


def random_fit(seed):
    """A fit at the edge of what floats can do: huge terms, close rows, repeated values, far rows, or any target."""
    rng = np.random.default_rng(seed)
    n, d = rng.choice([30, 200, 400, 700]), rng.choice([1, 3, 8, 40])
    X = rng.standard_normal((n, d)) * rng.choice([1, 1, 30])
    kind = rng.integers(5)
    if kind == 0:
        X[: n // 20] = X[-(n // 20) :] + 10.0 ** rng.uniform(-6, -2) * X[: n // 20]
    elif kind == 1:
        X = 0.1 * (X > 0)
    elif kind == 2:
        X += 10.0 ** rng.uniform(0, 4)
    t = X[:, 0] / X[:, 0].std() + rng.standard_normal(n)
    gamma = 10.0 ** rng.uniform(-3, 3) / d / X.var()
    choices = [kernels.RBF(gamma), kernels.Polynomial(3, gamma, 1), kernels.Polynomial(3, gamma), kernels.Linear()]
    options = {"kernel": choices[rng.integers(4)], "C": 10.0 ** rng.uniform(-1, 5), "max_iter": 20_000}
    if rng.random() < 0.5:
        return SVC(**options), X, np.where(t > np.median(t), 1.0, -1.0)
    return SVR(**options), X, (t - t.mean()) * 10.0 ** rng.uniform(0, 4)


def true_violation(model, X, y):
    Z, kernel = X.astype(np.longdouble), model.kernel
    Z = Z - Z.mean(axis=0) * isinstance(kernel, kernels.Linear)  # The multipliers add up to 0.
    K = kernel.formula(kernel.term(Z[:, None], Z[model.support_], np).sum(axis=-1), np)
    a, g = coefficients(model, len(y))[0], y - K @ model.dual_coef_[0]
    if isinstance(model, SVC):
        return g[a < np.maximum(0, model.C * y)].max() - g[a > np.minimum(0, model.C * y)].min()
    rise, fall = g - np.where(a >= 0, 0.1, -0.1), g - np.where(a > 0, 0.1, -0.1)
    return rise[a < model.C].max() - fall[a > -model.C].min()


def test_no_random_fit_claims_a_convergence_that_it_lacks():
    converged = 0
    for seed in range(60):
        model, X, y = random_fit(seed)
        if model.fit(X, y).optimality_.converged:
            converged += 1
            assert true_violation(model, X, y) < model.tol, seed
    assert converged > 35


def test_a_few_close_rows_are_not_missed():
    X = np.random.default_rng(16).standard_normal((1000, 3))
    model = SVR(kernel=kernels.RBF(1e3), C=1e4).fit(X, 1e3 * X[:, 0])
    assert model.optimality_.converged and true_violation(model, X, 1e3 * X[:, 0]) < model.tol


@pytest.mark.parametrize("admitted", [0.0, 1e-3])
def test_the_check_finds_a_search_that_ran_on_wrong_values(admitted):
    """Whether the Gram's bound admits the errors, or only the probes can show them."""
    X, labels, _ = data(400)
    y, K = 2.0 * labels - 1, by_formula(kernels.RBF(0.3), X, X)
    noise = np.triu(np.random.default_rng(0).uniform(-1e-3, 1e-3, K.shape), 1)
    exact, wrong = StoredGram(K), StoredGram((K + noise + noise.T).astype(np.float32))
    wrong.dtype, wrong.exact = np.float32, lambda pool: exact
    wrong.rounding = lambda pool: Rounding(np.ones(400), np.full(400, admitted + 1e-7))
    tasks = make_tasks(np.array([0, 400]), np.arange(400), y, np.minimum(y, 0), np.maximum(y, 0))
    tasks.table["tol"], tasks.table["max_steps"] = 1e-3, 10**6
    solve(tasks, wrong, Settings(), Pool(1))
    g = y - K @ tasks.a
    assert tasks.table["status"] == CONVERGED and g[tasks.a < tasks.high].max() - g[tasks.a > tasks.low].min() < 1e-3


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n", [60, 3000])
@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, LSSVR])
def test_a_linear_kernel_gives_the_same_answers_far_from_zero(kind, n, storage):
    X, _, t = data(n, 3)
    y, far = np.digitize(t, [-0.5, 0.5]) if kind in (SVC, NuSVC) else t, X + np.array([0, 20240101, -1.7e9])
    options = {"decision_function_shape": "ovo"} if kind in (SVC, NuSVC) else {}
    near, model = (kind(kernel="linear", **options, **{"nu": 0.72} if kind is NuSVC else {}) for _ in range(2))
    answer = "decision_function" if options else "predict"
    expected = getattr(near.fit(X, y), answer)(X)
    assert model.fit(storage(far), y).optimality_.converged
    assert getattr(model, answer)(storage(far)) == pytest.approx(expected, abs=0.02)


def test_rows_too_far_for_a_prediction_to_keep_its_digits_are_not_called_converged():
    X, _, t = data(300, 2)
    assert not SVR(kernel="linear").fit(X + 1e14, t).optimality_.converged


@pytest.mark.parametrize("unit", [1e-2, 1e-7])
def test_a_tiny_target_reaches_a_real_optimum(unit):
    X, _, t = data(600)
    plain, tiny = (SVR(C=u, epsilon=0.1 * u).fit(X, t * u) for u in (1, unit))
    assert tiny.optimality_.converged and tiny.optimality_.duality_gap < 1e-3
    assert tiny.predict(X) / unit == pytest.approx(plain.predict(X), abs=5e-3)


@pytest.mark.parametrize("gamma", [1e101, 1e120])
def test_a_kernel_that_overflows_is_an_error(gamma):
    X, y, _ = data(333)
    with pytest.raises(ValueError, match="not finite"):
        SVC(kernel="poly", gamma=gamma).fit(10 * X, y)
