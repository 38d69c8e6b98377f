"""The check that a task is solved: its KKT violation is under `tol`, with every rounding error counted against it.

Each gradient has a bound on its error. Where that could decide the outcome, the gradient is recomputed in float64.

The errors of the kernel values are added as independent ones are (Higham and Mary, SIAM J. Sci. Comput. 41, 2019): the
bound is DEVIATIONS times the root of the sum of their worst cases squared. So up to DEVIATIONS^2 terms, as among a
few close rows, are added at their worst, and more are covered by many standard deviations.
"""

from typing import Any

import numpy as np

from dualsvm.gram.base import Rounding
from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.jit import ONE, ZERO, inner, uncounted
from dualsvm.runtime.scratch import empty, release, zeros
from dualsvm.runtime.simd import larger
from dualsvm.solvers.kkt import State, extremes, members, objective_and_gap, offset, violation
from dualsvm.solvers.steps import Level, multiply, support, top_level
from dualsvm.solvers.tasks import ABANDONED, CONVERGED, FROM_GRADIENT, FROM_GUESS, SEARCHED, Tasks

DEVIATIONS = 3
SUM_ROUNDOFF = 2.0**-52  # Four standard deviations of what one addition in float64 loses.
PROBES = 16  # Rows that are recomputed in any case, in case the errors of float32 are not independent.
PROBE_SAFETY = 3  # If a bound is not this many times the error that is found, all the bounds grow until it is.
SUM_DRIFT = 1e-11  # Of its terms' sizes. A sum that is further off has kept the rounding error of a far larger start.
TIGHTENING = 0.6  # Of the aim, after a check that fails.


@uncounted
def certify(runs: Matrix, tasks: Tasks, searched: Rounding, exact: Rounding) -> None:
    """Enter the answer of each task that has been searched, and mark it as converged or as needing more.

    `searched` describes the Gram that the search used, and `exact` the float64 one of `runs`.
    """
    run = runs[0]
    for k in range(len(tasks.table)):
        task = tasks.table[k]
        if not SEARCHED <= task.status < CONVERGED:
            continue
        level = top_level(tasks, task, run)
        state = level.state
        p = tasks.p[task.first : task.last]
        task.ceiling = -np.inf
        if task.status != ABANDONED and violation(state) < task.tol:
            _check(level, p, tasks.error[task.first : task.last], searched, exact, task, run)
        task.violation = violation(state) if task.peak < np.inf else np.nan
        task.offset_0, task.offset_1 = offset(state, ZERO), offset(state, ONE)
        task.objective, task.gap = objective_and_gap(state, p, (task.offset_0, task.offset_1))
        release(run.scratch, ZERO)


@inner
def _check(level: Level, p: Vector, error: Vector, searched: Rounding, exact: Rounding, task: Any, run: Any) -> None:
    g = level.state.g
    rows, coef = support(level, run)
    partial = squares = partial_squares = 0.0
    for k in range(len(rows)):
        term = coef[k] * exact.sizes[rows[k]]
        partial += term
        squares += term * term
        partial_squares += partial * partial + squares  # Each addition errs by a share of the sum so far.
    floor = empty(run.scratch, len(g), np.float64)  # What is left of the error after recomputing, and in a prediction.
    for t in range(len(g)):
        row = level.rows[level.positions[t]]
        product = abs(p[t] - g[t])  # An error that a row's values share is a share of this.
        error[t] += searched.errors[row] * (DEVIATIONS * task.drift + product / exact.sizes[row])
        summing = exact.sizes[row] * np.sqrt(partial_squares) + product * np.sqrt(len(rows)) + abs(p[t])
        floor[t] = exact.errors[row] * DEVIATIONS * np.sqrt(squares) + SUM_ROUNDOFF * summing
    task.drift = 0.0

    is_suspect = zeros(run.scratch, len(level.rows), np.bool_)
    if run.itemsize == 4:
        _mark_probes(level, is_suspect)
    while _mark_suspects(level, error, floor, task.tol, is_suspect):
        at = empty(run.scratch, len(level.rows), np.intp)
        found_at = empty(run.scratch, len(level.rows), np.intp)
        count = 0
        for position in range(len(level.rows)):
            at[count], found_at[position] = level.rows[position], count
            count += is_suspect[position]
        products = zeros(run.scratch, count, np.float64)
        multiply(rows, coef, at[:count], products, task, run)
        if task.status == ABANDONED:
            task.status = SEARCHED  # The gradient is no worse than it was.
            return
        growth = 1.0
        for t in range(len(g)):
            if is_suspect[level.positions[t]]:
                true = p[t] - products[found_at[level.positions[t]]]
                if error[t]:
                    growth = larger(growth, PROBE_SAFETY * (abs(true - g[t]) - floor[t]) / error[t])
                g[t], error[t] = true, 0.0
        for t in range(len(g)):
            error[t] *= growth
            is_suspect[level.positions[t]] = False

    worst = 0.0
    for group in range(2):
        task.ceiling, bottom = _widest(level.state, group, error, floor)
        worst = larger(worst, task.ceiling - bottom)
        if _has_drifted(level.state, group, task.total_1 if group else task.total_0):
            task.status = FROM_GUESS
    if task.status != FROM_GUESS:
        task.status = CONVERGED if worst < task.tol else FROM_GRADIENT
        task.aim *= TIGHTENING


@inner
def _mark_probes(level: Level, is_suspect: Matrix) -> None:
    """The largest multiplier in each of some interleaved sets. Its own term is where errors cancel least."""
    a = level.state.a
    for first in range(PROBES if len(a) > PROBES else len(a)):
        largest = first
        for t in range(first, len(a), PROBES):
            largest = t if abs(a[t]) > abs(a[largest]) else largest
        is_suspect[level.positions[largest]] = True


@inner
def _mark_suspects(level: Level, error: Vector, floor: Vector, tol: float, is_suspect: Matrix) -> bool:
    """Nothing violates if no riser is more than tol / 2 above the middle, and no faller more than that below it."""
    g, a, low, high, _ = level.state
    for group in range(2):
        top, bottom = extremes(level.state, group)
        middle = (top + bottom) / 2
        for t in members(level.state, group):
            room = larger(tol, top - bottom) / 2 - error[t] - floor[t]
            is_near = ((a[t] < high[t]) & (g[t] - middle > room)) | ((a[t] > low[t]) & (middle - g[t] > room))
            if is_near and error[t]:
                is_suspect[level.positions[t]] = True
    count = 0
    for position in range(len(is_suspect)):
        count += is_suspect[position]
    return count > 0


@inner
def _widest(state: State, group: int, error: Vector, floor: Vector) -> tuple[float, float]:
    """`extremes`, if every rounding error went the wrong way."""
    g, a, low, high, _ = state
    top = depth = -np.inf
    for t in members(state, group):
        bound = error[t] + floor[t]
        if not abs(g[t]) + bound < np.inf:
            return np.inf, 0.0
        top = larger(top, g[t] + bound if a[t] < high[t] else -np.inf)
        depth = larger(depth, bound - g[t] if a[t] > low[t] else -np.inf)
    return top, -depth


@inner
def _has_drifted(state: State, group: int, total: float) -> bool:
    size = 0.0
    for t in members(state, group):
        total -= state.a[t]
        size += abs(state.a[t])
    return abs(total) > SUM_DRIFT * size
