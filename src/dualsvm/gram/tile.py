"""The fused tile: sums over features, the formula and the product with the coefficients, never leaving the CPU's cache.

A few rows are packed into a *panel*, one to a vector lane, and the other rows stream past it.
Lanes never mix, so a row's result does not depend on its neighbours or on the number of threads.
"""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from dualsvm.gram.panels import Points, dense_panel, pack_dense, pack_sparse, reflect, sparse_panel
from dualsvm.kernels.formulas import Family
from dualsvm.kernels.trace import Program
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.simd import REGISTER_BYTES, Code, Memory, Value, Variable
from dualsvm.runtime.turns import give_turn, take_turn

ROWS = 6  # Dense rows streamed at once: their sums fill 12 registers of AVX2's 16.
RUN = 24  # Rows taken through the formula together, and summed in the tile's precision before they go to float64.


class TileSpec(NamedTuple):
    """All that is fixed when a tile is compiled. The constants of the kernel's trace arrive when it runs."""

    term: Program
    formula: Program
    family: Family
    dtype: Any
    sparse: bool
    expand: bool  # Whether s is |x|^2 + |z|^2 - 2 x.z.
    few: bool = False  # Whether a panel has one register of lanes, for a handful of rows.

    @property
    def lanes(self) -> int:
        size = REGISTER_BYTES if self.few else 256 if self.sparse else 2 * REGISTER_BYTES
        return size // np.dtype(self.dtype).itemsize

    def write_term(self, x: Value, z: Value, floats: Memory) -> Value:
        return x * z if self.expand else self.term.run((x, z), floats, x.code)

    def write_formula(self, s: Value, floats: Memory, xx: Value | None = None, zz: Value | None = None) -> Value:
        if self.family == "euclidean" and self.formula.uses("sqrt", "log"):
            s = s.code.maximum(s, 0)  # A squared distance can round to below 0.
        return self.formula.run((s, xx, zz), floats, s.code)


_specs: dict[int, TileSpec] = {}  # By a digest, since compiled code can name a spec only by an integer.


class _Writer:
    """Writes the loop of a stream of rows past one panel."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.spec = _specs[signature.args[0].literal_value]
        self.code = Code(builder, self.spec.dtype, self.spec.lanes)
        self.step = 1 if self.spec.sparse else ROWS
        _, self.floats, panel, points, stream, self.more = self.code.wrap(context, signature.args, arguments)
        self.panel, self.slots = panel
        self.values, self.indices, self.starts, self.width, _ = points
        self.rows, self.own, self.count = stream

    def term(self, x: Value, z: Value) -> Value:
        return self.spec.write_term(x, z, self.floats)

    def line(self, slot: Value) -> Value:
        """One feature of the panel's rows."""
        return (self.panel + (slot + 1) * self.code.lanes).load()

    @contextlib.contextmanager
    def entries(self, position: Value) -> Iterator[tuple[Value, Value]]:
        """Write a loop over the entries of a sparse row. Its body gets the panel's values there, and the entry."""
        row = self.rows[position]
        with self.code.range(self.starts[row], self.starts[row + 1]) as entry:
            yield self.line(self.slots[self.indices[entry]]), self.values[entry]

    def dense_sums(self, first: Value) -> list[Value]:
        sums = [Variable(self.code.zero) for _ in range(ROWS)]
        starts = [self.values + self.rows[first + r] * self.width for r in range(ROWS)]
        with self.code.range(0, self.width) as f:
            x = self.line(f)
            for s, z in zip(sums, starts):
                s.add(self.term(x, z[f]))
        return [s.get() for s in sums]

    def sparse_sums(self, position: Value) -> list[Value]:
        s = Variable(self.code.zero)
        is_product = self.spec.expand or self.spec.family in ("dot", "normed")
        with self.entries(position) as (x, z):
            # The panel's `own` has already counted each feature as if z were zero there.
            s.add(self.term(x, z) if is_product else self.term(x, z) - self.term(x, self.code.zero))
        return [s.get()]

    def panel_norms(self) -> tuple[Value, Value]:
        """The squared norms of a sparse panel's rows, and what rounding took from them (Dekker's two-sum)."""
        code = self.code
        total = Variable(code.zero)
        lost = Variable(code.zero)
        with code.range(0, self.slots[self.width]) as slot:
            square = code.rounded_square(self.line(slot))
            larger = code.maximum(total.get(), square)
            smaller = code.minimum(total.get(), square)
            total.add(square)
            lost.add(smaller - (total.get() - larger))
        return total.get(), lost.get()

    def sparse_distances(self, norms: tuple[Value, Value], position: Value) -> list[Value]:
        """|x - z|^2 with no cancellation: the differences where z has entries, and x's squares elsewhere.

        Those are what is left of x's norm, so every rounding on the way down from it is kept.
        """
        rest, s = map(Variable, norms)
        with self.entries(position) as (x, z):
            square = self.code.rounded_square(x)
            before = rest.get()
            rest.set(before - square)
            s.add(self.term(x, z) + ((before - rest.get()) - square))
        return [s.get() + rest.get()]

    @contextlib.contextmanager
    def runs(self) -> Iterator[tuple[Value, Value, Memory]]:
        """Write a loop over runs of rows. Its body gets the first row, their number, and their kernel values."""
        code, spec = self.code, self.spec
        sums: Any = self.sparse_sums if spec.sparse else self.dense_sums
        if spec.sparse and spec.family == "euclidean" and not spec.expand:
            sums = functools.partial(self.sparse_distances, self.panel_norms())
        run = code.scratch(RUN * code.lanes)
        with code.range(0, self.count, RUN) as first:
            size = code.minimum(self.count - first, RUN)
            with code.range(0, size, self.step) as t:
                for r, s in enumerate(sums(first + t)):
                    (run + (t + r) * code.lanes).store(self.with_own(s, first + t + r))
            if spec.family != "normed":
                self.apply_formula(run, size)
            yield first, size, run

    def with_own(self, s: Value, position: Value) -> Value:
        """Bring in what each of the two rows adds by itself. For a normed kernel, that takes the whole formula."""
        own = self.panel.load()
        if self.spec.family == "normed":
            return self.spec.write_formula(s, self.floats, own, self.own[position])
        return s + (own + self.own[position] if self.spec.expand else own)

    def apply_formula(self, run: Memory, size: Value) -> None:
        """The formula gets a loop of its own, with its constants in registers and four vectors under way at once."""
        wide = Code(self.code.builder, self.spec.dtype, 4 * REGISTER_BYTES // np.dtype(self.spec.dtype).itemsize)
        with wide.range(0, size * self.code.lanes, wide.lanes) as offset:
            cell = Memory(wide, run.pointer) + offset
            s = -2 * cell.load() if self.spec.expand else cell.load()
            cell.store(self.spec.write_formula(s, Memory(wide, self.floats.pointer)))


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
    key = int(hashlib.sha256(repr(spec).encode()).hexdigest()[:15], 16)  # Numba can keep a closure over this on disk.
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
