"""The problem that the linear solvers share, and the proof that a point solves it.

With the residuals `r = p - X w`, these two have the same value, and `w = origin + X'a` at the optimum:

    minimise  |w - origin|^2 / 2 + sum(loss(r))
    maximise  (p - X origin).a - |X'a|^2 / 2 - sum(tube |a| + softness a^2 / (2 C))    over  low <= a <= high

Each loss is the largest `a r - tube |a| - softness a^2 / (2 C)` within the bounds. Bounds of 0 and C with no
softness give the hinge. Bounds of 0 and infinity with a softness of 1/2 give its square.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from dualsvm.rows import Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.reductions import larger
from dualsvm.solvers.linear.table import Table

Loss: TypeAlias = tuple[Vector, Vector, Vector, float, float]  # low, high, C, softness and tube.


class LinearProblem(NamedTuple):
    X: Table  # One row for each multiplier.
    p: Vector
    low: Vector
    high: Vector
    C: Vector  # Positive and finite.
    origin: Vector
    softness: float = 0.0
    tube: float = 0.0  # Residuals up to this size cost nothing.
    unit: float = 1.0  # The size of a typical residual at the start.

    @property
    def loss(self) -> Loss:
        """What a leaf needs to know of each row's loss."""
        return self.low, self.high, self.C, self.softness, self.tube


def classification(X: Table, y: Vector, C: Vector, squared: bool) -> LinearProblem:
    """The hinge loss or its square, for labels -1 and +1."""
    if not C.all():
        rows = C.nonzero()[0]
        X, y, C = X.subset(rows), y[rows], C[rows]
    bound = y * (np.inf if squared else C)
    return LinearProblem(X, y, np.minimum(bound, 0), np.maximum(bound, 0), C, np.zeros(X.d), squared / 2)


def regression(X: Table, y: Vector, C: Vector, epsilon: float, squared: bool) -> LinearProblem:
    """The distance outside a tube, or its square."""
    bound = C * (np.inf if squared else 1.0)
    unit = float(C.dot(np.abs(y)) / C.sum()) or 1.0
    return LinearProblem(X, y.copy(), -bound, bound, C, np.zeros(X.d), squared / 2, float(epsilon), unit)


class Certificate(NamedTuple):
    violation: float  # How far the worst residual is from one that would justify its multiplier.
    gap: float  # (primal - dual) / primal.


@leaf
def clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@leaf
def shrink(value: float, amount: float) -> float:
    """Move `value` towards 0 by `amount`, and no further."""
    return value - clip(value, -amount, amount)


@leaf
def urge(g: float, a: float, low: float, high: float, tube: float) -> float:
    """How hard the gradient `g` presses `a` to move. A negative value says how firmly `a` is held where it is."""
    up, down = g - (tube if a >= 0 else -tube), -g - (tube if a <= 0 else -tube)
    return clip(up if a < high else -np.inf, down if a > low else -np.inf, np.inf)


def relative(gap: float, primal: float) -> float:
    if not math.isfinite(gap + primal):
        return math.inf
    return max(gap, 0.0) / primal if primal else float(gap > 0)


@leaf
def _judge(loss: Loss, r: Vector, a: Vector, w: Vector, pull: Vector, origin: Vector) -> tuple[float, float, float]:
    """Given the residuals and `pull = X'a`, return the objective, the duality gap and the largest violation."""
    low, high, C, softness, tube = loss
    primal = gap = violation = 0.0
    for i in range(len(r)):
        own, lowest, highest, give = a[i], low[i], high[i], softness / C[i]
        inside = clip(r[i], -tube, tube)
        miss = r[i] - inside
        best = clip(miss / give, lowest, highest) if softness else (highest if miss > 0 else lowest) * (miss != 0)
        primal += best * (miss - give * best / 2)
        # Neither term is ever negative, so the sum cannot cancel.
        gap += (best - own) * (miss - give * (best + own) / 2) + abs(own) * (tube - (inside if own > 0 else -inside))
        violation = larger(violation, urge(r[i] - give * own, own, lowest, highest, tube))
    for j in range(len(w)):
        primal += (w[j] - origin[j]) ** 2 / 2
        gap += (w[j] - origin[j] - pull[j]) ** 2 / 2
    return primal, gap, violation


def certify(problem: LinearProblem, w: Vector, a: Vector) -> tuple[Certificate, Vector]:
    """Judge `w` and a feasible `a` on every row, trusting nothing that a solver has kept. Also return `p - X w`."""
    r = problem.p - problem.X.times(w)
    primal, gap, violation = _judge(problem.loss, r, a, w, problem.X.combine(a), problem.origin)
    return Certificate(violation / problem.unit, relative(gap, primal)), r
