"""The Gram of rows whose entries take up to 256 evenly spaced values, such as pixels, flags and small counts.

Stored as bytes, their distances are exact, and a CPU with dot products of bytes (VNNI) sums four features at once.
"""

import copy
from typing import NamedTuple

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.gram.cpu import FORMULA_COST, TiledGram
from dualsvm.gram.layout import Layout, rounded_rows_error, sample_of
from dualsvm.gram.panels import Points
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import CHUNK, Matrix, Rows, Vector, float_rows, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.simd import HAS_BYTE_PRODUCTS, larger, smaller
from dualsvm.runtime.threads import Pool

WIDTHS = range(32, 30_000)  # With fewer features the formula is most of the work. With more, 32 bits could overflow.
LEAST_DENSITY = 0.15  # Of the entries that are not 0. The sparse tile is faster on fewer.
LEVELS = 255  # The steps from the lowest value to the highest.
OFF_GRID = 4  # An entry may be so many last digits of the whole range away from its level.


class Grid(NamedTuple):
    lowest: float
    step: float

    def holds(self, miss: float, dtype: type) -> bool:
        """Whether entries that miss their levels by this much are on them, as far as this precision can tell."""
        return bool(miss <= OFF_GRID * np.finfo(dtype).eps * LEVELS * self.step)


class ByteGram(TiledGram):
    """A new row that is not on the grid gets NaN."""

    def __init__(self, kernel: Kernel, X: Matrix, grid: Grid, stored: Matrix, miss: float) -> None:
        BuiltinGram.__init__(self, kernel, X)
        self._grid, self._stored, self._miss = grid, stored, miss
        self._exact = None
        self.norms = np.ones(self.size)  # Nothing cancels, so all rows are alike.
        self._take(np.float32)

    def _take(self, dtype: type) -> None:
        itemsize = np.dtype(dtype).itemsize
        width = self._stored.shape[1] // itemsize
        error = rounded_rows_error(self.kernel, self._miss * self.X.shape[1] ** 0.5)
        self.layout = Layout(self.kernel, dtype, width, entries=width, error=error, in_bytes=True)
        self.dtype = dtype
        self.cost = (self._stored.shape[1] / 4 + FORMULA_COST) * itemsize / 4
        self._points = self._as_points(self._stored, np.ones(self.size, bool))

    def _as_points(self, stored: Matrix, is_on_grid: Matrix) -> Points:
        own: Matrix = np.where(is_on_grid, self._grid.step**2, np.nan).astype(self.dtype)
        return Points(
            stored.view(self.dtype).ravel(), np.empty(0, np.int32), np.empty(0, np.intp), self.layout.width, own
        )

    def _lay_out_new(self, X: Rows, pool: Pool) -> Points:
        stored, misses = _in_bytes(X, self._grid, pool)
        return self._as_points(stored, misses <= self._miss)

    def exact(self, pool: Pool) -> Gram:
        if self.dtype == np.float64 or not self._grid.holds(self._miss, np.float64):
            return super().exact(pool)
        with self._lock:
            if self._exact is None:
                twin = copy.copy(self)
                vars(twin).pop("_rounding", None)
                twin._take(np.float64)
                self._exact = twin
        return self._exact


def byte_gram(kernel: Kernel, X: Rows, pool: Pool) -> ByteGram | None:
    """None, unless the CPU, the kernel and the rows all allow it."""
    is_suited = HAS_BYTE_PRODUCTS and kernel.is_builtin and kernel.euclidean and isinstance(X, np.ndarray)
    if not is_suited or X.shape[1] not in WIDTHS or (grid := _grid(sample_of(X))) is None:
        return None
    stored, misses = _in_bytes(X, grid, pool)
    return ByteGram(kernel, X, grid, stored, misses.max()) if grid.holds(misses.max(), np.float32) else None


def _in_bytes(X: Rows, grid: Grid, pool: Pool) -> tuple[Matrix, Vector]:
    """The rows as the tile reads them, and by how much the entries of each miss their levels."""
    n, width = X.shape
    stored, misses = np.empty((n, -(-width // 8) * 8 + 16), np.int8), np.empty(n)
    pool.map(lambda part: _store(float_rows(X[part]), *grid, stored[part], misses[part]), spans(n, CHUNK // 8 // width))
    return stored, misses


def _grid(sample: Matrix) -> Grid | None:
    """The lowest value and the step of the grid that a sample suggests."""
    if len(np.unique(sample.ravel()[: 4 * LEVELS])) > LEVELS + 1:  # Most data end here.
        return None
    values = np.unique(sample)
    if len(values) < 2 or np.count_nonzero(sample) < LEAST_DENSITY * sample.size:
        return None
    span = float(values[-1] - values[0])
    steps = span / np.diff(values).min()
    if not steps < LEVELS + 1 or not 1e-15 < span < 1e15:
        return None
    step = span / round(steps)
    spare = (LEVELS - round(steps)) // 2 if values[0] else 0  # Other rows may reach lower, unless this is 0.
    return Grid(float(values[0]) - spare * step, step)


@leaf
def _store(X: Matrix, lowest: float, step: float, out: Matrix, misses: Vector) -> None:
    """Write each entry as its level less 128, and then the two sums that `tile` needs."""
    sums = out.view(np.uint32)
    for i in range(len(X)):
        for f in range(X.shape[1]):
            level = smaller(larger(np.rint((X[i, f] - lowest) * (1 / step)), 0.0), LEVELS)
            out[i, f] = np.int32(level) - 128
        for f in range(X.shape[1], out.shape[1]):
            out[i, f] = 0
        total = squares = 0
        miss = 0.0
        for f in range(X.shape[1]):
            byte = out[i, f]
            miss = larger(miss, abs((byte + 128) * step - (X[i, f] - lowest)))
            total += byte
            squares += byte * byte
        sums[i, -4], sums[i, -2] = squares, squares + 256 * total
        misses[i] = miss
