"""Newton steps on the free variables of one block, for when SMO crawls.

The free variables of a *basis* move together so that their gradients stay equal. One at a time, the worst
violator joins them, or one reaches a bound and leaves. A Cholesky factor is updated at each change, so the
work does not depend on the conditioning (Scheinberg, JMLR 7, 2006). Each group's sum is kept by
moving one variable, its *anchor*, against the others.
"""

from typing import Any, NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import numpy_at
from dualsvm.runtime.jit import inner, leaf
from dualsvm.runtime.simd import larger, smaller
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.interior_point import interior_point
from dualsvm.solvers.kkt import State, extremes, members, project_feasible, violation
from dualsvm.solvers.linalg import back_substitute, forward_substitute, remove_unknown
from dualsvm.solvers.smo import BLOCK

POLL_WORK = 2e8  # Multiply-adds between two looks at the stop flag.
STEPS_EACH = 10  # The most steps for each variable of the block.
PATIENCE = 0.15  # After so many for each variable, the interior-point method is likely to be cheaper,
INTERIOR_FROM = 1500  # in a block of this size, which the CPU's cache no longer holds.
JUMP_GAIN = 100  # It solves so many times more finely than `tol`, to tell the free variables from the others.
LONGEST_STEP = 1e3  # In Newton steps. A direction with no curvature would have no end.
RANK_ROUNDINGS = 30  # A pivot of fewer last digits than this is rounding, and its variable stays out of the basis.
TINY = 1e-100  # Keeps a divisor above 0.
DONE, PAUSED, SPOILT = range(3)


class Basis(NamedTuple):
    variables: Index  # The first `size` of them, which is passed beside it.
    anchors: Index  # One for each group, or -1.
    R: Matrix  # The factor of the curvature when each variable moves against its anchor.
    eps: float  # Of the block's precision.


def newton_steps(address: int, dtype: Any, pool: Pool) -> None:
    """Go on with the `BLOCK` that SMO has left, with its gradient up to date.

    This also ends when the rounding error of a term in the gradient exceeds the block's limit.
    """
    from dualsvm.runtime.blas import one_blas_thread  # Slow to import, and most fits never come here.

    block = numpy_at(address, 1, BLOCK)[0]
    n, tol, error_limit = int(block["size"]), float(block["tol"]), float(block["error_limit"])
    K = numpy_at(block["K"], n * block["stride"], dtype).reshape(n, -1)
    g, a, low, high, diagonal = numpy_at(block["variables"], 5 * n, np.float64).reshape(5, n)
    state = State(g, a, low, high, int(block["split"]))
    basis = Basis(np.empty(n, np.intp), np.empty(2, np.intp), np.empty((n, n)), float(np.finfo(dtype).eps))
    limit = min(int(block["budget"]), int(block["steps"]) + STEPS_EACH * n)
    impatient = int(block["steps"]) + int(PATIENCE * n) if n >= INTERIOR_FROM else limit
    status, size = SPOILT, 0
    with one_blas_thread(), np.errstate(all="ignore"):  # An overflow is for the certificate to report.
        while block["steps"] < limit and status != DONE and not pool.should_stop():
            if block["steps"] >= impatient:
                if dtype == np.float32:
                    block["lacks_digits"] = True
                    return
                _jump(K[:, :n], state, tol, pool)
                status, impatient = SPOILT, limit
            if status == SPOILT:
                size = _factorise(K, state, diagonal, basis)
            count = min(limit - int(block["steps"]), int(POLL_WORK / (n * (size + 50))) + 1)
            status, size, taken = _pivot(K, state, diagonal, basis, size, tol, error_limit, count)
            block["steps"] += taken
        rounding = basis.eps * np.abs(a * diagonal).max()
    block["lacks_digits"] = rounding > (min(error_limit, tol) if dtype == np.float32 else error_limit)


