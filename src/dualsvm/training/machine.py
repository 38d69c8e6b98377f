"""One machine: one dual problem on some of the training rows."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualsvm.data import Index, Vector
from dualsvm.kernels.copies import number_pairs
from dualsvm.kernels.gram import Gram
from dualsvm.kernels.linear import LinearGram
from dualsvm.problems import DualProblem, Optimality, feasible
from dualsvm.runtime.leaf import leaf
from dualsvm.runtime.pool import Pool
from dualsvm.solvers.solve import Limits, solve
from dualsvm.training.formulations import Formulation
from dualsvm.training.grams import NOT_FINITE, SMALL

FEW_STEPS = 100


class Machine(NamedTuple):
    coef: Vector  # One for each of its rows.
    intercept: float
    values: Vector  # f(x) at its rows.
    scale: float  # What the solver's multipliers were divided by.
    optimality: Optimality
    steps: int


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
    copies = gram.copies(pool)
    if copies is None:
        return _train(gram, rows, y, weight, formulation, limits, pool, guess, report)
    # A weight is a repeat count, so rows with equal features and targets become one.
    numbers, firsts = number_pairs(copies[rows], y)
    guess = None if guess is None else np.bincount(numbers, guess)
    merged = _train(
        gram, rows[firsts], y[firsts], np.bincount(numbers, weight), formulation, limits, pool, guess, report
    )
    bounds = getattr(formulation, "C", 1.0) * weight / merged.scale
    return merged._replace(coef=_share(merged.coef, numbers, bounds), values=merged.values[numbers])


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


def _train(
    gram: Gram,
    rows: Index,
    y: Vector,
    weight: Vector,
    formulation: Formulation,
    limits: Limits,
    pool: Pool,
    guess: Vector | None,
    report: Callable[[float, str], None] | None,
) -> Machine:
    problem = formulation.pose(y, weight)
    if guess is not None:
        problem = problem._replace(start=feasible(problem, formulation.guess(problem, guess)))
    if isinstance(gram, LinearGram) and len(rows) > SMALL and not 0 <= limits.max_iter <= FEW_STEPS:
        problem = _linear_start(problem, gram, rows, limits, pool, warm=guess is not None)
    solution = solve(problem, gram, rows, limits, pool, report)
    if np.isnan(solution.optimality.kkt_violation):
        raise ValueError(NOT_FINITE)
    (b, scale), n = formulation.read(solution, limits.tol), len(rows)
    coef = solution.a if problem.rows is None else np.bincount(problem.rows, solution.a)
    if solution.optimality.converged and guess is not None and abs(problem.start).sum() > 1e4 * abs(solution.a).sum():
        # Steps keep each group's sum, and with it the rounding error of a far larger start. A new start mends that.
        again = _train(gram, rows, y, weight, formulation, limits, pool, coef / scale, report)
        return again._replace(steps=again.steps + solution.steps)
    values = problem.p[:n] - solution.gradient[:n] + b
    if scale != 1:
        coef, b, values = coef / scale, b / scale, values / scale
    return Machine(coef, b, values, scale, solution.optimality, solution.steps)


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
