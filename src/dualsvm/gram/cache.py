"""Stored kernel values: the whole matrix, which all threads share, or as many of its rows as there is room for."""

import functools
from typing import Any

import numpy as np

from dualsvm.gram.base import Gram, Rounding
from dualsvm.gram.handle import HANDLE, REQUEST, Handle, add_product, fill_block, make_handle, requested, serve
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import (
    address_of,
    array_address,
    array_at,
    function_address,
    new_record,
    record,
    record_at,
)
from dualsvm.runtime.jit import ONE, ZERO, inner, variant
from dualsvm.runtime.scratch import SCRATCH, empty, release, zeros
from dualsvm.runtime.simd import fma
from dualsvm.runtime.threads import Pool

CACHE_FROM = 100.0  # The cost of a value, above which storing it beats computing it again.
READ_COST = 20.0  # Of reading a stored value, in multiply-adds.
GAP = 48  # A product reads past so many columns that it does not need, to keep to whole vectors.
LEAST_SHARE = 0.25  # Of the rows. A cache that has room for fewer is not used.
MOSTLY_MOVING = 0.85  # If this share of the rows of the working sets have moved, all rows are likely to be needed,
EVIDENCE = 0.05  # once they are this share of all. The whole matrix costs half as much as its rows, by symmetry.

# K[i, j] = values[line_of[i] * width + column_of[j]], for rows i and j of the Gram. Either position may be -1.
STORE = record(
    values=np.int64,
    width=np.int64,
    size=np.int64,  # The Gram's.
    line_of=np.int64,
    column_of=np.int64,
    # Only in a cache:
    source=np.int64,  # The addresses of the handles that compute values,
    reader=np.int64,  # and that read them from here.
    capacity=np.int64,  # In values.
    columns=np.int64,  # The address of the row of each column.
    used=np.int64,  # Lines.
    offered=np.int64,  # How many rows had no line when they joined a working set.
)


@inner
def _positions(store: Any) -> tuple[Index, Index]:
    return array_at(store.line_of, store.size, np.intp), array_at(store.column_of, store.size, np.intp)


@inner
def _runs(column_of: Index, at: Index, gap: int, scratch: Any) -> tuple[Matrix, Index]:
    """Cover the columns of `at` with runs, in which they ascend by at most `gap`.

    Return each run's first column, its length and its place when the runs are laid end to end; and each column's place.
    """
    runs, places = empty(scratch, (len(at) + 1, 3), np.intp), empty(scratch, len(at), np.intp)
    count = total = 0
    for k in range(len(at)):
        column = column_of[at[k]]
        step = column - (runs[count - 1, 0] + runs[count - 1, 1] - 1) if count else 0
        if not 0 < step <= gap:
            runs[count, 0], runs[count, 1], runs[count, 2] = column, 0, total
            count += 1
            step = 1
        runs[count - 1, 1] += step
        total += step
        places[k] = total - 1
    return runs[:count], places


@functools.cache
def _readers(dtype: Any, out_type: Any) -> tuple[Any, Any]:
    """The leaves that serve requests from stored values of this precision. Blocks are in `out_type`."""

    def read_block(address: int, first: int, last: int) -> bool:
        request, scratch = record_at(address, REQUEST), new_record(SCRATCH)
        store = record_at(request.state, STORE)
        (rows, at), (line_of, column_of) = requested(request), _positions(store)
        values = array_at(store.values, (store.size, store.width), dtype)
        out = array_at(request.out, (len(rows), request.stride), out_type)
        runs, _ = _runs(column_of, at[first:last], ONE, scratch)
        columns = empty(scratch, last - first, np.uint32)
        for j in range(len(columns)):
            columns[j] = column_of[at[first + j]]
        for k in range(len(rows)):
            if line_of[rows[k]] < 0:
                continue
            line, target = values[line_of[rows[k]]], out[k, first:]
            if GAP * len(runs) > len(columns):
                for j in range(len(columns)):
                    target[j] = line[columns[j]]
                continue
            for run in range(len(runs)):
                source, place = line[runs[run, 0] :], target[runs[run, 2] :]
                for j in range(runs[run, 1]):
                    place[j] = source[j]
        release(scratch, ZERO)
        return True

    def read_product(address: int, first: int, last: int) -> bool:
        request, scratch = record_at(address, REQUEST), new_record(SCRATCH)
        store = record_at(request.state, STORE)
        (rows, at), (line_of, column_of) = requested(request), _positions(store)
        values = array_at(store.values, (store.size, store.width), dtype)
        coef, out = array_at(request.coef, len(rows), np.float64), array_at(request.out, len(at), np.float64)
        runs, places = _runs(column_of, at[first:last], ZERO + GAP, scratch)
        sums = zeros(scratch, places[-1] + 1 if len(places) else 0, np.float64)
        lines, factors = empty(scratch, 4, np.intp), empty(scratch, 4, np.float64)
        for top in range(0, len(rows), 4):  # Four lines at a time. The last may stand several times.
            for k in range(4):
                is_real = top + k < len(rows)
                lines[k], factors[k] = line_of[rows[top + k * is_real]], coef[top + k] if is_real else 0.0
            a, b, c, d = factors[0], factors[1], factors[2], factors[3]
            for run in range(len(runs)):
                left, place = runs[run, 0], sums[runs[run, 2] :]
                A, B, C, D = (
                    values[lines[0], left:],
                    values[lines[1], left:],
                    values[lines[2], left:],
                    values[lines[3], left:],
                )
                for j in range(runs[run, 1]):
                    place[j] = fma(a, A[j], fma(b, B[j], fma(c, C[j], fma(d, D[j], place[j]))))
        for j in range(len(places)):
            out[first + j] += sums[places[j]]
        release(scratch, ZERO)
        return True

    return variant(read_block, dtype.__name__, out_type.__name__), variant(read_product, dtype.__name__)


