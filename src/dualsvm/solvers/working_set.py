"""Which variables to work on: a working set of the worst violators, or a part of the problem to shrink to.

Each choice is made by marking entries of `is_chosen`, which is all false at first.
"""

from typing import Any

import numpy as np

from dualsvm.rows import Index, Matrix
from dualsvm.runtime.jit import ONE, inner
from dualsvm.runtime.scratch import empty, zeros
from dualsvm.solvers.kkt import State, extremes, members, offset

BINS = 256  # For each end of each group. A histogram stands in for sorting.
SATISFIED = 4 * BINS  # The bin of a variable that is in no violating pair.
SAMPLED_SIDE = 100  # Variables that a sample keeps of a rare sign, so that it is not lost.
BISECTIONS = 14  # Of the distance from the margin, within which a given number of variables lie.


@inner
def survey(state: State, bins: Matrix) -> tuple[float, int, int]:
    """Put each variable in a bin, by its distance from the nearer end of its group.

    Return the KKT violation, and how many variables are in a violating pair, and how many are free.
    """
    g, a, low, high, _ = state
    violation = 0.0
    violators = free = 0
    for group in range(2):
        top, bottom = extremes(state, group)
        width = top - bottom
        if width != width:
            return np.nan, 0, 0
        violation = width if width > violation else violation
        scale = (BINS - 1) / width
        for t in members(state, group):
            slope = g[t]
            may_rise, may_fall = a[t] < high[t], a[t] > low[t]
            below_top = top - slope if may_rise else np.inf
            above_bottom = slope - bottom if may_fall else np.inf
            distance = below_top if below_top < above_bottom else above_bottom
            violates = distance < width
            end = 2 * group + (above_bottom < below_top)
            bin = np.int32(distance * scale if violates else 0.0) + end * BINS
            bins[t] = bin if violates else SATISFIED
            violators += violates
            free += may_rise & may_fall
    return violation, violators, free


@inner
def list_marked(is_chosen: Matrix, chosen: Index) -> int:
    """Write the positions of the true entries in `chosen`, which has room for one more than all. Return how many."""
    count = 0
    for t in range(len(is_chosen)):
        chosen[np.uintp(count)] = t
        count += is_chosen[t]
    return count


@inner
def mark_worst(state: State, bins: Matrix, count: int, is_chosen: Matrix, scratch: Any) -> None:
    """About `count` violators, as many from each end."""
    sizes = zeros(scratch, SATISFIED + 1, np.intp)
    for t in range(len(bins)):
        sizes[bins[t]] += 1
    # An end gives its first bins whole, and an even spread of the bin where its share runs out.
    shares = zeros(scratch, len(sizes) + 4, np.float64)
    owed = shares[len(sizes) :]
    for end in range(4):
        left = count // (4 if state.split else 2)
        for bin in range(end * BINS, (end + 1) * BINS):
            if left <= 0:
                break
            shares[bin] = left / sizes[bin] if left < sizes[bin] else 1.0
            left -= sizes[bin]
    for t in range(len(bins)):
        if shares[bins[t]]:
            end = bins[t] // BINS
            owed[end] += shares[bins[t]]
            if owed[end] > 0:
                is_chosen[t] = True
                owed[end] -= 1


@inner
def mark_recent(state: State, recent: Index, count: int, kept: int, is_chosen: Matrix, scratch: Any) -> int:
    """Add `kept` of the last working set's free variables to the chosen ones, which stops rows from cycling.

    That set is the first `count` of `recent`, with the newest first. The new one takes its place: return its size.
    """
    older = empty(scratch, kept, np.intp)
    size = 0
    for k in range(count):
        t = recent[k]
        if size < kept and not is_chosen[t] and state.low[t] < state.a[t] < state.high[t]:
            older[size] = t
            size += 1
    newest = list_marked(is_chosen, recent)
    for k in range(size):
        is_chosen[older[k]] = True
        recent[newest + k] = older[k]
    return newest + size


@inner
def mark_violators(bins: Matrix, is_chosen: Matrix) -> None:
    for t in range(len(bins)):
        is_chosen[t] = bins[t] != SATISFIED


@inner
def mark_sample(state: State, stride: int, is_chosen: Matrix) -> None:
    """Every `stride`th variable of each sign, or more of a sign that is rare."""
    n = len(state.a)
    positive = 0
    for t in range(n):
        positive += state.high[t] > 0
    for sign in range(2):
        densest = (positive if sign else n - positive) // SAMPLED_SIDE + 1
        wait = 0
        for t in range(n):
            if (state.high[t] > 0) == sign:
                is_chosen[t] = wait == 0
                wait = wait - 1 if wait else (stride if stride < densest else densest) - 1


@inner
def mark_near_margin(state: State, factor: float, extra: float, is_chosen: Matrix, scratch: Any) -> None:
    """The variables that are on the wrong side of the offset or on it, and the nearest others.

    They number `factor` times the former, and `extra` more.
    """
    g, a, low, high, _ = state
    b = offset(state, ONE)
    slack = empty(scratch, len(a), np.float64)
    wrong = 0
    for t in range(len(a)):
        to_rise = b - g[t] if a[t] < high[t] else np.inf
        to_fall = g[t] - b if a[t] > low[t] else np.inf
        slack[t] = to_rise if to_rise < to_fall else to_fall
        wrong += slack[t] <= 0
    top, bottom = extremes(state, ONE)
    limit = step = top - bottom
    for _ in range(BISECTIONS):
        count = 0
        for t in range(len(a)):
            is_chosen[t] = slack[t] <= limit
            count += is_chosen[t]
        step /= 2
        limit += step if count < factor * wrong + extra else -step


@inner
def mark_spread(state: State, first: int, stride: int, is_chosen: Matrix) -> None:
    """The free variables, and every `stride`th of all from `first` on."""
    for t in range(len(is_chosen)):
        is_chosen[t] |= (state.low[t] < state.a[t]) & (state.a[t] < state.high[t])
    for t in range(first, len(is_chosen), stride):
        is_chosen[t] = True
