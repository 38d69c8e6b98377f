"""Which solver takes a dual problem, and from what start."""

import dataclasses

import numpy as np

from dualsvm.gram.base import SMALL, Gram
from dualsvm.gram.builtin import BuiltinGram
from dualsvm.kernels.formulas import Linear
from dualsvm.rows import Index, Vector
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.hard_margin import solve_unbounded
from dualsvm.solvers.problems import DualProblem, feasible
from dualsvm.solvers.solve import Limits, Solution, solve

FEW_STEPS = 100
MID_SIZED = 2500  # Rows, up to which decomposition beats the linear solvers on an easy problem.


def solve_best(
    problem: DualProblem,
    guess: Vector | None,
    gram: Gram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: TaskReport | None,
) -> Solution:
    """Solve from the best start there is."""
    started = problem if guess is None else problem._replace(start=feasible(problem, guess))
    is_large = len(rows) > SMALL and not 0 <= limits.max_iter <= FEW_STEPS
    if is_large and isinstance(gram, BuiltinGram) and isinstance(gram.kernel, Linear):
        solution = _solve_linear(started, gram, rows, limits, pool, report, warm=guess is not None)
    elif problem.high.max() == np.inf:
        solution = solve_unbounded(started, gram, rows, limits, pool, report)
    else:
        solution = solve(started, gram, rows, limits, pool, report)
    if guess is None or not solution.optimality.converged:
        return solution
    if abs(started.start).sum() > 1e4 * abs(solution.a).sum() > 0:
        # Steps keep each group's sum, and with it the rounding error of a far larger start. A new start mends that.
        again = solve_best(problem, solution.a, gram, rows, limits, pool, report)
        return again._replace(steps=again.steps + solution.steps)
    return solution


def _solve_linear(
    problem: DualProblem,
    gram: BuiltinGram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: TaskReport | None,
    warm: bool,
) -> Solution:
    """Start from the linear solver's answer, unless decomposition alone soon finishes the job."""

    uncached = dataclasses.replace(limits, cache_size=0)
    if not gram.layout.sparse and 3 * gram.layout.entries < len(rows):  # A pass over so few features beats a cache.
        limits = uncached

    def attempt(start: Vector, steps: int, tol: float) -> Solution:
        brief = dataclasses.replace(limits, max_iter=min(steps, limits.most_steps), tol=tol)
        return solve(problem._replace(start=start), gram, rows, brief, pool, report)

    if warm:
        solution = attempt(problem.start, FEW_STEPS, limits.tol)
        if solution.optimality.converged or pool.should_stop():
            return solution
    if len(rows) <= MID_SIZED:
        steps = 4000 + int(len(rows) * gram.layout.entries**0.5 / 2)  # About the linear solver's cost.
        solution = attempt(problem.start, steps, limits.tol / 2)
        violation, gap, converged = solution.optimality
        if converged and limits.tol < gap < 1:  # With long rows, a violation of `tol` may be most of the objective.
            solution = attempt(solution.a, steps, violation * limits.tol / gap / 5)
        if (solution.optimality.converged and solution.optimality.duality_gap <= limits.tol) or pool.should_stop():
            return solution
    from dualsvm.solvers.linear import linear_start  # It loads SciPy's BLAS, which no other kernel needs.

    start = linear_start(problem, gram.X, rows, limits.tol, pool)
    if start is None:
        return solve(problem, gram, rows, limits, pool, report)
    return solve(problem._replace(start=start), gram, rows, uncached, pool, report)  # Little is left but the check.
