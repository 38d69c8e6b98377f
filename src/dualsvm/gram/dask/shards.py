"""The training rows on the workers: row i is row i // count of shard i % count.

So any subset of the rows, such as one class of a sorted table, is spread evenly. Workers hold nothing that cannot
be rebuilt: when one is lost, the rows are placed again and the call is repeated.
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

from dualsvm.gram.backends import Ask, LocalRows
from dualsvm.gram.dask import as_array, in_use, is_lazy
from dualsvm.gram.dask.worker import Shard, checked_block, stack
from dualsvm.gram.duplicates import find_duplicates
from dualsvm.model.numpy_gram import shift
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.threads import Pool

Result = TypeVar("Result")

ATTEMPTS = 4  # Of one call. More lost workers than that are no accident.
LOSS_POLLS = 20  # How long a failed call waits for the scheduler to hear of a lost worker.
POLL = 0.1  # Seconds between two looks at the cluster's health while waiting.
NO_CLIENT = (
    "backend='dask' needs a running dask.distributed Client. Create one first, as in"
    " `with Client(address):`, or use backend='cpu'."
)
NO_WORKER = (
    "The Dask cluster has had no worker for {:g} s, or only paused ones. Start one with `dask worker`, or wait for one"
    " with `client.wait_for_workers(1)`."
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


def interleave(parts: Sequence[Rows], positions: list[Index]) -> Rows:
    """The rows of each part, put at its positions."""
    order = np.empty(sum(map(len, positions)), np.intp)
    order[np.concatenate(positions)] = np.arange(len(order))
    return stack(list(parts))[order]


class Placement(NamedTuple):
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
        numbers = numbers.astype(np.min_scalar_type(numbers.max(initial=0)))  # Fewer bytes to send.
        return positions, [numbers[some] for some in positions]


class Shards:
    """Rows that can be indexed like an array, and asked things where they lie."""

    def __init__(self, X: Any) -> None:
        try:
            self.client = distributed.get_client()
        except ValueError:
            raise RuntimeError(NO_CLIENT) from None
        # A fit that is itself a task must free its thread for the tasks that it waits on, unless it has done so before.
        with contextlib.suppress(ValueError, KeyError):
            distributed.secede()
        self._check_scheduler()
        if is_lazy(X):
            X = as_array(X)
            X = X[:].compute_chunk_sizes() if np.isnan(X.shape[0]) else X
            if not X.shape[0]:
                raise ValueError("Found a Dask array with 0 samples, while a minimum of 1 is required.")
        self.source = X
        self.shape = X.shape
        self.lock = threading.Lock()
        self.placement: Placement | None = None
        in_use.get([]).append(self)
        self.count = self.call(lambda placement: len(placement.actors))

    def call(self, request: Callable[[Placement], Result]) -> Result:
        """`request(placement)`, repeated on a new placement if a worker is lost on the way."""
        for _ in range(ATTEMPTS):
            placement = None
            try:
                with self.lock:
                    placement = self.placement = self.placement or self._place()
                return request(placement)
            except (Lost, CancelledError, distributed.KilledWorker) as error:
                cause = error
                self._check_scheduler()
                self.release(placement)
        raise RuntimeError(
            f"Dask workers were lost {ATTEMPTS} times in a row. They may be out of memory: see their logs."
        ) from cause

    def release(self, placement: Placement | None) -> None:
        """Free the workers' memory, unless another thread has already replaced this placement."""
        with self.lock:
            if placement and placement is self.placement:
                self.placement = None
                if self.client.status == "running":
                    self.client.cancel(placement.futures + placement.blocks)

    def ask(self, placement: Placement, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every `Shard` at once, each with its own arguments."""
        try:
            replies = [getattr(actor, method)(*each) for actor, each in zip(placement.actors, arguments)]
            return [self.wait(reply, placement.futures) for reply in replies]
        except (OSError, RuntimeError, KeyError) as error:
            for _ in range(LOSS_POLLS):
                self._check(placement.futures)
                time.sleep(POLL)
            if isinstance(error, OSError):
                raise Lost from error
            raise

    def ask_all(self, placement: Placement, method: str, *arguments: Any) -> list[Any]:
        return self.ask(placement, method, [arguments] * len(placement.actors))

    def wait(self, future: Any, needed: Sequence[Any]) -> Any:
        """The result, unless something that it `needed` is lost first: Dask itself could then wait for ever."""
        while not _arrives(future):
            self._check(needed)
        return future.result()

    def _check(self, futures: Sequence[Any]) -> None:
        self._check_scheduler()
        if any(future.status != "finished" for future in futures):
            raise Lost

    def _check_scheduler(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(NO_SCHEDULER)

    def _workers(self) -> list[str]:
        """Those that take work: a worker pauses when its memory is nearly full."""
        patience = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        deadline = time.monotonic() + patience
        demand = None
        while True:
            known = self.client.scheduler_info(n_workers=-1)["workers"]
            if workers := sorted(address for address in known if known[address]["status"] == "running"):
                return workers[: self.shape[0]]
            if time.monotonic() > deadline:
                raise ConnectionError(NO_WORKER.format(patience))
            demand = demand or self.client.submit(int, pure=False)  # An adaptive cluster grows only while a task waits.
            time.sleep(POLL)
            self._check_scheduler()

    def _place(self) -> Placement:
        client, X, workers = self.client, self.source, self._workers()
        shares = [X[k :: len(workers)] for k in range(len(workers))]
        places = [{"workers": [worker], "allow_other_workers": True, "pure": False} for worker in workers]
        if is_lazy(X):
            # Without fusion the shares have their tasks in common, so each block of the array is computed once.
            pieces = [share.to_delayed(optimize_graph=False).ravel().tolist() for share in shares]
            computed = iter(client.compute([piece for some in pieces for piece in some], optimize_graph=False))
            blocks = [
                client.submit(checked_block, [next(computed) for _ in some], **place)
                for some, place in zip(pieces, places)
            ]
            del computed
        else:
            try:
                blocks = [client.scatter(share, [worker], hash=False) for share, worker in zip(shares, workers)]
            except OSError as error:
                raise Lost from error
        futures = [client.submit(Shard, block, actor=True, **place) for block, place in zip(blocks, places)]
        return Placement(blocks, futures, [self.wait(future, ()) for future in futures])

    def by_row(self, method: str, rows: Index, *first: Any) -> Any:
        """What a method of the shards says of each of `rows`."""

        def request(placement: Placement) -> Any:
            positions, numbers = placement.split(rows)
            return interleave(self.ask(placement, method, [(*first, some) for some in numbers]), positions)

        return self.call(request)

    def __getitem__(self, rows: Index) -> Rows:
        return self.by_row("rows", rows) if is_lazy(self.source) else self.source[rows]

    def __sub__(self, centre: Any) -> "Shards":
        """A Dask array's rows less a central row, placed anew."""
        return Shards(self.source.map_blocks(lambda block: shift(stack([block]), centre), meta=self.source._meta))

    def spread(
        self, columns: tuple[Matrix, ...], make: Callable[[LocalRows], Any], job: Callable[[Ask], None], pool: Pool
    ) -> None:
        """See `Backend.spread`."""

        def request(placement: Placement) -> None:
            def ask(name: str, *arguments: Any) -> list[Any]:
                pool.check()
                return self.ask_all(placement, "ask_held", name, *arguments)

            count = len(placement.actors)
            shares = [(make, range(k, self.shape[0], count), [own[k::count] for own in columns]) for k in range(count)]
            self.ask(placement, "hold", shares)
            job(ask)

        self.call(request)

    @cached_property
    def duplicate_rows(self) -> Index | None:
        """Equal rows are found only if they are all in the client's memory."""
        return None if is_lazy(self.source) else find_duplicates(self.source)

    def variance(self, weight: Vector) -> float:
        def request(placement: Placement) -> list[Any]:
            return self.ask(
                placement, "moments", [(weight[k :: len(placement.actors)],) for k in range(len(placement.actors))]
            )

        totals, means, variances = np.transpose(self.call(request))
        return float(np.average(variances + (means - np.average(means, weights=totals)) ** 2, weights=totals))
