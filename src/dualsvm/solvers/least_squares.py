"""The least-squares SVM (Suykens and Vandewalle, 1999). With a ridge of 1 / (C * weight) for each row,

    (K + diag(ridge)) a + b = y,    sum(a) = 0.

Conjugate gradients solve it, for any number of targets at once: each is a row of `y`, `a` and the gradient `g`.
While the matrix fits the cache, the preconditioner is its Cholesky factor: the first step is then the direct solution,
and any more refine it. Otherwise it is a factor of low rank.

Both factors are built a block at a time, so our threads share the work and Ctrl-C is heard. Both are L S L', where S is
a diagonal of signs: all 1, unless the kernel is not positive semi-definite.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsymm, dsymv
from scipy.linalg.lapack import dtrtri

from dualsvm.gram.base import Gram, Rounding
from dualsvm.gram.linear import LinearGram
from dualsvm.rows import Index, Matrix, Vector, spans
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.certificate import DEVIATIONS, SUM_ROUNDOFF
from dualsvm.solvers.linalg import cholesky, conjugate_gradients
from dualsvm.solvers.solve import HEADROOM
from dualsvm.solvers.tasks import Settings

BLOCK = 192  # Rows of a factor that are built together: enough for BLAS to reach its speed.
LARGEST_SHARE = 2048  # Rows in one thread's share of a block's update, between two looks at the stop flag.
PATIENCE = 200  # Steps without a better point, after which the search has stalled;
DIRECT_PATIENCE = 5  # and the same with a whole factor.
RESTARTS = 4  # From the true gradient, when the updated one has drifted from it.
RANK_MEMORY = 0.6  # The share of the cache for a factor of low rank. The rest is for its blocks.
PRODUCT_COST = 16  # What a kernel value costs in a product, beyond its Gram's `cost`,
DEAREST = 4096  # and the most that it counts for when the rank is chosen.
NULL_SHARE = 1e-15  # Of the largest eigenvalue. A smaller one is rounding.
EXPLAINED = 1e-11  # Of the kernel's largest diagonal entry. A smaller rest is no reason for a pivot.
FEW_TARGETS = 2  # Up to so many, a fused product for each is quicker than blocks that they share.
SHARED_BLOCK = 512  # Rows of such a block.
FACTOR_PROGRESS = 0.3  # The share of a progress bar that a factor of low rank takes.


class Solution(NamedTuple):
    """Each array has a row or an entry for each target."""

    a: Matrix
    b: Vector
    values: Matrix  # f(x) at each row.
    left_out: Matrix  # f(x) at each row, from the machine fitted without it. NaN unless it was asked for.
    unit: Vector  # Half the target's range. The answer is linear in the target, so `tol` counts in this unit,
    violation: Vector  # and so does this.
    gap: Vector
    converged: Matrix
    steps: int


def megabytes(rows: int) -> float:
    """The cache that the factor of so many rows needs."""
    return 8 * rows**2 / 2**20


def solve_least_squares(
    gram: Gram,
    rows: Index,
    y: Matrix,
    ridge: Vector,
    settings: Settings,
    pool: Pool,
    guess: Matrix | None = None,
    leave_one_out: bool = False,
    report: TaskReport | None = None,
) -> Solution:
    """`gram` is float64. `y` and `guess` have a row for each target."""
    top = y.max(axis=1, keepdims=True) / 2
    bottom = y.min(axis=1, keepdims=True) / 2
    middle = top + bottom
    unit = np.where(top > bottom, top - bottom, 1.0)
    y = (y - middle) / unit
    search = _Search(y, ridge, settings, pool, report)
    left_out = np.full(y.shape, np.nan)
    error = np.full(len(y), np.inf)
    with contextlib.suppress(Stopped):
        factor = _factor(gram, rows, ridge, settings, leave_one_out, pool, report)
        u = factor.solve(np.ones((1, len(rows))))[0]
        search.run(factor, u, None if guess is None else (guess - guess.mean(axis=1, keepdims=True)) / unit)
        if leave_one_out and isinstance(factor, Cholesky) and len(rows) > 1:
            # Cawley and Talbot (2007): each error is a_i over the diagonal of the whole system's inverse.
            left_out = y - search.a / (factor.inverse_diagonal() - u * u / u.sum())
        error = _rounding_error(gram.rounding(pool), rows, search.a, y - search.g - ridge * search.a)
    a, g = search.a, search.g
    b = np.average(g, axis=1, weights=1 / ridge, keepdims=True)
    violation = np.ptp(g, axis=1)
    gap = (g - b) ** 2 @ (0.5 / ridge)
    dual = np.vecdot(a, y + g) / 2
    return Solution(
        a=a * unit,
        b=(b * unit + middle)[:, 0],
        values=(y - g - ridge * a + b) * unit + middle,
        left_out=left_out * unit + middle,
        unit=unit[:, 0],
        violation=violation,
        gap=np.where(gap, gap / np.maximum(abs(dual), abs(dual + gap)), 0.0),
        converged=violation + 2 * error < settings.tol,
        steps=search.steps,
    )


def _rounding_error(rounding: Rounding, rows: Index, a: Matrix, products: Matrix) -> Vector:
    """The most that rounding does to K a at any row, here or in a prediction, by the model of `certificate.py`."""
    terms = a * rounding.sizes[rows]
    squares = (terms**2).cumsum(axis=1)
    partial_sums = np.sqrt((terms.cumsum(axis=1) ** 2 + squares).sum(axis=1))
    summing = rounding.sizes[rows].max() * partial_sums + np.abs(products).max(axis=1) * len(rows) ** 0.5 + 1
    return DEVIATIONS * rounding.errors[rows].max() * np.sqrt(squares[:, -1]) + SUM_ROUNDOFF * summing


class _Search:
    """The best point `a` so far and its gradient `g`, which outlive a `Stopped`."""

    def __init__(self, y: Matrix, ridge: Vector, settings: Settings, pool: Pool, report: TaskReport | None) -> None:
        self.y = y
        self.ridge = ridge
        self.settings = settings
        self.aim = HEADROOM * settings.tol
        self.pool = pool
        self.report = report
        self.a = np.zeros(y.shape)
        self.g = y.copy()
        self.steps = 0

    def run(self, factor: "Cholesky | LowRank", u: Vector, start: Matrix | None) -> None:
        """`u` solves the factor's system for a row of ones. By it, every direction is made to sum to zero."""

        def product(v: Matrix) -> Matrix:
            return factor.times_kernel(v) + self.ridge * v

        def precondition(r: Matrix) -> Matrix:
            z = factor.solve(r - (r @ u / u.sum())[:, None])
            return z - u * (z.sum(axis=1, keepdims=True) / u.sum())

        is_direct = isinstance(factor, Cholesky)
        if start is not None and not is_direct:
            self.a, self.g = start, self.y - product(start)
        for _ in range(RESTARTS):
            offset = self.g.mean(axis=1, keepdims=True)  # It would take the digits of a small residual.
            points = conjugate_gradients(product, precondition, self.a, self.g - offset)
            least = self._follow(points, offset, DIRECT_PATIENCE if is_direct else PATIENCE)
            if not is_direct or self.steps > 1:  # The updated gradient drifts from the true one.
                self.g = self.y - product(self.a)
            was_misled = (least < self.aim) & (np.ptp(self.g, axis=1) >= self.aim)
            if self._is_over() or not was_misled.any():
                return

    def _follow(self, points: Iterator[tuple[Matrix, Matrix]], offset: Matrix, patience: int) -> Vector:
        """Keep each target's best point, until all are solved or none improves for a while. Return their violations."""
        least = np.ptp(self.g, axis=1) if self.steps else np.full(len(self.g), np.inf)
        last_gain = self.steps
        for a, residual in points:
            self.steps += 1
            violation = np.ptp(residual, axis=1)
            is_better = ~(violation >= least) & (least >= self.aim)  # NaN is kept too, so that it shows.
            if is_better.any():
                self.a = np.where(is_better[:, None], a, self.a)
                self.g = np.where(is_better[:, None], residual + offset, self.g)
                least = np.where(is_better, violation, least)
                last_gain = self.steps
            worst = least.max()
            if self._is_over() or not worst >= self.aim or self.steps - last_gain > patience:
                break
            if self.report:
                share = math.log(2 / worst) / math.log(3 / self.aim)  # The violation starts at 2.
                self.report(FACTOR_PROGRESS + (1 - FACTOR_PROGRESS) * share, f"violation {worst:.1e}")
        return least

    def _is_over(self) -> bool:
        return 0 <= self.settings.max_iter <= self.steps or self.pool.should_stop()


