"""A fit meets `tol` or, only where float64 cannot, says so."""

import numpy as np
import pytest
import scipy.sparse as sp
from reference import data, kernel_matrix, violation
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning

from dualsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from dualsvm.kernels import RBF
from dualsvm.runtime.threads import Pool

X, y, t = data(400, seed=3)
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning", "ignore:The model")

CASES = {
    "raw wine, polynomial": (SVC(kernel="poly", C=100), *load_wine(return_X_y=True)),
    "huge C": (SVC(C=1e7, gamma=0.5), X[:, :2], y),
    "every kernel value rounds to 1 in float32": (SVC(C=1e9, gamma=1e-9), X, y),
    "offset features": (SVC(C=10), X + 1e9, y),
    "tiny features": (SVC(), X * 1e-30, y),
    "huge features": (SVC(kernel="poly"), X * 1e30, y),
    "two far clusters": (SVC(C=10, gamma=0.25), X + 1e5 * (np.arange(400) % 2)[:, None], y),
    "tight tol": (SVR(tol=1e-9), X, t),
    "high degree": (SVC(kernel="poly", degree=8, gamma=1, coef0=1), X, y),
    "indefinite": (SVC(kernel="sigmoid", gamma=2, coef0=-1, C=100), X, y),
    "contradictions": (SVC(C=100), np.vstack([X, X[:150]]), np.append(y, 1 - y[:150])),
    "identical rows": (SVR(gamma=1), np.full_like(X, 3), t),
    "huge targets": (SVR(C=1e9), X, t * 1e9),
    "no free vector": (SVC(C=1e-3), X, y),
    "no support vector": (SVR(epsilon=10), X, t + 50),
    "two rows": (SVC(), X[:2], np.arange(2)),
    "no entries": (SVC(gamma=1), sp.csr_array((400, 300)), y),
    "hard margin": (SVC(C=np.inf, gamma=2), X, y),
}


@pytest.mark.filterwarnings("ignore:invalid value encountered in multiply")
@pytest.mark.parametrize("case", CASES)
def test_meets_tol(case):
    model, rows, target = CASES[case]
    model.fit(rows, target)
    model.C = min(model.C, 1e300)
    assert violation(model, rows, target) < 1.05 * model.tol


def test_weights_over_twelve_orders_of_magnitude():
    weight = np.logspace(-6, 6, 400)
    assert violation(SVC(gamma=0.25).fit(X, y, weight), X, y, weight) < 1e-3


def test_raw_breast_cancer_reaches_its_optimum():
    rows, labels = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=100).fit(rows, labels)
    hinge = np.maximum(0, 1 - (2 * labels - 1) * model.decision_function(rows)).sum()
    assert (model.coef_**2).sum() / 2 + 100 * hinge == pytest.approx(2892.09, rel=1e-4)


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        (SVC(tol=1e-30), X, "limit of float64"),
        (SVC(kernel="linear"), X * 1e12, "limit of float64"),
        (SVC(C=100, max_iter=2), X, "max_iter=2"),
        (SVC(max_time=1e-9), X, "max_time"),
        (SVC(kernel="linear", C=np.inf), X, "overlap"),
        (SVC(kernel="linear", C=np.inf), X[:100], "overlap"),
        (SVC(kernel="poly", C=np.inf), X, "overlap"),
        (SVC(C=np.inf), X.round(), "overlap"),
    ],
)
def test_says_why_it_stopped(model, rows, cause):
    with pytest.warns(ConvergenceWarning, match=cause):
        model.fit(rows, y[: len(rows)])
    assert not model.optimality_.converged and model.fit_status_ == 1
    assert np.isfinite(model.decision_function(rows)).all()


@pytest.mark.parametrize("shape", [(400, 50), (2000, 20)])
def test_time_that_runs_out_during_calibration_is_reported(shape, monkeypatch):
    from dualsvm.training import fit

    def late(*arguments, held_out_values=fit.held_out_values):
        monkeypatch.setattr(Pool, "should_stop", lambda _: True)
        return held_out_values(*arguments)

    monkeypatch.setattr(fit, "held_out_values", late)
    rows, labels, _ = data(*shape)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(probability=True, max_time=1e3).fit(rows, labels)
    assert model.score(rows, labels) > 0.8


@pytest.mark.parametrize(
    ("model", "target", "cause"),
    [
        (SVC(C=1e-3), t > 1, "one label"),
        (SVC(C=1e-3), np.digitize(t, [-1.5, 1.5]), "one label"),
        (SVR(), t * 1e6, "constant"),
        (SVC(gamma=1e3), y, "memorises"),
        (OneClassSVM(gamma=1e3), y, "memorises"),
        (NuSVC(nu=0.05, kernel="linear"), y, "nu is too small"),
    ],
)
def test_a_useless_model_names_the_likely_cause(model, target, cause):
    with pytest.warns(UserWarning, match=cause):
        model.fit(X, target)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_warm_start_from_huge_multipliers_ends_at_the_same_optimum(kernel):
    rows, model = X[:200, :2], SVC(C=np.inf, kernel=kernel, gamma=0.01, tol=1e-6, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="overlap"):
        model.fit(rows, y[:200])
    model.set_params(kernel="rbf", gamma=100).fit(rows, y[:200])
    cold = SVC(C=np.inf, gamma=100, tol=1e-6).fit(rows, y[:200])
    assert model.dual_coef_.sum() == pytest.approx(0, abs=1e-6)
    assert model.decision_function(X[:, :2]) == pytest.approx(cold.decision_function(X[:, :2]), abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_sound_model_has_no_warning():
    assert all(model.fit(X, y).optimality_.converged for model in (SVC(), NuSVC(), SVR(), OneClassSVM()))


@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, OneClassSVM])
def test_a_fit_that_is_stopped_as_it_resumes_keeps_its_offset(kind, monkeypatch):
    monkeypatch.setattr("dualsvm.runtime.threads.GRACE", 0)
    rows, _, target = data(2000, 20)
    model = kind(warm_start=True).fit(rows, target > 0.3)
    before = model.intercept_
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=1e-9).fit(rows, target > 0.3)
    assert model.intercept_ == pytest.approx(before, abs=5e-3)
    assert model.optimality_.kkt_violation == np.inf  # It is not known.


