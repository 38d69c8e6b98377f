"""The KKT conditions of a dual problem, and what follows from them: the offset, the duality gap, a feasible point.

In each group, `top` is the largest gradient of a variable that may rise and `bottom` the smallest of one
that may fall. `a` is optimal when top <= bottom; the largest difference is the KKT violation.
"""

from typing import NamedTuple

import numpy as np

from dualsvm.rows import Vector
from dualsvm.runtime.jit import inner
from dualsvm.runtime.simd import larger

NEAR_BOUND = 1e-14  # A guess that has been through a division may miss its bound by this share of it.
SUM_ROUNDING = 1e-13  # A group's sum is met if it is off by no more than this share of its terms' sizes.


class State(NamedTuple):
    """Some variables, each with its gradient g = p - K a and its bounds. Those before `split` are group 0."""

    g: Vector
    a: Vector
    low: Vector
    high: Vector
    split: int


@inner
def members(state: State, group: int) -> range:
    """The variables of a group. Unsigned indices spare the test for a negative one, which keeps loops scalar."""
    return range(np.uintp(state.split if group else 0), np.uintp(len(state.a) if group else state.split))


@inner
def extremes(state: State, group: int) -> tuple[float, float]:
    """`top` and `bottom`. Both are NaN if a gradient is not finite."""
    g, a, low, high, _ = state
    top = depth = -np.inf
    poison = 0.0
    for t in members(state, group):
        slope = g[t]
        top = larger(top, slope if a[t] < high[t] else -np.inf)
        depth = larger(depth, -slope if a[t] > low[t] else -np.inf)
        poison += slope * 0
    return top + poison, poison - depth


@inner
def violation(state: State) -> float:
    """NaN if a gradient is not finite."""
    worst = 0.0
    for group in range(2):
        top, bottom = extremes(state, group)
        if top != top:
            return np.nan
        worst = larger(worst, top - bottom)
    return worst


@inner
def offset(state: State, group: int) -> float:
    """The multiplier b of a group's sum: the gradient that its free variables share."""
    g, a, low, high, _ = state
    top, bottom = extremes(state, group)
    total = 0.0
    free = 0
    for t in members(state, group):
        is_free = (low[t] < a[t]) & (a[t] < high[t])
        total += g[t] - top if is_free else 0.0
        free += is_free
    if free:
        return top + total / free
    return bottom if top == -np.inf else top if bottom == np.inf else (top + bottom) / 2


@inner
def objective_and_gap(state: State, p: Vector, offsets: tuple[float, float]) -> tuple[float, float]:
    """The dual objective, and the duality gap as a share of the larger of the two objectives."""
    g, a, low, high, split = state
    largest = gap = dual = 0.0
    for t in range(len(a)):
        largest = larger(largest, abs(a[t]))
    for t in range(len(a)):
        pull = g[t] - (offsets[0] if t < split else offsets[1])
        bound = high[t] if pull > 0 else low[t]
        if abs(bound) == np.inf:
            bound = largest if pull > 0 else -largest  # The least C that gives this margin.
        gap += (bound - a[t]) * pull
        dual += a[t] * (p[t] + g[t]) / 2
    return dual, gap / larger(abs(dual), abs(dual + gap)) if gap > 0 else 0.0


@inner
def clip(a: float, low: float, high: float) -> float:
    """The nearest value in a box that holds 0. One that all but meets a bound is put on it."""
    return high if a >= high * (1 - NEAR_BOUND) else low if a <= low * (1 - NEAR_BOUND) else a


@inner
def project_feasible(state: State, group: int, total: float) -> None:
    """Clip a group to its box. Then make its sum `total`: by its free variables first, and by its zeros last."""
    _, a, low, high, _ = state
    excess = -total
    size = abs(total)
    for t in members(state, group):
        a[t] = clip(a[t], low[t], high[t])
    for t in members(state, group):
        excess += a[t]
        size += abs(a[t])
    for reluctance in range(3):
        for t in members(state, group):
            if abs(excess) <= SUM_ROUNDING * size:
                return
            if (a[t] == 0) + (not low[t] < a[t] < high[t]) <= reluctance:
                new = clip(a[t] - excess, low[t], high[t])
                excess -= a[t] - new
                a[t] = new
