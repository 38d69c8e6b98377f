"""SVCCV and SVRCV, against GridSearchCV, the KKT conditions and data whose best parameters are known."""

import io
import json
import math
import signal
import time
import tracemalloc

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn.svm
from reference import data, violation
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, ShuffleSplit
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import dualsvm
from dualsvm import SVC, SVCCV, SVR, SVRCV, tables
from dualsvm.cli.main import run
from dualsvm.tables import training as tuning

pytestmark = pytest.mark.filterwarnings("ignore:The model (predicts|only)")
X, TWO, TARGET = data(400)
THREE = np.array(["a", "b", "c"])[np.digitize(TARGET, np.quantile(TARGET, [0.2, 0.6]))]
GRID = {"Cs": [0.1, 3, 100], "gammas": [0.05, 1]}


def means(search):
    return search.cv_results_["mean_test_score"]


def assert_same_as_peer(kind, X, y, *, gammas=GRID["gammas"], cv=3, scoring=None, fit=(), **shared):
    ours = getattr(dualsvm, f"{kind}CV")(Cs=GRID["Cs"], gammas=gammas, cv=cv, scoring=scoring, tol=1e-6, **shared)
    grid = {"C": GRID["Cs"]} | ({"gamma": gammas} if gammas else {})
    peer = GridSearchCV(getattr(sklearn.svm, kind)(tol=1e-6, **shared), grid, cv=cv, scoring=scoring)
    ours.fit(X, y, **dict(fit)), peer.fit(X, y, **dict(fit))
    assert set(peer.cv_results_) <= set(ours.cv_results_)
    for key in ("split0_test_score", "mean_test_score", "std_test_score", "rank_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], peer.cv_results_[key], atol=2e-4)
    assert peer.best_params_.items() <= ours.best_params_.items()
    assert ours.score(X, y) == pytest.approx(peer.score(X, y), abs=2e-4) and ours.optimality_.converged


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        ("SVC", TWO, {}),
        ("SVC", TWO, {"scoring": "roc_auc", "gammas": ["scale"]}),
        ("SVC", THREE, {"class_weight": "balanced", "scoring": "f1_macro", "gammas": [0.05]}),
        ("SVC", THREE, {"kernel": "poly", "degree": 2, "coef0": 1, "gammas": [0.1]}),
        ("SVC", TWO, {"kernel": "linear", "gammas": None, "cv": ShuffleSplit(2, train_size=0.7, random_state=0)}),
        ("SVC", TWO, {"kernel": rbf_kernel, "gammas": None}),
        ("SVC", TWO, {"cv": LeaveOneGroupOut(), "fit": {"groups": np.arange(400) % 3}}),
        ("SVR", TARGET, {}),
        ("SVR", TARGET, {"scoring": "neg_mean_absolute_error", "fit": {"sample_weight": 1 + np.arange(400) % 3}}),
    ],
)
def test_agrees_with_scikit_learn(kind, y, options):
    assert_same_as_peer(kind, X, y, **options)


def test_sparse_precomputed_and_stored_kernels_agree_with_scikit_learn():
    assert_same_as_peer("SVC", sp.csr_matrix(X * (X > 0)), THREE)
    assert_same_as_peer("SVC", rbf_kernel(X), THREE, kernel="precomputed", gammas=None)
    wide = np.tile(X, 30) / 30**0.5
    assert_same_as_peer("SVC", wide, THREE)
    assert_same_as_peer("SVR", wide, TARGET, scoring=lambda m, X, y: m.score(X, y) + m.score(X[:50], y[:50]))


