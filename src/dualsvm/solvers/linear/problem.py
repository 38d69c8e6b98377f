"""The problem that the linear solvers share, and the proof that a point solves it.

With the residuals `r = p - X w`, these two have the same value, and `w = origin + X'a` at the optimum:

    minimise  |w - origin|^2 / 2 + sum(loss(r))
    maximise  (p - X origin).a - |X'a|^2 / 2 - sum(tube |a| + softness a^2 / (2 C))    over  low <= a <= high

Each loss is the largest `a r - tube |a| - softness a^2 / (2 C)` within the bounds. Bounds of 0 and C with no
softness give the hinge. Bounds of 0 and infinity with a softness of 1/2 give its square.
"""

import math
from typing import NamedTuple

import numpy as np

from dualsvm.rows import Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.simd import larger
from dualsvm.solvers.linear.design_matrix import DesignMatrix

MEDIAN_SAMPLE = 101  # Values enough to tell a typical size.


class Loss(NamedTuple):
    """What compiled code needs to know of each row's loss."""

    low: Vector
    high: Vector
    C: Vector
    softness: float
    tube: float


class LinearProblem(NamedTuple):
    X: DesignMatrix  # One row for each multiplier.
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
        return Loss(self.low, self.high, self.C, self.softness, self.tube)


def classification(X: DesignMatrix, y: Vector, C: Vector, squared: bool) -> LinearProblem:
    """The hinge loss or its square, for labels -1 and +1."""
    if not C.all():
        rows = C.nonzero()[0]
        return classification(X.subset(rows), y[rows], C[rows], squared)
    bound = y * (np.inf if squared else C)
    return LinearProblem(X, y, np.minimum(bound, 0), np.maximum(bound, 0), C, np.zeros(X.d), squared / 2)


def regression(X: DesignMatrix, y: Vector, C: Vector, epsilon: float, squared: bool) -> LinearProblem:
    """The distance outside a tube, or its square."""
    bound = C * (np.inf if squared else 1.0)
    unit = float(C.dot(np.abs(y)) / C.sum()) or 1.0
    return LinearProblem(X, y.copy(), -bound, bound, C, np.zeros(X.d), squared / 2, float(epsilon), unit)


class DualityCheck(NamedTuple):
    violation: float  # How far the worst residual is from one that would justify its multiplier, in `unit`s.
    gap: float  # (primal - dual) / primal.


def check_duality(problem: LinearProblem, w: Vector, a: Vector) -> tuple[DualityCheck, Vector]:
    """Judge `w` and a feasible `a` on every row, trusting nothing that a solver has kept. Also return `p - X w`."""
    r = problem.p - problem.X.times(w)
    primal, gap, violation = _objectives(problem.loss, r, a, w, problem.X.combine(a), problem.origin)
    return DualityCheck(violation / problem.unit, relative_gap(gap, primal)), r


def relative_gap(gap: float, primal: float) -> float:
    if not math.isfinite(gap + primal):
        return math.inf
    return max(gap, 0.0) / primal if primal else float(gap > 0)


@leaf
def _objectives(
    loss: Loss, r: Vector, a: Vector, w: Vector, Xt_a: Vector, origin: Vector
) -> tuple[float, float, float]:
    """The primal objective, the duality gap and the largest violation."""
    low, high, C, softness, tube = loss
    primal = gap = violation = 0.0
    for i in range(len(r)):
        own = a[i]
        lowest, highest = low[i], high[i]
        ridge = softness / C[i]
        inside = clip(r[i], -tube, tube)
        miss = r[i] - inside
        best = clip(miss / ridge, lowest, highest) if softness else (highest if miss > 0 else lowest) * (miss != 0)
        primal += best * (miss - ridge * best / 2)
        # Neither term is ever negative, so the sum cannot cancel.
        gap += (best - own) * (miss - ridge * (best + own) / 2) + abs(own) * (tube - (inside if own > 0 else -inside))
        violation = larger(violation, projected_gradient(r[i] - ridge * own, own, lowest, highest, tube))
    for j in range(len(w)):
        primal += (w[j] - origin[j]) ** 2 / 2
        gap += (w[j] - origin[j] - Xt_a[j]) ** 2 / 2
    return primal, gap, violation


@leaf
def clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@leaf
def soft_threshold(value: float, amount: float) -> float:
    """Move `value` towards 0 by `amount`, and no further."""
    return value - clip(value, -amount, amount)


@leaf
def projected_gradient(g: float, a: float, low: float, high: float, tube: float) -> float:
    """The steepest ascent that the bounds allow `a`. A negative value says how firmly it is held where it is."""
    up = g - (tube if a >= 0 else -tube)
    down = -g - (tube if a <= 0 else -tube)
    return clip(up if a < high else -np.inf, down if a > low else -np.inf, np.inf)


def rough_median(values: Vector) -> float:
    sample = np.sort(values[:: len(values) // MEDIAN_SAMPLE + 1])
    return float(sample[len(sample) // 2])
