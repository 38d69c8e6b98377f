"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

The quickest way for many well-scaled features or a small C, and hopeless otherwise. Newton's method takes over then.
"""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from dualsvm.gram.panels import prefetch
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.solvers.linear.design_matrix import DesignMatrix, RowArrays, add, dot, look_ahead
from dualsvm.solvers.linear.problem import (
    DualityCheck,
    LinearProblem,
    Loss,
    check_duality,
    clip,
    projected_gradient,
    rough_median,
    soft_threshold,
)

# Given the active rows, the last sweep's worst violation, a target for it and a seed, sweep until the target is met
# or the work of one whole pass is done. Return the rows that stay active, the worst violation and the work.
Sweeps: TypeAlias = Callable[[Index, float, float, int], tuple[Index, float, int]]

PASSES = 20  # The most work in one round, in passes over all the rows.
ROUND_GAIN = 100  # A round cuts the violation by at most this factor, since rows that have left may be needed again.
FIRST_VIOLATION = 30.0  # Assumed at the start. It keeps the first round short, while `w` still swings.
OVERSHOOT = 1.1  # Over-relaxation, of the part of a row's curvature that it shares with the others.
SHRINK_HELD = 0.2  # A row leaves if its gradient holds it on a bound by this share of the worst violation,
SHRINK_SOLVED = 0.02  # or if it violates by less than this share of the target.
INTERCEPT_CURVATURE = 0.02  # The most that the constant feature may add to a typical row's curvature, as a share.
TERMS = 5  # Numbers for each row, side by side, so that they cost one cache miss.


@leaf
def shuffle(order: Index, seed: int) -> None:
    """Fisher and Yates's shuffle on Knuth's generator, so that a fit never depends on a global random state."""
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = np.intp((state >> np.uint64(33)) * np.uint64(k + 1) >> np.uint64(31))
        order[k], order[j] = order[j], order[k]


def intercept_share(X: DesignMatrix, gain: Vector) -> tuple[float, Vector]:
    """Return the share of each update that the last weight takes at once, and the squared lengths that this leaves.

    A constant feature couples all the rows and shortens every step. So its weight lags, and catches up between
    sweeps. That is the method of multipliers again, and it halves the work on text. `gain` is how far a multiplier
    goes for a typical residual: if that is not far, the coupling is harmless and the lag would be slow to end.
    """
    if not X.constant:
        return 1.0, X.norms
    lengths = np.maximum(X.norms - X.constant**2, 0)
    share = min(1.0, INTERCEPT_CURVATURE * rough_median(lengths + 1 / gain) / X.constant**2)
    return share, lengths + share * X.constant**2


def sweep_rounds(
    sweeps: Sweeps,
    judge: Callable[[], tuple[DualityCheck, Vector]],
    X: DesignMatrix,
    tol: float,
    passes: float = PASSES,
) -> Iterator[DualityCheck]:
    """Yield after each round of `sweeps`, which is at most the work of `passes` over all the rows.

    `judge` checks the point, and tells how firmly each row is held on a bound.
    """
    active = np.arange(X.n)
    work = 0
    worst = FIRST_VIOLATION
    violation_tol = tol
    while True:
        target = max(worst / ROUND_GAIN, violation_tol / 2)
        limit = work + passes * X.n
        while True:
            X.pool.check()
            active, worst, spent = sweeps(active, worst, target, work + 1)
            work += spent
            if work >= limit or not worst > target:
                break
        check, held = judge()
        yield check
        worst = check.violation
        violation_tol = tol * worst / (max(check) or 1.0)  # The gap may need a smaller violation than `tol`.
        active = (held < worst).nonzero()[0]


def coordinate_rounds(
    problem: LinearProblem, w: Vector, a: Vector, tol: float, passes: float = PASSES
) -> Iterator[DualityCheck]:
    """Improve `a` in place, and keep `w` close to `origin + X'a`. Yield after each round."""
    X, p, low, high, C, origin, softness, tube, unit = problem
    ridge = softness / C
    share, lengths = intercept_share(X, C / (softness or unit))
    terms = np.column_stack([p, low, high, ridge, 1 / (lengths / OVERSHOOT + ridge)])
    last_weight = w[-1]
    w[:] = origin + X.combine(a)
    intercept_lag = np.array([w[-1] - last_weight if share < 1 else 0.0])
    w[-1] -= intercept_lag[0]
    last_origin = origin.copy()

    def judge() -> tuple[DualityCheck, Vector]:
        check, r = check_duality(problem, w, a)
        return check, _held(problem.loss, r, a, unit)

    sweeps = functools.partial(_sweeps, X.arrays, terms, w, a, intercept_lag, share, tube, unit)
    for check in sweep_rounds(sweeps, judge, X, tol, passes):
        yield check
        if X.constant:  # The caller may have moved the origin of the offsets.
            intercept_lag += origin[-1] - last_origin[-1]
        else:
            w += origin - last_origin
        last_origin[:] = origin


@leaf
def _sweeps(
    X: RowArrays,
    terms: Matrix,
    w: Vector,
    a: Vector,
    intercept_lag: Vector,
    share: float,
    tube: float,
    unit: float,
    active: Index,
    worst: float,
    target: float,
    seed: int,
) -> tuple[Index, float, int]:
    """The `Sweeps` that improve each active multiplier in turn."""
    withheld = (1 - share) * X.height
    solved_threshold = SHRINK_SOLVED * target * unit
    work = 0
    while not work or (work < len(a) and worst > target):
        shuffle(active, seed + work)
        work += len(active) + 1
        held_threshold = SHRINK_HELD * worst * unit
        count = 0
        worst = 0.0
        for place, i in enumerate(active):
            later = look_ahead(X, active, place)
            prefetch(a, later)
            prefetch(terms, TERMS * later)
            prefetch(terms, TERMS * later + TERMS - 1)
            p = terms[i, 0]
            low = terms[i, 1]
            high = terms[i, 2]
            ridge = terms[i, 3]
            step = terms[i, 4]
            g = p - dot(X, i, w) - ridge * a[i]
            violation = projected_gradient(g, a[i], low, high, tube)
            if violation < -held_threshold or 0 <= violation <= solved_threshold:
                continue
            if violation > 0:
                worst = clip(violation, worst, np.inf)
                new = clip(soft_threshold(a[i] + g * step, tube * step), low, high)
                add(X, i, new - a[i], w)
                w[-1] -= withheld * (new - a[i])
                intercept_lag[0] += withheld * (new - a[i])
                a[i] = new
            active[count] = i
            count += 1
        w[-1] += share * intercept_lag[0]
        intercept_lag[0] -= share * intercept_lag[0]
        active = active[:count]
        worst /= unit
    return active, worst, work


@leaf
def _held(loss: Loss, r: Vector, a: Vector, unit: float) -> Vector:
    """How firmly each multiplier is held. Overwrites the residuals `r`."""
    low, high, C, softness, tube = loss
    for i in range(len(r)):
        r[i] = -projected_gradient(r[i] - softness / C[i] * a[i], a[i], low[i], high[i], tube) / unit
    return r
