"""What the loop does to a task: solve a block, update the gradient, shrink to some variables and come back."""

from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram.handle import HANDLE, add_product, fill_block
from dualsvm.rows import Index, Vector
from dualsvm.runtime.addresses import address_of, call, new_record, record, record_at
from dualsvm.runtime.jit import inner
from dualsvm.runtime.scratch import SCRATCH, empty, zeros
from dualsvm.runtime.simd import larger
from dualsvm.solvers.kkt import State
from dualsvm.solvers.smo import BLOCK, LANES
from dualsvm.solvers.tasks import ABANDONED, STALLED, Tasks

POLL_WORK = 1e9  # Multiply-adds between two calls to Python, which has the clock and Ctrl-C: some 20 ms.
CALL_WORK = 1e5  # What a request costs however small it is.
BRIEF_WORK = 1e7  # So short a product is finished even when the time is up.
PIECE = 240  # A long product is cut at a multiple of this many rows. Fewer would not pay for packing the other side.
NOISE_LIMIT = 0.01  # Of a task's first violation: rounding errors above this drown the problem itself.
GO_ON, FINISH, ABANDON = range(3)  # After FINISH, gradients are still brought up to date.

# What the loop has around it.
RUN = record(
    scratch=SCRATCH,
    gram=np.int64,  # The addresses of a `HANDLE`,
    descend=np.int64,  # of `decomposition.descend`, if any task is more than one block,
    solve_block=np.int64,  # of the function that solves a `BLOCK`,
    newton=np.int64,  # of the one that takes over from it,
    poll=np.int64,  # and of the one that reads a task's progress and sets `order`.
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


@inner
def top_level(tasks: Tasks, task: Any, run: Any) -> Level:
    first, last = task.first, task.last
    positions = empty(run.scratch, last - first, np.intp)
    for t in range(len(positions)):
        positions[t] = t if t < task.row_count else t - task.row_count
    state = State(tasks.g[first:last], tasks.a[first:last], tasks.low[first:last], tasks.high[first:last], task.split)
    return Level(state, tasks.rows[first : first + task.row_count], positions)


@inner
def is_over(violation: float, tol: float, task: Any, run: Any) -> bool:
    """Whether the search has reached `tol`, or may not or cannot go on."""
    task.violation = violation
    if not task.first_violation:
        task.first_violation = violation
    if not violation >= tol or task.steps >= task.max_steps or run.order != GO_ON:
        return True
    if task.noise > violation or task.noise > _noise_limit(task):
        task.status = STALLED
    return task.status >= STALLED


@inner
def _noise_limit(task: Any) -> float:
    return larger(NOISE_LIMIT * task.first_violation, task.tol)


@inner
def solve_block(level: Level, chosen: Index, tol: float, task: Any, run: Any) -> int:
    """Solve for the `chosen` variables alone, and let the gradient follow. Return how many moved."""
    g, a, low, high, split = level.state
    size = len(chosen)
    block = new_record(BLOCK)
    block.size = size
    block.stride = (size + LANES - 1) // LANES * LANES
    block.tol = tol
    block.budget = task.max_steps - task.steps
    block.updates = size == len(a)  # Then the block itself holds all the values that the gradient needs.
    block.newton = run.newton
    block.error_limit = _noise_limit(task)
    variables = empty(run.scratch, 5 * size, np.float64)
    rows = empty(run.scratch, size, np.intp)
    for k in range(size):
        t = chosen[k]
        variables[k], variables[size + k] = g[t], a[t]
        variables[2 * size + k], variables[3 * size + k] = low[t], high[t]
        rows[k] = level.rows[level.positions[t]]
        block.split += t < split
    block.variables = address_of(variables)
    block.K = address_of(empty(run.scratch, size * block.stride * run.itemsize, np.uint8))
    is_filled = fill_block(record_at(run.gram, HANDLE), rows, rows, block.K, block.stride)
    if not is_filled or not call(run.solve_block, address_of(block), 0, 0):
        run.order = ABANDON
        return 0

    changes = empty(run.scratch, size, np.float64)
    moved = 0
    squares = terms = steepest = 0.0
    for k in range(size):
        t, new, diagonal = chosen[k], variables[size + k], variables[4 * size + k]
        change = new - a[t]
        task.peak = larger(task.peak, diagonal)
        squares += change * change * diagonal
        terms += new * new * diagonal
        steepest = larger(steepest, abs(g[t]))
        rows[moved], changes[moved] = rows[k], change
        moved += change != 0
        a[t] = new  # Assigned, not added: a bound must be met exactly.
        if block.updates:
            g[t] = variables[k]
    # Each update adds errors in the kernel's precision. Even a fresh float64 sum has those of its terms.
    added = np.sqrt(squares) * np.sqrt(task.peak) * (2.0**-24 if run.itemsize == 4 else 2.0**-53)
    floor = (np.sqrt(terms) * np.sqrt(task.peak) + steepest) * 2.0**-51
    task.noise = np.inf if block.lacks_digits else larger(np.sqrt(task.noise * task.noise + added * added), floor)
    task.variation += squares
    task.steps += block.steps
    task.moves += moved
    if not moved:
        task.status = STALLED
    _spend(size * (size / 2 + block.steps), task, run)
    if not block.updates:
        update_gradient(level, rows[:moved], changes, task, run)
    return moved


@inner
def update_gradient(level: Level, rows: Index, changes: Vector, task: Any, run: Any) -> None:
    """Let the gradient follow a change of the multipliers of some rows."""
    g = level.state.g
    product = zeros(run.scratch, len(level.rows), np.float64)
    multiply(rows, changes, level.rows, product, task, run)
    for t in range(len(g)):
        g[t] -= product[np.uintp(level.positions[t])]


@inner
def multiply(rows: Index, coef: Vector, at: Index, product: Vector, task: Any, run: Any) -> None:
    """product += K[at][:, rows] @ coef. If there is no time to finish it, the task is abandoned."""
    gram = record_at(run.gram, HANDLE)
    size = (np.intp(run.longest / (len(at) * gram.cost + 1)) // PIECE + 1) * PIECE
    for first in range(0, len(rows) or 1, size):  # Even an empty product tells a cache which columns will matter.
        some = rows[first : first + size]
        is_late = run.order == ABANDON and len(rows) * len(at) * gram.cost > BRIEF_WORK
        if is_late or not add_product(gram, some, coef[first:], at, product):
            run.order = ABANDON
            task.status = ABANDONED
            break
        task.work += len(some) * len(at)
        _spend(np.float64(len(some) * len(at)), task, run)


@inner
def _spend(values: float, task: Any, run: Any) -> None:
    """Count some work, and let Python look at the clock now and then."""
    run.unpolled_work += values * record_at(run.gram, HANDLE).cost + CALL_WORK
    if run.unpolled_work > POLL_WORK:
        run.unpolled_work = 0
        if not call(run.poll, address_of(task), 0, 0):
            run.order = ABANDON


@inner
def shrink(level: Level, chosen: Index, run: Any) -> Level:
    """A copy of some variables, to be solved while the others stand still."""
    g, a, low, high, split = level.state
    size = len(chosen)
    copy = empty(run.scratch, 4 * size, np.float64)
    rows, positions = empty(run.scratch, size, np.intp), empty(run.scratch, size, np.intp)
    after = zeros(run.scratch, len(level.rows), np.intp)  # One more than a row's new position.
    count = before_split = 0
    for k in range(size):
        t = chosen[k]
        copy[k], copy[size + k], copy[2 * size + k], copy[3 * size + k] = g[t], a[t], low[t], high[t]
        before_split += t < split
        position = level.positions[t]
        if not after[position]:
            rows[count] = level.rows[position]
            count += 1
            after[position] = count
        positions[k] = after[position] - 1
    state = State(copy[:size], copy[size : 2 * size], copy[2 * size : 3 * size], copy[3 * size :], before_split)
    return Level(state, rows[:count], positions)


@inner
def unshrink(level: Level, chosen: Index, part: Level, task: Any, run: Any) -> None:
    """Take back the `part` that was solved. The rows outside it get one update, for its net change."""
    g, a = level.state.g, level.state.a
    count = len(level.rows)
    changes = zeros(run.scratch, count, np.float64)
    falls = empty(run.scratch, count, np.float64)  # Of each row's gradient.
    is_inside = zeros(run.scratch, count, np.bool_)
    for k in range(len(chosen)):
        t = chosen[k]
        position = level.positions[t]
        changes[position] += part.state.a[k] - a[t]
        falls[position] = g[t] - part.state.g[k]
        is_inside[position] = True
        a[t] = part.state.a[k]
    outside = empty(run.scratch, count, np.intp)
    size = 0
    for position in range(count):
        outside[size] = level.rows[position]
        size += not is_inside[position]
    rows, changes = _nonzero(level.rows, changes, run)
    product = zeros(run.scratch, size, np.float64)
    multiply(rows, changes, outside[:size], product, task, run)
    size = 0
    for position in range(count):
        if not is_inside[position]:
            falls[position] = product[size]
            size += 1
    for t in range(len(g)):
        g[t] -= falls[level.positions[t]]


@inner
def _nonzero(rows: Index, coef: Vector, run: Any) -> tuple[Index, Vector]:
    """The rows that have a coefficient, and those coefficients, which take the place of `coef`."""
    kept = empty(run.scratch, len(rows), np.intp)
    count = 0
    for k in range(len(rows)):
        value = coef[k]
        kept[count], coef[count] = rows[k], value
        count += value != 0
    return kept[:count], coef[:count]


@inner
def support(level: Level, run: Any) -> tuple[Index, Vector]:
    """The rows that have a multiplier, and those multipliers."""
    coef = zeros(run.scratch, len(level.rows), np.float64)
    for t in range(len(level.positions)):
        coef[level.positions[t]] += level.state.a[t]
    return _nonzero(level.rows, coef, run)