def _reader(store: Matrix, dtypes: tuple[Any, Any], alive: Any, pool: Pool) -> Handle:
    block, product = map(function_address, _readers(*dtypes))
    return make_handle(block, product, array_address(store), READ_COST, (store, alive), pool)


class StoredGram(Gram):
    """A symmetric matrix, used where it lies. Row i of the Gram is row `positions[i]` of it."""

    cost = READ_COST

    def __init__(self, K: Matrix, positions: Index | None = None, source: Gram | None = None) -> None:
        K = K.T if K.flags.f_contiguous else K
        self.K = np.require(K, np.float32 if K.dtype == np.float32 else np.float64, ["C", "A"])
        self.positions = np.arange(len(K)) if positions is None else positions
        self.source = source
        self.size = len(self.positions)
        self.dtype = source.dtype if source else np.float64  # A user's values are exact, whatever their type.

    @classmethod
    def of(cls, source: Gram, order: Index, pool: Pool) -> "StoredGram":
        """The values of `source` among some of its rows. Rows that are used together should be together in `order`."""
        positions = np.full(source.size, -1)
        positions[order] = np.arange(len(order))
        return cls(source.block(order, order, pool), positions, source)

    def handle(self, pool: Pool) -> Handle:
        positions = array_address(self.positions)
        store = np.array([(array_address(self.K), len(self.K), self.size, positions, positions, *[0] * 6)], STORE)
        return _reader(store, (self.K.dtype.type, self.dtype), self, pool)

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        return serve(self.handle(pool), rows, None, at, np.empty((len(rows), len(at)), self.dtype))

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        return serve(self.handle(pool), rows, coef, at, np.zeros(len(at)))

    def diagonal(self, pool: Pool) -> Vector:
        return self.K.diagonal()[self.positions].astype(np.float64)

    def exact(self, pool: Pool) -> Gram:
        return self.source.exact(pool) if self.source and self.dtype == np.float32 else self

    def refine(self, pool: Pool) -> Gram | None:
        return self.source and self.source.refine(pool)

    def duplicate_rows(self, pool: Pool) -> Index | None:
        return self.source.duplicate_rows(pool) if self.source else None

    def rounding(self, pool: Pool) -> Rounding:
        return self.source.rounding(pool) if self.source else super().rounding(pool)


def cached(source: Handle, size: int, dtype: Any, capacity: int, pool: Pool) -> Handle:
    """A handle for one thread, which keeps up to `capacity` values of `source`.

    It holds rows over the columns of a product, and goes on to other columns when a request needs them.
    """
    values, tables = np.empty(capacity, dtype), np.full((3, size), -1)
    line_of, column_of, columns = map(array_address, tables)
    store = np.array(
        [(array_address(values), 0, size, line_of, column_of, source.address, 0, capacity, columns, 0, 0)], STORE
    )
    reader = _reader(store, (dtype, dtype), (values, tables), pool)
    store["reader"] = reader.address
    function = function_address(_cache_function(dtype))
    handle = make_handle(function, function, array_address(store), source.record["cost"][0], (source, reader))
    return handle._replace(errors=source.errors)


@inner
def _covers(column_of: Index, at: Index) -> bool:
    count = 0
    for k in range(len(at)):
        count += column_of[at[k]] >= 0
    return count == len(at)


