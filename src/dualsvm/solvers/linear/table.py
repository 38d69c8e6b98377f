"""The rows as the linear solvers read them, and their products."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.data import CHUNK, Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.pool import Pool
from dualsvm.solvers.linear.rows import add_outers, combine_rows, sum_squares, times_rows

THREAD_WORK = 1 << 19  # Entries that are worth waking a thread for.


class Table:
    """Rows of `source`, a C-ordered float64 array or canonical CSR that we own. Choosing rows copies none."""

    def __init__(self, source: Rows, pool: Pool, rows: Index | None = None) -> None:
        self.source, self.pool, self.dense = source, pool, isinstance(source, np.ndarray)
        self.rows = np.arange(source.shape[0]) if rows is None else rows
        self.n, self.d = len(self.rows), source.shape[1]
        self._whole: tuple[Vector, Matrix] | None = None
        if self.dense:
            start = (self.rows * self.d).view(np.uintp)
            self.arrays = source.ravel(), np.empty(0, np.uint32), start, start + self.d
            self.size = self.n * self.d
        else:
            columns, edges = source.indices.astype(np.int32, copy=False), source.indptr.astype(np.uintp)
            self.arrays = source.data, columns.view(np.uint32), edges[self.rows], edges[self.rows + 1]
            self.size = int((self.arrays[3] - self.arrays[2]).sum())

    def subset(self, rows: Index) -> "Table":
        return Table(self.source, self.pool, self.rows[rows])

    def only_columns(self, columns: Index) -> "Table":
        part = self.source.take(columns, axis=1) if self.dense else self._by_columns[:, columns].tocsr()
        return Table(part, self.pool, self.rows)

    @functools.cached_property
    def _by_columns(self) -> sp.csc_array:
        return self.source.tocsc()

    def _in_parts(self, task: Callable[[slice], Any], count: int, work: float) -> list[Any]:
        parts = min(self.pool.threads, int(work / THREAD_WORK))
        return self.pool.map(task, spans(count, -(-count // parts))) if parts > 1 else [task(slice(0, count))]

    def times(self, w: Vector) -> Vector:
        """X w."""
        out = np.empty(self.n)
        if self.size < 2 * THREAD_WORK:
            times_rows(self.arrays, w, out, 0, self.n)
        else:
            self._in_parts(lambda part: times_rows(self.arrays, w, out, part.start, part.stop), self.n, self.size)
        return out

    def combine(self, a: Vector) -> Vector:
        """X'a. A zero in `a` skips its row."""

        def task(part: slice) -> Vector:
            out = np.zeros(self.d)
            combine_rows(self.arrays, a, out, part.start, part.stop)
            return out

        if self.size < 2 * THREAD_WORK:
            return task(slice(0, self.n))
        return functools.reduce(np.add, self._in_parts(task, self.n, self.size * np.count_nonzero(a) / self.n))

    @functools.cached_property
    def norms(self) -> Vector:
        """Each row's squared length."""
        out = np.empty(self.n)
        sum_squares(self.arrays, out, out, np.empty(0))
        return out

    def gram_diagonal(self, weight: Vector) -> Vector:
        """The diagonal of X' diag(weight) X."""
        out = np.zeros(self.d)
        sum_squares(self.arrays, weight, np.empty(self.n), out)
        return out

    def add_gram(self, rows: Index, weight: Vector, G: Matrix) -> None:
        """Add X[rows]' diag(weight) X[rows] to the upper triangle of G. The lower one holds no meaning."""
        work = len(rows) * (self.size / self.n) ** 2 / (16 if self.dense else 2)
        if work < (THREAD_WORK // 100 if self.dense else 2 * THREAD_WORK):
            add_outers(self.arrays, rows, weight, G)
            return

        def task(part: slice) -> Matrix:
            out = np.zeros_like(G)
            for chunk in spans(part.stop - part.start, max(1024, CHUNK // 16 // self.d)):
                self.pool.check()
                chosen, factor = rows[part][chunk], weight[part][chunk]
                if not self.dense:
                    add_outers(self.arrays, chosen, factor, out)
                    continue
                for accumulate, side in (np.add, factor > 0), (np.subtract, factor < 0):
                    if side.any():
                        Z = self.source.take(self.rows[chosen[side]], axis=0)
                        Z *= np.sqrt(np.abs(factor[side]))[:, None]
                        accumulate(out, Z.T @ Z, out=out)  # BLAS does half the work when both factors are one array.
            return out

        for out in self._in_parts(task, len(rows), min(work, len(rows) / self.d * THREAD_WORK)):
            G += out

    def gram(self, weight: Vector) -> Matrix:
        """X' diag(weight) X in the upper triangle. The machines of one model all start with the same one."""
        if (whole := self._whole) and (whole[0] == weight).all():
            return whole[1].copy()
        G, rows = np.zeros((self.d, self.d)), (weight != 0).nonzero()[0]
        self.add_gram(rows, weight[rows], G)
        if len(rows) == self.n:
            self._whole = weight.copy(), G.copy()
        return G

    def matrix(self) -> Rows:
        """The rows, copied to an array or to CSR."""
        return self.source[self.rows]
