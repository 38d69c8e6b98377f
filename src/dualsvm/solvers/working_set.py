"""Which variables to work on: a working set of the worst violators, or a part of the problem to shrink to.

Each function returns variables in ascending order.
"""

import numpy as np

from dualsvm.rows import Index, Matrix
from dualsvm.runtime.jit import ZERO, inner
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
        if np.isnan(width):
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
def marked(is_chosen: Matrix) -> Index:
    """The positions of the true entries."""
    chosen = np.empty(len(is_chosen) + 1, np.intp)
    count = 0
    for t in range(len(is_chosen)):
        chosen[np.uintp(count)] = t
        count += is_chosen[t]
    return chosen[:count]


@inner
def mark_worst(state: State, bins: Matrix, count: int, is_chosen: Matrix) -> None:
    """Mark about `count` violators, as many from each end."""
    sizes = np.zeros(SATISFIED + 1, np.intp)
    for t in range(len(bins)):
        sizes[bins[t]] += 1
    # An end gives its first bins whole, and an even spread of the bin where its share runs out.
    shares = np.zeros(SATISFIED + 1, np.float64)
    for end in range(4):
        left = count // (4 if state.split else 2)
        for bin in range(end * BINS, (end + 1) * BINS):
            if left <= 0:
                break
            shares[bin] = left / sizes[bin] if left < sizes[bin] else 1.0
            left -= sizes[bin]
    owed = np.zeros(4, np.float64)
    for t in range(len(bins)):
        if shares[bins[t]]:
            end = bins[t] // BINS
            owed[end] += shares[bins[t]]
            if owed[end] > 0:
                is_chosen[t] = True
                owed[end] -= 1


@inner
def select_working_set(state: State, bins: Matrix, recent: Index, fresh: int, kept: int) -> tuple[Index, Index]:
    """The `fresh` worst violators, and `kept` of the `recent` variables that are free, which stops them from cycling.

    Also return the same variables with the newest first, to be the next `recent`.
    """
    is_chosen = np.zeros(len(bins), np.bool_)
    mark_worst(state, bins, fresh, is_chosen)
    newest = marked(is_chosen)
    by_age = np.empty(len(newest) + kept, np.intp)
    size = len(newest)
    for k in range(size):
        by_age[k] = newest[k]
    for k in range(len(recent)):
        t = recent[k]
        if size < len(by_age) and not is_chosen[t] and state.low[t] < state.a[t] < state.high[t]:
            is_chosen[t] = True
            by_age[size] = t
            size += 1
    return marked(is_chosen), by_age[:size]


@inner
def violators(bins: Matrix) -> Index:
    is_chosen = np.empty(len(bins), np.bool_)
    for t in range(len(bins)):
        is_chosen[t] = bins[t] != SATISFIED
    return marked(is_chosen)


@inner
def stratified_sample(state: State, stride: int) -> Index:
    """Every `stride`th variable of each sign, or more of a sign that is rare."""
    n = len(state.a)
    positive = 0
    for t in range(n):
        positive += state.high[t] > 0
    is_chosen = np.zeros(n, np.bool_)
    for sign in range(2):
        own_stride = min(stride, (positive if sign else n - positive) // SAMPLED_SIDE + 1)
        wait = 0
        for t in range(n):
            if (state.high[t] > 0) == sign:
                is_chosen[t] = wait == 0
                wait = wait - 1 if wait else own_stride - 1
    return marked(is_chosen)


@inner
def near_margin(state: State, factor: float, extra: float) -> Index:
    """The variables that are on the wrong side of the offset or on it, and the nearest others.

    They number `factor` times the former, and `extra` more.
    """
    g, a, low, high, _ = state
    b = offset(state, ZERO + 1)
    slack = np.empty(len(a), np.float64)
    wrong = 0
    for t in range(len(a)):
        to_rise = b - g[t] if a[t] < high[t] else np.inf
        to_fall = g[t] - b if a[t] > low[t] else np.inf
        slack[t] = to_rise if to_rise < to_fall else to_fall
        wrong += slack[t] <= 0
    top, bottom = extremes(state, ZERO + 1)
    limit = step = top - bottom
    is_chosen = np.empty(len(a), np.bool_)
    for _ in range(BISECTIONS):
        count = 0
        for t in range(len(a)):
            is_chosen[t] = slack[t] <= limit
            count += is_chosen[t]
        step /= 2
        limit += step if count < factor * wrong + extra else -step
    return marked(is_chosen)


@inner
def spread_sample(state: State, bins: Matrix, first: int, stride: int, worst: int) -> Index:
    """The free variables, the `worst` violators, and every `stride`th of all from `first` on."""
    is_chosen = np.empty(len(bins), np.bool_)
    for t in range(len(bins)):
        is_chosen[t] = (state.low[t] < state.a[t]) & (state.a[t] < state.high[t])
    for t in range(first, len(bins), stride):
        is_chosen[t] = True
    mark_worst(state, bins, worst, is_chosen)
    return marked(is_chosen)
