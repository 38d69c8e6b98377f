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

from dualsvm.gram.panels import Points, dense_panel, pack_dense, pack_sparse, reflect, sparse_panel
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.simd import REGISTER_BYTES, Code, Memory, Value, Variable
from dualsvm.runtime.turns import give_turn, take_turn

ROWS = 6  # Dense rows streamed at once: their sums fill 12 registers of AVX2's 16.
RUN = 24  # Rows taken through the formula together, and summed in the tile's precision before they go to float64.


class TileSpec(NamedTuple):
    """All that is fixed when a tile is compiled. A kernel's float parameters arrive when it runs."""

    kind: type[Kernel]
    integers: tuple[tuple[str, int], ...]
    dtype: Any
    sparse: bool
    expand: bool  # Whether s is |x|^2 + |z|^2 - 2 x.z.
    few: bool = False  # Whether a panel has one register of lanes, for a handful of rows.

    @property
    def lanes(self) -> int:
        size = REGISTER_BYTES if self.few else 256 if self.sparse else 2 * REGISTER_BYTES
        return size // np.dtype(self.dtype).itemsize

    def kernel(self, floats: Memory) -> Kernel:
        """The kernel whose float parameters are read from `floats`, so that its arithmetic writes code."""
        kernel = object.__new__(self.kind)
        names = [field.name for field in dataclasses.fields(kernel) if field.type is not int]
        vars(kernel).update(self.integers, **{name: floats[k] for k, name in enumerate(names)})
        return kernel


_specs: dict[int, TileSpec] = {}