def _jump(K: Matrix, state: State, tol: float, pool: Pool) -> None:
    """Go to the interior-point method's answer, if that is better."""
    a = interior_point(K, state, tol / JUMP_GAIN, pool)
    if a is None or not np.isfinite(a).all():
        return
    for group, total in enumerate((state.a[: state.split].sum(), state.a[state.split :].sum())):
        _project(state._replace(a=a), group, total)
    change = a - state.a
    fall = K @ change
    if change @ (state.g - fall / 2) > 0:
        state.a[:] = a
        state.g[:] -= fall


@leaf
def _project(state: State, group: int, total: float) -> None:
    project_feasible(state, group, total)


def _factorise(K: Matrix, state: State, diagonal: Vector, basis: Basis) -> int:
    """Choose the anchors, and a basis among the free variables whose Hessian is not singular. Return its size."""
    from scipy.linalg.lapack import dpstrf

    _, a, low, high, split = state
    free = np.flatnonzero((low < a) & (a < high))
    for group, own in enumerate((free[free < split], free[free >= split])):
        room = np.minimum(np.minimum(high[own] - a[own], a[own] - low[own]), 1 / TINY)
        # The anchor's rounding error is in every entry of the Hessian, and losing it means starting again.
        basis.anchors[group] = own[np.argmax(room / (diagonal[own] + TINY))] if len(own) else -1
    free = free[~np.isin(free, basis.anchors)]
    if not len(free):
        return 0
    anchors = basis.anchors[(free >= split).astype(np.intp)]
    scale = np.sqrt(diagonal[free] + diagonal[anchors]) + TINY
    hessian = _hessian(K, free, anchors, scale).T  # LAPACK reads columns, so its lower triangle is our upper one.
    factor, order, size, _ = dpstrf(hessian, RANK_ROUNDINGS * basis.eps, lower=True, overwrite_a=True)
    order = order[:size] - 1
    basis.variables[:size] = free[order]
    np.multiply(factor.T[:size, :size], scale[order], out=basis.R[:size, :size])
    return int(size)


@inner
def _curvature(K: Matrix, i: int, j: int, t: int, u: int) -> float:
    """Between a move of i against j and a move of t against u."""
    return (np.float64(K[i, t]) - K[j, t]) - (np.float64(K[i, u]) - K[j, u])


@leaf
def _hessian(K: Matrix, free: Index, anchors: Index, scale: Vector) -> Matrix:
    """The upper triangle of the curvature when each free variable moves against its anchor, scaled to about 1."""
    H = np.zeros((len(free), len(free)))
    for k in range(len(free)):
        for t in range(np.uintp(k), np.uintp(len(free))):
            H[k, t] = _curvature(K, free[k], anchors[k], free[t], anchors[t]) / (scale[k] * scale[t])
    return H


@leaf
def _pivot(
    K: Matrix, state: State, diagonal: Vector, basis: Basis, size: int, tol: float, error_limit: float, count: int
) -> tuple[int, int, int]:
    """Take up to `count` steps. Return a status, the size of the basis and the steps taken."""
    x, direction, change = np.empty(len(K)), np.empty(len(K)), np.empty(len(K))
    is_settled = size == 0  # Whether the basis is at its optimum.
    for step in range(count):
        largest_term = 0.0
        for t in range(len(K)):
            largest_term = larger(largest_term, abs(state.a[t]) * diagonal[t])
        if not violation(state) >= tol or largest_term * basis.eps > error_limit:  # With no bound, `a` can outgrow K.
            return DONE, size, step
        new = _worst_violator(state, basis, size) if is_settled else -1
        if new >= 0:
            _add(K, state.split, diagonal, basis, size, new, x)
            size += 1
        slope, curvature = _newton_direction(K, state, basis, size, x, direction, change)
        if not abs(curvature) < np.inf:
            return SPOILT, size, step + 1
        length = smaller(slope / curvature, LONGEST_STEP) if curvature > 0 else LONGEST_STEP
        blocker = _move(state, direction, change, length)
        is_settled = blocker < 0
        if not is_settled:
            if blocker == basis.anchors[0] or blocker == basis.anchors[1]:
                return SPOILT, size, step + 1
            _remove(basis, size, blocker)
            size -= 1
        elif size:  # A newcomer that the others already span may not stay: it would spoil the factor.
            last = basis.variables[size - 1]
            rounding = basis.eps * (diagonal[last] + diagonal[_anchor(basis, state.split, last)])
            size -= basis.R[size - 1, size - 1] ** 2 < 2 * rounding
    return PAUSED, size, count


