"""Newton's method inside the method of multipliers (Rockafellar, 1976; for SVMs, Yan and Li, 2020).

A round maximises the dual less `h * sum((a - a_before)^2 / C) / 2`. In the primal, that rounds the hinge's corner
to a width `h`, so Newton's method with an exact line search ends after finitely many steps, whatever the scale of
the features. The corner is centred afresh in each round, so the answer is exact although `h` never reaches 0.
Only the free rows enter the Hessian, and the other multipliers lie exactly on their bounds.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.solvers.linear.cholesky import factorise, substitute
from dualsvm.solvers.linear.coordinate import typical
from dualsvm.solvers.linear.hessian import Hessian
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, Loss, certify, clip, shrink
from dualsvm.solvers.linear.rows import Arrays, add, add_outer, dot

# The multipliers before clipping, after it, and at the round's start; and each row's weight in the Hessian.
State: TypeAlias = tuple[Vector, Vector, Vector, Vector]

MAX_STEPS = 50  # In one round.
SMALL_WORK = 1 << 23  # Multiplications in a Hessian, below which BLAS and threads gain nothing.
NARROWEST = 1e-9  # Of a typical residual. Below this, rounding in the residuals would decide which rows are free.


@leaf
def _multiplier(v: float, low: float, high: float, tube: float, reach: float) -> tuple[float, bool]:
    """The multiplier that the unclipped `v` stands for, and whether it is free. `reach` is its C / h."""
    outside = True
    if tube:  # The compiler lifts this test out of the loops, so that a hinge does not pay for it.
        outside = abs(v) >= tube * reach
        v = shrink(v, tube * reach)
    return clip(v, low, high), (low < v) & (v < high) & outside


@leaf
def next_trial(t: float, slope: float, curvature: float, left: float, right: float) -> tuple[float, float, float]:
    """One step towards the zero of a rising slope: Newton's, if it stays in the bracket. Also return the bracket."""
    left, right = (t, right) if slope < 0 else (left, t)
    t -= slope / curvature
    if not left < t < right:
        t = (left + right) / 2 if left else right / 8
    return t, left, right


@leaf
def _step_length(loss: Loss, state: State, q: Vector, h: float, descent: float, square: float) -> float:
    """Find where the slope along the step, which is piecewise linear and rising, crosses zero."""
    low, high, C, _, tube = loss
    v, a, _, _ = state
    t, left, right = 1.0, 0.0, np.inf
    for _ in range(60):
        slope, curvature = t * square - descent, square
        for i in range(len(v)):
            reach = C[i] * (1 / h)
            new, free = _multiplier(v[i] - t * reach * q[i], low[i], high[i], tube, reach)
            slope -= q[i] * (new - a[i])
            curvature += reach * q[i] ** 2 if free else 0.0
        if not abs(slope) > 1e-3 * descent:
            return t
        t, left, right = next_trial(t, slope, curvature, left, right)
    return left


@leaf
def _move(loss: Loss, state: State, q: Vector, h: float, t: float) -> int:
    """Move the unclipped multipliers by `-t C q / h`, and overwrite `q` with the change in `a`.

    Return how many rows became free or ceased to be.
    """
    low, high, C, _, tube = loss
    v, a, _, weight = state
    switched = 0
    for i in range(len(v)):
        price = C[i]
        moved = v[i] - (t / h) * price * q[i]
        new, free = _multiplier(moved, low[i], high[i], tube, price * (1 / h))
        switched += free != (weight[i] != 0)
        q[i] = new - a[i]
        v[i], a[i], weight[i] = moved, new, price if free else 0.0
    return switched


@leaf
def _distance(loss: Loss, state: State) -> float:
    """How far the round has come."""
    C, (_, a, before, _) = loss[2], state
    distance = 0.0
    for i in range(len(a)):
        distance += (a[i] - before[i]) ** 2 / C[i]
    return distance


@leaf
def _advance(
    loss: Loss, state: State, h: float, rough: bool, s: Vector, q: Vector, w: Vector, downhill: Vector
) -> bool:
    """Step along `s`, where `q = X s`. Tell whether the round is over. `downhill` still lacks X'q."""
    descent = square = 0.0
    for j in range(len(s)):
        descent += s[j] * downhill[j]
        square += s[j] ** 2
    if not descent > 0:
        for i in range(len(q)):
            q[i] = 0.0
        return True
    t = _step_length(loss, state, q, h, descent, square)
    switched = _move(loss, state, q, h, t)
    for j in range(len(s)):
        w[j] += t * s[j]
        downhill[j] -= t * s[j]
    # The next round will move the target, so precision beyond the distance covered would be wasted.
    return not switched or (rough and descent < 0.03 * h * _distance(loss, state))


