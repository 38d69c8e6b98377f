"""Explanations against the kernel matrix itself, and against Shapley values from their definition."""

import itertools
import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dualsvm
from dualsvm import (
    LSSVC,
    LSSVR,
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    AutoSVC,
    AutoSVR,
    LinearSVC,
    LinearSVR,
    NuSVC,
    NuSVR,
    OneClassSVM,
    explain,
    kernels,
)

RBF = kernels.RBF(gamma=0.3)
rng = np.random.default_rng(0)
X = rng.normal(size=(90, 3))
QUANTITY = X[:, 0] + X[:, 1] * X[:, 2] + 0.4 * rng.normal(size=90)
TWO, THREE = np.where(QUANTITY > 0, "yes", "no"), np.array(["a", "b", "c"])[np.digitize(QUANTITY, [-0.5, 0.7])]
WEIGHT = rng.integers(0, 4, 90).astype(float)
KINDS = {
    "SVC": (SVC, {"C": 3}, TWO),
    "SVC, classes weighted": (SVC, {"class_weight": "balanced"}, THREE),
    "NuSVC": (NuSVC, {"nu": 0.4}, TWO),
    "NuSVC, three": (NuSVC, {"nu": 0.4, "class_weight": {"a": 2}}, THREE),
    "SVR": (SVR, {"C": 2, "epsilon": 0.3}, QUANTITY),
    "SVR, quantile": (SVR, {"C": 2, "epsilon": 0.0, "quantile": 0.8}, QUANTITY),
    "NuSVR": (NuSVR, {"nu": 0.4}, QUANTITY),
    "OneClassSVM": (OneClassSVM, {"nu": 0.2}, None),
    "LSSVC": (LSSVC, {"C": 3}, THREE),
    "LSSVR": (LSSVR, {"C": 3}, QUANTITY),
}


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_every_estimator_is_found_optimal(kind, weight, tol):
    make, parameters, y = KINDS[kind]
    model = make(kernel=RBF, tol=tol, **parameters).fit(X, y, weight)
    found = explain(model, X, y, weight)
    assert found.optimal and "Optimal: every" in str(found) and "<table>" in found._repr_html_()
    for machine, b in zip(found.machines, model.intercept_, strict=True):
        K = RBF(X[machine.rows])
        assert machine.f == pytest.approx(K @ machine.a + b)
        assert machine.norm_squared == pytest.approx(machine.a @ K @ machine.a)
        assert -1e-10 < machine.relative_gap < max(1e-6, 10 * tol)  # Strong duality checks both objectives.
    assert found.to_frame().height == len(X) * max(1, len(model.n_support_) - 1)


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_may_be_numbers_of_numpy(kind):
    make, parameters, y = KINDS[kind]
    numbers = {name: np.float32(value) for name, value in parameters.items() if name != "class_weight"}
    found = explain(make(tol=np.float64(1e-3), **numbers).fit(X, y), X, y)
    assert json.loads(json.dumps(found.to_json()))["optimal"]


def test_multipliers_far_below_their_start_still_balance():
    assert explain(NuSVR(kernel="poly", gamma=1).fit(40 * X, X[:, 0] ** 3), 40 * X, X[:, 0] ** 3).optimal


def test_a_model_from_libsvm_is_refused(tmp_path):
    dualsvm.write_libsvm_model(SVR().fit(X, QUANTITY), tmp_path / "model")
    with pytest.raises(ValueError, match="LIBSVM file does not say"):
        explain(dualsvm.read_libsvm_model(tmp_path / "model"), X, QUANTITY)


@pytest.mark.parametrize("kind", KINDS)
def test_forgotten_weights_are_noticed(kind):
    make, parameters, y = KINDS[kind]
    found = explain(make(**parameters).fit(X, y, WEIGHT), X, y)
    assert not found.optimal and "sample_weight" in str(found)


def test_roles_by_hand():
    points, y = [[0], [1], [1.5], [3.5], [4], [0.5], [2.5], [3], [5]], [0, 0, 0, 0, 1, 1, 1, 1, 1]
    found = explain(SVC(kernel="linear", C=100, tol=1e-9).fit(points, y), points, y)
    margin = (2 * np.array(y) - 1) * (np.ravel(points) * found.w[0] + found.b)
    names = ["misclassified", "inside the margin", "on the margin", "not a support vector"]
    assert found.role.tolist() == [names[at] for at in np.digitize(margin, [0, 1 - 1e-6, 1 + 1e-6])]
    assert set(found.role) == set(names) and found.width == pytest.approx(2 / abs(found.w[0]))
    assert found.margin == pytest.approx(margin) and found.slack == pytest.approx(np.maximum(0, 1 - margin))


