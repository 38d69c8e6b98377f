"""Newton steps on the free variables of one block, for when SMO crawls.

The free variables of a *basis* move together so that their gradients stay equal. One at a time, the worst
violator joins them, or one reaches a bound and leaves. A Cholesky factor is updated at each change, so the
work does not depend on the conditioning (Scheinberg, JMLR 7, 2006). Each group's sum is kept by
moving one variable, its *anchor*, against the others.
"""

from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import numpy_at
from dualsvm.runtime.jit import inner, leaf
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.kkt import State, extremes, violation
from dualsvm.solvers.smo import BLOCK

SLICE = 2e8  # Multiply-adds between two looks at the stop flag.
STEPS_EACH = 10  # The most steps for each variable of the block.
LONGEST_STEP = 1e3  # In Newton steps. A direction with no curvature would have no end.
DONE, PAUSED, SPOILT = range(3)


def newton_steps(address: int, dtype: Any, pool: Pool) -> None:
    """Go on with the `BLOCK` that SMO has left, with its gradient up to date.

    This also ends when the rounding error of a term in the gradient exceeds the block's limit.
    """
    block = numpy_at(address, 1, BLOCK)[0]
    n, tol, error_limit = int(block["size"]), float(block["tol"]), float(block["error_limit"])
    K = numpy_at(block["K"], n * block["stride"], dtype).reshape(n, -1)
    g, a, low, high, diagonal = numpy_at(block["variables"], 5 * n, np.float64).reshape(5, n)
    state, noise = State(g, a, low, high, int(block["split"])), float(np.finfo(dtype).eps)
    R, basis, anchors = np.empty((n, n)), np.empty(n, np.intp), np.empty(2, np.intp)
    limit = int(block["steps"]) + min(int(block["budget"] - block["steps"]), STEPS_EACH * n)
    status, size = SPOILT, 0
    while block["steps"] < limit and status != DONE and not pool.should_stop():
        if status == SPOILT:
            size = _factorise(K, a, low, high, state.split, noise, R, basis, anchors)
        count = min(limit - int(block["steps"]), int(SLICE / (n * (size + 50))) + 1)
        status, size, taken = _pivot(K, state, tol, error_limit, noise, R, basis, size, anchors, count)
        block["steps"] += taken
    rounding = noise * np.abs(a * diagonal).max()
    block["lacks_digits"] = rounding > (min(error_limit, tol) if dtype == np.float32 else error_limit)


def _factorise(
    K: Matrix, a: Vector, low: Vector, high: Vector, split: int, noise: float, R: Matrix, basis: Index, anchors: Index
) -> int:
    """Choose the anchors, and a basis among the free variables whose Hessian R.T @ R is not singular."""
    from scipy.linalg.lapack import dpstrf  # Slow to import, and most fits never come here.

    from dualsvm.runtime.blas import one_blas_thread

    free, diagonal = np.flatnonzero((low < a) & (a < high)), np.abs(K.diagonal(), dtype=np.float64)
    for group, members in enumerate((free[free < split], free[free >= split])):
        room = np.minimum(high[members] - a[members], a[members] - low[members])
        # The anchor's rounding error is in every entry of the Hessian, and losing it means starting again.
        anchors[group] = (
            members[np.argmax(np.minimum(room, 1e100) / (diagonal[members] + 1e-100))] if len(members) else -1
        )
    free = free[~np.isin(free, anchors)]
    if not len(free):
        return 0
    anchor = anchors[(free >= split).astype(np.intp)]
    scale = np.sqrt(diagonal[free] + diagonal[anchor]) + 1e-150
    with one_blas_thread():
        # LAPACK reads columns, so its lower triangle is our upper one.
        factor, order, size, _ = dpstrf(_hessian(K, free, anchor, scale).T, 30 * noise, lower=True, overwrite_a=True)
    order = order[:size] - 1
    basis[:size] = free[order]
    np.multiply(factor.T[:size, :size], scale[order], out=R[:size, :size])
    return int(size)


@inner
def _curvature(K: Matrix, i: int, j: int, t: int, u: int) -> float:
    """Between a move of i against j and a move of t against u."""
    return (np.float64(K[i, t]) - K[j, t]) - (np.float64(K[i, u]) - K[j, u])


@leaf
def _hessian(K: Matrix, free: Index, anchor: Index, scale: Vector) -> Matrix:
    """The upper triangle of the curvature when each free variable moves against its anchor, scaled to about 1."""
    H = np.zeros((len(free), len(free)))
    for k in range(len(free)):
        for t in range(np.uintp(k), np.uintp(len(free))):
            H[k, t] = _curvature(K, free[k], anchor[k], free[t], anchor[t]) / (scale[k] * scale[t])
    return H


@inner
def _forward(R: Matrix, x: Vector, size: int) -> None:
    """Solve R.T y = x in place."""
    for k in range(size):
        x[k] = value = x[k] / R[k, k]
        for t in range(np.uintp(k + 1), np.uintp(size)):
            x[t] -= value * R[k, t]