def _factor(
    gram: Gram, rows: Index, ridge: Vector, settings: Settings, whole: bool, pool: Pool, report: TaskReport | None
) -> "Cholesky | LowRank":
    """One that inverts the system, or nearly."""
    n = len(rows)
    is_thin = isinstance(gram, LinearGram) and 4 * (gram.X.shape[1] + BLOCK) < n  # Its low-rank factor is exact.
    if whole or (megabytes(n) <= settings.cache_size and not is_thin):
        return Cholesky(lambda J: gram.block(rows[J], rows[J.start :], pool), ridge, pool, report)
    affordable = 2 * math.sqrt(n * min(gram.cost + PRODUCT_COST, DEAREST))  # It then costs as much as the steps do.
    rank = int(min(affordable, n / 2, RANK_MEMORY * settings.cache_size * 2**20 / (8 * n)))
    return LowRank(gram, rows, ridge, rank, pool, report)


class Cholesky:
    """One square array holds K on and above the diagonal blocks, and L below them. `strip(J)` gives K[J, J.start:]."""

    def __init__(self, strip: Callable[[slice], Matrix], ridge: Vector, pool: Pool, report: TaskReport | None) -> None:
        n = len(ridge)
        self.pool = pool
        self.blocks = spans(n, BLOCK)
        self.A = np.empty((n, n))
        self.signs = np.ones(n)
        self.inverses: list[Matrix] = []  # Of L's diagonal blocks.
        for J in self.blocks:
            pool.check()
            self.A[J, J.start :] = strip(J)
            self._eliminate(J, ridge[J])
            if report:
                done = J.stop / n
                report(0.95 * done**2 * (3 - 2 * done), "factorising")  # The share of the work in these columns.

    def _eliminate(self, J: slice, ridge: Vector) -> None:
        A, signs = self.A, self.signs
        left = slice(J.start)
        signed = A[J, left] if signs.min() > 0 else A[J, left] * signs[left]
        S = A[J, J] - signed @ A[J, left].T if J.start else A[J, J]
        _check_finite(S)
        if (R := cholesky(S, ridge)) is None:
            W, signs[J] = _whiten(S + np.diag(ridge))
        else:
            W = np.tril(dtrtri(R.T, lower=True, overwrite_c=True)[0])
        self.inverses.append(W)
        scale = W.T * signs[J]

        def below(part: slice) -> None:
            self.pool.check()
            rest = signed @ A[part, left].T
            np.matmul(np.subtract(A[J, part], rest, out=rest).T, scale, out=A[part, J])

        self.pool.map(below, _shares(J.stop, len(A), self.pool))

    def times_kernel(self, v: Matrix) -> Matrix:
        if len(v) == 1:  # BLAS would copy the matrix for the product with one row.
            return dsymv(1.0, self.A.T, v[0], lower=True)[None]
        return dsymm(1.0, self.A.T, v.T, lower=True).T

    def solve(self, r: Matrix) -> Matrix:
        z = r.copy()
        for J, W in zip(self.blocks, self.inverses):
            z[:, J] = (z[:, J] - z[:, : J.start] @ self.A[J, : J.start].T) @ W.T
        z *= self.signs
        for J, W in zip(self.blocks[::-1], self.inverses[::-1]):
            z[:, J] = z[:, J] @ W
            z[:, : J.start] -= z[:, J] @ self.A[J, : J.start]
        return z

    def inverse_diagonal(self) -> Vector:
        """From the columns of L's inverse, a block at a time. It costs as much as the factor did."""

        def columns(first: int) -> Vector:
            J = self.blocks[first]
            Z = np.empty((len(self.A), J.stop - J.start))
            Z[J] = self.inverses[first]
            for part, W in zip(self.blocks[first + 1 :], self.inverses[first + 1 :]):
                self.pool.check()
                Z[part] = -W @ (self.A[part, J.start : part.start] @ Z[J.start : part.start])
            return self.signs[J.start :] @ Z[J.start :] ** 2

        return np.concatenate(self.pool.map(columns, range(len(self.blocks))))


