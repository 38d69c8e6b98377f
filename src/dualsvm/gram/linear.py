"""The linear kernel's Gram. Its products go through w = X.T @ a, and cost one pass over the rows."""

from typing import Any

import numpy as np

from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.handle import REQUEST, Handle, requested
from dualsvm.gram.tile import TILE, points_at
from dualsvm.kernels.formulas import Linear
from dualsvm.rows import CHUNK, Index, Rows, Vector, narrow, spans
from dualsvm.runtime.addresses import array_at, function_address, new_record, record_at
from dualsvm.runtime.jit import ZERO, uncounted
from dualsvm.runtime.scratch import SCRATCH, release, zeros
from dualsvm.runtime.threads import Pool


class LinearGram(TiledGram):
    def __init__(self, X: Rows, pool: Pool) -> None:
        super().__init__(Linear(), X if isinstance(X, np.ndarray) or not X.nnz else narrow(X)[0], np.float64, pool)

    def handle(self, pool: Pool) -> Handle:
        if self._points is None:
            return super().handle(pool)
        handle = self._handle(self._points, self._points, pool.resized(1), "block")  # Each slice would sum w again.
        handle.record["product"] = function_address(_product)
        return handle

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        if not len(rows) or not len(at):
            return np.zeros(len(at))
        X, size = self.X, int(CHUNK // (self.layout.entries + 1))
        w: Any = sum(coef[part] @ X[rows[part]] for part in spans(len(rows), size))
        if 3 * len(at) <= self.size:  # Otherwise, copying out the rows that are wanted costs more than the rest.
            return np.concatenate([X[at[part]] @ w for part in spans(len(at), size)])
        if X.dtype == w.dtype:
            return (X @ w)[at]
        return np.concatenate([X[part] @ w for part in spans(self.size, size)])[at]


@uncounted
def _product(address: int, first: int, last: int) -> bool:
    request, scratch = record_at(address, REQUEST), new_record(SCRATCH)
    side = record_at(request.state, TILE).stream_side
    values, indices, starts, width, _ = points_at(side, np.float64)
    rows, at = requested(request)
    coef, out = array_at(request.coef, len(rows), np.float64), array_at(request.out, len(at), np.float64)
    w = zeros(scratch, width, np.float64)
    for k in range(len(rows)):
        factor = coef[k]
        if side.starts:
            for entry in range(np.uintp(starts[rows[k]]), np.uintp(starts[rows[k] + 1])):
                w[np.uintp(indices[entry])] += factor * values[entry]
        else:
            x = values[rows[k] * width :]
            for f in range(width):
                w[f] += factor * x[f]
    for k in range(first, last if len(rows) else first):
        total = 0.0
        if side.starts:
            for entry in range(np.uintp(starts[at[k]]), np.uintp(starts[at[k] + 1])):
                total += w[np.uintp(indices[entry])] * values[entry]
        else:
            x = values[at[k] * width :]
            for f in range(width):
                total += w[f] * x[f]
        out[k] += total
    release(scratch, ZERO)
    return True
