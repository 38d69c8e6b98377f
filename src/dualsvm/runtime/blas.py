"""Hold BLAS to one thread while our own threads call it."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import scipy.linalg  # noqa: F401  SciPy has its own OpenBLAS, and the controller sees only what is loaded.
from threadpoolctl import ThreadpoolController

from dualsvm.runtime.threads import inherited


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # threadpoolctl obeys only the thread that set a limit, until that one lets go. Another may lift ours.
    getattr(library, "clear_controlling_thread", lambda: None)()


class _Holds:
    """OpenBLAS has one limit for the process, which the last holder lifts. MKL and OpenMP have one for each thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.first: dict[Any, int] = {}  # Each library's threads before the first hold.
        self.per_thread: set[Any] = set()  # The libraries that a later holder did not find limited.

    def acquire(self) -> dict[Any, int]:
        with self.lock:
            unlimited = {library: threads for library in _libraries() if (threads := library.get_num_threads()) != 1}
            if self.count:
                self.per_thread.update(unlimited)
            else:
                self.first, self.per_thread = unlimited, set()
            self.count += 1
            for library in unlimited:
                _set(library, 1)
            return unlimited

    def release(self, unlimited: dict[Any, int]) -> None:
        with self.lock:
            self.count = max(0, self.count - 1)  # A fork inside the block has already reset the count.
            for library in _libraries():
                before = unlimited if library in self.per_thread else {} if self.count else self.first
                if library in before:
                    _set(library, before[library])

    def after_fork(self) -> None:
        """The threads that held the limit, and perhaps the lock, do not exist in the child."""
        self.lock = threading.Lock()
        if self.count:
            self.count = 1
            self.release(self.first)


_holds = _Holds()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holds.after_fork)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS in this thread, and in those that help it with a `Pool.map`."""
    unlimited = _holds.acquire()
    token = inherited.set(one_blas_thread)
    try:
        yield
    finally:
        inherited.reset(token)
        _holds.release(unlimited)
