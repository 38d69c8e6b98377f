"""The rows as the linear solvers read them, dense or sparse, and their products."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from dualsvm.data import CHUNK, Index, Matrix, Rows, Vector, narrow, spans
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool

# Row i is values[start[i]:stop[i]], in the columns at the same places; a dense table has no columns.
# One type for both storages means one compilation. Unsigned indices spare the test for a negative one.
Arrays: TypeAlias = tuple[Vector, Any, Any, Any]

DENSE_SHARE = 0.2  # With more non-zeros than this, vector arithmetic beats skipping the zeros.
SMALL = 1 << 13  # Entries that are not worth storing sparsely.
THREAD_WORK = 1 << 19  # Entries that are worth waking a thread for.


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf that others call for each row. Otherwise the call and its reference counts cost more than a short row."""
    compiled = leaf(function)
    compiled.targetoptions.update(forceinline=True, _nrt=False)
    return compiled


@inlined
def dot(X: Arrays, i: int, w: Vector) -> float:
    values, columns, start, stop = X
    first, total = start[i], 0.0
    if len(columns):
        for k in range(first, stop[i]):
            total += values[k] * w[columns[k]]
    else:
        for j in range(stop[i] - first):
            total += values[first + j] * w[j]
    return total


@inlined
def add(X: Arrays, i: int, factor: float, w: Vector) -> None:
    values, columns, start, stop = X
    first = start[i]
    if len(columns):
        for k in range(first, stop[i]):
            w[columns[k]] += factor * values[k]
    else:
        for j in range(stop[i] - first):
            w[j] += factor * values[first + j]


@leaf
def _times(X: Arrays, w: Vector, out: Vector, begin: int, end: int) -> None:
    for i in range(begin, end):
        out[i] = dot(X, i, w)


@leaf
def _combine(X: Arrays, a: Vector, out: Vector, begin: int, end: int) -> None:
    for i in range(begin, end):
        if a[i] != 0:
            add(X, i, a[i], out)


@leaf
def _squares(X: Arrays, weight: Vector, by_row: Vector, by_column: Vector) -> None:
    values, columns, start, stop = X
    for i in range(len(start)):
        total = 0.0
        for k in range(start[i], stop[i]):
            total += values[k] ** 2
            if len(by_column):
                by_column[columns[k] if len(columns) else k - start[i]] += weight[i] * values[k] ** 2
        by_row[i] = total


@inlined
def add_outer(X: Arrays, i: int, weight: float, G: Matrix) -> None:
    values, columns, start, stop = X
    first, last = start[i], stop[i]
    for k in range(first, last):
        factor = weight * values[k]
        if len(columns):
            j = columns[k]
            for m in range(k, last):
                G[j, columns[m]] += factor * values[m]
        elif factor != 0:
            for m in range((k - first) & ~np.uintp(7), last - first):  # From a multiple of 8, for whole vectors.
                G[k - first, m] += factor * values[first + m]


@leaf
def _add_outers(X: Arrays, rows: Index, weight: Vector, G: Matrix) -> None:
    for t in range(len(rows)):
        add_outer(X, rows[t], weight[t], G)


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
            _times(self.arrays, w, out, 0, self.n)
        else:
            self._in_parts(lambda part: _times(self.arrays, w, out, part.start, part.stop), self.n, self.size)
        return out

    def combine(self, a: Vector) -> Vector:
        """X'a. A zero in `a` skips its row."""

        def task(part: slice) -> Vector:
            out = np.zeros(self.d)
            _combine(self.arrays, a, out, part.start, part.stop)
            return out

        if self.size < 2 * THREAD_WORK:
            return task(slice(0, self.n))
        return functools.reduce(np.add, self._in_parts(task, self.n, self.size * np.count_nonzero(a) / self.n))

    @functools.cached_property
    def norms(self) -> Vector:
        """Each row's squared length."""
        out = np.empty(self.n)
        _squares(self.arrays, out, out, np.empty(0))
        return out

    def gram_diagonal(self, weight: Vector) -> Vector:
        """The diagonal of X' diag(weight) X."""
        out = np.zeros(self.d)
        _squares(self.arrays, weight, np.empty(self.n), out)
        return out

    def add_gram(self, rows: Index, weight: Vector, G: Matrix) -> None:
        """Add X[rows]' diag(weight) X[rows] to the upper triangle of G. The lower one holds no meaning."""
        work = len(rows) * (self.size / self.n) ** 2 / (16 if self.dense else 2)
        if work < (THREAD_WORK // 100 if self.dense else 2 * THREAD_WORK):
            _add_outers(self.arrays, rows, weight, G)
            return

        def task(part: slice) -> Matrix:
            out = np.zeros_like(G)
            for chunk in spans(part.stop - part.start, max(1024, CHUNK // 16 // self.d)):
                self.pool.check()
                chosen, factor = rows[part][chunk], weight[part][chunk]
                if not self.dense:
                    _add_outers(self.arrays, chosen, factor, out)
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


def _compress(X: Matrix) -> sp.csr_array:
    """Several times quicker than SciPy's conversion."""
    places, (n, d) = np.flatnonzero(X != 0), X.shape
    edges = np.searchsorted(places, np.arange(n + 1) * d)
    return sp.csr_array((X.take(places).astype(np.float64, copy=False), places % d, edges), shape=X.shape)


def _extend(X: sp.csr_array, extra: Matrix) -> sp.csr_array:
    """Append the columns `extra`, storing only the largest entry of each of their rows."""
    n, d = X.shape
    kind = sp.get_index_dtype(maxval=max(X.nnz + n, d + extra.shape[1]))
    edges, old = (X.indptr + np.arange(n + 1)).astype(kind), np.ones(X.nnz + n, bool)
    values, columns, last = np.empty(len(old)), np.empty(len(old), kind), edges[1:] - 1
    old[last] = False
    values[old], columns[old] = X.data[: X.nnz], X.indices[: X.nnz]
    values[last], columns[last] = extra.max(axis=1), d + extra.argmax(axis=1)
    return sp.csr_array((values, columns, edges), shape=(n, d + extra.shape[1]))


def repack(X: Rows, extra: Matrix) -> tuple[Rows, Index | slice]:
    """Copy `X` to the storage that suits its density, with the columns `extra` on its right: one entry in a row.

    Many empty columns are dropped, so also return the columns of `X` that stay.
    """
    columns: Index | slice = slice(None)
    n = X.shape[0]
    if sp.issparse(X):
        if X.shape[1] > 1000:
            X, columns = narrow(X)
        if X.nnz > DENSE_SHARE * n * X.shape[1] or n * X.shape[1] <= SMALL:
            X = X.toarray()
    elif X.size > SMALL and np.count_nonzero(sample := X[:: n // 200 + 1]) <= DENSE_SHARE * sample.size:
        X = _compress(X)
    if sp.issparse(X):
        return _extend(X, extra), columns
    out = np.empty((n, X.shape[1] + extra.shape[1]))
    out[:, : X.shape[1]], out[:, X.shape[1] :] = X, extra
    return out, columns
