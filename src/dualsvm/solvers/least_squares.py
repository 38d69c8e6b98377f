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

from dualsvm.gram.base import Gram
from dualsvm.gram.linear import LinearGram
from dualsvm.model.model import Optimality
from dualsvm.rows import Index, Vector
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.factors import BLOCK, Cholesky, LowRank
from dualsvm.solvers.tasks import Settings

PATIENCE = 200  # Steps without a better point, after which the search has stalled.
RESTARTS = 4
Product = Callable[[Vector], Vector]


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
    limits: Settings,
    pool: Pool,
    guess: Vector | None = None,
    leave_one_out: bool = False,
    report: TaskReport | None = None,
) -> Solution:
    """`gram` is float64. The answer is linear in `y`, so the violation is measured with `y` scaled to [-1, 1]."""
    n = len(y)
    middle, unit = y.max() / 2 + y.min() / 2, (y.max() / 2 - y.min() / 2) or 1.0
    y = (y - middle) / unit
    search, left_out, finished = _Search(y, limits, pool, report), np.full(n, np.nan), False
    with contextlib.suppress(Stopped):
        factor, times_kernel = _operators(gram, rows, ridge, limits, leave_one_out, pool, report)
        u = factor.solve(np.ones(n))
        start = None if guess is None else (guess - guess.mean()) / unit
        search.run(lambda v: times_kernel(v) + ridge * v, factor, u, start)
        if leave_one_out and isinstance(factor, Cholesky) and n > 1:
            # Cawley and Talbot (2007): each error is a_i over the diagonal of the whole system's inverse.
            left_out = y - search.a / (factor.inverse_diagonal() - u * u / u.sum())
        finished = True
    a, g = search.a, search.g
    b = float(g @ (1 / ridge) / np.sum(1 / ridge))
    violation = float(np.ptp(g))
    gap, dual = float((g - b) ** 2 @ (0.5 / ridge)), float(a @ (y + g) / 2)
    relative_gap = gap / max(abs(dual), abs(dual + gap)) if gap else 0.0
    optimality = Optimality(violation, relative_gap, finished and violation < limits.tol)
    values = y - g - ridge * a + b
    return Solution(
        a * unit, b * unit + middle, values * unit + middle, left_out * unit + middle, optimality, search.steps
    )


class _Search:
    """The best point `a` so far and its gradient `g`, which outlive a `Stopped`."""

    def __init__(self, y: Vector, limits: Settings, pool: Pool, report: TaskReport | None) -> None:
        self.y, self.limits, self.pool, self.report = y, limits, pool, report
        self.a, self.g, self.steps = np.zeros(len(y)), y, 0

    def run(self, times: Product, factor: Cholesky | LowRank, u: Vector, start: Vector | None) -> None:
        direct = isinstance(factor, Cholesky)
        if start is not None and not direct:
            self.a, self.g = start, self.y - times(start)
        for _ in range(RESTARTS):
            points = _conjugate_gradients(times, factor.solve, u, self.a, self.g)
            least = self._follow(points, patience=5 if direct else PATIENCE)
            if not direct or self.steps > 1:  # The updated gradient drifts from the true one.
                self.g = self.y - times(self.a)
            misled = least < self.limits.tol <= np.ptp(self.g)
            if self._is_over() or not misled:
                return

    def _follow(self, points: Iterator[tuple[Vector, Vector]], patience: int) -> float:
        """Keep the best point, until it meets `tol` or `patience` steps bring no better. Return its violation."""
        tol, since = self.limits.tol, self.steps
        least = float(np.ptp(self.g)) if self.steps else np.inf
        for a, g in points:
            self.steps += 1
            violation = float(np.ptp(g))
            if violation < least or np.isnan(violation):
                self.a, self.g = a, g
                least, since = violation, self.steps
            if self.report and least > tol:
                self.report(0.3 + 0.7 * math.log(2 / least) / math.log(3 / tol), f"violation {least:.1e}")
            if self._is_over() or not least >= tol or self.steps - since > patience:
                break
        return least

    def _is_over(self) -> bool:
        return 0 <= self.limits.max_iter <= self.steps or self.pool.should_stop()


def _operators(
    gram: Gram, rows: Index, ridge: Vector, limits: Settings, whole: bool, pool: Pool, report: TaskReport | None
) -> tuple[Cholesky | LowRank, Product]:
    """A factor that inverts the system, or nearly, and the product with K."""
    n = len(rows)
    thin = isinstance(gram, LinearGram) and 4 * (gram.X.shape[1] + BLOCK) < n  # Its low-rank factor is exact.
    if whole or (megabytes(n) <= limits.cache_size and not thin):
        factor = Cholesky(lambda J: gram.block(rows[J], rows[J.start :], pool), ridge, pool, report)
        return factor, factor.times_kernel
    affordable = 2 * math.sqrt(n * min(gram.cost + 16, 4096))  # Building it then costs about as much as the steps do.
    rank = int(min(affordable, n / 2, 0.6 * limits.cache_size * 2**20 / (8 * n)))
    return LowRank(gram, rows, ridge, rank, pool, report), lambda v: gram.matvec(rows, v, rows, pool)


def _conjugate_gradients(
    times: Product, invert: Product, u: Vector, a: Vector, g: Vector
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
