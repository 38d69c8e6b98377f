"""Rows in the two forms that the engine reads: a 2-D array of any real type, or canonical CSR."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[Any]  # One dimension of float64.
Matrix: TypeAlias = NDArray[Any]
Index: TypeAlias = NDArray[np.intp]
Rows: TypeAlias = Any  # A Matrix or a csr_array; for a callable kernel, any array of objects.

CHUNK = 1 << 20  # Entries converted at a time, so that no input is ever copied to float64 whole.


class MappedRows:
    """`function(X)`, computed for a few rows at a time and never stored. Only a fit with a limit takes it.

    >>> MappedRows(np.arange(6).reshape(3, 2), np.square)[[2]]
    array([[16, 25]])
    """

    def __init__(self, X: Rows, function: Callable[[Rows], Rows]) -> None:
        self.X = X
        self.function = function
        self.shape = X.shape[0], self[:1].shape[1]

    def __getitem__(self, rows: Any) -> Rows:
        return self.function(self.X[rows] if isinstance(rows, slice) else take(self.X, rows))


def canonical(X: Any) -> sp.csr_array:
    """Any sparse matrix as float64 CSR with sorted, unique, valid indices. The caller's arrays are never changed."""
    X = sp.csr_array(X.tocsr(), dtype=np.float64)
    X.check_format(full_check=True)  # Leaves do not check indices.
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def narrow(X: sp.csr_array) -> tuple[sp.csr_array, Index]:
    """Drop the empty columns, so that width costs nothing by itself. Also return the columns that stay."""
    if X.shape[1] > 4 * X.nnz:
        columns, indices = np.unique(X.indices, return_inverse=True)
    else:
        used = np.zeros(X.shape[1], bool)
        used[X.indices] = True
        columns, indices = np.flatnonzero(used), (np.cumsum(used, dtype=X.indices.dtype) - 1).take(X.indices)
    return sp.csr_array((X.data, indices, X.indptr), shape=(X.shape[0], len(columns))), columns


def select_columns(X: sp.csr_array, columns: Index) -> tuple[sp.csr_array, Matrix]:
    """A copy of `X[:, columns]`, which ascend, at a cost that ignores the width; and which entries of `X` it holds."""
    if X.shape[1] > 16 * X.nnz:
        indices = columns.searchsorted(X.indices)
        inside = np.append(columns, -1)[indices] == X.indices
    else:
        lookup = np.full(X.shape[1], -1, np.int32)
        lookup[columns] = np.arange(len(columns))
        indices = lookup.take(X.indices)
        inside = indices >= 0
    shape = X.shape[0], len(columns)
    if inside.all():
        return sp.csr_array((X.data.copy(), indices, X.indptr.copy()), shape=shape), inside
    starts = np.concatenate([[0], np.cumsum(inside)])[X.indptr]
    return sp.csr_array((X.data[inside], indices[inside], starts), shape=shape), inside


def column_moments(X: Rows, weight: Vector) -> tuple[Vector, Vector]:
    """Each column's weighted variance and mean."""
    share = weight / weight.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        if not isinstance(X, np.ndarray):
            means = share @ X
            return np.maximum(share @ X.power(2) - means**2, 0), means
        parts = spans(len(X), CHUNK // X.shape[1])
        origin = X[weight.argmax()].astype(np.float64)  # So a constant column has a variance of exactly 0.
        means = origin + sum(share[part] @ (float_rows(X[part]) - origin) for part in parts)
        return np.sum([share[part] @ (float_rows(X[part]) - means) ** 2 for part in parts], axis=0), means


def float_rows(X: Rows) -> Matrix:
    """A few rows as the one type of array that leaves are compiled for. No copy if they are that already."""
    rows = np.ascontiguousarray(X if isinstance(X, np.ndarray) else X.toarray(), np.float64)
    return rows if rows.flags.writeable and rows.flags.aligned else rows.copy()


def row_count(X: Rows) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take(X: Rows, rows: Index) -> Rows:
    """Some rows of an array, a frame or a list, in the same kind of container."""
    if isinstance(X, list):
        return [X[row] for row in rows]
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return X.take(rows, axis=0)  # On narrow rows it is several times faster than an index.
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def spans(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