@inner
def _start_again(store: Any, at: Index) -> None:
    """Forget every line, and take `at` as the columns."""
    line_of, column_of = _positions(store)
    columns = array_at(store.columns, store.size, np.intp)
    for k in range(store.width):
        line_of[columns[k]] = column_of[columns[k]] = -1
    for k in range(len(at)):
        columns[k], column_of[at[k]] = at[k], k
    store.width = len(at)
    store.used = store.offered = 0


@inner
def _load(store: Any, rows: Index, itemsize: int, scratch: Any) -> bool:
    """Give a line to each of `rows` that lacks one, while there is room. Return whether the source succeeded."""
    line_of, column_of = _positions(store)
    columns = array_at(store.columns, store.width, np.intp)
    new = empty(scratch, len(rows), np.intp)
    before = store.used
    for k in range(len(rows)):
        if line_of[rows[k]] < 0 <= column_of[rows[k]] and (store.used + 1) * store.width <= store.capacity:
            new[store.used - before], line_of[rows[k]] = rows[k], store.used
            store.used += 1
    new = new[: store.used - before]
    if not len(new):
        return True
    is_most_moving = store.used > MOSTLY_MOVING * store.offered > 0 and store.used > EVIDENCE * store.width
    is_all_cheaper = (is_most_moving or 2 * len(new) > store.width) and 2 * before < store.width
    if is_all_cheaper and store.width * store.width <= store.capacity:
        new, before = columns, ZERO
        store.used = store.width
        for k in range(store.width):
            line_of[columns[k]] = k
    out = store.values + before * store.width * itemsize
    return fill_block(record_at(store.source, HANDLE), new, columns, out, store.width)


@inner
def _cached_block(request: Any, dtype: Any, scratch: Any) -> bool:
    """A working set's own block. Many of its rows never move, so none gets a line for this."""
    store = record_at(request.state, STORE)
    source = record_at(store.source, HANDLE)
    rows, _ = requested(request)
    line_of, column_of = _positions(store)
    absent, new = empty(scratch, len(rows), np.intp), empty(scratch, len(rows), np.intp)
    count = 0
    for k in range(len(rows)):
        absent[count], new[count] = k, rows[k]
        count += line_of[rows[k]] < 0
    store.offered += count
    if count == len(rows) or not _covers(column_of, rows):
        return fill_block(source, rows, rows, request.out, request.stride)
    corner = empty(scratch, (count, count), dtype)
    if not fill_block(source, new[:count], new[:count], address_of(corner), count):
        return False
    if not fill_block(record_at(store.reader, HANDLE), rows, rows, request.out, request.stride):
        return False
    K = array_at(request.out, (len(rows), request.stride), dtype)
    for k in range(count):
        for j in range(len(rows)):
            K[absent[k], j] = K[j, absent[k]]
        for j in range(count):
            K[absent[k], absent[j]] = corner[k, j]
    return True


@inner
def _cached_product(request: Any, itemsize: int, scratch: Any) -> bool:
    store = record_at(request.state, STORE)
    source = record_at(store.source, HANDLE)
    rows, at = requested(request)
    coef, out = array_at(request.coef, len(rows), np.float64), array_at(request.out, len(at), np.float64)
    line_of, column_of = _positions(store)
    is_full = (store.used + 1) * store.width > store.capacity and store.used < store.width
    if not _covers(column_of, at) or (is_full and 2 * len(at) < store.width):
        if store.capacity < LEAST_SHARE * len(at) * len(at):
            return add_product(source, rows, coef, at, out)
        _start_again(store, at)
    if not _load(store, rows, itemsize, scratch):
        _start_again(store, at[:0])
        return False
    # Those with a line go to the front, and the others to the back.
    ordered, ordered_coef = empty(scratch, len(rows), np.intp), empty(scratch, len(rows), np.float64)
    front, back = 0, len(rows)
    for k in range(len(rows)):
        has_line = line_of[rows[k]] >= 0
        back -= not has_line
        place = front if has_line else back
        ordered[place], ordered_coef[place] = rows[k], coef[k]
        front += has_line
    is_read = add_product(record_at(store.reader, HANDLE), ordered[:front], ordered_coef, at, out)
    return is_read and (back == len(rows) or add_product(source, ordered[back:], ordered_coef[back:], at, out))


@functools.cache
def _cache_function(dtype: Any) -> Any:
    """The leaf that serves both kinds of request through a cache of this precision."""
    itemsize = np.intp(np.dtype(dtype).itemsize)

    def through_cache(address: int, _: int, __: int) -> bool:
        request, scratch = record_at(address, REQUEST), new_record(SCRATCH)
        succeeded = (
            _cached_block(request, dtype, scratch) if request.stride else _cached_product(request, itemsize, scratch)
        )
        release(scratch, ZERO)
        return succeeded

    return variant(through_cache, dtype.__name__)
