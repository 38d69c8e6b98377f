"""What runs on a worker."""

import copy
import time
from typing import Any

import numpy as np
import scipy.sparse as sp
from distributed import Event, get_worker

from dualsvm.gram.backends import Backend, Job, variance
from dualsvm.gram.cpu import TiledGram
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import Index, Matrix, Rows, Vector, canonical
from dualsvm.runtime.threads import Pool


def stack(parts: list[Rows]) -> Rows:
    if any(map(sp.issparse, parts)):
        return canonical(sp.vstack([sp.csr_array(part) for part in parts]))
    return np.concatenate(parts)


def interleave(parts: list[Rows], positions: list[Index]) -> Rows:
    """The rows of each part, put at its positions."""
    order = np.empty(sum(map(len, positions)), np.intp)
    order[np.concatenate(positions)] = np.arange(len(order))
    return stack(parts)[order]


def checked_block(parts: list[Rows]) -> Rows:
    """Pieces of a Dask array as one block, held to the rules that rows in memory are held to."""
    X = stack(parts)
    X = X if X.dtype.kind in "biuf" else X.astype(np.float64)
    values = X.data if sp.issparse(X) else X
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        raise ValueError("Input X contains NaN or infinity.")
    return X


class ShardGram(TiledGram):
    """Products between a worker's rows and visitors `Z` from anywhere."""

    def push(self, Z: Rows, coef: Vector, at: Index, pool: Pool) -> Vector:
        """k(own rows `at`, Z) @ coef"""
        if self.layout.columns is not None and not self.kernel.dot_product and not self.layout.expand:
            # Z may use columns that this layout drops, and the tile would not count them.
            return ShardGram(self.kernel, Z, self.dtype, pool).pull(self.X[at], np.arange(len(coef)), coef, pool)
        visitors = copy.copy(self)  # The same layout, so that the worker's own rows need not be laid out again.
        visitors._points, rows = self._new(Z, pool)
        return visitors._product(rows, coef, len(at), lambda there: self._get(at[there], pool), pool)

    def pull(self, Z: Rows, rows: Index, coef: Vector, pool: Pool) -> Vector:
        """k(Z, own `rows`) @ coef"""
        return self._product(rows, coef, Z.shape[0], lambda there: self._new(Z[there], pool), pool)


class Shard:
    """An actor that holds one block of rows. All its state can be rebuilt from that block."""

    def __init__(self, X: Rows) -> None:
        self.X, self.pool, self.at = X, Pool(get_worker().state.nthreads), np.empty(0, np.intp)
        self.grams: dict[tuple[Kernel, Any], ShardGram] = {}

    def _gram(self, kernel: Kernel, dtype: Any) -> ShardGram:
        if (kernel, dtype) not in self.grams:
            self.grams = {key: gram for key, gram in self.grams.items() if key[0] == kernel}
            self.grams[kernel, dtype] = ShardGram(kernel, self.X, dtype, self.pool)
        return self.grams[kernel, dtype]

    def rows(self, rows: Index) -> Rows:
        return self.X[rows]

    def moments(self, weight: Vector) -> tuple[float, float, float]:
        """The total weight, and the mean and the variance of the entries."""
        if not (total := weight.sum()):
            return 0.0, 0.0, 0.0
        sums = self.X.sum(axis=1, dtype=np.float64)
        return total, np.sum(weight * sums) / total / self.X.shape[1], variance(self.X, weight, self.pool)

    def lay_out(self, kernel: Kernel, dtype: Any) -> tuple[bool, float]:
        """Whether these rows can be computed in `dtype`, and the cost of one value."""
        gram = self._gram(kernel, dtype)
        return gram.dtype == dtype, gram.cost

    def error_scale(self, kernel: Kernel, rows: Index) -> Vector:
        gram = self._gram(kernel, np.float32)
        return gram.error_scale(rows) if len(rows) and gram.dtype == np.float32 else np.ones(len(rows))

    def block(self, kernel: Kernel, dtype: Any, Z: Rows, rows: Index) -> Matrix:
        return self._gram(kernel, dtype).cross(np.array(rows), Z, self.pool)

    def push(self, kernel: Kernel, dtype: Any, Z: Rows, coef: Vector, at: Index | None) -> Vector:
        """`at` is None if it is the same as last time, as it is in most rounds."""
        self.at = self.at if at is None else np.array(at)
        return self._gram(kernel, dtype).push(Z, np.array(coef), self.at, self.pool)

    def pull(self, kernel: Kernel, dtype: Any, Z: Rows, rows: Index, coef: Vector) -> Vector:
        return self._gram(kernel, dtype).pull(Z, np.array(rows), np.array(coef), self.pool)


class RemotePool(Pool):
    """One thread, which the client stops by setting an event."""

    def __init__(self, event: str, seconds: float) -> None:
        super().__init__(1, seconds)
        self.event, self.asked = event, time.monotonic()

    def _listen(self) -> None:
        if not self.interrupted and time.monotonic() > self.asked + 0.3:
            self.interrupted, self.asked = Event(self.event).is_set(), time.monotonic()

    def should_stop(self) -> bool:
        self._listen()
        return super().should_stop()

    def check(self) -> None:
        self._listen()
        super().check()


def whole_fit(job: Job, kernel: Kernel, parts: list[Rows], positions: list[Index], event: str, seconds: float) -> Any:
    X, pool = interleave(parts, positions), RemotePool(event, seconds)
    return job(Backend().gram(kernel, X, Pool(1)), np.arange(X.shape[0]), pool, None)
