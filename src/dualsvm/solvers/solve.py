"""From a dual problem to checked multipliers: search in float32 where that can serve, and finish in float64."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualsvm.data import Index, Vector
from dualsvm.kernels.gram import Gram
from dualsvm.problems import DualProblem, Optimality
from dualsvm.runtime.pool import Pool, Stopped
from dualsvm.solvers.certificate import Certificate
from dualsvm.solvers.decomposition import STAT, Search, State
from dualsvm.solvers.view import View
from dualsvm.solvers.working_set import extremes, offsets_and_gap

HEADROOM = 0.8  # A float32 search aims at this share of `tol`, which leaves the rest for its rounding errors.
ATTEMPTS = 4  # In each precision.


@dataclass(frozen=True)
class Limits:
    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200.0  # In MB.


class Solution(NamedTuple):
    a: Vector
    gradient: Vector
    offsets: Vector  # b in the group before `split`, and in the group from there on.
    optimality: Optimality
    steps: int
    ceiling: float  # No variable that may rise has a true gradient above this, in the last group.


def solve(
    problem: DualProblem,
    gram: Gram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: Callable[[float, str], None] | None = None,
) -> Solution:
    """Solve a problem posed on these `rows` of the Gram. Stopped early, it returns a feasible point that is not converged."""
    twins = problem.rows is not None
    rows = rows[problem.rows] if twins else rows
    state = State(problem.p.copy(), problem.start.copy(), problem.low, problem.high, problem.split)
    search = Search(sys.maxsize if limits.max_iter < 0 else limits.max_iter, limits.shrinking, pool, None)

    doubt = [0.0]

    def view(gram: Gram, cached: bool = True) -> View:
        return View(gram, rows, twins, cached * limits.cache_size * 2**20, pool)

    def refresh(view: View) -> None:
        support = state.a.nonzero()[0]
        if len(support):
            state.g[:] = problem.p - view.matvec(support, state.a[support])
        search.noise, search.stalled = 0.0, False

    def in_float32(rough: View) -> bool:
        refresh(rough)
        if not state.a.any():
            search.grow(rough, state, HEADROOM * limits.tol)
        certificate = Certificate(view(gram.exact(pool), cached=False), problem.p, gram.roughness(rows))
        for _ in range(ATTEMPTS):
            search.descend(rough, state, HEADROOM * limits.tol)
            if search.stalled or certificate.check(state, limits.tol) < limits.tol or search.is_over():
                STAT["chk"] = STAT.get("chk", 0) + len(certificate.known) * np.count_nonzero(state.a)
                doubt[0] = min(certificate.doubt().max(), max(0, limits.tol - extremes(*state)[0]) / 2)
                return not search.stalled
            search.noise = 0.0
            STAT["again"] = STAT.get("again", 0) + 1
        return False

    def in_float64(exact: View) -> bool:
        STAT["f64"] = STAT.get("f64", 0) + 1
        refresh(exact)
        for _ in range(ATTEMPTS):
            search.descend(exact, state, limits.tol)
            if not search.stalled and (search.is_over() or 100 * search.noise < limits.tol - extremes(*state)[0]):
                break
            refresh(exact)  # Rounding errors pile up from update to update.
        return True

    try:
        checked = (gram.dtype == np.float32 and in_float32(view(gram))) or in_float64(view(gram.exact(pool)))
    except Stopped:
        checked = False
    violation, ends = extremes(*state)
    offsets, gap = offsets_and_gap(problem.p, *state, ends)
    optimality = Optimality(violation, gap, checked and violation < limits.tol)
    return Solution(state.a, state.g, offsets, optimality, search.steps, ends[1, 0] + doubt[0])
