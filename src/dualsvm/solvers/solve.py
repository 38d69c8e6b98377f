"""From a batch of tasks to checked multipliers: search on the fastest Gram, and go on to more exact ones as needed."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualsvm.gram.base import SMALL, Gram
from dualsvm.gram.cache import CACHE_FROM, cached
from dualsvm.gram.handle import NO_MEMORY, Handle
from dualsvm.rows import Matrix
from dualsvm.runtime.addresses import Callback, array_address, function_address
from dualsvm.runtime.jit import leaf
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.active_set import newton_steps
from dualsvm.solvers.certificate import certify
from dualsvm.solvers.decomposition import descend, search
from dualsvm.solvers.kkt import State, offset
from dualsvm.solvers.smo import block_solver
from dualsvm.solvers.steps import ABANDON, FINISH, GO_ON, NOISE_LIMIT, RUN
from dualsvm.solvers.strategy import Strategy
from dualsvm.solvers.tasks import (
    ABANDONED,
    CONVERGED,
    FROM_LAST_TASK,
    FROM_POINT,
    SEARCHED,
    STALLED,
    TASK,
    Settings,
    Tasks,
)

HEADROOM = 0.8  # A search aims at this share of `tol`, which leaves the rest for its rounding errors.
DEAR_HEADROOM = 0.3  # Where values are cached, more steps cost less than recomputing rows in the check.
ATTEMPTS = 4  # On each Gram.
HOPELESS = 1e3  # Noise of so many times its limit will not be mended by a fresh gradient.
BLOCK_BYTES = 16  # For each entry of a block: itself and the factor of the Newton steps.
LEAST_BLOCK = 1024.0  # Variables that a block may have, however small `cache_size` is.
OFFSET_SAMPLE = 16  # Variables of each kind that give the offset of a task that was cut off.
VALUES_PER_PAIR = 1.7  # A large fit computes about so many kernel values for each row and support vector.

STRATEGY = Strategy()


def solve(tasks: Tasks, gram: Gram, settings: Settings, pool: Pool, report: TaskReport | None = None) -> None:
    """Solve the tasks in place. If they are stopped early, their points are still feasible."""
    table = tasks.table
    for searched in _more_and_more_exact(gram, pool):
        table["aim"] = table["tol"] * (DEAR_HEADROOM if searched.cost > CACHE_FROM else HEADROOM)
        _solve_on(tasks, searched, settings, pool, report)
        unsolved = (table["status"] != CONVERGED) & (table["steps"] < table["max_steps"])
        if not unsolved.any() or pool.should_stop():
            break
        table["status"][unsolved & (table["status"] != FROM_LAST_TASK)] = FROM_POINT
    for k in np.flatnonzero(table["status"] == ABANDONED):
        _estimate_offsets(tasks, table[k], gram)


def _more_and_more_exact(gram: Gram, pool: Pool) -> Iterator[Gram]:
    yield gram
    if (exact := gram.exact(pool)) is not gram:
        yield exact
    if refined := exact.refine(pool):
        yield refined


def _solve_on(tasks: Tasks, gram: Gram, settings: Settings, pool: Pool, report: TaskReport | None) -> None:
    """Search and check in turn. Each check also corrects the gradient where that matters."""
    table, exact = tasks.table, gram.exact(pool)
    unhurried = pool.unlimited()  # Even a fit that is out of time must be left in order.
    rounding = gram.rounding(unhurried), exact.rounding(unhurried)
    handle = gram.handle(pool)
    checker = _Run(handle if exact is gram else exact.handle(pool), gram, table, pool, report)
    capacity = int(settings.cache_size * 2**20) // np.dtype(gram.dtype).itemsize
    if gram.cost > CACHE_FROM and capacity and (largest := int(table["row_count"].max())) > SMALL:
        handle = cached(handle, gram.size, gram.dtype, min(capacity, largest**2), pool)
    searcher = checker if handle is checker.handle else _Run(handle, gram, table, pool, report)
    rules = _rules(STRATEGY, gram.least_round, settings.cache_size, settings.shrinking)
    if (table["last"] - table["first"]).max() > rules.whole:
        searcher.runs["descend"] = function_address(descend)
    for _ in range(ATTEMPTS):
        searcher.call(search, tasks, rounding[0].sizes, rules)
        checker.call(certify, tasks, *rounding)
        if table["status"].min() == CONVERGED or pool.should_stop():
            return
        if exact is gram:  # Stalled in float64, a task can only start again from a fresh gradient.
            limit = HOPELESS * np.maximum(NOISE_LIMIT * table["first_violation"], table["tol"])
            table["status"][(table["status"] == STALLED) & (table["noise"] < limit)] = FROM_POINT
        if table["status"].min() >= SEARCHED:
            return


@functools.lru_cache
def _rules(rules: Strategy, least_round: int, cache_size: float, shrinking: bool) -> Strategy:
    affordable = max(LEAST_BLOCK, (cache_size * 2**20 / BLOCK_BYTES) ** 0.5)
    rules = rules._replace(
        fresh=max(rules.fresh, float(least_round)), largest_block=min(rules.largest_block, affordable)
    )
    return rules if shrinking else rules._replace(shrink_below=0.0, sampled=math.inf, stagnant=0.0)


class _Run:
    """A `RUN`, and the Python that the loop calls back to."""

    def __init__(self, handle: Handle, gram: Gram, table: Matrix, pool: Pool, report: TaskReport | None) -> None:
        runs = np.zeros(1, RUN)

        def poll(address: int, *_: int) -> None:
            runs["order"] = _order(pool)
            if report:
                k = (address - array_address(table)) // TASK.itemsize
                report((k + _share_done(table[k])) / len(table), f"KKT violation {table[k]['violation']:.1g}")

        self.callbacks = (
            Callback(lambda block, *_: newton_steps(block, dtype, pool), handle.errors),
            Callback(poll, handle.errors),
        )
        dtype = gram.dtype
        functions = function_address(block_solver(dtype)), *(callback.address for callback in self.callbacks)
        runs[0] = (0,), handle.address, 0, *functions, np.dtype(dtype).itemsize, gram.longest, GO_ON, 0
        self.handle, self.runs, self.pool = handle, runs, pool

    def call(self, function: Any, *arguments: Any) -> None:
        self.runs["order"] = _order(self.pool)
        function(self.runs, *arguments)
        for error in self.handle.errors:
            if not isinstance(error, Stopped):
                raise error
        if self.runs[0]["order"] == ABANDON and not self.pool.must_stop():
            raise MemoryError(NO_MEMORY)


def _order(pool: Pool) -> int:
    return ABANDON if pool.must_stop() else FINISH if pool.should_stop() else GO_ON


def _share_done(task: Any) -> float:
    """A small fit is a falling violation. A large one is mostly kernel values, and its samples tell how many."""
    n, first = float(task["row_count"]), max(task["first_violation"], task["tol"])
    done = math.log(first / min(max(task["violation"], task["tol"]), first)) / math.log(2 * first / task["tol"])
    if task["last"] - task["first"] > STRATEGY.sampled:
        spent = task["work"] / (VALUES_PER_PAIR * n * n * (task["support_share"] or 0.5))
        done = min(spent, 0.9) + 0.1 * done if task["support_share"] else max(spent, min(done, 10 * spent))
    return min(done, 0.99) if done > 0 else 0.0


def _estimate_offsets(tasks: Tasks, task: Any, gram: Gram) -> None:
    """The gradient was left half updated. Take the offsets from a few variables of each kind, for want of time."""
    rows, p, low, high, a, split = tasks.of(task)
    kinds = 3 * (np.arange(len(a)) >= split) + (a > low) + (a == high)  # The group, and low, free or high.
    members = (np.flatnonzero(kinds == kind) for kind in range(6))
    few = np.sort(np.concatenate([some[:: len(some) // OFFSET_SAMPLE + 1] for some in members]))
    at, positions = np.unique(rows[few], return_inverse=True)
    g = p[few] - gram.matvec(rows[a != 0], a[a != 0], at, Pool(1))[positions]
    state = State(g, a[few], low[few], high[few], int(few.searchsorted(split)))
    task["offset_0"], task["offset_1"] = _offset(state, 0), _offset(state, 1)
    task["violation"] = task["gap"] = np.inf


@leaf
def _offset(state: State, group: int) -> float:
    return offset(state, group)
