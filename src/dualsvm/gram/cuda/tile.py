"""The fused tile on a GPU: sums over features, the formula and the product with the coefficients, all in registers.

A block of threads takes `WIDE` rows of A and `TALL` rows of B at a time. It copies `DEPTH` of their features to
shared memory, where each value is read many times. Each thread keeps the sums of `LANES` by `ROWS` pairs.
"""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from dualsvm.gram.cuda.ptx import GpuCode
from dualsvm.gram.tile import TileSpec
from dualsvm.runtime.simd import Memory, Value, Variable

ACROSS, DOWN = 32, 8  # The threads of a block.
LANES, ROWS, DEPTH = 4, 8, 16
THREADS, WIDE, TALL = ACROSS * DOWN, ACROSS * LANES, DOWN * ROWS


class _Panel:
    """`size` of the `count` rows that are `chosen` from X, transposed into shared memory."""

    def __init__(self, code: GpuCode, size: int, X: Memory, own: Memory, chosen: Memory, count: Value) -> None:
        self.code, self.size, self.X, self.own, self.chosen, self.count = code, size, X, own, chosen, count
        self.stride = size + 4  # So that the features of one row fall in different banks.
        self.memory = code.shared(code.dtype, DEPTH * self.stride)
        self.place, self.feature = divmod(code.register("tid.x"), DEPTH)  # What this thread copies.

    def row(self, position: Value) -> Value:
        """Past the end, the last row stands in. Its values are thrown away."""
        return self.chosen[self.code.minimum(position, self.count - 1)]

    def aim(self, first: Value, width: Value) -> None:
        """Take the rows from position `first` on."""
        steps = range(0, self.size, THREADS // DEPTH)
        self.sources = {step: self.X + self.row(first + self.place + step) * width for step in steps}

    def load(self, start: Value, width: Value) -> None:
        """Copy their features from `start` on."""
        feature = self.code.minimum(start + self.feature, width - 1)
        values = {step: source[feature] for step, source in self.sources.items()}  # All are on their way at once.
        for step, value in values.items():
            (self.line(self.feature) + self.place + step).store(value)

    def line(self, feature: Value) -> Memory:
        return self.memory + feature * self.stride


class _Writer:
    """The arguments are the kernel's floats, the width, A and B as `_Panel` takes them, and `more`."""

    def __init__(self, spec: TileSpec, *more: type) -> None:
        real, side = spec.dtype, [spec.dtype, spec.dtype, np.intp, int]
        self.code = code = GpuCode("tile", real, [real, int, *side, *side, *more])
        self.floats, self.width, *rest = code.arguments
        self.A, self.B, self.more = _Panel(code, WIDE, *rest[:4]), _Panel(code, TALL, *rest[4:8]), rest[8:]
        self.spec = spec
        self.down, self.across = divmod(code.register("tid.x"), ACROSS)
        self.first = code.register("ctaid.x") * WIDE
        self.lanes = [self.across + lane * ACROSS for lane in range(LANES)]  # Neighbours store side by side.

    @contextlib.contextmanager
    def tiles(self) -> Iterator[list[tuple[Value, list[Value]]]]:
        """Write a loop over this block's share of B. Its body gets the thread's rows, each with its kernel values."""
        code, A, B = self.code, self.A, self.B
        A.aim(self.first, self.width)
        owns = [A.own[A.row(self.first + lane)] for lane in self.lanes]
        with code.range(code.register("ctaid.y") * TALL, B.count, code.register("nctaid.y") * TALL) as first:
            B.aim(first, self.width)
            rows = []
            for r, sums in enumerate(self.sums()):
                position = first + self.down * ROWS + r
                other = B.own[B.row(position)]
                rows.append((position, [self.value(s, own, other) for s, own in zip(sums, owns)]))
            yield rows

    def value(self, s: Value, own: Value, other: Value) -> Value:
        """The kernel's value, from the sum over the features and the `own` of the rows of A and of B."""
        if self.spec.family == "normed":
            return self.spec.write_formula(s, self.floats, own, other)
        return self.spec.write_formula((-2 * s + other if self.spec.expand else s) + own, self.floats)

    def sums(self) -> list[list[Value]]:
        code, sums = self.code, [[Variable(self.code.zero) for _ in range(LANES)] for _ in range(ROWS)]
        with code.range(0, self.width, DEPTH) as start:
            code.barrier()
            self.A.load(start, self.width)
            self.B.load(start, self.width)
            code.barrier()
            with code.range(0, code.minimum(self.width - start, DEPTH)) as f:
                xs = [self.A.line(f)[lane] for lane in self.lanes]
                for row, z in zip(sums, code.consecutive(self.B.line(f) + self.down * ROWS, ROWS)):
                    for s, x in zip(row, xs):
                        s.add(self.spec.write_term(x, z, self.floats))
        return [[s.get() for s in row] for row in sums]


@functools.cache
def fill(spec: TileSpec) -> str:
    """PTX for K = k(B, A), where K has `stride` columns."""
    writer = _Writer(spec, spec.dtype, int)
    code, (K, stride) = writer.code, writer.more
    with writer.tiles() as rows:
        for position, values in rows:
            for lane, value in zip(writer.lanes, values):
                with code.when(position < writer.B.count), code.when(writer.first + lane < writer.A.count):
                    (K + position * stride + writer.first + lane).store(value)
    return code.finish()


@functools.cache
def accumulate(spec: TileSpec) -> str:
    """PTX for k(A, B) @ coef. Each block's share of B has a row of `out`, so that no sum depends on timing."""
    writer = _Writer(spec, np.float64, np.float64, int)
    code, (coef, out, stride), count = writer.code, writer.more, writer.B.count
    totals = [Variable(code.widen(code.zero)) for _ in range(LANES)]
    with writer.tiles() as rows:
        weights = [code.where(at < count, code.narrow(coef[code.minimum(at, count - 1)]), code.zero) for at, _ in rows]
        for lane, total in enumerate(totals):
            terms = [weight * values[lane] for weight, (_, values) in zip(weights, rows)]
            total.add(code.widen(functools.reduce(Value.__add__, terms)))
    table, thread = code.shared(np.float64, DOWN * WIDE), code.register("tid.x")
    for column, total in zip(writer.lanes, totals):
        (table + writer.down * WIDE + column).store(total.get())
    code.barrier()
    with code.when(thread < code.minimum(writer.A.count - writer.first, WIDE)):
        whole = functools.reduce(Value.__add__, [table[thread + down * WIDE] for down in range(DOWN)])
        (out + code.register("ctaid.y") * stride + writer.first + thread).store(whole)
    return code.finish()
