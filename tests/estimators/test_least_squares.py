"""LSSVC and LSSVR against a direct solve of the bordered system, and against refitting without each row."""

import itertools
import os
import signal

import numpy as np
import pytest
import scipy.sparse as sp
from reference import scores
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from dualsvm import LSSVC, LSSVR

KERNELS = {
    "rbf": ("rbf", {"gamma": 0.3}),
    "linear": ("linear", {}),
    "poly": ("poly", {"gamma": 0.3, "degree": 2, "coef0": 1}),
    "laplace_l1": ("laplacian", {"gamma": 0.3}),
    "sigmoid": ("sigmoid", {"gamma": 0.3, "coef0": -0.5}),  # K + I / C is indefinite.
}


def data(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.standard_normal(n), rng.uniform(0.5, 2, n)


def direct(K, y, cost):
    ones = np.ones((len(y), 1))
    solution = np.linalg.solve(np.block([[K + np.diag(1 / cost), ones], [ones.T, 0]]), np.append(y, 0))
    return solution[:-1], solution[-1]


@pytest.mark.parametrize("cache_size", [2000, 2], ids=["cholesky", "gradients"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_regression_matches_a_direct_solve(kernel, cache_size):
    (X, y, weight), (metric, parameters) = data(900), KERNELS[kernel]
    model = LSSVR(kernel=kernel, C=5, tol=1e-9, cache_size=cache_size, **parameters).fit(X, y, weight)
    K = pairwise_kernels(X, metric=metric, **parameters)
    a, b = direct(K, y, 5 * weight)
    assert model.optimality_.converged and model.optimality_.duality_gap < 1e-12
    np.testing.assert_allclose(model.dual_coef_[0], a, atol=1e-5)
    np.testing.assert_allclose(model.predict(X), K @ a + b, atol=1e-6)


def test_each_pair_of_classes_matches_a_direct_solve():
    X, t, _ = data(500)
    y, factors = np.digitize(t, [-1, 0, 1]), {0: 3.0, 1: 1.0, 2: 0.5, 3: 1.0}
    model = LSSVC(gamma=0.3, class_weight=factors, decision_function_shape="ovo").fit(X, y)
    K, cost = rbf_kernel(X, gamma=0.3), np.array([factors[label] for label in y])
    for values, (i, j) in zip(model.decision_function(X).T, itertools.combinations(range(4), 2), strict=True):
        rows = np.isin(y, (i, j))
        a, b = direct(K[rows][:, rows], np.where(y[rows] == i, 1.0, -1.0), cost[rows])
        np.testing.assert_allclose(values, K[:, rows] @ a + b, atol=1e-9)


@pytest.mark.parametrize("cache_size", [2000, 0.5])
def test_every_storage_gives_the_same_model(cache_size):
    X, y, _ = data(400)
    X[X < 0.5] = 0
    model = LSSVR(gamma=0.25, tol=1e-10, cache_size=cache_size)
    expected = model.fit(X, y).predict(X)
    for kernel, rows in [("rbf", sp.csr_array(X)), ("precomputed", rbf_kernel(X)), (rbf_kernel, X)]:
        np.testing.assert_allclose(model.set_params(kernel=kernel).fit(rows, y).predict(rows), expected, atol=1e-8)


@pytest.mark.parametrize(("kernel", "classes"), [("rbf", 0), ("sigmoid", 0), ("rbf", 2), ("rbf", 3)])
def test_leave_one_out_matches_refitting(kernel, classes):
    X, y, weight = data(450)
    weight[50] = 0
    y = np.digitize(y, [-0.5, 0.5][: classes - 1]) if classes else y
    model = (LSSVC(decision_function_shape="ovo") if classes else LSSVR()).set_params(kernel=kernel, gamma=0.3, C=4)
    whole = clone(model).set_params(leave_one_out=True).fit(X, y, weight)
    for row in range(0, 450, 50):
        model.fit(*(np.delete(each, row, axis=0) for each in (X, y, weight)))
        values = model.decision_function(X[[row]]) if classes else model.predict(X[[row]])
        np.testing.assert_allclose(whole.loo_values_[row], values[0], atol=1e-6)
        np.testing.assert_allclose(whole.loo_predictions_[row], model.predict(X[[row]])[0], atol=1e-6)
    assert not hasattr(whole.set_params(leave_one_out=False).fit(X, y), "loo_values_")


def test_leave_one_out_names_the_cache_that_it_needs():
    with pytest.raises(ValueError, match="Raise cache_size to 2,"):
        LSSVR(leave_one_out=True, cache_size=1).fit(*data(500))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scale_of_the_target_does_not_matter(scale):
    X, y, _ = data(500)
    model = LSSVR(cache_size=1).fit(X, scale * y)
    assert model.optimality_.converged
    np.testing.assert_allclose(model.predict(X) / scale, LSSVR().fit(X, y).predict(X), atol=1e-4)


def test_a_fit_that_is_cut_short_warns_and_resumes():
    X, y, _ = data(600)
    model = LSSVR(C=100, cache_size=0.5, max_iter=8, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        first = model.fit(X, y).optimality_.kkt_violation
    with pytest.warns(ConvergenceWarning):
        assert model.fit(X, y).optimality_.kkt_violation < first
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_iter=-1, max_time=1e-9).fit(X, y)
    assert model.set_params(max_time=None).fit(X, y).optimality_.converged


@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_ctrl_c_stops_the_factorisation():
    (X, y, _), calls = data(1500), []

    def kernel(A, B):
        calls.append(os.kill(os.getpid(), signal.SIGINT))
        return rbf_kernel(A, B)

    model = LSSVR(kernel=kernel, leave_one_out=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert len(calls) == 1 and not model.optimality_.converged and not hasattr(model, "loo_values_")


@pytest.mark.parametrize("cache_size", [2000, 0.5])
def test_a_singular_system_ends_with_a_warning(cache_size):
    X, y, _ = data(400)
    with pytest.warns(ConvergenceWarning, match="limit of float64"):
        model = LSSVR(C=1e18, cache_size=cache_size).fit(np.vstack([X[:200]] * 2), y)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("cache_size", [2000, 0.5])
def test_overflow_is_an_error(cache_size):
    X, y, _ = data(400)
    with pytest.raises(ValueError, match="not finite"):
        LSSVR(kernel="poly", gamma=1, cache_size=cache_size).fit(X * 1e100, y)


def test_verbose_shows_a_bar(capsys):
    LSSVR(verbose=True, cache_size=0.5).fit(*data(400))
    assert "100%" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [LSSVC, LSSVR])
def test_scikit_learn_conventions(estimator):
    check_estimator(estimator())


@pytest.mark.parametrize("options", [{"leave_one_out": True}, {"cache_size": 0.5}, {"kernel": "linear"}], ids=str)
def test_several_targets_are_fitted_as_each_alone(options):
    X, y, weight = data(500)
    Y = np.column_stack([y, 1e9 * X[:, 1] ** 2, np.full(500, 7.0), 1e-9 * y])
    model = LSSVR(tol=1e-9, **options)
    together = clone(model).fit(X, Y, weight)
    assert together.optimality_.converged
    for column, target in enumerate(Y.T):
        close = {"rtol": 0, "atol": 1e-7 * np.abs(target).max()}
        np.testing.assert_allclose(together.predict(X)[:, column], model.fit(X, target, weight).predict(X), **close)
        if model.leave_one_out:
            np.testing.assert_allclose(together.loo_predictions_[:, column], model.loo_predictions_, **close)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n", [100, 1200])
def test_a_linear_kernel_does_not_mind_a_date(n, storage):
    X, y, _ = data(n)
    far = storage(X + 20240101 * (np.arange(X.shape[1]) == 1))
    for model, target in (LSSVR(kernel="linear"), 1e6 * y), (LSSVC(kernel="linear"), y > 0):
        expected = scores(model.fit(X, target), X)
        assert model.fit(far, target).optimality_.converged
        np.testing.assert_allclose(scores(model, far), expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [1, 10, 30, 100, 300, 1000])
def test_converged_holds_in_extended_precision(size):
    X, y, _ = data(150)
    X = size * X.astype(np.float32).astype(np.longdouble)
    model = LSSVR(kernel="poly", gamma=1, degree=2).fit(X.astype(float), y)
    a = np.zeros(150, np.longdouble)
    a[model.support_] = model.dual_coef_[0]
    violation = np.ptp(y - (X @ X.T) ** 2 @ a - a) / (np.ptp(y) / 2)
    assert violation < model.tol if model.optimality_.converged else size > 10


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("size", "converged"), [(5e3, True), (1e7, False)])
def test_a_linear_kernel_on_unscaled_rows_is_judged_by_its_true_residuals(size, converged):
    X, y, _ = data(1200)
    assert LSSVR(kernel="linear").fit(size * X, y).optimality_.converged == converged
