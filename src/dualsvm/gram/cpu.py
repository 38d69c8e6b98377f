"""The Gram of a built-in kernel on the CPU, for dense and sparse rows alike."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import Gram
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.gram.handle import NO_MEMORY, SLICE_COLUMNS, Handle, make_handle, serve
from dualsvm.gram.layout import Layout, check_accuracy, choose_layout
from dualsvm.gram.machines import add_blocks
from dualsvm.gram.panels import Points
from dualsvm.gram.tile import RUN, tile_state
from dualsvm.kernels.formulas import Kernel
from dualsvm.model.model import Coefficients
from dualsvm.rows import Index, Matrix, Rows, Vector, canonical, spans
from dualsvm.runtime.addresses import array_address
from dualsvm.runtime.threads import WAKING_WORK, Pool

FORMULA_COST = 12  # In multiply-adds.
LAID_OUT = 1 << 23  # The most entries of dense rows that are kept in float64. More are laid out as they are needed,
PIECE_ENTRIES = 1 << 20  # so many at a time.
PREDICTED_ROWS = 192  # With many machines, new rows meet
PREDICTED_VECTORS = 512  # support vectors in blocks of this shape, which stay in the CPU's cache.
FEW_ROWS = 4  # So few new rows get a panel of one register.


class Side(NamedTuple):
    """The rows along one side of a block: some `rows` of `points`, or else rows that are laid out piece by piece."""

    size: int
    points: Points | None
    rows: Any
    lay_out: Any

    def piece(self, part: slice) -> tuple[Points, Index]:
        """Where some of them lie, and their numbers there."""
        if self.points:
            return self.points, self.rows[part]
        return self.lay_out(part), np.arange(part.stop - part.start)


class TiledGram(BuiltinGram):
    """Asked for float32, it is float64 all the same if the rows would not survive that."""

    def __init__(self, kernel: Kernel, X: Rows, dtype: Any, pool: Pool, room: int = LAID_OUT) -> None:
        super().__init__(kernel, X)
        self._room = room
        self._exact: TiledGram | None = None
        self.layout = self._lay_out(dtype, pool) or self._lay_out(np.float64, pool)
        self.dtype = self.layout.dtype
        sums = self.layout.entries * (2 if self.layout.sparse else 1)
        self.cost = (sums + FORMULA_COST) * np.dtype(self.dtype).itemsize / 4

    def _lay_out(self, dtype: Any, pool: Pool) -> Any:
        first = choose_layout(self.kernel, self.X, dtype)
        self.store_rows(first, pool)
        if self._points is None:
            parts = spans(self.size, int(PIECE_ENTRIES // (first.entries + 1)))
            self.norms = np.concatenate(pool.map(lambda part: first.points(self.X[part], pool)[1], parts))
        if dtype == np.float64 and not first.expand:
            return first
        layout = check_accuracy(first, self.norms)
        if layout and first.expand and not layout.expand:
            self.store_rows(layout, pool)
        return layout

    def store_rows(self, layout: Layout, pool: Pool) -> None:
        self._points: Points | None = None
        as_sparse = not isinstance(self.X, np.ndarray) and self.size * layout.entries <= 4 * self.X.nnz
        in_place = layout.can_read_in_place(self.X)
        as_dense = in_place or (isinstance(self.X, np.ndarray) and layout.dtype == np.float32)
        if as_sparse or as_dense or self.size * layout.entries <= self._room:
            self._points, self.norms = layout.points(self.X, pool, in_place)

    def exact(self, pool: Pool) -> Gram:
        if self.dtype == np.float64:
            return self
        with self._lock:
            self._exact = self._exact or TiledGram(self.kernel, self.X, np.float64, pool)
        return self._exact

    def handle(self, pool: Pool) -> Handle:
        return super().handle(pool) if self._points is None else self._handle(self._points, self._points, pool)

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        if 4 * len(rows) < len(at) and len(rows) < SLICE_COLUMNS < self.cost:  # Too few rows to pay for packing `at`.
            return self.block(at, rows, pool).T.copy()
        return self._compute(self._own(rows, pool), None, self._own(at, pool), pool)

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        return self._compute(self._own(rows, pool), coef, self._own(at, pool), pool)

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        return self._compute(self._own(rows, pool), None, self._new(X, pool), pool)

    def product_at_new(self, rows: Index, coef: Vector, X: Rows, pool: Pool) -> Vector:
        """k(X, own `rows`) @ coef"""
        return self._compute(self._own(rows, pool), coef, self._new(X, pool), pool)

    def product_of_new(self, X: Rows, coef: Vector, at: Index, pool: Pool) -> Vector:
        """k(own rows `at`, X) @ coef"""
        if self.layout.columns is not None and not self.kernel.dot_product and not self.layout.expand:
            # X may use columns that this layout drops, and the tile would not count them in a row that streams.
            theirs = TiledGram(self.kernel, X, self.dtype, pool)
            return theirs.product_at_new(np.arange(len(coef)), coef, self.X[at], pool)
        return self._compute(self._new(X, pool), coef, self._own(at, pool), pool)

    def predict(self, coef: Coefficients, X: Rows, pool: Pool) -> Matrix:
        n, rows = X.shape[0], np.arange(self.size)
        if coef.count == 1:
            return self.product_at_new(rows, coef.values, X, pool)[:, None]
        out = np.empty((coef.count, n))
        new, own = self._new(X, pool), self._own(rows, pool)
        height = min(self.size, PREDICTED_VECTORS * max(1, SLICE_COLUMNS // n))
        blocks = int(self.longest / (PREDICTED_VECTORS * PREDICTED_ROWS * self.cost)) if own.points else 0
        parts = spans(self.size, height * (blocks + 1))

        def task(there: slice) -> None:
            A, at = new.piece(there)
            sums = np.zeros((coef.count, len(at)))
            K = np.empty((height, len(at)), self.dtype)
            for part in parts:
                pool.check()
                B, vectors = own.piece(part)
                handle = self._handle(A, B, pool, "block", few=n <= FEW_ROWS)
                if not add_blocks(handle.record, vectors, at, K, coef.part(part), sums):
                    raise MemoryError(NO_MEMORY)
            out[:, there] = sums

        pool.map(task, spans(n, PREDICTED_ROWS * (1 + PREDICTED_VECTORS // self.size)))
        return out.T

    def _own(self, rows: Index, pool: Pool) -> Side:
        return Side(len(rows), self._points, rows, lambda part: self.layout.points(self.X[rows[part]], pool)[0])

    def _new(self, X: Rows, pool: Pool) -> Side:
        n = X.shape[0]
        return Side(n, None, None, lambda part: self._lay_out_new(X if part == slice(0, n) else X[part], pool))

    def _lay_out_new(self, X: Rows, pool: Pool) -> Points:
        return self.layout.points(X, pool)[0]

    def _handle(self, panel: Points, stream: Points, pool: Pool, only: str = "", few: bool = False) -> Handle:
        """If it is `only` for a "block" or a "product", the other is not compiled."""
        layout = self.layout
        block = 0 if only == "product" else layout.few_block if few and layout.sparse else layout.block
        product = 0 if only == "block" else layout.product
        state = tile_state(layout.floats, layout.streamed, panel, stream)
        return make_handle(block, product, array_address(state), self.cost, (state, layout, panel, stream), pool)

    def _compute(self, streamed: Side, coef: Vector | None, columns: Side, pool: Pool) -> Matrix:
        """A block or a product, cut into pieces for memory and for Ctrl-C. No cut changes a bit of the result."""
        out = np.empty((streamed.size, columns.size), self.dtype) if coef is None else np.zeros(columns.size)
        work = streamed.size * self.cost
        is_shared = work * columns.size > WAKING_WORK
        most = int(PIECE_ENTRIES / (self.layout.entries + 1))
        parts = [slice(0, streamed.size)] if streamed.points else spans(streamed.size, most // RUN * RUN or RUN)
        size = min(self.longest / (work + 1), columns.size if columns.points else most)
        if is_shared and not columns.points:  # The threads share the laying out too.
            size = min(size, columns.size / pool.threads)

        def task(there: slice) -> None:
            A, at = columns.piece(there)
            for part in parts:
                pool.check()
                B, rows = streamed.piece(part)
                handle = self._handle(A, B, pool, "block" if coef is None else "product")
                if coef is not None:
                    serve(handle, rows, coef[part], at, out[there])
                elif streamed.rows is columns.rows and columns.points:  # Half of it is mirrored.
                    serve(handle, rows, None, rows, out, there)
                else:
                    serve(handle, rows, None, at, out[part, there])

        pieces = spans(columns.size, (int(size) // SLICE_COLUMNS + 1) * SLICE_COLUMNS)
        if is_shared:
            pool.map(task, pieces, sliced=True)
        else:
            for there in pieces:
                task(there)
        return out


def kernel_matrix(kernel: Kernel, X: Any, Z: Any) -> Matrix:
    """k(X, Z) for rows as a user gives them."""
    X, Z = (canonical(rows) if sp.issparse(rows) else np.asarray(rows, np.float64) for rows in (X, Z))
    if X.ndim != 2 or Z.ndim != 2 or X.shape[1] != Z.shape[1] or not X.shape[1]:
        raise ValueError(f"A kernel takes two 2-D arrays of the same width, not shapes {X.shape} and {Z.shape}.")
    if not all(np.isfinite(rows if isinstance(rows, np.ndarray) else rows.data).all() for rows in (X, Z)):
        raise ValueError("The rows contain NaN or infinity.")
    pool = Pool()
    return TiledGram(kernel, X, np.float64, pool).cross(np.arange(X.shape[0]), Z, pool)
