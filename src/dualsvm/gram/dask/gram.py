"""A Gram whose rows live on the workers. Work that is not worth a round trip is done here, on rows fetched once."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from dualsvm.gram.base import SMALL, Gram, Request, Rounding
from dualsvm.gram.cpu import TiledGram
from dualsvm.gram.dask.shards import Placement, Shards, interleave
from dualsvm.gram.dask.worker import Precision, Work, local_gram
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.rows import Index, Matrix, Rows, Vector, spans
from dualsvm.runtime.threads import Pool

ROUND_TRIP = 2e8  # The multiply-adds that the client could do while it waits for the workers.
SENDING = 500  # The multiply-adds that sending one kernel value costs.
LONGEST = 1.5e10  # The most that one round trip asks of one worker, so that Ctrl-C is heard.
FETCHED = 1 << 23  # The most entries of fetched rows that the client holds, or sends in one round trip.


class Piece(NamedTuple):
    """Part of a request for the workers. The shorter of its two sets of rows is sent, and the longer stays there."""

    out: Matrix  # Its answer is added to this.
    sent: Index
    work: Work  # With `sent` still to be fetched, and `own` still to be split.


class DaskGram(Gram):
    threadsafe = False
    callers = 16  # Enough for a round trip to carry the requests of many pairs of classes.
    longest = 1e11  # It cuts long requests itself.

    def __init__(self, kernel: Kernel, shards: Shards, precision: Precision, cost: float) -> None:
        self.kernel = kernel
        self.shards = shards
        self.precision = precision
        self.cost = cost
        self.size = shards.shape[0]
        self.dtype = np.float32 if precision is Precision.SINGLE else np.float64
        self.capacity = max(1, int(FETCHED / cost))  # In rows.
        self._fetched: tuple[Index, TiledGram] | None = None  # Ascending rows, and a local Gram of them.
        self._lock = threading.Lock()  # Guards those.
        self._twins: dict[Precision, DaskGram] = {precision: self}

    @classmethod
    def fastest(cls, kernel: Kernel, shards: Shards, largest: int | None = None) -> Self:
        """In float32, if every shard's rows survive that."""
        is_double = (largest or shards.shape[0]) <= SMALL or isinstance(kernel, Linear)
        precision = Precision.DOUBLE if is_double else Precision.SINGLE
        single, costs = zip(*shards.call(lambda placement: shards.ask_all(placement, "lay_out", kernel, precision)))
        return cls(kernel, shards, precision if all(single) else Precision.DOUBLE, max(costs))

    def _twin(self, precision: Precision) -> "DaskGram":
        return self._twins.setdefault(precision, DaskGram(self.kernel, self.shards, precision, 2 * self.cost))

    def exact(self, pool: Pool) -> Gram:
        return self._twin(Precision.DOUBLE) if self.precision is Precision.SINGLE else self

    def refine(self, pool: Pool) -> Gram | None:
        return self._twin(Precision.REFINED) if self.precision is Precision.DOUBLE and self.kernel.euclidean else None

    def rounding(self, pool: Pool) -> Rounding:
        if "_rounding" not in vars(self):
            table = self.shards.by_row("rounding", np.arange(self.size), self.kernel, self.precision)
            self._rounding = Rounding(*np.ascontiguousarray(table.T))
        return self._rounding

    def duplicate_rows(self, pool: Pool) -> Index | None:
        return self.shards.duplicate_rows

    def block(self, rows: Index, at: Index, pool: Pool) -> Matrix:
        return self.serve([Request(rows, None, at)], pool)[0]

    def matvec(self, rows: Index, coef: Vector, at: Index, pool: Pool) -> Vector:
        return self.serve([Request(rows, coef, at)], pool)[0]

    def serve(self, requests: Sequence[Request], pool: Pool) -> list[Matrix]:
        """One round trip fetches the rows that the client needs, and one carries all the work for the workers."""
        answers = [
            np.zeros((len(rows), len(at)), self.dtype) if coef is None else np.zeros(len(at))
            for rows, coef, at in requests
        ]
        # A block is worth sending for only if its values cost more to compute than to send.
        works = [
            len(rows) * len(at) * self.cost * (coef is not None or self.cost > SENDING) for rows, coef, at in requests
        ]
        local, remote = [], []
        for request, work, out in zip(requests, works, answers):
            rows, coef, at = request
            fits = len(at) <= max(self.capacity, len(rows)) if coef is None else len(rows) + len(at) <= self.capacity
            if not len(rows) or not len(at):
                continue
            if (fits or self.size <= self.capacity) and (not work or sum(works) < ROUND_TRIP):
                local.append((request, out))
            else:
                remote.append((request, out))
        with self._lock:
            self._compute_here(local, pool)
            for some in self._round_trips([piece for request, out in remote for piece in self._cut(request, out)]):
                pool.check()
                self._compute_there(some)
        return answers

    def _compute_here(self, requests: list[tuple[Request, Matrix]], pool: Pool) -> None:
        wanted = [indices for (rows, _, at), _ in requests for indices in (rows, at)]
        if self.size > self.capacity < sum(map(len, wanted)) and len(requests) > 1:
            for request in requests:
                self._compute_here([request], pool)
            return
        if wanted and self._find(np.concatenate(wanted)) is None:
            held = np.arange(self.size) if self.size <= self.capacity else np.unique(np.concatenate(wanted))
            self._fetched = held, local_gram(self.kernel, self.shards[held], self.precision, pool)
        for (rows, coef, at), out in requests:
            here = self._find(rows)
            there = here if at is rows else self._find(at)
            assert self._fetched and here is not None and there is not None
            out[:] = self._fetched[1].serve([Request(here, coef, there)], pool)[0]

    def _find(self, rows: Index) -> Index | None:
        """The positions of these rows among those that were fetched last, if they are all there."""
        if self._fetched is None:
            return None
        held = self._fetched[0]
        if len(held) == self.size:
            return rows
        positions = np.minimum(held.searchsorted(rows), len(held) - 1)
        return positions if (held[positions] == rows).all() else None

    def _take(self, rows: Index) -> Rows:
        positions = self._find(rows)
        return self._fetched[1].X[positions] if self._fetched and positions is not None else self.shards[rows]

    def _cut(self, request: Request, out: Matrix) -> list[Piece]:
        rows, coef, at = request
        size = int(min(self.capacity, LONGEST * self.shards.count / self.cost / max(len(rows), len(at))))
        if coef is None:
            return [Piece(out[part], rows[part], Work(None, at)) for part in spans(len(rows), size)]
        if isinstance(self.kernel, Linear):  # One row, w, stands for them all.
            w = sum(sp.csr_array(coef[None, part]) @ self._take(rows[part]) for part in spans(len(rows), self.capacity))
            return [Piece(out, rows[:0], Work(w, at, sent_coef=np.ones(1)))]
        if len(at) < len(rows):
            return [Piece(out[part], at[part], Work(None, rows, own_coef=coef)) for part in spans(len(at), size)]
        return [Piece(out, rows[part], Work(None, at, sent_coef=coef[part])) for part in spans(len(rows), size)]

    def _round_trips(self, pieces: list[Piece]) -> Iterator[list[Piece]]:
        """Runs of the pieces, each as long as one round trip may be."""
        run: list[Piece] = []
        load = 0.0
        for piece in pieces:
            work = len(piece.sent) * len(piece.work.own) * self.cost / self.shards.count
            share = max(len(piece.sent) / self.capacity, work / LONGEST)
            if run and load + share > 1:
                yield run
                run, load = [], 0.0
            run.append(piece)
            load += share
        if run:
            yield run

    def _compute_there(self, pieces: list[Piece]) -> None:
        sent = np.concatenate([piece.sent for piece in pieces])
        X: Rows = self._take(sent) if len(sent) else None
        start, works = 0, []
        for _, rows, work in pieces:
            works.append(work._replace(sent=X[start : start + len(rows)]) if len(rows) else work)
            start += len(rows)

        def request(placement: Placement) -> list[Matrix]:
            splits = [placement.split(work.own) for work in works]
            shares: list[list[Work]] = [[] for _ in placement.actors]
            for work, (positions, numbers) in zip(works, splits):
                for share, some, own in zip(shares, positions, numbers):
                    share.append(
                        work._replace(own=own, own_coef=None if work.own_coef is None else work.own_coef[some])
                    )
            replies = self.shards.ask(placement, "serve", [(self.kernel, self.precision, share) for share in shares])
            return [
                interleave(parts, positions).T if work.own_coef is None else np.sum(parts, axis=0)
                for work, (positions, _), parts in zip(works, splits, zip(*replies))
            ]

        for piece, answer in zip(pieces, self.shards.call(request)):
            piece.out[:] += answer
