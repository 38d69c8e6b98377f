"""From a dual problem to checked multipliers: search in float32 where that can serve, and finish in float64."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.model.model import Optimality
from dualsvm.rows import Index, Vector
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.certificate import Certificate
from dualsvm.solvers.decomposition import SAMPLED, Search
from dualsvm.solvers.forecast import watcher
from dualsvm.solvers.problems import DualProblem
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import State, extremes, offsets_and_gap

HEADROOM = 0.8  # A float32 search aims at this share of `tol`, which leaves the rest for its rounding errors.
ATTEMPTS = 4  # In each precision.


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200.0  # In MB.

    @property
    def most_steps(self) -> int:
        return sys.maxsize if self.max_iter < 0 else self.max_iter


class Solution(NamedTuple):
    a: Vector
    gradient: Vector
    offsets: Vector  # b in the group before `split`, and in the group from there on.
    optimality: Optimality
    steps: int
    ceiling: float  # No variable that may rise has a true gradient above this, in the last group.
    error: float = 0.0  # Of the gradient, as `Certificate` measures it.
    objective: float = np.nan


def solve(
    problem: DualProblem,
    gram: Gram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: TaskReport | None = None,
) -> Solution:
    """Solve a problem posed on these `rows` of the Gram. If it is stopped early, the point is still feasible."""
    twins, tol = problem.rows is not None, limits.tol
    watch = None if report is None else watcher(report, len(problem.p), tol)
    rows = rows[problem.rows] if twins else rows
    state = State(problem.p.copy(), problem.start.copy(), problem.low, problem.high, problem.split)
    search = Search(limits.most_steps, limits.shrinking, pool, watch)
    doubt: float | None = None  # How far the gradient may be off, once it has been checked.
    error = 0.0

    def view(gram: Gram, megabytes: float = limits.cache_size) -> View:
        return View(gram, rows, twins, megabytes * 2**20, pool)

    try:
        exact = gram.exact(pool)
        if gram.dtype == np.float32:
            certificate = Certificate(view(exact, 0), problem.p, gram.error_scale(rows))
            doubt = _in_float32(search, view(gram), problem, state, tol, certificate)
            error = 0.0 if doubt is None else certificate.error
        if doubt is None:
            doubt = _in_float64(search, view(exact), problem, state, tol)
        if not search.is_over() and (finer := finer_gram(exact, state.a, tol, pool)):
            doubt = None
            doubt = _in_float64(search, view(finer), problem, state, tol)
    except Stopped:
        if state.a.any() and np.array_equal(state.g, problem.p):  # The start's gradient was never computed.
            offsets = _sampled_offsets(View(gram, rows, twins, 0, Pool(pool.threads)), state)
            return Solution(state.a, state.g, offsets, Optimality(np.inf, np.inf, False), search.steps, -np.inf)
    violation, ends = extremes(*state)
    offsets, gap, objective = offsets_and_gap(problem.p, *state, ends)
    optimality = Optimality(violation, gap, doubt is not None and violation < tol)
    if report and optimality.converged:
        report(1.0, f"KKT violation {violation:.1g}")
    ceiling = ends[1, 0] + min(doubt or 0, max(0, tol - violation) / 2)
    return Solution(state.a, state.g, offsets, optimality, search.steps, ceiling, error, objective)


def finer_gram(exact: Gram, a: Vector, tol: float, pool: Pool) -> Gram | None:
    """A better Gram, if `a` needs one: large multipliers magnify even float64's error in an expanded distance."""
    return exact.refine(tol / 10 / (np.abs(a).max() or 1), pool)


def _sampled_offsets(view: View, state: State) -> Vector:
    """The offsets by a few variables of each kind, for when there is no time for all. `state.g` is still p."""
    g, a, low, high, split = state
    kinds = 3 * (np.arange(len(a)) >= split) + (a > low) + (a == high)  # The group, and low, free or high.
    members = ((kinds == kind).nonzero()[0] for kind in range(6))
    few, support = np.sort(np.concatenate([some[:: len(some) // 16 + 1] for some in members])), a.nonzero()[0]
    part = state.take(few)
    part.g[:] -= view.matvec(support, a[support], few)
    return offsets_and_gap(g[few], *part, extremes(*part)[1])[0]


def _restart(search: Search, view: View, problem: DualProblem, state: State) -> None:
    """Compute the gradient afresh, free of the rounding errors of past updates."""
    search.noise, search.stalled, support = 0.0, False, state.a.nonzero()[0]
    if len(support) or search.steps:
        fresh = state._replace(g=problem.p.copy())  # If this is cut short, the old gradient is the better one.
        search.update(view, fresh, support, state.a[support], np.arange(len(state.a)))
        state.g[:] = fresh.g
    elif search.shrinking and len(state.a) > SAMPLED:
        search.grow(view, state, 0.2 * extremes(*state)[0])


def _in_float32(
    search: Search, view: View, problem: DualProblem, state: State, tol: float, certificate: Certificate
) -> float | None:
    """Each check also corrects the gradient where it matters. Return None if float32 cannot finish the job."""
    if known := problem.known:
        change, certificate.error = state.a - known.a, known.error
        moved = np.flatnonzero(np.abs(change) > 1e-11 * np.abs(known.a))  # The rest were only rounded to their bounds.
        state.g[:] = known.gradient - view.matvec(moved, change[moved])
    else:
        _restart(search, view, problem, state)
    for _ in range(ATTEMPTS):
        search.descend(view, state, HEADROOM * tol)
        if search.stalled:
            return None
        if certificate.check(state, tol) < tol or search.is_over():
            return certificate.doubt()
        search.noise = 0.0
    return None


def _in_float64(search: Search, view: View, problem: DualProblem, state: State, tol: float) -> float:
    _restart(search, view, problem, state)
    for _ in range(ATTEMPTS):
        search.descend(view, state, tol)
        if not search.stalled and (1e4 * search.noise < tol or search.is_over()):
            break
        hopeless = search.noise > 1e3 * search.loudest
        _restart(search, view, problem, state)
        if hopeless:
            break
    return 0.0
