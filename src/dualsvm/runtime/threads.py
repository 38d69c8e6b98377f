"""A job's threads, and its time limit."""

import contextlib
import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

GRACE = 0.5  # Seconds past `max_time` in which a solver may bring its gradient up to date.
WAKING_WORK = 4e6  # The least work, in multiply-adds, that is worth waking a thread.
LONGEST_NAP = 0.02  # Seconds for which an idle thread sleeps at most, before it looks for slices again.

# A context manager that a helper enters while it works on the tasks of this thread.
inherited: ContextVar[Callable[[], Any]] = ContextVar("inherited", default=contextlib.nullcontext)


class Stopped(Exception):
    """Ctrl-C or the time limit has ended the work."""


@functools.cache
def _executor(threads: int) -> ThreadPoolExecutor:
    """Pools share their helpers, so jobs that run at once do not outnumber the cores. A caller never waits for one."""
    return ThreadPoolExecutor(threads - 1, "dualsvm")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)  # A child inherits no threads.


@functools.cache
def _usable_cores(affinity: int) -> int:
    """joblib also reads a container's CPU quota. That takes as long as a prediction, so once for each affinity."""
    import joblib

    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """None means all usable cores; a negative number counts back from there, as in joblib."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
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
        self._interrupts: list[int] = []
        self._listening = False
        self._entered = False
        self._team: _Team | None = None

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._listening = on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._listening:
            signal.signal(signal.SIGINT, self._interrupt)
        self._entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._entered = False
        if self._team:
            self._team.dismiss()
            self._team = None
        if self._listening:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.interrupted:
            raise KeyboardInterrupt from None

    def _interrupt(self, number: int, _: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self._interrupts.append(number)

    @property
    def interrupted(self) -> bool:
        return bool(self._interrupts)

    def should_stop(self) -> bool:
        """Solvers ask between steps, and return what they have."""
        return bool(self._interrupts) or time.monotonic() > self.deadline

    def must_stop(self) -> bool:
        """Whether even a step that is under way may not finish."""
        return bool(self._interrupts) or time.monotonic() > self.deadline + GRACE

    def check(self) -> None:
        """Long steps call this between their parts."""
        if self.must_stop():
            raise Stopped

    def resized(self, threads: int) -> "Pool":
        """The same job on another number of threads."""
        other = Pool(threads)
        other.deadline, other._interrupts = self.deadline, self._interrupts
        return other

    def unlimited(self) -> "Pool":
        """As many threads, which nothing stops."""
        return Pool(self.threads)

    @property
    def board(self) -> int:
        """The address at which compiled code offers slices to the idle threads, or 0 if there can be none."""
        return self._team.address if self._team else 0

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], sliced: bool = False) -> list[Result]:
        """Return `task(item)` for each item, started in order. Calls may nest.

        If the tasks are `sliced`, they offer slices on the `board`, so even a single one has use for all the threads.
        """
        helpers = (self.threads if sliced else min(self.threads, len(items))) - 1
        if helpers <= 0 or not len(items):
            return [task(item) for item in items]
        team = self._team = self._team or _Team(self.threads, lingers=self._entered)
        return team.run(_Map(task, items, sliced), helpers)


class _Map:
    """The tasks of one call of `Pool.map`."""

    def __init__(self, task: Callable[[Any], Any], items: Sequence[Any], sliced: bool) -> None:
        self.task, self.items, self.sliced = task, items, sliced
        self.context = inherited.get()
        self.waiting = list(range(len(items)))[::-1]
        self.results: dict[int, Any] = {}
        self.errors: list[BaseException] = []

    def is_done(self) -> bool:
        return len(self.results) == len(self.items)

    def work(self) -> None:
        """Do tasks until none is waiting. After an error, the rest are passed over."""
        while True:
            try:
                k = self.waiting.pop()
            except IndexError:
                return
            try:
                self.results[k] = None if self.errors else self.task(self.items[k])
            except BaseException as error:
                self.errors.append(error)
                self.results[k] = None


class _Team:
    """The helpers of a pool. Each takes Python's tasks while there are any, and then slices of compiled work.

    If the team `lingers`, they stay awake for a moment after a map, since a fit's next one seldom takes long to come.
    """

    def __init__(self, threads: int, lingers: bool) -> None:
        from dualsvm.runtime import slices  # It loads Numba, which a pool of one thread may never need.

        self.slices, self.lingers = slices, lingers
        self.board = slices.new_board(threads)
        self.address = self.board.ctypes.data
        self.maps: list[_Map] = []  # Those under way, the outermost first.
        self.helpers = 0
        self.executor = _executor(max(threads, thread_count(None)))
        self.changed = threading.Condition()
        slices.assist(self.address, -1)  # Compiled here, since the process may end while a helper does it.

    def run(self, tasks: _Map, helpers: int) -> list[Any]:
        with self.changed:
            self.maps.append(tasks)
            self._announce()
            with contextlib.suppress(RuntimeError):  # The interpreter is shutting down, and starts no more threads.
                for _ in range(min(helpers, len(self.board) - 2 - self.helpers)):
                    self.executor.submit(self._help)
                    self.helpers += 1
        try:
            tasks.work()
            self._wait(tasks)
        finally:
            tasks.waiting.clear()
            with self.changed:
                self.maps.remove(tasks)
                if not self.maps and not self.lingers:
                    self._announce()
        if tasks.errors:
            raise tasks.errors[0]
        return [tasks.results[k] for k in range(len(tasks.items))]

    def dismiss(self) -> None:
        with self.changed:
            self.lingers = False
            self._announce()

    def _announce(self) -> None:
        self.board[0, self.slices.NEWS] += 1
        self.changed.notify_all()

    def _news(self) -> int:
        return int(self.board[0, self.slices.NEWS])

    def _wait(self, tasks: _Map) -> None:
        """Help until `tasks` are done. Only the outermost caller starts others: an inner one may hold a lock."""
        since = time.monotonic()
        while True:
            news = self._news()
            if tasks.is_done():
                return
            if (tasks is self.maps[0] and self._work()) or self._assist(news):
                since = time.monotonic()
            else:
                self._nap(news, since)

    def _help(self) -> None:
        since = time.monotonic()
        while True:
            news = self._news()
            is_wanted = self.lingers or any(tasks.sliced for tasks in self.maps)
            if self._work() or (is_wanted and self._assist(news)):
                since = time.monotonic()
                continue
            with self.changed:
                if self._news() == news and not any(tasks.sliced for tasks in self.maps):
                    self.helpers -= 1
                    return
            self._nap(news, since)

    def _work(self) -> bool:
        """Do the waiting tasks of the outermost map that has any."""
        tasks = next((tasks for tasks in self.maps.copy() if tasks.waiting), None)
        if tasks:
            with tasks.context():
                tasks.work()
            with self.changed:
                self._announce()
        return bool(tasks)

    def _assist(self, news: int) -> bool:
        return self.slices.assist(self.address, news) or self._news() != news

    def _nap(self, news: int, since: float) -> None:
        """Sleep for a fraction of the time since there last was work, so that a long serial step costs few cores."""
        with self.changed:
            if self._news() == news:
                self.board[0, self.slices.ASLEEP] += 1
                self.changed.wait(min((time.monotonic() - since) / 8, LONGEST_NAP))
                self.board[0, self.slices.ASLEEP] -= 1
