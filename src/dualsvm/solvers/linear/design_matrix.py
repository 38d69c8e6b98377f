"""The rows as the linear solvers read them: their storage, compiled arithmetic on one row, and products with all."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.panels import prefetch
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, float_rows, narrow, spans
from dualsvm.runtime.jit import inlined, leaf
from dualsvm.runtime.threads import Pool

DENSE_SHARE = 0.2  # With more non-zeros than this, vector arithmetic beats skipping the zeros.
FEW_ENTRIES = 1 << 13  # So few are not worth storing sparsely.
CHEAP_COPY = 1 << 22  # Entries whose copy nobody will notice.
MANY_COLUMNS = 1000  # Beyond this, or beyond one column for every
ENTRIES_A_COLUMN = 30  # so many entries, the empty columns are worth dropping.
SAMPLE_ROWS = 200  # The rows that the density is judged by.
FAR_SAMPLE = 32  # The rows that a column's spread is judged by.
FAR = 1e3  # A column's distance from 0, in units of its spread, that starts to cost the Hessian its digits.
THREAD_WORK = 1 << 19  # Entries that are worth waking a thread for.
BLAS_WORK = THREAD_WORK // 200  # From this much work on dense outer products, a copy for BLAS pays.
NEAR_ROWS = 2  # How far ahead in a random order a row's entries are asked for,
FAR_ROWS = 8  # and the numbers that say where those lie.
PREFETCHED = 256  # Entries of a row. The processor follows a longer one by itself.


def pack(X: Rows) -> tuple[Rows, Index | slice]:
    """Return `X` in the storage that suits its density, and which columns stay, since many empty ones are dropped."""
    n, d = X.shape
    if not sp.issparse(X):
        sample = X[:: n // SAMPLE_ROWS + 1]
        if X.size > FEW_ENTRIES and np.count_nonzero(sample) <= DENSE_SHARE * sample.size:
            return _compress(X), slice(None)
        # Reading float32 needs its own compilation, which only a large table repays.
        dtype = np.promote_types(X.dtype, np.float32) if X.size > CHEAP_COPY else np.float64
        return np.require(X, dtype, ["C", "ALIGNED"]), slice(None)
    X, columns = narrow(X) if d > max(MANY_COLUMNS, X.nnz / ENTRIES_A_COLUMN) else (X, slice(None))
    if X.nnz > DENSE_SHARE * n * X.shape[1] or n * X.shape[1] <= FEW_ENTRIES:
        return X.toarray(), columns
    index = sp.get_index_dtype(maxval=max(X.nnz, *X.shape))
    arrays = np.ascontiguousarray(X.data), np.ascontiguousarray(X.indices, index), X.indptr.astype(index)
    return sp.csr_array(arrays, shape=X.shape), columns


def _compress(X: Matrix) -> sp.csr_array:
    """Several times quicker than SciPy's conversion, and with no large temporary."""
    n, d = X.shape
    values, columns = [], []
    counts = [np.zeros(1, np.intp)]
    for part in spans(n, CHUNK // d):
        places = np.flatnonzero(X[part] != 0)
        values.append(X[part].take(places))
        columns.append((places % d).astype(np.int32))
        counts.append(np.diff(places.searchsorted(np.arange(part.stop - part.start + 1) * d)))
    edges = np.concatenate(counts).cumsum()
    edges = edges.astype(sp.get_index_dtype(maxval=edges[-1]))
    return sp.csr_array((np.concatenate(values, dtype=np.float64), np.concatenate(columns), edges), shape=X.shape)


def gather_offsets(X: Rows) -> tuple[Rows, Vector | None]:
    """If several columns lie far from 0, reflect the rows so that only one does. Return them, and the mirror.

    Such columns are parallel to within rounding, and no factorisation could tell them apart. A reflection changes
    no L2 penalty, and `reflect` carries the weights either way.
    """
    columns, offset = _far_columns(X)
    if len(columns) < 2:
        return X, None
    axis = np.abs(offset).argmax()
    normal = offset / offset[axis]
    length = np.linalg.norm(normal)
    normal[axis] += length
    normal /= np.linalg.norm(normal)
    # The offset is reflected apart from the rest, whose digits it would swamp.
    reflected = reflect(float_rows(X[:, columns]) - offset, normal)
    reflected[:, axis] -= length * offset[axis]
    mirror = np.zeros(X.shape[1])
    mirror[columns] = normal
    if sp.issparse(X):
        spread_out = sp.csr_array(reflected) @ sp.eye_array(X.shape[1], format="csr")[columns]
        return (X @ sp.diags_array(1.0 * (mirror == 0)) + spread_out).sorted_indices(), mirror
    X = X.astype(np.float64)
    X[:, columns] = reflected
    return X, mirror


def _far_columns(X: Rows) -> tuple[Index, Vector]:
    """The columns whose spread is small beside their values, and the first row's values there."""
    sample = slice(None, None, X.shape[0] // FAR_SAMPLE + 1)
    if sp.issparse(X):
        columns = X.indices[: X.indptr[1]]
        columns = columns[np.isin(columns, X.indices[X.indptr[-2] :])]  # A far column has an entry in every row.
        if len(columns) < 2:
            return columns, np.empty(0)
        rows = X[sample][:, columns].toarray()
    else:
        columns = np.arange(X.shape[1])
        rows = X[sample].astype(np.float64)
    spread = np.abs(rows - rows[0]).max(axis=0)
    far = (np.abs(rows[0]) > FAR * spread) & (spread > 0)
    return columns[far], rows[0, far]


def reflect(rows: Matrix, mirror: Vector | None) -> Matrix:
    """Householder's reflection of `rows` in the plane whose unit normal is `mirror`, if there is one."""
    return rows if mirror is None else rows - np.outer(rows @ mirror, 2 * mirror)


class RowArrays(NamedTuple):
    """Rows for compiled code. One type for both storages means one compilation.

    Row i is values[start[i]:stop[i]], and then `height` in column last[i]. Unsigned indices spare the test for a
    negative one.
    """

    values: Vector
    columns: Matrix  # Of each value; empty if the rows are dense.
    start: Matrix
    stop: Matrix
    centre: Vector  # Dense rows are read less this.
    last: Matrix
    height: float


@inlined
def dot(X: RowArrays, i: int, w: Vector) -> float:
    """Row i's product with w."""
    values, columns, start, stop, centre, last, height = X
    first = start[i]
    total = 0.0
    if len(columns):
        for k in range(first, stop[i]):
            total += values[k] * w[columns[k]]
    else:
        for j in range(stop[i] - first):
            total += (values[first + j] - centre[j]) * w[j]
    return total + height * w[last[i]] if height else total


@inlined
def add(X: RowArrays, i: int, factor: float, w: Vector) -> None:
    """Add `factor` times row i to w."""
    values, columns, start, stop, centre, last, height = X
    first = start[i]
    if len(columns):
        for k in range(first, stop[i]):
            w[columns[k]] += factor * values[k]
    else:
        for j in range(stop[i] - first):
            w[j] += factor * (values[first + j] - centre[j])
    if height:
        w[last[i]] += factor * height


@inlined
def add_outer(X: RowArrays, i: int, weight: float, G: Matrix) -> None:
    """Add `weight` times row i's outer product to the upper triangle of G."""
    values, columns, start, stop, centre, last, height = X
    first = start[i]
    length = stop[i] - first
    for k in range(length):
        if len(columns):
            j = np.uintp(columns[first + k])
            factor = weight * values[first + k]
            for m in range(first + k, stop[i]):
                G[j, columns[m]] += factor * values[m]
        else:
            j = np.uintp(k)
            factor = weight * (values[first + k] - centre[k])
            for m in range(k & ~np.uintp(7), length):  # From a multiple of 8, for whole vectors.
                G[j, m] += factor * (values[first + m] - centre[m])
        if height:
            G[j, last[i]] += factor * height
    if height:
        G[last[i], last[i]] += weight * height**2


@inlined
def look_ahead(X: RowArrays, order: Index, place: int) -> int:
    """Ask for the rows that come after `place`, since the processor cannot foresee a random order.

    Return a row that is further off still, whose other data the caller should ask for.
    """
    values, columns, start, stop, _, last, _ = X
    near = order[min(place + NEAR_ROWS, len(order) - 1)]
    far = order[min(place + FAR_ROWS, len(order) - 1)]
    for k in range(start[near], min(stop[near], start[near] + np.uintp(PREFETCHED)), np.uintp(8)):  # A cache line.
        prefetch(values, k)
        if len(columns):
            prefetch(columns, k)
    prefetch(start, far)
    prefetch(stop, far)
    prefetch(last, far)
    return far


@leaf
def _times(X: RowArrays, w: Vector, out: Vector, begin: int, end: int) -> None:
    for i in range(begin, end):
        out[i] = dot(X, i, w)


@leaf
def _combine(X: RowArrays, a: Vector, d: int, begin: int, end: int) -> Vector:
    out = np.zeros(d)
    for i in range(begin, end):
        if a[i] != 0:
            add(X, i, a[i], out)
    return out


@leaf
def _scaled_rows(X: RowArrays, rows: Index, square: Vector, d: int) -> Matrix:
    """Each of `rows` times the root of its |square|, dense."""
    out = np.zeros((len(rows), d))
    for t in range(len(rows)):
        add(X, rows[t], math.sqrt(abs(square[t])), out[t])
    return out


@leaf
def _row_squares(X: RowArrays) -> Vector:
    values, columns, start, stop, centre, _, height = X
    out = np.empty(len(start))
    for i in range(len(out)):
        total = height**2
        for k in range(start[i], stop[i]):
            total += (values[k] - (0.0 if len(columns) else centre[k - start[i]])) ** 2
        out[i] = total
    return out


@leaf
def _column_squares(X: RowArrays, weight: Vector, d: int) -> Vector:
    values, columns, start, stop, centre, last, height = X
    out = np.zeros(d)
    for i in range(len(weight)):
        if len(columns):
            for k in range(start[i], stop[i]):
                out[columns[k]] += weight[i] * values[k] * values[k]
        else:
            for j in range(stop[i] - start[i]):
                out[j] += weight[i] * (values[start[i] + j] - centre[j]) ** 2
        if height:
            out[last[i]] += weight[i] * height**2
    return out


@leaf
def _add_outers(X: RowArrays, rows: Index, weight: Vector, G: Matrix) -> None:
    for t in range(len(rows)):
        add_outer(X, rows[t], weight[t], G)


def _read_only(array: Matrix) -> Vector:
    """A flat view. Users' arrays may be read-only, and leaves would be compiled once for each kind."""
    view = array.reshape(-1)
    view.flags.writeable = False
    return view


class DesignMatrix:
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
        width = source.shape[1]
        self.source = source
        self.pool = pool
        self.height = height
        self.second = second
        self.rows = np.arange(source.shape[0]) if rows is None else rows
        self.dense = isinstance(source, np.ndarray)
        self.centre = np.zeros(width if self.dense else 0) if centre is None else centre
        self.n = len(self.rows)
        self.d = width + (height is not None) + (second is not None)
        self._whole_gram: tuple[Vector, Matrix] | None = None  # The weights that it is for, and itself.
        if self.dense:
            values = source
            columns = np.empty(0, np.uint32)
            start = (self.rows * width).view(np.uintp)
            stop = start + width
            self.size = self.n * self.d
        else:
            values = source.data
            columns = source.indices.astype(np.int32, copy=False).view(np.uint32)
            start = source.indptr[self.rows].astype(np.uintp)
            stop = source.indptr[self.rows + 1].astype(np.uintp)
            self.size = int((stop - start).sum()) + self.n
        last = np.full(self.n, width, np.uint32)
        if second is not None:
            last += second
        self.arrays = RowArrays(_read_only(values), _read_only(columns), start, stop, self.centre, last, height or 0.0)

    @property
    def constant(self) -> float:
        """The value of the last column if it is the same in every row, or else 0."""
        return self.height if self.height and self.second is None else 0.0

    def subset(self, rows: Index) -> "DesignMatrix":
        second = None if self.second is None else self.second[rows]
        return DesignMatrix(self.source, self.pool, self.rows[rows], self.height, second, self.centre)

    def only_columns(self, columns: Index) -> "DesignMatrix":
        """A copy of these ascending columns, of a matrix with no `centre` and no `second`."""
        own = columns[columns < self.source.shape[1]]
        part = self.source.take(own, axis=1) if self.dense else self._by_columns[:, own].tocsr()
        return DesignMatrix(part, self.pool, self.rows, self.height if len(own) < len(columns) else None)

    @functools.cached_property
    def _by_columns(self) -> sp.csc_array:
        return self.source.tocsc()

    def _in_parts(self, task: Callable[[slice], Any], count: int, work: float) -> list[Any]:
        parts = min(self.pool.threads, int(work / THREAD_WORK))
        return self.pool.map(task, spans(count, math.ceil(count / parts))) if parts > 1 else [task(slice(0, count))]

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
        if self.size < 2 * THREAD_WORK:
            return _combine(self.arrays, a, self.d, 0, self.n)
        work = self.size * np.count_nonzero(a) / self.n
        parts = self._in_parts(lambda part: _combine(self.arrays, a, self.d, part.start, part.stop), self.n, work)
        return functools.reduce(np.add, parts)

    @functools.cached_property
    def norms(self) -> Vector:
        """Each row's squared length."""
        return _row_squares(self.arrays)

    def gram_diagonal(self, weight: Vector) -> Vector:
        """The diagonal of X' diag(weight) X."""
        return _column_squares(self.arrays, weight, self.d)

    def add_gram(self, rows: Index, weight: Vector, G: Matrix) -> None:
        """Add X[rows]' diag(weight) X[rows] to the upper triangle of G. The lower one holds no meaning."""
        work = len(rows) * (self.size / self.n) ** 2 / (16 if self.dense else 2)  # Half of it, in vectors of 8.
        if work < (BLAS_WORK if self.dense else 2 * THREAD_WORK):
            _add_outers(self.arrays, rows, weight, G)
            return

        def task(part: slice) -> Matrix:
            out = np.zeros_like(G)
            for chunk in spans(part.stop - part.start, max(1024, CHUNK // 16 // self.d)):  # It stays in the cache.
                self.pool.check()
                chosen = rows[part][chunk]
                factor = weight[part][chunk]
                if not self.dense:
                    _add_outers(self.arrays, chosen, factor, out)
                    continue
                for accumulate, side in (np.add, factor > 0), (np.subtract, factor < 0):
                    if side.any():
                        Z = _scaled_rows(self.arrays, chosen[side], factor[side], self.d)
                        accumulate(out, Z.T @ Z, out=out)  # BLAS does half the work when both factors are one array.
            return out

        # Each thread fills a matrix of its own, so it needs at least d rows.
        for out in self._in_parts(task, len(rows), min(work, len(rows) / self.d * THREAD_WORK)):
            G += out

    def gram(self, weight: Vector) -> Matrix:
        """X' diag(weight) X in the upper triangle. The machines of one model all start with the same one."""
        if (whole := self._whole_gram) and (whole[0] == weight).all():
            return whole[1].copy()
        G = np.zeros((self.d, self.d))
        rows = (weight != 0).nonzero()[0]
        self.add_gram(rows, weight[rows], G)
        if len(rows) == self.n:
            self._whole_gram = weight.copy(), G.copy()
        return G

    def matrix(self, weight: Vector | None = None) -> Rows:
        """The rows, each times the root of its weight, copied to a float64 array or to CSR."""
        weight = np.ones(self.n) if weight is None else weight
        if self.dense:
            return _scaled_rows(self.arrays, np.arange(self.n), weight, self.d)
        Z = self.source[self.rows]
        if self.height is not None:
            width = Z.shape[1]
            entries = np.full(self.n, self.height), self.arrays.last - width, np.arange(self.n + 1, dtype=np.int32)
            Z = sp.hstack([Z, sp.csr_array(entries, shape=(self.n, self.d - width))], format="csr")
        Z.data *= np.repeat(np.sqrt(weight), np.diff(Z.indptr))
        return Z
