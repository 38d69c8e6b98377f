"""The Gram of a built-in kernel on the CPU, for dense and sparse rows alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import Gram, add_to_machines
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.gram.layout import Layout, check_accuracy, choose_layout
from dualsvm.gram.panels import Points
from dualsvm.gram.tile import RUN
from dualsvm.kernels.formulas import Kernel
from dualsvm.model.model import Coefficients
from dualsvm.rows import Index, Matrix, Rows, Vector, canonical, spans
from dualsvm.runtime.threads import Pool

STREAM = 1 << 19  # The most entries that stream past a panel: they must stay in the CPU's cache.
SHARED = 4e6  # The least work, in multiply-adds, that is worth a second thread.
LONGEST = 1e9  # The most work between two looks at the stop flag.

Get = Callable[[slice], tuple[Points, Index]]  # Gives some panel rows: where they lie, and their numbers there.


class TiledGram(BuiltinGram):
    """Asked for float32, it is float64 all the same if the rows would not survive that.

    Dense rows are kept laid out in float64 only up to `room` entries. More are laid out as they are needed.
    """

    def __init__(self, kernel: Kernel, X: Rows, dtype: Any, pool: Pool, room: int = 1 << 23) -> None:
        super().__init__(kernel, X)
        self._room = room
        self._exact: TiledGram | None = None
        self.layout = self._lay_out(dtype, pool) or self._lay_out(np.float64, pool)
        self.dtype = self.layout.dtype
        self.cost = (self.layout.entries * (2 if self.layout.sparse else 1) + 12) * np.dtype(self.dtype).itemsize / 4

    def _lay_out(self, dtype: Any, pool: Pool) -> Any:
        first = choose_layout(self.kernel, self.X, dtype)
        self.store_rows(first, pool)
        if dtype == np.float64 and not first.expand:
            return first
        if self._points is None:
            parts = spans(self.size, int(STREAM // (first.entries + 1)))
            self.norms = np.concatenate(pool.map(lambda part: first.points(self.X[part], pool)[1], parts))
        layout = check_accuracy(first, self.norms)
        if layout and first.expand and not layout.expand:
            self.store_rows(layout, pool)
        return layout

    def store_rows(self, layout: Layout, pool: Pool) -> None:
        self._points: Points | None = None
        as_sparse = not isinstance(self.X, np.ndarray) and self.size * layout.entries <= 4 * self.X.nnz
        as_dense = isinstance(self.X, np.ndarray) and layout.dtype == np.float32
        if as_sparse or as_dense or self.size * layout.entries <= self._room:
            self._points, self.norms = layout.points(self.X, pool)

    def _get(self, rows: Index, pool: Pool) -> tuple[Points, Index]:
        if self._points is not None:
            return self._points, rows
        return self.layout.points(self.X[rows], pool)[0], np.arange(len(rows))

    def _new(self, X: Rows, pool: Pool) -> tuple[Points, Index]:
        return self.layout.points(X, pool)[0], np.arange(X.shape[0])

    def _sweep(
        self, rows: Index, count: int, get: Get, use: Callable[..., None], pool: Pool, uneven: bool = False
    ) -> None:
        """Cut `rows` by `count` panel rows into pieces that suit the cache and the threads, and `use` each.

        If they are `uneven`, there are more of them. No cut changes a bit of the result.
        """
        work, entries = len(rows) * self.cost, self.layout.entries + 1
        # Narrow rows lie scattered, so only a short stream stays in cache; but 600 pay for packing the panels again.
        streamed = int(max(96, min(600, STREAM / entries), 20_000 / entries)) // RUN * RUN
        parts = spans(len(rows), streamed)
        threads = 1 if work * count < SHARED else pool.available()
        shares = threads * (1 if threads == 1 else 4 if work * count > 8 * threads * SHARED else 1 + uneven)
        size = min(count / shares, LONGEST / self.cost / max(1, min(len(rows), streamed)), 4 * STREAM / entries)

        def task(there: slice) -> None:
            panels = get(there)
            for part in parts:
                pool.check()
                use(panels, self._get(rows[part], pool), part, there)

        pool.map(task, spans(count, -int(-size // 64) * 64))

    def _fill(self, rows: Index, count: int, get: Get, pool: Pool, mirror: bool = False) -> Matrix:
        (fill, _, floats), K = self.layout.leaves, np.empty((len(rows), count), self.dtype)

        def use(A: Any, B: Any, part: slice, there: slice) -> None:
            fill(floats, *A, *B, K, part.start, there.start, mirror)

        self._sweep(rows, count, get, use, pool, uneven=mirror)
        return K

    def _product(self, rows: Index, coef: Vector, count: int, get: Get, pool: Pool) -> Vector:
        (_, accumulate, floats), out = self.layout.leaves, np.zeros(count)
        self._sweep(
            rows, count, get, lambda A, B, part, there: accumulate(floats, *A, *B, coef[part], out[there]), pool
        )
        return out

    def _is_slight(self, rows: Index, at: Index, pool: Pool) -> bool:
        """Small fits are mostly overhead, so work that would not be cut up goes straight to the leaf."""
        work = len(rows) * len(at) * self.cost
        alone = work < SHARED or (work < 12 * SHARED and self.cost < 64 and pool.available() == 1)
        return alone and self._points is not None

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        if not self._is_slight(rows, at, pool):
            if 4 * len(rows) < len(at) and len(rows) < 64 < self.cost:  # Too few rows to pay for packing `at`.
                return self._fill(at, len(rows), lambda there: self._get(rows[there], pool), pool).T.copy()
            return self._fill(rows, len(at), lambda there: self._get(at[there], pool), pool, rows is at)
        (fill, _, floats), K = self.layout.leaves, np.empty((len(rows), len(at)), self.dtype)
        fill(floats, self._points, at, self._points, rows, K, 0, 0, rows is at)
        return K

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        if not self._is_slight(rows, at, pool):
            return self._product(rows, coef, len(at), lambda there: self._get(at[there], pool), pool)
        (_, accumulate, floats), out = self.layout.leaves, np.zeros(len(at))
        accumulate(floats, self._points, at, self._points, rows, coef, out)
        return out

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        return self._fill(rows, X.shape[0], lambda there: self._new(X[there], pool), pool)

    def predict(self, coef: Coefficients, X: Rows, pool: Pool) -> Matrix:
        rows = np.arange(self.size)
        if coef.count == 1:
            return self._product(rows, coef.values, X.shape[0], lambda there: self._new(X[there], pool), pool)[:, None]
        fill, _, floats = self.layout.leaves_for_few if X.shape[0] <= 4 else self.layout.leaves
        out, parts = np.zeros((X.shape[0], coef.count)), spans(self.size, max(512, STREAM // 32 // X.shape[0]))

        def task(there: slice) -> None:
            A = self._new(X[there], pool)
            sums = np.zeros((coef.count, len(A[1])))  # In float64, however many terms there are.
            for part in parts:
                pool.check()
                K = np.empty((part.stop - part.start, len(A[1])), self.dtype)
                fill(floats, *A, *self._get(rows[part], pool), K, 0, 0, False)
                add_to_machines(K, coef.part(part), sums)
            out[there] = sums.T

        pool.map(task, spans(X.shape[0], 192 * (1 + 500 // self.size)))
        return out

    def exact(self, pool: Pool) -> Gram:
        if self.dtype == np.float64:
            return self
        with self._lock:
            self._exact = self._exact or TiledGram(self.kernel, self.X, np.float64, pool)
        return self._exact


def kernel_matrix(kernel: Kernel, X: Any, Z: Any) -> Matrix:
    """k(X, Z) for rows as a user gives them."""
    X, Z = (canonical(rows) if sp.issparse(rows) else np.asarray(rows, np.float64) for rows in (X, Z))
    if X.ndim != 2 or Z.ndim != 2 or X.shape[1] != Z.shape[1] or not X.shape[1]:
        raise ValueError(f"A kernel takes two 2-D arrays of the same width, not shapes {X.shape} and {Z.shape}.")
    if not all(np.isfinite(rows if isinstance(rows, np.ndarray) else rows.data).all() for rows in (X, Z)):
        raise ValueError("The rows contain NaN or infinity.")
    pool = Pool()
    return TiledGram(kernel, X, np.float64, pool).cross(np.arange(X.shape[0]), Z, pool)