@leaf
def _small_steps(
    X: Arrays, loss: Loss, state: State, h: float, rough: bool, w: Vector, downhill: Vector, G: Matrix, held: Vector
) -> int:
    """The steps of a round in one call, for tables so small that the interpreter would be most of the work."""
    factor, s, q = np.empty(G.shape), np.empty(len(w)), np.empty(len(held))
    weight = state[3]
    for steps in range(1, MAX_STEPS + 1):
        for i in range(len(held)):
            if weight[i] != held[i]:
                add_outer(X, i, weight[i] - held[i], G)
                held[i] = weight[i]
        factorise(G, h, factor)
        substitute(factor, downhill, h, s)
        for i in range(len(q)):
            q[i] = dot(X, i, s)
        if _advance(loss, state, h, rough, s, q, w, downhill):
            return steps
        for i in range(len(q)):
            if q[i] != 0:
                add(X, i, q[i], downhill)
    return MAX_STEPS


def _steps(hessian: Hessian, loss: Loss, state: State, h: float, rough: bool, w: Vector, downhill: Vector) -> int:
    """Take the steps of one round, and count them."""
    X, weight = hessian.X, state[3]
    if X.size * X.d <= SMALL_WORK and hessian.narrow:
        G = hessian.gram(weight) if hessian.G is None else hessian.G
        return _small_steps(X.arrays, loss, state, h, rough, w, downhill, G, hessian.weight)
    for steps in range(1, MAX_STEPS + 1):
        X.pool.check()
        s = hessian.solve(weight, h, downhill)
        q = X.times(s)
        error = downhill.dot(downhill)
        over = _advance(loss, state, h, rough, s, q, w, downhill)
        if over and (rough or hessian.narrow):
            return steps
        downhill += X.combine(q)
        if over and not 1e-12 * w.dot(w) < downhill.dot(downhill) < error / 2:  # An inexact solve is worth repeating.
            return steps
    return MAX_STEPS


def newton_round(
    hessian: Hessian, problem: LinearProblem, w: Vector, a: Vector, r: Vector, h: float, rough: bool
) -> int:
    """Minimise the loss whose corner has width `h` and is centred on `a`. Return the steps taken.

    `w` and `a` move in place. `r` holds the residuals at the start, and is overwritten.
    """
    X, loss = problem.X, problem.loss
    state = np.zeros(X.n) if problem.softness else a.copy(), a, a.copy(), np.zeros(X.n)
    _move(loss, state, r, h, -1.0)
    return _steps(hessian, loss, state, h, rough, w, problem.origin + X.combine(a) - w)


def narrow_down(
    solve: Callable[[float, bool], tuple[int, Certificate]], certificate: Certificate, aim: float, reach: float
) -> Iterator[Certificate]:
    """Yield rounds of `solve(width, rough)`, which returns its steps and the new certificate.

    A narrow corner needs fewer rounds, but more steps in each. `reach` is a typical C |x|^2 if the features are
    many, or else 0. There the multipliers lie far below C, and a wide corner keeps the equations easy.
    """
    width = max(2 * min(certificate.gap, 1.0) ** 0.5, reach / 100)  # From a cold start, it covers every row.
    while True:
        width, before = max(width, NARROWEST), certificate.violation
        steps, certificate = solve(width, before > aim)
        yield certificate
        if steps < MAX_STEPS and (not reach or certificate.violation > max(before / 5, 1e-10)):
            width /= 1.5 if steps >= 8 else 3 if steps > 2 else 8 if width < 100 else 50


def newton_rounds(
    problem: LinearProblem, w: Vector, a: Vector, certificate: Certificate, aim: float
) -> Iterator[Certificate]:
    """Improve `w` and `a`, which have this `certificate`, in place. Yield after each round."""
    X, p, _, _, C, origin, softness, _, unit = problem
    hessian = Hessian(X)
    r = p - X.times(w)

    def solve(width: float, rough: bool) -> tuple[int, Certificate]:
        nonlocal certificate, r
        h = softness or width * unit  # A squared loss has no corner, so one round solves it.
        steps = newton_round(hessian, problem, w, a, r, h, rough and not softness)
        before = certificate.gap
        certificate, r = certify(problem, w, a)
        if not certificate.gap < before:
            hessian.G = None  # Taking out a row far larger than the rest may have left only rounding behind.
        if not softness and certificate.violation < aim / 100 and certificate.gap > aim and not origin.any():
            # Beside a tiny penalty, even margins that fall short by a hair are costly. A longer `w` clears them.
            longer = w * (1 + 2 * certificate.violation + 1e-12)
            if (verdict := certify(problem, longer, a))[0].gap <= aim:
                w[:] = longer
                certificate, r = verdict
        return steps, certificate

    return narrow_down(solve, certificate, aim, 0.0 if hessian.narrow else typical(C * X.norms) / unit)
