"""A Gram as one dual problem sees it: indexed by variable, and with a cache where one pays."""

import numpy as np

from dualsvm.gram.base import SMALL, Gram, add_rows, gather
from dualsvm.rows import CHUNK, Index, Matrix, Vector, spans
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.threads import Pool
from dualsvm.runtime.turns import give_turn, take_turn

CACHE_FROM = 100  # The cost of a kernel value above which storing it beats computing it again.


class View:
    """K[i, j] = gram[rows[i], rows[j]]. With `twins`, two variables may share a row, which is computed once."""

    def __init__(
        self, gram: Gram, rows: Index, twins: bool, cache_bytes: float, pool: Pool, cache: "RowCache | None" = None
    ) -> None:
        self.gram, self.rows, self.twins, self.cache_bytes, self.pool = gram, rows, twins, cache_bytes, pool
        self.distinct, self.positions = _distinct(rows) if twins else (rows, rows)
        if cache is None and gram.cost > CACHE_FROM and len(rows) > SMALL:
            count = len(self.distinct)
            capacity = min(count, int(cache_bytes / np.dtype(gram.dtype).itemsize / count))
            cache = RowCache(gram, self.distinct, capacity, pool) if 4 * capacity >= count else None
        self.cache = cache

    def subset(self, variables: Index) -> "View":
        return View(self.gram, self.rows[variables], self.twins, self.cache_bytes, self.pool, self.cache)

    def block(self, variables: Index) -> Matrix:
        rows = self.rows[variables]
        if self.cache:
            return self.cache.block(rows)
        if len(rows) > 1.5 * len(self.distinct):  # Most rows are here twice.
            positions = self.positions[variables]
            return gather(self.gram.block(self.distinct, self.distinct, self.pool), positions, positions)
        return self.gram.block(rows, rows, self.pool)

    def matvec(self, variables: Index, coef: Vector, at: Index | None = None) -> Vector:
        """K[at][:, variables] @ coef, in float64. By default, at every variable."""
        rows, wanted = self.rows[variables], self.rows if at is None else self.rows[at]
        if self.twins and len(rows) > 500:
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
        self.offered = 0  # How many rows were not here when they joined a working set.
        self.position = np.empty(gram.size, np.intp)
        self.position[columns] = np.arange(len(columns))

    def load(self, rows: Index) -> bool:
        """Bring these rows in, if they fit."""
        wanted = np.zeros(len(self.columns), bool)
        wanted[self.position[rows]] = True
        missing = (wanted & (self.slots < 0)).nonzero()[0]
        end, count = self.used + len(missing), len(self.columns)
        if end > len(self.store):
            return False
        most_move = 0 < 0.85 * self.offered < end and 10 * end > count
        if len(missing) and count == len(self.store) and (3 * end > count or most_move):
            self._load_all()
        elif len(missing):
            for part in spans(len(missing), CHUNK // count + 64):
                new = missing[part]
                self.store[self.used : self.used + len(new)] = self.gram.block(
                    self.columns[new], self.columns, self.pool
                )
                self._enter(new)
        return True

    def _enter(self, new: Index) -> None:
        self.slots[new], self.used = np.arange(self.used, self.used + len(new)), self.used + len(new)

    def _load_all(self) -> None:
        """So many rows are wanted that the rest are worth having: by symmetry, they cost far less all at once."""
        missing = (self.slots < 0).nonzero()[0]
        for part in spans(len(missing), 192):
            self._complete(missing[part], missing[part.start :])

    def _complete(self, new: Index, unknown: Index) -> None:
        values, out = self.gram.block(self.columns[new], self.columns[unknown], self.pool), self.store[self.used :]
        shares = spans(len(new), max(len(new) // self.pool.threads, 100_000 // len(self.columns)))
        self.pool.map(lambda some: _mirror(out[some], new[some], values[some], unknown, self.store, self.slots), shares)
        self._enter(new)

    def block(self, rows: Index) -> Matrix:
        """Many rows of a working set never move, so none is loaded for this."""
        positions = self.position[rows]
        slots = self.slots[positions]
        absent = (slots < 0).nonzero()[0]
        self.offered += len(absent)
        new = rows[absent]
        corner = self.gram.block(new, new, self.pool) if len(new) else self.store[:0]
        return _block(self.store, slots, positions, absent, corner)

    def matvec(self, rows: Index, coef: Vector, at: Index) -> Vector:
        out = np.zeros(len(self.columns))
        add_rows(self.store, self.slots[self.position[rows]], coef, out)
        return out[self.position[at]]


@leaf
def _mirror(out: Matrix, new: Index, values: Matrix, unknown: Index, store: Matrix, slots: Index) -> None:
    """Whole rows `new`, from their `values` in the columns that are `unknown` and from the stored rows' columns."""
    give_turn()
    for start in range(0, len(slots), 16):  # In strips, so that both sides of the transpose stay in cache.
        for column in range(np.uintp(start), np.uintp(min(start + 16, len(slots)))):
            if slots[column] >= 0:
                row = store[slots[column]]
                for t in range(len(new)):
                    out[t, column] = row[np.uintp(new[t])]
    for t in range(len(new)):
        for k in range(len(unknown)):
            out[t, np.uintp(unknown[k])] = values[t, k]
    take_turn()


@leaf
def _block(store: Matrix, slots: Index, positions: Index, absent: Index, corner: Matrix) -> Matrix:
    give_turn()
    K = np.empty((len(slots), len(slots)), store.dtype)
    for i in range(len(slots)):
        if slots[i] >= 0:
            row = store[slots[i]]
            for j in range(len(slots)):
                K[i, j] = row[np.uintp(positions[j])]
    for k, i in enumerate(absent):
        for j in range(len(slots)):
            K[i, j] = K[j, i]
        for t in range(len(absent)):
            K[i, np.uintp(absent[t])] = corner[k, t]
    take_turn()
    return K
