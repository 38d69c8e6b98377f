"""The linear solvers' own copy of the rows."""

import numpy as np
import scipy.sparse as sp

from dualsvm.data import Index, Matrix, Rows, Vector, narrow

DENSE_SHARE = 0.2  # With more non-zeros than this, vector arithmetic beats skipping the zeros.
FAR = 1e3  # A column's distance from 0, in units of its spread, that starts to cost the Hessian its digits.
SMALL = 1 << 13  # Entries that are not worth storing sparsely.


def _compress(X: Matrix) -> sp.csr_array:
    """Several times quicker than SciPy's conversion."""
    places, (n, d) = np.flatnonzero(X != 0), X.shape
    edges = np.searchsorted(places, np.arange(n + 1) * d)
    return sp.csr_array((X.take(places).astype(np.float64, copy=False), places % d, edges), shape=X.shape)


def _extend(X: sp.csr_array, extra: Matrix) -> sp.csr_array:
    """Append the columns `extra`, storing only the largest entry of each of their rows."""
    n, d = X.shape
    kind = sp.get_index_dtype(maxval=max(X.nnz + n, d + extra.shape[1]))
    edges, old = (X.indptr + np.arange(n + 1)).astype(kind), np.ones(X.nnz + n, bool)
    values, columns, last = np.empty(len(old)), np.empty(len(old), kind), edges[1:] - 1
    old[last] = False
    values[old], columns[old] = X.data[: X.nnz], X.indices[: X.nnz]
    values[last], columns[last] = extra.max(axis=1), d + extra.argmax(axis=1)
    return sp.csr_array((values, columns, edges), shape=(n, d + extra.shape[1]))


def repack(X: Rows, extra: Matrix) -> tuple[Rows, Index | slice]:
    """Copy `X` to the storage that suits its density, with the columns `extra` on its right: one entry in a row.

    Many empty columns are dropped, so also return the columns of `X` that stay.
    """
    columns: Index | slice = slice(None)
    n = X.shape[0]
    if sp.issparse(X):
        if X.shape[1] > 1000:
            X, columns = narrow(X)
        if X.nnz > DENSE_SHARE * n * X.shape[1] or n * X.shape[1] <= SMALL:
            X = X.toarray()
    elif X.size > SMALL and np.count_nonzero(sample := X[:: n // 200 + 1]) <= DENSE_SHARE * sample.size:
        X = _compress(X)
    if sp.issparse(X):
        return _extend(X, extra), columns
    out = np.empty((n, X.shape[1] + extra.shape[1]))
    out[:, : X.shape[1]], out[:, X.shape[1] :] = X, extra
    return out, columns


def gather_offsets(X: Rows) -> Vector | None:
    """If several dense columns lie far from 0, reflect the rows in place so that only one does. Return the mirror.

    Such columns are parallel to within rounding, and no factorisation could tell them apart. A reflection changes
    no L2 penalty, and `reflect` carries the weights either way.
    """
    if not isinstance(X, np.ndarray):
        return None
    sample = X[:: len(X) // 32 + 1]
    spread = np.abs(sample - X[0]).max(axis=0)
    far = (np.abs(X[0]) > FAR * spread) & (spread > 0)
    if np.count_nonzero(far) < 2:
        return None
    offset = X[0] * far
    axis = np.abs(offset).argmax()
    mirror = offset / offset[axis]
    mirror[axis] += (length := np.linalg.norm(mirror))
    mirror /= np.linalg.norm(mirror)
    X -= offset  # Reflected apart from the rest, whose digits it would swamp.
    reflect(X, mirror)
    X[:, axis] -= length * offset[axis]
    return mirror


def reflect(rows: Matrix, mirror: Vector | None) -> Matrix:
    """Reflect `rows` in place in the plane whose unit normal is `mirror`, if there is one."""
    if mirror is not None:
        rows -= np.outer(rows @ mirror, 2 * mirror)
    return rows
