"""Sequential minimal optimisation on one block of the kernel matrix.

Pairs are chosen by their second-order gain (Fan, Chen and Lin, JMLR 6, 2005).
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.addresses import array_at, call, new_record, record, record_at
from dualsvm.runtime.jit import ZERO, inner, variant
from dualsvm.runtime.scratch import SCRATCH, empty, release
from dualsvm.runtime.simd import best_key, index_of, larger, lowest_key, smaller
from dualsvm.solvers.kkt import State

LANES = 16  # The rows of a block are padded to a multiple of this, so that loops have no scalar remainder.
# SMO gives way to Newton steps when it has cost what they are likely to: a fixed number of steps, and for each
# variable some more. Like the factor, those grow with the square of the free variables, in units of FREE_UNIT.
PATIENCE, PATIENCE_EACH, FREE_UNIT = 3000, 10, 100
LONGEST = 1e9  # Steps times variables, after which it gives way in any case: it does not look at the stop flag.
RUNAWAY = 1e12  # A violation of so many times `tol` means that `a` runs away for want of a bound.

BLOCK = record(
    K=np.int64,  # The address of `size` rows of `stride` kernel values.
    size=np.int64,
    stride=np.int64,
    variables=np.int64,  # The address of five rows of `size` float64s: g, a, low, high, and room for |K[t, t]|.
    split=np.int64,
    tol=np.float64,
    budget=np.int64,  # The most steps.
    updates=np.bool_,  # Whether g must follow a.
    newton=np.int64,  # The address of the function that takes over if SMO crawls.
    error_limit=np.float64,  # The rounding error of the gradient that would drown the problem.
    steps=np.int64,
    lacks_digits=np.bool_,  # Whether K's precision was too low for the Newton steps.
)


class Work(NamedTuple):
    """What a step reads of each variable, in the block's precision and with its padding."""

    slope: Vector  # The gradient, less a number near its group's largest.
    diagonal: Vector
    rise_wall: Vector  # Infinite at a bound, which keeps a variable out of an arg-max, and otherwise 0.
    fall_wall: Vector
    flat: Any  # The least curvature. Equal rows and the sigmoid kernel have none; the box then limits the step.


@inner
def smo(K: Matrix, state: State, tol: float, max_steps: int, scratch: Any) -> tuple[int, bool]:
    """Move pairs of `state.a` until the violation is under `tol`, or for `max_steps`. `state.g` stays as it was.

    K may have more columns than rows, which hold zeros. Return the steps, and whether Newton steps should take over.
    """
    n, width = K.shape
    real = K.dtype.type
    work, free = _prepare(K, state, scratch)
    bounds = np.uintp(0), np.uintp(state.split), np.uintp(width)
    group = 1
    steps = settled_groups = 0
    i: Any = ZERO
    j: Any = ZERO
    step = real(0)
    base = other_base = real(0)  # Near the group's steepest slope. Keys keep few digits, so they count from there.
    while settled_groups < (2 if state.split else 1) and steps < max_steps:
        if state.split:  # The groups take turns, and the slopes of both follow each step.
            _follow_step(K, work, i, j, step, base, bounds[group], bounds[group + 1])
            group = 1 - group
            base, other_base = other_base, base
        first, last = bounds[group], bounds[group + 1]
        i = _follow_step(K, work, i, j, step, base, first, last)
        j, violation = _choose_partner(K, work, i, first, last)
        if first == last or not violation >= tol:
            step = real(0)
            settled_groups += 1
            continue
        length, freed = _move_pair(K, state, work, i, j)
        step = real(length)
        free += freed
        base = work.slope[j]
        steps += 1
        settled_groups = 0
        is_slow = steps > PATIENCE + n * larger(PATIENCE_EACH, free * free * FREE_UNIT**-2.0) or steps * n > LONGEST
        if is_slow or violation > RUNAWAY * tol:
            return steps, True
    return steps, False


