"""The rows as the linear solvers read them, and their products."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.rows import (
    add_outers,
    add_scaled_rows,
    combine_rows,
    square_columns,
    square_rows,
    times_rows,
)

THREAD_WORK = 1 << 19  # Entries that are worth waking a thread for.


def _read_only(array: Matrix) -> Vector:
    """A flat view. Users' arrays may be read-only, and leaves would be compiled once for each kind."""
    view = array.reshape(-1)
    view.flags.writeable = False
    return view


class Table:
    """Chosen `rows` of `source`, a C-ordered float array or canonical CSR, which is neither copied nor changed.

    Dense rows are read less `centre`. With a `height`, a constant column of that value follows the source's own.
    With `second` too, two columns follow, and `second` says which rows have their constant in the later one.
    """

    def __init__(
        self,
        source: Rows,
        pool: Pool,
        rows: Index | None = None,
        height: float | None = None,
        second: Matrix | None = None,
        centre: Vector | None = None,
    ) -> None:
        self.source, self.pool, self.height, self.second = source, pool, height, second
        self.rows = np.arange(source.shape[0]) if rows is None else rows
        self.dense = isinstance(source, np.ndarray)
        width = source.shape[1]
        self.centre = np.zeros(width if self.dense else 0) if centre is None else centre
        self.n = len(self.rows)
        self.d = width + (height is not None) + (second is not None)
        self._whole: tuple[Vector, Matrix] | None = None
        if self.dense:
            values, columns = source, np.empty(0, np.uint32)
            start = (self.rows * width).view(np.uintp)
            stop = start + width
            self.size = self.n * self.d
        else:
            values, columns = source.data, source.indices.astype(np.int32, copy=False).view(np.uint32)
            start = source.indptr[self.rows].astype(np.uintp)
            stop = source.indptr[self.rows + 1].astype(np.uintp)
            self.size = int((stop - start).sum()) + self.n
        self._last = np.full(self.n, width, np.uint32)
        if second is not None:
            self._last += second
        self.arrays = _read_only(values), _read_only(columns), start, stop, self.centre, self._last, height or 0.0

    @property
    def constant(self) -> float:
        """The value of the last column if it is the same in every row, or else 0."""
        return self.height if self.height and self.second is None else 0.0

    def subset(self, rows: Index) -> "Table":
        second = None if self.second is None else self.second[rows]
        return Table(self.source, self.pool, self.rows[rows], self.height, second, self.centre)

    def only_columns(self, columns: Index) -> "Table":
        """A copy of these ascending columns, of a table with no `centre` and no `second`."""
        own = columns[columns < self.source.shape[1]]
        part = self.source.take(own, axis=1) if self.dense else self._by_columns[:, own].tocsr()
        return Table(part, self.pool, self.rows, self.height if len(own) < len(columns) else None)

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
        if self.size < 2 * THREAD_WORK:
            return combine_rows(self.arrays, a, self.d, 0, self.n)
        work = self.size * np.count_nonzero(a) / self.n
        parts = self._in_parts(lambda part: combine_rows(self.arrays, a, self.d, part.start, part.stop), self.n, work)
        return functools.reduce(np.add, parts)

    @functools.cached_property
    def norms(self) -> Vector:
        """Each row's squared length."""
        out = np.empty(self.n)
        square_rows(self.arrays, out)
        return out

    def gram_diagonal(self, weight: Vector) -> Vector:
        """The diagonal of X' diag(weight) X."""
        out = np.zeros(self.d)
        square_columns(self.arrays, weight, out)
        return out

    def add_gram(self, rows: Index, weight: Vector, G: Matrix) -> None:
        """Add X[rows]' diag(weight) X[rows] to the upper triangle of G. The lower one holds no meaning."""
        work = len(rows) * (self.size / self.n) ** 2 / (16 if self.dense else 2)
        if work < (THREAD_WORK // 200 if self.dense else 2 * THREAD_WORK):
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
                        Z = self._dense_rows(chosen[side], factor[side])
                        accumulate(out, Z.T @ Z, out=out)  # BLAS does half the work when both factors are one array.
            return out

        for out in self._in_parts(task, len(rows), min(work, len(rows) / self.d * THREAD_WORK)):
            G += out

    def gram(self, weight: Vector) -> Matrix:
        """X' diag(weight) X in the upper triangle. The machines of one model all start with the same one."""
        if (whole := self._whole) and (whole[0] == weight).all():
            return whole[1].copy()
        G = np.zeros((self.d, self.d))
        rows = (weight != 0).nonzero()[0]
        self.add_gram(rows, weight[rows], G)
        if len(rows) == self.n:
            self._whole = weight.copy(), G.copy()
        return G

    def matrix(self, weight: Vector | None = None) -> Rows:
        """The rows, each times the root of its weight, copied to a float64 array or to CSR."""
        weight = np.ones(self.n) if weight is None else weight
        if self.dense:
            return self._dense_rows(np.arange(self.n), weight)
        Z, width = self.source[self.rows], self.source.shape[1]
        if self.height is not None:
            entries = np.full(self.n, self.height), self._last - width, np.arange(self.n + 1, dtype=np.int32)
            Z = sp.hstack([Z, sp.csr_array(entries, shape=(self.n, self.d - width))], format="csr")
        Z.data *= np.repeat(np.sqrt(weight), np.diff(Z.indptr))
        return Z

    def _dense_rows(self, rows: Index, weight: Vector) -> Matrix:
        out = np.zeros((len(rows), self.d))
        add_scaled_rows(self.arrays, rows, weight, out)
        return out