@inner
def _backward(R: Matrix, x: Vector, size: int) -> None:
    """Solve R y = x in place."""
    for k in range(size - 1, -1, -1):
        total = 0.0
        for t in range(np.uintp(k + 1), np.uintp(size)):
            total += R[k, t] * x[t]
        x[k] = (x[k] - total) / R[k, k]


@inner
def _remove(R: Matrix, basis: Index, size: int, gone: int) -> None:
    """Take a column out of R, and rotate pairs of rows until it is triangular again."""
    for k in range(size):
        for t in range(np.uintp(max(gone, k - 1)), np.uintp(size - 1)):
            R[k, t] = R[k, t + np.uintp(1)]
    for k in range(gone, size - 1):
        basis[k], norm = basis[k + 1], np.hypot(R[k, k], R[k + 1, k])
        cos, sin, upper, lower = R[k, k] / norm, R[k + 1, k] / norm, R[k], R[k + 1]
        for t in range(np.uintp(k), np.uintp(size - 1)):
            upper[t], lower[t] = cos * upper[t] + sin * lower[t], cos * lower[t] - sin * upper[t]


@leaf
def _pivot(
    K: Matrix,
    state: State,
    stop: float,
    loudest: float,
    noise: float,
    R: Matrix,
    basis: Index,
    size: int,
    anchors: Index,
    count: int,
) -> tuple[int, int, int]:
    """Take up to `count` steps. Return a status, the size of the basis and the steps taken."""
    g, a, low, high, split = state
    n, settled = len(a), size == 0
    x, direction, change = np.empty(n), np.empty(n), np.empty(n)
    for step in range(count):
        term = 0.0
        for t in range(n):
            term = max(term, abs(a[t] * K[t, t]))
        if not violation(state) >= stop or term * noise > loudest:  # With no bound, `a` can outgrow the digits of K.
            return DONE, size, step
        if settled:
            new, worst = -1, 0.0
            for group in range(2):
                top = extremes(state, group)[0] if anchors[group] < 0 else np.nan
                for t in range(n if top == top else 0):
                    if (t >= split) == group and a[t] < high[t] and g[t] == top:
                        anchors[group] = t
            for t in range(n):
                anchor = anchors[np.intp(t >= split)]
                if (
                    anchor >= 0
                    and abs(g[t] - g[anchor]) > worst
                    and (a[t] < high[t] if g[t] > g[anchor] else a[t] > low[t])
                ):
                    new, worst = t, abs(g[t] - g[anchor])
            for k in range(size):
                new = -1 if basis[k] == new else new
            if new >= 0:
                basis[size], anchor = new, anchors[np.intp(new >= split)]
                for k in range(size + 1):
                    x[k] = _curvature(K, new, anchor, basis[k], anchors[np.intp(basis[k] >= split)])
                _forward(R, x, size)
                explained = 0.0
                for k in range(size):
                    explained += x[k] * x[k]
                for k in range(size):
                    R[k, size] = x[k]
                x[size] -= explained
                # With no curvature left the direction is all but unbounded, so some bound ends it.
                R[size, size] = np.sqrt(max(x[size], noise * (abs(K[new, new]) + abs(K[anchor, anchor])), 1e-100))
                size += 1

        for k in range(size):
            x[k] = g[basis[k]] - g[anchors[np.intp(basis[k] >= split)]]
        _forward(R, x, size)
        _backward(R, x, size)
        for t in range(n):
            direction[t] = change[t] = 0
        slope = curvature = 0.0
        for k in range(size):
            t, anchor, move = basis[k], anchors[np.intp(basis[k] >= split)], x[k]
            direction[t], direction[anchor], slope = move, direction[anchor] - move, slope + move * (g[t] - g[anchor])
            for u in range(n):
                change[u] += move * (np.float64(K[t, u]) - K[anchor, u])
        for t in range(n):
            curvature += direction[t] * change[t]

        if not abs(curvature) < np.inf:
            return SPOILT, size, step + 1
        length, blocker = min(slope / curvature, 1e3) if curvature > 0 else 1e3, -1
        for t in range(n):
            room = ((high[t] if direction[t] > 0 else low[t]) - a[t]) / direction[t]
            if direction[t] != 0 and room <= length:
                length, blocker = room, t
        for t in range(n):
            a[t], g[t] = min(max(a[t] + length * direction[t], low[t]), high[t]), g[t] - length * change[t]
        settled = blocker < 0
        if settled and size:  # A newcomer that the others already span may not stay: it would spoil the factor.
            last, anchor = basis[size - 1], anchors[np.intp(basis[size - 1] >= split)]
            size -= R[size - 1, size - 1] ** 2 < 2 * noise * (abs(K[last, last]) + abs(K[anchor, anchor]))
        if not settled:
            a[blocker] = high[blocker] if direction[blocker] > 0 else low[blocker]
            if blocker == anchors[0] or blocker == anchors[1]:
                return SPOILT, size, step + 1
            for k in range(size):
                if basis[k] == blocker:
                    _remove(R, basis, size, k)
                    break
            size -= 1
    return PAUSED, size, count
