"""The L1 penalty with a squared loss, by proximal Newton steps on a working set of columns (Yuan, Ho and Lin, 2012).

Each step minimises the model |w + s|_1 - c.s + s.H.s / 2, where c = X'a and H = X' diag(curvature) X. Coordinate
descent finds the signs, but crawls on correlated columns. While no sign changes, though, the model is a plain
quadratic, so a linear solve finds the sizes.
"""

from collections.abc import Iterator

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linalg import back_substitute, damped_cholesky, forward_substitute, remove_unknown
from dualsvm.solvers.linear.coordinate import shuffle
from dualsvm.solvers.linear.design_matrix import DesignMatrix, RowArrays, add, dot
from dualsvm.solvers.linear.newton import DIAGONAL_SHARE, Hessian, solve_roughly
from dualsvm.solvers.linear.problem import DualityCheck, LinearProblem, clip, relative_gap, soft_threshold
from dualsvm.solvers.linear.rounds import until_stalled

ROUND_GAIN = 10  # A round cuts the violation by this factor,
MODEL_GAIN = 20  # and each step's model is solved to this fraction of it.
CONTINUATION = 3  # The penalty starts at this fraction of the strength that keeps every weight at 0.
NEW_COLUMNS = 100  # A working set has so many, and twice the weights that are not 0.
MAX_STEPS = 20  # On one working set.
DAMPING = 1e-13  # Of the Hessian's diagonal. It outweighs rounding, so that dependent columns leave the model convex.
ARMIJO = 0.01  # The share of the model's promise that a step must keep.
MAX_HALVINGS = 50
LARGEST_GRAM = 2000  # Columns. A larger working set is never factorised.
SWEEPS = 10  # Between two linear solves.
MAX_SOLVES = 10  # For one model,
MAX_SPARSE_SOLVES = 30  # or by conjugate gradients on sparse rows, where a factorisation would be dearer still.
CG_STEPS = 30  # In one of those.
DOWNDATE_WORK = 10**8  # The most multiplications for taking weights out of one factor.


def l1_rounds(problem: LinearProblem, w: Vector, a: Vector, tol: float) -> Iterator[DualityCheck]:
    """Minimise |w|_1 + sum(C max(0, 1 - y X w)^2) in place. Yield at the start and after each round."""
    return until_stalled(_rounds(problem, w, a, tol))


def _rounds(problem: LinearProblem, w: Vector, a: Vector, tol: float) -> Iterator[DualityCheck]:
    X = problem.X
    y = problem.p
    C = problem.C
    hessian = Hessian(X)
    all_columns = hessian.narrow  # A working set would save nothing.
    strength = np.inf
    while True:
        r = y - X.times(w)
        _linearise(y, C, r, np.empty(X.n), a)
        c = X.combine(a)
        loss = a.dot(r) / 2
        penalty = np.abs(w).sum()
        scale = 1 / max(1.0, np.abs(c).max())  # The dual demands |X'a| <= 1.
        gap = penalty - scale * w.dot(c) + (1 - scale) ** 2 * loss
        violation = _violation(c, w)
        yield DualityCheck(violation, relative_gap(gap, penalty + loss))
        if all_columns:
            _newton_steps(hessian, y, C, r, c, w, min(tol / 2, violation / ROUND_GAIN))
            continue
        # A weak penalty on a few columns is all but degenerate. So begin with a strong one, and relax it.
        strength = max(1.0, min(strength, np.abs(c).max() / CONTINUATION))
        c /= strength
        chosen = _working_set(c, w)
        prefer_factor = hessian.prefer_factor
        hessian = Hessian(X.only_columns(chosen))
        hessian.prefer_factor = prefer_factor
        part = w[chosen]
        try:
            _newton_steps(hessian, y, C / strength, r, c[chosen], part, _violation(c, w) / ROUND_GAIN)
        finally:
            w[chosen] = part


def _working_set(c: Vector, w: Vector) -> Index:
    """The columns in use, and the worst violators among the rest."""
    priority = np.where(w != 0, np.inf, np.abs(c))
    chosen = np.flatnonzero(priority > 1)
    limit = NEW_COLUMNS + 2 * np.count_nonzero(w)
    return np.sort(chosen[np.argpartition(-priority[chosen], limit)[:limit]]) if len(chosen) > limit else chosen


