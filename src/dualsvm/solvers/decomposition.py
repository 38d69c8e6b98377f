"""The one loop: select a working set, solve its block, update the gradient g = p - K a.

It is compiled, and runs through a batch of tasks without the GIL. It reaches the Gram, the solver of a block and Python
by their addresses, so it is the same code for every kernel, precision and device.
"""

from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram.handle import HANDLE, add_product, fill_block
from dualsvm.rows import Index, Matrix, Vector
from dualsvm.runtime.addresses import address_of, call, new_record, record, record_at
from dualsvm.runtime.jit import inner, leaf
from dualsvm.runtime.reductions import larger
from dualsvm.solvers import strategy
from dualsvm.solvers.kkt import State, clip, project_feasible
from dualsvm.solvers.smo import BLOCK, LANES
from dualsvm.solvers.strategy import STATISTICS, Strategy, next_move
from dualsvm.solvers.tasks import ABANDONED, FROM_GRADIENT, FROM_LAST_TASK, SEARCHED, STALLED, Tasks
from dualsvm.solvers.working_set import (
    near_margin,
    select_working_set,
    spread_sample,
    stratified_sample,
    survey,
    violators,
)

POLL_WORK = 1e9  # Multiply-adds between two calls to Python, which has the clock and Ctrl-C: some 20 ms.
BRIEF_WORK = 1e7  # So short a product is finished even when the time is up.
PIECE = 240  # A long product is cut at a multiple of this many rows. Fewer would not pay for packing the other side.
NOISE_LIMIT = 0.01  # Of a task's first violation: rounding errors above this drown the problem itself.
GO_ON, FINISH, ABANDON = range(3)  # After FINISH, gradients are still brought up to date.

# What the loop has around it.
RUN = record(
    gram=np.int64,  # The addresses of a `HANDLE`,
    solve_block=np.int64,  # of the function that solves a `BLOCK`,
    newton=np.int64,  # of the one that takes over from it,
    poll=np.int64,  # and of the one that reads the task's progress and sets `order`.
    itemsize=np.int64,  # Of a kernel value.
    longest=float,  # The most multiply-adds in one product.
    order=np.int64,
    unpolled_work=float,
)


class Level(NamedTuple):
    """The variables that are being worked on: all of a task's, or what shrinking has left of them."""

    state: State
    rows: Index  # Their distinct rows of the Gram,
    positions: Index  # and each variable's position among those.


@leaf
def search(runs: Matrix, tasks: Tasks, sizes: Vector, rules: Strategy) -> None:
    """Take each task that is waiting to its `aim`, as far as the Gram's precision, its steps and the time allow."""
    run = runs[0]
    for k in range(len(tasks.table)):
        task = tasks.table[k]
        if task.status >= SEARCHED:
            continue
        level = top_level(tasks, task)
        a = level.state.a
        origin = _begin(tasks, k, level, run)
        descend(level, task.aim, not _count_nonzero(a), task, run, rules)
        squares = task.drift * task.drift + task.variation
        for t in range(len(a)):
            change = (a[t] - origin[t]) * sizes[tasks.rows[task.first + t]]
            squares += change * change
        task.drift = np.sqrt(squares)
        task.status = max(task.status, SEARCHED)


