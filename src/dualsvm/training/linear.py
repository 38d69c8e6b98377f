"""Training for `LinearSVC` and `LinearSVR`: the machines that a model needs, side by side on the pool."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dualsvm.data import Index, Matrix, Rows, Vector
from dualsvm.problems import Optimality
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.pool import Pool
from dualsvm.runtime.progress import progress
from dualsvm.solvers.linear.crammer_singer import CrammerSinger
from dualsvm.solvers.linear.lasso import l1_rounds
from dualsvm.solvers.linear.packing import gather_offsets, reflect, repack
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, classification, regression
from dualsvm.solvers.linear.rounds import Outcome, converge, l2_rounds
from dualsvm.solvers.linear.table import Table

Rounds = Callable[[], Iterator[Certificate]]

TOY_ROWS = 64  # A problem that people may check by hand is solved almost to rounding, whatever `tol` is.
THREAD_SIZE = 1 << 16  # With fewer entries, threads would only queue for the interpreter.


class LinearFit(NamedTuple):
    coef: Matrix  # One row for each machine.
    intercept: Vector
    multipliers: list[Any]  # For a warm start.
    rounds: int
    optimality: Optimality


class LinearTrainer:
    """One fit on the rows `X`. The intercept is the weight of a constant feature equal to `constant`, which may be 0.

    `previous` is a fit to start from. What it holds is used only where the shapes agree.
    """

    def __init__(
        self, X: Rows, constant: float, tol: float, max_iter: int, verbose: int, pool: Pool, previous: LinearFit | None
    ) -> None:
        source, self.columns = repack(X, np.full((X.shape[0], 1), constant))
        self.mirror: Vector | None = None
        self.X, self.width, self.constant = Table(source, pool), X.shape[1], constant
        self.tol, self.max_iter, self.verbose, self.pool, self.previous = tol, max_iter, verbose, pool, previous
        self.aim = tol if self.X.n > TOY_ROWS else min(tol, 1e-10)

    def one_vs_rest(self, y: Index, C: Vector, factors: Vector, squared: bool, l1: bool) -> LinearFit:
        """As in LIBLINEAR, with three classes or more a class's factor counts only in its own machine."""

        def problem(label: int) -> LinearProblem:
            own, others = y == label, factors[0] if len(factors) == 2 else 1.0
            return classification(
                self.X, self.constant, 2.0 * own - 1, C * np.where(own, factors[label], others), squared
            )

        self.mirror = None if l1 else gather_offsets(self.X.source)
        labels = [1] if len(factors) == 2 else range(len(factors))
        return self._separately(len(labels), lambda k: problem(labels[k]), l1_rounds if l1 else l2_rounds)

    def regress(self, y: Vector, C: Vector, epsilon: float, squared: bool) -> LinearFit:
        self.mirror = gather_offsets(self.X.source)
        return self._separately(1, lambda _: regression(self.X, self.constant, y, C, epsilon, squared), l2_rounds)

    def crammer_singer(self, y: Index, C: Vector, factors: Vector) -> LinearFit:
        if len(factors) == 2:  # The two columns are then -w / 2 and w / 2, so the penalty is half of the usual one.
            return self.one_vs_rest(y, 2 * C, factors, squared=False, l1=False)
        self.mirror = gather_offsets(self.X.source)
        W, P = self._start(len(factors)), self._earlier(0, np.eye(len(factors))[y])
        machine = CrammerSinger(self.X, self.constant, y, C * factors[y], W, P)
        return self._finish(W, self._run(1, lambda _: (lambda: machine.rounds(self.aim), W, P)))

    def _separately(self, count: int, build: Callable[[int], LinearProblem], solver: Callable[..., Any]) -> LinearFit:
        W = self._start(count)

        def machine(k: int) -> tuple[Rounds, Vector, Vector]:
            problem = build(k)
            a = np.zeros(problem.X.n)
            if self.previous is not None:
                a = self._earlier(k, problem.C * (problem.p - problem.X.times(W[k])) / (problem.softness or 0.1))
                np.clip(a, problem.low, problem.high, out=a)
            return lambda: solver(problem, W[k], a, self.aim), W[k], a

        return self._finish(W, self._run(count, machine))

    def _start(self, count: int) -> Matrix:
        W = np.zeros((count, self.X.d))
        if self.previous is None or self.previous.coef.shape != (count, self.width):
            self.previous = None
        else:
            W[:, :-1] = self.previous.coef[:, self.columns]
            W[:, -1] = self.previous.intercept / self.constant if self.constant else 0
        return reflect(W, self.mirror)

    def _earlier(self, k: int, guess: Matrix) -> Matrix:
        """Machine k's multipliers from the previous fit, if it has any that fit."""
        kept = self.previous.multipliers if self.previous else []
        return kept[k].copy() if k < len(kept) and kept[k].shape == guess.shape else guess

    def _run(self, count: int, machine: Callable[[int], tuple[Rounds, Matrix, Matrix]]) -> list[tuple[Outcome, Matrix]]:
        def task(k: int) -> tuple[Outcome, Matrix]:
            def done(certificate: Certificate) -> bool:
                worst = max(*certificate, self.aim)
                report(k, math.log(worst) / math.log(min(self.aim, 0.5)), f"gap {certificate.gap:.1e}")
                return worst <= self.aim

            with np.errstate(all="ignore"):  # An overflow shows in the certificate.
                rounds, w, multipliers = machine(k)
                return converge(rounds, (w, multipliers), done, self.max_iter, self.pool), multipliers

        with one_blas_thread(), progress(self.verbose, "Training", count) as report:
            if self.X.size < THREAD_SIZE:
                return [task(k) for k in range(count)]
            return self.pool.map(task, range(count), join=False)

    def _finish(self, W: Matrix, results: list[tuple[Outcome, Matrix]]) -> LinearFit:
        outcomes, multipliers = zip(*results)
        violation, gap = map(max, zip(*(outcome.certificate for outcome in outcomes)))
        if not math.isfinite(gap):
            raise ValueError("The objective overflows float64. Scale the features and the targets, or lower C.")
        coef = np.zeros((len(W), self.width), order="F")  # Prediction reads it feature by feature.
        coef[:, self.columns] = reflect(W, self.mirror)[:, :-1]
        optimality = Optimality(float(violation), float(gap), bool(gap <= self.tol))
        rounds = max(outcome.rounds for outcome in outcomes)
        return LinearFit(coef, W[:, -1] * self.constant, list(multipliers), rounds, optimality)
