"""The fused tile: sums over features, the formula and the product with the coefficients, never leaving the CPU's cache.

A few rows are packed into a *panel*, one to a vector lane, and the other rows stream past it.
Lanes never mix, so a row's result does not depend on its neighbours or on the number of threads.
"""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from dualsvm.data import Index, Matrix, Vector
from dualsvm.kernels.formulas import Kernel
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.turns import give_turn, take_turn
from dualsvm.runtime.vector import REGISTER_BYTES, Code, Memory, Value, Variable

ROWS = 6  # Dense rows streamed at once: their sums fill 12 registers of AVX2's 16.
RUN = 24  # Rows taken through the formula together, and summed in the tile's precision before they go to float64.


class Points(NamedTuple):
    """Rows as the tile reads them: C order with `width` columns, or CSR."""

    values: Matrix
    indices: Matrix  # int32; empty if dense.
    starts: Index  # Empty if dense.
    width: int
    own: Matrix  # What each row adds to s by itself, or half of it in an expanded distance.


class Recipe(NamedTuple):
    """All that is fixed when a tile is compiled. A kernel's float parameters arrive when it runs."""

    kind: type[Kernel]
    integers: tuple[tuple[str, int], ...]
    dtype: Any
    sparse: bool
    expand: bool  # Whether s is |x|^2 + |z|^2 - 2 x.z.

    @property
    def lanes(self) -> int:
        return (256 if self.sparse else 2 * REGISTER_BYTES) // np.dtype(self.dtype).itemsize


_recipes: dict[int, Recipe] = {}


