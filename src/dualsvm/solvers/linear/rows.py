"""Compiled arithmetic on rows, dense or sparse."""

import math
from typing import Any, TypeAlias

import numpy as np

from dualsvm.gram.panels import prefetch
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import inlined, leaf

# (values, columns, start, stop, centre, last, height). Row i is values[start[i]:stop[i]]: in the columns at the same
# places if it is sparse, and less `centre` if it is dense and so has no columns. It ends with `height` in column
# last[i]. One type for both storages means one compilation. Unsigned indices spare the test for a negative one.
Arrays: TypeAlias = tuple[Vector, Any, Any, Any, Vector, Any, float]


@inlined
def dot(X: Arrays, i: int, w: Vector) -> float:
    values, columns, start, stop, centre, last, height = X
    first, total = start[i], 0.0
    if len(columns):
        for k in range(first, stop[i]):
            total += values[k] * w[columns[k]]
    else:
        for j in range(stop[i] - first):
            total += (values[first + j] - centre[j]) * w[j]
    return total + height * w[last[i]] if height else total


@inlined
def add(X: Arrays, i: int, factor: float, w: Vector) -> None:
    values, columns, start, stop, centre, last, height = X
    first = start[i]
    if len(columns):
        for k in range(first, stop[i]):
            w[columns[k]] += factor * values[k]
    else:
        for j in range(stop[i] - first):
            w[j] += factor * (values[first + j] - centre[j])
    if height:
        w[last[i]] += factor * height


@inlined
def look_ahead(X: Arrays, order: Index, place: int) -> int:
    """Ask for the rows that come after `place`, since the processor cannot foresee a random order.

    Return a row that is further off still, whose other data the caller should ask for.
    """
    values, columns, start, stop, _, last, _ = X
    near, far = order[min(place + 2, len(order) - 1)], order[min(place + 8, len(order) - 1)]
    for k in range(start[near], min(stop[near], start[near] + np.uintp(256)), np.uintp(8)):
        prefetch(values, k)
        if len(columns):
            prefetch(columns, k)
    prefetch(start, far)
    prefetch(stop, far)
    prefetch(last, far)
    return far


@leaf
def times_rows(X: Arrays, w: Vector, out: Vector, begin: int, end: int) -> None:
    for i in range(begin, end):
        out[i] = dot(X, i, w)


@leaf
def combine_rows(X: Arrays, a: Vector, d: int, begin: int, end: int) -> Vector:
    out = np.zeros(d)
    for i in range(begin, end):
        if a[i] != 0:
            add(X, i, a[i], out)
    return out


@leaf
def add_scaled_rows(X: Arrays, rows: Index, square: Vector, out: Matrix) -> None:
    """Add sqrt(|square[t]|) times row rows[t] to out[t]."""
    for t in range(len(rows)):
        add(X, rows[t], math.sqrt(abs(square[t])), out[t])


@leaf
def square_rows(X: Arrays, out: Vector) -> None:
    """Fill `out` with each row's squared length."""
    values, columns, start, stop, centre, _, height = X
    for i in range(len(out)):
        total = height**2
        for k in range(start[i], stop[i]):
            total += (values[k] - (0.0 if len(columns) else centre[k - start[i]])) ** 2
        out[i] = total


@leaf
def square_columns(X: Arrays, weight: Vector, out: Vector) -> None:
    """Add each column's weighted sum of squares to `out`."""
    values, columns, start, stop, centre, last, height = X
    for i in range(len(weight)):
        if len(columns):
            for k in range(start[i], stop[i]):
                out[columns[k]] += weight[i] * values[k] * values[k]
        else:
            for j in range(stop[i] - start[i]):
                out[j] += weight[i] * (values[start[i] + j] - centre[j]) ** 2
        if height:
            out[last[i]] += weight[i] * height**2


@inlined
def add_outer(X: Arrays, i: int, weight: float, G: Matrix) -> None:
    """Add `weight` times row i's outer product to the upper triangle of G."""
    values, columns, start, stop, centre, last, height = X
    first, length, end = start[i], stop[i] - start[i], last[i]
    for k in range(length):
        if len(columns):
            j, factor = np.uintp(columns[first + k]), weight * values[first + k]
            for m in range(first + k, stop[i]):
                G[j, columns[m]] += factor * values[m]
        else:
            j, factor = np.uintp(k), weight * (values[first + k] - centre[k])
            for m in range(k & ~np.uintp(7), length):  # From a multiple of 8, for whole vectors.
                G[j, m] += factor * (values[first + m] - centre[m])
        if height:
            G[j, end] += factor * height
    if height:
        G[end, end] += weight * height**2


@leaf
def add_outers(X: Arrays, rows: Index, weight: Vector, G: Matrix) -> None:
    for t in range(len(rows)):
        add_outer(X, rows[t], weight[t], G)
