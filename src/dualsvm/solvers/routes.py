"""Two kinds of large task do better on a route of their own: the linear kernel, and the hard margin."""

import dataclasses
from typing import Any

import numpy as np

from dualsvm.gram.base import SMALL, Gram
from dualsvm.kernels.formulas import Linear
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.solve import solve
from dualsvm.solvers.tasks import CONVERGED, FROM_GUESS, FROM_LAST_TASK, Settings, Tasks

FEW_STEPS = 100  # That a warm start gets to show that it is nearly right.
MID_SIZED = 2500  # Rows, up to which decomposition beats the linear solvers on an easy problem.
NEIGHBOURS = 400  # Rows in which an overlap of the classes is looked for,
EARLY_STEPS = 30_000  # after at most so many steps.
HUGE = 1e4  # A multiplier, in units of the margin, that separable rows seldom need.


def solve_best(tasks: Tasks, gram: Gram, settings: Settings, pool: Pool, report: TaskReport | None = None) -> None:
    """`solve`, by the fastest route."""
    tasks.table["max_steps"] = settings.max_steps
    is_small = tasks.table["row_count"] <= SMALL
    if is_small.all():
        return solve(tasks, gram.exact(pool), settings, pool, report)
    if is_small.any():
        for kind in (is_small, ~is_small):
            some = tasks._replace(table=tasks.table[kind])
            solve_best(some, gram, settings, pool, report)
            tasks.table[kind] = some.table
        return None
    if settings.max_steps > FEW_STEPS and isinstance(getattr(gram, "kernel", None), Linear) and hasattr(gram, "X"):
        route = _linear
    elif settings.max_iter < 0 and tasks.high.max() == np.inf:
        route = _hard_margin
    else:
        return solve(tasks, gram, settings, pool, report)
    for k, task in enumerate(tasks.table):
        if task["status"] == FROM_LAST_TASK:
            tasks.of(task).a[:] = tasks.of(tasks.table[k - 1]).a
        route(tasks.one(k), gram, settings, pool, report)
    return None


def _attempt(tasks: Tasks, steps: int, gram: Gram, settings: Settings, pool: Pool, report: TaskReport | None) -> bool:
    """Take one task up to so many steps further, from its `a`. Return whether it has converged."""
    task = tasks.table[0]
    task["status"] = FROM_GUESS
    task["max_steps"] = min(int(task["steps"]) + steps, settings.max_steps)
    solve(tasks, gram, settings, pool, report)
    return bool(task["status"] == CONVERGED)


def _linear(tasks: Tasks, gram: Any, settings: Settings, pool: Pool, report: TaskReport | None) -> None:
    """Start from the linear solver's answer, unless decomposition alone soon finishes the job."""
    task = tasks.table[0]
    own, n, tol = tasks.of(task), task["row_count"], task["tol"]
    uncached = dataclasses.replace(settings, cache_size=0)
    if not gram.layout.sparse and 3 * gram.layout.entries < n:  # A pass over so few features beats a cache.
        settings = uncached
    if _attempt(tasks, FEW_STEPS if own.a.any() else 0, gram, uncached, pool, report) or pool.should_stop():
        return
    start = own.a.copy()
    if n <= MID_SIZED:
        steps = 4000 + int(n * gram.layout.entries**0.5 / 2)  # About the linear solver's cost.
        converged = _attempt(tasks, steps, gram, settings, pool, report)
        if converged and tol < task["gap"] < 1:  # With long rows, a violation of `tol` may be most of the objective.
            task["tol"] = task["violation"] * tol / task["gap"] / 5
            converged = _attempt(tasks, steps, gram, settings, pool, report)
            task["tol"] = tol
        if (converged and task["gap"] <= tol) or pool.should_stop():
            return
    from dualsvm.solvers.linear import linear_start  # It loads SciPy's BLAS, which no other kernel needs.

    found = linear_start(own._replace(a=start), gram.X, tol, pool)
    own.a[:] = start if found is None else found
    _attempt(tasks, settings.max_steps, gram, settings if found is None else uncached, pool, report)


def _hard_margin(tasks: Tasks, gram: Gram, settings: Settings, pool: Pool, report: TaskReport | None) -> None:
    """Look for an overlap first, since the search itself would take long to run out of digits.

    If the rows around the largest multiplier cannot be separated, then all of them cannot.
    """
    task = tasks.table[0]
    own, n = tasks.of(task), task["row_count"]
    is_large = n > 2 * NEIGHBOURS
    if (
        _attempt(tasks, min(5 * n, EARLY_STEPS) if is_large else settings.max_steps, gram, settings, pool, report)
        or not is_large
    ):
        return
    try:
        likeness = gram.block(own.rows[[np.abs(own.a).argmax()]], own.rows, pool)[0]
    except Stopped:
        return
    near = np.zeros(len(own.a), bool)
    near[np.argsort(-likeness)[: NEIGHBOURS * len(own.a) // n]] = True
    table = tasks.table.copy()
    table["first"], table["last"] = 0, len(near)
    local = Tasks(
        table, own.rows, own.p, np.where(near, own.low, 0), np.where(near, own.high, 0), *np.zeros((3, len(near)))
    )
    converged = _attempt(local, settings.max_steps, gram, dataclasses.replace(settings, shrinking=True), pool, None)
    # An RBF kernel can thread a boundary between any rows, but through mixed ones it needs many huge multipliers.
    sizes = np.abs(local.a) * np.abs(likeness).max() / np.abs(own.p).max()
    if converged and np.count_nonzero(sizes > HUGE) <= NEIGHBOURS / 4:
        _attempt(tasks, settings.max_steps, gram, settings, pool, report)
