"""Newton's method inside the method of multipliers (Rockafellar, 1976; for SVMs, Yan and Li, 2020).

A round maximises the dual less `h * sum((a - a_before)^2 / C) / 2`. In the primal, that rounds the hinge's corner
to a width `h`, so Newton's method with an exact line search ends after finitely many steps, whatever the scale of
the features. The corner is centred afresh in each round, so the answer is exact although `h` never reaches 0.
Only the free rows enter the Hessian, and the other multipliers lie exactly on their bounds.
"""

from collections.abc import Iterator

import numpy as np

from dualsvm.data import Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.hessian import Hessian
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, certify, clip

MAX_STEPS = 50  # In one round.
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
def _move(
    v: Vector, q: Vector, low: Vector, high: Vector, C: Vector, t: float, a: Vector, before: Vector, weight: Vector
) -> float:
    """Take the step in `v` and `a`, and overwrite `q` with the change in `a`. Return how far the round has come."""
    distance = 0.0
    for i in range(len(v)):
        v[i] -= t * C[i] * q[i]
        new = clip(v[i], low[i], high[i])
        q[i], a[i] = new - a[i], new
        weight[i] = C[i] if (low[i] < v[i]) & (v[i] < high[i]) else 0.0
        distance += (new - before[i]) ** 2 / C[i]
    return distance


def narrower(width: float, steps: int) -> float:
    """The corner's next width. A narrow one needs fewer rounds, but more steps in each."""
    return max(width / (8 if steps <= 2 else 3 if steps < 8 else 1.5 if steps < MAX_STEPS else 1), NARROWEST)


def newton_rounds(problem: LinearProblem, w: Vector, a: Vector, start: Certificate) -> Iterator[Certificate]:
    """Improve `w` and `a` in place, and yield after each round. A good `start` skips the coarse rounds."""
    X, p, low, high, C, softness, origin, unit = problem
    hessian, width, r = Hessian(X), max(min(start.gap, 1.0) ** 0.5, NARROWEST), p - X.times(w)
    while True:
        h, before, weight = softness or width * unit, a.copy(), np.empty(X.n)
        v = np.zeros(X.n) if softness else a.copy()  # The multipliers, were they not clipped.
        _move(v, r, low, high, C, -1 / h, a, before, weight)
        downhill = origin + X.combine(a) - w
        for steps in range(1, MAX_STEPS + 1):  # noqa: B007
            X.pool.check()
            s = hessian.solve(weight, h, downhill)
            descent = s.dot(downhill)
            if not descent > 0:
                break
            q = X.times(s)
            t = _step_length(v, q, low, high, C, h, descent, s.dot(s))
            weight, old = np.empty(X.n), weight
            distance = _move(v, q, low, high, C, t / h, a, before, weight)
            s *= t
            w += s
            # The next round will move the target, so precision beyond the distance covered would be wasted.
            if (not softness and descent < 0.03 * h * distance) or (weight == old).all():
                break
            downhill += X.combine(q) - s
        certificate, r, _ = certify(problem, w, a)
        yield certificate
        width = narrower(width, steps)