def test_the_formula_is_the_decision_function():
    model = SVC(gamma=0.3).fit(X, TWO)
    text = explain(model, X, TWO).formula.removeprefix("f(x) = ")
    value = eval(f"({text})", {"x": X[0], "k": lambda a, b: np.exp(-0.3 * np.sum((a - b) ** 2))})
    assert value == pytest.approx(model.decision_function(X[:1])[0], abs=1e-4)


@pytest.mark.parametrize("kernel", dualsvm.kernels.formulas.NAMED)
def test_each_kernel_is_written_out(kernel):
    found = explain(SVC(kernel=kernel).fit(X, TWO), X, TWO)
    assert found.optimal and "x" in str(found).split("k(x, z) = ")[1].splitlines()[0]
    assert ("not positive semi-definite" in str(found)) == (kernel == "sigmoid")


def test_pairs_match_the_ovo_values():
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(X, THREE)
    found = explain(model, X, THREE)
    for at, labels in enumerate(itertools.combinations("abc", 2)):
        pair = found.pair(*labels[::-1])
        assert (pair.positive, pair.negative) == labels and pair.w == pytest.approx(model.coef_[at])
        assert pair.f == pytest.approx(model.decision_function(X[pair.rows])[:, at])
    with pytest.raises(AttributeError, match=r"Choose one: \.pair"):
        _ = found.alpha


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        ("precomputed", RBF(X)),
        (lambda A, B: RBF(A, B), X),
        (lambda A, B: RBF(X[list(map(int, A))], X[list(map(int, B))]), list(map(str, range(len(X))))),
        (RBF, sp.csr_matrix(X)),
        (RBF, pd.DataFrame(X, columns=list("pqr"), index=range(5, 95))),
        (RBF, pl.DataFrame(X, schema=list("pqr"))),
        (RBF, X.tolist()),
    ],
    ids=["precomputed", "function", "objects", "sparse", "pandas", "polars", "lists"],
)
def test_every_form_of_rows_gives_the_same(kernel, rows):
    expected = explain(SVC(kernel=RBF, tol=1e-9).fit(X, THREE), X, THREE)
    found = explain(SVC(kernel=kernel, tol=1e-9).fit(rows, THREE), rows, THREE)
    assert found.to_frame()["margin"].to_numpy() == pytest.approx(expected.to_frame()["margin"].to_numpy(), abs=1e-6)
    ours, theirs = found.why(getattr(rows, "iloc", rows)[7]), expected.why(X[7])
    assert (
        ours.contributions == pytest.approx(theirs.contributions, abs=1e-6) and str(found.pair("a", "b")) and str(ours)
    )
    assert ours.influence is None or ours.influence.effects == pytest.approx(theirs.influence.effects, abs=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_odd_fits():
    assert "stopped before" in str(explain(SVC(max_iter=3).fit(X, TWO), X, TWO))
    hard = explain(SVC(C=np.inf, gamma=2).fit(X, TWO), X, TWO)
    assert hard.optimal and 0 <= hard.relative_gap < 0.01
    flat = explain(SVR(epsilon=100).fit(X, QUANTITY), X, QUANTITY)
    assert flat.optimal and flat.n_support == 0 and flat.why(X[0]).value == flat.b and str(flat) and str(flat.why(X[0]))
    weight = 1.0 * (THREE != "b")
    assert explain(SVC().fit(X, THREE, weight), X, THREE, weight).optimal


def test_it_stays_short_for_a_large_model():
    rows, y = make_blobs(3000, 40, centers=30, cluster_std=12, random_state=0)
    found = explain(SVC().fit(rows, y), rows, y)
    assert found.optimal
    assert max(len(str(x).splitlines()) for x in (found, found.pair(3, 4), found.why(rows[0]))) < 75


@pytest.mark.parametrize("kind", KINDS)
def test_the_parts_of_a_prediction_add_up(kind):
    make, parameters, y = KINDS[kind]
    model = make(**parameters).fit(X, y)
    found, row = explain(model, X, y), np.array([0.3, -1.0, 0.8])
    reason, answer = found.why(row), model.predict([row])[0]
    assert reason.prediction == (answer if y is not None else {1: "normal", -1: "outlier"}[answer])
    assert reason.b + reason.support_vectors["contribution"].sum() == pytest.approx(reason.value)
    assert reason.influence.baseline + reason.columns["influence"].sum() == pytest.approx(reason.value)
    assert y is not THREE or answer in reason.sides


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_influence_is_the_shapley_value(kernel):
    model, row = SVR(kernel=kernel).fit(X, QUANTITY), np.array([1.0, -1.0, 2.0])

    def worth(columns):
        return model.predict(np.where(np.isin(range(3), columns), row, X)).mean()

    exact = np.zeros(3)
    for order in itertools.permutations(range(3)):
        for turn, column in enumerate(order):
            exact[column] += (worth(order[: turn + 1]) - worth(order[:turn])) / math.factorial(3)
    effects = explain(model, X, QUANTITY).why(row).influence.effects
    assert effects == pytest.approx(exact, abs=1e-9 if kernel == "linear" else 0.05)


def test_a_pipeline_is_explained_in_the_users_columns():
    frame = pd.DataFrame({"noise": 100 * X[:, 2], "kind": np.where(TWO == "yes", "p", "q")})
    prepare = make_column_transformer((StandardScaler(), ["noise"]), (OneHotEncoder(), ["kind"]))
    model = GridSearchCV(make_pipeline(prepare, SVC()), {"svc__C": [1, 2]}, cv=2).fit(frame, TWO)
    reason = explain(model, frame, TWO).why(frame.iloc[0])
    assert reason.columns["column"].to_list() == ["kind", "noise"]
    assert reason.value == pytest.approx(model.decision_function(frame[:1])[0])


@pytest.mark.parametrize(("make", "y"), [(SVCCV, THREE), (SVRCV, QUANTITY)])
def test_a_search_is_explained_by_its_best_model(make, y):
    model = make_pipeline(StandardScaler(), make(Cs=[0.1, 5], gammas=[0.3], cv=2))
    found = explain(model.fit(X, y, **{f"{make.__name__.lower()}__sample_weight": WEIGHT}), X, y, WEIGHT)
    assert found.optimal and model[-1].best_params_["C"] == found.machines[0].C


@pytest.mark.parametrize(("make", "y"), [(AutoSVC, TWO), (AutoSVR, 5e4 * QUANTITY + 2e5)])
def test_an_auto_model_is_explained_in_the_users_terms(make, y):
    rows = np.column_stack([X * [1, 100, 0.01], np.ones(len(X))])
    model = make().fit(rows, y)
    found = explain(model, rows, y)
    assert found.optimal and 0 <= found.relative_gap < 0.01 and "learnt map" in str(found)
    assert found.f == pytest.approx(getattr(model, "decision_function", model.predict)(rows))
    reason = found.why(rows[5])
    assert reason.influence.values == rows[5].tolist() and reason.influence.effects[3] == 0
    assert reason.influence.baseline + reason.influence.effects.sum() == pytest.approx(found.f[5])
    assert reason.b + reason.contributions.sum() == pytest.approx(found.f[5])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("make", "y"), [(LinearSVC, TWO), (LinearSVC, THREE), (LinearSVR, QUANTITY)])
