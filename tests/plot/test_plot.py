"""What the figures draw is what the models compute."""

import io
import re
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualsvm import (
    LSSVC,
    LSSVR,
    SVC,
    SVR,
    AutoSVC,
    AutoSVR,
    LinearSVC,
    NuSVR,
    OneClassSVM,
    explain,
    kernels,
    plot,
    textbook,
)

X, y = make_moons(80, noise=0.2, random_state=0)
WIDE, CLASSES = make_blobs(90, 5, centers=3, cluster_std=5, random_state=0)


@pytest.fixture
def ax():
    return Figure(figsize=(4, 3), dpi=40).subplots()


def texts(display):
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A machine need not have a Chinese font.
        display.figure_.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


def test_the_lines_are_the_boundary_and_the_margins(ax):
    frame = pd.DataFrame(X * [100, 1], columns=["p", "q"])
    model = make_pipeline(StandardScaler(), SVC(C=5)).fit(frame, y)
    drawn = plot.boundary(model, frame, y, ax=ax)
    for level, path in zip([-1, 0, 1], drawn.lines_.get_paths(), strict=True):
        assert model.decision_function(pd.DataFrame(path.vertices, columns=["p", "q"])) == pytest.approx(
            level, abs=0.01
        )
    order, rings = model[-1].support_.argsort(), drawn.support_vectors_
    assert np.array_equal(rings.get_offsets(), frame.to_numpy()[model[-1].support_[order]])
    assert np.corrcoef(rings.get_sizes(), np.abs(model[-1].dual_coef_[0, order]))[0, 1] == pytest.approx(1)
    assert drawn.ax_ is ax and (ax.get_xlabel(), ax.get_ylabel()) == ("p", "q")


@pytest.mark.parametrize("make", [AutoSVC, LinearSVC])
def test_the_boundary_of_other_estimators(make, ax):
    model = make().fit(X * [100, 1], y)
    line = plot.boundary(model, X * [100, 1], y, ax=ax).lines_.get_paths()[1].vertices
    assert model.decision_function(line) == pytest.approx(0, abs=0.03)


def test_an_auto_regression_is_drawn_in_the_users_units_with_short_ticks(ax):
    prices = 3e5 + 1e5 * np.sin(3 * X[:, 0])
    model = AutoSVR().fit(X[:, :1], prices)
    drawn = plot.boundary(model, X[:, :1], prices, ax=ax)
    curve = drawn.lines_[0].get_xydata()
    assert curve[:, 1] == pytest.approx(model.predict(curve[:, :1])) and re.search(r">3\d0k<", texts(drawn))


def test_a_restricted_model_has_vectors_but_no_multipliers(ax):
    model = SVC(max_support_vectors=6).fit(X, y)
    drawn = plot.boundary(model, X, y, ax=ax, resolution=20)
    assert np.array_equal(drawn.support_vectors_.get_offsets(), X[np.sort(model.support_)])
    with pytest.raises(ValueError, match="no multipliers"):
        plot.kkt(explain(model, X, y), ax=ax)


def test_one_of_several_targets(ax):
    Y = np.column_stack([X[:, 1], y])
    model = SVR().fit(X[:, :1], Y)
    curve = plot.boundary(model, X[:, :1], Y, target=1, ax=ax).lines_[0].get_xydata()
    assert curve[:, 1] == pytest.approx(model.predict(curve[:, :1])[:, 1]) and ax.get_ylabel() == "target 1"


def test_new_rows_are_not_ringed(ax):
    assert plot.boundary(SVC().fit(X, y), X + 0.1, y, ax=ax, resolution=20).support_vectors_ is None


def test_the_tube_of_nu_svr_passes_through_its_free_vectors(ax):
    x, target = X[:, :1], X[:, 1]
    model = NuSVR(nu=0.4, tol=1e-8).fit(x, target)
    drawn, free = plot.boundary(model, x, target, ax=ax), model.support_[np.abs(model.dual_coef_[0]) < 1]
    edge = drawn.surface_.get_paths()[0].vertices
    half = np.abs(target[free] - model.predict(x[free])).mean()
    assert np.abs(edge[:, 1] - model.predict(edge[:, :1])) == pytest.approx(half, abs=1e-6)


def test_a_projection_is_exact_along_f_and_says_what_it_is(ax):
    model = SVC().fit(WIDE, CLASSES > 0)
    drawn = plot.boundary(model, WIDE, CLASSES > 0, ax=ax)
    assert np.asarray(drawn.points_[0].get_offsets()[:, 0]) == pytest.approx(
        model.decision_function(WIDE[CLASSES == 0])
    )
    assert "projection" in ax.get_title()