@inner
def _anchor(basis: Basis, split: int, t: int) -> int:
    return basis.anchors[np.intp(t >= split)]


@inner
def _worst_violator(state: State, basis: Basis, size: int) -> int:
    """The variable that gains most against its anchor, or -1 if that is in the basis. It may choose an anchor."""
    g, a, low, high, _ = state
    new: Any = -1
    worst = 0.0
    for group in range(2):
        if basis.anchors[group] < 0:
            top, _bottom = extremes(state, group)
            for t in members(state, group):
                if a[t] < high[t] and g[t] == top:
                    basis.anchors[group] = t
        for t in members(state, group):
            gain = g[t] - g[basis.anchors[group]]
            if basis.anchors[group] >= 0 and abs(gain) > worst and (a[t] < high[t] if gain > 0 else a[t] > low[t]):
                new, worst = np.intp(t), abs(gain)
    for k in range(size):
        if basis.variables[k] == new:
            return -1
    return new


@inner
def _add(K: Matrix, split: int, diagonal: Vector, basis: Basis, size: int, new: int, x: Vector) -> None:
    """Give the basis one more variable, and its factor one more column."""
    basis.variables[size] = new
    anchor = _anchor(basis, split, new)
    for k in range(size + 1):
        x[k] = _curvature(K, new, anchor, basis.variables[k], _anchor(basis, split, basis.variables[k]))
    forward_substitute(basis.R, x, size)
    explained = 0.0
    for k in range(size):
        explained += x[k] * x[k]
    for k in range(size):
        basis.R[k, size] = x[k]
    # With no curvature left the direction is all but unbounded, so some bound ends it.
    rounding = basis.eps * (diagonal[new] + diagonal[anchor])
    basis.R[size, size] = np.sqrt(larger(larger(x[size] - explained, rounding), TINY))


@inner
def _remove(basis: Basis, size: int, gone: int) -> None:
    position = 0
    while basis.variables[position] != gone:
        position += 1
    remove_unknown(basis.R, size, position)
    for k in range(position, size - 1):
        basis.variables[k] = basis.variables[k + 1]


@inner
def _newton_direction(
    K: Matrix, state: State, basis: Basis, size: int, x: Vector, direction: Vector, change: Vector
) -> tuple[float, float]:
    """Fill `direction`, and `change` with K @ direction. Return the slope and the curvature along it."""
    g = state.g
    for k in range(size):
        x[k] = g[basis.variables[k]] - g[_anchor(basis, state.split, basis.variables[k])]
    forward_substitute(basis.R, x, size)
    back_substitute(basis.R, x, size)
    for t in range(len(g)):
        direction[t] = change[t] = 0
    slope = curvature = 0.0
    for k in range(size):
        t, move = basis.variables[k], x[k]
        anchor = _anchor(basis, state.split, t)
        direction[t] = move
        direction[anchor] -= move
        slope += move * (g[t] - g[anchor])
        for u in range(len(g)):
            change[u] += move * (np.float64(K[t, u]) - K[anchor, u])
    for t in range(len(g)):
        curvature += direction[t] * change[t]
    return slope, curvature


@inner
def _move(state: State, direction: Vector, change: Vector, length: float) -> int:
    """Go so far along `direction`, or until some variable meets its bound. Return that variable, or -1."""
    g, a, low, high, _ = state
    blocker = -1
    for t in range(len(a)):
        room = ((high[t] if direction[t] > 0 else low[t]) - a[t]) / direction[t]
        if direction[t] != 0 and room <= length:
            length, blocker = room, t
    for t in range(len(a)):
        a[t] = smaller(larger(a[t] + length * direction[t], low[t]), high[t])
        g[t] -= length * change[t]
    if blocker >= 0:
        a[blocker] = high[blocker] if direction[blocker] > 0 else low[blocker]
    return blocker