def _newton_steps(hessian: Hessian, y: Vector, C: Vector, r: Vector, c: Vector, w: Vector, tol: float) -> None:
    """Take steps in `w`, whose residuals are `r`, until its violation is under `tol`."""
    X = hessian.X
    damping = DAMPING * X.gram_diagonal(C)
    curvature = np.empty(X.n)
    a = np.empty(X.n)
    _linearise(y, C, r, curvature, a)
    for _ in range(MAX_STEPS):
        if (violation := _violation(c, w)) <= tol:
            return
        model_tol = max(tol / 2, violation / MODEL_GAIN)
        new = w.copy()
        if X.d <= LARGEST_GRAM and (hessian.narrow or hessian.prefer_factor):
            _minimise_by_gram(_symmetric(hessian.gram(curvature), damping), c.copy(), new, model_tol, X.pool)
        elif not _minimise_by_columns(X, curvature, c, new, model_tol):
            hessian.prefer_factor = True
        s = new - w
        q = X.times(s)
        if not (t := _backtrack(r, q, y, C, w, s, c)):
            return
        w += t * s
        r -= t * q
        _linearise(y, C, r, curvature, a)
        c = X.combine(a)


@leaf
def _imbalance(c: float, w: float) -> float:
    """How far the loss's slope `-c` in a weight is from cancelling the penalty's."""
    return abs(c - 1) if w > 0 else abs(c + 1) if w < 0 else abs(c) - 1


@leaf
def _violation(c: Vector, w: Vector) -> float:
    worst = 0.0
    for j in range(len(w)):
        worst = clip(_imbalance(c[j], w[j]), worst, np.inf)
    return worst


@leaf
def _linearise(y: Vector, C: Vector, r: Vector, curvature: Vector, a: Vector) -> None:
    """Fill in the loss's second and first derivatives at each residual."""
    for i in range(len(r)):
        curvature[i] = 2 * C[i] * (y[i] * r[i] > 0)
        a[i] = curvature[i] * r[i]


@leaf
def _backtrack(r: Vector, q: Vector, y: Vector, C: Vector, w: Vector, s: Vector, c: Vector) -> float:
    """Halve the step until the objective falls by a share of what the model promised (Armijo's rule)."""
    t = 1.0
    for _ in range(MAX_HALVINGS):
        change = promise = 0.0
        for j in range(len(w)):
            growth = t * s[j] * np.sign(w[j]) if (w[j] + t * s[j]) * w[j] > 0 else abs(w[j] + t * s[j]) - abs(w[j])
            change += growth
            promise += growth - t * c[j] * s[j]
        for i in range(len(r)):
            old = y[i] * r[i]
            move = -t * y[i] * q[i]
            move = clip(move, -old, np.inf) if old > 0 else clip(old + move, 0.0, np.inf)
            change += C[i] * move * (2 * clip(old, 0.0, np.inf) + move)  # A difference of sums would cancel.
        if change <= ARMIJO * promise:
            return t
        t /= 2
    return 0.0


@leaf
def _best_weight(c: float, w: float, curvature: float) -> float:
    return soft_threshold(curvature * w + c, 1.0) / curvature if curvature > 0 else 0.0


def _minimise_by_gram(H: Matrix, c: Vector, w: Vector, tol: float, pool: Pool) -> None:
    """With H at hand, a sweep never reads the rows, and a factorisation finds the sizes. `c` and `w` move."""
    for seed in range(MAX_SOLVES):
        pool.check()
        if _gram_sweeps(H, c, w, tol, seed):
            return
        if len(support := w.nonzero()[0]):
            rows = H.take(support, 0)
            part = w[support]
            _solve_on_support(damped_cholesky(rows.take(support, 1)), c[support] - np.sign(part), part)
            c -= (part - w[support]) @ rows
            w[support] = part


@leaf
def _symmetric(G: Matrix, damping: Vector) -> Matrix:
    """The symmetric matrix with the upper triangle of G, plus the damping."""
    H = np.empty(G.shape)
    for i in range(len(G)):
        H[i, i] = abs(G[i, i]) + damping[i]
        for j in range(i + 1, len(G)):
            H[i, j] = H[j, i] = G[i, j]
    return H