@leaf
def descend(level: Level, tol: float, is_cold: bool, task: Any, run: Any, rules: Strategy) -> None:
    """Improve the variables until their violation is under `tol`, or the search is over."""
    state = level.state
    n = len(state.a)
    bins = np.empty(n, np.uint16)
    recent = np.empty(0, np.intp)
    now = new_record(STATISTICS)
    now.n = now.last_moved = n
    now.is_cold = is_cold
    earlier_work = task.work
    while True:
        now.violation, now.violators, now.free = survey(state, bins)
        if _is_over(now.violation, tol, task, run):
            return
        now.first_violation = task.first_violation
        now.moves = task.moves
        now.work = task.work - earlier_work
        move = next_move(now, tol, rules)
        if move.kind == strategy.WORKING_SET:
            chosen, recent = select_working_set(state, bins, recent, move.size, int(rules.kept * move.size))
        elif move.kind == strategy.WHOLE:
            chosen = np.arange(n)
        elif move.kind == strategy.VIOLATORS:
            chosen = violators(bins)
        elif move.kind == strategy.SAMPLE:
            chosen = stratified_sample(state, move.size)
        elif move.kind == strategy.NEAR_MARGIN:
            chosen = near_margin(state, rules.margin_factor, rules.fresh)
        else:
            chosen = spread_sample(state, bins, now.rounds % move.size, move.size, int(rules.fresh))
        if move.kind <= strategy.WHOLE:
            rows, changes = solve_block(level, chosen, move.tol, task, run)
            now.last_moved = len(rows)
            if len(chosen) < n:
                update_gradient(level, rows, changes, task, run)
        else:
            part = shrink(level, chosen)
            descend(part, move.tol, move.kind == strategy.SAMPLE, task, run, rules)
            if move.kind == strategy.SAMPLE:
                task.support_share = _count_nonzero(part.state.a) / len(chosen)
            unshrink(level, chosen, part, task, run)
        now.rounds += 1


@inner
def _is_over(violation: float, tol: float, task: Any, run: Any) -> bool:
    task.violation = violation
    if not task.first_violation:
        task.first_violation = violation
    if not violation >= tol or task.steps >= task.max_steps or run.order != GO_ON:
        return True
    if task.noise > violation or task.noise > _noise_limit(task):
        task.status = max(task.status, STALLED)
    return task.status >= STALLED


@inner
def _noise_limit(task: Any) -> float:
    return larger(NOISE_LIMIT * task.first_violation, task.tol)


@inner
def solve_block(level: Level, chosen: Index, tol: float, task: Any, run: Any) -> tuple[Index, Vector]:
    """Solve for the `chosen` variables alone. Return the rows of those that moved, and by how much.

    If they are all the variables, the gradient follows them from the block itself.
    """
    g, a, low, high, split = level.state
    size = len(chosen)
    block = new_record(BLOCK)
    block.size = size
    block.stride = (size + LANES - 1) // LANES * LANES
    block.tol = tol
    block.budget = task.max_steps - task.steps
    block.updates = size == len(a)
    block.newton = run.newton
    block.error_limit = _noise_limit(task)
    variables = np.empty((5, size), np.float64)
    rows = np.empty(size, np.intp)
    for k in range(size):
        t = chosen[k]
        variables[0, k], variables[1, k], variables[2, k], variables[3, k] = g[t], a[t], low[t], high[t]
        rows[k] = level.rows[level.positions[t]]
        block.split += t < split
    changes = np.empty(size, np.float64)
    if not _fill_and_solve(block, rows, variables, np.empty(size * block.stride * run.itemsize + 64, np.uint8), run):
        run.order = ABANDON
        return rows[:0], changes[:0]
    moved = 0
    squares = terms = steepest = 0.0
    for k in range(size):
        t, new, diagonal = chosen[k], variables[1, k], variables[4, k]
        change = new - a[t]
        task.peak = larger(task.peak, diagonal)
        squares += change * change * diagonal
        terms += new * new * diagonal
        steepest = larger(steepest, abs(g[t]))
        rows[moved], changes[moved] = rows[k], change
        moved += change != 0
        a[t] = new  # Assigned, not added: a bound must be met exactly.
        if block.updates:
            g[t] = variables[0, k]
    # Each update adds errors in the kernel's precision. Even a fresh float64 sum has those of its terms.
    added = np.sqrt(squares) * np.sqrt(task.peak) * (2.0**-24 if run.itemsize == 4 else 2.0**-53)
    floor = (np.sqrt(terms) * np.sqrt(task.peak) + steepest) * 2.0**-51
    task.noise = np.inf if block.lacks_digits else larger(np.sqrt(task.noise * task.noise + added * added), floor)
    task.variation += squares
    task.steps += block.steps
    task.moves += moved
    if not moved:
        task.status = STALLED
    _spend(float(size * size / 2 + block.steps * size), task, run)
    return rows[:moved], changes[:moved]


