"""The KKT conditions, and the variables that break them most.

In each group, `top` is the largest gradient of a variable that may rise and `bottom` the smallest of one
that may fall. `a` is optimal when top <= bottom; the largest difference is the KKT violation.
"""

from typing import NamedTuple

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.reductions import larger

BINS = 256  # For each end of each group. A histogram stands in for sorting.
SATISFIED = 4 * BINS  # The bin of a variable that is in no violating pair.


class State(NamedTuple):
    """What the KKT conditions are about."""

    g: Vector
    a: Vector
    low: Vector
    high: Vector
    split: int

    def take(self, variables: Index) -> "State":
        """A copy of some variables, given in ascending order."""
        split = int(variables.searchsorted(self.split)) if self.split else 0
        return State(self.g[variables], self.a[variables], self.low[variables], self.high[variables], split)


@leaf
def extremes(g: Vector, a: Vector, low: Vector, high: Vector, split: int) -> tuple[float, Matrix]:
    """The KKT violation, NaN if the gradient is not finite, and [top, bottom] for each group."""
    ends, bounds, violation, poison = np.empty((2, 2)), (0, split, len(g)), 0.0, 0.0
    for group in range(2):
        top = depth = -np.inf
        for t in range(np.uintp(bounds[group]), np.uintp(bounds[group + 1])):
            slope = g[t]
            top = larger(top, slope if a[t] < high[t] else -np.inf)
            depth = larger(depth, -slope if a[t] > low[t] else -np.inf)
            poison += slope * 0
        ends[group, 0], ends[group, 1], violation = top, -depth, max(violation, top + depth)
    return violation + poison, ends


@leaf
def survey(g: Vector, a: Vector, low: Vector, high: Vector, split: int) -> tuple[float, Matrix, int, int]:
    """The violation; each variable's bin, by its distance from the nearer end; the counts of violators and of free."""
    violation, ends = extremes(g, a, low, high, split)
    bins, bounds, violators, free = np.empty(len(g), np.uint16), (0, split, len(g)), 0, 0
    for group in range(2):
        top, bottom = ends[group, 0], ends[group, 1]
        width, scale = top - bottom, (BINS - 1) / (top - bottom)
        for t in range(np.uintp(bounds[group]), np.uintp(bounds[group + 1])):
            slope, rises, falls = g[t], a[t] < high[t], a[t] > low[t]
            below_top, above_bottom = top - slope if rises else np.inf, slope - bottom if falls else np.inf
            distance = below_top if below_top < above_bottom else above_bottom
            violates = distance < width
            bin = np.int32(distance * scale if violates else 0.0) + (2 * group + (above_bottom < below_top)) * BINS
            bins[t], violators, free = bin if violates else SATISFIED, violators + violates, free + (rises & falls)
    return violation, bins, violators, free


@leaf
def select(
    bins: Matrix, a: Vector, low: Vector, high: Vector, split: int, recent: Index, fresh: int, kept: int
) -> tuple[Index, Index]:
    """The next working set: the `fresh` worst violators, then `kept` of the `recent` set's free variables.

    Keeping those stops rows from cycling in and out. Return the set in ascending order, and newest first.
    """
    counts = np.zeros(SATISFIED + 1, np.int32)
    for bin in bins:
        counts[bin] += 1
    # Each end takes its first bins whole, and an even spread of the bin where its share runs out.
    shares, credit = np.zeros(SATISFIED + 1), np.zeros(4)
    for end in range(4):
        left, credit[end] = fresh // (4 if split else 2), 0.999999
        for bin in range(end * BINS, (end + 1) * BINS):
            if left <= 0:
                break
            shares[bin], left = min(1.0, left / max(counts[bin], 1)), left - counts[bin]
    chosen, taken, size = np.empty(fresh + kept + 4, np.intp), np.zeros(len(a), np.bool_), 0
    for t in range(len(bins)):
        if shares[bins[t]]:
            end = bins[t] // BINS
            credit[end] += shares[bins[t]]
            if credit[end] >= 1:
                chosen[size], taken[t], size, credit[end] = t, True, size + 1, credit[end] - 1
    for t in recent:
        if size < fresh + kept and not taken[t] and low[t] < a[t] < high[t]:
            chosen[size], taken[t], size = t, True, size + 1
    ascending, count = np.empty(size + 1, np.intp), 0
    for t in range(len(taken)):
        ascending[np.uintp(count)], count = t, count + taken[t]
    return ascending[:size], chosen[:size]


@leaf
def offsets_and_gap(
    p: Vector, g: Vector, a: Vector, low: Vector, high: Vector, split: int, ends: Matrix
) -> tuple[Vector, float, float]:
    """Each group's offset b, the duality gap relative to the objective, and the objective."""
    offsets, bounds, largest, gap, dual = np.zeros(2), (0, split, len(g)), 0.0, 0.0, 0.0
    for t in range(len(a)):
        largest = max(largest, abs(a[t]))
    for group in range(2):
        top, bottom, total, free = ends[group, 0], ends[group, 1], 0.0, 0
        for t in range(bounds[group], bounds[group + 1]):
            if low[t] < a[t] < high[t]:
                total, free = total + (g[t] - top), free + 1
        if free:
            b = top + total / free
        else:
            b = bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2
        offsets[group] = b
        for t in range(bounds[group], bounds[group + 1]):
            bound = high[t] if g[t] > b else low[t]
            bound = bound if abs(bound) < np.inf else np.copysign(largest, bound)  # The least C that gives this margin.
            gap, dual = gap + (bound - a[t]) * (g[t] - b), dual + a[t] * (p[t] + g[t]) / 2
    return offsets, gap / max(abs(dual), abs(dual + gap)) if gap > 0 else 0.0, dual