def test_a_linear_estimator_has_weights_and_no_multipliers(make, y, form):
    model = make().fit(form(X), y)
    found = explain(model, form(X), y)
    reason = found.why(form(X[:1]))
    scores = np.sort(getattr(model, "decision_function", model.predict)(X[:1]).ravel())
    assert reason.prediction == pytest.approx(model.predict(X[:1])[0])
    assert abs(reason.value) == pytest.approx(abs(scores[-1] - (scores[-2] if y is THREE else 0)))
    assert reason.influence.baseline + reason.influence.effects.sum() == pytest.approx(reason.value)
    assert "no multipliers" in str(found) and "support vector" not in str(reason) and found.to_json()["optimal"]
    with pytest.raises(AttributeError, match="There is no alpha"):
        _ = found.only([0]).alpha


@pytest.mark.parametrize(("make", "y"), [(SVC, TWO), (SVC, THREE), (SVR, QUANTITY)])
def test_a_restricted_model_says_what_it_is(make, y):
    model = make(max_support_vectors=8).fit(X, y)
    found = explain(model, X, y)
    assert "Optimal for its restricted problem" in str(found) and "KKT" not in str(found)
    assert found.to_json()["kind"] == "restricted" and "alpha" not in found.to_frame().columns
    reason = found.why(X[0])
    assert reason.prediction == pytest.approx(model.predict(X[:1])[0])
    assert reason.b + reason.contributions.sum() == pytest.approx(reason.value) and "not the exact" in str(
        found.only([0])
    )
    assert "every KKT" in str(explain(make(max_support_vectors=len(X)).fit(X, y), X, y))


