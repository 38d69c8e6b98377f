"""The textbook solver, the engine and a general QP solver must find the same optimum."""

import clarabel
import numpy as np
import pytest
import scipy.sparse as sp

from dualsvm import SVC, explain, kernels, textbook

KERNELS = [
    kernels.Linear(),
    kernels.Polynomial(degree=3, gamma=0.3, coef0=1),
    kernels.RBF(gamma=0.4),
    kernels.Gaussian(sigma=2),
    kernels.Laplace(gamma=0.5),
    kernels.LaplaceL1(gamma=0.3),
    kernels.ANOVA(degree=2, gamma=0.5),
]


def problem(n=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n) > 1, 1, -1), rng.normal(size=(20, 3))


def by_clarabel(K, y, C):
    """The multipliers, and b, which is the multiplier of the equality."""
    n, settings = len(y), clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = False, 1e-11, 1e-11, 1e-11
    A, limits = sp.csc_matrix(np.vstack([y, -np.eye(n), np.eye(n)])), np.r_[0, np.zeros(n), np.full(n, C)]
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(2 * n)]
    found = clarabel.DefaultSolver(sp.triu(np.outer(y, y) * K, format="csc"), -np.ones(n), A, limits, cones, settings)
    answer = found.solve()
    return np.array(answer.x), answer.z[0]


@pytest.mark.parametrize("C", [0.5, 10.0])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_three_solvers_agree(kernel, C):
    X, y, Z = problem()
    K, found, engine = kernel(X), textbook.train(X, y, kernel, C, 1e-8), SVC(kernel=kernel, C=C, tol=1e-8).fit(X, y)
    alpha, b = by_clarabel(K, y, C)
    best, values = alpha.sum() - (alpha * y) @ K @ (alpha * y) / 2, kernel(Z, X) @ (alpha * y) + b
    assert [textbook.dual_objective(found.alpha, y, K), explain(engine, X, y).dual] == pytest.approx([best] * 2, 1e-9)
    assert [found.b, engine.intercept_[0]] == pytest.approx([b, b], abs=1e-5)
    assert found.decision_function(Z) == pytest.approx(values, abs=1e-5)
    assert engine.decision_function(Z) == pytest.approx(values, abs=1e-5)


def test_each_step_is_feasible_and_raises_the_objective():
    X, y, _ = problem()
    found, alpha, K, values = textbook.train(X, y, "rbf", 2.0), np.zeros(len(y)), kernels.RBF()(X), [0.0]
    for step in found.steps:
        alpha[[step.i, step.j]] = step.alpha_i, step.alpha_j
        assert alpha.min() >= 0 and alpha.max() <= 2 and abs(alpha @ y) < 1e-12
        values.append(textbook.dual_objective(alpha, y, K))
    assert np.array_equal(alpha, found.alpha) and np.diff(values).min() > -1e-13


@pytest.mark.parametrize(
    ("X", "y", "C", "b"),
    [
        ([[0], [1], [3], [4]], [-1, -1, 1, 1], np.inf, -2),  # A hard margin.
        ([[0], [4]], [-1, 1], 0.01, -0.08),  # No free multiplier.
        ([[1], [1]], [-1, 1], 1, 0),  # One point with both labels.
    ],
)
def test_corner_cases(X, y, C, b):
    assert textbook.train(X, y, "linear", C).b == pytest.approx(b)


def test_any_kernel_on_any_objects():
    def letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    found = textbook.train(["aab", "abc", "xyz", "zzy"], [1, 1, -1, -1], letters, 10)
    assert found.predict(["cab", "yx"]).tolist() == [1, -1]


def test_a_kernel_that_is_not_psd_still_ends():
    X, y, _ = problem()
    assert explain(textbook.train(X, y, kernels.Sigmoid(gamma=0.5), 1.0)).optimal


def test_it_warns_when_it_gives_up():
    with pytest.warns(UserWarning, match="Not optimal after 50 steps"):
        assert len(textbook.train(*problem()[:2], "linear", np.inf, max_steps=50).steps) == 50


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [0, 1]}, "each -1 or"),
        ({"y": [1, 1]}, "some of both"),
        ({"y": [1, -1, 1]}, "one label for each row"),
        ({"C": 0}, "C must be positive"),
        ({"kernel": "gauss"}, "one of linear"),
        ({"kernel": lambda A, B: 1.0}, "2 x 2 matrix"),
        ({"X": [[np.nan], [1]]}, "NaN"),
        ({"X": np.zeros((20_002, 1)), "y": [1, -1] * 10_001}, "Use SVC"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        textbook.train(**{"X": [[0], [1]], "y": [-1, 1]} | changes)
