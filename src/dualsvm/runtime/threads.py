"""Our threads, and the flag that stops them."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

import numpy as np

from dualsvm.runtime import workers
from dualsvm.runtime.turns import linger

Item = TypeVar("Item")
Result = TypeVar("Result")

GRACE = 0.5  # Seconds past `max_time` in which a solver may bring its gradient up to date.


class Stopped(Exception):
    """Ctrl-C, the time limit or a failure on another thread has ended the work."""


def thread_count(n_jobs: int | None) -> int:
    """None means all usable cores; a negative number counts back from there, as in joblib."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = os.environ.get("OMP_NUM_THREADS", "")  # How joblib and Dask tell a worker its share.
    if share.isdigit() and int(share):
        cores = min(cores, int(share))
    return max(1, cores + 1 + (n_jobs or -1))


class Pool:
    """The threads and the time of one job.

    Inside `with pool:`, Ctrl-C only raises a flag, so the job can keep what it has found. The
    `KeyboardInterrupt` follows at the end of the block, or at once on a second Ctrl-C.
    """

    def __init__(self, n_jobs: int | None = None, max_time: float | None = None) -> None:
        self.threads = thread_count(n_jobs)
        self.deadline = math.inf if max_time is None else time.monotonic() + max_time
        self.interrupted = self.failed = self._listening = False
        self._spare, self.lock = self.threads - 1, threading.Lock()

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._listening = on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._listening:
            signal.signal(signal.SIGINT, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        if self._listening:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.interrupted:
            raise KeyboardInterrupt from None

    def _interrupt(self, *_: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True

    def should_stop(self) -> bool:
        """Solvers ask between steps, and return what they have."""
        return self.interrupted or self.failed or time.monotonic() > self.deadline

    def check(self) -> None:
        """Long steps call this between their parts: raise `Stopped` if they may not even finish."""
        if self.interrupted or self.failed or time.monotonic() > self.deadline + GRACE:
            raise Stopped

    def available(self) -> int:
        """The threads that could work on a `map` now, the caller included."""
        return 1 + max(0, self._spare)

    def lend(self, count: int) -> None:
        """Change the number of threads that are idle."""
        with self.lock:
            self._spare += count

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], most: int = sys.maxsize) -> list[Result]:
        """Return `task(item)` for each item, started in order, `most` at a time. Calls may nest."""
        helpers = min(self._spare, len(items) - 1, most - 1)
        if helpers <= 0:
            return [task(item) for item in items]
        return _Batch(self, task, items).run(helpers)


class _Batch:
    """The tasks of one `map`."""

    def __init__(self, pool: Pool, task: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.pool, self.task, self.items, self.queue = pool, task, items, iter(range(len(items)))
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []
        self.ended, self.bell = np.zeros(1, np.int64), SimpleQueue[None]()

    def run(self, count: int) -> list[Any]:
        helpers = [workers.hire() for _ in range(count)]
        self.expected = dict.fromkeys(helpers, True)
        self.pool.lend(-count)
        for helper in helpers:
            helper.post(self._assist)
        self._drain()
        for helper in helpers:
            if self.expected.pop(helper, False):  # On a busy machine, it may not have woken yet.
                self._dismiss(helper)
        self._wait(count)
        if self.errors:
            raise self.errors[0]
        return self.results

    def _drain(self) -> None:
        try:
            for k in self.queue:
                self.results[k] = self.task(self.items[k])
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self.errors.append(error)
        self.pool.failed = True
        list(self.queue)  # Nothing more starts.

    def _assist(self, helper: workers.Worker) -> None:
        if self.expected.pop(helper, False):
            self._drain()
            self._dismiss(helper)

    def _dismiss(self, helper: workers.Worker) -> None:
        workers.idle.append(helper)
        self.pool.lend(1)
        with self.pool.lock:
            self.ended[0] += 1
        self.bell.put(None)

    def _wait(self, count: int) -> None:
        """Until no task runs, even after an error."""
        linger(self.ended, count)
        while self.ended[0] < count:
            self.pool.lend(1)  # While the caller sleeps, its core can help with the last tasks.
            try:
                self.bell.get(timeout=0.1)  # A signal that another thread caught is handled only when this one runs.
            except Empty:
                pass
            except KeyboardInterrupt as error:
                self._fail(error)
            self.pool.lend(-1)
