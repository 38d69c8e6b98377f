"""Grams whose values come from the user: a matrix, or a function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import Gram
from dualsvm.rows import Index, Matrix, Rows, float_rows, row_count, take
from dualsvm.runtime.threads import Pool


class ColumnsGram(Gram):
    """Prediction from a precomputed kernel: each new row already holds its values against all the training rows."""

    def __init__(self, support: Index) -> None:
        self.support, self.size = support, len(support)

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        return float_rows(X[:, self.support[rows]].T)


class CallableGram(Gram):
    """`kernel(A, B)` gives the matrix between two sets of rows, which may be any objects."""

    cost = 1000.0  # A guess, high enough that its values are cached.
    callers = 1  # It need not be thread-safe.

    def __init__(self, kernel: Callable[[Any, Any], Any], X: Rows) -> None:
        self.kernel, self.X, self.size = kernel, X, row_count(X)

    def call(self, A: Rows, B: Rows) -> Matrix:
        K, shape = self.kernel(A, B), (row_count(A), row_count(B))
        K = float_rows(K if sp.issparse(K) else np.asarray(K))
        if K.shape != shape:
            raise ValueError(
                f"The kernel returned shape {K.shape} for {shape[0]} and {shape[1]} rows; it must return {shape}."
            )
        if not np.isfinite(K).all():
            raise ValueError("The kernel returned NaN or infinity.")
        return K

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        return self.call(take(self.X, rows), take(self.X, at))

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        return float_rows(self.call(X, take(self.X, rows)).T)