class _Writer:
    """Writes the loop of `rows` past one panel."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.recipe = recipe = _recipes[signature.args[0].literal_value]
        self.code = code = Code(builder, recipe.dtype, recipe.lanes)

        def wrap(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return [wrap(part, builder.extract_value(value, k)) for k, part in enumerate(kind)]
            if isinstance(kind, types.Array):
                return Memory(code, context.make_array(kind)(context, builder, value).data)
            return Value(code, value)

        _, floats, self.panel, self.slots, points, self.rows, self.count, *self.more = map(
            wrap, signature.args, arguments
        )
        self.values, self.indices, self.starts, self.width, self.own = points
        self.floats, self.kernel = floats, self.traced_kernel(floats)

    def traced_kernel(self, floats: Memory) -> Kernel:
        """The same kernel, with vectors for its float parameters."""
        kernel = object.__new__(self.recipe.kind)
        names = [field.name for field in dataclasses.fields(kernel) if field.type is not int]
        vars(kernel).update(self.recipe.integers, **{name: floats[k] for k, name in enumerate(names)})
        return kernel

    def term(self, x: Value, z: Any) -> Value:
        return x * z if self.recipe.expand else self.kernel.term(x, z, self.code)

    def dense_sums(self, rows: list[Value]) -> list[Variable]:
        sums, starts = [Variable(self.code.zero) for _ in rows], [self.values + row * self.width for row in rows]
        with self.code.range(0, self.width) as f:
            x = (self.panel + (f + 1) * self.code.lanes).load()
            for s, z in zip(sums, starts):
                s.add(self.term(x, z[f]))
        return sums

    def sparse_sums(self, rows: list[Value]) -> list[Variable]:
        (row,), s = rows, Variable(self.code.zero)
        with self.code.range(self.starts[row], self.starts[row + 1]) as entry:
            x = (self.panel + (self.slots[self.indices[entry]] + 1) * self.code.lanes).load()
            term = self.term(x, self.values[entry])
            # The panel's `own` has already counted each feature as if z were zero there.
            s.add(term - self.term(x, self.code.zero) if self.kernel.stationary and not self.recipe.expand else term)
        return [s]

    @contextlib.contextmanager
    def runs(self) -> Iterator[tuple[Value, Value, Memory]]:
        """Write a loop over runs of rows. Its body gets the first row, their number, and their kernel values."""
        code, lanes, step = self.code, self.code.lanes, 1 if self.recipe.sparse else ROWS
        run = code.scratch(RUN * lanes)
        with code.range(0, self.count, RUN) as first:
            size = code.minimum(self.count - first, RUN)
            with code.range(0, size, step) as t:
                rows = [self.rows[code.minimum(first + t + r, self.count - 1)] for r in range(step)]
                for r, total in enumerate(self.sparse_sums(rows) if self.recipe.sparse else self.dense_sums(rows)):
                    s, own = total.get(), self.panel.load()
                    (run + (t + r) * lanes).store(s - (own + self.own[rows[r]]) if self.recipe.expand else s + own)
            # The formula gets a loop of its own, with its constants in registers and four vectors under way at once.
            wide = Code(code.builder, self.recipe.dtype, 4 * REGISTER_BYTES // np.dtype(self.recipe.dtype).itemsize)
            with wide.range(0, size * lanes, wide.lanes) as offset:
                cell = Memory(wide, run.pointer) + offset
                s = -2 * cell.load() if self.recipe.expand else cell.load()
                cell.store(self.traced_kernel(Memory(wide, self.floats.pointer)).formula(s, wide))
            yield first, size, run


@intrinsic(prefer_literal=True)
def _store_rows(
    _: Any,
    key: Any,
    floats: Any,
    panel: Any,
    slots: Any,
    B: Any,
    rows: Any,
    count: Any,
    K: Any,
    column: Any,
    stride: Any,
) -> Any:
    def write(*llvm: Any) -> None:
        writer = _Writer(*llvm)
        K, column, stride = writer.more
        with writer.runs() as (first, size, run), writer.code.range(0, size) as t:
            (K + ((first + t) * stride + column)).store((run + t * writer.code.lanes).load())

    return types.void(key, floats, panel, slots, B, rows, types.intp, K, types.intp, types.intp), write


@intrinsic(prefer_literal=True)
def _add_rows(
    _: Any, key: Any, floats: Any, panel: Any, slots: Any, B: Any, rows: Any, count: Any, coef: Any, out: Any
) -> Any:
    def write(*llvm: Any) -> None:
        writer = _Writer(*llvm)
        code, (coef, out) = writer.code, writer.more
        with writer.runs() as (first, size, run):
            total = Variable(code.zero)
            with code.range(0, size) as t:
                total.add((run + t * code.lanes).load() * coef[first + t])
            out.store(out.load() + code.widen(total.get()))

    return types.void(key, floats, panel, slots, B, rows, types.intp, coef, out), write


@leaf
def _dense_panel(A: Points, at: Index, lanes: int) -> tuple[Matrix, Matrix]:
    return _aligned(A.width + 1, lanes, A.values), A.indices


@leaf
def _sparse_panel(A: Points, at: Index, lanes: int) -> tuple[Matrix, Matrix]:
    """Only the columns that a panel's rows use get a line in it. `slots` says which; slot 0 stays zero."""
    most = entries = 0
    for t in range(len(at)):
        entries = A.starts[at[t] + 1] - A.starts[at[t]] + (entries if t % lanes else 0)
        most = max(most, entries)
    return _aligned(min(most, A.width) + 2, lanes, A.values), np.zeros(A.width, np.int32)


