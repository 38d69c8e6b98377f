"""Compiled arithmetic on rows, dense or sparse."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.kernels import panels
from dualsvm.runtime.leaf import leaf

# Row i is values[start[i]:stop[i]], in the columns at the same places; a dense table has no columns.
# One type for both storages means one compilation. Unsigned indices spare the test for a negative one.
Arrays: TypeAlias = tuple[Vector, Any, Any, Any]


def inlined(function: Callable[..., Any]) -> Any:
    """A leaf that others call for each row. Otherwise the call and its reference counts cost more than a short row."""
    compiled = leaf(function)
    compiled.targetoptions.update(forceinline=True, _nrt=False)
    return compiled


@inlined
def dot(X: Arrays, i: int, w: Vector) -> float:
    values, columns, start, stop = X
    first, total = start[i], 0.0
    if len(columns):
        for k in range(first, stop[i]):
            total += values[k] * w[columns[k]]
    else:
        for j in range(stop[i] - first):
            total += values[first + j] * w[j]
    return total


@inlined
def add(X: Arrays, i: int, factor: float, w: Vector) -> None:
    values, columns, start, stop = X
    first = start[i]
    if len(columns):
        for k in range(first, stop[i]):
            w[columns[k]] += factor * values[k]
    else:
        for j in range(stop[i] - first):
            w[j] += factor * values[first + j]


@inlined
def prefetch(X: Arrays, i: int) -> None:
    """Ask for a sparse row ahead of its use. The processor cannot foresee a random order."""
    values, columns, start, stop = X
    if len(columns):
        for k in range(start[i], stop[i], np.uintp(8)):
            panels.prefetch(values, k)
            panels.prefetch(columns, k)


@leaf
def times_rows(X: Arrays, w: Vector, out: Vector, begin: int, end: int) -> None:
    for i in range(begin, end):
        out[i] = dot(X, i, w)


@leaf
def combine_rows(X: Arrays, a: Vector, out: Vector, begin: int, end: int) -> None:
    for i in range(begin, end):
        if a[i] != 0:
            add(X, i, a[i], out)


@leaf
def sum_squares(X: Arrays, weight: Vector, by_row: Vector, by_column: Vector) -> None:
    values, columns, start, stop = X
    for i in range(len(start)):
        total = 0.0
        for k in range(start[i], stop[i]):
            total += values[k] ** 2
            if len(by_column):
                by_column[columns[k] if len(columns) else k - start[i]] += weight[i] * values[k] ** 2
        by_row[i] = total


@inlined
def add_outer(X: Arrays, i: int, weight: float, G: Matrix) -> None:
    values, columns, start, stop = X
    first, last = start[i], stop[i]
    for k in range(first, last):
        factor = weight * values[k]
        if len(columns):
            j = columns[k]
            for m in range(k, last):
                G[j, columns[m]] += factor * values[m]
        elif factor != 0:
            for m in range((k - first) & ~np.uintp(7), last - first):  # From a multiple of 8, for whole vectors.
                G[k - first, m] += factor * values[first + m]


@leaf
def add_outers(X: Arrays, rows: Index, weight: Vector, G: Matrix) -> None:
    for t in range(len(rows)):
        add_outer(X, rows[t], weight[t], G)
