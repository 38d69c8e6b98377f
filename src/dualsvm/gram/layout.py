"""How rows are laid out for the tile: precision, centre, dense or sparse, and whether distances are expanded."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.panels import Points
from dualsvm.gram.tile import RUN, TileSpec, compiled
from dualsvm.kernels.formulas import Kernel
from dualsvm.kernels.trace import Trace, trace
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, float_rows, narrow, select_columns, spans
from dualsvm.runtime.addresses import function_address
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool

SPARSE_BELOW = 0.3  # The share of non-zero entries at which the two tiles are equally fast.
FEW = 1 << 15  # So few entries are always laid out plainly, whatever their storage.
WIDE = 256  # Sparse rows with more features than this stay sparse, whatever accuracy asks for.
FLOAT32_RANGE = 1e18  # Numbers between this and its reciprocal can be multiplied in float32.
ROUNDED_ROWS_LIMIT = 3e-5  # The most that storing the rows in float32 may do to a value, as a share of the peak.
STREAM_ENTRIES = 1 << 19  # That the CPU's second and third caches hold.
SCATTERED = 20_000  # That its first does. Narrow rows lie scattered, so only a short stream stays there,
PACKING_STREAM = 600  # but it takes so many rows to pay for packing the panels again,
LEAST_STREAM = 96  # and so many even if they are very wide.
_SPREAD = np.append(0, np.logspace(-16, 0.6, 50))  # Squared distances from 0 to the largest, in units of the reach.
_SLIPS = np.array([[0.0], [1.0], [4.0]])
_NO_INDICES = np.empty(0, np.int32)
_NO_STARTS = np.empty(0, np.intp)
_builtin_trace = functools.lru_cache(trace)  # A user's kernel may read a global, which can change.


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
    in_bytes: bool = False

    @functools.cached_property
    def trace(self) -> Trace:
        return _builtin_trace(self.kernel) if self.kernel.is_builtin else trace(self.kernel)

    @functools.cached_property
    def spec(self) -> TileSpec:
        term, formula, _ = self.trace
        return TileSpec(term, formula, self.kernel.family, self.dtype, self.sparse, self.expand, self.in_bytes)

    @functools.cached_property
    def floats(self) -> Matrix:
        return np.array(self.trace.constants, self.dtype)

    @property
    def is_wide(self) -> bool:
        return self.sparse and self.width > WIDE

    @functools.cached_property
    def block(self) -> int:
        """The address of the tile's function for blocks."""
        return function_address(compiled(self.spec)[0])

    @functools.cached_property
    def few_block(self) -> int:
        """The same bits for a handful of rows, without a sparse tile's many idle lanes."""
        return function_address(compiled(self.spec._replace(few=True))[0])

    @functools.cached_property
    def product(self) -> int:
        return function_address(compiled(self.spec)[1])

    @functools.cached_property
    def streamed(self) -> int:
        """How many rows stream past a panel at a time. They must stay in the CPU's cache."""
        entries = self.entries + 1
        return int(max(LEAST_STREAM, min(PACKING_STREAM, STREAM_ENTRIES / entries), SCATTERED / entries)) // RUN * RUN

    def direct(self) -> "Layout":
        """The same, with distances from differences, which never cancel."""
        if self.is_wide:
            return dataclasses.replace(self, expand=False, error=0.0)
        centre = self.centre if self.dtype == np.float32 else None
        return dataclasses.replace(self, centre=centre, sparse=False, expand=False, entries=self.width, error=0.0)

    def narrowed(self, X: Rows) -> tuple[Rows, Vector]:
        """The `columns` of X, and what the others add to each row's `own`: training rows are zero there."""
        if self.columns is None:
            return X, np.zeros(X.shape[0])
        whole = sp.csr_array(X, dtype=np.float64)
        X, inside = select_columns(whole, self.columns)
        return X, self._against_zero(whole.data[~inside], whole.indptr - X.indptr, whole.shape[1] - self.width)

    def can_read_in_place(self, X: Rows) -> bool:
        """Whether the tile can read `X` where it lies."""
        is_plain = isinstance(X, np.ndarray) and X.dtype == self.dtype == np.float64 and X.size > FEW
        return bool(is_plain and X.flags.c_contiguous and X.flags.aligned and self.centre is None and not self.sparse)

    def points(self, X: Rows, pool: Pool, in_place: bool = False) -> tuple[Points, Vector]:
        """`X` in this layout, and the squared distance of each row from the centre."""
        X, own = self.narrowed(X)
        if self.sparse and self.centre is None and not isinstance(X, np.ndarray):
            values, indices, starts = X.data, X.indices.astype(np.int32), X.indptr.astype(np.intp)
            with np.errstate(over="ignore"):
                norms, values = _row_sums(values * values, starts), values.astype(self.dtype)
        elif in_place:
            values, indices, starts = X.reshape(-1), _NO_INDICES, _NO_STARTS
            with np.errstate(over="ignore"):
                norms = np.concatenate(pool.map(lambda part: _squares(X[part]), spans(len(X), CHUNK // self.width)))
        else:
            values, indices, starts, norms = self._convert(X, pool)
        if self.expand:
            own = (own + norms) / -2
        elif self.kernel.uses_norms:
            own += norms
        elif self.sparse and self.kernel.family in ("stationary", "general"):
            own += self._against_zero(values.astype(np.float64), starts, self.width)
        with np.errstate(over="ignore"):
            return Points(values, indices, starts, self.width, own.astype(self.dtype, copy=False)), norms

    def _against_zero(self, values: Vector, starts: Index, features: int) -> Vector:
        """The sum s between each CSR row and a row of zeros; for a normed kernel, the row's squared norm."""
        if self.kernel.uses_norms:
            return _row_sums(values * values, starts)
        term = functools.partial(self.trace.term.run, constants=self.trace.constants, xp=np)
        zero = np.float64(0)
        return _row_sums(term((values, zero)), starts) + (features - np.diff(starts)) * term((zero, zero))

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


def _squares(X: Matrix) -> Vector:
    return np.einsum("ij,ij->i", X, X)


@leaf
def _shift(X: Matrix, centre: Vector, out: Matrix, norms: Vector) -> None:
    for i in range(len(X)):
        for f in range(len(centre)):
            out[i, f] = X[i, f] - centre[f]
        norm = 0.0
        for f in range(len(centre)):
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
    if centre is not None and dtype == np.float64 and not sparse and centre @ centre <= 2 * sample.var(axis=0).sum():
        centre = None  # It would gain less than a digit, for a copy of the rows.
    expand = kernel.euclidean and (sparse or width > 4)
    return dataclasses.replace(plain, centre=centre, sparse=sparse, expand=expand, entries=entries if sparse else width)


def check_accuracy(layout: Layout, norms: Vector) -> Layout | None:
    """`layout`, or a slower one if rows of these squared norms would spoil it. None if float32 cannot serve."""
    single = layout.dtype == np.float32
    reach = float(norms.max(initial=0))
    if single and not _fits_float32(layout, norms, reach):
        return None
    if not layout.kernel.stationary:
        return layout
    if layout.expand:
        error, limit = _expansion_error(layout, reach)
        if error < limit:
            return dataclasses.replace(layout, error=error)
        if single and layout.is_wide:  # The expansion in float64 is faster than differences in float32.
            return None
        layout = layout.direct()
    if not single:
        return layout if layout.sparse else dataclasses.replace(layout, centre=None)
    error = rounded_rows_error(layout.kernel, float(np.finfo(np.float32).eps) * np.sqrt(reach))
    return dataclasses.replace(layout, error=error) if error < ROUNDED_ROWS_LIMIT else None


def _fits_float32(layout: Layout, norms: Vector, reach: float) -> bool:
    """Whether the kernel's numbers are in range. Of a user's formula, neither the range nor the error is known."""
    kernel = layout.kernel
    if not kernel.is_builtin or not reach:
        return False
    with np.errstate(all="ignore"):
        sizes = [reach, kernel.diagonal(np.float64(reach), layout.width), *layout.trace.constants]
    if kernel.uses_norms:  # A short row counts as much as a long one.
        sizes.append(norms[norms > 0].min())
    return all(size == 0 or 1 / FLOAT32_RANGE < abs(size) < FLOAT32_RANGE for size in sizes)


def _expansion_error(layout: Layout, reach: float) -> tuple[float, float]:
    """What the cancellation in |x|^2 + |z|^2 - 2 x.z can do to a value, and the most to allow. Shares of the peak.

    | Layout | Limit | Reason |
    | float32, smooth kernel | 2e-4 | The errors are spread over all pairs, and the float64 check measures them |
    | float32, with a cusp | 1e-7 | They gather in the few nearest pairs |
    | float64, wide and sparse | 1e-7 | Differences take twice as long; `Gram.refine` turns to them if tol asks |
    | float64 | 1e-13 | Near enough to float64's own rounding |
    """
    slip = float(np.finfo(layout.dtype).eps) * reach  # The error in s.
    s = np.zeros(1) if layout.kernel.is_builtin else reach * _SPREAD  # Ours are steepest, and largest, at 0.
    with np.errstate(all="ignore"):
        K = np.broadcast_to(layout.kernel.formula(s + slip * _SLIPS, np), (len(_SLIPS), len(s)))
        _, error, fourfold = np.abs(K - K[0]).max(axis=1) / np.abs(K[0]).max()
    if layout.dtype == np.float64:
        return error, 1e-7 if layout.is_wide else 1e-13
    is_smooth = fourfold > 3 * error
    return error, 2e-4 if is_smooth else 1e-7


def rounded_rows_error(kernel: Kernel, move: float) -> float:
    """Storing a row may `move` it a little. That, times the kernel's steepest slope, as a share of its peak."""
    multiples = np.logspace(0, 8, 17)
    with np.errstate(all="ignore"):
        peak = kernel.formula(kernel.term(0.0, 0.0, np), np)
        values = kernel.formula(kernel.term(move * multiples, 0.0, np), np)
        return float(np.max(np.abs(1 - values / peak) / multiples))