@leaf
def _gram_sweeps(H: Matrix, c: Vector, w: Vector, tol: float, seed: int) -> bool:
    """Descend on the model, and keep `c` up to date. Tell if `tol` is met."""
    order = np.arange(len(w))
    for sweep in range(SWEEPS):
        shuffle(order, seed * SWEEPS + sweep)
        worst = 0.0
        for j in order:
            worst = clip(_imbalance(c[j], w[j]), worst, np.inf)
            new = _best_weight(c[j], w[j], H[j, j])
            change = new - w[j]
            if change != 0:
                for k in range(len(w)):
                    c[k] -= change * H[j, k]
                w[j] = new
        if worst <= tol:
            return True
    return False


@leaf
def _solve_on_support(R: Matrix, b: Vector, w: Vector) -> None:
    """Move `w` by the solution of R'R s = b, leaving at 0 each weight that reaches it on the way."""
    members = np.arange(len(w))
    s = np.empty(len(w))
    removals = min(len(w), DOWNDATE_WORK // len(w) ** 2)
    for size in range(len(w), len(w) - removals - 1, -1):
        for k in range(size):
            s[k] = b[members[k]]
        forward_substitute(R, s, size)
        back_substitute(R, s, size)
        t = 1.0
        blocker = -1
        for k in range(size):
            if 0 < -w[members[k]] / s[k] < t:
                t = -w[members[k]] / s[k]
                blocker = k
        for k in range(size):
            w[members[k]] = 0.0 if k == blocker else w[members[k]] + t * s[k]
            b[members[k]] *= 1 - t
        if blocker < 0:
            return
        remove_unknown(R, size, blocker)
        for k in range(blocker, size - 1):
            members[k] = members[k + 1]


def _minimise_by_columns(X: DesignMatrix, curvature: Vector, c: Vector, w: Vector, tol: float) -> bool:
    """H is Z Z', where the rows of Z are the weighted columns of X. `w` moves. Tell if `tol` is met."""
    rows = np.flatnonzero(curvature > 0)
    F = X.subset(rows).matrix(curvature[rows])
    Z = DesignMatrix(np.ascontiguousarray(F.T) if X.dense else F.T.tocsr(), X.pool)
    u = np.zeros(Z.d)  # Z' times the change in w.
    for seed in range(MAX_SOLVES if X.dense else MAX_SPARSE_SOLVES):
        X.pool.check()
        if _column_sweeps(Z.arrays, Z.norms, c, u, w, tol, seed):
            return True
        _cg_on_support(Z, c, u, w)
    return False


@leaf
def _column_sweeps(Z: RowArrays, diagonal: Vector, c: Vector, u: Vector, w: Vector, tol: float, seed: int) -> bool:
    """Descend on the model, and keep `u` up to date. Tell if `tol` is met."""
    order = np.arange(len(w))
    for sweep in range(SWEEPS):
        shuffle(order, seed * SWEEPS + sweep)
        worst = 0.0
        for j in order:
            current = c[j] - dot(Z, j, u)
            worst = clip(_imbalance(current, w[j]), worst, np.inf)
            new = _best_weight(current, w[j], diagonal[j])
            if new != w[j]:
                add(Z, j, new - w[j], u)
                w[j] = new
        if worst <= tol:
            return True
    return False


def _cg_on_support(Z: DesignMatrix, c: Vector, u: Vector, w: Vector) -> None:
    """Like `_solve_on_support`, by conjugate gradients. Keep `u` up to date."""
    support = w.nonzero()[0]
    F = Z.subset(support)
    part = w[support]
    b = c[support] - F.times(u) - np.sign(part)
    whole_diagonal = Z.norms[support] / DIAGONAL_SHARE  # This matrix has no identity in it.
    s, _ = solve_roughly(lambda v: F.times(F.combine(v)), whole_diagonal, b, CG_STEPS, Z.pool)
    for _ in range(MAX_SOLVES):
        move = np.where((part + s) * part > 0, s, -part)
        image = F.combine(move)
        if b.dot(move) > image.dot(image) / 2:
            w[support] += move
            u += image
            return
        s /= 2
