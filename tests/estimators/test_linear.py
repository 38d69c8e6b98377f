"""`LinearSVC`, `LinearSVR` and `l1_min_c`, as their users see them."""

import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from dualsvm import LinearSVC, LinearSVR, l1_min_c
from dualsvm.runtime.blas import _holds, one_blas_thread

X, y = load_iris(return_X_y=True)
MODELS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(),
    LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive"),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def noisy(n, d, density=1.0):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
    return rows, np.digitize(rows[:, :50].sum(axis=1) + rng.standard_normal(n), [-1, 1])


@pytest.mark.filterwarnings("ignore")
@each_model
def test_scikit_learn_conventions(model):
    assert not [check for check in check_estimator(model, on_fail=None) if check["status"] == "failed"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": {1: 5, 2: 0.3}},
        {"class_weight": "balanced", "intercept_scaling": 7},
        {"fit_intercept": False, "C": 0.1},
        {"multi_class": "crammer_singer", "class_weight": {1: 3}},
    ],
)
def test_the_objective_is_scikit_learns(options, classes):
    rows, labels = X[-50 * classes + 10 :] - X.mean(axis=0), y[-50 * classes + 10 :]
    weight = 1 + np.arange(len(labels)) % 3
    if "multi_class" in options:
        weight = None  # LIBLINEAR's joint machine misplaces sample weights.
    peer = sklearn.svm.LinearSVC(**options, tol=1e-10, max_iter=10**6, random_state=0).fit(rows, labels, weight)
    model = LinearSVC(**options, tol=1e-10).fit(rows, labels, weight)
    assert np.allclose(model.decision_function(rows), peer.decision_function(rows), atol=1e-4)


@each_model
@pytest.mark.parametrize("data", [(X, y), noisy(150, 900, 0.05)], ids=["narrow", "wide"])
def test_a_warm_start_stops_at_once_and_follows_changes(model, data):
    rows, labels = data
    model = clone(model).set_params(warm_start=True).fit(rows, labels)
    before = model.coef_.copy()
    assert model.fit(rows, labels).n_iter_ == 0
    assert np.array_equal(model.coef_, before)
    for part in np.s_[:, :], np.s_[::-1, :], np.s_[::2, :], np.s_[:, :3]:
        model.set_params(C=model.C * 2, tol=1e-8).fit(rows[part], labels[part[0]])
        assert np.allclose(model.coef_, clone(model).fit(rows[part], labels[part[0]]).coef_, atol=2e-3)


def test_a_fit_that_stops_short_warns_and_can_resume():
    model = LinearSVC(loss="hinge", max_iter=2)
    with pytest.warns(ConvergenceWarning, match="max_iter is 2"):
        model.fit(X, y)
    assert not model.optimality_.converged
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09"):
        clone(model).set_params(max_time=1e-9).fit(X, y)
    model.set_params(max_iter=1000, warm_start=True).fit(X, y)
    assert model.optimality_.converged
    assert model.n_iter_ < clone(model).fit(X, y).n_iter_


@each_model
def test_what_float64_cannot_certify_ends_soon_and_says_so(model):
    model = clone(model).set_params(tol=1e-300)
    with pytest.warns(ConvergenceWarning, match="float64"):
        model.fit(*noisy(200, 5))
    assert model.n_iter_ < 200
    with pytest.raises(ValueError, match="overflows"):
        model.set_params(C=1e307).fit(X * 1e200, y)


def test_ctrl_c_keeps_the_model_so_far():
    rows, labels = noisy(3000, 400)
    model = LinearSVC(loss="hinge")
    model.fit(rows, labels, np.arange(3000) < 900).set_params(C=100, tol=1e-300)  # Compiled, and now endless.
    timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    start = time.process_time()
    timer.start()
    with pytest.warns(ConvergenceWarning, match="Ctrl-C"), pytest.raises(KeyboardInterrupt):
        model.fit(rows, labels)
    assert time.process_time() - start < 2
    assert model.predict(rows).shape == labels.shape


@pytest.mark.parametrize("model", [MODELS[0], MODELS[4]], ids=repr)
@pytest.mark.parametrize("density", [1.0, 0.15])
def test_threads_and_storage_do_not_change_the_answer(model, density):
    rows, labels = noisy(int(13_000 / density**0.5), 100, density)
    one = clone(model).set_params(n_jobs=1).fit(rows, labels).coef_
    two, again = (clone(model).set_params(n_jobs=2).fit(sp.csr_array(rows), labels).coef_ for _ in range(2))
    assert np.array_equal(two, again)
    assert np.allclose(one, two, atol=1e-4)


@each_model
def test_empty_columns_cost_only_their_coefficients(model):
    rows, labels = noisy(100, 50, 0.1)
    rows, model = sp.csr_array(rows), clone(model)
    wide = sp.csr_array((rows.data, rows.indices * 100_000, rows.indptr), shape=(100, 5 * 10**6))
    expected = model.fit(rows, labels).coef_
    model.fit(wide, labels)  # Compiled.
    tracemalloc.start()
    coef = model.fit(wide, labels).coef_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < coef.nbytes + 10**6
    assert np.allclose(coef[..., ::100_000], expected, atol=1e-3)


def test_useless_models_warn():
    with pytest.warns(UserWarning, match="one label"):
        LinearSVC(C=1e-6).fit(X, y == 1)
    with pytest.warns(UserWarning, match="almost a constant"):
        LinearSVR(epsilon=10).fit(X, y)


def test_a_class_without_weight_is_never_predicted():
    assert set(LinearSVC().fit(X, y, y != 1).predict(X)) == {0, 2}
    with pytest.raises(ValueError, match="same class"):
        LinearSVC().fit(X, y, y == 1)


def test_l1_min_c_is_where_the_first_coefficient_appears():
    C = l1_min_c(X, y)
    assert pytest.approx(sklearn.svm.l1_min_c(X, y)) == C
    with pytest.warns(UserWarning, match="one label"):
        assert not LinearSVC(penalty="l1", C=C).fit(X, y).coef_.any()
        assert LinearSVC(penalty="l1", C=1.01 * C).fit(X, y).sparsify().coef_.nnz == 1


def test_the_progress_bar_shows_the_gap(capsys):
    LinearSVC(verbose=1).fit(X, y)
    assert "gap" in capsys.readouterr().err


def test_the_last_hold_on_blas_lifts_the_limit():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert threads() == {1}
        assert threads() == {2}
    before = threads()
    with ThreadPoolExecutor(1) as worker:  # Taken on one thread, and lifted on another.
        _holds.release(worker.submit(_holds.acquire).result())
        assert threads() == before


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_many_classes_on_many_sparse_rows_score_as_dense_ones_do(dtype):
    rng = np.random.default_rng(0)
    X = (rng.random((9000, 100)) * (rng.random((9000, 100)) < 0.3)).astype(dtype)
    model = LinearSVC().fit(X[:210], np.arange(210) % 21)
    assert np.allclose(model.decision_function(sp.csr_array(X)), X @ model.coef_.T + model.intercept_)