@leaf
def _aligned(lines: int, lanes: int, like: Matrix) -> Matrix:
    """An empty panel on a cache-line boundary. Line 0 is for `own`."""
    memory = np.empty(lines * lanes + 16, like.dtype)
    return memory[(64 - np.intp(memory.ctypes.data) % 64) % 64 // like.itemsize :]


@leaf
def _pack_dense(A: Points, at: Index, first: int, lanes: int, panel: Matrix, slots: Matrix) -> None:
    values, width, last = A.values, A.width, len(at) - 1
    for lane in range(lanes):
        panel[lane] = A.own[at[min(first + lane, last)]]
    for lane in range(0, lanes, 4):  # Four rows at a time, so that the stores fall together.
        p, q = at[min(first + lane, last)] * width, at[min(first + lane + 1, last)] * width
        r, s = at[min(first + lane + 2, last)] * width, at[min(first + lane + 3, last)] * width
        for f in range(width):
            to = (f + 1) * lanes + lane
            panel[np.uintp(to)], panel[np.uintp(to + 1)] = values[np.uintp(p + f)], values[np.uintp(q + f)]
            panel[np.uintp(to + 2)], panel[np.uintp(to + 3)] = values[np.uintp(r + f)], values[np.uintp(s + f)]


@leaf
def _pack_sparse(A: Points, at: Index, first: int, lanes: int, panel: Matrix, slots: Matrix) -> None:
    for t in range(max(0, first - lanes), first):  # The panel before this one.
        for entry in range(A.starts[at[t]], A.starts[at[t] + 1]):
            slots[np.uintp(A.indices[np.uintp(entry)])] = 0
    for k in range(2 * lanes):
        panel[k] = 0
    used = 0
    for lane in range(min(lanes, len(at) - first)):
        row = at[first + lane]
        panel[lane] = A.own[row]
        for entry in range(A.starts[row], A.starts[row + 1]):
            column = np.uintp(A.indices[np.uintp(entry)])
            if not slots[column]:
                used += 1
                slots[column] = used
                for k in range(lanes):
                    panel[np.uintp((used + 1) * lanes + k)] = 0
            panel[np.uintp((slots[column] + 1) * lanes + lane)] = A.values[np.uintp(entry)]


@functools.cache
def compiled(recipe: Recipe) -> tuple[Any, Any]:
    """The two leaves of a recipe, each compiled on first use."""
    # Numba can keep a closure over an integer on disk. This one changes when the formula is edited.
    codes = [function.__code__ for function in (recipe.kind.term, recipe.kind.formula)]
    key = zlib.crc32(repr([recipe, [(code.co_code, code.co_consts, code.co_names) for code in codes]]).encode())
    _recipes[key] = recipe
    lanes, sparse = recipe.lanes, recipe.sparse

    def fill(floats: Matrix, A: Points, at: Index, B: Points, rows: Index, K: Matrix, column: int) -> None:
        """K[:, column : column + len(at)] = k(B[rows], A[at])"""
        give_turn()
        panel, slots = _sparse_panel(A, at, lanes) if sparse else _dense_panel(A, at, lanes)
        for first in range(0, len(at), lanes):
            _pack_sparse(A, at, first, lanes, panel, slots) if sparse else _pack_dense(
                A, at, first, lanes, panel, slots
            )
            whole = first + lanes <= len(at)
            into = K if whole else np.empty((len(rows), lanes), K.dtype)
            _store_rows(key, floats, panel, slots, B, rows, len(rows), into, (column + first) * whole, into.shape[1])
            for t in range(0 if whole else len(rows)):
                for lane in range(len(at) - first):
                    K[t, column + first + lane] = into[t, lane]
        take_turn()

    def accumulate(floats: Matrix, A: Points, at: Index, B: Points, rows: Index, coef: Vector, out: Vector) -> None:
        """out += k(A[at], B[rows]) @ coef"""
        give_turn()
        panel, slots = _sparse_panel(A, at, lanes) if sparse else _dense_panel(A, at, lanes)
        cast, sums = np.empty(len(rows), floats.dtype), np.empty(lanes, np.float64)
        for t in range(len(rows)):
            cast[t] = coef[t]
        for first in range(0, len(at), lanes):
            _pack_sparse(A, at, first, lanes, panel, slots) if sparse else _pack_dense(
                A, at, first, lanes, panel, slots
            )
            for lane in range(lanes):
                sums[lane] = 0
            _add_rows(key, floats, panel, slots, B, rows, len(rows), cast, sums)
            for lane in range(min(lanes, len(at) - first)):
                out[first + lane] += sums[lane]
        take_turn()

    for function in (fill, accumulate):
        function.__qualname__ = f"{function.__name__}_{key:x}"  # A cache file of its own.
    return leaf(fill), leaf(accumulate)
