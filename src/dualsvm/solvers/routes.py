"""Some large tasks do better on a route of their own: the linear kernel, the hard margin, and a sum that is not 0."""

import dataclasses
from typing import Any

import numpy as np

from dualsvm.gram.base import SMALL, Gram
from dualsvm.kernels.formulas import Linear
from dualsvm.rows import Index, Vector
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.solve import solve
from dualsvm.solvers.tasks import CONVERGED, FROM_GUESS, FROM_LAST_TASK, Settings, Tasks

FEW_STEPS = 100  # That a warm start gets to show that it is nearly right.
MID_SIZED = 2500  # Rows, up to which decomposition beats the linear solvers on an easy problem,
MID_STEPS = 4000  # if it takes no more steps than these, and some for each row.
GAP_SAFETY = 5  # A duality gap shrinks about as the violation does. This much more is asked for.
NEIGHBOURS = 400  # Rows in which an overlap of the classes is looked for,
EARLY_STEPS = 30_000  # after at most so many steps, or five for each row.
HUGE = 1e4  # A multiplier, in units of the margin, that separable rows seldom need.
RANKED_FROM = 6000  # Rows, from which a fixed sum is first given to those that a sample ranks worst.
RANKING_STRIDE = 8  # That sample holds one row in so many,
RANKING_STEPS = 2  # and takes up to so many steps for each of its own.


def solve_best(tasks: Tasks, gram: Gram, settings: Settings, pool: Pool, report: TaskReport | None = None) -> None:
    """`solve`, by the fastest route."""
    table = tasks.table
    table["max_steps"] = settings.max_steps
    is_small = table["row_count"] <= SMALL
    if is_small.all():
        solve(tasks, gram.exact(pool), settings, pool, report)
    elif is_small.any():
        for kind in (is_small, ~is_small):
            some = tasks._replace(table=table[kind])
            solve_best(some, gram, settings, pool, report)
            table[kind] = some.table
    elif route := _route(tasks, gram, settings):
        for k, task in enumerate(table):
            if task["status"] == FROM_LAST_TASK:
                tasks.of(task).a[:] = tasks.of(table[k - 1]).a
            route(_Job(tasks.one(k), gram, settings, pool, report))
    else:
        solve(tasks, gram, settings, pool, report)


def _route(tasks: Tasks, gram: Gram, settings: Settings) -> Any:
    table = tasks.table
    source = _source(gram)
    if settings.max_steps > FEW_STEPS and isinstance(getattr(source, "kernel", None), Linear) and hasattr(source, "X"):
        return _linear
    if settings.max_iter < 0 and tasks.high.max() == np.inf:
        return _hard_margin
    has_one_variable_each = table["row_count"][0] == table["last"][0] - table["first"][0]
    is_ranked = table["total_1"][0] and has_one_variable_each and table["row_count"].min() >= RANKED_FROM
    return _ranked_start if is_ranked and settings.shrinking and not tasks.a.any() else None


def _source(gram: Gram) -> Any:
    """The Gram that has the rows, if this one only stores its values."""
    return getattr(gram, "source", None) or gram


@dataclasses.dataclass(frozen=True)
class _Job:
    """One task, and what it is solved with."""

    tasks: Tasks
    gram: Any
    settings: Settings
    pool: Pool
    report: TaskReport | None

    def attempt(self, steps: int | None = None, **changes: Any) -> bool:
        """Go up to so many steps further from the task's `a`, with some settings changed. Say whether it converged."""
        task, most = self.tasks.table[0], self.settings.max_steps
        task["status"] = FROM_GUESS
        task["max_steps"] = most if steps is None else min(int(task["steps"]) + steps, most)
        solve(self.tasks, self.gram, dataclasses.replace(self.settings, **changes), self.pool, self.report)
        return bool(task["status"] == CONVERGED)

    def part(self, variables: Index) -> "_Job":
        """A new task of some of the variables, which starts from 0. Its sums shrink with their boxes."""
        rows, p, low, high, _, split = self.tasks.of(self.tasks.table[0])
        table = self.tasks.table.copy()
        table["first"] = table["steps"] = 0
        table["last"] = table["row_count"] = len(variables)
        table["split"] = variables.searchsorted(split)
        for name, group in (("total_0", np.arange(len(p)) < split), ("total_1", np.arange(len(p)) >= split)):
            if table[name][0]:
                table[name] *= (high - low)[variables][group[variables]].sum() / (high - low)[group].sum()
        arrays = (array[variables] for array in (rows, p, low, high))
        return dataclasses.replace(self, tasks=Tasks(table, *arrays, *np.zeros((3, len(variables)))), report=None)