@inner
def _fill_and_solve(block: Any, rows: Index, variables: Matrix, memory: Matrix, run: Any) -> bool:
    block.K = (address_of(memory) + 63) // 64 * 64  # On a cache line.
    block.variables = address_of(variables)
    is_filled = fill_block(record_at(run.gram, HANDLE), rows, rows, block.K, block.stride)
    return is_filled and call(run.solve_block, address_of(block), 0, 0)


@inner
def update_gradient(level: Level, rows: Index, changes: Vector, task: Any, run: Any) -> None:
    """Let the gradient follow a change of the multipliers of some rows."""
    g = level.state.g
    product = multiply(rows, changes, level.rows, task, run)
    for t in range(len(g)):
        g[t] -= product[np.uintp(level.positions[t])]


@inner
def multiply(rows: Index, coef: Vector, at: Index, task: Any, run: Any) -> Vector:
    """K[at][:, rows] @ coef. If there is no time to finish it, the task is abandoned."""
    gram = record_at(run.gram, HANDLE)
    product = np.zeros(len(at), np.float64)
    size = (int(run.longest / (len(at) * gram.cost + 1)) // PIECE + 1) * PIECE
    for first in range(0, max(len(rows), 1), size):  # Even an empty product tells a cache which columns will matter.
        some = rows[first : first + size]
        is_late = run.order == ABANDON and len(rows) * len(at) * gram.cost > BRIEF_WORK
        if is_late or not add_product(gram, some, coef[first:], at, product):
            run.order = ABANDON
            task.status = ABANDONED
            break
        task.work += len(some) * len(at)
        _spend(float(len(some) * len(at)), task, run)
    return product


@inner
def _spend(values: float, task: Any, run: Any) -> None:
    """Count some work, and let Python look at the clock now and then."""
    run.unpolled_work += values * record_at(run.gram, HANDLE).cost + POLL_WORK / 1000
    if run.unpolled_work > POLL_WORK:
        run.unpolled_work = 0
        if not call(run.poll, address_of(task), 0, 0):
            run.order = ABANDON


@inner
def shrink(level: Level, chosen: Index) -> Level:
    """A copy of some variables, to be solved while the others stand still."""
    g, a, low, high, split = level.state
    variables = np.empty((4, len(chosen)), np.float64)
    rows = np.empty(len(chosen), np.intp)
    positions = np.empty(len(chosen), np.intp)
    after = np.zeros(len(level.rows), np.intp)  # One more than a row's new position.
    count = before_split = 0
    for k in range(len(chosen)):
        t = chosen[k]
        variables[0, k], variables[1, k], variables[2, k], variables[3, k] = g[t], a[t], low[t], high[t]
        before_split += t < split
        position = level.positions[t]
        if not after[position]:
            rows[count] = level.rows[position]
            count += 1
            after[position] = count
        positions[k] = after[position] - 1
    return Level(State(variables[0], variables[1], variables[2], variables[3], before_split), rows[:count], positions)


@inner
def unshrink(level: Level, chosen: Index, part: Level, task: Any, run: Any) -> None:
    """Take back the `part` that was solved. The rows outside it get one update, for its net change."""
    g, a = level.state.g, level.state.a
    count = len(level.rows)
    changes = np.zeros(count, np.float64)
    falls = np.zeros(count, np.float64)  # Of each row's gradient.
    is_inside = np.zeros(count, np.bool_)
    for k in range(len(chosen)):
        t = chosen[k]
        position = level.positions[t]
        changes[position] += part.state.a[k] - a[t]
        falls[position] = g[t] - part.state.g[k]
        is_inside[position] = True
        a[t] = part.state.a[k]
    outside = np.empty(count, np.intp)
    size = 0
    for position in range(count):
        outside[size] = level.rows[position]
        size += not is_inside[position]
    rows, changes = _nonzero(level.rows, changes)
    product = multiply(rows, changes, outside[:size], task, run)
    size = 0
    for position in range(count):
        if not is_inside[position]:
            falls[position] = product[size]
            size += 1
    for t in range(len(g)):
        g[t] -= falls[level.positions[t]]


@inner
def _nonzero(rows: Index, coef: Vector) -> tuple[Index, Vector]:
    """The rows that have a coefficient, and those coefficients, which take the place of `coef`."""
    kept = np.empty(len(rows), np.intp)
    count = 0
    for k in range(len(rows)):
        value = coef[k]
        kept[count], coef[count] = rows[k], value
        count += value != 0
    return kept[:count], coef[:count]


@inner
def support(level: Level) -> tuple[Index, Vector]:
    """The rows that have a multiplier, and those multipliers."""
    coef = np.zeros(len(level.rows), np.float64)
    for t in range(len(level.positions)):
        coef[level.positions[t]] += level.state.a[t]
    return _nonzero(level.rows, coef)


@inner
def top_level(tasks: Tasks, task: Any) -> Level:
    own = slice(task.first, task.last)
    positions = np.empty(task.last - task.first, np.intp)
    for t in range(len(positions)):
        positions[t] = t if t < task.row_count else t - task.row_count
    state = State(tasks.g[own], tasks.a[own], tasks.low[own], tasks.high[own], task.split)
    return Level(state, tasks.rows[task.first : task.first + task.row_count], positions)


@inner
def _count_nonzero(a: Vector) -> int:
    count = 0
    for t in range(len(a)):
        count += a[t] != 0
    return count


@inner
def _begin(tasks: Tasks, k: int, level: Level, run: Any) -> Vector:
    """Give a task a feasible point and its gradient. Return the point whose gradient's errors are already counted."""
    task = tasks.table[k]
    g, a, _, _, _ = level.state
    origin = np.zeros(len(a), np.float64)
    task.noise = task.variation = 0.0
    if task.status == FROM_LAST_TASK and tasks.table[k - 1].status == SEARCHED:
        _rescale_start(tasks, tasks.table[k - 1], task)
        task.status = FROM_GRADIENT
    if task.status == FROM_GRADIENT:
        for t in range(len(a)):
            origin[t] = a[t]
        return origin
    if task.status <= FROM_LAST_TASK:
        for group in range(2):
            project_feasible(level.state, group, task.total_1 if group else task.total_0)
    for t in range(len(a)):
        g[t] = tasks.p[task.first + t]
        tasks.error[task.first + t] = 0
    task.drift = 0.0
    rows, coef = support(level)
    update_gradient(level, rows, coef, task, run)
    return origin


@inner
def _rescale_start(tasks: Tasks, last: Any, task: Any) -> None:
    """Start from the best multiple of the `last` task's answer, which had smaller bounds. Its sums must be 0."""
    n = task.last - task.first
    gain = curvature = 0.0
    room = np.inf
    was_held_back = False
    for t in range(n):
        a, p = tasks.a[last.first + t], tasks.p[last.first + t]
        gain += p * a
        curvature += (p - tasks.g[last.first + t]) * a
        if a:
            room = min(room, (tasks.high[task.first + t] if a > 0 else tasks.low[task.first + t]) / a)
            was_held_back |= a == tasks.high[last.first + t] or a == tasks.low[last.first + t]
    factor = min(gain / curvature, room) if was_held_back and gain > curvature > 0 else 1.0
    for t in range(n):
        old, new = last.first + t, task.first + t
        tasks.a[new] = clip(factor * tasks.a[old], tasks.low[new], tasks.high[new])
        tasks.g[new] = tasks.p[new] - factor * (tasks.p[old] - tasks.g[old])
    task.drift = factor * last.drift
    task.peak = last.peak
    task.first_violation = last.first_violation
