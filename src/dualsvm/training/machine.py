"""One machine: one dual problem on some of the training rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualsvm.backends.cpu import SMALL
from dualsvm.data import Index, Vector
from dualsvm.kernels.copies import number_pairs
from dualsvm.kernels.gram import Gram
from dualsvm.kernels.linear import LinearGram
from dualsvm.problems import DualProblem, Optimality, feasible
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool
from dualsvm.solvers.hard_margin import solve_unbounded
from dualsvm.solvers.solve import Limits, Solution, solve
from dualsvm.training.formulations import Formulation
from dualsvm.training.grams import NOT_FINITE

FEW_STEPS = 100
MID_SIZED = 2500  # Rows, up to which decomposition beats the linear solvers on an easy problem.


class Machine(NamedTuple):
    coef: Vector  # One for each of its rows.
    intercept: float
    values: Vector  # f(x) at its rows.
    scale: float  # What the solver's multipliers were divided by.
    optimality: Optimality
    steps: int
    sigmoid: tuple[float, float] | None = None


def train_machine(
    gram: Gram,
    rows: Index,
    y: Vector,
    weight: Vector,
    formulation: Formulation,
    limits: Limits,
    pool: Pool,
    guess: Vector | None = None,
    report: Callable[[float, str], None] | None = None,
) -> Machine:
    """`y`, `weight` and `guess` have one entry for each of `rows`. A row of weight 0 only has its value computed."""
    copies, weights = gram.copies(pool), weight
    if copies is not None:  # A weight is a repeat count, so rows with equal features and targets become one.
        numbers, firsts = number_pairs(copies[rows], y)
        rows, y, weights = rows[firsts], y[firsts], np.bincount(numbers, weight)
        guess = None if guess is None else np.bincount(numbers, guess)
    centre = min(max(0.0, y.min()), y.max())  # A target far from 0 would take the gradient's digits. It moves only b.
    problem = formulation.pose(y - centre, weights)
    solution = _solve(
        problem, None if guess is None else formulation.guess(problem, guess), gram, rows, limits, pool, report
    )
    if math.isnan(solution.optimality.kkt_violation):
        raise ValueError(NOT_FINITE)
    (b, scale), n = formulation.read(solution, limits.tol), len(rows)
    coef = solution.a if problem.rows is None else np.bincount(problem.rows, solution.a)
    values = problem.p[:n] - solution.gradient[:n] + b
    if copies is not None:
        coef, values = _share(coef, numbers, getattr(formulation, "C", 1.0) * weight), values[numbers]
    if scale != 1:
        coef, b, values = coef / scale, b / scale, values / scale
    return Machine(coef, b + centre, values + centre, scale, solution.optimality, solution.steps)


def _solve(
    problem: DualProblem,
    guess: Vector | None,
    gram: Gram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: Callable[[float, str], None] | None,
) -> Solution:
    """Solve from the best start there is."""
    started = problem if guess is None else problem._replace(start=feasible(problem, guess))
    if isinstance(gram, LinearGram) and len(rows) > SMALL and not 0 <= limits.max_iter <= FEW_STEPS:
        solution = _solve_linear(started, gram, rows, limits, pool, report, warm=guess is not None)
    else:
        solution = (solve_unbounded if problem.high.max() == np.inf else solve)(
            started, gram, rows, limits, pool, report
        )
    if (
        guess is not None
        and solution.optimality.converged
        and abs(started.start).sum() > 1e4 * abs(solution.a).sum() > 0
    ):
        # Steps keep each group's sum, and with it the rounding error of a far larger start. A new start mends that.
        again = _solve(problem, solution.a, gram, rows, limits, pool, report)
        return again._replace(steps=again.steps + solution.steps)
    return solution


def _solve_linear(
    problem: DualProblem,
    gram: LinearGram,
    rows: Index,
    limits: Limits,
    pool: Pool,
    report: Callable[[float, str], None] | None,
    warm: bool,
) -> Solution:
    """Start from the linear solver's answer, unless decomposition alone soon finishes the job."""

    def attempt(start: Vector, steps: int, tol: float) -> Solution:
        steps = steps if limits.max_iter < 0 else min(steps, limits.max_iter)
        brief = dataclasses.replace(limits, max_iter=steps, tol=tol)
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

    start = linear_start(problem, gram.X[rows], limits.tol, pool)
    return solve(problem if start is None else problem._replace(start=start), gram, rows, limits, pool, report)


@leaf
def _share(coef: Vector, numbers: Index, bounds: Vector) -> Vector:
    """Hand each merged multiplier back to its rows, filling one after another so that few become support vectors."""
    left, shares = np.abs(coef), np.zeros(len(numbers))
    for t, number in enumerate(numbers):
        rounding = 1e-13 * abs(coef[number])
        if left[number] > rounding:
            share = bounds[t] if left[number] > bounds[t] - rounding else left[number]
            shares[t], left[number] = np.copysign(share, coef[number]), left[number] - share
    return shares
