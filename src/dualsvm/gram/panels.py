"""Rows as the tile reads them, and panels: a few rows transposed, so that each has a vector lane."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from dualsvm.rows import Index, Matrix
from dualsvm.runtime.jit import inner
from dualsvm.runtime.scratch import empty, zeros
from dualsvm.runtime.simd import Code

NARROW = 128  # Up to this many columns, clearing a whole panel costs less than finding the lines in use.


class Points(NamedTuple):
    """C order with `width` columns, or CSR."""

    values: Matrix
    indices: Matrix  # int32; empty if dense.
    starts: Index  # Empty if dense.
    width: int
    own: Matrix  # What each row adds to s by itself; -1/2 of that in an expanded distance; a normed kernel's |x|^2.


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """A hint that `array[offset]` will soon be read. It may lie outside the array."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        entry = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(hint, [builder.bitcast(entry, pointer), word(0), word(3), word(1)])

    return types.void(array, types.intp), write


@inner
def dense_panel(A: Points, at: Index, lanes: int, scratch: Any) -> tuple[Matrix, Matrix]:
    """An empty panel, whose line 0 is for `own`; and no slots."""
    return empty(scratch, (A.width + 1) * lanes, A.values.dtype), A.indices


@inner
def sparse_panel(A: Points, at: Index, lanes: int, scratch: Any) -> tuple[Matrix, Matrix]:
    """`slots` gives each column's line, and then the number of lines.

    In a wide panel only the columns in use get one, and slot 0 stays zero.
    """
    if A.width <= NARROW:
        slots = empty(scratch, A.width + 1, np.int32)
        for column in range(A.width + 1):
            slots[column] = column
        return empty(scratch, (A.width + 1) * lanes, A.values.dtype), slots
    most = entries = 0
    for t in range(len(at)):
        entries = A.starts[at[t] + 1] - A.starts[at[t]] + (entries if t % lanes else 0)
        most = max(most, entries)
    return empty(scratch, (min(most, A.width) + 2) * lanes, A.values.dtype), zeros(
        scratch, A.width + most + 2, np.int32
    )


@intrinsic
def _transpose(_: Any, values: Any, sources: Any, panel: Any, target: Any, stride: Any) -> Any:
    """panel[target + f * stride + r] = values[sources[r] + f], for f and r below 4."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = Code(builder, as_dtype(values.dtype), 4)
        source, starts, out, first, step = code.wrap(context, signature.args, arguments)
        rows = [(source + start).load() for start in starts]
        for _ in range(2):  # Dealing two halves together, twice over, transposes them.
            rows = [*code.interleave(rows[0], rows[2]), *code.interleave(rows[1], rows[3])]
        for f, row in enumerate(rows):
            (out + first + step * f).store(row)

    return types.void(values, sources, panel, types.intp, types.intp), write


@inner
def pack_dense(A: Points, at: Index, first: int, lanes: int, panel: Matrix, slots: Matrix) -> None:
    values, width, last = A.values, A.width, len(at) - 1
    for lane in range(lanes):
        panel[lane] = A.own[np.uintp(at[min(first + lane, last)])]
        coming = at[min(first + lanes + lane, last)] * width  # The rows lie scattered, so ask for the next ones early.
        for f in range(0, min(width, 64) + 15, 16):
            prefetch(values, coming + f)
    for lane in range(0, lanes, 4):
        p, q = at[min(first + lane, last)] * width, at[min(first + lane + 1, last)] * width
        r, s = at[min(first + lane + 2, last)] * width, at[min(first + lane + 3, last)] * width
        for f in range(0, width - 3, 4):
            _transpose(values, (p + f, q + f, r + f, s + f), panel, (f + 1) * lanes + lane, lanes)
        for f in range(width - width % 4, width):
            for k, start in enumerate((p, q, r, s)):
                panel[np.uintp((f + 1) * lanes + lane + k)] = values[np.uintp(start + f)]


@inner
def reflect(K: Matrix, top: int, bottom: int, left: int, width: int) -> None:
    """Copy K[top:bottom, left : left + width] across the diagonal. `width` is a multiple of 4."""
    n = K.shape[1]
    rest = max(top, bottom - (bottom - top) % 4)
    for t in range(top, rest, 4):
        for column in range(left, left + width, 4):
            start = t * n + column
            _transpose(K, (start, start + n, start + 2 * n, start + 3 * n), K, column * n + t, n)
    for t in range(rest, bottom):
        for column in range(left, left + width):
            K[column, t] = K[t, column]


@inner
def pack_sparse(A: Points, at: Index, first: int, lanes: int, panel: Matrix, slots: Matrix) -> None:
    if A.width <= NARROW:
        for k in range((A.width + 1) * lanes):
            panel[k] = 0
        for lane in range(min(lanes, len(at) - first)):
            row, line = np.uintp(at[first + lane]), panel[lanes + lane :]
            panel[lane] = A.own[row]
            for entry in range(np.uintp(A.starts[row]), np.uintp(A.starts[row + np.uintp(1)])):
                line[np.uintp(A.indices[entry] * lanes)] = A.values[entry]
        return
    columns = slots[A.width :]  # After the number of lines, the column of each.
    for slot in range(1, columns[0]):
        slots[np.uintp(columns[slot])] = 0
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
                slots[column], columns[used] = used, column
                for k in range(lanes):
                    panel[np.uintp((used + 1) * lanes + k)] = 0
            panel[np.uintp((slots[column] + 1) * lanes + lane)] = A.values[np.uintp(entry)]
    columns[0] = used + 1
