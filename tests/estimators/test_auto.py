"""AutoSVC and AutoSVR, on data whose answer is known."""

import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import dualsvm
from dualsvm import SVC, SVR, AutoSVC, AutoSVR
from dualsvm.estimators import auto

pytestmark = pytest.mark.filterwarnings("ignore:The model predicts")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


X, NEW = normal(300, 5), normal(1000, 5, seed=1)


def curved(rows):
    return np.sin(2 * rows[:, 0]) + rows[:, 1] ** 2


@pytest.fixture(scope="module")
def regressor():
    return AutoSVR().fit(X, curved(X))


def unequal_copies(estimator):
    reason = "A fold's relevance is learnt from its rows one by one, and the final fit stops at tol."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [AutoSVC(cv=2, effort=0.01), AutoSVR(cv=2, effort=0.01)], expected_failed_checks=unequal_copies
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(auto, "FEWEST_STEPS", 2)
    check(estimator)


def test_finds_a_few_features_among_many():
    rows = normal(1600, 100)
    y = rows[:, 3] * rows[:, 40] > 0
    model = AutoSVC().fit(rows[:1000], y[:1000])
    assert SVC().fit(rows[:1000], y[:1000]).score(rows[1000:], y[1000:]) < 0.6
    assert model.score(rows[1000:], y[1000:]) > 0.95 and model.optimality_.converged
    assert model.feature_importances_[[3, 40]].sum() > 0.95 and model.feature_importances_.sum() == pytest.approx(1)


def test_a_target_with_no_noise_gets_a_narrow_tube(regressor):
    inside = NEW[(np.abs(NEW) < 2).all(axis=1)]
    errors = [np.std(model.predict(inside) - curved(inside)) for model in (regressor, SVR().fit(X, curved(X)))]
    assert errors[0] < errors[1] / 4 and regressor.best_params_["epsilon"] < 0.05


def test_the_units_do_not_matter(regressor):
    units = 2.0 ** np.array([-600, 0, 600, 5, -3])
    other = AutoSVR().fit(X * units, curved(X) / 2.0**600)
    assert other.best_params_ == pytest.approx(regressor.best_params_)
    np.testing.assert_allclose(other.predict(NEW * units) * 2.0**600, regressor.predict(NEW), atol=1e-6)


def test_one_wild_target_spoils_nothing():
    assert AutoSVR().fit(X, np.r_[1e6, curved(X[1:])]).score(NEW, curved(NEW)) > 0.8


def test_sparse_rows_and_threads_give_as_good_a_model():
    rows, new = X * (X > 0), NEW * (NEW > 0)
    dense = AutoSVR(n_jobs=1).fit(rows, curved(rows))
    sparse = AutoSVR(n_jobs=2).fit(sp.csr_matrix(rows), curved(rows))
    assert sp.issparse(sparse.support_vectors_)
    assert sparse.score(sp.csr_array(new), curved(new)) == pytest.approx(dense.score(new, curved(new)), abs=0.01)
    for model in (dense, sparse):
        np.testing.assert_allclose(model.predict(sp.csr_array(new)), model.predict(new), atol=1e-9)


def test_texts_keep_their_unit():
    rng = np.random.default_rng(0)
    topics = np.arange(500) % 2
    words = rng.integers(3000, size=(500, 40))
    words[:, :4] = rng.integers(20, size=(500, 4)) + 20 * topics[:, None]
    counts = sp.csr_array((np.ones(words.size), (np.arange(500).repeat(40), words.ravel())))
    counts = sp.hstack([counts, 1e4 * rng.random((500, 1))], format="csr")  # One idle column, in a unit of its own.
    model = AutoSVC().fit(counts[:300], topics[:300])
    assert model.score(counts[300:], topics[300:]) > 0.93 and model.feature_importances_.argmax() < 40


def test_a_line_wins_a_tie_and_goes_on_past_the_rows():
    model = AutoSVR().fit(X, 3 * X[:, 0] + 0.3 * normal(300, seed=2))
    assert model.best_params_["kernel"] == "linear" and model.linear_score_ == model.best_score_
    assert model.predict([[20, 0, 0, 0, 0]]) == pytest.approx(60, rel=0.02) and not hasattr(model, "coef_")


def test_a_curve_stays_at_its_end_past_the_rows(regressor):
    edge = X[:, 1].max()
    assert np.ptp(regressor.predict([[0, far, 0, 0, 0] for far in (edge, 1e6)])) < 1e-9


def test_a_rare_class_is_ranked_as_by_logistic_regression():
    rows = normal(5000, 6)
    y = np.random.default_rng(1).random(5000) < 1 / (1 + np.exp(4 - 1.4 * rows[:, 0]))
    ours, peer = (model.fit(rows[:1500], y[:1500]) for model in (AutoSVC(), LogisticRegression()))
    areas = [roc_auc_score(y[1500:], model.decision_function(rows[1500:])) for model in (ours, peer)]
    assert areas[0] > areas[1] - 0.02