@pytest.mark.parametrize(("kind", "y"), [(SVCCV, THREE), (SVCCV, X[:, 0] > 0), (SVRCV, TARGET)])
def test_each_fold_is_optimal_on_its_own_rows(kind, y):
    held = np.arange(400) % 4 == 0

    def scorer(model, X_test, y_test):
        assert not held[model.support_].any() and np.array_equal(X_test, X[held])
        train = type(model)(**model.get_params()).fit(X[~held], y[~held])
        train.model_ = type(model.model_)(
            *(np.cumsum(~held)[x] - 1 if x is model.model_.support else x for x in model.model_.__reduce__()[1])
        )
        return violation(train, X[~held], y[~held])

    search = kind(Cs=[0.1, 1, 1e2, 1e3, 1e4], gammas=[2], cv=[(~held, held)], scoring=scorer).fit(X, y)
    assert 0 < means(search).max() < 1e-3 and search.cv_results_["kkt_violation"].max() < 1e-3


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([SVCCV(Cs=[1, 4], gammas=1, cv=2, tol=1e-12), SVRCV(Cs=[1, 4], gammas=1, cv=2, tol=1e-12)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_threads_and_devices_change_nothing(stand_in):
    expected = means(SVCCV(**GRID, n_jobs=1).fit(X, THREE))
    for options in ({"n_jobs": 3}, {"backend": "cuda"}, {"max_time": 1000}):
        np.testing.assert_allclose(means(SVCCV(**GRID, **options).fit(X, THREE)), expected, atol=0.003)


def test_on_dask():
    distributed = pytest.importorskip("distributed")
    expected = means(SVCCV(**GRID, cv=2).fit(X, THREE))
    with distributed.Client(processes=False, n_workers=2, dashboard_address="127.0.0.1:0"):
        np.testing.assert_allclose(means(SVCCV(**GRID, cv=2, backend="dask").fit(X, THREE)), expected, atol=0.003)


def test_probabilities():
    search = SVCCV(Cs=[1, 10], gammas=1, cv=3, scoring="neg_log_loss", probability=True, random_state=0).fit(X, THREE)
    peer = GridSearchCV(search.best_estimator_, {"C": [1, 10]}, cv=3, scoring="neg_log_loss").fit(X, THREE)
    np.testing.assert_allclose(means(search), means(peer), atol=0.015)  # Calibration has folds of its own.
    assert np.array_equal(search.predict_proba(X), search.best_estimator_.predict_proba(X))
    assert not hasattr(SVCCV(), "predict_proba")


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_it_scores_the_decision_of_its_final_model(class_weight):
    same = {"probability": True, "class_weight": class_weight, "random_state": 0}
    rare = np.quantile(TARGET, 0.85) < TARGET
    search = SVCCV(Cs=[0.1], gammas=[0.1], cv=3, scoring="f1", **same).fit(X, rare)
    peer = GridSearchCV(SVC(gamma=0.1, **same), {"C": [0.1]}, cv=3, scoring="f1").fit(X, rare)
    assert search.best_score_ == pytest.approx(peer.best_score_, abs=0.03) and search.best_score_ > 0.3


def test_several_metrics():
    same = {"scoring": ["f1_macro", "accuracy"], "refit": "accuracy", "cv": 3}
    search = SVCCV(**GRID, **same).fit(X, THREE)
    peer = GridSearchCV(SVC(), {"C": GRID["Cs"], "gamma": GRID["gammas"]}, **same).fit(X, THREE)
    assert set(peer.cv_results_) <= set(search.cv_results_) and search.best_params_ == peer.best_params_
    for key in ("mean_test_f1_macro", "mean_test_accuracy"):
        np.testing.assert_allclose(search.cv_results_[key], peer.cv_results_[key], atol=0.003)
    assert search.score(X, THREE) == peer.score(X, THREE)


def test_a_scorer_gets_the_metadata_that_it_requests():
    def cost(y, predicted, price, sample_weight=None):
        return np.average(price * (y != predicted), weights=sample_weight)

    weight, price = 1 + 9 * TWO, np.abs(TARGET)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(cost, greater_is_better=False).set_score_request(sample_weight=False, price="fee")
        plain = SVC(gamma=0.1).set_fit_request(sample_weight=True)
        searches = SVCCV(Cs=[1], gammas=[0.1], cv=3, scoring=scorer), GridSearchCV(plain, {}, cv=3, scoring=scorer)
        ours, peer = (search.fit(X, TWO, sample_weight=weight, fee=price).best_score_ for search in searches)
    assert ours == pytest.approx(peer, abs=1e-3)
    with pytest.raises(TypeError, match="no scorer requests"):
        SVCCV().fit(X, TWO, fee=price)


class Oversampler(BaseEstimator):
    def fit_resample(self, X, y):
        rows = np.r_[np.arange(len(y)), np.flatnonzero(y).repeat(4)]
        return X[rows], y[rows]


def test_a_preprocessor_is_fitted_inside_each_fold():
    noise, y = np.random.default_rng(0).normal(size=(100, 300)), np.arange(100) % 5 == 0
    steps = [SelectKBest(k=10), Oversampler(), StandardScaler()]
    grid = {"Cs": [10], "gammas": [0.1], "scoring": "roc_auc"}
    leaked = SVCCV(**grid).fit(*Oversampler().fit_resample(SelectKBest(k=10).fit_transform(noise, y), y))
    search = SVCCV(**grid, preprocessor=steps).fit(noise, y)
    assert search.best_score_ < 0.7 < 0.95 < leaked.best_score_
    assert (search.n_features_in_, search.shape_fit_, len(search.predict(noise))) == (300, (180, 10), 100)
    with pytest.raises(ValueError, match="sample_weight cannot follow"):
        search.fit(noise, y, np.ones(100))


def test_a_preprocessor_takes_any_rows_and_agrees_with_a_pipeline():
    texts = [" ".join(f"w{j}x{round(x)}".replace("-", "m") for j, x in enumerate(row)) for row in X]
    search = SVCCV(**GRID, cv=3, preprocessor=make_pipeline(CountVectorizer(), TfidfTransformer())).fit(texts, TWO)
    pipeline = make_pipeline(CountVectorizer(), TfidfTransformer(), SVC())
    peer = GridSearchCV(pipeline, {"svc__C": GRID["Cs"], "svc__gamma": GRID["gammas"]}, cv=3).fit(texts, TWO)
    np.testing.assert_allclose(means(search), means(peer), atol=0.003)
    assert (search.predict(texts) == peer.predict(texts)).all()


def test_several_targets_share_one_point():
    both = np.c_[TARGET, np.cos(X[:, 1])]
    search = SVRCV(**GRID, cv=3).fit(X, both)
    grid = {"estimator__C": GRID["Cs"], "estimator__gamma": GRID["gammas"]}
    peer = GridSearchCV(MultiOutputRegressor(SVR()), grid, cv=3).fit(X, both)
    np.testing.assert_allclose(means(search), means(peer), atol=1e-3)
    np.testing.assert_allclose(search.predict(X), peer.predict(X), atol=1e-2)


def test_a_limit_holds_in_the_folds_too():
    search = SVCCV(Cs=1, gammas=1, cv=2, max_support_vectors=8, scoring=lambda model, *_: len(model.support_))
    assert search.fit(X, TWO).best_score_ == len(search.support_) == 8


@pytest.mark.parametrize("grid", [{"Cs": 2, "gammas": 2}, {"Cs": [1e-3], "gammas": [0.2]}])
def test_a_grid_suits_a_small_target(grid):
    assert SVRCV(**grid).fit(X, TARGET * 1e-4).best_score_ > 0.5


def test_the_open_search_follows_the_units():
    plain = SVRCV(tol=1e-5).fit(X[:150], TARGET[:150])
    scaled = SVRCV(tol=1e-5 * 1024).fit(X[:150] / 64 + 50, TARGET[:150] * 1024)
    assert (scaled.C_, scaled.gamma_, scaled.epsilon_) == pytest.approx(
        (plain.C_ * 1024, plain.gamma_ * 64**2, plain.epsilon_ * 1024)
    )


def test_the_open_search_leaves_its_first_range():
    rows = np.random.default_rng(0).uniform(0, 8, (1000, 2))
    board = rows.astype(int).sum(axis=1) % 2
    assert SVC().fit(rows, board).score(rows, board) < 0.6 < 0.8 < SVCCV().fit(rows, board).best_score_
    hidden = X * [1e-2, 1, 1, 1]  # Only a large C can see the one feature that matters.
    assert SVCCV().fit(hidden, X[:, 0] > 0).best_score_ > 0.93


def test_a_tie_goes_to_the_smoothest_model():
    search = SVCCV(Cs=[100, 1, 10], gammas=[0.2, 0.1]).fit(X + 6 * TWO[:, None], TWO)
    assert (means(search) == 1).all() and search.best_params_ == {"C": 1, "gamma": 0.1}


def test_default_folds_shuffle_and_keep_groups_whole():
    order = TARGET.argsort()
    assert SVRCV(Cs=1, gammas=1).fit(X[order], TARGET[order]).best_score_ > 0.5
    noise, groups = np.random.default_rng(0).integers(2, size=100), np.arange(100).repeat(3)
    assert SVCCV(Cs=[100], gammas=[10]).fit(X[groups], noise[groups], groups=groups).best_score_ < 0.7


def test_rare_classes_do_not_lose_the_search():
    with pytest.warns(UserWarning, match="fewer rows than the 5 folds: 'z' has 1"):
        search = SVCCV(**GRID).fit(X, [*THREE[:-1], "z"])
    assert len(search.classes_) == 4 and np.isfinite(means(search)).all()
    with pytest.warns(UserWarning, match="uses 4 of 5 folds|fewer rows") as caught:
        assert SVCCV(**GRID).fit(X[:20], np.arange(20) == 0).n_splits_ == 4
    assert len(caught) >= 2
    with pytest.warns(UserWarning, match="No class has more than 2 rows"):
        assert SVCCV(**GRID).fit([[0], [1], [5], [6]], [0, 0, 1, 1]).n_splits_ == 2


@pytest.mark.parametrize("n_jobs", [1, 16])
def test_a_fit_that_overflows_does_not_lose_the_search(n_jobs):
    with pytest.warns(FitFailedWarning, match="10 fits failed.*not finite"):
        search = SVCCV(kernel="poly", Cs=[1, 2], gammas=[0.01, 1e101], n_jobs=n_jobs).fit(10 * X, THREE)
    assert search.gamma_ == 0.01


def test_a_point_that_fails_does_not_lose_the_search():
    def fussy(model, X, y):
        return math.sqrt(1 - model.gamma)

    with pytest.warns(FitFailedWarning, match=r"5 fits failed.*gamma=2.0: \w+"):
        search = SVCCV(Cs=[1], gammas=[0.3, 2], scoring=fussy).fit(X, TWO)
    assert search.gamma_ == 0.3 and np.isnan(means(search)[1])
    with pytest.raises(ValueError, match="No point of the search"):
        search.set_params(gammas=[2]).fit(X, TWO)
    assert search.gamma_ == 0.3
    with pytest.warns(ConvergenceWarning) as caught:
        SVCCV(**GRID, max_iter=3).fit(X, TWO)
    assert "30 fits of the search ended before they met tol" in str(caught[0].message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "Cs is empty"),
        ({"Cs": [1, -1]}, "'C' parameter of SVCCV"),
        ({"gammas": [np.nan]}, "'gamma' parameter of SVCCV"),
        ({"scoring": "neg_log_loss"}, "needs probabilities"),
        ({"scoring": ["f1"], "refit": "recall", "Cs": 1, "gammas": 1}, r"metrics are \['f1'\]"),
        ({"cv": iter([])}, "no folds"),
        ({"cv": KFold(2)}, "No fold can be used"),
        ({"kernel": "precomputed"}, "square"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SVCCV(**options).fit(X, np.arange(400) < 200)


def test_max_time_keeps_the_best_so_far():
    def slow(model, X, y):
        time.sleep(0.02)
        return model.score(X, y)

    SVCCV(Cs=2, gammas=1, cv=2).fit(X, TWO)  # Compiling is not what the limit is for.
    with pytest.warns(ConvergenceWarning, match="stopped at max_time=1"):
        search = SVCCV(Cs=20, gammas=20, cv=2, scoring=slow, max_time=1).fit(X, TWO)
    assert 0 < len(means(search)) < 25 and search.best_score_ == means(search).max() and search.optimality_.converged
    with pytest.warns(ConvergenceWarning, match="0 points scored"):
        assert SVCCV(max_time=1e-9).fit(X, TWO).score(X, TWO) > 0.7


def test_ctrl_c_stops_the_search_and_leaves_nothing():
    calls = []
    search = SVCCV(**GRID, n_jobs=1, scoring=lambda *_: calls.append(signal.raise_signal(signal.SIGINT)) or 0)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, TWO)
    with pytest.raises(NotFittedError):
        search.predict(X)
    assert len(calls) == 1


def test_memory_does_not_grow_with_the_grid():
    rows, y, _ = data(1000, 100)
    search = SVCCV(Cs=10, gammas=8, cv=2, cache_size=8, n_jobs=1).fit(rows, y)  # Each thread has blocks of its own.
    tracemalloc.start()
    search.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 8e6 < peak < 24e6  # One matrix of 8 MB and the solver's blocks. A second matrix would not fit.


def test_progress_bar(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := io.StringIO())
    SVCCV(verbose=True).fit(X[:60], TWO[:60])
    assert "Searching 100%" in screen.getvalue()


def test_tuning_a_table_cleans_inside_each_fold(monkeypatch):
    seen, fit_cleaning = [], tuning.fit_cleaning
    monkeypatch.setattr(tuning, "fit_cleaning", lambda values, *_: seen.append(values.shape[0]) or fit_cleaning(values))
    frame = pl.DataFrame(X[:125], orient="row").with_columns(y=TARGET[:125])
    found = tables.train(frame, "y", tune=True, C=2.0, refit=False).to_json()
    assert seen == [125, 100, *[80] * 5, 100] and {point["C"] for point in found["tuning"]["points"]} == {2}
    assert found["tuning"]["best_parameters"].items() <= found["parameters"].items()


def test_tune_on_the_command_line(capsys, tmp_path):
    assert not run(
        [
            "train",
            "--example",
            "wine",
            "--kernel",
            "rbf",
            "--tune",
            "--test-size",
            "0.2",
            "--json",
            "--model",
            str(tmp_path / "wine.dsvm"),
        ]
    )
    found = json.loads(capsys.readouterr().out)
    assert found["tuning"]["best_score"] == dualsvm.load(tmp_path / "wine.dsvm").estimator.best_score_ > 0.95
    assert not run(["train", "--example", "iris", "--tune", "-C", "1", "--balanced"])
    assert "Tuned" in capsys.readouterr().out
    assert run(["train", "--example", "iris", "--tune", "--task", "outliers"]) == 1
    assert "Tuning needs a target" in capsys.readouterr().err
