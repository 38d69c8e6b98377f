"""The training rows, dealt to the workers like cards: row i is row i // count of shard i % count.

So any subset of the rows, such as one class of a sorted table, is spread evenly. Workers hold nothing that cannot
be rebuilt: when one is lost, the rows are dealt again and the call is repeated.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import dask
import distributed
import numpy as np

from dualsvm.gram.dask.arrays import as_array, is_lazy
from dualsvm.gram.dask.worker import Shard, checked_block, interleave
from dualsvm.gram.duplicates import find_duplicates
from dualsvm.rows import Index, Rows, Vector

Result = TypeVar("Result")

ATTEMPTS = 4  # Of one call. More lost workers than that are no accident.
POLL = 0.1  # Seconds between two looks at the cluster's health while waiting.
NO_CLIENT = (
    "backend='dask' needs a running dask.distributed Client. Create one first, as in"
    " `with Client(address):`, or use backend='cpu'."
)
NO_SCHEDULER = "The connection to the Dask scheduler was lost. Check that it is running, connect again and refit."


class Lost(Exception):
    """A worker has gone, with its shard."""


def _arrives(future: Any) -> bool:
    """Wait up to `POLL` for a task or for an actor's reply."""
    with contextlib.suppress(TimeoutError):
        if not isinstance(future, distributed.Future):
            future.result(timeout=POLL)
        elif not future.done():  # A task's `result` that times out would cancel other threads' calls too.
            distributed.wait(future, timeout=POLL)
    return future.done()


class Deal(NamedTuple):
    """One future and one actor for each shard."""

    blocks: list[Any]
    futures: list[Any]  # Of the actors.
    actors: list[Any]

    def split(self, rows: Index) -> tuple[list[Index], list[Index]]:
        """For each shard, the positions in `rows` of those that it holds, and their numbers there."""
        count = len(self.blocks)
        numbers = rows // count
        owners = (rows - numbers * count).astype(np.uint16)  # So narrow a type is sorted in linear time.
        positions = np.split(owners.argsort(kind="stable"), np.bincount(owners, minlength=count).cumsum()[:-1])
        return positions, [numbers[some] for some in positions]


class Shards:
    """Rows that can be indexed like an array, and asked things where they lie."""

    def __init__(self, X: Any) -> None:
        try:
            self.client = distributed.get_client()
        except ValueError:
            raise RuntimeError(NO_CLIENT) from None
        with contextlib.suppress(ValueError):
            distributed.secede()  # A fit that is itself a task must free its thread for the tasks that it waits on.
        self._check_scheduler()
        if is_lazy(X):
            X = as_array(X)
            X = X[:].compute_chunk_sizes() if np.isnan(X.shape[0]) else X
            if not X.shape[0]:
                raise ValueError("Found a Dask array with 0 samples, while a minimum of 1 is required.")
        self.source, self.shape, self.lock = X, X.shape, threading.Lock()
        self.deal: Deal | None = None
        self.aim: tuple[Deal, Index, list[Index]] | None = None  # The rows of the last product, and their split.
        self.count = self.call(lambda deal: len(deal.actors))

    def call(self, request: Callable[[Deal], Result]) -> Result:
        """`request(deal)`, repeated on a new deal if a worker is lost on the way."""
        for _ in range(ATTEMPTS):
            deal = None
            try:
                with self.lock:
                    deal = self.deal = self.deal or self._deal()
                return request(deal)
            except (Lost, CancelledError, distributed.KilledWorker) as error:
                cause = error
                self._check_scheduler()
                self.release(deal)
        raise RuntimeError(
            f"Dask workers were lost {ATTEMPTS} times in a row. They may be out of memory: see their logs."
        ) from cause

    def release(self, deal: Deal | None) -> None:
        """Free the workers' memory, unless another thread has already replaced this deal."""
        with self.lock:
            if deal and deal is self.deal:
                self.deal = None
                if self.client.status == "running":
                    self.client.cancel(deal.futures + deal.blocks)

    def ask(self, deal: Deal, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every `Shard` at once, each with its own arguments."""
        try:
            replies = [getattr(actor, method)(*each) for actor, each in zip(deal.actors, arguments)]
            return [self.wait(reply, deal.futures) for reply in replies]
        except (OSError, RuntimeError, KeyError) as error:
            for _ in range(20):  # The scheduler may be the last to hear of it.
                self._check(deal.futures)
                time.sleep(POLL)
            if isinstance(error, OSError):
                raise Lost from error
            raise

    def wait(self, future: Any, needed: Sequence[Any], meanwhile: Callable[[], None] = lambda: None) -> Any:
        """The result, unless something that it `needed` is lost first: Dask itself could then wait for ever."""
        while not _arrives(future):
            self._check(needed)
            meanwhile()
        return future.result()

    def _check(self, futures: Sequence[Any]) -> None:
        self._check_scheduler()
        if any(future.status != "finished" for future in futures):
            raise Lost

    def _check_scheduler(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(NO_SCHEDULER)

    def _workers(self) -> list[str]:
        patience = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        deadline = time.monotonic() + patience
        while not (workers := sorted(self.client.nthreads())):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"The Dask cluster has had no worker for {patience:g} s. Start one with `dask worker`."
                )
            time.sleep(POLL)
            self._check_scheduler()
        return workers[: self.shape[0]]

    def _deal(self) -> Deal:
        client, X, workers = self.client, self.source, self._workers()
        hands = [X[k :: len(workers)] for k in range(len(workers))]
        places = [{"workers": [worker], "allow_other_workers": True, "pure": False} for worker in workers]
        if is_lazy(X):
            # Without fusion the hands share their tasks, so each block of the array is computed once.
            pieces = [hand.to_delayed(optimize_graph=False).ravel().tolist() for hand in hands]
            computed = iter(client.compute([piece for some in pieces for piece in some], optimize_graph=False))
            blocks = [
                client.submit(checked_block, [next(computed) for _ in some], **place)
                for some, place in zip(pieces, places)
            ]
            del computed
        else:
            try:
                blocks = [client.scatter(hand, [worker], hash=False) for hand, worker in zip(hands, workers)]
            except OSError as error:
                raise Lost from error
        futures = [client.submit(Shard, block, actor=True, **place) for block, place in zip(blocks, places)]
        return Deal(blocks, futures, [self.wait(future, ()) for future in futures])

    def by_row(self, method: str, rows: Index, *first: Any) -> Any:
        """What a method of the shards says of each of `rows`."""

        def request(deal: Deal) -> Any:
            positions, numbers = deal.split(rows)
            return interleave(self.ask(deal, method, [(*first, some) for some in numbers]), positions)

        return self.call(request)

    def __getitem__(self, rows: Index) -> Rows:
        return self.by_row("rows", rows) if is_lazy(self.source) else self.source[rows]

    @cached_property
    def duplicate_rows(self) -> Index | None:
        """Equal rows are found only if they are all in the client's memory."""
        return None if is_lazy(self.source) else find_duplicates(self.source)

    def variance(self, weight: Vector) -> float:
        def request(deal: Deal) -> list[Any]:
            return self.ask(deal, "moments", [(weight[k :: len(deal.actors)],) for k in range(len(deal.actors))])

        totals, means, variances = np.transpose(self.call(request))
        return float(np.average(variances + (means - np.average(means, weights=totals)) ** 2, weights=totals))