class LowRank:
    """K is nearly F'S F, by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022).

    Each block of pivots is drawn where the diagonal that F leaves unexplained is large beside the ridge.
    """

    def __init__(
        self, gram: Gram, rows: Index, ridge: Vector, rank: int, pool: Pool, report: TaskReport | None
    ) -> None:
        self.gram = gram
        self.rows = rows
        self.ridge = ridge
        self.pool = pool
        self.store = np.empty((rank, len(rows)))
        self.signs = np.empty(0)
        self.unexplained = gram.diagonal(pool)[rows]
        _check_finite(self.unexplained)
        floor = EXPLAINED * np.abs(self.unexplained).max()
        rng = np.random.default_rng(0)
        for block in spans(rank, BLOCK):
            need = np.where(np.abs(self.unexplained) <= floor, 0, np.abs(self.unexplained) / ridge)
            if not 1 < need.sum() < np.inf:  # What is left can at most double an eigenvalue.
                break
            pivots = np.unique(rng.choice(len(rows), block.stop - block.start, p=need / need.sum()))
            self._extend(gram.block(rows[pivots], rows, pool), pivots, floor)
            if report:
                report(FACTOR_PROGRESS * (block.stop / rank) ** 2, "preconditioning")
        self.F = self.store[: len(self.signs)]
        self.core = Cholesky(self._strip, self.signs, pool, None) if len(self.F) else None

    def _extend(self, K: Matrix, pivots: Index, floor: float) -> None:
        F = self.store[: len(self.signs)]
        signed = F[:, pivots].T * self.signs
        W, signs = _whiten(K[:, pivots] - signed @ F[:, pivots])
        inverse_eigenvalues = (W * W).sum(axis=1)
        kept = (inverse_eigenvalues > 0) & (inverse_eigenvalues * floor < 1)
        W, signs = W[kept], signs[kept]
        new = self.store[len(F) : len(F) + len(W)]

        def fill(part: slice) -> None:
            self.pool.check()
            new[:, part] = W @ (K[:, part] - signed @ F[:, part])
            self.unexplained[part] -= signs @ new[:, part] ** 2

        self.pool.map(fill, _shares(0, K.shape[1], self.pool))
        self.signs = np.append(self.signs, signs)

    def _strip(self, J: slice) -> Matrix:
        scaled = self.F[J] / self.ridge

        def product(part: slice) -> Matrix:
            self.pool.check()
            return scaled @ self.F[part].T

        return np.hstack(self.pool.map(product, _shares(J.start, len(self.F), self.pool)))

    def times_kernel(self, v: Matrix) -> Matrix:
        gram, rows, pool = self.gram, self.rows, self.pool
        if len(v) <= FEW_TARGETS or isinstance(gram, LinearGram):
            return np.array([gram.matvec(rows, coef, rows, pool) for coef in v])

        def columns(at: slice) -> Matrix:
            total = np.zeros((len(v), at.stop - at.start))
            for part in spans(len(rows), SHARED_BLOCK):
                pool.check()
                total += v[:, part] @ gram.block(rows[part], rows[at], pool)
            return total

        return np.hstack((pool.resized(1) if gram.callers == 1 else pool).map(columns, spans(len(rows), SHARED_BLOCK)))

    def solve(self, r: Matrix) -> Matrix:
        """By the Woodbury identity."""
        z = r / self.ridge
        return z - self.core.solve(z @ self.F.T) @ self.F / self.ridge if self.core else z


def _check_finite(values: Matrix) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError("The kernel overflows.")


def _whiten(S: Matrix) -> tuple[Matrix, Vector]:
    """W and the signs for which W S W' = diag(signs). Directions that are lost to rounding get a row of zeros."""
    values, vectors = np.linalg.eigh(S)
    sizes = np.where(np.abs(values) > NULL_SHARE * np.abs(values).max(), np.abs(values), np.inf)
    return (vectors / np.sqrt(sizes)).T, np.sign(values)


def _shares(start: int, stop: int, pool: Pool) -> list[slice]:
    """Two for each thread, if the rows are enough."""
    size = min(LARGEST_SHARE, max(BLOCK, math.ceil((stop - start) / (2 * pool.threads))))
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
