"""The array Gram, with one launch of the fused tile in place of several array operations. It needs dense rows."""

import functools
from typing import Any

import numpy as np

from dualsvm.backends.cuda import tile
from dualsvm.backends.cuda.array import ArrayGram
from dualsvm.backends.cuda.rows import Placed
from dualsvm.data import CHUNK, Index, Matrix, Rows, Vector, spans
from dualsvm.kernels.gram import Coefficients
from dualsvm.runtime.pool import Pool

LONGEST = 2e11  # The most multiply-adds between two looks at the stop flag.
BLOCKS = 512  # Enough to fill a large card.


@functools.cache
def _function(ptx: str, device: int) -> Any:
    import cupy

    module = cupy.cuda.Module()
    module.load(ptx.encode())
    return module.get_function("tile")


def _pinned(shape: tuple[int, int], dtype: Any) -> Matrix:
    """An array of the host that the device can write to."""
    import cupyx

    return cupyx.empty_pinned(shape, dtype)


class FusedGram(ArrayGram):
    def values(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        if self.layout.sparse or not len(rows) * len(at):
            return super().values(rows, at, pool)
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
        return out.sum(axis=0)

    def _launch(
        self, A: Placed, at: Index, rows: Index, coef: Vector | None, out: Matrix, shares: int, pool: Pool
    ) -> None:
        """Run the tile between A[at] and the training `rows`, which `shares` blocks divide among themselves."""
        layout, B = self.layout, self.placed
        write = tile.fill if coef is None else tile.accumulate
        floats = np.zeros(len(layout.floats), np.int64)
        floats.view(self.dtype)[: len(floats)] = layout.floats
        inputs = [at, rows, floats] if coef is None else [at, rows, floats, np.ascontiguousarray(coef).view(np.int64)]
        size = int(LONGEST / len(rows) / (layout.width + 20)) // tile.WIDE * tile.WIDE + tile.WIDE
        for there in spans(len(at), size):
            pool.check()
            with self.device.working():
                if not there.start:
                    sent = self.xp.asarray(np.concatenate(inputs))  # One copy costs less than four.
                    function, to_at = _function(write(layout.recipe), sent.device.id), sent.data.ptr
                    to_rows = to_at + 8 * len(at)
                    to_floats = to_rows + 8 * len(rows)
                    more = () if coef is None else (to_floats + 8 * len(floats),)
                count, to_out = there.stop - there.start, out.ctypes.data + out.itemsize * there.start
                sides = A.X.data.ptr, A.own.data.ptr, to_at + 8 * there.start, count, B.X.data.ptr, B.own.data.ptr
                arguments = to_floats, layout.width, *sides, to_rows, len(rows), *more, to_out, len(at)
                function((-(-count // tile.WIDE), min(shares, 65535)), (tile.THREADS,), arguments)
