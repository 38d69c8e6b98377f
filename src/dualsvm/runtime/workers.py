"""Threads that start on a task within microseconds.

A product of a mid-sized fit takes a fifth of a millisecond, and `ThreadPoolExecutor` needs half of that to hand it out.
"""

import itertools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np

from dualsvm.runtime.turns import linger

_idle: list["_Worker"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # A child inherits no threads.


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="dualsvm", daemon=True)
        self.inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.posted = np.zeros(1, np.int64)
        linger(self.posted, 0)  # Compiled here, since the process may end while a worker does it.
        self.start()

    def run(self) -> None:
        for done in itertools.count(1):
            self.inbox.get()()
            _idle.append(self)
            linger(self.posted, done + 1)  # The next task seldom takes long to come.


def start(task: Callable[[], None]) -> None:
    """Call `task`, which may not raise, on another thread."""
    try:
        worker = _idle.pop()  # The last to have worked is the likeliest to be awake.
    except IndexError:
        worker = _Worker()
    worker.inbox.put(task)
    worker.posted[0] += 1
