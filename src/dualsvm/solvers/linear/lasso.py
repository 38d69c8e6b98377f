"""The L1 penalty with a squared loss, by proximal Newton steps on a working set of columns.

Each step minimises |w|_1 plus the loss's quadratic model, as in Yuan, Ho and Lin (2012).
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from dualsvm.data import Index, Matrix, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.cholesky import cholesky, remove, substitute
from dualsvm.solvers.linear.coordinate import shuffle
from dualsvm.solvers.linear.hessian import Hessian, conjugate_gradients, few_features
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, clip, relative
from dualsvm.solvers.linear.rounds import until_stalled
from dualsvm.solvers.linear.rows import Arrays, add, dot
from dualsvm.solvers.linear.table import Table

MAX_STEPS = 20  # On one working set.
LARGEST_GRAM = 2000  # Columns. A larger working set is never factorised.
GLIDE = 30  # Steps of conjugate gradients.
SWEEPS = 10  # Between two looks at the clock.


@leaf
def _excess(c: float, w: float) -> float:
    """How far the loss's pull `c` on a weight is from the penalty's."""
    return abs(c - 1) if w > 0 else abs(c + 1) if w < 0 else abs(c) - 1


@leaf
def _violation(c: Vector, w: Vector) -> float:
    worst = 0.0
    for j in range(len(w)):
        worst = clip(_excess(c[j], w[j]), worst, np.inf)
    return worst


@leaf
def _sweeps(
    Z: Arrays, is_gram: bool, order: Index, diagonal: Vector, c: Vector, u: Vector, w: Vector, aim: float, seed: int
) -> bool:
    """Descend on the model, whose Hessian is Z or Z Z'. Keep `u = Z' (change in w)`; tell if `aim` is met."""
    for sweep in range(SWEEPS):
        shuffle(order, seed * SWEEPS + sweep)
        worst = 0.0
        for j in order:
            pull = c[j] - (u[j] if is_gram else dot(Z, j, u))
            worst = clip(_excess(pull, w[j]), worst, np.inf)
            z = diagonal[j] * w[j] + pull
            new = (z - clip(z, -1.0, 1.0)) / diagonal[j] if diagonal[j] > 0 else 0.0
            if new != w[j]:
                add(Z, j, new - w[j], u)
                w[j] = new
        if worst <= aim:
            return True
    return False


@leaf
def _settle(L: Matrix, b: Vector, w: Vector) -> None:
    """Move `w` by the solution of L L' s = b, leaving at 0 each weight that reaches it on the way."""
    s, scratch = np.empty(len(w)), np.empty(len(w))
    for _ in range(1 + min(len(w), 10**8 // len(w) ** 2)):  # Each turn costs about len(w)^2.
        substitute(L, b, 1.0, s)
        t, first = 1.0, -1
        for k in range(len(w)):
            if 0 < -w[k] / s[k] < t:
                t, first = -w[k] / s[k], k
        for k in range(len(w)):
            w[k] = 0.0 if k == first else w[k] + t * s[k]
            b[k] = 0.0 if k == first else (1 - t) * b[k]
        if first < 0:
            return
        remove(L, first, s, scratch)


@leaf
def _complete(G: Matrix, damping: Vector, H: Matrix, diagonal: Vector) -> None:
    """Fill H, and its `diagonal`, from the upper triangle of G plus the damping."""
    for i in range(len(G)):
        H[i, i] = diagonal[i] = abs(G[i, i]) + damping[i]
        for j in range(i + 1, len(G)):
            H[i, j] = H[j, i] = G[i, j]


def _glide(Z: Table, c: Vector, u: Vector, w: Vector, support: Index) -> None:
    """Like `_settle`, by conjugate gradients, for the Hessian Z Z'. Keep `u` as `_sweeps` does."""
    F, part = Z.subset(support), w[support]
    b = c[support] - F.times(u) - np.sign(part)
    s = conjugate_gradients(lambda v: F.times(F.combine(v)), 100 * Z.norms[support], b, GLIDE, Z.pool)[0]
    for _ in range(10):
        move = np.where((part + s) * part > 0, s, -part)
        image = F.combine(move)
        if b.dot(move) > image.dot(image) / 2:
            w[support] += move
            u += image
            return
        s /= 2


def _minimise_model(hessian: Hessian, curvature: Vector, damping: Vector, c: Vector, w: Vector, aim: float) -> Vector:
    """Minimise |w + s|_1 - c.s + s.H.s / 2, where H = X' diag(curvature) X. Return w + s."""
    X, start, w, order, H = hessian.X, w, w.copy(), np.arange(len(w)), None
    if X.d > LARGEST_GRAM or not (hessian.narrow or hessian.stiff):
        F = X.subset(rows := np.flatnonzero(curvature > 0)).matrix()
        F = sp.diags_array(np.sqrt(curvature[rows])) @ F
        Z = Table(np.ascontiguousarray(F.T) if X.dense else F.T.tocsr(), X.pool)
        diagonal = Z.norms
    else:
        _complete(hessian.gram(curvature), damping, H := np.empty((X.d, X.d)), diagonal := np.empty(X.d))
        Z = Table(H, X.pool)
    u = np.zeros(Z.d)
    for seed in range(10 if H is not None or X.dense else 30):
        X.pool.check()
        if _sweeps(Z.arrays, H is not None, order, diagonal, c, u, w, aim, seed):
            return w
        # Sweeps crawl on correlated columns. But while no sign changes, the model is a plain quadratic.
        support = w.nonzero()[0]
        if H is None:
            _glide(Z, c, u, w, support)
        elif len(support):
            part = w[support]
            L = np.ascontiguousarray(cholesky(H.take(support, 0).take(support, 1)))
            _settle(L, (c - u)[support] - np.sign(part), part)
            w[support] = part
            u = H @ (w - start)
    hessian.stiff = True
    return w


@leaf
def _backtrack(r: Vector, q: Vector, y: Vector, C: Vector, w: Vector, s: Vector, c: Vector) -> float:
    """Halve the step until the objective falls by a share of what the model promised (Armijo's rule)."""
    t = 1.0
    for _ in range(50):
        change = promise = 0.0
        for j in range(len(w)):
            growth = t * s[j] * np.sign(w[j]) if (w[j] + t * s[j]) * w[j] > 0 else abs(w[j] + t * s[j]) - abs(w[j])
            change += growth
            promise += growth - t * c[j] * s[j]
        for i in range(len(r)):
            old, move = y[i] * r[i], -t * y[i] * q[i]
            move = clip(move, -old, np.inf) if old > 0 else clip(old + move, 0.0, np.inf)
            change += C[i] * move * (2 * clip(old, 0.0, np.inf) + move)  # A difference of sums would cancel.
        if change <= 0.01 * promise:
            return t
        t /= 2
    return 0.0


def _improve(hessian: Hessian, y: Vector, C: Vector, r: Vector, c: Vector, w: Vector, aim: float) -> None:
    """Take steps in `w`, whose residuals are `r` and whose pull is `c`, until its violation is under `aim`."""
    X = hessian.X
    damping = 1e-13 * X.gram_diagonal(C)  # Outweighs rounding, so that dependent columns leave the model convex.
    for _ in range(MAX_STEPS):
        if (violation := _violation(c, w)) <= aim:
            return
        s = _minimise_model(hessian, 2 * C * (y * r > 0), damping, c, w, max(aim / 2, violation / 20)) - w
        q = X.times(s)
        if not (t := _backtrack(r, q, y, C, w, s, c)):
            return
        w += t * s
        r -= t * q
        c = X.combine(2 * C * r * (y * r > 0))


def l1_rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    """Minimise |w|_1 + sum(C max(0, 1 - y X w)^2) in place. Yield at the start and after each round."""
    return until_stalled(_rounds(problem, w, a, aim))


def _rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    X, y, C = problem.X, problem.p, problem.C
    hessian, strength = Hessian(X), np.inf
    while True:
        r = y - X.times(w)
        a[:] = 2 * C * r * (y * r > 0)
        c, loss, penalty = X.combine(a), a.dot(r) / 2, np.abs(w).sum()
        shrink = 1 / max(1.0, np.abs(c).max())  # The dual demands |X'a| <= 1.
        violation = _violation(c, w)
        yield Certificate(violation, relative(penalty - shrink * w.dot(c) + (1 - shrink) ** 2 * loss, penalty + loss))
        if few_features(X.d, X.size):
            _improve(hessian, y, C, r, c, w, min(aim / 2, violation / 10))
            continue
        # A weak penalty on a few columns is all but degenerate. So begin with a strong one, and relax it.
        strength = max(1.0, min(strength, np.abs(c).max() / 3))
        c /= strength
        urge = np.where(w != 0, np.inf, np.abs(c))
        chosen = np.flatnonzero(urge > 1)
        if len(chosen) > (limit := 100 + 2 * np.count_nonzero(w)):
            chosen = np.sort(chosen[np.argpartition(-urge[chosen], limit)[:limit]])
        part, stiff = w[chosen], hessian.stiff
        hessian = Hessian(X.only_columns(chosen))
        hessian.stiff = stiff
        try:
            _improve(hessian, y, C / strength, r, c[chosen], part, _violation(c, w) / 10)
        finally:
            w[chosen] = part
