"""The estimators as a scikit-learn user meets them."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn.svm
from reference import data, scores
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from dualsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

X, y, t = data(400)
THREE = np.digitize(t, [-0.6, 0.6])
each_estimator = pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR, OneClassSVM])


def target_for(kind):
    return t if kind in (SVR, NuSVR) else THREE


@pytest.mark.filterwarnings("ignore")
@each_estimator
def test_check_estimator(kind):
    excused = {"check_class_weight_classifiers": "Its weights make nu infeasible."} if kind is NuSVC else {}
    check_estimator(kind(tol=1e-12, **{"nu": 0.3} if kind is NuSVC else {}), expected_failed_checks=excused)


def test_scikit_learns_own_tests(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parents[1] / "upstream"), os.environ.get("PYTHONPATH", "")])
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-Wignore::UserWarning",
        "-p",
        "as_sklearn",
        "--pyargs",
        "sklearn.svm.tests",
    ]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 282


@each_estimator
def test_has_every_parameter_of_scikit_learns(kind):
    theirs = getattr(sklearn.svm, kind.__name__)().get_params()
    theirs.update({"probability": False} if "probability" in theirs else {})
    assert theirs.items() <= kind().get_params().items()


@each_estimator
def test_weights_equal_repeated_rows(kind):
    counts, target = np.random.default_rng(0).integers(4, size=400), target_for(kind)
    model = kind(tol=1e-8, **{"class_weight": "balanced"} if kind in (SVC, NuSVC) else {})
    repeated = scores(model.fit(X.repeat(counts, axis=0), target.repeat(counts)), X)
    assert scores(model.fit(X, target, sample_weight=counts), X) == pytest.approx(repeated, abs=1e-5)
    assert counts[model.support_].all() and np.array_equal(model.support_vectors_, X[model.support_])


def test_class_weights():
    weighted = NuSVC(nu=0.3, gamma=0.2, class_weight={1: 2}, tol=1e-8).fit(X, y).decision_function(X)
    assert weighted == pytest.approx(NuSVC(nu=0.3, gamma=0.2, tol=1e-8).fit(X, y, 1 + y).decision_function(X))
    model = SVC().fit(X, THREE, sample_weight=THREE != 0)
    assert model.classes_.tolist() == [1, 2] and model.score(X[THREE > 0], THREE[THREE > 0]) > 0.75


@each_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_dense_equals_sparse(kind, kernel):
    rows = np.hstack([X + 1, data(400, 300, seed=1)[0].round() // 3 * 0.1 * (np.arange(300) % 9 == 0)])
    model, sparse = kind(kernel=kernel, tol=1e-7), sp.csr_array(rows)
    model.set_params(**{"nu": 0.8} if kind is NuSVC else {})
    expected = scores(model.fit(rows, target_for(kind)), rows)
    assert scores(model, sparse) == pytest.approx(expected, abs=1e-9)
    model.fit(sparse, target_for(kind))
    assert sp.issparse(model.support_vectors_) and sp.issparse(model.dual_coef_)
    assert scores(model, sparse) == pytest.approx(expected, abs=1e-4)
    assert scores(model, rows) == pytest.approx(expected, abs=1e-4)


def test_untidy_sparse_input_is_read_right_and_left_alone():
    indices, starts = np.tile([3, 0, 2, 1, 0], 400).astype(np.int64), np.arange(0, 2001, 5, dtype=np.int64)
    untidy = sp.csr_array(((X[:, [3, 0, 2, 1, 0]] * [1, 0.5, 1, 1, 0.5]).ravel(), indices.copy(), starts))
    assert scores(SVC().fit(untidy, y), untidy) == pytest.approx(scores(SVC().fit(X, y), X))
    assert np.array_equal(untidy.indices, indices)


def test_any_array_or_frame(tmp_path):
    whole = (4 * X).round()
    np.save(tmp_path / "rows.npy", whole)
    expected, names = scores(SVC().fit(whole, y), whole), list("abcd")
    frames = [
        pd.DataFrame(whole, columns=names),
        pl.DataFrame(whole, schema=names),
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
    ]
    for rows in [*frames, whole.astype(np.float32), whole.astype(np.int8), np.asfortranarray(whole), whole.tolist()]:
        assert np.array_equal(scores(SVC().fit(rows, y), rows), expected)


@pytest.mark.parametrize("d", [4, 120])
@pytest.mark.parametrize("target", [y, THREE], ids=["two", "three"])
def test_a_rows_score_does_not_depend_on_its_batch(target, d):
    rows = np.hstack([X, 0.1 * data(400, 120)[0]])[:, :d]
    model, new = SVC(decision_function_shape="ovo").fit(rows, target), data(3000, d, seed=1)[0]
    together = model.decision_function(new)
    assert all(
        np.array_equal(model.decision_function(new[k : k + size]), together[k : k + size])
        for k, size in [(0, 1), (77, 1), (5, 99)]
    )


def test_predict_is_exact_next_to_the_boundary():
    model = SVC(C=100).fit(X, y)
    inside, outside = X[model.predict(X) == 1][:150], X[model.predict(X) == 0][:150]
    for _ in range(35):  # Bisect to points that float32 cannot tell apart.
        middle = (inside + outside) / 2
        positive = model.decision_function(middle)[:, None] > 0
        inside, outside = np.where(positive, middle, inside), np.where(positive, outside, middle)
    assert np.array_equal(
        model.predict(np.tile(np.vstack([inside, outside]), (9, 1))), np.tile(np.repeat([1, 0], 150), 9)
    )


@pytest.mark.parametrize("n", [40, 1500])
def test_a_kernel_over_strings(n):
    counts = np.random.default_rng(0).integers(9, size=(n, 2))
    words, labels = ["a" * i + "b" * j for i, j in counts], counts @ [1, -1] + np.arange(n) % 3 > 1

    def kernel(A, B):
        A, B = (np.array([[word.count("a"), word.count("b")] for word in side]) for side in (A, B))
        return A @ B.T

    expected = SVC(kernel="linear", tol=1e-7).fit(counts, labels).decision_function(counts)
    assert SVC(kernel=kernel, tol=1e-7).fit(words, labels).decision_function(words) == pytest.approx(expected, abs=1e-4)


def test_a_precomputed_kernel_in_cross_validation():
    expected = cross_val_predict(SVR(kernel="linear", tol=1e-7), X, t)
    assert cross_val_predict(SVR(kernel="precomputed", tol=1e-7), X @ X.T, t) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("classes", [[0], [-0.6, 0.6]], ids=["two", "three"])
def test_probabilities(kind, classes):
    new, _, truth = data(3000, seed=1)
    labels, model = np.digitize(t, classes), kind(probability=True, random_state=0)
    p = model.fit(X, labels).predict_proba(new)
    peer = CalibratedClassifierCV(getattr(sklearn.svm, kind.__name__)(), ensemble=False).fit(X, labels)
    assert (
        log_loss(np.digitize(truth, classes), p) < log_loss(np.digitize(truth, classes), peer.predict_proba(new)) + 0.02
    )
    assert p.sum(axis=1) == pytest.approx(1) and np.array_equal(model.predict(new), p.argmax(axis=1))
    assert np.array_equal(clone(model).fit(X, labels).predict_proba(new), p)


@pytest.mark.filterwarnings("ignore:The model")
@pytest.mark.parametrize("n", [2, 4, 7, 12, 30])
def test_calibration_never_reverses_the_scores(n):
    for seed in range(10):
        rows = data(n, seed=seed)[0]
        model = SVC(probability=True, random_state=seed).fit(rows, np.arange(n) % 2)
        assert np.all(np.diff(model.predict_proba(X)[model.decision_function(X).argsort(), 1]) >= 0)


@pytest.mark.parametrize("n", [10, 200, 3000])
@pytest.mark.parametrize("nu", [0.01, 0.1, 0.5])
def test_at_most_nu_of_the_training_rows_are_outliers(n, nu):
    rows = data(n)[0]
    assert np.mean(OneClassSVM(nu=nu).fit_predict(rows) == -1) <= nu


def test_an_infeasible_nu_names_one_that_works():
    with pytest.raises(ValueError, match="largest feasible nu is") as error:
        NuSVC(nu=0.9).fit(X, t > 1)
    assert float(str(error.value).split()[-1][:-1]) == pytest.approx(2 * np.mean(t > 1))
    assert np.isfinite(NuSVC(nu=2 * np.mean(t > 1)).fit(X, t > 1).decision_function(X)).all()


@each_estimator
def test_warm_start_resumes(kind):
    model, target = kind(max_iter=40, warm_start=True), target_for(kind)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, target)
    model = pickle.loads(pickle.dumps(model)).set_params(max_iter=-1).fit(X, target)
    assert scores(model, X) == pytest.approx(scores(kind().fit(X, target), X), abs=5e-3)
    assert np.sum(model.fit(X, target).n_iter_) < 10
    cold = scores(kind(tol=1e-7).fit(X[:99:-1], target[:99:-1]), X)
    assert scores(model.set_params(tol=1e-7).fit(X[:99:-1], target[:99:-1]), X) == pytest.approx(cold, abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        (X * np.nan, y, "NaN"),
        (X * np.inf, y, "infinity"),
        (X[:0], y[:0], "0 sample"),
        (X[:, :2], 0 * y, "1 class"),
        (X, y[1:], "inconsistent"),
    ],
)
def test_a_failed_fit_names_the_cause_and_keeps_the_old_model(rows, labels, cause):
    model = SVC().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=cause):
        model.fit(rows, labels)
    assert np.array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="3 features"):
        model.predict(X[:, :3])


def test_inside_scikit_learns_tools():
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1e-3, 1]}, n_jobs=2)
    for model in (search, CalibratedClassifierCV(SVC()), BaggingClassifier(SVC(), random_state=0)):
        assert model.fit(X, y).score(X, y) > 0.8


def test_verbose_shows_a_bar_that_ends_full(capsys):
    SVC(verbose=True).fit(X, THREE)
    assert "100%" in capsys.readouterr().err
