"""The L1 penalty with a squared loss, by proximal Newton steps on a working set of columns.

Each step minimises |w|_1 plus the loss's quadratic model, as in Yuan, Ho and Lin (2012).
"""

from collections.abc import Iterator

import numpy as np

from dualsvm.rows import Vector
from dualsvm.runtime.jit import leaf
from dualsvm.solvers.linear.hessian import Hessian
from dualsvm.solvers.linear.lasso_step import excess, minimise_model
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, clip, relative
from dualsvm.solvers.linear.rounds import until_stalled

MAX_STEPS = 20  # On one working set.


@leaf
def _violation(c: Vector, w: Vector) -> float:
    worst = 0.0
    for j in range(len(w)):
        worst = clip(excess(c[j], w[j]), worst, np.inf)
    return worst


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


@leaf
def _linearise(y: Vector, C: Vector, r: Vector, curvature: Vector, a: Vector) -> None:
    """Fill in the loss's second and first derivatives at each residual."""
    for i in range(len(r)):
        curvature[i] = 2 * C[i] * (y[i] * r[i] > 0)
        a[i] = curvature[i] * r[i]


def _improve(hessian: Hessian, y: Vector, C: Vector, r: Vector, c: Vector, w: Vector, aim: float) -> None:
    """Take steps in `w`, whose residuals are `r` and whose pull is `c`, until its violation is under `aim`."""
    X = hessian.X
    damping = 1e-13 * X.gram_diagonal(C)  # Outweighs rounding, so that dependent columns leave the model convex.
    curvature, a = np.empty(X.n), np.empty(X.n)
    _linearise(y, C, r, curvature, a)
    for _ in range(MAX_STEPS):
        if (violation := _violation(c, w)) <= aim:
            return
        s = minimise_model(hessian, curvature, damping, c, w, max(aim / 2, violation / 20)) - w
        q = X.times(s)
        if not (t := _backtrack(r, q, y, C, w, s, c)):
            return
        w += t * s
        r -= t * q
        _linearise(y, C, r, curvature, a)
        c = X.combine(a)


def l1_rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    """Minimise |w|_1 + sum(C max(0, 1 - y X w)^2) in place. Yield at the start and after each round."""
    return until_stalled(_rounds(problem, w, a, aim))


def _rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    X, y, C = problem.X, problem.p, problem.C
    hessian, strength = Hessian(X), np.inf
    all_columns = hessian.narrow  # A working set would save nothing.
    while True:
        r = y - X.times(w)
        _linearise(y, C, r, np.empty(X.n), a)
        c = X.combine(a)
        loss, penalty = a.dot(r) / 2, np.abs(w).sum()
        scale = 1 / max(1.0, np.abs(c).max())  # The dual demands |X'a| <= 1.
        violation = _violation(c, w)
        yield Certificate(violation, relative(penalty - scale * w.dot(c) + (1 - scale) ** 2 * loss, penalty + loss))
        if all_columns:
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