@pytest.mark.parametrize("make", [SVR, LSSVR])
def test_each_of_several_targets_is_explained_as_if_alone(make):
    Y = pd.DataFrame({"p": QUANTITY, "q": X[:, 0] ** 2})
    found = explain(make(tol=1e-9).fit(X, Y), X, Y)
    alone = explain(make(tol=1e-9).fit(X, Y["q"]), X, Y["q"])
    assert found.optimal and "each target" in str(found) and found.to_frame()["target"].n_unique() == 2
    assert found.target("q").a == pytest.approx(alone.a, abs=1e-6)
    assert found.target(1).why(X[0]).value == pytest.approx(alone.f[0])
    with pytest.raises(ValueError, match="several targets"):
        found.why(X[0])


@pytest.mark.parametrize("make", [SVC, LinearSVC])
def test_a_prediction_comes_with_its_probability(make):
    model = make(probability=True, random_state=0).fit(X, THREE)
    assert f"probability of {model.predict_proba(X[:1]).max():.1%}" in str(explain(model, X, THREE).why(X[0]))


def test_a_text_pipeline_is_explained_by_word():
    texts, y = ["good film", "good play", "bad film", "bad play"], [1, 1, 0, 0]
    reason = explain(make_pipeline(TfidfVectorizer(), SVC()).fit(texts, y), texts, y).why("a good good film")
    assert reason.prediction == 1 and reason.columns["column"][0] in ("good", "bad")


def test_a_loaded_model_is_explained_alike(tmp_path):
    model = NuSVC(class_weight="balanced").fit(X, THREE)
    dualsvm.save(model, tmp_path / "model")
    assert str(explain(dualsvm.load(tmp_path / "model"), X, THREE)) == str(explain(model, X, THREE))


def test_names_stay_text():
    frame, y = pd.DataFrame(X, columns=["<b>x</b>", "长度", "\x1b[31m"]), np.where(TWO == "yes", "<script>", "猫")
    found = explain(SVC(kernel="linear").fit(frame, y), frame, y)
    for document in (found, found.why(frame[:1])):
        assert "&lt;b&gt;x" in document._repr_html_() and "<script>" not in document._repr_html_()
        assert "长度" in str(document) and "\x1b" not in str(document)


def test_mistakes_are_named():
    model = SVC().fit(X, TWO)
    for rows, y in [(X[:50], TWO[:50]), (X[::-1], TWO), (2 * X, TWO), (X, TWO[::-1]), (X, TWO == "yes")]:
        with pytest.raises(ValueError, match="not the 90 rows"):
            explain(model, rows, y)
    with pytest.raises(NotFittedError):
        explain(SVC(), X, TWO)
    with pytest.raises(TypeError, match="Pass the rows"):
        explain(model)
    with pytest.raises(TypeError, match="dualsvm's estimators"):
        explain(sklearn.svm.SVC().fit(X, TWO), X, TWO)
    with pytest.raises(ValueError, match="One row"):
        explain(model, X, TWO).why(X[:2])
    with pytest.raises(ValueError, match="no class 'maybe'"):
        explain(model, X, TWO).pair("yes", "maybe")


def test_it_needs_no_plotting_library():
    program = """
import sys
sys.modules.update(matplotlib=None, jinja2=None)
import dualsvm
X, y = [[0, 0], [1, 1]], [0, 1]
found = dualsvm.explain(dualsvm.SVC().fit(X, y), X, y)
print(found, found._repr_html_(), found.why(X[0]))
dualsvm.plot.data(X, y)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "Optimal" in done.stdout and done.stderr.strip().endswith('pip install "dualsvm[plot]"')


def test_a_tiny_target_has_the_roles_of_a_large_one():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 2))
    target = np.sin(rows[:, 0]) + 0.3 * rng.normal(size=100)
    large, tiny = (
        dualsvm.explain(SVR(C=unit, epsilon=0.1 * unit).fit(rows, unit * target), rows, unit * target)
        for unit in (1, 2**-20)
    )
    assert tiny.optimal
    assert (tiny.role == large.role).all()
