"""The one loop: select a working set, solve its block, update the gradient g = p - K a.

It is compiled, and runs through a batch of tasks without the GIL. It reaches the Gram, the solver of a block and Python
by their addresses, so it is the same code for every kernel, precision and device.
"""

from typing import Any, NamedTuple

import numpy as np

from dualsvm.rows import Matrix, Vector
from dualsvm.runtime.addresses import address_of, call, new_record, record_at, tuple_at, tuple_type
from dualsvm.runtime.jit import ZERO, inner, uncounted
from dualsvm.runtime.scratch import empty, release, zeros
from dualsvm.runtime.simd import smaller
from dualsvm.solvers import strategy, working_set
from dualsvm.solvers.kkt import State, clip, project_feasible, violation
from dualsvm.solvers.steps import (
    ABANDON,
    RUN,
    Level,
    is_over,
    shrink,
    solve_block,
    support,
    top_level,
    unshrink,
    update_gradient,
)
from dualsvm.solvers.strategy import STATISTICS, Strategy, next_move, whole_tol
from dualsvm.solvers.tasks import ABANDONED, CONVERGED, FROM_GRADIENT, FROM_LAST_TASK, SEARCHED, TASK, Tasks


class Descent(NamedTuple):
    """The arguments of `descend`."""

    level: Level
    tol: float
    is_cold: bool  # Whether all its variables are still 0.
    rules: Strategy


_VECTOR, _INDEX = np.empty(0), np.empty(0, np.intp)
_DESCENT = tuple_type(
    Descent(Level(State(_VECTOR, _VECTOR, _VECTOR, _VECTOR, 0), _INDEX, _INDEX), 0.0, False, Strategy())
)


@uncounted
def descend(arguments: int, task_address: int, run_address: int) -> bool:
    """Improve the variables of a level until their violation is under `tol`, or the search is over."""
    level, tol, is_cold, rules = tuple_at(arguments, _DESCENT)
    task, run = record_at(task_address, TASK), record_at(run_address, RUN)
    state = level.state
    n = len(state.a)
    bins = empty(run.scratch, n, np.uint16)
    listed, recent = empty(run.scratch, n + 1, np.intp), empty(run.scratch, n + 1, np.intp)
    recent_count = ZERO
    now = new_record(STATISTICS)
    now.n = now.last_moved = n
    now.is_cold = is_cold
    earlier_work, earlier_arrays = task.work, run.scratch.last
    while True:
        now.violation, now.violators, now.free = working_set.survey(state, bins)
        if is_over(now.violation, tol, task, run):
            return True
        now.first_violation, now.moves, now.work = task.first_violation, task.moves, task.work - earlier_work
        move = next_move(now, tol, rules)

        is_chosen = zeros(run.scratch, n, np.bool_)
        if move.kind == strategy.WORKING_SET:
            working_set.mark_worst(state, bins, move.size, is_chosen, run.scratch)
            kept = np.intp(rules.kept * move.size)
            recent_count = working_set.mark_recent(state, recent, recent_count, kept, is_chosen, run.scratch)
        elif move.kind == strategy.FREE:
            working_set.mark_worst(state, bins, move.size, is_chosen, run.scratch)
            working_set.mark_spread(state, n, n, is_chosen)
        elif move.kind == strategy.VIOLATORS:
            working_set.mark_violators(bins, is_chosen)
        elif move.kind == strategy.SAMPLE:
            working_set.mark_sample(state, move.size, is_chosen)
        elif move.kind == strategy.NEAR_MARGIN:
            working_set.mark_near_margin(state, rules.margin_factor, rules.fresh, is_chosen, run.scratch)
        else:  # The whole problem is a spread with a stride of 1.
            working_set.mark_worst(state, bins, np.intp(rules.fresh), is_chosen, run.scratch)
            working_set.mark_spread(state, now.rounds % move.size, move.size, is_chosen)
        chosen = listed[: working_set.list_marked(is_chosen, listed)]

        if move.kind <= strategy.WHOLE:
            now.last_moved = solve_block(level, chosen, move.tol, task, run)
        else:
            part = shrink(level, chosen, run)
            _descend(Descent(part, move.tol, move.kind == strategy.SAMPLE, rules), task, run)
            if move.kind == strategy.SAMPLE:
                task.support_share = len(support(part, run)[0]) / len(part.rows)
            unshrink(level, chosen, part, task, run)
        release(run.scratch, earlier_arrays)
        now.rounds += 1


