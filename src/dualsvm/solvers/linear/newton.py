"""Newton's method inside the method of multipliers (Rockafellar, 1976; for SVMs, Yan and Li, 2020).

A round maximises the dual less `h * sum((a - a_before)^2 / C) / 2`. In the primal, that rounds the hinge's corner
to a width `h`, so Newton's method with an exact line search ends after finitely many steps, whatever the scale of
the features. The corner is centred afresh in each round, so the answer is exact although `h` never reaches 0.
Only the free rows enter the Hessian, and the other multipliers lie exactly on their bounds.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from dualsvm.data import Matrix, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.cholesky import factorise, substitute
from dualsvm.solvers.linear.hessian import Hessian
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, certify, clip
from dualsvm.solvers.linear.rows import Arrays, add, add_outer, dot

Box: TypeAlias = tuple[Vector, Vector, Vector]  # low, high and C.
# The multipliers before clipping, after it, and at the round's start; and each row's weight in the Hessian.
State: TypeAlias = tuple[Vector, Vector, Vector, Vector]

MAX_STEPS = 50  # In one round.
SMALL_WORK = 1 << 23  # Multiplications in a Hessian, below which BLAS and threads gain nothing.
NARROWEST = 1e-9  # Of a typical residual. Below this, rounding in the residuals would decide which rows are free.


@leaf
def _step_length(
    v: Vector, q: Vector, low: Vector, high: Vector, C: Vector, h: float, descent: float, square: float
) -> float:
    """Find where the slope along the step, which is piecewise linear and rising, crosses zero."""
    t, left, right = 1.0, 0.0, np.inf
    for _ in range(60):
        slope, curvature = t * square - descent, square
        for i in range(len(v)):
            rate = C[i] * q[i] * (1 / h)
            moved = v[i] - t * rate
            slope -= q[i] * (clip(moved, low[i], high[i]) - clip(v[i], low[i], high[i]))
            curvature += rate * q[i] if (low[i] < moved) & (moved < high[i]) else 0.0
        if not abs(slope) > 1e-3 * descent:
            return t
        left, right = (t, right) if slope < 0 else (left, t)
        t -= slope / curvature
        if not left < t < right:
            t = (left + right) / 2 if left else right / 8
    return left


@leaf
def _move(box: Box, state: State, q: Vector, t: float) -> tuple[float, int]:
    """Move the unclipped multipliers by `-t C q`, and overwrite `q` with the change in `a`.

    Return how far the round has come, and how many rows became free or ceased to be.
    """
    (low, high, C), (v, a, before, weight) = box, state
    distance, switched = 0.0, 0
    for i in range(len(v)):
        moved, lowest, highest, price = v[i] - t * C[i] * q[i], low[i], high[i], C[i]
        new, free = clip(moved, lowest, highest), price if (lowest < moved) & (moved < highest) else 0.0
        distance += (new - before[i]) ** 2 / price
        switched += free != weight[i]
        v[i], q[i], a[i], weight[i] = moved, new - a[i], new, free
    return distance, switched


@leaf
def _advance(box: Box, state: State, h: float, rough: bool, s: Vector, q: Vector, w: Vector, downhill: Vector) -> bool:
    """Step along `s`, where `q = X s`. Tell whether the round is over. `downhill` still lacks X'q."""
    descent = square = 0.0
    for j in range(len(s)):
        descent += s[j] * downhill[j]
        square += s[j] ** 2
    if not descent > 0:
        for i in range(len(q)):
            q[i] = 0.0
        return True
    t = _step_length(state[0], q, box[0], box[1], box[2], h, descent, square)
    distance, switched = _move(box, state, q, t / h)
    for j in range(len(s)):
        w[j] += t * s[j]
        downhill[j] -= t * s[j]
    # The next round will move the target, so precision beyond the distance covered would be wasted.
    return not switched or (rough and descent < 0.03 * h * distance)


@leaf
def _small_steps(
    X: Arrays, box: Box, state: State, h: float, rough: bool, w: Vector, downhill: Vector, G: Matrix, held: Vector
) -> int:
    """The steps of a round in one call, for tables so small that the interpreter would be most of the work."""
    factor, s, q, weight = np.empty(G.shape), np.empty(len(w)), np.empty(len(held)), state[3]
    for steps in range(1, MAX_STEPS + 1):
        for i in range(len(held)):
            if weight[i] != held[i]:
                add_outer(X, i, weight[i] - held[i], G)
                held[i] = weight[i]
        factorise(G, h, factor)
        substitute(factor, downhill, h, s)
        for i in range(len(q)):
            q[i] = dot(X, i, s)
        if _advance(box, state, h, rough, s, q, w, downhill):
            return steps
        for i in range(len(q)):
            if q[i] != 0:
                add(X, i, q[i], downhill)
    return MAX_STEPS


def _steps(hessian: Hessian, box: Box, state: State, h: float, rough: bool, w: Vector, downhill: Vector) -> int:
    """Take the steps of one round, and count them."""
    X, weight = hessian.X, state[3]
    if X.size * X.d <= SMALL_WORK and hessian.narrow:
        G = hessian.gram(weight) if hessian.G is None else hessian.G
        return _small_steps(X.arrays, box, state, h, rough, w, downhill, G, hessian.weight)
    for steps in range(1, MAX_STEPS + 1):
        X.pool.check()
        s, error = hessian.solve(weight, h, downhill), downhill.dot(downhill)
        over = _advance(box, state, h, rough, s, q := X.times(s), w, downhill)
        if over and (rough or hessian.narrow):
            return steps
        downhill += X.combine(q)
        if over and not 1e-12 * w.dot(w) < downhill.dot(downhill) < error / 2:  # An inexact solve is worth repeating.
            return steps
    return MAX_STEPS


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
    X, p, low, high, C, softness, origin, unit, _ = problem
    hessian, r, box = Hessian(X), p - X.times(w), (low, high, C)

    def solve(width: float, rough: bool) -> tuple[int, Certificate]:
        nonlocal certificate, r
        # A squared loss has no corner, so one round solves it.
        h, state = softness or width * unit, (np.zeros(X.n) if softness else a.copy(), a, a.copy(), np.zeros(X.n))
        _move(box, state, r, -1 / h)
        steps = _steps(hessian, box, state, h, rough and not softness, w, origin + X.combine(a) - w)
        before, (certificate, r) = certificate.gap, certify(problem, w, a)
        if not certificate.gap < before:
            hessian.G = None  # Taking out a row far larger than the rest may have left only rounding behind.
        if not softness and certificate.violation < aim / 100 and certificate.gap > aim and not origin.any():
            # Beside a tiny penalty, even margins that fall short by a hair are costly. A longer `w` clears them.
            longer = w * (1 + 2 * certificate.violation + 1e-12)
            if (verdict := certify(problem, longer, a))[0].gap <= aim:
                w[:], (certificate, r) = longer, verdict
        return steps, certificate

    return narrow_down(solve, certificate, aim, 0.0 if hessian.narrow else float(np.median(C * X.norms)) / unit)
