"""The hard margin (C = inf), which does not exist if the classes overlap."""

import dataclasses

import numpy as np

from dualsvm.gram.base import Gram
from dualsvm.rows import Index
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.problems import DualProblem
from dualsvm.solvers.solve import Limits, Solution, solve

NEIGHBOURS = 400


def solve_unbounded(
    problem: DualProblem,
    gram: Gram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: TaskReport | None,
) -> Solution:
    """As `solve`, but it looks for an overlap first: the search itself would take long to run out of digits.

    If the rows around the largest multiplier cannot be separated, then all of them cannot.
    """
    if len(rows) <= 2 * NEIGHBOURS or limits.max_iter >= 0:
        return solve(problem, gram, rows, limits, pool, report)
    early = solve(problem, gram, rows, dataclasses.replace(limits, max_iter=min(5 * len(rows), 30_000)), pool, report)
    if early.optimality.converged:
        return early
    own = rows if problem.rows is None else rows[problem.rows]
    try:
        likeness = gram.block(own[[np.abs(early.a).argmax()]], own, pool)[0]
    except Stopped:
        return early
    near, zero = np.zeros(len(own), bool), np.zeros(len(own))
    near[np.argsort(-likeness)[: NEIGHBOURS * len(own) // len(rows)]] = True
    local = problem._replace(low=np.where(near, problem.low, 0), high=np.where(near, problem.high, 0), start=zero)
    found = solve(local, gram, rows, dataclasses.replace(limits, shrinking=True), pool)
    # An RBF kernel can thread a boundary between any rows, but through mixed ones it needs many huge multipliers.
    size = np.abs(found.a) * np.abs(likeness).max() / np.abs(problem.p).max()
    if not found.optimality.converged or np.count_nonzero(size > 1e4) > NEIGHBOURS / 4:
        return early
    rest = solve(problem._replace(start=early.a), gram, rows, limits, pool, report)
    return rest._replace(steps=early.steps + rest.steps)
