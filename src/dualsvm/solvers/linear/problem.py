"""The problem that the linear solvers share, and the proof that a point solves it.

With the residuals `r = p - X w`, these two have the same value, and `w = origin + X'a` at the optimum:

    minimise  |w - origin|^2 / 2 + sum(loss(r))
    maximise  (p - X origin).a - |X'a|^2 / 2 - softness * sum(a^2 / C) / 2    over  low <= a <= high

Each loss is the largest `a r - softness a^2 / (2 C)` within the bounds. Bounds of 0 and C with no softness
give the hinge. Bounds of 0 and infinity with a softness of 1/2 give its square.
"""

import math
from typing import NamedTuple

import numpy as np

from dualsvm.data import Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.table import Table


class LinearProblem(NamedTuple):
    X: Table  # One row for each multiplier.
    p: Vector
    low: Vector
    high: Vector
    C: Vector  # Positive and finite.
    softness: float
    origin: Vector
    unit: float  # The size of a typical residual at the start: 1 for classes.
    constant: float  # The value of the last column if it is the same in every row, or else 0.


def classification(X: Table, constant: float, y: Vector, C: Vector, squared: bool) -> LinearProblem:
    """The hinge loss or its square, for labels -1 and +1."""
    if not C.all():
        rows = C.nonzero()[0]
        X, y, C = X.subset(rows), y[rows], C[rows]
    bound = y * (np.inf if squared else C)
    return LinearProblem(X, y, np.minimum(bound, 0), np.maximum(bound, 0), C, squared / 2, np.zeros(X.d), 1.0, constant)


def regression(X: Table, constant: float, y: Vector, C: Vector, epsilon: float, squared: bool) -> LinearProblem:
    """The distance outside a tube, or its square. A tube that has a width takes two multipliers for each row."""
    high, unit = C * (np.inf if squared else 1.0), float(C.dot(np.abs(y)) / C.sum()) or 1.0
    if not epsilon:
        return LinearProblem(X, y.copy(), -high, high, C, squared / 2, np.zeros(X.d), unit, constant)
    zero, X, p = np.zeros(X.n), X.subset(np.tile(np.arange(X.n), 2)), np.append(y - epsilon, y + epsilon)
    low, high = np.append(zero, -high), np.append(high, zero)
    return LinearProblem(X, p, low, high, np.tile(C, 2), squared / 2, np.zeros(X.d), unit, constant)


class Certificate(NamedTuple):
    violation: float  # How far the worst residual is from one that would justify its multiplier.
    gap: float  # (primal - dual) / primal.


@leaf
def clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


def relative(gap: float, primal: float) -> float:
    if not math.isfinite(gap + primal):
        return math.inf
    return max(gap, 0.0) / primal if primal else float(gap > 0)


@leaf
def _judge(
    r: Vector, pull: Vector, w: Vector, a: Vector, low: Vector, high: Vector, C: Vector, softness: float, origin: Vector
) -> tuple[float, float, float]:
    """Given the residuals and X'a, return the objective, the duality gap and the largest violation."""
    primal = gap = violation = 0.0
    for i in range(len(r)):
        give, lowest, highest = softness / C[i], low[i], high[i]
        best = clip(r[i] / give, lowest, highest) if softness else highest if r[i] > 0 else lowest
        primal += best * (r[i] - give * best / 2)
        gap += (best - a[i]) * (r[i] - give * (best + a[i]) / 2)  # Never negative, so the sum cannot cancel.
        slope = abs(r[i] - give * a[i]) if best != a[i] else 0.0
        violation = slope if slope > violation else violation
    for j in range(len(w)):
        primal += (w[j] - origin[j]) ** 2 / 2
        gap += (w[j] - origin[j] - pull[j]) ** 2 / 2
    return primal, gap, violation


def certify(problem: LinearProblem, w: Vector, a: Vector) -> tuple[Certificate, Vector]:
    """Judge `w` and a feasible `a` on every row, trusting nothing that a solver has kept. Also return `p - X w`."""
    X, p, low, high, C, softness, origin, unit, _ = problem
    r = p - X.times(w)
    primal, gap, violation = _judge(r, X.combine(a), w, a, low, high, C, softness, origin)
    return Certificate(violation / unit, relative(gap, primal)), r