def test_weights_that_add_up_to_one_do_not_flatten_the_probabilities():
    plain = SVC(probability=True, random_state=0, tol=1e-6).fit(X, y)
    shares = SVC(C=400, probability=True, random_state=0, tol=1e-6).fit(X, y, np.full(400, 1 / 400))
    assert shares.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=1e-3)


@pytest.mark.parametrize("kind", [NuSVC, OneClassSVM])
def test_only_the_ratios_of_the_weights_matter_to_nu(kind):
    plain, shares = kind().fit(X, y), kind().fit(X, y, np.full(400, 1e-4))
    expected = plain.decision_function(X) * (1e-4 if kind is OneClassSVM else 1)
    assert shares.decision_function(X) == pytest.approx(expected, abs=2e-3 * np.ptp(expected))


@pytest.mark.parametrize("precomputed", [True, False])
def test_a_kernel_that_is_not_symmetric_still_ends(precomputed):
    def kernel(A, B):
        return RBF(0.25)(A, B) * (2 + np.sign(A[:, :1]))

    rows, labels, _ = data(1500)
    if precomputed:  # Only a few rows are wrong.
        kernel, rows = "precomputed", RBF(0.25)(rows) * np.where(np.arange(1500) % 6 == 1, 3, 1)[:, None]
    with pytest.warns(UserWarning, match="not symmetric"):
        assert SVC(kernel=kernel, C=10, max_time=20).fit(rows, labels).optimality_.converged


@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_a_target_far_from_zero_moves_only_the_offset(kind):
    target = (t + 1e14) - 1e14
    far, near = kind(max_time=20).fit(X, target + 1e14), kind().fit(X, target)
    assert far.predict(X) - 1e14 == pytest.approx(near.predict(X), abs=0.03)


def test_sparse_rows_that_nearly_coincide_keep_their_distance():
    rng = np.random.default_rng(0)
    rows = sp.random_array((200, 180), density=0.2, rng=rng).toarray()
    rows = np.vstack([rows, rows * (1 + 1e-6 * rng.standard_normal(rows.shape))])
    model = SVC(kernel="laplace", gamma=0.1, C=1e8).fit(sp.csr_array(rows), y)
    K = kernel_matrix("laplace", rows, model.support_vectors_, 0.1)
    values = K @ model.dual_coef_.toarray()[0] + model.intercept_
    assert values[model.support_] == pytest.approx(2 * y[model.support_] - 1, abs=model.tol)  # All are free.


@pytest.mark.parametrize("kernel", ["rbf", "linear", "anova"])
def test_empty_columns_cost_nothing(kernel):
    narrow = sp.csr_array(data(400, 300)[0].round() // 2)
    wide = sp.csr_array((narrow.data, narrow.indices.astype(np.int64) * 10**9, narrow.indptr), shape=(400, 10**12))
    if kernel == "anova":  # Each empty column adds 1, which changes nothing at degree 1 since the multipliers sum to 0.
        wide = sp.csr_array((narrow.data, narrow.indices * 1000, narrow.indptr), shape=(400, 10**6))
    model = SVC(kernel=kernel, gamma=0.01, degree=1, tol=1e-6)
    expected = model.fit(narrow, y).decision_function(narrow)
    assert model.fit(wide, y).decision_function(wide) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("width", [180, 600])
def test_multipliers_of_rows_that_nearly_coincide_are_optimal(width):
    rng = np.random.default_rng(0)
    rows = sp.random_array((200, width), density=20 / width, rng=rng).toarray()
    rows = np.vstack([rows, rows * (1 + 1e-6 * rng.standard_normal(rows.shape))])
    assert violation(SVC(kernel="laplace", gamma=0.1, C=1e8).fit(sp.csr_array(rows), y), rows, y) < 1e-3


def test_a_polynomial_too_steep_for_float32():
    rows, _, target = data(600, 8)
    assert violation(SVR(kernel="poly", gamma=5, C=100).fit(rows, target), rows, target) < 1.05e-3


def test_a_large_hard_margin_is_found_or_refused():
    rows, labels, _ = data(6000, 3)
    with pytest.warns(ConvergenceWarning, match="overlap"):
        SVC(C=np.inf).fit(rows, labels)
    labels = (rows**2).sum(axis=1) > 2.4
    assert SVC(C=np.inf).fit(rows, labels).score(rows, labels) == 1
