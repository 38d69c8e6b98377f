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

from dualsvm.gram.handle import REQUEST, requested
from dualsvm.gram.panels import Points, dense_panel, pack_dense, pack_sparse, reflect, sparse_panel
from dualsvm.kernels.formulas import Family
from dualsvm.kernels.trace import Program
from dualsvm.rows import Index, Matrix
from dualsvm.runtime.addresses import UNKNOWN, array_address, array_at, new_record, record, record_at
from dualsvm.runtime.jit import ZERO, inner, variant
from dualsvm.runtime.scratch import SCRATCH, empty, release
from dualsvm.runtime.simd import REGISTER_BYTES, Code, Memory, Value, Variable

ROWS = 6  # Dense rows streamed at once: their sums fill 12 registers of AVX2's 16.
RUN = 24  # Rows taken through the formula together, and summed in the tile's precision before they go to float64.

# What a request's state points to. Its `at` are rows of the panel's side, and its `rows` those that stream.
_POINTS = record(values=np.int64, indices=np.int64, starts=np.int64, width=np.int64, own=np.int64)
TILE = record(floats=np.int64, streamed=np.int64, panel_side=_POINTS, stream_side=_POINTS)


class TileSpec(NamedTuple):
    """All that is fixed when a tile is compiled. The constants of the kernel's trace arrive when it runs."""

    term: Program
    formula: Program
    family: Family
    dtype: Any
    sparse: bool
    expand: bool  # Whether s is |x|^2 + |z|^2 - 2 x.z.
    in_bytes: bool = False  # Whether each stored float is really some bytes of a row, as `bytes.py` lays them out.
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

    def byte_sums(self, first: Value) -> list[Value]:
        """|x - z|^2 in whole steps. A row ends with two 8-byte sums: its part of that in a panel, and in a stream."""
        code, words = self.code, 8 // np.dtype(self.spec.dtype).itemsize
        end = self.width - 2 * words
        products = [[Variable(zero) for zero in code.registers(code.zero)] for _ in range(ROWS)]
        starts = [self.values + self.rows[first + r] * self.width for r in range(ROWS)]
        with code.range(0, end) as f:
            xs = code.registers(self.line(f))
            for totals, row in zip(products, starts):
                for total, x, z in zip(totals, xs, code.registers(row[f])):
                    total.set(code.add_byte_products(total.get(), x, z))
        distances = []
        for totals, row in zip(products, starts):
            parts = zip(code.registers(self.line(end)), code.registers(row[end + words]), totals)
            distances.append(code.from_registers(*(x + z - total.get() - total.get() for x, z, total in parts)))
        return distances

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
        sums: Any = self.sparse_sums if spec.sparse else self.byte_sums if spec.in_bytes else self.dense_sums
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
        if self.spec.in_bytes:  # There it is the square of a step.
            return s * own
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


@inner
def _stream(B: Points, rows: Index, scratch: Any) -> tuple[Index, Matrix, int]:
    """The rows and their `own`, with the last repeated so that the tile may overrun; and their number."""
    padded, own = empty(scratch, len(rows) + ROWS, np.intp), empty(scratch, len(rows) + ROWS, B.own.dtype)
    for t in range(len(padded) if len(rows) else 0):
        padded[t] = rows[min(t, len(rows) - 1)]
        own[t] = B.own[padded[t]]
    return padded, own, len(rows)


def tile_state(floats: Matrix, streamed: int, panel_side: Points, stream_side: Points) -> Matrix:
    """A `TILE`. So many rows, a multiple of RUN, are `streamed` past a panel at a time."""
    return np.array([array_address(floats), streamed, *_addresses(panel_side), *_addresses(stream_side)])


def _addresses(points: Points) -> tuple[int, ...]:
    sparse = (array_address(points.indices), array_address(points.starts)) if len(points.starts) else (0, 0)
    return array_address(points.values), *sparse, points.width, array_address(points.own)


