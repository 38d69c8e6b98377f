"""The array Gram, with one launch of the fused tile in place of several array operations. It needs dense rows."""

import functools
import itertools
from typing import Any

import numpy as np

from dualsvm.gram.cuda import tile
from dualsvm.gram.cuda.array import ArrayGram
from dualsvm.gram.cuda.rows import Placed
from dualsvm.model.model import Coefficients
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.threads import Pool

LONGEST = 2e11  # The most multiply-adds between two looks at the stop flag.
BLOCKS = 512  # Enough to fill a large card.


@functools.cache
def _function(ptx: str, device: int) -> Any:
    import cupy

    module = cupy.cuda.Module()
    module.load(ptx.encode())
    return module.get_function("tile")


def _pinned(shape: tuple[int, ...], dtype: Any) -> Matrix:
    """An array of the host that the device can write to."""
    import cupyx

    return cupyx.empty_pinned(shape, dtype)


class FusedGram(ArrayGram):
    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        if self.layout.sparse or not len(rows) * len(at):
            return super().block(rows, at, pool)
        K = _pinned((len(rows), len(at)), self.dtype)
        self._launch(self.placed, at, rows, None, K, -(-len(rows) // tile.TALL), pool)
        return K

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        if self.layout.sparse or not len(rows) * len(at):
            return super().matvec(rows, coef, at, pool)
        return self._product(self.placed, at, rows, coef, pool)

    def predict(self, coef: Coefficients, X: Rows, pool: Pool) -> Matrix:
        if self.layout.sparse or coef.count > 1:
            return super().predict(coef, X, pool)
        rows, out = np.arange(self.size), np.empty((X.shape[0], 1))
        for part in spans(len(out), 16 * CHUNK // self.layout.width):
            at = np.arange(part.stop - part.start)
            out[part, 0] = self._product(self._new(X[part], pool), at, rows, coef.values, pool)
        return out

    def _product(self, A: Placed, at: Index, rows: Index, coef: Vector, pool: Pool) -> Vector:
        shares = min(-(-len(rows) // tile.TALL), -(-BLOCKS * tile.WIDE // len(at)))
        out = _pinned((shares, len(at)), np.float64)
        self._launch(A, at, rows, coef, out, shares, pool)
        return out.sum(axis=0) if shares > 1 else out[0]

    def _launch(
        self, A: Placed, at: Index, rows: Index, coef: Vector | None, out: Matrix, shares: int, pool: Pool
    ) -> None:
        """Run the tile between A[at] and the training `rows`, which `shares` blocks divide among themselves."""
        layout, B, cuda = self.layout, self.placed, self.xp.cuda
        ptx = (tile.fill if coef is None else tile.accumulate)(layout.spec)
        size = (int(LONGEST / len(rows) / (layout.width + 20)) // tile.WIDE + 1) * tile.WIDE
        for there in spans(len(at), size):
            pool.check()
            count = there.stop - there.start
            with self.device.working():
                upload = _Upload([at[there], rows, layout.floats, *([] if coef is None else [coef])], cuda)
                to_at, to_rows, floats, *more = upload.addresses
                sides = A.X.data.ptr, A.own.data.ptr, to_at, count, B.X.data.ptr, B.own.data.ptr, to_rows, len(rows)
                target = out.ctypes.data + out.itemsize * there.start, len(at)
                grid = -(-count // tile.WIDE), min(shares, 65535)
                launch = _function(ptx, upload.memory.device_id)
                launch(grid, (tile.THREADS,), (floats, layout.width, *sides, *more, *target))


class _Upload:
    """Arrays sent to the device in one copy."""

    def __init__(self, arrays: list[Matrix], cuda: Any) -> None:
        *starts, size = itertools.accumulate((8 * len(array) for array in arrays), initial=0)
        self.packed, self.memory = _pinned((size // 8,), np.int64), cuda.alloc(size)
        for start, array in zip(starts, arrays):
            self.packed[start // 8 :].view(array.dtype)[: len(array)] = array
        self.memory.copy_from_host_async(self.packed.ctypes.data, size, cuda.Stream.ptds)
        self.addresses = [self.memory.ptr + start for start in starts]
