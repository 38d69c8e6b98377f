"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

The quickest way for many well-scaled features, and hopeless on others. So it gives up when it slows down.
"""

from collections.abc import Iterator

import numpy as np

from dualsvm.data import Index, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, certify, clip
from dualsvm.solvers.linear.table import Arrays, add, dot

PASSES = 20  # The work of one round, in passes over all the rows.


@leaf
def shuffle(order: Index, seed: int) -> None:
    """Fisher and Yates's shuffle on Knuth's generator, so that a fit never depends on a global random state."""
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = np.intp((state >> np.uint64(33)) * np.uint64(k + 1) >> np.uint64(31))
        order[k], order[j] = order[j], order[k]


@leaf
def _sweep(
    X: Arrays,
    active: Index,
    p: Vector,
    low: Vector,
    high: Vector,
    give: Vector,
    norms: Vector,
    w: Vector,
    a: Vector,
    settled: float,
) -> tuple[int, float]:
    """Improve each active multiplier in turn. Return how many stay active, now first, and the worst violation.

    A multiplier leaves when its gradient presses it against a bound by more than `settled`.
    """
    count, worst = 0, 0.0
    for i in active:
        g = p[i] - dot(X, i, w) - give[i] * a[i]
        if a[i] != (high[i] if g > 0 else low[i]) and g != 0:
            worst = abs(g) if abs(g) > worst else worst
            new = clip(a[i] + g / (norms[i] + give[i]), low[i], high[i])
            add(X, i, new - a[i], w)
            a[i] = new
        elif abs(g) > settled:
            continue
        active[count] = i
        count += 1
    return count, worst


def coordinate_rounds(problem: LinearProblem, w: Vector, a: Vector, aim: float) -> Iterator[Certificate]:
    """Improve `a` in place, and keep `w = origin + X'a`. Yield after each round, and end when progress is slow."""
    X, p, low, high, C, softness, origin, unit = problem
    give, active, seed, best = softness / C, np.arange(X.n), 0, (np.inf, np.inf)
    while True:
        w[:] = origin + X.combine(a)
        work, worst, target = 0, np.inf, 0.0
        while work < PASSES * X.n and worst > target:
            X.pool.check()
            shuffle(active, seed := seed + 1)
            work += len(active) + X.n // 100
            count, worst = _sweep(X.arrays, active, p, low, high, give, X.norms, w, a, worst)
            # Rows that have left may be needed again, so look at them before going much further.
            active, target = active[:count], target or max(worst / 100, aim * unit / 2)
        certificate, r, _ = certify(problem, w, a)
        yield certificate
        if not (certificate.violation < best[0] / 2 or certificate.gap < best[1] / 2):
            return
        best = min(best[0], certificate.violation), min(best[1], certificate.gap)
        g = r - give * a
        active = np.flatnonzero((a != np.where(g > 0, high, low)) | (np.abs(g) < certificate.violation * unit))
