"""Kernel values from a kernel's formula, with NumPy and SciPy alone."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.kernels.formulas import Kernel
from dualsvm.rows import CHUNK, Matrix, Rows, Vector, narrow, select_columns, spans

CENTRE_SAMPLE = 63  # Rows whose median stands for that of all. Odd, so that the median is a value of its column.
CANCELLED = 1e-4  # A squared distance under this share of the squared norms has lost four digits in the expansion.
TERMS = 1 << 16  # Terms computed at a time. So many stay in the CPU's cache.


class NumpyGram:
    """The kernel between some vectors, dense or CSR, and new rows."""

    def __init__(self, kernel: Kernel, vectors: Rows) -> None:
        self.kernel = kernel
        self.vectors = vectors
        self.centre = central_row(vectors) if kernel.euclidean else None
        self.shifted = vectors if self.centre is None else shift(vectors, self.centre)
        self.columns: Any = None  # Those that sparse vectors use.
        if sp.issparse(vectors):
            self.shifted, self.columns = narrow(self.shifted)
        self.norms = squared_norms(self.shifted)

    def cross(self, X: Rows) -> Matrix:
        """A row for each vector, and a column for each row of `X`."""
        X = sp.csr_array(X, dtype=np.float64) if sp.issparse(self.vectors) else dense(X)
        if self.kernel.dot_product:
            sums = self._dots(X)
        elif self.kernel.euclidean:
            sums = self._squared_distances(X)
        else:
            sums = np.column_stack([self._term_sums(X[row : row + 1]) for row in range(X.shape[0])])
        return self.kernel.evaluate(sums, self.norms[:, None], squared_norms(X), np)

    def _dots(self, X: Rows) -> Matrix:
        return dense(self.shifted @ (X if self.columns is None else select_columns(X, self.columns)[0]).T)

    def _squared_distances(self, X: Rows) -> Matrix:
        """From norms and dot products, which is quick; and again from differences where those have cancelled."""
        shifted = shift(X, self.centre)
        norms = self.norms[:, None] + squared_norms(shifted)
        distances = self._dots(-2 * shifted)
        distances += norms
        norms *= CANCELLED
        vectors, rows = np.divmod(np.flatnonzero(distances < norms), X.shape[0])
        for part in spans(len(rows), CHUNK * X.shape[0] // max(1, X.size)):
            distances[vectors[part], rows[part]] = squared_norms(self.vectors[vectors[part]] - X[rows[part]])
        return distances

    def _term_sums(self, x: Rows) -> Vector:
        """Each vector's sum of the kernel's terms against one row."""
        term = self.kernel.term
        if not sp.issparse(x):
            parts = spans(len(self.vectors), TERMS // x.shape[1])
            return np.concatenate([term(x, self.vectors[part], np).sum(axis=1) for part in parts])
        # First as if each vector were zero; then each of its entries puts that right.
        zero = term(0.0, 0.0, np)
        against_zero = term(x.data, 0.0, np).sum() + (x.shape[1] - x.nnz) * zero
        Z = self.shifted
        there = dense(select_columns(x, self.columns)[0])[0, Z.indices]
        changes = term(there, Z.data, np) - term(there, 0.0, np)
        return against_zero + sp.csr_array((changes, Z.indices, Z.indptr), shape=Z.shape).sum(axis=1)


def dense(X: Rows) -> Matrix:
    return np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)


def squared_norms(X: Rows) -> Vector:
    return (X * X).sum(axis=1) if sp.issparse(X) else np.einsum("ij,ij->i", X, X)


def central_row(X: Rows) -> Any:
    """Each column's median in a sample of the rows, as one row in their storage. A mostly empty column's is 0."""
    sample = X[np.linspace(0, X.shape[0] - 1, CENTRE_SAMPLE).astype(np.intp)]
    if not sp.issparse(X):
        return np.sort(sample, axis=0)[CENTRE_SAMPLE // 2, None]
    columns, counts = np.unique(sample.indices, return_counts=True)
    columns = columns[counts > CENTRE_SAMPLE // 2]
    medians = central_row(select_columns(sample, columns)[0].toarray())[0]
    return sp.csr_array((medians, columns, [0, len(columns)]), shape=(1, X.shape[1]))


def shift(X: Rows, centre: Any) -> Rows:
    """`X` less a row from `central_row`."""
    if not sp.issparse(X):
        return X - centre
    return X - centre[np.zeros(X.shape[0], np.intp)] if centre.nnz else X