@inner
def _descend(arguments: Descent, task: Any, run: Any) -> None:
    if not call(run.descend, address_of(arguments), address_of(task), address_of(run)):
        run.order = ABANDON
        task.status = ABANDONED


@uncounted
def search(runs: Matrix, tasks: Tasks, sizes: Vector, rules: Strategy) -> None:
    """Take each task that is waiting to its `aim`, as far as the Gram's precision, its steps and the time allow."""
    run = runs[0]
    for k in range(len(tasks.table)):
        task = tasks.table[k]
        if task.status >= SEARCHED:
            continue
        if task.status == FROM_LAST_TASK:
            last = tasks.table[k - 1]
            if last.status == SEARCHED or last.status == CONVERGED:
                _rescale_start(tasks, last, task)
            elif run.itemsize == 4:  # The last task needs float64, and so will this one.
                continue
        level = top_level(tasks, task, run)
        a = level.state.a
        origin = zeros(run.scratch, len(a), np.float64)  # The point whose gradient's errors are already counted.
        is_cold = _begin(tasks, task, level, origin, run)
        if len(a) > rules.whole:
            _descend(Descent(level, task.aim, is_cold, rules), task, run)
        else:  # One block needs none of the selection, which then need not be compiled.
            _solve_whole(level, task, run, rules)
        squares = task.drift * task.drift + task.variation
        for t in range(len(a)):
            change = (a[t] - origin[t]) * sizes[tasks.rows[task.first + t]]
            squares += change * change
        task.drift = np.sqrt(squares)
        if task.status < SEARCHED:
            task.status = SEARCHED
        release(run.scratch, ZERO)


@inner
def _solve_whole(level: Level, task: Any, run: Any, rules: Strategy) -> None:
    everything = empty(run.scratch, len(level.positions), np.intp)
    for t in range(len(everything)):
        everything[t] = t
    earlier_arrays = run.scratch.last
    while not is_over(violation(level.state), task.aim, task, run):
        solve_block(
            level, everything, whole_tol(np.float64(len(everything)), task.violation, task.aim, rules), task, run
        )
        release(run.scratch, earlier_arrays)


@inner
def _begin(tasks: Tasks, task: Any, level: Level, origin: Vector, run: Any) -> bool:
    """Give a task a feasible point and its gradient, unless it has them. Return whether that point is 0."""
    g, a = level.state.g, level.state.a
    task.noise = task.variation = 0.0
    if task.status == FROM_GRADIENT:
        for t in range(len(a)):
            origin[t] = a[t]
        return False
    for group in range(2 if task.status <= FROM_LAST_TASK else 0):
        project_feasible(level.state, group, task.total_1 if group else task.total_0)
    for t in range(len(a)):
        g[t] = tasks.p[task.first + t]
        tasks.error[task.first + t] = 0
    task.drift = 0.0
    rows, coef = support(level, run)
    update_gradient(level, rows, coef, task, run)
    return not len(rows) and not task.split


@inner
def _rescale_start(tasks: Tasks, last: Any, task: Any) -> None:
    """Start from the best multiple of the `last` task's answer, which had smaller bounds. Its sums must be 0."""
    n = task.last - task.first
    gain = curvature = 0.0
    room = np.inf
    was_held_back = False
    for t in range(n):
        old, new = last.first + t, task.first + t
        a = tasks.a[old]
        gain += tasks.p[old] * a
        curvature += (tasks.p[old] - tasks.g[old]) * a
        if a:
            room = smaller(room, (tasks.high[new] if a > 0 else tasks.low[new]) / a)
            was_held_back |= (a == tasks.high[old]) | (a == tasks.low[old])
    factor = smaller(gain / curvature, room) if was_held_back and gain > curvature > 0 else 1.0
    for t in range(n):
        old, new = last.first + t, task.first + t
        tasks.a[new] = clip(factor * tasks.a[old], tasks.low[new], tasks.high[new])
        tasks.g[new] = tasks.p[new] - factor * (tasks.p[old] - tasks.g[old])
        tasks.error[new] = factor * tasks.error[old]
    task.drift = factor * last.drift
    task.peak = last.peak
    task.first_violation = last.first_violation
    task.status = FROM_GRADIENT
