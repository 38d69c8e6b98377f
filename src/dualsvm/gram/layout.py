"""How rows are laid out for the tile: precision, centre, dense or sparse, and whether distances are expanded."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.panels import Points
from dualsvm.gram.tile import TileSpec, compiled
from dualsvm.kernels.formulas import EuclideanKernel, Kernel, relative_drop
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, float_rows, narrow, select_columns, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool

SPARSE_BELOW = 0.3  # The share of non-zero entries at which the two tiles are equally fast.
FEW = 1 << 15  # So few entries are always laid out plainly, whatever their storage.
_NO_INDICES, _NO_STARTS = np.empty(0, np.int32), np.empty(0, np.intp)


@dataclass
class Layout:
    kernel: Kernel
    dtype: Any
    width: int  # The number of features, or of `columns`.
    columns: Index | None = None  # The features that sparse training rows use.
    centre: Vector | None = None
    sparse: bool = False
    expand: bool = False
    entries: float = 0.0  # Stored for each row.
    error: float = 0.0  # What rounding can do to a stationary kernel's value, as a share of its peak.

    @functools.cached_property
    def spec(self) -> Any:
        integers = tuple((name, value) for name, value in vars(self.kernel).items() if isinstance(value, int))
        return TileSpec(type(self.kernel), integers, self.dtype, self.sparse, self.expand)

    @functools.cached_property
    def floats(self) -> Matrix:
        """The kernel's parameters that are not in the spec."""
        return np.array([value for value in vars(self.kernel).values() if not isinstance(value, int)], self.dtype)

    @functools.cached_property
    def leaves(self) -> tuple[Any, Any, Matrix]:
        """The tile's `fill` and `accumulate`, and the first argument of both."""
        return *compiled(self.spec), self.floats

    @functools.cached_property
    def leaves_for_few(self) -> tuple[Any, Any, Matrix]:
        """The same bits, without a sparse tile's many idle lanes."""
        return *compiled(self.spec._replace(few=self.sparse)), self.floats

    def direct(self) -> "Layout":
        """The same, with distances from differences: they never cancel, but need dense rows."""
        centre = self.centre if self.dtype == np.float32 else None
        return dataclasses.replace(self, centre=centre, sparse=False, expand=False, entries=self.width, error=0.0)

    def narrowed(self, X: Rows) -> tuple[Rows, Vector]:
        """The `columns` of X, and what the others add to each row's s: training rows are zero there."""
        if self.columns is None:
            return X, np.zeros(X.shape[0])
        whole = sp.csr_array(X, dtype=np.float64)
        X, inside = select_columns(whole, self.columns)
        return X, self._against_zero(whole.data[~inside], whole.indptr - X.indptr, whole.shape[1] - self.width)

    def points(self, X: Rows, pool: Pool) -> tuple[Points, Vector]:
        """`X` in this layout, and the squared distance of each row from the centre."""
        X, own = self.narrowed(X)
        if self.sparse and self.centre is None and not isinstance(X, np.ndarray):
            values, indices, starts = X.data, X.indices.astype(np.int32), X.indptr.astype(np.intp)
            with np.errstate(over="ignore"):
                norms, values = _row_sums(values * values, starts), values.astype(self.dtype)
        else:
            values, indices, starts, norms = self._convert(X, pool)
        if self.expand:
            own = (own + norms) / -2
        elif self.sparse and self.kernel.stationary:
            own += self._against_zero(values.astype(np.float64), starts, self.width)
        with np.errstate(over="ignore"):
            return Points(values, indices, starts, self.width, own.astype(self.dtype, copy=False)), norms

    def _against_zero(self, values: Vector, starts: Index, features: int) -> Vector:
        """The sum s between each CSR row and a row of zeros."""
        term = self.kernel.term
        return _row_sums(term(values, 0.0, np), starts) + (features - np.diff(starts)) * term(0.0, 0.0, np)

    def _convert(self, X: Rows, pool: Pool) -> tuple[Matrix, Matrix, Index, Vector]:
        n, centre = X.shape[0], np.zeros(self.width) if self.centre is None else self.centre
        dense, norms = np.empty((0 if self.sparse else n, self.width), self.dtype), np.empty(n)

        def convert(part: slice) -> Any:
            rows = float_rows(X[part])
            out = np.empty(rows.shape, self.dtype) if self.sparse else dense[part]
            _shift(rows, centre, out, norms[part])
            return _compress(out) if self.sparse else None

        parts = pool.map(convert, spans(n, CHUNK // 4 // self.width))
        if not self.sparse:
            return dense.reshape(-1), _NO_INDICES, _NO_STARTS, norms
        values, indices, counts = map(np.concatenate, zip(*parts))
        return values, indices, np.concatenate([[0], np.cumsum(counts)]), norms


def _row_sums(values: Vector, starts: Index) -> Vector:
    return np.where(starts[1:] > starts[:-1], np.add.reduceat(np.append(values, 0.0), starts[:-1]), 0.0)


@leaf
def _shift(X: Matrix, centre: Vector, out: Matrix, norms: Vector) -> None:
    for i in range(len(X)):
        norm = 0.0
        for f in range(len(centre)):
            out[i, f] = X[i, f] - centre[f]
            norm += np.float64(out[i, f]) * np.float64(out[i, f])
        norms[i] = norm


@leaf
def _compress(X: Matrix) -> tuple[Matrix, Matrix, Index]:
    """The values, columns and row counts of the non-zero entries."""
    size = 1
    for i in range(len(X)):
        for f in range(X.shape[1]):
            size += X[i, f] != 0
    values, indices, counts = np.empty(size, X.dtype), np.empty(size, np.int32), np.empty(len(X), np.intp)
    end = 0
    for i in range(len(X)):
        start = end
        for f in range(X.shape[1]):
            values[np.uintp(end)], indices[np.uintp(end)] = X[i, f], f
            end += X[i, f] != 0
        counts[i] = end - start
    return values[:end], indices[:end], counts


def sample_of(X: Rows) -> Matrix:
    return float_rows(X[:: X.shape[0] // max(1, min(64, CHUNK // X.shape[1])) + 1])


def typical(sample: Matrix) -> Vector:
    """A median ignores far rows, and turns a z-scored indicator back into a column of mostly zeros."""
    return np.sort(sample, axis=0)[len(sample) // 2]


def choose_layout(kernel: Kernel, X: Rows, dtype: Any) -> Layout:
    """The fastest layout for `X`. `check_accuracy` must confirm that it is accurate."""
    (n, width), columns = X.shape, None
    if not isinstance(X, np.ndarray) and n * width > FEW and X.nnz < SPARSE_BELOW * n * width:
        columns = narrow(X)[1] if X.nnz else np.zeros(1, np.intp)
        width, columns = len(columns), columns if len(columns) < width else None
    plain = Layout(kernel, dtype, width, columns, entries=width)
    if n * width <= FEW and dtype == np.float64:
        return plain
    if columns is not None or (not isinstance(X, np.ndarray) and X.nnz < SPARSE_BELOW * n * width):
        centre, entries = None, X.nnz / max(n, 1)
    else:
        sample = sample_of(X)
        centre = typical(sample) if kernel.stationary else None
        entries = np.count_nonzero(sample != (0 if centre is None else centre)) / len(sample)
    sparse = entries * (1.5 if width <= 128 else 3) + 6 < width  # Wide panels leave the first-level cache.
    expand = isinstance(kernel, EuclideanKernel) and (sparse or width > 4)
    return dataclasses.replace(plain, centre=centre, sparse=sparse, expand=expand, entries=entries if sparse else width)


def check_accuracy(layout: Layout, reach: float) -> Layout | None:
    """`layout`, or a slower one if squared norms up to `reach` would spoil it. None if float32 cannot serve."""
    kernel, single, eps = layout.kernel, layout.dtype == np.float32, float(np.finfo(layout.dtype).eps)
    if single:
        with np.errstate(all="ignore"):
            peak = kernel.formula(
                np.float64(layout.width * kernel.term(0.0, 0.0, np) if kernel.stationary else reach), np
            )
        if not all(size == 0 or 1e-18 < abs(size) < 1e18 for size in (reach or np.inf, peak, *vars(kernel).values())):
            return None
    if not kernel.stationary:
        return layout
    if layout.expand:
        # The expansion cancels, as if equal rows lay this far apart.
        error = relative_drop(kernel, np.sqrt(eps * reach))
        smooth = relative_drop(kernel, np.sqrt(4 * eps * reach)) > 3 * error  # A cusp spoils the nearest pairs.
        wide = layout.sparse and layout.width > 256  # Differences would cost too much.
        if error < ((2e-4 if smooth else 1e-7) if single else 1e-7 if wide else 1e-13):
            return dataclasses.replace(layout, error=error)
        if single and wide:
            return None
        layout = layout.direct()
    if not single:
        return layout if layout.sparse else dataclasses.replace(layout, centre=None)
    steps = np.logspace(0, 8, 17)  # Rounding moves a row a little; find the kernel's steepest slope.
    error = np.max(relative_drop(kernel, eps * np.sqrt(reach) * steps) / steps)
    return dataclasses.replace(layout, error=error) if error < 3e-5 else None
