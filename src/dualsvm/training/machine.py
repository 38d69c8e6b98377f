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
from dualsvm.solvers.solve import Limits, Solution, solve
from dualsvm.training.formulations import Formulation
from dualsvm.training.grams import NOT_FINITE

FEW_STEPS = 100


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
    problem = formulation.pose(y, weights)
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
    return Machine(coef, b, values, scale, solution.optimality, solution.steps)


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
        started = _linear_start(started, gram, rows, limits, pool, warm=guess is not None)
    solution = solve(started, gram, rows, limits, pool, report)
    if (
        guess is not None
        and solution.optimality.converged
        and abs(started.start).sum() > 1e4 * abs(solution.a).sum() > 0
    ):
        # Steps keep each group's sum, and with it the rounding error of a far larger start. A new start mends that.
        again = _solve(problem, solution.a, gram, rows, limits, pool, report)
        return again._replace(steps=again.steps + solution.steps)
    return solution


def _linear_start(
    problem: DualProblem, gram: LinearGram, rows: Index, limits: Limits, pool: Pool, warm: bool
) -> DualProblem:
    """Start from the linear solver's answer, unless a few steps finish a warm start."""
    from dualsvm.solvers.linear import linear_start  # It loads SciPy's BLAS, which no other kernel needs.

    if warm:
        attempt = solve(problem, gram, rows, dataclasses.replace(limits, max_iter=FEW_STEPS), pool)
        if attempt.optimality.converged or pool.should_stop():
            return problem._replace(start=attempt.a)
    start = linear_start(problem, gram.X[rows], limits.tol, pool)
    return problem if start is None else problem._replace(start=start)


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