def _linear(job: _Job) -> None:
    """Start from the linear solver's answer, unless decomposition alone soon finishes the job."""
    source = _source(job.gram)
    task, layout = job.tasks.table[0], source.layout
    own, n, tol = job.tasks.of(task), task["row_count"], task["tol"]
    is_narrow = not layout.sparse and 3 * layout.entries < n  # A pass over so few features beats a cache.
    cache_size = 0 if is_narrow else job.settings.cache_size
    is_cold = not own.a.any()
    may_be_infeasible = not is_cold or task["total_1"]  # An attempt mends that, even with no steps.
    if may_be_infeasible and (job.attempt(0 if is_cold else FEW_STEPS, cache_size=0) or job.pool.should_stop()):
        return
    start = own.a.copy()
    if n <= MID_SIZED:
        steps = MID_STEPS + int(n * layout.entries**0.5 / 2)  # About the linear solver's cost.
        converged = job.attempt(steps, cache_size=cache_size)
        if converged and tol < task["gap"] < 1:  # With long rows, a violation of `tol` may be most of the objective.
            excess = task["gap"] / (1 - task["gap"])  # Of the primal objective, as a share of the dual one.
            task["tol"] = task["violation"] * tol / excess / GAP_SAFETY
            converged = job.attempt(steps, cache_size=cache_size)
            task["tol"] = tol
        if (converged and task["gap"] <= tol) or job.pool.should_stop():
            return
    from dualsvm.solvers.linear import linear_start  # It loads SciPy's BLAS, which no other kernel needs.

    found = linear_start(own._replace(a=start), source.X, tol, job.pool)
    own.a[:] = start if found is None else found
    job.attempt(cache_size=cache_size if found is None else 0)  # From its answer, little is left but the check.


def _hard_margin(job: _Job) -> None:
    """Look for an overlap first, since the search itself would take long to run out of digits.

    If the rows around the largest multiplier cannot be separated, then all of them cannot.
    """
    task = job.tasks.table[0]
    own, n = job.tasks.of(task), task["row_count"]
    is_large = n > 2 * NEIGHBOURS
    if job.attempt(min(5 * n, EARLY_STEPS) if is_large else None) or not is_large:
        return
    try:
        likeness = job.gram.block(own.rows[[np.abs(own.a).argmax()]], own.rows[:n], job.pool)[0]
    except Stopped:
        return
    near = np.sort(np.argsort(-likeness)[:NEIGHBOURS])
    local = job.part(np.concatenate([near + first for first in range(0, len(own.a), n)]))
    local.tasks.table["row_count"] = NEIGHBOURS
    converged = local.attempt(shrinking=True)
    # An RBF kernel can thread a boundary between any rows, but through mixed ones it needs many huge multipliers.
    sizes = np.abs(local.tasks.a) * np.abs(likeness).max() / np.abs(own.p).max()
    if converged and np.count_nonzero(sizes > HUGE) <= NEIGHBOURS / 4:
        job.attempt()


def _ranked_start(job: _Job) -> None:
    """Any start costs a product for its gradient, and a wrong one two more to move it. So a sample chooses it."""
    task = job.tasks.table[0]
    own = job.tasks.of(task)
    sample = job.part(np.arange(0, len(own.a), RANKING_STRIDE))
    sample.attempt(RANKING_STEPS * len(sample.tasks.a))
    used = sample.tasks.a != 0
    try:
        g = own.p - job.gram.matvec(sample.tasks.rows[used], RANKING_STRIDE * sample.tasks.a[used], own.rows, job.pool)
    except Stopped:
        g = own.p
    for group, total in ((slice(own.split), task["total_0"]), (slice(own.split, None), task["total_1"])):
        own.a[group] = np.sign(total) * _fill(abs(total), (own.high - own.low)[group], np.sign(total) * g[group])
    job.attempt()


def _fill(total: float, room: Vector, preference: Vector) -> Vector:
    """Fill one variable after another until they hold `total`."""
    order = np.argsort(-preference)
    filled = np.empty(len(room))
    filled[order] = np.clip(total - (room[order].cumsum() - room[order]), 0, room[order])
    return filled
