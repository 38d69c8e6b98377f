"""One thread cuts a piece of compiled work into slices, and idle threads take some of them. None holds the GIL.

They meet on a *board*: one line of counters for all, and one for each thread that may be offering slices.
A product of a mid-sized fit takes 50 microseconds, which is less than it takes to wake a thread. So they spin.
"""

import numpy as np
from numpy.typing import NDArray

from dualsvm.runtime.addresses import (
    UNKNOWN,
    array_at,
    call,
    excess_over,
    exchange,
    fetch_and_add,
    pause,
    record,
    record_at,
)
from dualsvm.runtime.jit import inner, uncounted

SPINS = 80_000  # Looks at the board before a thread gives up: a millisecond or two, as long as SMO takes on a block.
LINE = 16  # Counters on a line, so that two lines never share a cache line.
NEWS, IDLE, ASLEEP, THREADS = range(4)  # The first line. NEWS goes up when there is something to do in Python.
TAKEN, LEFT, DONE, FAILED, WORK, FIRST, LAST, COUNT = range(8)  # The other lines.

# How a record must begin to be shared. `function(record, first, last)` does the slice `first:last` of the work.
SHAREABLE = {"function": np.int64, "board": np.int64, "slice_size": np.int64}
_WORK = record(**SHAREABLE)


def new_board(threads: int) -> NDArray[np.int64]:
    board = np.zeros((1 + threads, LINE), np.int64)
    board[0, THREADS] = threads
    return board


@inner
def _take_slice(offer: NDArray[np.int64]) -> bool:
    """Do one slice of an offer, if any is left."""
    left = fetch_and_add(offer, LEFT, -1) if excess_over(offer, LEFT, 0) > 0 else 0
    if left <= 0:
        return False
    # The offer cannot change now, until this slice is done.
    work = record_at(offer[WORK], _WORK)
    first = offer[FIRST] + (offer[COUNT] - left) * work.slice_size
    if not call(work.function, offer[WORK], first, min(first + work.slice_size, offer[LAST])):
        offer[FAILED] = 1
    fetch_and_add(offer, DONE, 1)
    return True


@uncounted
def share(address: int, first: int, last: int) -> bool:
    """Do `first:last` of some work in slices, with the help of any threads that are idle."""
    work = record_at(address, _WORK)
    board = array_at(work.board, (UNKNOWN, LINE), np.int64)
    everyone = board[0]
    may_be_helped = excess_over(everyone, IDLE, 0) or excess_over(everyone, ASLEEP, 0)
    for thread in range(everyone[THREADS] if may_be_helped else 0):
        offer = board[1 + thread]
        if not exchange(offer, TAKEN, 1):
            count = offer[COUNT] = (last - first - 1) // work.slice_size + 1
            offer[WORK], offer[FIRST], offer[LAST] = address, first, last
            offer[DONE] = offer[FAILED] = 0
            exchange(offer, LEFT, count)
            while excess_over(offer, DONE, count):
                if not _take_slice(offer):
                    pause()
            succeeded = not offer[FAILED]
            exchange(offer, TAKEN, 0)
            return succeeded
    return call(work.function, address, first, last)


@uncounted
def assist(address: int, news: int) -> bool:
    """Take slices until there is newer `news`, or none has come for a while. Return whether there was any work."""
    board = array_at(address, (UNKNOWN, LINE), np.int64)
    everyone = board[0]
    fetch_and_add(everyone, IDLE, 1)
    spins = 0
    worked = False
    while spins < SPINS and not excess_over(everyone, NEWS, news):
        spins += everyone[THREADS] // 4 + 1
        pause()
        for thread in range(everyone[THREADS]):
            while _take_slice(board[1 + thread]):
                spins = 0
                worked = True
    fetch_and_add(everyone, IDLE, -1)
    return worked
