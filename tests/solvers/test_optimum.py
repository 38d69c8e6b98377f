"""The multipliers are the optimal ones: by a QP solver, by scikit-learn, and by the KKT conditions."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import coefficients, data, kernel_matrix, scores, textbook_dual, violation
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning

import dualsvm
from dualsvm import SVC, SVR

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "ignore:The model")


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplace", "laplace_l1", "anova"])
@pytest.mark.parametrize("name", NAMES)
def test_textbook_dual(name, kernel):
    X, y, t = data(80)
    X, y, nu = X + 1, t if name.endswith("SVR") else y, 0.76
    K = kernel_matrix(kernel, X, X, 0.3, 3, 1)
    coef, b = textbook_dual(name, K, y, nu=nu)
    model = getattr(dualsvm, name)(kernel=kernel, gamma=0.3, coef0=1, tol=1e-9)
    model.set_params(**{"nu": nu} if hasattr(model, "nu") else {}).fit(X, y)
    assert scores(model, X) == pytest.approx(K @ coef + b, abs=5e-4)
    assert model.intercept_ == pytest.approx(b, abs=1e-4)
    assert coefficients(model, 80)[0] == pytest.approx(coef, abs=5e-3)
    assert np.array_equal(np.sort(model.support_), np.flatnonzero(np.abs(coef) > 1e-5))


@pytest.mark.parametrize("name", NAMES)
def test_scikit_learns_model_on_the_tuned_path(name):
    X, y, t = data(1500, 6)
    y = t if name.endswith("SVR") else y
    ours, theirs = getattr(dualsvm, name)().fit(X, y), getattr(sklearn.svm, name)(tol=1e-6).fit(X, y)
    assert scores(ours, X) == pytest.approx(scores(theirs, X), abs=3e-3)
    assert len(set(ours.support_) ^ set(theirs.support_)) < 0.02 * len(theirs.support_)
    assert ours.optimality_.converged and ours.optimality_.duality_gap < 1e-3


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("classes", [2, 4])
def test_scikit_learns_attributes_and_signs(kernel, classes):
    X, _, t = data(240, 30)
    y = np.array(list("dbca"))[t.argsort().argsort() * classes // 240]
    for shape in ("ovo", "ovr"):
        options = {
            "kernel": kernel,
            "C": 0.1,
            "gamma": 0.01,
            "coef0": 0.1,
            "tol": 1e-7,
            "decision_function_shape": shape,
        }
        ours, theirs = SVC(**options).fit(X, y), sklearn.svm.SVC(**options).fit(X, y)
        assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-4)
    for name in ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"] + ["coef_"] * (
        kernel == "linear"
    ):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-3), name
    assert np.array_equal(ours.predict(X), theirs.predict(X))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(4, 900), d=st.integers(1, 70), log_C=st.floats(-3, 4), log_gamma=st.floats(-3, 1),
    kernel=st.sampled_from(["rbf", "poly", "sigmoid", "linear"]), regress=st.booleans(), shrinking=st.booleans(),
)  # fmt: skip
def test_kkt_conditions(n, d, log_C, log_gamma, kernel, regress, shrinking):
    X, y, t = data(n, d, seed=n)
    y, weight = t if regress else y, np.random.default_rng(d).uniform(0.1, 3, n)
    model = (SVR if regress else SVC)(kernel=kernel, C=10**log_C, gamma=10**log_gamma / d, shrinking=shrinking)
    model.fit(X, y, sample_weight=weight)
    assert violation(model, X, y, weight) < model.tol
    assert model.optimality_.kkt_violation < model.tol


@pytest.mark.parametrize("estimator", [SVC(C=10), SVC(C=300, gamma=0.5), SVR(epsilon=1)], ids=str)
def test_a_fit_that_starts_from_a_sample(estimator):
    X, y, t = data(10_000, 5, noise=0.3)
    y = t if isinstance(estimator, SVR) else y
    true = violation(estimator.fit(X, y), X, y)
    assert true < 1e-3 and estimator.optimality_.kkt_violation == pytest.approx(true, abs=1e-4)


@pytest.mark.parametrize("cache_size", [0.1, 4, 200])
@pytest.mark.parametrize("estimator", [SVC(C=3), SVR(epsilon=0.5)], ids=str)
def test_wide_rows_with_any_cache(estimator, cache_size):
    X, y, t = data(1500, 300)
    X[:, 0] *= 10
    y = t if isinstance(estimator, SVR) else y
    assert violation(estimator.set_params(cache_size=cache_size).fit(X, y), X, y) < 1e-3


@pytest.mark.parametrize("name", NAMES)
def test_equal_rows_are_merged_without_changing_the_model(name):
    X, y, t = data(4000, 3)
    X, y = X.round(), t.round() if name.endswith("SVR") else y
    ours, theirs = getattr(dualsvm, name)().fit(X, y), getattr(sklearn.svm, name)(tol=1e-5).fit(X, y)
    assert np.abs(ours.dual_coef_).max() <= np.abs(theirs.dual_coef_).max() * 1.01
    assert scores(ours, X) == pytest.approx(scores(theirs, X), abs=0.01)
    if name in ("SVC", "SVR"):
        assert violation(ours, X, y) < 1e-3


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_many_classes(storage):
    X, y = load_digits(return_X_y=True)
    model = SVC(C=10).fit(storage(X), y)
    assert violation(model, X, y) < 1e-3
    assert np.array_equal(model.predict(X + 3), sklearn.svm.SVC(C=10).fit(X, y).predict(X + 3))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("SVC", {"max_iter": 10**5}), ("SVC", {"C": np.inf, "gamma": 1}), ("NuSVC", {"nu": 0.02, "gamma": 1})],
)
def test_small_classes_among_large_ones_match_the_peer_from_any_start(name, parameters):
    X, y = make_blobs([9, 12, 600, 7, 30, 11, 200, 15], 5, cluster_std=3, random_state=0)
    parameters = parameters | {"tol": 1e-7, "decision_function_shape": "ovo"}
    expected = getattr(sklearn.svm, name)(**parameters).fit(X, y).decision_function(X)
    model = getattr(dualsvm, name)(warm_start=True, **parameters)
    for rows in (X * [1, 2, 3, 4, 5], X, X):
        model.fit(rows, y)
    assert model.optimality_.converged and np.median(model.n_iter_) == 0
    np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-3)


def test_max_iter_holds_for_each_small_pair():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = SVC(max_iter=3).fit(*make_blobs(200, centers=10, cluster_std=4, random_state=0))
    assert model.n_iter_.tolist() == [3] * 45


@pytest.mark.parametrize("model", [SVC(C=10), SVC(kernel="linear", C=1e4), SVC(kernel="poly", gamma=3)], ids=str)
def test_many_small_classes(model):
    X, _, t = data(900, 6)
    y, weight = (t.argsort().argsort() ** 2 // 27_000), np.linspace(0.5, 2, 900)
    assert (
        violation(model.set_params(gamma=0.2 if model.gamma == "scale" else 3).fit(X, y, weight), X, y, weight) < 1e-3
    )
