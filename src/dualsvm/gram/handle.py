"""A Gram as compiled code sees it: the addresses of two functions, which each serve a request."""

from typing import Any, NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import address_of, array_address, array_at, call, function_address, new_record, record
from dualsvm.runtime.jit import ZERO, inner, uncounted
from dualsvm.runtime.simd import smaller
from dualsvm.runtime.slices import SHAREABLE, share
from dualsvm.runtime.threads import Pool

SLICE_WORK = 4e5  # Multiply-adds in the least slice that is worth another thread: some 5 microseconds.
SLICES = 8  # For each thread, at most, so that all end together.
SLICE_COLUMNS = 64  # A slice is a multiple of this many columns, so that it fills whole panels and cache lines.
NO_MEMORY = "There is not enough memory for a block of kernel values."
_NO_COEF = np.empty(0)

HANDLE = record(
    block=np.int64,  # The address of the function that fills a block,
    product=np.int64,  # and of the one that adds a product.
    state=np.int64,  # The address of whatever they need to know.
    cost=np.float64,  # Of one value, in multiply-adds.
    share=np.int64,  # The address of `slices.share`, or 0 if the functions must get each request whole.
    board=np.int64,
    threads=np.int64,
)

# Each function does the columns `first:last` of `at`.
REQUEST = record(
    **SHAREABLE,
    state=np.int64,
    rows=np.int64,
    row_count=np.int64,
    at=np.int64,
    at_count=np.int64,
    coef=np.int64,  # A product adds K[at][:, rows] @ coef to `out`, in float64.
    out=np.int64,  # A block sets it to K[rows][:, at], in the Gram's precision. `rows` may be `at` itself.
    stride=np.int64,  # Entries from one row of a block to the next, or 0 in a product.
)


class Handle(NamedTuple):
    record: Any
    alive: Any  # All that its addresses point to.
    errors: list[BaseException]  # What Python raised while it served a request.

    @property
    def address(self) -> int:
        return array_address(self.record)


def make_handle(block: int, product: int, state: int, cost: float, alive: Any, pool: Pool | None = None) -> Handle:
    """With a `pool`, its idle threads take slices of each large request."""
    sharing = (function_address(share), pool.board, pool.threads) if pool and pool.board else (0, 0, 1)
    return Handle(np.array([(block, product, state, cost, *sharing)], HANDLE), alive, [])


def serve(
    handle: Handle, rows: Index, coef: Vector | None, at: Index, out: Matrix, columns: slice | None = None
) -> Matrix:
    """Make a request from Python: a product if there is a `coef`, or else a block. It may cover only some `columns`."""
    first, last = (0, len(at)) if columns is None else (columns.start, columns.stop)
    stride = out.strides[0] // out.itemsize if coef is None else 0
    coef = _NO_COEF if coef is None else np.ascontiguousarray(coef, np.float64)
    rows, at = np.ascontiguousarray(rows, np.intp), np.ascontiguousarray(at, np.intp)
    if out.size and not _serve(handle.record, rows, at, coef, array_address(out), stride, first, last):
        raise MemoryError(NO_MEMORY)
    return out


@uncounted
def _serve(handles: Matrix, rows: Index, at: Index, coef: Vector, out: int, stride: int, first: int, last: int) -> bool:
    return _ask(handles[0], rows, at, address_of(coef), out, stride, first, last)


@inner
def requested(request: Any) -> tuple[Index, Index]:
    """A request's `rows` and `at`."""
    return array_at(request.rows, request.row_count, np.intp), array_at(request.at, request.at_count, np.intp)


@inner
def _ask(gram: Any, rows: Index, at: Index, coef: int, out: int, stride: int, first: int, last: int) -> bool:
    request = new_record(REQUEST)
    request.function = gram.block if stride else gram.product
    request.board, request.state = gram.board, gram.state
    request.rows, request.row_count = address_of(rows), len(rows)
    request.at, request.at_count = address_of(at), len(at)
    request.coef, request.out, request.stride = coef, out, stride
    slices = np.intp(smaller(len(rows) * (last - first) * gram.cost / SLICE_WORK, SLICES * gram.threads))
    if not gram.share or slices < 2:
        return call(request.function, address_of(request), first, last)
    request.slice_size = ((last - first - 1) // (slices * SLICE_COLUMNS) + 1) * SLICE_COLUMNS
    return call(gram.share, address_of(request), first, last)


@inner
def fill_block(gram: Any, rows: Index, at: Index, out: int, stride: int) -> bool:
    """Write K[rows][:, at] at the address `out`. Return whether that succeeded."""
    return not stride or _ask(gram, rows, at, ZERO, out, stride, ZERO, len(at))


@inner
def add_product(gram: Any, rows: Index, coef: Vector, at: Index, out: Vector) -> bool:
    """out += K[at][:, rows] @ coef. `rows` may repeat, and `at` does not. Return whether that succeeded."""
    return _ask(gram, rows, at, address_of(coef), address_of(out), ZERO, ZERO, len(at))
