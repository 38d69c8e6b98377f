"""Independent answers for the tests: kernels by SciPy, the textbook duals by Clarabel, and a judge of optimality."""

import itertools
from dataclasses import dataclass

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity

from dualsvm.kernels import Kernel


def data(n=200, d=4, noise=0.5, seed=0):
    """Normal rows, labels 0 and 1, and the real target behind them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    t = X[:, 0] + np.sin(2 * X[:, -1]) + noise * rng.standard_normal(n)
    return X, (t > np.median(t)).astype(int), t


def dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, dtype=float)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def kernel_matrix(name, X, Z, gamma, degree=3, coef0=0.0):
    X, Z = dense(X), dense(Z)
    return {
        "linear": lambda: X @ Z.T,
        "poly": lambda: (gamma * X @ Z.T + coef0) ** degree,
        "sigmoid": lambda: np.tanh(gamma * X @ Z.T + coef0),
        "rbf": lambda: np.exp(-gamma * cdist(X, Z, "sqeuclidean")),
        "laplace": lambda: np.exp(-gamma * cdist(X, Z)),
        "laplace_l1": lambda: np.exp(-gamma * cdist(X, Z, "cityblock")),
        "anova": lambda: sum(np.exp(-gamma * np.subtract.outer(x, z) ** 2) for x, z in zip(X.T, Z.T)) ** degree,
        "cosine": lambda: cosine_similarity(X, Z),
        "tanimoto": lambda: X @ Z.T / np.maximum(X @ Z.T + cdist(X, Z, "sqeuclidean"), 1e-300),
    }[name]()


def by_formula(kernel, X, Z):
    """A kernel object's matrix, by NumPy alone."""
    X, Z = dense(X)[:, None], dense(Z)
    return kernel.evaluate(kernel.term(X, Z, np).sum(axis=-1), (X * X).sum(axis=-1), (Z * Z).sum(axis=-1), np)


@dataclass(frozen=True)
class Intersection(Kernel):
    """A user's kernel of no family: a shift changes it, and a feature that is zero in one row still counts."""

    def term(self, x, z, xp):
        return xp.minimum(x, z) + 1

    def formula(self, s, xp):
        return s


def solve_qp(Q, q, A, b, upper):
    """Minimise x.Q.x / 2 + q.x over A x = b and 0 <= x <= upper. Return x and the equalities' multipliers."""
    n, settings = len(q), clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-11, 1e-11
    rows, right = sp.vstack([sp.csc_array(np.array(A, float)), -sp.eye(n), sp.eye(n)]), np.r_[b, np.zeros(n), upper]
    cones = [clarabel.ZeroConeT(len(b)), clarabel.NonnegativeConeT(2 * n)]
    answer = clarabel.DefaultSolver(sp.csc_matrix(np.triu(Q)), q, sp.csc_matrix(rows), right, cones, settings).solve()
    return np.array(answer.x), np.array(answer.z[: len(b)])


def textbook_dual(name, K, y, C=1.0, nu=0.5, epsilon=0.1):
    """The published coefficients and offset, from each dual as the books write it, in unsigned multipliers."""
    n, one = len(K), np.ones(len(K))
    if name == "OneClassSVM":
        alpha, (b,) = solve_qp(K, 0 * one, [one], [nu * n], one)
        return alpha, b
    if name.endswith("SVC"):
        y = 2.0 * y - 1
        if name == "SVC":
            alpha, (b,) = solve_qp(np.outer(y, y) * K, -one, [y], [0], C * one)
            return y * alpha, b
        alpha, (b, rho) = solve_qp(np.outer(y, y) * K, 0 * one, [y, -one], [0, -nu * n], one)
        return y * alpha / rho, b / rho
    Q, sign, bound = np.block([[K, -K], [-K, K]]), np.r_[one, -one], np.full(2 * n, C)
    if name == "SVR":
        both, z = solve_qp(Q, np.r_[epsilon - y, epsilon + y], [sign], [0], bound)
    else:
        both, z = solve_qp(Q, np.r_[-y, y], [sign, np.abs(sign)], [0, C * nu * n], bound)
    return both[:n] - both[n:], z[0]


