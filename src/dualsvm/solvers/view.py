"""A Gram as one dual problem sees it: indexed by variable, and with a cache where one pays."""

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.kernels.gram import Gram, add_rows, gather
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool
import os

CACHE_FROM = float(
    os.environ.get("CF", 100)
)  # The cost of a kernel value above which storing it beats computing it again.


class View:
    """K[i, j] = gram[rows[i], rows[j]]. With `twins`, two variables may share a row, which is computed once."""

    def __init__(
        self, gram: Gram, rows: Index, twins: bool, cache_bytes: float, pool: Pool, cache: "RowCache | None" = None
    ) -> None:
        self.gram, self.rows, self.twins, self.cache_bytes, self.pool = gram, rows, twins, cache_bytes, pool
        self.distinct, self.positions = _distinct(rows) if twins else (rows, None)
        if cache is None and gram.cost > CACHE_FROM and len(rows) > 256:
            count = len(self.distinct)
            capacity = min(count, int(cache_bytes / np.dtype(gram.dtype).itemsize / count))
            cache = RowCache(gram, self.distinct, capacity, pool) if 4 * capacity >= count else None
        self.cache = cache

    def subset(self, variables: Index) -> "View":
        return View(self.gram, self.rows[variables], self.twins, self.cache_bytes, self.pool, self.cache)

    def block(self, variables: Index) -> Matrix:
        rows = self.rows[variables]
        if self.cache and self.cache.load(rows):
            return self.cache.block(rows)
        return self.gram.values(rows, rows, self.pool)

    def matvec(self, variables: Index, coef: Vector, at: Index | None = None) -> Vector:
        """K[at][:, variables] @ coef, in float64. By default, at every variable."""
        rows, wanted = self.rows[variables], self.rows if at is None else self.rows[at]
        if self.twins:
            rows, positions = _distinct(rows)
            coef = np.bincount(positions, coef, len(rows))
            rows, coef = rows[coef != 0], coef[coef != 0]
        if not len(rows):
            return np.zeros(len(wanted))
        if self.cache and self.cache.load(rows):
            return self.cache.matvec(rows, coef, wanted)
        if not self.twins:
            return self.gram.matvec(rows, coef, wanted, self.pool)
        distinct, positions = (self.distinct, self.positions) if at is None else _distinct(wanted)
        return self.gram.matvec(rows, coef, distinct, self.pool)[positions]


def _distinct(rows: Index) -> tuple[Index, Index]:
    order = np.argsort(rows, kind="stable")  # Two ascending runs, which a stable sort merges in one pass.
    is_first, positions = np.ones(len(rows), bool), np.empty(len(rows), np.intp)
    is_first[1:] = rows[order[1:]] != rows[order[:-1]]
    positions[order] = np.cumsum(is_first) - 1
    return rows[order[is_first]], positions


class RowCache:
    """Whole rows of the matrix over `columns`, kept until there is no more room."""

    def __init__(self, gram: Gram, columns: Index, capacity: int, pool: Pool) -> None:
        self.gram, self.columns, self.pool = gram, columns, pool
        self.store, self.used = np.empty((capacity, len(columns)), gram.dtype), 0
        self.slots = np.full(len(columns), -1)
        self.position = np.empty(gram.size, np.intp)
        self.position[columns] = np.arange(len(columns))

    def load(self, rows: Index) -> bool:
        """Bring these rows in, if they fit."""
        positions = self.position[rows]
        missing = np.unique(positions[self.slots[positions] < 0])
        if self.used + len(missing) > len(self.store):
            return False
        for start in range(0, len(missing), 512):
            new = missing[start : start + 512]
            # K is symmetric, so the rows that are here already hold part of each new one.
            unknown, known = np.flatnonzero(self.slots < 0), np.flatnonzero(self.slots >= 0)
            values = self.gram.values(self.columns[new], self.columns[unknown], self.pool)
            _insert(self.store, self.used, self.slots, new, values, unknown, known)
            self.used += len(new)
            from dualsvm.solvers.decomposition import STAT
            STAT["fill"] = STAT.get("fill", 0) + values.size
        return True

    def block(self, rows: Index) -> Matrix:
        positions = self.position[rows]
        return gather(self.store, self.slots[positions], positions)

    def matvec(self, rows: Index, coef: Vector, at: Index) -> Vector:
        out = np.zeros(len(self.columns))
        add_rows(self.store, self.slots[self.position[rows]], coef, out)
        return out[self.position[at]]


@leaf
def _insert(store: Matrix, first: int, slots: Index, new: Index, values: Matrix, unknown: Index, known: Index) -> None:
    for t in range(len(new)):
        row = store[first + t]
        for k in range(len(unknown)):
            row[np.uintp(unknown[k])] = values[t, k]
    for start in range(0, len(known), 16):  # In strips, so that both sides of the transpose stay in cache.
        for t in range(len(new)):
            for k in range(start, min(start + 16, len(known))):
                column = np.uintp(known[np.uintp(k)])
                store[np.uintp(first + t), column] = store[np.uintp(slots[column]), np.uintp(new[t])]
    for t in range(len(new)):
        slots[new[t]] = first + t
