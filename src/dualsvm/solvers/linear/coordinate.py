"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

The quickest way for many well-scaled features, and hopeless on others. Newton's method takes over then.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dualsvm.data import Index, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, certify, clip
from dualsvm.solvers.linear.rows import Arrays, add, dot, prefetch
from dualsvm.solvers.linear.table import Table

PASSES = 20  # The work of one round, in passes over all the rows.
OVERSHOOT = 1.1  # Over-relaxation.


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
    curvature: Vector,
    w: Vector,
    a: Vector,
    lag: float,
    pressed: float,
    negligible: float,
) -> tuple[int, float]:
    """Improve each active multiplier in turn. Return how many stay active, now first, and the worst violation.

    One leaves when its gradient holds it on a bound by more than `pressed`, or would move it by a `negligible` amount.
    """
    count, worst = 0, 0.0
    for k, i in enumerate(active):
        prefetch(X, active[k + 1 if k + 1 < len(active) else k])
        g = p[i] - dot(X, i, w) - give[i] * a[i]
        if a[i] != (high[i] if g > 0 else low[i]):
            if abs(g) <= negligible:
                continue
            worst = abs(g) if abs(g) > worst else worst
            new = clip(a[i] + g / curvature[i], low[i], high[i])
            add(X, i, new - a[i], w)
            w[-1] -= lag * (new - a[i])
            a[i] = new
        elif abs(g) > pressed:
            continue
        active[count] = i
        count += 1
    return count, worst


def intercept_share(X: Table, constant: float, give: Vector | float) -> tuple[float, Vector]:
    """Return the share of each update that the last weight takes, and the curvature that this leaves in each row.

    A constant feature couples all the rows and shortens every step. So its weight lags, and catches up between
    sweeps. That is the method of multipliers again, and it halves the work on text.
    """
    curvature = np.maximum(X.norms - constant**2, 0) + give
    share = min(1.0, 0.02 * float(np.median(curvature)) / constant**2 or 1.0) if constant else 1.0
    return share, curvature + share * constant**2


def descend(
    sweep: Callable[[Index, float, float], tuple[int, float]],
    judge: Callable[[], tuple[Certificate, Vector]],
    X: Table,
    aim: float,
    passes: float,
) -> Iterator[Certificate]:
    """Run rounds of `sweep(active, pressed, negligible)`, each at most the work of `passes` over all the rows.

    `judge` returns the certificate, and how firmly each row is held on a bound.
    """
    # The first round is short: `w` still swings, so many of the rows that it drops will be needed again.
    active, seed, worst, enough = np.arange(X.n), 0, 30.0, aim
    while True:
        # Rows that have left may be needed again, so look at them all before going much further.
        work, target = 0, max(worst / 100, enough / 2)
        while not work or (work < passes * X.n and worst > target):
            X.pool.check()
            shuffle(active, seed := seed + 1)
            work += len(active) + X.n // 100 + 1
            count, worst = sweep(active, worst / 5, target / 50)
            active = active[:count]
        certificate, held = judge()
        yield certificate
        worst = certificate.violation
        enough = aim * worst / (max(certificate) or 1.0)  # The gap may need a smaller violation than `aim`.
        active = (held < worst / 20).nonzero()[0]


def coordinate_rounds(
    problem: LinearProblem, w: Vector, a: Vector, aim: float, passes: float = PASSES
) -> Iterator[Certificate]:
    """Improve `a` in place, and keep `w` close to `origin + X'a`. Yield after each round."""
    X, p, low, high, C, softness, origin, unit, constant = problem
    give = softness / C
    share, curvature = intercept_share(X, constant, give)
    curvature /= OVERSHOOT
    lag, lagging = (1 - share) * constant, w[-1]
    w[:] = origin + X.combine(a)
    w[-1] = lagging if constant else w[-1]
    centre = origin.copy()

    def sweep(active: Index, pressed: float, negligible: float) -> tuple[int, float]:
        count, worst = _sweep(
            X.arrays, active, p, low, high, give, curvature, w, a, lag, pressed * unit, negligible * unit
        )
        if constant:
            w[-1] += share * (origin[-1] + constant * a.sum() - w[-1])
        return count, worst / unit

    def judge() -> tuple[Certificate, Vector]:
        certificate, r = certify(problem, w, a)
        g = r - give * a
        return certificate, np.abs(g) / unit * (a == np.where(g > 0, high, low))

    for certificate in descend(sweep, judge, X, aim, passes):
        yield certificate
        if not constant:  # The caller may have moved the origin.
            w += origin - centre
            centre[:] = origin
