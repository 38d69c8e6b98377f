"""Sequential minimal optimisation on one block of the kernel matrix.

Pairs are chosen by their second-order gain (Fan, Chen and Lin, JMLR 6, 2005).
"""

import numpy as np

from dualsvm.data import Matrix, Vector
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.reductions import INDICES, best_key, lowest_key
from dualsvm.runtime.turns import give_turn, take_turn


@leaf
def smo(
    K: Matrix, g: Vector, a: Vector, low: Vector, high: Vector, split: int, stop: float, limit: int
) -> tuple[int, bool]:
    """Move pairs of `a` until the violation is under `stop`. Return the steps taken, and whether that was within `limit`."""
    give_turn()
    n, real, start = len(a), K.dtype.type, np.empty_like(a)
    # Infinite walls keep a variable at its bound out of an arg-max, with no branch.
    slope, rise_wall, fall_wall, diagonal = (
        np.empty(n, K.dtype),
        np.empty(n, K.dtype),
        np.empty(n, K.dtype),
        np.empty(n, K.dtype),
    )
    bounds, largest = (0, split, n), 0.0
    for group in range(2):
        top = -np.inf
        for t in range(bounds[group], bounds[group + 1]):
            rise_wall[t], fall_wall[t] = 0 if a[t] < high[t] else np.inf, 0 if a[t] > low[t] else np.inf
            diagonal[t], top, largest = K[t, t], max(top, g[t] - rise_wall[t]), max(largest, abs(K[t, t]))
        for t in range(bounds[group], bounds[group + 1]):
            start[t] = a[t]
            slope[t] = g[t] - top if top > -np.inf else 0  # Near zero, float32 has digits to spare.
    # Duplicate rows and the sigmoid kernel give curvature <= 0; the box then limits the step.
    flat = real(max(largest * (1e-7 if K.itemsize == 4 else 1e-16), 1e-30))
    group, steps, step, i, j, partner, idle = 1, 0, real(0), 0, 0, np.zeros(2, K.dtype), 0
    while idle < (2 if split else 1):
        # Pay for the last step, and on the way find the steepest riser of the next group.
        group = 1 - group if split else 1
        first, last, other = np.uintp(bounds[group]), np.uintp(bounds[group + 1]), 1 - group
        for t in range(np.uintp(bounds[other]), np.uintp(bounds[other + 1])):
            slope[t] -= step * (K[i, t] - K[j, t])
        key, base = lowest_key(step), partner[group]
        for t in range(first, last):
            slope[t] -= step * (K[i, t] - K[j, t])
            key = best_key(key, slope[t] - base - rise_wall[t], t)
        i, step = key & (INDICES - 1), real(0)

        key, steepest, top, own = lowest_key(step), lowest_key(step), slope[i] - rise_wall[i], diagonal[i]
        for t in range(first, last):
            gap = top - slope[t] - fall_wall[t]
            gap = gap if gap > 0 else real(0)
            curvature = own + diagonal[t] - real(2) * K[i, t]
            key = best_key(key, gap * gap / (curvature if curvature > flat else flat), t)
            steepest = best_key(steepest, gap, t)
        j, bottom = key & (INDICES - 1), steepest & (INDICES - 1)
        if not top - slope[bottom] - fall_wall[bottom] >= stop:
            idle += 1
            continue
        if steps == limit:
            break
        if not top - slope[j] - fall_wall[j] > 0:  # Every gain underflowed.
            j = bottom

        up, down = high[i] - a[i], a[j] - low[j]
        length = min(np.float64(top - slope[j]) / max(own + diagonal[j] - 2.0 * K[i, j], flat), up, down)
        a[i] = high[i] if length == up else min(a[i] + length, high[i])  # A bound must be met exactly.
        a[j] = low[j] if length == down else max(a[j] - length, low[j])
        rise_wall[i], fall_wall[j] = 0 if a[i] < high[i] else np.inf, 0 if a[j] > low[j] else np.inf
        fall_wall[i], rise_wall[j] = 0 if a[i] > low[i] else np.inf, 0 if a[j] < high[j] else np.inf
        steps, step, partner[group], idle = steps + 1, real(length), slope[j], 0
    if steps == limit:  # Whoever goes on needs the gradient, free of float32's drift.
        for t in range(n):
            change = a[t] - start[t]
            if change:
                for u in range(n):
                    g[u] -= change * K[t, u]
    take_turn()
    return steps, steps < limit
