"""Our threads, and the flag that stops them."""

import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

from dualsvm.runtime.turns import taken

Item = TypeVar("Item")
Result = TypeVar("Result")

GRACE = 0.5  # Seconds past `max_time` in which a solver may bring its gradient up to date.


class Stopped(Exception):
    """Ctrl-C, the time limit or a failure on another thread has ended the work."""


@functools.cache
def _executor(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="dualsvm")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)  # A child inherits no threads.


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
        self.interrupted = self._failed = self._listening = False
        self._working: set[int] = set()  # The threads that are inside `map`.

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
        return self.interrupted or self._failed or time.monotonic() > self.deadline

    def check(self) -> None:
        """Long steps call this between their parts: raise `Stopped` if they may not even finish."""
        if self.interrupted or self._failed or time.monotonic() > self.deadline + GRACE:
            raise Stopped

    def available(self) -> int:
        """The threads that could work on a `map` now, the caller included."""
        return max(1, self.threads - len(self._working) + (threading.get_ident() in self._working))

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], *, join: bool = True) -> list[Result]:
        """Return `task(item)` for each item, started in order. Calls may nest.

        The caller joins in, so it never waits for a thread to wake. With `join=False` it only waits:
        use that for a few long tasks, whose nested calls can then use the threads that fall idle.
        """
        threads = min(self.available(), len(items))
        if threads <= 1:
            return [task(item) for item in items]
        results: list[Any] = [None] * len(items)
        queue = iter(range(len(items)))

        def drain() -> None:
            nested = (thread := threading.get_ident()) in self._working
            self._working.add(thread)
            try:
                for k in queue:
                    results[k] = task(items[k])
            finally:
                if not nested:
                    self._working.remove(thread)
                taken[0] = 0

        join = join or threading.current_thread().name.startswith("dualsvm")  # A waiting worker could deadlock.
        helpers = [_executor(self.threads).submit(drain) for _ in range(threads - join)]
        try:
            if join:
                drain()
                helpers = [helper for helper in helpers if not helper.cancel()]
            else:
                # Wake now and then: a signal that another thread caught is handled only when this one runs.
                while not all(helper.done() for helper in helpers):
                    for helper in wait(helpers, 0.1, "FIRST_EXCEPTION").done:
                        helper.result()
            for helper in helpers:
                helper.result()
        except BaseException:
            self._failed = True
            list(queue)  # Nothing more starts, and nothing still runs when the error arrives.
            wait([helper for helper in helpers if not helper.cancel()])
            raise
        return results
