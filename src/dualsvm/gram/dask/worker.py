"""What runs on a worker."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from distributed import get_worker

from dualsvm.gram.backends import variance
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


class Shard:
    """An actor that holds one block of rows. All its state can be rebuilt from that block."""

    def __init__(self, X: Rows) -> None:
        self.X, self.pool, self.at = X, Pool(get_worker().state.nthreads), np.empty(0, np.intp)
        self.grams: dict[tuple[Kernel, Any], TiledGram] = {}

    def _gram(self, kernel: Kernel, dtype: Any) -> TiledGram:
        if (kernel, dtype) not in self.grams:
            self.grams = {key: gram for key, gram in self.grams.items() if key[0] == kernel}
            self.grams[kernel, dtype] = TiledGram(kernel, self.X, dtype, self.pool)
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

    def rounding(self, kernel: Kernel, dtype: Any, rows: Index) -> Matrix:
        return np.column_stack(self._gram(kernel, dtype).rounding(self.pool))[rows] if len(rows) else np.empty((0, 2))

    def block(self, kernel: Kernel, dtype: Any, Z: Rows, rows: Index) -> Matrix:
        return self._gram(kernel, dtype).cross(np.array(rows), Z, self.pool)

    def push(self, kernel: Kernel, dtype: Any, Z: Rows, coef: Vector, at: Index | None) -> Vector:
        """`at` is None if it is the same as last time, as it is in most rounds."""
        self.at = self.at if at is None else np.array(at)
        return self._gram(kernel, dtype).product_of_new(Z, np.array(coef), self.at, self.pool)

    def pull(self, kernel: Kernel, dtype: Any, Z: Rows, rows: Index, coef: Vector) -> Vector:
        return self._gram(kernel, dtype).product_at_new(np.array(rows), np.array(coef), Z, self.pool)
