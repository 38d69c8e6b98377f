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
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, Loss, certify, clip, shrink, urge
from dualsvm.solvers.linear.rows import Arrays, add, dot, look_ahead
from dualsvm.solvers.linear.table import Table

# Given the active rows, the last sweep's worst violation, a target for it and a seed, sweep until the target is met
# or the work of one whole pass is done. Return the rows that stay active, the worst violation and the work.
Sweeps: TypeAlias = Callable[[Index, float, float, int], tuple[Index, float, int]]

PASSES = 20  # The work of one round, in passes over all the rows.
OVERSHOOT = 1.1  # Over-relaxation, of the part of a row's curvature that it shares with the others.
PRESSED = 0.2  # A row leaves if its gradient holds it on a bound by this share of the worst violation,
NEGLIGIBLE = 0.02  # or if it violates by less than this share of the target.


@leaf
def shuffle(order: Index, seed: int) -> None:
    """Fisher and Yates's shuffle on Knuth's generator, so that a fit never depends on a global random state."""
    state = np.uint64(seed)
    for k in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = np.intp((state >> np.uint64(33)) * np.uint64(k + 1) >> np.uint64(31))
        order[k], order[j] = order[j], order[k]


def intercept_share(X: Table, reach: Vector) -> tuple[float, Vector]:
    """Return the share of each update that the last weight takes at once, and the squared lengths that this leaves.

    A constant feature couples all the rows and shortens every step. So its weight lags, and catches up between
    sweeps. That is the method of multipliers again, and it halves the work on text. `reach` is how far a multiplier
    goes for a typical residual: if that is not far, the coupling is harmless and the lag would be slow to end.
    """
    if not X.constant:
        return 1.0, X.norms
    lengths = np.maximum(X.norms - X.constant**2, 0)
    share = min(1.0, 0.02 * typical(lengths + 1 / reach) / X.constant**2)
    return share, lengths + share * X.constant**2


def typical(values: Vector) -> float:
    """The median of a sample."""
    sample = np.sort(values[:: len(values) // 101 + 1])
    return float(sample[len(sample) // 2])


def descend(
    sweeps: Sweeps, judge: Callable[[], tuple[Certificate, Vector]], X: Table, aim: float, passes: float = PASSES
) -> Iterator[Certificate]:
    """Yield after each round of `sweeps`, which is at most the work of `passes` over all the rows.

    `judge` returns the certificate, and how firmly each row is held on a bound.
    """
    active, work, enough = np.arange(X.n), 0, aim
    worst = 30.0  # The first round is short: `w` still swings, so many of the rows that it drops will be needed again.
    while True:
        # Rows that have left may be needed again, so look at them all before going much further.
        target, limit = max(worst / 100, enough / 2), work + passes * X.n
        while True:
            X.pool.check()
            active, worst, spent = sweeps(active, worst, target, work + 1)
            work += spent
            if work >= limit or not worst > target:
                break
        certificate, held = judge()
        yield certificate
        worst = certificate.violation
        enough = aim * worst / (max(certificate) or 1.0)  # The gap may need a smaller violation than `aim`.
        active = (held < worst).nonzero()[0]


@leaf
def _sweeps(
    X: Arrays,
    terms: Matrix,
    w: Vector,
    a: Vector,
    owed: Vector,
    share: float,
    tube: float,
    unit: float,
    active: Index,
    worst: float,
    target: float,
    seed: int,
) -> tuple[Index, float, int]:
    """The `Sweeps` that improve each active multiplier in turn. `owed` is how far the last weight lags."""
    lag, negligible, work = (1 - share) * X[-1], NEGLIGIBLE * target * unit, 0
    while not work or (work < len(a) and worst > target):
        shuffle(active, seed + work)
        work += len(active) + 1
        pressed, count, worst = PRESSED * worst * unit, 0, 0.0
        for place, i in enumerate(active):
            later = look_ahead(X, active, place)
            prefetch(a, later)
            prefetch(terms, 5 * later)
            prefetch(terms, 5 * later + 4)
            p, low, high, give, step = terms[i, 0], terms[i, 1], terms[i, 2], terms[i, 3], terms[i, 4]
            g = p - dot(X, i, w) - give * a[i]
            violation = urge(g, a[i], low, high, tube)
            if violation < -pressed or 0 <= violation <= negligible:
                continue
            if violation > 0:
                worst = clip(violation, worst, np.inf)
                new = clip(shrink(a[i] + g * step, tube * step), low, high)
                add(X, i, new - a[i], w)
                w[-1] -= lag * (new - a[i])
                owed[0] += lag * (new - a[i])
                a[i] = new
            active[count] = i
            count += 1
        w[-1] += share * owed[0]
        owed[0] -= share * owed[0]
        active, worst = active[:count], worst / unit
    return active, worst, work


@leaf
def _held(loss: Loss, r: Vector, a: Vector, unit: float) -> Vector:
    """How firmly each multiplier is held. Overwrites the residuals `r`."""
    low, high, C, softness, tube = loss
    for i in range(len(r)):
        r[i] = -urge(r[i] - softness / C[i] * a[i], a[i], low[i], high[i], tube) / unit
    return r


def coordinate_rounds(
    problem: LinearProblem, w: Vector, a: Vector, aim: float, passes: float = PASSES
) -> Iterator[Certificate]:
    """Improve `a` in place, and keep `w` close to `origin + X'a`. Yield after each round."""
    X, p, low, high, C, origin, softness, tube, unit = problem
    give = softness / C
    share, lengths = intercept_share(X, C / (softness or unit))
    terms = np.column_stack([p, low, high, give, 1 / (lengths / OVERSHOOT + give)])  # One cache miss for each row.
    lagging = w[-1]
    w[:] = origin + X.combine(a)
    owed = np.array([w[-1] - lagging if share < 1 else 0.0])
    w[-1] -= owed[0]
    centre = origin.copy()

    def judge() -> tuple[Certificate, Vector]:
        certificate, r = certify(problem, w, a)
        return certificate, _held(problem.loss, r, a, unit)

    sweeps = functools.partial(_sweeps, X.arrays, terms, w, a, owed, share, tube, unit)
    for certificate in descend(sweeps, judge, X, aim, passes):
        yield certificate
        if X.constant:  # The caller may have moved the origin of the offsets.
            owed += origin[-1] - centre[-1]
        else:
            w += origin - centre
        centre[:] = origin
