"""A Gram whose rows live on the workers. Work that is not worth a round trip is done here, on rows fetched once."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import SMALL, Gram, Rounding
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.dask.shards import Deal, Shards
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.rows import Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.threads import Pool

ROUND_TRIP = 2e8  # The multiply-adds that the client could do while it waits for the workers.
SENDING = 500  # The multiply-adds that sending one kernel value costs.
LONGEST = 1.5e10  # The most that one call asks of one worker, so that Ctrl-C is heard.
NEAR = 1 << 23  # The most entries of fetched rows that the client holds, or sends in one call.


class DaskGram(Gram):
    threadsafe = False
    callers = 1
    longest = 1e11  # It cuts long requests itself.

    def __init__(self, kernel: Kernel, shards: Shards, dtype: Any, cost: float) -> None:
        self.kernel, self.shards, self.size, self.dtype, self.cost = kernel, shards, shards.shape[0], dtype, cost
        self.capacity = max(1, int(NEAR / cost))
        self._near: TiledGram | None = None  # Over the rows that were fetched last.
        self._held, self._slots = np.empty(0, np.intp), np.full(self.size, -1)
        self._exact: DaskGram | None = None

    @classmethod
    def fastest(cls, kernel: Kernel, shards: Shards) -> Self:
        """In float32, if every shard's rows survive that."""
        dtype = np.float32 if shards.shape[0] > SMALL and not isinstance(kernel, Linear) else np.float64
        replies = shards.call(lambda deal: shards.ask(deal, "lay_out", [(kernel, dtype)] * len(deal.actors)))
        survive, costs = zip(*replies)
        return cls(kernel, shards, dtype if all(survive) else np.float64, max(costs))

    def exact(self, pool: Pool) -> Gram:
        if self.dtype == np.float64:
            return self
        self._exact = self._exact or DaskGram(self.kernel, self.shards, np.float64, 2 * self.cost)
        return self._exact

    def rounding(self, pool: Pool) -> Rounding:
        if "_rounding" not in vars(self):
            table = self.shards.by_row("rounding", np.arange(self.size), self.kernel, self.dtype)
            self._rounding = Rounding(*np.ascontiguousarray(table.T))
        return self._rounding

    def duplicate_rows(self, pool: Pool) -> Index | None:
        return self.shards.duplicate_rows

    def _fetch(self, rows: Index, at: Index, pool: Pool) -> tuple[TiledGram, Index, Index]:
        """A local Gram that holds both sets of rows, and their numbers in it. A shrunk problem is fetched once."""
        if self._near is None or min(self._slots[rows].min(initial=0), self._slots[at].min(initial=0)) < 0:
            wanted = np.sort(np.concatenate([rows, at]))
            wanted = wanted[np.diff(wanted, prepend=-1) > 0]
            self._near = TiledGram(self.kernel, self.shards[wanted], self.dtype, pool)
            self._slots[self._held] = -1
            self._held, self._slots[wanted] = wanted, np.arange(len(wanted))
        return self._near, self._slots[rows], self._slots[at]

    def _take(self, rows: Index) -> Rows:
        slots = self._slots[rows]
        return self._near.X[slots] if self._near and slots.min() >= 0 else self.shards[rows]

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        dear = self.cost > SENDING and len(rows) * len(at) * self.cost > ROUND_TRIP
        if dear or len(at) > max(self.capacity, len(rows)):
            pool.check()
            K = self.shards.by_row("block", at, self.kernel, self.dtype, self._take(rows))
            return np.ascontiguousarray(K.T, self.dtype)
        near, rows, at = self._fetch(rows, at, pool)
        return near.block(rows, at, pool).astype(self.dtype, copy=False)

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        if not len(rows) or not len(at):
            return np.zeros(len(at))
        if len(rows) * len(at) * self.cost < ROUND_TRIP and len(rows) + len(at) <= self.capacity:
            near, rows, at = self._fetch(rows, at, pool)
            return near.matvec(rows, coef, at, pool)
        if isinstance(self.kernel, Linear):  # One row, w, stands for them all.
            w = sum(sp.csr_array(coef[None, part]) @ self._take(rows[part]) for part in spans(len(rows), self.capacity))
            return self._push(w, np.ones(1), at, pool)
        # The shorter of the two sets of rows travels, and the longer stays where it is.
        size = int(min(self.capacity, LONGEST * self.shards.count / self.cost / max(len(rows), len(at))))
        if len(at) < len(rows):
            return np.concatenate([self._pull(self._take(at[some]), rows, coef, pool) for some in spans(len(at), size)])
        out = np.zeros(len(at))
        for part in spans(len(rows), size):
            out += self._push(self._take(rows[part]), coef[part], at, pool)
        return out

    def _push(self, Z: Rows, coef: Vector, at: Index, pool: Pool) -> Vector:
        """k(rows `at`, Z) @ coef"""

        def request(deal: Deal) -> Vector:
            aim, self.shards.aim, out = self.shards.aim, None, np.empty(len(at))
            numbers: list[Any] = [None] * len(deal.actors)
            if aim is None or aim[0] is not deal or not np.array_equal(aim[1], at):
                positions, numbers = deal.split(at)
                aim = deal, at.copy(), positions
            replies = self.shards.ask(deal, "push", [(self.kernel, self.dtype, Z, coef, n) for n in numbers])
            for some, reply in zip(aim[2], replies):
                out[some] = reply
            self.shards.aim = aim
            return out

        pool.check()
        return self.shards.call(request)

    def _pull(self, Z: Rows, rows: Index, coef: Vector, pool: Pool) -> Vector:
        """k(Z, `rows`) @ coef"""

        def request(deal: Deal) -> Vector:
            shares = [(self.kernel, self.dtype, Z, numbers, coef[some]) for some, numbers in zip(*deal.split(rows))]
            return np.sum(self.shards.ask(deal, "pull", shares), axis=0)

        pool.check()
        return self.shards.call(request)