CASES = {
    "regions": (SVC(), WIDE[:, :2], CLASSES),
    "many columns": (SVC(probability=True), WIDE, CLASSES),
    "one column": (SVC(), WIDE[:, :1], CLASSES),
    "sparse": (SVC(kernel="linear"), sp.csr_array(WIDE), CLASSES),
    "precomputed": (SVC(kernel="precomputed"), kernels.RBF(0.01)(WIDE), CLASSES),
    "hard margin": (SVC(C=np.inf, gamma=5), X, y),
    "frontier": (OneClassSVM(nu=0.1), X, None),
    "wide frontier": (OneClassSVM(nu=0.1), WIDE, None),
    "regression": (SVR(), WIDE[:, 1:], WIDE[:, 0]),
    "quantile": (SVR(quantile=0.2, epsilon=0), X[:, :1], X[:, 1]),
    "no support vector": (SVR(epsilon=99), X[:, :1], X[:, 1]),
    "constant": (SVC(), np.ones((80, 2)), y),
    "least squares": (LSSVC(), X, y),
    "least squares regression": (LSSVR(), X[:, :1], X[:, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_every_model_draws_all_its_rows_on_the_kkt_line(case):
    model, rows, target = CASES[case]
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows, target)
    panels, found = Figure().subplots(1, 4), explain(model, rows, target)
    (machine,) = found.only([found.fitted.number()]).machines
    shown = sum(
        len(dots.get_offsets()) for dots in plot.boundary(model, rows, target, ax=panels[0], resolution=20).points_
    )
    bars = plot.decision_values(model, rows, target, ax=panels[1]).bars_
    assert (
        shown in (rows.shape[0], machine.n_rows) and sum(bar.get_data().values.sum() for bar in bars) == machine.n_rows
    )
    assert sum(len(dots.get_offsets()) for dots in plot.data(rows, target, ax=panels[2]).points_) == rows.shape[0]
    drawn = plot.kkt(found, ax=panels[3])
    corners, dots = drawn.lines_[0].get_xydata(), np.concatenate([dots.get_offsets() for dots in drawn.points_])
    starts, along = corners[:-1], np.diff(corners, axis=0)
    t = np.clip(((dots[:, None] - starts) * along).sum(2) / np.maximum((along**2).sum(1), 1e-300), 0, 1)
    assert np.linalg.norm(dots[:, None] - starts - t[..., None] * along, axis=2).min(1).max() < 2e-3


def test_names_stay_text():
    frame = pd.DataFrame(WIDE[:, :2], columns=["$a$ <b>x</b>", "花瓣"])
    labels = np.array(["_hidden", r"$\nonsense$", "猫"])[CLASSES]
    model, panels = SVC().fit(frame, labels), Figure(layout="constrained").subplots(1, 2)
    plot.influence(explain(model, frame, labels).why(frame[:1]), ax=panels[1])
    svg = texts(plot.boundary(model, frame, labels, ax=panels[0], resolution=20))
    assert svg.count(">$a$ &lt;b&gt;x&lt;/b&gt;<") == svg.count(">花瓣<") == 2
    assert all(f">{label}<" in svg for label in labels)


def test_many_rows_are_thinned_and_rare_classes_kept(ax):
    drawn = plot.data(np.random.default_rng(0).normal(size=(50_000, 2)), np.arange(50_000) == 7, ax=ax)
    assert len(drawn.points_[0].get_offsets()) <= 1500 and len(drawn.points_[1].get_offsets()) == 1
    assert "of 50,000 rows" in ax.get_title()


def test_the_two_classes_of_a_pair_never_share_a_colour():
    rows, labels = make_blobs(90, 3, centers=9, random_state=0)
    model, (left, right) = SVC().fit(rows, labels), Figure().subplots(1, 2)
    first, second = plot.projection(model, rows, labels, pair=(1, 8), ax=left).points_
    assert (first.get_facecolor() != second.get_facecolor()).any()
    first, second = plot.decision_values(model, rows, labels, pair=(1, 8), ax=right).bars_
    assert first.get_facecolor() != second.get_facecolor()


def test_kernels_side_by_side():
    drawn = plot.kernels(X, y, ["linear", kernels.Gaussian(0.5)], ax=Figure().subplots(1, 2))
    assert drawn.estimators_[1].score(X, y) > drawn.estimators_[0].score(X, y) and "Gaussian(sigma=0.5)" in texts(drawn)


def test_convergence_ends_below_tol():
    for arguments in [(textbook.train(X, 2 * y - 1, "rbf", tol=1e-3),), (SVC().fit(X, y), X, y)]:
        violation, gap = (line.get_ydata() for line in plot.convergence(*arguments, ax=Figure().subplots()).lines_)
        assert violation[0] > 1 and violation[-1] < 1e-3 and gap[-1] < 1e-2


def test_the_animation_ends_at_the_solution(ax):
    found = textbook.train(X, 2 * y - 1, "rbf", tol=1e-2)
    assert plot.steps(found, ax=ax, frames=2).to_jshtml().count("data:image/png") == 2
    best = textbook.dual_objective(found.alpha, found.y, kernels.RBF()(X))
    assert ax.get_title() == f"Step {len(found.steps)} of {len(found.steps)}: W = {best:.5g}"


def test_an_irregular_search(ax):
    results = {
        "params": [{"C": C, "svc__gamma": g} for C, g in [(1, 0.1), (1, 0.1), (10, 0.1), (10, "scale"), (100, 0.1)]],
        "mean_test_score": [0.5, 0.6, 0.7, 0.9, np.nan],
    }
    drawn = plot.search(SimpleNamespace(cv_results_=results), ax=ax)
    np.testing.assert_array_equal(drawn.scores_, [[0.6, np.nan], [0.7, 0.9], [np.nan, np.nan]])
    assert drawn.best_.get_xydata().tolist() == [[1, 1]] and "no score" in texts(drawn)
    with pytest.raises(TypeError, match="fitted search"):
        plot.search(SVC(), ax=ax)
