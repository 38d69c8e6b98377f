"""The linear kernel's Gram. Its products go through w = X.T @ a, and cost one pass over the rows."""

from typing import Any

import numpy as np

from dualsvm.gram.cpu import TiledGram
from dualsvm.kernels.formulas import Linear
from dualsvm.rows import CHUNK, Index, Rows, Vector, narrow, spans
from dualsvm.runtime.threads import Pool


class LinearGram(TiledGram):
    def __init__(self, X: Rows, pool: Pool) -> None:
        super().__init__(Linear(), X if isinstance(X, np.ndarray) or not X.nnz else narrow(X)[0], np.float64, pool)

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        if min(len(rows), len(at)) < 16:
            return super().matvec(rows, coef, at, pool)
        X, size = self.X, int(CHUNK // (self.layout.entries + 1))
        w: Any = sum(coef[part] @ X[rows[part]] for part in spans(len(rows), size))
        if 3 * len(at) <= self.size:  # Otherwise, copying out the rows that are wanted costs more than the rest.
            return np.concatenate([X[at[part]] @ w for part in spans(len(at), size)])
        if X.dtype == w.dtype:
            return (X @ w)[at]
        return np.concatenate([X[part] @ w for part in spans(self.size, size)])[at]