def coefficients(model, n):
    """`dual_coef_` with a column for every training row."""
    coef = np.zeros((model.dual_coef_.shape[0], n))
    coef[:, model.support_] = dense(model.dual_coef_)
    return coef


def violation(model, X, y, weight=None):
    """The worst KKT violation of an SVC or SVR, the offset included, from its public attributes alone."""
    X, weight = dense(X), np.ones(len(y)) if weight is None else weight
    gamma = 1 / (X.shape[1] * X.var()) if model.gamma == "scale" else model.gamma
    K, coef = (
        kernel_matrix(model.kernel, X, X[model.support_], gamma, model.degree, model.coef0),
        coefficients(model, len(y)),
    )
    if not hasattr(model, "classes_"):
        machines = [(np.ones(len(y), bool), y, coef[0])]
    else:
        side, machines = 1 if len(model.classes_) > 2 else -1, []
        for (i, first), (j, second) in itertools.combinations(enumerate(model.classes_), 2):
            rows = (y == first) | (y == second)
            machines.append(
                (rows, side * np.where(y == first, 1, -1), rows * np.where(y == first, coef[j - 1], coef[i]))
            )
    worst, epsilon = 0, getattr(model, "epsilon", 0)
    for (rows, target, a), b in zip(machines, model.intercept_):
        cap, residual = model.C * weight, target - K @ a[model.support_] - b
        low, high = (-cap, cap) if hasattr(model, "epsilon") else np.sort([0 * cap, target * cap], axis=0)
        assert np.all((low <= a) & (a <= high)) and abs(a.sum()) <= 1e-9 * np.abs(a).sum()
        top = np.max(residual - np.where(a >= 0, epsilon, -epsilon), where=rows & (a < high), initial=-np.inf)
        bottom = np.min(residual - np.where(a > 0, epsilon, -epsilon), where=rows & (a > low), initial=np.inf)
        worst = max(worst, top - bottom, top, -bottom)
    return worst


def _losses(model, y, weight):
    """The targets, and each row's price of lying below and above its target, for one machine."""
    C = model.C * (np.ones(len(y)) if weight is None else weight)
    if not hasattr(model, "classes_"):
        return y, C, C, model.epsilon
    sign = np.where(y == model.classes_[1], 1.0, -1.0)
    return sign, C * (sign < 0), C * (sign > 0), 0.0


def restricted_objective(model, X, y, weight=None):
    """The primal objective of a model with one machine, through its own predictions."""
    target, below, above, tube = _losses(model, y, weight)
    coef, r = dense(model.dual_coef_)[0], target - scores(model, X)
    penalty = coef @ by_formula(model.model_.kernel, *[dense(model.support_vectors_)] * 2) @ coef / 2
    return penalty + above @ np.maximum(r - tube, 0) + below @ np.maximum(-r - tube, 0)


def restricted_optimum(model, X, y, weight=None):
    """The least objective in the span of the model's vectors: the value of its dual, by a general QP solver."""
    target, below, above, tube = _losses(model, y, weight)
    vectors, kernel = dense(model.support_vectors_), model.model_.kernel
    values, directions = np.linalg.eigh(by_formula(kernel, vectors, vectors))
    kept = values > 1e-13 * values.max()
    features = by_formula(kernel, dense(X), vectors) @ directions[:, kept] / np.sqrt(values[kept])
    sides, upper = np.repeat([1.0, -1.0], len(y)), np.concatenate([above, below])
    used = upper > 0
    signed, q = (sides[:, None] * np.vstack([features] * 2))[used], (tube - sides * np.tile(target, 2))[used]
    x = solve_qp(signed @ signed.T, q, sides[None, used], np.zeros(1), upper[used])[0]
    return -q @ x - np.sum((x @ signed) ** 2) / 2
