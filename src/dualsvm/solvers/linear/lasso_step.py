"""One proximal Newton step for the L1 penalty: minimise |w + s|_1 - c.s + s.H.s / 2, where H = X' diag(curvature) X.

Coordinate descent finds the signs, but crawls on correlated columns. While no sign changes, though, the model is a
plain quadratic, so a linear solve finds the sizes.
"""

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.cholesky import cholesky, remove, substitute
from dualsvm.solvers.linear.coordinate import shuffle
from dualsvm.solvers.linear.hessian import Hessian, conjugate_gradients
from dualsvm.solvers.linear.problem import clip, shrink
from dualsvm.solvers.linear.rows import Arrays, add, dot
from dualsvm.solvers.linear.table import Table

LARGEST_GRAM = 2000  # Columns. A larger working set is never factorised.
GLIDE = 30  # Steps of conjugate gradients.
SWEEPS = 10  # Between two linear solves.


@leaf
def excess(c: float, w: float) -> float:
    """How far the loss's pull `c` on a weight is from the penalty's."""
    return abs(c - 1) if w > 0 else abs(c + 1) if w < 0 else abs(c) - 1


@leaf
def _best_weight(pull: float, w: float, curvature: float) -> float:
    return shrink(curvature * w + pull, 1.0) / curvature if curvature > 0 else 0.0


def minimise_model(hessian: Hessian, curvature: Vector, damping: Vector, c: Vector, w: Vector, aim: float) -> Vector:
    """Return w + s, with a violation under `aim` if that comes soon."""
    X, w = hessian.X, w.copy()
    if X.d <= LARGEST_GRAM and (hessian.narrow or hessian.stiff):
        _by_gram(_complete(hessian.gram(curvature), damping), c.copy(), w, aim, X.pool)
    elif not _by_columns(X, curvature, c, w, aim):
        hessian.stiff = True
    return w


def _by_gram(H: Matrix, pull: Vector, w: Vector, aim: float, pool: Pool) -> None:
    """With H at hand, a sweep never reads the rows, and a factorisation finds the sizes."""
    for seed in range(10):
        pool.check()
        if _gram_sweeps(H, pull, w, aim, seed):
            return
        if len(support := w.nonzero()[0]):
            rows, part = H.take(support, 0), w[support]
            _settle(np.ascontiguousarray(cholesky(rows.take(support, 1))), pull[support] - np.sign(part), part)
            pull -= (part - w[support]) @ rows
            w[support] = part


@leaf
def _complete(G: Matrix, damping: Vector) -> Matrix:
    """The symmetric matrix with the upper triangle of G, plus the damping."""
    H = np.empty(G.shape)
    for i in range(len(G)):
        H[i, i] = abs(G[i, i]) + damping[i]
        for j in range(i + 1, len(G)):
            H[i, j] = H[j, i] = G[i, j]
    return H


@leaf
def _gram_sweeps(H: Matrix, pull: Vector, w: Vector, aim: float, seed: int) -> bool:
    """Descend on the model, and keep its `pull` on each weight. Tell if `aim` is met."""
    order = np.arange(len(w))
    for sweep in range(SWEEPS):
        shuffle(order, seed * SWEEPS + sweep)
        worst = 0.0
        for j in order:
            worst = clip(excess(pull[j], w[j]), worst, np.inf)
            new = _best_weight(pull[j], w[j], H[j, j])
            change = new - w[j]
            if change != 0:
                for k in range(len(w)):
                    pull[k] -= change * H[j, k]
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


def _by_columns(X: Table, curvature: Vector, c: Vector, w: Vector, aim: float) -> bool:
    """H is Z Z', where the rows of Z are the weighted columns of X. Tell if `aim` is met."""
    rows = np.flatnonzero(curvature > 0)
    F = X.subset(rows).matrix(curvature[rows])
    Z = Table(np.ascontiguousarray(F.T) if X.dense else F.T.tocsr(), X.pool)
    u = np.zeros(Z.d)  # Z' times the change in w.
    for seed in range(10 if X.dense else 30):
        X.pool.check()
        if _column_sweeps(Z.arrays, Z.norms, c, u, w, aim, seed):
            return True
        _glide(Z, c, u, w, w.nonzero()[0])
    return False


@leaf
def _column_sweeps(Z: Arrays, diagonal: Vector, c: Vector, u: Vector, w: Vector, aim: float, seed: int) -> bool:
    """Descend on the model, and keep `u`. Tell if `aim` is met."""
    order = np.arange(len(w))
    for sweep in range(SWEEPS):
        shuffle(order, seed * SWEEPS + sweep)
        worst = 0.0
        for j in order:
            pull = c[j] - dot(Z, j, u)
            worst = clip(excess(pull, w[j]), worst, np.inf)
            new = _best_weight(pull, w[j], diagonal[j])
            if new != w[j]:
                add(Z, j, new - w[j], u)
                w[j] = new
        if worst <= aim:
            return True
    return False


def _glide(Z: Table, c: Vector, u: Vector, w: Vector, support: Index) -> None:
    """Like `_settle`, by conjugate gradients. Keep `u`."""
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
