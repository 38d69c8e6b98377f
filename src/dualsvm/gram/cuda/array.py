"""A Gram written against the array interface. On CuPy it runs on a GPU; the tests run the same code on NumPy."""

import contextlib
import copy
import dataclasses
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import Gram
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.gram.cuda.device import Device
from dualsvm.gram.cuda.rows import Placed, choose_layout, lay_out, squares, upload
from dualsvm.gram.layout import Layout, check_accuracy
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.model import Coefficients
from dualsvm.rows import Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.threads import Pool

COPIES = 8  # Arrays of a tile's size that may be alive at once, with a margin.
LARGEST = 1 << 27  # Entries in a tile. More would gain nothing, and would delay Ctrl-C.
RUN = 1024  # Rows summed in the tile's own precision before the total goes to float64.

_whole_device = threading.Lock()


class ArrayGram(BuiltinGram):
    """The rows stay on the device; indices and coefficients go there, and values and products come back.

    Asked for float32, it is float64 all the same if the rows would not survive that.
    """

    callers = 6  # Their requests are mostly Python, so more would only queue for it.

    def __init__(self, kernel: Kernel, X: Rows, dtype: Any, device: Device, pool: Pool) -> None:
        super().__init__(kernel, X)
        self.device, self.xp = device, device.xp
        first = choose_layout(kernel, X, device)
        self.least_round = min(256 + first.width, 900)  # A call takes a hundred steps' time, or more on wide rows.
        rows = upload(first, X, device, pool)
        with self._working():
            self.norms = device.to_host(squares(rows.X, first.centre, self.xp))
        self.sparse = first.sparse
        self._exact: ArrayGram | None = None
        if dtype == np.float32 and (single := check_accuracy(dataclasses.replace(first, dtype=dtype), self.norms)):
            self._exact = copy.copy(self)
            self._take(single, rows)  # First, since float64 is laid out in place.
        (self._exact or self)._take(check_accuracy(first, self.norms), rows)

    def _take(self, layout: Any, rows: Placed) -> None:
        # Unlike the CPU's tile, this one takes differences of sparse rows too.
        self.layout, self.dtype = dataclasses.replace(layout, sparse=self.sparse), layout.dtype
        self.placed = lay_out(self.layout, rows, self.device)

    def store_rows(self, layout: Layout, pool: Pool) -> None:
        self._take(layout, upload(dataclasses.replace(layout, sparse=self.sparse), self.X, self.device, pool))

    def exact(self, pool: Pool) -> Gram:
        return self._exact or self

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Tiles are sized to all the free memory, so threads queue. Overflow is for the solver to report."""
        with _whole_device, self.device.working(), np.errstate(all="ignore"):
            yield

    def _room(self) -> int:
        """The entries of one tile."""
        return max(1, min(LARGEST, self.device.free_bytes() // (COPIES * np.dtype(self.dtype).itemsize)))

    def _own(self, rows: Index) -> Callable[[slice], Placed]:
        index = self.xp.asarray(rows)
        return lambda part: self.placed.take(index[part])

    def _new(self, X: Rows, pool: Pool) -> Placed:
        return lay_out(self.layout, upload(self.layout, X, self.device, pool), self.device)

    def _tiles(self, rows: Index, count: int, get: Callable[[slice], Placed], pool: Pool) -> Iterator[Any]:
        """Yield `there`, `part` and the tile between rows `there` of the `count` that `get` gives, and `rows[part]`."""
        room, width, own = self._room(), self.layout.width, self._own(rows)
        size = max(1, min(len(rows), RUN, room // width, math.isqrt(room)))
        stored = self.X.nnz // self.size + 1 if self.layout.sparse else width
        for there in spans(count, room // max(size, stored)):
            A = get(there)
            for part in spans(len(rows), size):
                pool.check()
                B = own(part)
                yield there, part, self.kernel.evaluate(self._sums(A, B, room), A.own[:, None], B.own, self.xp)

    def _sums(self, A: Placed, B: Placed, room: int) -> Any:
        """s for each row of A, which may be new, and each training row of B."""
        xp, layout = self.xp, self.layout
        Z = B.X.toarray() if layout.sparse else B.X
        if self.kernel.dot_product:
            return A.X @ Z.T
        if layout.expand:
            s = A.X @ (-2 * Z.T)
            s += A.own[:, None]
            s += B.own
            return xp.maximum(s, 0, out=s)
        s, X = xp.zeros((len(A.own), len(Z)), self.dtype), A.X
        s += A.own[:, None]
        if layout.sparse:  # Only the columns that B uses need differences. The rest depend on A alone.
            used, zero, terms = (Z != 0).any(axis=0), float(self.kernel.term(0.0, 0.0, np)), X.copy()
            columns, terms.data = xp.flatnonzero(used), self.kernel.term(X.data, 0.0, xp) - zero
            s += (terms @ (~used).astype(self.dtype) + zero * (layout.width - len(columns)))[:, None]
            X, Z = X[:, columns] if len(columns) else X, Z[:, columns]
        for features in spans(Z.shape[1], room // s.size):
            x = X[:, features].toarray() if layout.sparse else X[:, features]
            s += self.kernel.term(x.T[:, :, None], Z[:, features].T[:, None, :], xp).sum(axis=0)
        return s

    def _fill(self, rows: Index, count: int, get: Callable[[slice], Placed], pool: Pool) -> Matrix:
        K = np.empty((len(rows), count), self.dtype)
        for there, part, tile in self._tiles(rows, count, get, pool):
            K[part, there] = self.device.to_host(self.xp.ascontiguousarray(tile.T))
        return K

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        with self._working():
            return self._fill(rows, len(at), self._own(at), pool)

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        with self._working():
            return self._fill(rows, X.shape[0], lambda there: self._new(X[there], pool), pool)

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        with self._working():
            weights, out = self.xp.asarray(coef.astype(self.dtype)), self.xp.zeros(len(at))
            if isinstance(self.kernel, Linear) and len(rows):  # Through w, it costs one pass over the rows.
                size, own, wanted = self._room() // self.layout.width, self._own(rows), self._own(at)
                w = sum(own(part).X.T @ weights[part] for part in spans(len(rows), size))
                for there in spans(len(at), size):
                    out[there] = wanted(there).X @ w
            else:
                for there, part, tile in self._tiles(rows, len(at), self._own(at), pool):
                    out[there] += tile @ weights[part]
            return self.device.to_host(out)

    def predict(self, coef: Coefficients, X: Rows, pool: Pool) -> Matrix:
        weights = sp.csr_array((coef.values, coef.machines, coef.starts), (self.size, coef.count), self.dtype)
        with self._working():
            out, rows = self.xp.zeros((X.shape[0], coef.count)), np.arange(self.size)
            for there, part, tile in self._tiles(rows, X.shape[0], lambda there: self._new(X[there], pool), pool):
                out[there] += tile @ self.xp.asarray(weights[part].toarray())
            return self.device.to_host(out)
