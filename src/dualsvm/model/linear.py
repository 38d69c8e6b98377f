"""A linear model's scores."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.panels import prefetch
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.jit import leaf

AHEAD = 16  # Entries between asking for a feature's weights and using them.


def linear_scores(X: Rows, coef: Any) -> Matrix:
    """`X @ coef.T`. Each is an array or CSR with valid indices."""
    if not sp.issparse(X) and X.dtype != np.float64 and X.size > CHUNK:
        return np.concatenate([X[part] @ coef.T for part in spans(len(X), CHUNK // X.shape[1])])
    many_classes = isinstance(coef, np.ndarray) and coef.shape[1:] == X.shape[1:] and len(coef) > 2
    if sp.issparse(X) and many_classes and X.nnz * len(coef) > 4 * CHUNK:
        W = np.ascontiguousarray(coef.T, np.float64)
        scores = np.zeros((X.shape[0], len(coef)))
        _add_scores(np.asarray(X.data, np.float64), X.indices, X.indptr, W, scores)
        return scores
    scores = X @ coef.T
    return scores.toarray() if sp.issparse(scores) else scores


@leaf
def _add_scores(values: Vector, columns: Index, starts: Index, W: Matrix, scores: Matrix) -> None:
    """The weights of many classes outgrow the cache, and SciPy's product spends half its time waiting for them."""
    k = W.shape[1]
    for i in range(len(scores)):
        for e in range(starts[i], starts[i + 1]):
            coming = columns[min(e + AHEAD, len(columns) - 1)] * k
            for m in range(0, k + 7, 8):
                prefetch(W, coming + m)
            x, j = values[e], np.uintp(columns[e])
            for m in range(np.uintp(k)):
                scores[i, m] += x * W[j, m]
