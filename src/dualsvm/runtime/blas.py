"""Hold OpenBLAS to one thread while our own threads call it."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import scipy.linalg  # noqa: F401  SciPy has its own OpenBLAS, and the controller sees only what is loaded.
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders = 0
_before: list[int] = []  # Each library's threads before the first hold.


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(counts: list[int]) -> None:
    for library, threads in zip(_libraries(), counts):
        library.set_num_threads(threads)
        # threadpoolctl obeys only the thread that set a limit, until that one lets go. Another may lift ours.
        getattr(library, "clear_controlling_thread", lambda: None)()


def _release() -> None:
    _set(_before)
    _before.clear()


def _after_fork() -> None:
    """The threads that held the limit, and perhaps the lock, do not exist in the child."""
    global _lock, _holders
    _lock, _holders = threading.Lock(), 0
    if _before:
        _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit covers the whole process, so holds are counted: the first sets it and the last lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _before[:] = [library.get_num_threads() for library in _libraries()]
            _set([1] * len(_before))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders = max(0, _holders - 1)  # A fork inside the block has already reset the count.
            if not _holders:
                _release()