def test_the_folds_know_nothing_of_their_held_out_rows():
    assert AutoSVC().fit(normal(200, 200), np.arange(200) % 2).cv_results_["mean_test_score"].max() < 0.62
    groups = np.arange(100).repeat(3)
    copies, noise = X[groups], normal(100, seed=3)[groups]
    assert (
        AutoSVR().fit(copies, noise, groups=groups).best_score_ < 0.1 < 0.5 < AutoSVR().fit(copies, noise).best_score_
    )


def test_weights():
    y = np.sin(X[:, 0])
    spoilt = AutoSVR().fit(np.r_[X, 1e6 + X], np.r_[y, 1e6 * y], np.arange(600) < 300)
    np.testing.assert_allclose(spoilt.predict(NEW), AutoSVR().fit(X, y).predict(NEW), atol=1e-3)
    heavy = AutoSVC().fit(np.r_[X, X], np.r_[y > 0, y < 0], np.repeat([1e-3, 2e-2], 300))
    assert heavy.score(NEW, np.sin(NEW[:, 0]) < 0) > 0.9


def test_a_scorer_sees_the_users_rows_and_units():
    def scorer(model, rows, y):
        assert np.array_equal(1000 * curved(rows), y)
        return -mean_absolute_error(y, model.predict(rows))

    model = AutoSVR(scoring=scorer, cv=TimeSeriesSplit(2)).fit(X, 1000 * curved(X))
    assert -200 < model.best_score_ < -1 and model.linear_score_ < -500 and model.n_splits_ == 2
    assert model.score(X, 1000 * curved(X)) > model.best_score_


def test_probabilities_and_class_weights():
    labels = np.array(["a", "b", "c"])
    y, truth = (labels[np.digitize(curved(rows), [0, 3])] for rows in (X, NEW))
    model = AutoSVC(probability=True, class_weight="balanced", scoring="neg_log_loss", random_state=0).fit(X, y)
    assert model.predict_proba(NEW)[np.arange(1000), labels.searchsorted(truth)].mean() > 0.8
    assert (model.predict(NEW)[truth == "c"] == "c").mean() > 0.8 and not hasattr(AutoSVC(), "predict_proba")


def test_refit_keeps_the_choices(regressor):
    wider = np.c_[NEW, NEW[::-1, 0]]
    again = regressor.refit(wider, curved(NEW))
    assert again.best_params_ == regressor.best_params_ and again.best_score_ == regressor.best_score_
    assert again.score(np.c_[X, X[::-1, 0]], curved(X)) > 0.99 and regressor.n_features_in_ == 5


def test_a_sample_keeps_the_rare_class_and_a_limit_copies_no_rows():
    rows = normal(40_000, 30).astype(np.float32)
    y = (np.hypot(rows[:, 0], rows[:, 1]) > 1.2) + 2 * (np.arange(40_000) < 6)
    y[:6], rows[:6, 2] = 2, 9
    model = AutoSVC(effort=0.1, max_support_vectors=30).fit(rows[:2000], y[:2000])  # This compiles.
    tracemalloc.start()
    model.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.support_) <= 30 and model.score(rows, y) > 0.97 and peak < 3 * rows.nbytes
    assert model.feature_importances_[2] > 0 and model.classes_.tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore")
def test_too_few_rows_for_folds():
    with pytest.warns(UserWarning, match="too few rows, or groups"):
        model = AutoSVC().fit([[0], [1]], ["no", "yes"])
    assert model.predict([[-3], [3]]).tolist() == ["no", "yes"] and np.isnan(model.best_score_)
    assert AutoSVR().fit(np.ones((9, 2)), np.arange(9)).predict([[1, 5]]) == pytest.approx(4, abs=0.5)
    with pytest.raises(ValueError, match="too few rows"):
        AutoSVR().fit([[0]], [1]).predict_interval([[0]])


def test_max_time_and_progress(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := io.StringIO())
    with pytest.warns(ConvergenceWarning, match="0 points scored"):
        model = AutoSVR(max_time=1e-9, verbose=True).fit(X, X[:, 0])
    assert model.score(NEW, NEW[:, 0]) > 0.9 and "Searching 100%" in screen.getvalue()


def test_intervals_follow_the_noise_and_are_saved(tmp_path):
    rows = normal(6000, 4)
    spread = 0.1 * np.exp(0.7 * rows[:, 3])  # From a feature that does nothing to the mean.
    y = curved(rows) + spread * normal(6000, seed=1)
    model = AutoSVR().fit(rows[:1500], y[:1500])
    rows, y, spread = rows[1500:], y[1500:], spread[1500:]
    low, high = model.predict_interval(rows).T
    is_covered = (low <= y) & (y <= high)
    for order in (low + high, spread):
        assert min(fifth.mean() for fifth in is_covered[order.argsort()].reshape(5, -1)) > 0.85
    assert is_covered.mean() < 0.95 and np.corrcoef(np.log(high - low), np.log(spread))[0, 1] > 0.8

    dualsvm.save(model, tmp_path / "model.dsvm")
    loaded = dualsvm.load(tmp_path / "model.dsvm")
    assert np.array_equal(loaded.predict_interval(rows, 0.5), model.predict_interval(rows, 0.5))
    for coverage, message in (90, "between 0 and 1"), (0.9999, "more than the 1500 rows"):
        with pytest.raises(ValueError, match=message):
            model.predict_interval(rows, coverage)