@inner
def _prepare(K: Matrix, state: State, scratch: Any) -> tuple[Work, int]:
    """Also return how many variables are free."""
    g, a, low, high, split = state
    n, width = K.shape
    rows = empty(scratch, (4, width), K.dtype)
    slope, diagonal, rise_wall, fall_wall = rows[0], rows[1], rows[2], rows[3]
    free = 0
    peak = 0.0
    top_before = top_after = -np.inf
    for t in range(width):
        diagonal[t] = K[t, t] if t < n else 0
        rise_wall[t] = 0 if t < n and a[t] < high[t] else np.inf
        fall_wall[t] = 0 if t < n and a[t] > low[t] else np.inf
        free += rise_wall[t] + fall_wall[t] == 0
        peak = larger(peak, abs(diagonal[t]))
        if not rise_wall[t] and t < split:
            top_before = larger(top_before, g[t])
        elif not rise_wall[t]:
            top_after = larger(top_after, g[t])
    for t in range(width):  # Near zero, float32 has digits to spare.
        origin = top_before if t < split else top_after
        slope[t] = g[t] - origin if t < n and origin > -np.inf else 0
    flat = K.dtype.type(larger(peak * (1e-7 if K.itemsize == 4 else 1e-16), 1e-30))
    return Work(slope, diagonal, rise_wall, fall_wall, flat), free


@inner
def _follow_step(K: Matrix, work: Work, i: int, j: int, step: Any, base: Any, first: Any, last: Any) -> int:
    """Let some slopes follow a step of i against j. On the way, find the steepest of those that may rise."""
    riser = lowest_key(step)
    for t in range(first, last):
        work.slope[t] -= step * (K[i, t] - K[j, t])
        riser = best_key(riser, work.slope[t] - base - work.rise_wall[t], t)
    return min(index_of(riser), len(K) - 1)  # If none may rise, or after an overflow, the padding may win.


@inner
def _choose_partner(K: Matrix, work: Work, i: int, first: Any, last: Any) -> tuple[int, Any]:
    """The faller that gains the most against the riser i, and the KKT violation."""
    slope, diagonal, rise_wall, fall_wall, flat = work
    real = K.dtype.type
    top = slope[i] - rise_wall[i]
    partner = faller = lowest_key(flat)
    for t in range(first, last):
        gap = top - slope[t] - fall_wall[t]
        gap = gap if gap > 0 else real(0)
        curvature = diagonal[i] + diagonal[t] - real(2) * K[i, t]
        partner = best_key(partner, gap * gap / (curvature if curvature > flat else flat), t)
        faller = best_key(faller, gap, t)
    j = min(index_of(partner), len(K) - 1)
    bottom = min(index_of(faller), len(K) - 1)
    has_gain = top - slope[j] - fall_wall[j] > 0  # Or else every gain has underflowed.
    return j if has_gain else bottom, top - slope[bottom] - fall_wall[bottom]


@inner
def _move_pair(K: Matrix, state: State, work: Work, i: int, j: int) -> tuple[float, int]:
    """Raise i and lower j, to the optimum or to a bound. Return how far, and how many more variables are free."""
    _, a, low, high, _ = state
    slope, diagonal, rise_wall, fall_wall, flat = work
    up, down = high[i] - a[i], a[j] - low[j]
    length = np.float64(slope[i] - slope[j]) / larger(diagonal[i] + diagonal[j] - 2.0 * K[i, j], flat)
    length = smaller(length, smaller(up, down))
    # A bound must be met exactly.
    a[i] = high[i] if length == up or a[i] + length > high[i] else a[i] + length
    a[j] = low[j] if length == down or a[j] - length < low[j] else a[j] - length
    freed = 0
    for moved in (i, j):
        freed -= rise_wall[moved] == fall_wall[moved]
        rise_wall[moved] = 0 if a[moved] < high[moved] else np.inf
        fall_wall[moved] = 0 if a[moved] > low[moved] else np.inf
        freed += rise_wall[moved] == fall_wall[moved]
    return length, freed


@functools.cache
def block_solver(dtype: Any) -> Any:
    """The leaf that solves a `BLOCK` of this precision."""

    def solve_block(address: int, _: int, __: int) -> bool:
        block, scratch = record_at(address, BLOCK), new_record(SCRATCH)
        n = block.size
        K = array_at(block.K, (n, block.stride), dtype)
        variables = array_at(block.variables, (5, n), np.float64)
        state = State(variables[0], variables[1], variables[2], variables[3], block.split)
        start = empty(scratch, n, np.float64)
        for t in range(n):
            start[t] = state.a[t]
            variables[4, t] = abs(K[t, t])
            for padding in range(n, block.stride):
                K[t, padding] = 0
        block.steps, is_crawling = smo(K, state, block.tol, block.budget, scratch)
        if is_crawling or block.updates:
            for t in range(n):
                change = state.a[t] - start[t]
                for u in range(n if change else 0):
                    state.g[u] -= change * K[t, u]
        release(scratch, ZERO)
        return not is_crawling or call(block.newton, address, 0, 0)

    return variant(solve_block, dtype.__name__)