@inner
def points_at(side: Any, dtype: Any) -> Points:
    values, own = array_at(side.values, UNKNOWN, dtype), array_at(side.own, UNKNOWN, dtype)
    indices, starts = array_at(side.indices, UNKNOWN, np.int32), array_at(side.starts, UNKNOWN, np.intp)
    return Points(values, indices, starts, side.width, own)


@functools.cache
def compiled(spec: TileSpec) -> tuple[Any, Any]:
    """The leaves that serve a request for a block and for a product. Each is compiled on first use."""
    key = int(hashlib.sha256(repr(spec).encode()).hexdigest()[:15], 16)  # Numba can keep a closure over this on disk.
    _specs[key] = spec
    lanes: Any = np.intp(spec.lanes)
    sparse, dtype = spec.sparse, np.dtype(spec.dtype).type

    def block(address: int, first: int, last: int) -> bool:
        request, scratch = record_at(address, REQUEST), new_record(SCRATCH)
        tile = record_at(request.state, TILE)
        A, B = points_at(tile.panel_side, dtype), points_at(tile.stream_side, dtype)
        floats = array_at(tile.floats, UNKNOWN, dtype)
        rows, at = requested(request)
        is_symmetric = request.rows == request.at and len(rows) == len(at)  # Then the lower half is mirrored.
        K = array_at(request.out, (len(rows), request.stride), dtype)
        at = at[first:last]
        panel = sparse_panel(A, at, lanes, scratch) if sparse else dense_panel(A, at, lanes, scratch)
        edge = empty(scratch, (min(len(rows), tile.streamed), lanes), dtype)  # For a panel that is not full.
        for top in range(first if is_symmetric else 0, len(rows), tile.streamed):
            padded, own, n = _stream(B, rows[top : top + tile.streamed], scratch)
            for start in range(0, len(at), lanes):
                left, width = first + start, min(lanes, len(at) - start)
                skip = max(0, left - top) if is_symmetric else 0
                if skip >= n:
                    break
                pack_sparse(A, at, start, lanes, *panel) if sparse else pack_dense(A, at, start, lanes, *panel)
                target = (K[top + skip :], left, request.stride) if width == lanes else (edge, ZERO, lanes)
                _store_rows(key, floats, panel, B, (padded[skip:], own[skip:], n - skip), target)
                for t in range(0 if width == lanes else n - skip):
                    for lane in range(width):
                        K[top + skip + t, left + lane] = edge[t, lane]
                if is_symmetric:
                    reflect(K, max(top, left + lanes), top + n, left, width)
        release(scratch, ZERO)
        return True

    def product(address: int, first: int, last: int) -> bool:
        request, scratch = record_at(address, REQUEST), new_record(SCRATCH)
        tile = record_at(request.state, TILE)
        A, B = points_at(tile.panel_side, dtype), points_at(tile.stream_side, dtype)
        floats = array_at(tile.floats, UNKNOWN, dtype)
        rows, at = requested(request)
        coef = array_at(request.coef, len(rows), np.float64)
        out = array_at(request.out, len(at), np.float64)[first:last]
        at = at[first:last]
        panel = sparse_panel(A, at, lanes, scratch) if sparse else dense_panel(A, at, lanes, scratch)
        padded = empty(scratch, min(len(rows), tile.streamed) + ROWS, dtype)
        sums = empty(scratch, lanes, np.float64)
        for top in range(0, len(rows), tile.streamed):
            stream = _stream(B, rows[top : top + tile.streamed], scratch)
            for t in range(len(padded)):
                padded[t] = coef[top + t] if t < stream[2] else 0
            for start in range(0, len(at), lanes):
                pack_sparse(A, at, start, lanes, *panel) if sparse else pack_dense(A, at, start, lanes, *panel)
                width = min(lanes, len(at) - start)
                for lane in range(width):
                    sums[lane] = out[start + lane]  # So that it does not matter how `rows` are cut up.
                _add_rows(key, floats, panel, B, stream, (padded, sums))
                for lane in range(width):
                    out[start + lane] = sums[lane]
        release(scratch, ZERO)
        return True

    return variant(block, f"{key:x}"), variant(product, f"{key:x}")
