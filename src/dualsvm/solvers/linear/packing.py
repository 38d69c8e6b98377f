"""The storage in which the linear solvers read the rows: the caller's own, wherever that serves."""

import numpy as np
import scipy.sparse as sp

from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, narrow, spans

DENSE_SHARE = 0.2  # With more non-zeros than this, vector arithmetic beats skipping the zeros.
FAR = 1e3  # A column's distance from 0, in units of its spread, that starts to cost the Hessian its digits.
SMALL = 1 << 13  # Entries that are not worth storing sparsely.
CHEAP_COPY = 1 << 22  # Entries whose copy nobody will notice.


def pack(X: Rows) -> tuple[Rows, Index | slice]:
    """Return `X` in the storage that suits its density, and which columns stay, since many empty ones are dropped."""
    n, d = X.shape
    if not sp.issparse(X):
        sample = X[:: n // 200 + 1]
        if X.size > SMALL and np.count_nonzero(sample) <= DENSE_SHARE * sample.size:
            return _compress(X), slice(None)
        # Reading float32 needs its own compilation, which only a large table repays.
        dtype = np.promote_types(X.dtype, np.float32) if X.size > CHEAP_COPY else np.float64
        return np.require(X, dtype, ["C", "ALIGNED"]), slice(None)
    X, columns = narrow(X) if d > max(1000, X.nnz / 30) else (X, slice(None))
    if X.nnz > DENSE_SHARE * n * X.shape[1] or n * X.shape[1] <= SMALL:
        return X.toarray(), columns
    index = sp.get_index_dtype(maxval=max(X.nnz, *X.shape))
    arrays = np.ascontiguousarray(X.data), np.ascontiguousarray(X.indices, index), X.indptr.astype(index)
    return sp.csr_array(arrays, shape=X.shape), columns


def _compress(X: Matrix) -> sp.csr_array:
    """Several times quicker than SciPy's conversion, and with no large temporary."""
    n, d = X.shape
    values, columns, counts = [], [], [np.zeros(1, np.intp)]
    for part in spans(n, CHUNK // d):
        places = np.flatnonzero(X[part] != 0)
        values.append(X[part].take(places))
        columns.append((places % d).astype(np.int32))
        counts.append(np.diff(places.searchsorted(np.arange(part.stop - part.start + 1) * d)))
    edges = np.concatenate(counts).cumsum()
    edges = edges.astype(sp.get_index_dtype(maxval=edges[-1]))
    return sp.csr_array((np.concatenate(values, dtype=np.float64), np.concatenate(columns), edges), shape=X.shape)


def gather_offsets(X: Rows) -> tuple[Rows, Vector | None]:
    """If several dense columns lie far from 0, reflect the rows so that only one does. Return them, and the mirror.

    Such columns are parallel to within rounding, and no factorisation could tell them apart. A reflection changes
    no L2 penalty, and `reflect` carries the weights either way.
    """
    if not isinstance(X, np.ndarray):
        return X, None
    first = X[0].astype(np.float64)
    spread = np.abs(X[:: len(X) // 32 + 1] - first).max(axis=0)
    far = (np.abs(first) > FAR * spread) & (spread > 0)
    if np.count_nonzero(far) < 2:
        return X, None
    offset = first * far
    axis = np.abs(offset).argmax()
    mirror = offset / offset[axis]
    length = np.linalg.norm(mirror)
    mirror[axis] += length
    mirror /= np.linalg.norm(mirror)
    X = reflect(X - offset, mirror)  # The offset is reflected apart from the rest, whose digits it would swamp.
    X[:, axis] -= length * offset[axis]
    return X, mirror


def reflect(rows: Matrix, mirror: Vector | None) -> Matrix:
    """Reflect `rows` in the plane whose unit normal is `mirror`, if there is one."""
    return rows if mirror is None else rows - np.outer(rows @ mirror, 2 * mirror)
