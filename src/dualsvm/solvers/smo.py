"""Sequential minimal optimisation on one block of the kernel matrix.

Pairs are chosen by their second-order gain (Fan, Chen and Lin, JMLR 6, 2005).
"""

import numpy as np

from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.reductions import INDICES, best_key, lowest_key
from dualsvm.runtime.turns import give_turn, take_turn


@leaf
def smo(
    K: Matrix, B: Index, g: Vector, a: Vector, low: Vector, high: Vector, split: int, stop: float, limit: int
) -> tuple[Vector, int, bool]:
    """Move pairs of the variables `B`, whose block is `K`, until their violation is under `stop` or for `limit` steps.

    Return the new a[B], the steps taken, and whether it gave up because Newton steps promise to be cheaper.
    """
    give_turn()
    n, real, new = len(B), K.dtype.type, np.empty(len(B))
    # Infinite walls keep a variable at its bound out of an arg-max, with no branch.
    slope, diagonal = np.empty(n, K.dtype), np.empty(n, K.dtype)
    rise_wall, fall_wall = np.empty(n, K.dtype), np.empty(n, K.dtype)
    before, free, peak = 0, 0, 0.0
    for t, v in enumerate(B):
        new[t], diagonal[t], peak = a[v], K[t, t], max(peak, abs(K[t, t]))
        rise_wall[t], fall_wall[t] = 0 if a[v] < high[v] else np.inf, 0 if a[v] > low[v] else np.inf
        before, free = before + (v < split), free + (low[v] < a[v] < high[v])
    bounds = np.uintp(0), np.uintp(before), np.uintp(n)
    for group in range(2):
        highest = -np.inf
        for t in range(bounds[group], bounds[group + 1]):
            highest = max(highest, g[B[t]] - rise_wall[t])
        for t in range(bounds[group], bounds[group + 1]):
            slope[t] = g[B[t]] - highest if highest > -np.inf else 0  # Near zero, float32 has digits to spare.
    # Duplicate rows and the sigmoid kernel give curvature <= 0; the box then limits the step.
    flat = real(max(peak * (1e-7 if K.itemsize == 4 else 1e-16), 1e-30))

    group, steps, step, i, j, idle, crawling, partner = 1, 0, real(0), 0, 0, 0, False, np.zeros(2, K.dtype)
    while idle < (2 if before else 1) and steps < limit and not crawling:
        # Pay for the last step, and on the way find the steepest riser of the group whose turn it is.
        group = 1 - group if before else 1
        for t in range(bounds[1 - group], bounds[2 - group]):
            slope[t] -= step * (K[i, t] - K[j, t])
        key, base = lowest_key(step), partner[group]
        for t in range(bounds[group], bounds[group + 1]):
            slope[t] -= step * (K[i, t] - K[j, t])
            key = best_key(key, slope[t] - base - rise_wall[t], t)
        i, step = key & (INDICES - 1), real(0)

        # Its partner is the faller that gains the most.
        key, steepest, top, own = lowest_key(step), lowest_key(step), slope[i] - rise_wall[i], diagonal[i]
        for t in range(bounds[group], bounds[group + 1]):
            gap = top - slope[t] - fall_wall[t]
            gap = gap if gap > 0 else real(0)
            curvature = own + diagonal[t] - real(2) * K[i, t]
            key = best_key(key, gap * gap / (curvature if curvature > flat else flat), t)
            steepest = best_key(steepest, gap, t)
        j, bottom = key & (INDICES - 1), steepest & (INDICES - 1)
        violation = top - slope[bottom] - fall_wall[bottom]
        if bounds[group] == bounds[group + 1] or not violation >= stop:
            idle += 1
            continue
        if not top - slope[j] - fall_wall[j] > 0:  # Every gain underflowed.
            j = bottom

        up, down = high[B[i]] - new[i], new[j] - low[B[j]]
        length = min(np.float64(top - slope[j]) / max(own + diagonal[j] - 2.0 * K[i, j], flat), up, down)
        new[i] = high[B[i]] if length == up else min(new[i] + length, high[B[i]])  # A bound must be met exactly.
        new[j] = low[B[j]] if length == down else max(new[j] - length, low[B[j]])
        for t in (i, j):
            free -= rise_wall[t] == fall_wall[t]
            rise_wall[t], fall_wall[t] = 0 if new[t] < high[B[t]] else np.inf, 0 if new[t] > low[B[t]] else np.inf
            free += rise_wall[t] == fall_wall[t]
        steps, step, partner[group], idle = steps + 1, real(length), slope[j], 0
        # Go on until this has cost what Newton steps are likely to, or until `a` runs away for want of a bound.
        crawling = steps > 3000 + n * max(10, free // 48) or violation > 1e12 * stop
    take_turn()
    return new, steps, crawling
