"""The least-squares SVM (Suykens and Vandewalle, 1999). With a ridge of 1 / (C * weight) for each row,

    (K + diag(ridge)) a + b = y,    sum(a) = 0.

One loop of conjugate gradients solves it. While the matrix fits the cache, the preconditioner is its Cholesky
factor: the first step is then the direct solution, and any more refine it.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dualsvm.data import Index, Vector
from dualsvm.kernels.gram import Gram
from dualsvm.kernels.linear import LinearGram
from dualsvm.problems import Optimality
from dualsvm.runtime.pool import Pool, Stopped
from dualsvm.solvers.factors import BLOCK, Cholesky, LowRank, Report
from dualsvm.solvers.solve import Limits

PATIENCE = 200  # Steps without a better point, after which the search has stalled.
RESTARTS = 4


class Solution(NamedTuple):
    a: Vector
    b: float
    values: Vector  # f(x) at each row.
    left_out: Vector  # f(x) at each row, from the machine fitted without it. NaN unless it was asked for.
    optimality: Optimality
    steps: int


def megabytes(rows: int) -> float:
    """The cache that the factor of so many rows needs."""
    return 8 * rows**2 / 2**20


def solve_least_squares(
    gram: Gram,
    rows: Index,
    y: Vector,
    ridge: Vector,
    limits: Limits,
    pool: Pool,
    guess: Vector | None = None,
    leave_one_out: bool = False,
    report: Report | None = None,
) -> Solution:
    """`gram` is float64. The answer is linear in `y`, so the violation is measured with `y` scaled to [-1, 1]."""
    n, middle, unit = len(y), y.max() / 2 + y.min() / 2, (y.max() / 2 - y.min() / 2) or 1.0
    y = (y - middle) / unit
    a, g, left_out, steps, checked = np.zeros(n), y, np.full(n, np.nan), 0, False
    with contextlib.suppress(Stopped):
        factor, times_kernel = _operators(gram, rows, ridge, limits, leave_one_out, pool, report)

        def times(v: Vector) -> Vector:
            return times_kernel(v) + ridge * v

        u, direct = factor.solve(np.ones(n)), isinstance(factor, Cholesky)
        if guess is not None and not direct:
            start = (guess - guess.mean()) / unit
            a, g = start, y - times(start)
        for _ in range(RESTARTS):
            checked, least, since = False, np.ptp(g) if steps else np.inf, steps
            for point, gradient in _conjugate_gradients(times, factor.solve, u, a, g):
                steps, violation = steps + 1, float(np.ptp(gradient))
                if violation < least or np.isnan(violation):
                    a, g, least, since = point, gradient, violation, steps
                if report and least > limits.tol:
                    report(0.3 + 0.7 * math.log(2 / least) / math.log(3 / limits.tol), f"violation {least:.1e}")
                over = 0 <= limits.max_iter <= steps or pool.should_stop()
                if over or not least >= limits.tol or steps - since > (5 if direct else PATIENCE):
                    break
            if not direct or steps > 1:  # The updated gradient drifts from the true one.
                g = y - times(a)
            checked = True
            if over or not np.ptp(g) >= limits.tol > least:
                break
        if leave_one_out and isinstance(factor, Cholesky) and n > 1:
            # Cawley and Talbot (2007): each error is a_i over the diagonal of the whole system's inverse.
            left_out = y - a / (factor.inverse_diagonal() - u * u / u.sum())
    b, violation = float(g @ (1 / ridge) / np.sum(1 / ridge)), float(np.ptp(g))
    gap, dual = float((g - b) ** 2 @ (0.5 / ridge)), float(a @ (y + g) / 2)
    finished = checked and not (leave_one_out and n > 1 and np.isnan(left_out[0]))
    optimality = Optimality(
        violation, gap and gap / max(abs(dual), abs(dual + gap)), finished and violation < limits.tol
    )
    values = y - g - ridge * a + b
    return Solution(a * unit, b * unit + middle, values * unit + middle, left_out * unit + middle, optimality, steps)


def _operators(
    gram: Gram, rows: Index, ridge: Vector, limits: Limits, whole: bool, pool: Pool, report: Report | None
) -> tuple[Cholesky | LowRank, Callable[[Vector], Vector]]:
    """A factor that inverts the system, or nearly, and the product with K."""
    n = len(rows)
    thin = isinstance(gram, LinearGram) and 4 * (gram.X.shape[1] + BLOCK) < n  # Its low-rank factor is exact.
    if whole or (megabytes(n) <= limits.cache_size and not thin):
        factor = Cholesky(lambda J: gram.values(rows[J], rows[J.start :], pool), ridge, pool, report)
        return factor, factor.times_kernel
    affordable = 2 * math.sqrt(n * min(gram.cost + 16, 4096))  # Building it then costs about as much as the steps do.
    rank = int(min(affordable, n / 2, 0.6 * limits.cache_size * 2**20 / (8 * n)))
    return LowRank(gram, rows, ridge, rank, pool, report), lambda v: gram.matvec(rows, v, rows, pool)


def _conjugate_gradients(
    times: Callable[[Vector], Vector], invert: Callable[[Vector], Vector], u: Vector, a: Vector, g: Vector
) -> Iterator[tuple[Vector, Vector]]:
    """Yield each point and its gradient. `u` is `invert(ones)`, by which every direction is made to sum to zero."""
    direction, before = np.zeros(len(a)), np.inf
    while True:
        r = g - u @ g / u.sum()
        z = invert(r)
        z -= u * (z.sum() / u.sum())
        size = r @ z
        direction, before = z + size / before * direction, size
        change = times(direction)
        curvature = direction @ change
        step = size / curvature if curvature else 0.0
        a, g = a + step * direction, g - step * change
        yield a, g
        if not step:
            return
