"""The KKT conditions, and the variables that break them most.

In each group, `top` is the largest gradient of a variable that may rise and `bottom` the smallest of one
that may fall. `a` is optimal when top <= bottom; the largest difference is the KKT violation.
"""

import numpy as np

from dualsvm.data import Index, Matrix, Vector
from dualsvm.runtime.leaf import leaf

BINS = 512


@leaf
def extremes(g: Vector, a: Vector, low: Vector, high: Vector, split: int) -> tuple[float, Matrix]:
    """The KKT violation, NaN if the gradient is not finite, and [top, bottom] for each group."""
    ends, bounds, violation, poison = np.empty((2, 2)), (0, split, len(g)), 0.0, 0.0
    for group in range(2):
        top, bottom = -np.inf, np.inf
        for t in range(np.uintp(bounds[group]), np.uintp(bounds[group + 1])):
            rising, falling = g[t] if a[t] < high[t] else -np.inf, g[t] if a[t] > low[t] else np.inf
            top, bottom, poison = (
                rising if rising > top else top,
                falling if falling < bottom else bottom,
                poison + g[t] * 0,
            )
        ends[group, 0], ends[group, 1], violation = top, bottom, max(violation, top - bottom)
    return violation + poison, ends


@leaf
def violators(g: Vector, a: Vector, low: Vector, high: Vector, split: int, ends: Matrix, slack: float) -> Index:
    """The variables that are in some violating pair, or within `slack` of it."""
    found, count = np.empty(len(g) + 1, np.intp), np.uintp(0)
    for t in range(len(g)):
        group = np.uintp(t >= split)
        rises, falls = g[t] + slack > ends[group, 1], g[t] - slack < ends[group, 0]
        found[count] = t
        count += np.uintp((rises & (a[t] < high[t])) | (falls & (a[t] > low[t])))
    return found[:count]


@leaf
def select(g: Vector, a: Vector, low: Vector, high: Vector, split: int, ends: Matrix, among: Index, recent: Index, fresh: int, kept: int) -> Index:
    """The next working set: the `fresh` worst of the violators `among`, then `kept` of the `recent` set's free variables.

    Keeping those stops rows from cycling in and out. A histogram for each end of each group stands in for sorting.
    """
    bins, counts = np.empty(len(among), np.uint32), np.zeros(4 * BINS, np.int32)
    scales = (BINS - 1) / (ends[0, 0] - ends[0, 1]), (BINS - 1) / (ends[1, 0] - ends[1, 1])
    for k in range(len(among)):
        t = np.uintp(among[k])
        group = np.intp(among[k] >= split)
        below_top = (ends[group, 0] - g[t]) * scales[group] if a[t] < high[t] else np.inf
        above_bottom = (g[t] - ends[group, 1]) * scales[group] if a[t] > low[t] else np.inf
        distance = min(below_top, above_bottom)
        bins[k] = (2 * group + (above_bottom < below_top)) * BINS + np.intp(distance if 0 < distance < BINS else 0)
        counts[bins[k]] += 1

    # Each end takes its first bins whole, and an even spread of the bin where its share runs out.
    shares, credit = np.zeros(4 * BINS), np.full(4, 0.999)
    for end in range(4):
        left = fresh // (4 if split else 2)
        for bin in range(end * BINS, (end + 1) * BINS):
            if left <= 0:
                break
            shares[bin], left = min(1.0, left / max(counts[bin], 1)), left - counts[bin]
    chosen, taken, size = np.empty(fresh + kept + 4, np.intp), np.zeros(len(g), np.bool_), 0
    for k in range(len(among)):
        if shares[bins[k]]:
            end = bins[k] // BINS
            credit[end] += shares[bins[k]]
            if credit[end] >= 1:
                chosen[size], taken[among[k]], size, credit[end] = among[k], True, size + 1, credit[end] - 1
    for t in recent:
        if size < fresh + kept and not taken[t] and low[t] < a[t] < high[t]:
            chosen[size], size = t, size + 1
    return chosen[:size]


@leaf
def offsets_and_gap(
    p: Vector, g: Vector, a: Vector, low: Vector, high: Vector, split: int, ends: Matrix
) -> tuple[Vector, float]:
    """Each group's offset b, and the duality gap relative to the objective."""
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
            b = (top + bottom) / 2 if np.isfinite(top + bottom) else top if np.isfinite(top) else bottom
        offsets[group] = b
        for t in range(bounds[group], bounds[group + 1]):
            bound = high[t] if g[t] > b else low[t]
            bound = bound if np.isfinite(bound) else np.copysign(largest, bound)  # The least C that gives this margin.
            gap, dual = gap + (bound - a[t]) * (g[t] - b), dual + a[t] * (p[t] + g[t]) / 2
    return offsets, gap / max(abs(dual), abs(dual + gap)) if gap > 0 else 0.0
