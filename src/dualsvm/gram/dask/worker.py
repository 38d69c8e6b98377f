"""What runs on a worker."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from distributed import get_worker

from dualsvm.gram.backends import LocalRows, variance
from dualsvm.gram.cpu import TiledGram
from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import Index, Matrix, Rows, Vector, canonical
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.threads import Pool


class Precision(enum.Enum):
    SINGLE = enum.auto()  # float32, if the rows survive it.
    DOUBLE = enum.auto()
    REFINED = enum.auto()  # float64, with distances from differences.


class Work(NamedTuple):
    """Kernel values between some `sent` rows and a worker's `own`, or their product with the coefficients of either."""

    sent: Rows
    own: Index
    sent_coef: Vector | None = None
    own_coef: Vector | None = None


def local_gram(kernel: Kernel, X: Rows, precision: Precision, pool: Pool) -> Any:
    gram = TiledGram(kernel, X, np.float32 if precision is Precision.SINGLE else np.float64, pool)
    return (gram.refine(pool) or gram) if precision is Precision.REFINED else gram


def stack(parts: list[Rows]) -> Rows:
    if any(map(sp.issparse, parts)):
        return canonical(sp.vstack([sp.csr_array(part) for part in parts]))
    return np.concatenate(parts)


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
        self.X = X
        self.pool = Pool(get_worker().state.nthreads)
        self.grams: dict[tuple[Kernel, Precision], TiledGram] = {}

    def _gram(self, kernel: Kernel, precision: Precision) -> TiledGram:
        if (kernel, precision) not in self.grams:
            self.grams = {key: gram for key, gram in self.grams.items() if key[0] == kernel}
            self.grams[kernel, precision] = local_gram(kernel, self.X, precision, self.pool)
        return self.grams[kernel, precision]

    def rows(self, rows: Index) -> Rows:
        return self.X[rows]

    def moments(self, weight: Vector) -> tuple[float, float, float]:
        """The total weight, and the mean and the variance of the entries."""
        if not (total := weight.sum()):
            return 0.0, 0.0, 0.0
        sums = self.X.sum(axis=1, dtype=np.float64)
        return total, np.sum(weight * sums) / total / self.X.shape[1], variance(self.X, weight, self.pool)

    def lay_out(self, kernel: Kernel, precision: Precision) -> tuple[bool, float]:
        """Whether these rows are computed in float32, and the cost of one value."""
        gram = self._gram(kernel, precision)
        return gram.dtype == np.float32, gram.cost

    def rounding(self, kernel: Kernel, precision: Precision, rows: Index) -> Matrix:
        return np.column_stack(self._gram(kernel, precision).rounding(self.pool))[rows]

    def serve(self, kernel: Kernel, precision: Precision, works: list[Work]) -> list[Matrix]:
        gram = self._gram(kernel, precision)

        def answer(sent: Rows, own: Index, sent_coef: Vector | None, own_coef: Vector | None) -> Matrix:
            own = own.astype(np.intp)
            if sent_coef is not None:
                return gram.product_of_new(sent, sent_coef.copy(), own, self.pool)  # What arrives may be read-only.
            if own_coef is not None:
                return gram.product_at_new(own, own_coef.copy(), sent, self.pool)
            return gram.cross(own, sent, self.pool)

        return [answer(*work) for work in works]

    def hold(self, make: Callable[[LocalRows], Any], numbers: range, columns: list[Matrix]) -> None:
        """Keep an object that works on these rows, as `Backend.spread` asks."""
        self.held = make(LocalRows(self.X, numbers, tuple(map(np.array, columns))))

    def ask_held(self, name: str, *arguments: Any) -> Any:
        with one_blas_thread():
            return getattr(self.held, name)(*arguments, self.pool)