class _Writer:
    """Writes the loop of a stream of rows past one panel."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.spec = spec = _specs[signature.args[0].literal_value]
        self.code = code = Code(builder, spec.dtype, spec.lanes)
        self.step = 1 if spec.sparse else ROWS
        _, self.floats, (self.panel, self.slots), points, stream, self.more = code.wrap(
            context, signature.args, arguments
        )
        (self.values, self.indices, self.starts, self.width, _), (self.rows, self.own, self.count) = points, stream
        self.kernel = spec.kernel(self.floats)

    def term(self, x: Value, z: Any) -> Value:
        return x * z if self.spec.expand else self.kernel.term(x, z, self.code)

    def add_dense(self, sums: list[Variable], first: Value) -> None:
        starts = [self.values + self.rows[first + r] * self.width for r in range(ROWS)]
        with self.code.range(0, self.width) as f:
            x = (self.panel + (f + 1) * self.code.lanes).load()
            for s, z in zip(sums, starts):
                s.add(self.term(x, z[f]))

    def add_sparse(self, sums: list[Variable], first: Value) -> None:
        row, relative = self.rows[first], self.kernel.stationary and not self.spec.expand
        with self.code.range(self.starts[row], self.starts[row + 1]) as entry:
            x = (self.panel + (self.slots[self.indices[entry]] + 1) * self.code.lanes).load()
            term = self.term(x, self.values[entry])
            # The panel's `own` has already counted each feature as if z were zero there.
            sums[0].add(term - self.term(x, self.code.zero) if relative else term)

    @contextlib.contextmanager
    def runs(self) -> Iterator[tuple[Value, Value, Memory]]:
        """Write a loop over runs of rows. Its body gets the first row, their number, and their kernel values."""
        code, lanes, expand = self.code, self.code.lanes, self.spec.expand
        run = code.scratch(RUN * lanes)
        with code.range(0, self.count, RUN) as first:
            size = code.minimum(self.count - first, RUN)
            with code.range(0, size, self.step) as t:
                sums = [Variable(code.zero) for _ in range(self.step)]
                (self.add_sparse if self.spec.sparse else self.add_dense)(sums, first + t)
                for r, s in enumerate(sums):
                    own = self.panel.load() + self.own[first + t + r] if expand else self.panel.load()
                    (run + (t + r) * lanes).store(s.get() + own)
            # The formula gets a loop of its own, with its constants in registers and four vectors under way at once.
            wide = Code(code.builder, self.spec.dtype, 4 * REGISTER_BYTES // np.dtype(self.spec.dtype).itemsize)
            with wide.range(0, size * lanes, wide.lanes) as offset:
                cell = Memory(wide, run.pointer) + offset
                kernel = self.spec.kernel(Memory(wide, self.floats.pointer))
                cell.store(kernel.formula(-2 * cell.load() if expand else cell.load(), wide))
            yield first, size, run


@intrinsic(prefer_literal=True)
def _store_rows(_: Any, key: Any, floats: Any, panel: Any, B: Any, stream: Any, target: Any) -> Any:
    def write(*llvm: Any) -> None:
        writer = _Writer(*llvm)
        K, column, stride = writer.more
        with writer.runs() as (first, size, run), writer.code.range(0, size) as t:
            (K + ((first + t) * stride + column)).store((run + t * writer.code.lanes).load())

    return types.void(key, floats, panel, B, stream, target), write


@intrinsic(prefer_literal=True)
def _add_rows(_: Any, key: Any, floats: Any, panel: Any, B: Any, stream: Any, target: Any) -> Any:
    def write(*llvm: Any) -> None:
        writer = _Writer(*llvm)
        code, (coef, out) = writer.code, writer.more
        with writer.runs() as (first, size, run):
            totals = [Variable(code.zero) for _ in range(min(writer.step, 3))]  # One would wait for itself.
            with code.range(0, size, len(totals)) as t:
                for r, total in enumerate(totals):
                    total.add((run + (t + r) * code.lanes).load() * coef[first + t + r])
            out.store(out.load() + code.widen(functools.reduce(Value.__add__, map(Variable.get, totals))))

    return types.void(key, floats, panel, B, stream, target), write


@leaf
def _stream(B: Points, rows: Index) -> tuple[Index, Matrix, int]:
    """The rows and their `own`, with the last repeated so that the tile may overrun; and their number."""
    padded, own = np.empty(len(rows) + ROWS, np.intp), np.empty(len(rows) + ROWS, B.own.dtype)
    for t in range(len(padded) if len(rows) else 0):
        padded[t] = rows[min(t, len(rows) - 1)]
        own[t] = B.own[padded[t]]
    return padded, own, len(rows)


@functools.cache
def compiled(spec: TileSpec) -> tuple[Any, Any]:
    """The two leaves of a spec, each compiled on first use."""
    # Numba can keep a closure over an integer on disk. This one changes when the formula is edited.
    codes = [function.__code__ for function in (spec.kind.term, spec.kind.formula)]
    key = zlib.crc32(repr([spec, [(code.co_code, code.co_consts, code.co_names) for code in codes]]).encode())
    _specs[key] = spec
    lanes, sparse = spec.lanes, spec.sparse

    def fill(
        floats: Matrix, A: Points, at: Index, B: Points, rows: Index, K: Matrix, row: int, column: int, mirror: bool
    ) -> None:
        """K[row:, column:] = k(B[rows], A[at]). To `mirror` is to copy what lies below the diagonal to above it."""
        give_turn()
        panel = sparse_panel(A, at, lanes) if sparse else dense_panel(A, at, lanes)
        padded, own, n = _stream(B, rows)
        for first in range(0, len(at), lanes):
            left, width = column + first, min(lanes, len(at) - first)
            if (skip := max(0, left - row) if mirror else 0) >= n:
                break
            pack_sparse(A, at, first, lanes, *panel) if sparse else pack_dense(A, at, first, lanes, *panel)
            whole, stream = width == lanes, (padded[skip:], own[skip:], n - skip)
            into = K[row + skip :] if whole else np.empty((n - skip, lanes), K.dtype)
            _store_rows(key, floats, panel, B, stream, (into, left * whole, into.shape[1]))
            for t in range(0 if whole else n - skip):
                for lane in range(width):
                    K[row + skip + t, left + lane] = into[t, lane]
            if mirror:
                reflect(K, max(row, left + lanes), row + n, left, width)
        take_turn()

    def accumulate(floats: Matrix, A: Points, at: Index, B: Points, rows: Index, coef: Vector, out: Vector) -> None:
        """out += k(A[at], B[rows]) @ coef"""
        give_turn()
        panel, stream = sparse_panel(A, at, lanes) if sparse else dense_panel(A, at, lanes), _stream(B, rows)
        padded, sums = np.empty(len(rows) + ROWS, floats.dtype), np.empty(lanes, np.float64)
        for t in range(len(padded)):
            padded[t] = coef[t] if t < len(rows) else 0
        for first in range(0, len(at), lanes):
            pack_sparse(A, at, first, lanes, *panel) if sparse else pack_dense(A, at, first, lanes, *panel)
            for lane in range(lanes):
                sums[lane] = out[min(first + lane, len(at) - 1)]  # So that it does not matter how `rows` are cut up.
            _add_rows(key, floats, panel, B, stream, (padded, sums))
            for lane in range(min(lanes, len(at) - first)):
                out[first + lane] = sums[lane]
        take_turn()

    for function in (fill, accumulate):
        function.__qualname__ = f"{function.__name__}_{key:x}"  # A cache file of its own.
    return leaf(fill), leaf(accumulate)
