"""The back end that runs on this machine's cores. The others override what they do differently."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram.base import SMALL, Gram
from dualsvm.gram.bytes import byte_gram
from dualsvm.gram.cache import StoredGram
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.given import CallableGram
from dualsvm.gram.layout import FEW
from dualsvm.gram.linear import LinearGram
from dualsvm.gram.prediction import on_cpu
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.model import Model
from dualsvm.rows import CHUNK, Matrix, Rows, Vector, float_rows, row_count, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool


class LocalRows(NamedTuple):
    """The training rows that one computer holds."""

    X: Rows
    numbers: range  # Of these rows, among them all.
    columns: tuple[Matrix, ...]  # Each has an entry for each row.


Ask = Callable[..., list[Any]]  # ask(name, *arguments) calls a method, with a pool added, on each computer.


class Backend:
    local = "cpu"  # The back end that computes where the rows are.

    def running(self) -> AbstractContextManager[None]:
        """Surrounds a fit or a prediction, and words the failures that are this back end's own."""
        return nullcontext()

    def to_host(self, values: Any) -> Any:
        """A user's rows, targets or weights, in a form that NumPy can read."""
        return values

    def accept(self, X: Any, check: Callable[[Any], Rows]) -> Rows:
        """The training rows, validated. `check` does that for rows that are in memory."""
        return check(X)

    def variance(self, X: Rows, weight: Vector, pool: Pool) -> float:
        return variance(X, weight, pool)

    def gram(self, kernel: Any, X: Rows, pool: Pool, largest: int | None = None) -> Gram:
        """The fastest Gram. One that is for the solver alone may be told the rows of its `largest` task."""
        n = row_count(X)
        if isinstance(kernel, Linear) and n > SMALL:
            return LinearGram(X, pool)
        if isinstance(kernel, Kernel):
            if largest and n > SMALL and (in_bytes := byte_gram(kernel, X, pool)):
                return in_bytes if largest > SMALL else in_bytes.exact(pool)
            return TiledGram(kernel, X, np.float32 if (largest or n) > SMALL else np.float64, pool)
        if callable(kernel):
            gram = CallableGram(kernel, X)
            if n > 4 * SMALL:
                sample = np.arange(0, n, n // 64)
                if _is_lopsided(gram.block(sample, sample, pool), pool):
                    return CallableGram(lambda A, B: (gram.call(A, B) + gram.call(B, A).T) / 2, X)
                return gram
            X = gram.block(np.arange(n), np.arange(n), pool)
        given = StoredGram(X)
        return StoredGram(X / 2 + X.T / 2) if _is_lopsided(given.K, pool) else given

    def spread(
        self,
        X: Rows,
        columns: tuple[Matrix, ...],
        make: Callable[[LocalRows], Any],
        job: Callable[[Ask], None],
        pool: Pool,
    ) -> None:
        """`make` an object wherever there are rows, and run a `job` that asks them things.

        If they are lost, they are made again and the job starts over.
        """
        held = make(LocalRows(X, range(X.shape[0]), columns))
        job(lambda name, *arguments: [getattr(held, name)(*arguments, pool)])

    def place(self, model: Model) -> Model:
        """A twin of `model` that predicts on this back end."""
        return on_cpu(model)


def _is_lopsided(K: Matrix, pool: Pool) -> bool:
    """Whether K is not symmetric, with a warning: SMO need not end on it. K v and K.T v show any row that differs."""
    from dualsvm.runtime.blas import one_blas_thread  # Slow to import, and a built-in kernel never comes here.

    v = np.sin(np.arange(1.0, len(K) + 1) ** 2).astype(K.dtype)
    with one_blas_thread():  # Its own threads would spin on, and take the fit's cores.
        rights, lefts = zip(*pool.map(lambda part: (K[part] @ v, v[part] @ K[part]), spans(len(K), CHUNK // len(K))))
    right, left = np.concatenate(rights), sum(lefts)
    lopsided = np.abs(right - left).max() > 1e-5 * max(np.abs(right).max(), np.abs(K[0]).max() * len(K) ** 0.5)
    if lopsided:
        warnings.warn("The kernel matrix is not symmetric. The fit uses (K + K.T) / 2.", stacklevel=2)
    return bool(lopsided)


def need_formula(kernel: Any, name: str) -> None:
    if not isinstance(kernel, Kernel):
        raise ValueError(
            f"backend={name!r} needs a built-in kernel. A precomputed or callable kernel runs with backend='cpu'."
        )


def variance(X: Rows, weight: Vector, pool: Pool) -> float:
    """The variance of all the entries, with each row counted as often as its weight says."""
    weight = weight / weight.max()  # Equal weights then give the same bits as none.
    (n, d), total = X.shape, float(weight.sum())
    if isinstance(X, np.ndarray) or n * d <= FEW:
        shift = float(X[int(weight.argmax()), 0])  # Sums about a typical value do not cancel.
        parts = pool.map(lambda part: _moments(float_rows(X[part]), weight[part], shift), spans(n, CHUNK // 4 // d))
        mean, square = (sum(moment) / (total * d) for moment in zip(*parts))
        return square - mean * mean
    counts = np.repeat(weight, np.diff(X.indptr))
    mean = np.sum(counts * X.data) / (total * d)
    return float(np.sum(counts * (X.data - mean) ** 2) + (total * d - counts.sum()) * mean**2) / (total * d)


@leaf
def _moments(X: Matrix, weight: Vector, shift: float) -> tuple[float, float]:
    first = second = 0.0
    for i in range(len(X)):
        for f in range(X.shape[1]):
            x = X[i, f] - shift
            first, second = first + weight[i] * x, second + weight[i] * x * x
    return first, second
