"""max_support_vectors, against a general QP solver and the exact model."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from reference import data, restricted_objective, restricted_optimum
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import log_loss

from dualsvm import SVC, SVR
from dualsvm.solvers.restricted import stages
from dualsvm.solvers.restricted.sampling import draw

KERNELS = ["rbf", "linear", "poly", "laplace", "laplace_l1", "anova", "cosine", "tanimoto"]


def assert_honest_optimum(model, X, y, weight=None):
    reached, best = restricted_objective(model, X, y, weight), restricted_optimum(model, X, y, weight)
    assert model.model_.restricted and len(model.support_) <= model.max_support_vectors
    assert 1 - best / reached - 1e-8 <= model.optimality_.duality_gap <= model.tol
    assert model.optimality_.converged


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("make", [SVC, SVR])
def test_it_is_the_best_model_in_the_span_of_its_vectors(make, kernel):
    X, _, t = data(150)
    y, weight = t > 0 if make is SVC else t, np.arange(150.0) % 4
    model = make(kernel=kernel, coef0=1, C=3, max_support_vectors=12).fit(X, y, weight)
    assert_honest_optimum(model, X, y, weight)
    assert weight[model.support_].all()
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize(
    "model",
    [SVC(C=1e-4), SVC(C=1e5), SVC(tol=1e-7), SVR(epsilon=0), SVR(C=1e4, epsilon=0.01), SVR(max_support_vectors=1)],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:The model predicts")
def test_extreme_parameters(model):
    X, _, t = data(120)
    y = t > 0 if isinstance(model, SVC) else t
    assert_honest_optimum(model.set_params(max_support_vectors=model.max_support_vectors or 10).fit(X, y), X, y)


@pytest.mark.parametrize("make", [SVC, SVR])
def test_the_gap_is_honest_after_growing_samples_and_shrinking(make, monkeypatch):
    monkeypatch.setattr(stages, "SELECTION_ROWS", 4)
    monkeypatch.setattr(stages, "GROWTH", 2)
    X, _, t = data(300)
    X = X * np.exp(X[:, :1])  # Rows far from the rest are the hard ones.
    y = t > 0 if make is SVC else t
    assert_honest_optimum(make(C=10, max_support_vectors=8).fit(X, y), X, y)


def test_each_pair_of_classes_is_the_best_in_the_shared_span():
    X, _, t = data(240)
    y = np.digitize(t, [-0.7, 0.7])
    model = SVC(max_support_vectors=15, decision_function_shape="ovo").fit(X, y)
    assert model.dual_coef_.shape == (3, 15) and len(set(model.support_)) == 15
    np.testing.assert_array_equal(y[model.support_], np.repeat(range(3), model.n_support_))
    for machine, (first, second) in enumerate([(0, 1), (0, 2), (1, 2)]):
        own = (y == first) | (y == second)
        pair = SVC().fit(X[own], y[own] == first)
        pair.model_ = model.model_.machine(machine)
        assert restricted_objective(pair, X[own], y[own] == first) < 1.001 * restricted_optimum(
            pair, X[own], y[own] == first
        )


@pytest.mark.parametrize("n", [200, 5000])
def test_an_exact_model_that_fits_is_the_answer(n):
    X, _, _ = data(n)
    y = X[:, 0] > 0
    X[:, 0] += 2 * y
    exact = SVC(C=100, probability=True, random_state=0).fit(X, y)
    limited = clone(exact).set_params(max_support_vectors=len(exact.support_)).fit(X, y)
    assert not limited.model_.restricted
    np.testing.assert_array_equal(limited.predict_proba(X), exact.predict_proba(X))
    assert limited.set_params(max_support_vectors=len(exact.support_) - 1).fit(X, y).model_.restricted


def test_chosen_vectors_beat_random_ones():
    X, _, t = data(3000, noise=0.1)
    model = SVR(C=10, gamma=0.3, max_support_vectors=25).fit(X, t)
    for seed in range(3):
        features = Nystroem(gamma=0.3, n_components=25, random_state=seed).fit_transform(X)
        assert model.score(X, t) > SVR(C=10, kernel="linear").fit(features, t).score(features, t) + 0.01


def test_storage_and_threads_do_not_change_the_model(tmp_path):
    X, _, t = data(3000, d=8)
    X = (X * (np.abs(X) > 0.8)).astype(np.float32)
    y = np.digitize(t, [-0.7, 0.7])
    np.save(tmp_path / "rows.npy", X)
    model = SVC(max_support_vectors=20, n_jobs=1).fit(X, y)
    mapped = clone(model).set_params(n_jobs=3).fit(np.load(tmp_path / "rows.npy", mmap_mode="r"), y)
    np.testing.assert_array_equal(mapped.dual_coef_, model.dual_coef_)
    sparse = clone(model).fit(sp.csr_array(X), y)
    assert sp.issparse(sparse.support_vectors_)
    assert sparse.score(X, y) == pytest.approx(model.score(X, y), abs=0.015)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_linear_kernel_on_rows_far_from_zero(form):
    X, _, t = data(400)
    far = form(X + np.array([20240101, 0, 0, 0]))
    model = SVR(kernel="linear", max_support_vectors=10, tol=1e-5).fit(far, t + 1e6)
    assert len(set(model.support_)) == 5
    np.testing.assert_allclose(model.predict(far) - 1e6, SVR(kernel="linear").fit(X, t).predict(X), atol=0.01)


def test_a_few_wild_targets_do_not_hide_a_poor_fit():
    X, _, t = data(5000)
    wild = t + 1e7 * (np.arange(5000) % 500 == 0)
    model = SVR(max_support_vectors=30)
    assert clone(model).fit(X, wild).score(X, t) > model.fit(X, t).score(X, t) - 0.01


def test_probabilities_are_not_fitted_to_memorised_rows():
    X, _, t = data(2300, d=10)
    model = SVC(C=100, gamma=0.3, probability=True, random_state=0).fit(X[:300], t[:300] > 0)
    limited = clone(model).set_params(max_support_vectors=150).fit(X[:300], t[:300] > 0)
    assert limited.score(X[:300], t[:300] > 0) > 0.97
    losses = [log_loss(t[300:] > 0, each.predict_proba(X[300:])) for each in (limited, model)]
    assert losses[0] < 1.3 * losses[1]


def test_memory_is_a_few_vectors_for_each_row():
    X, _, t = data(300_000, d=40)
    X, y, model = X.astype(np.float32), t > 0, SVC(max_support_vectors=20, cache_size=1, n_jobs=1)
    clone(model).fit(X[:12_000], y[:12_000])  # This compiles.
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.optimality_.converged and peak < X.nbytes


@pytest.mark.parametrize("stop", [{"max_time": 1e-9}, {"max_iter": 2}], ids=str)
def test_a_fit_that_is_cut_short_keeps_to_the_limit_and_goes_on(stop):
    X, _, t = data(100 if "max_time" in stop else 2000)
    model = SVC(max_support_vectors=3 if "max_iter" in stop else 4, probability=True, warm_start=True, **stop)
    with pytest.warns(ConvergenceWarning, match=next(iter(stop))):
        model.fit(X, t > 0)
    assert len(model.support_) <= 4 and np.isfinite(model.predict_proba(X)).all()
    assert model.set_params(max_time=None, max_iter=-1).fit(X, t > 0).optimality_.converged
    assert not model.set_params(max_support_vectors=None).fit(X, t > 0).model_.restricted


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_rows_that_are_all_equal(kernel):
    with pytest.warns(UserWarning, match="one label"):
        model = SVC(kernel=kernel, max_support_vectors=3).fit(np.zeros((90, 2)), np.arange(90) % 3 == 0)
    assert model.optimality_.converged and not model.predict([[0, 0]])[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "positive semi-definite"),
        ({"kernel": lambda A, B: A @ B.T}, "built-in"),
        ({"C": np.inf}, "finite C"),
        ({"max_support_vectors": 0}, "max_support_vectors"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    X, _, t = data(100)
    with pytest.raises(ValueError, match=message):
        SVC(**{"max_support_vectors": 3} | options).fit(X, t > 0)


def test_a_sample_stands_for_the_rows_of_each_class():
    rng = np.random.default_rng(0)
    importance, codes = rng.pareto(1.5, 48_000) * (rng.random(48_000) < 0.9), np.arange(48_000) % 24 // 23
    rows, counts = draw(importance, codes, np.array([500, 100]))
    np.testing.assert_allclose(np.bincount(codes[rows]), [500, 100], rtol=0.15)
    np.testing.assert_allclose(
        np.bincount(codes[rows], counts * importance[rows]), np.bincount(codes, importance), 0.02
    )
