"""Two ways to invert K + diag(ridge): a whole Cholesky factor, and a low-rank one that serves as a preconditioner.

Both work a block at a time, so our threads share the work and Ctrl-C is heard. Both are L S L.T, where S is a
diagonal of signs: all 1, unless the kernel is not positive semi-definite.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import dsymv
from scipy.linalg.lapack import dpotrf, dtrtri

from dualsvm.gram.base import Gram
from dualsvm.rows import Index, Matrix, Vector, spans
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool

BLOCK = 192


def _check_finite(values: Matrix) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError("The kernel overflows.")


def _whiten(S: Matrix) -> tuple[Matrix, Vector]:
    """W and the signs for which W S W.T = diag(signs). Directions that are lost to rounding get a row of zeros."""
    values, vectors = np.linalg.eigh(S)
    sizes = np.where(np.abs(values) > 1e-15 * np.abs(values).max(), np.abs(values), np.inf)
    return (vectors / np.sqrt(sizes)).T, np.sign(values)


def _shares(start: int, stop: int, pool: Pool) -> list[slice]:
    size = min(2048, max(BLOCK, -(-(stop - start) // (2 * pool.threads))))
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


class Cholesky:
    """One square array holds K on and above the diagonal blocks, and L below them. `strip(J)` gives K[J, J.start:]."""

    def __init__(self, strip: Callable[[slice], Matrix], ridge: Vector, pool: Pool, report: TaskReport | None) -> None:
        n = len(ridge)
        self.pool, self.blocks = pool, spans(n, BLOCK)
        self.A, self.signs = np.empty((n, n)), np.ones(n)
        self.inverses: list[Matrix] = []  # Of L's diagonal blocks.
        for J in self.blocks:
            pool.check()
            self.A[J, J.start :] = strip(J)
            self._eliminate(J, ridge[J])
            if report:
                done = J.stop / n
                report(0.95 * done**2 * (3 - 2 * done), "factorising")

    def _eliminate(self, J: slice, ridge: Vector) -> None:
        A, signs = self.A, self.signs
        left = slice(J.start)
        signed = A[J, left] if signs.min() > 0 else A[J, left] * signs[left]
        S = A[J, J] - signed @ A[J, left].T if J.start else A[J, J].copy()
        S.flat[:: len(S) + 1] += ridge
        _check_finite(S)
        L, failed = dpotrf(S.T, lower=True)
        if failed:
            W, signs[J] = _whiten(S)
        else:
            W = dtrtri(L, lower=True, overwrite_c=True)[0]
        self.inverses.append(W)
        scale = W.T * signs[J]

        def below(part: slice) -> None:
            self.pool.check()
            rest = signed @ A[part, left].T
            np.matmul(np.subtract(A[J, part], rest, out=rest).T, scale, out=A[part, J])

        self.pool.map(below, _shares(J.stop, len(A), self.pool))

    def times_kernel(self, v: Vector) -> Vector:
        return dsymv(1.0, self.A.T, v, lower=True)

    def solve(self, r: Vector) -> Vector:
        z = r.copy()
        for J, W in zip(self.blocks, self.inverses):
            z[J] = W @ (z[J] - self.A[J, : J.start] @ z[: J.start])
        z *= self.signs
        for J, W in zip(self.blocks[::-1], self.inverses[::-1]):
            z[J] = z[J] @ W
            z[: J.start] -= z[J] @ self.A[J, : J.start]
        return z

    def inverse_diagonal(self) -> Vector:
        """From the columns of L's inverse, a block at a time. It costs as much as the factor did."""

        def columns(first: int) -> Vector:
            J, top = self.blocks[first], self.blocks[first].start
            Z = np.empty((len(self.A), J.stop - top))
            Z[J] = self.inverses[first]
            for part, W in zip(self.blocks[first + 1 :], self.inverses[first + 1 :]):
                self.pool.check()
                Z[part] = -W @ (self.A[part, top : part.start] @ Z[top : part.start])
            return self.signs[top:] @ Z[top:] ** 2

        return np.concatenate(self.pool.map(columns, range(len(self.blocks))))


class LowRank:
    """K is nearly F.T S F, by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022).

    Each block of pivots is drawn where the diagonal that F leaves unexplained is large beside the ridge.
    """

    def __init__(
        self, gram: Gram, rows: Index, ridge: Vector, rank: int, pool: Pool, report: TaskReport | None
    ) -> None:
        self.ridge, self.pool = ridge, pool
        n, rng = len(rows), np.random.default_rng(0)
        self.store, self.signs = np.empty((rank, n)), np.empty(0)
        blocks = np.array_split(rows, n // 64 + 1)
        self.unexplained = np.concatenate([gram.block(some, some, pool).diagonal() for some in blocks])
        _check_finite(self.unexplained)
        floor = 1e-11 * np.abs(self.unexplained).max()
        for block in spans(rank, BLOCK):
            need = np.where(np.abs(self.unexplained) <= floor, 0, np.abs(self.unexplained) / ridge)
            if not 1 < need.sum() < np.inf:  # What is left can at most double an eigenvalue.
                break
            pivots = np.unique(rng.choice(n, block.stop - block.start, p=need / need.sum()))
            self._extend(gram.block(rows[pivots], rows, pool), pivots, floor)
            if report:
                report(0.3 * (block.stop / rank) ** 2, "preconditioning")
        self.F = self.store[: len(self.signs)]
        self.core = Cholesky(self._strip, self.signs, pool, None) if len(self.F) else None

    def _extend(self, K: Matrix, pivots: Index, floor: float) -> None:
        F = self.store[: len(self.signs)]
        signed = F[:, pivots].T * self.signs
        W, signs = _whiten(K[:, pivots] - signed @ F[:, pivots])
        weakness = (W * W).sum(axis=1)  # The inverse of each eigenvalue.
        kept = (weakness > 0) & (weakness * floor < 1)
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

    def solve(self, r: Vector) -> Vector:
        """By the Woodbury identity."""
        z = r / self.ridge
        return z - self.core.solve(self.F @ z) @ self.F / self.ridge if self.core else z
