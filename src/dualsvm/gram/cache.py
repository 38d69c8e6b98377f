"""Stored kernel values: the whole matrix, which all threads share, or as many of its rows as there is room for."""

import functools
from typing import Any

import numpy as np

from dualsvm.gram.base import Gram, Rounding
from dualsvm.gram.handle import HANDLE, REQUEST, Handle, add_product, fill_block, make_handle, requested, serve
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import address_of, array_address, array_at, function_address, record, record_at
from dualsvm.runtime.jit import inner, variant
from dualsvm.runtime.threads import Pool

CACHE_FROM = 100.0  # The cost of a value, above which storing it beats computing it again.
READ_COST = 20.0  # Of reading a stored value, in multiply-adds.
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
def _lookup(table: Index, rows: Index) -> Matrix:
    found = np.empty(len(rows), np.uint32)
    for k in range(len(rows)):
        found[k] = table[rows[k]]
    return found


@functools.cache
def _readers(dtype: Any, out_type: Any) -> tuple[Any, Any]:
    """The leaves that serve requests from stored values of this precision. Blocks are in `out_type`."""

    def read_block(address: int, first: int, last: int) -> bool:
        request = record_at(address, REQUEST)
        store = record_at(request.state, STORE)
        (rows, at), (line_of, column_of) = requested(request), _positions(store)
        values = array_at(store.values, (store.size, store.width), dtype)
        out = array_at(request.out, (len(rows), request.stride), out_type)
        columns = _lookup(column_of, at[first:last])
        for k in range(len(rows)):
            if line_of[rows[k]] >= 0:
                line, target = values[line_of[rows[k]]], out[k, first:]
                for j in range(len(columns)):
                    target[j] = line[columns[j]]
        return True

    def read_product(address: int, first: int, last: int) -> bool:
        request = record_at(address, REQUEST)
        store = record_at(request.state, STORE)
        (rows, at), (line_of, column_of) = requested(request), _positions(store)
        values = array_at(store.values, (store.size, store.width), dtype)
        coef = array_at(request.coef, len(rows), np.float64)
        out = array_at(request.out, len(at), np.float64)[first:last]
        columns = _lookup(column_of, at[first:last])
        end = len(rows) - 1
        for k in range(0, len(rows), 2):  # Two lines at a time; an odd one stands twice.
            one, other = values[line_of[rows[k]]], values[line_of[rows[min(k + 1, end)]]]
            factor, other_factor = coef[k], coef[k + 1] if k < end else 0.0
            for j in range(len(columns)):
                out[j] += factor * one[columns[j]] + other_factor * other[columns[j]]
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
    block, product = map(function_address, _cache_functions(dtype))
    handle = make_handle(block, product, array_address(store), source.record["cost"][0], (source, reader))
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
def _load(store: Any, rows: Index, itemsize: int) -> bool:
    """Give a line to each of `rows` that lacks one, while there is room. Return whether the source succeeded."""
    line_of, column_of = _positions(store)
    columns = array_at(store.columns, store.width, np.intp)
    new = np.empty(len(rows), np.intp)
    before = store.used
    for row in rows:
        if line_of[row] < 0 <= column_of[row] and (store.used + 1) * store.width <= store.capacity:
            new[store.used - before], line_of[row] = row, store.used
            store.used += 1
    new = new[: store.used - before]
    is_most = store.used > max(MOSTLY_MOVING * store.offered, EVIDENCE * store.width) and store.offered > 0
    if (
        len(new)
        and (is_most or 2 * len(new) > store.width)
        and 2 * before < store.width <= store.capacity // store.width
    ):
        new, before = columns, 0
        store.used = store.width
        for k in range(store.width):
            line_of[columns[k]] = k
    out = store.values + before * store.width * itemsize
    return not len(new) or fill_block(record_at(store.source, HANDLE), new, columns, out, store.width)


@functools.cache
def _cache_functions(dtype: Any) -> tuple[Any, Any]:
    itemsize = np.dtype(dtype).itemsize

    def cached_block(address: int, _: int, __: int) -> bool:
        """A working set's own block. Many of its rows never move, so none gets a line for this."""
        request = record_at(address, REQUEST)
        store = record_at(request.state, STORE)
        source = record_at(store.source, HANDLE)
        rows, _at = requested(request)
        line_of, column_of = _positions(store)
        absent = np.empty(len(rows), np.intp)
        new = np.empty(len(rows), np.intp)
        count = 0
        for k in range(len(rows)):
            absent[count], new[count] = k, rows[k]
            count += line_of[rows[k]] < 0
        store.offered += count
        if count == len(rows) or not _covers(column_of, rows):
            return fill_block(source, rows, rows, request.out, request.stride)
        corner = np.empty((count, count), dtype)
        if not fill_block(source, new[:count], new[:count], address_of(corner), count):
            return False
        fill_block(record_at(store.reader, HANDLE), rows, rows, request.out, request.stride)
        K = array_at(request.out, (len(rows), request.stride), dtype)
        for k in range(count):
            for j in range(len(rows)):
                K[absent[k], j] = K[j, absent[k]]
            for j in range(count):
                K[absent[k], absent[j]] = corner[k, j]
        return True

    def cached_product(address: int, _: int, __: int) -> bool:
        request = record_at(address, REQUEST)
        store = record_at(request.state, STORE)
        source = record_at(store.source, HANDLE)
        rows, at = requested(request)
        coef = array_at(request.coef, len(rows), np.float64)
        out = array_at(request.out, len(at), np.float64)
        line_of, column_of = _positions(store)
        is_covered = _covers(column_of, at)
        is_full = (store.used + 1) * store.width > store.capacity and store.used < store.width
        if not is_covered or (is_full and 2 * len(at) < store.width):
            if store.capacity < LEAST_SHARE * len(at) * len(at):
                return add_product(source, rows, coef, at, out)
            _start_again(store, at)
        if not _load(store, rows, itemsize):
            _start_again(store, at[:0])
            return False
        # Those with a line go to the front, and the others to the back.
        ordered, ordered_coef = np.empty(len(rows), np.intp), np.empty(len(rows), np.float64)
        front, back = 0, len(rows)
        for k in range(len(rows)):
            has_line = line_of[rows[k]] >= 0
            back -= not has_line
            place = front if has_line else back
            ordered[place], ordered_coef[place] = rows[k], coef[k]
            front += has_line
        add_product(record_at(store.reader, HANDLE), ordered[:front], ordered_coef, at, out)
        return back == len(rows) or add_product(source, ordered[back:], ordered_coef[back:], at, out)

    return variant(cached_block, dtype.__name__), variant(cached_product, dtype.__name__)
