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

idle: list["Worker"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=idle.clear)  # A child inherits no threads.


class Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="dualsvm", daemon=True)
        self.inbox: SimpleQueue[Callable[[Worker], None]] = SimpleQueue()
        self.posted = np.zeros(1, np.int64)
        linger(self.posted, 0)  # Compiled here, since the process may end while a worker does it.
        self.start()

    def post(self, task: Callable[["Worker"], None]) -> None:
        """Have `task(self)` called. It may not raise."""
        self.inbox.put(task)
        self.posted[0] += 1

    def run(self) -> None:
        for done in itertools.count(1):
            self.inbox.get()(self)
            linger(self.posted, done + 1)  # The next task seldom takes long to come.


def hire() -> Worker:
    """A worker, which the caller must put back in `idle`."""
    try:
        return idle.pop()  # The last to have worked is the likeliest to be awake.
    except IndexError:
        return Worker()
