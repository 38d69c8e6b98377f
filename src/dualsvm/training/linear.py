"""Training for `LinearSVC` and `LinearSVR`: the machines that a model needs, side by side on the pool."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dualsvm.model.model import Optimality
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.crammer_singer import CrammerSinger
from dualsvm.solvers.linear.lasso import l1_rounds
from dualsvm.solvers.linear.packing import gather_offsets, pack, reflect
from dualsvm.solvers.linear.problem import Certificate, LinearProblem, classification, regression
from dualsvm.solvers.linear.rounds import Outcome, converge, l2_rounds
from dualsvm.solvers.linear.table import Table

TOY_ROWS = 64  # A problem that people may check by hand is solved almost to rounding, whatever `tol` is.
THREAD_SIZE = 1 << 16  # With fewer entries, threads would only queue for the interpreter.


class LinearSettings(NamedTuple):
    constant: float  # The intercept is the weight of a feature with this value, which may be 0.
    l1: bool  # Whether the penalty is |w|_1.
    tol: float
    max_iter: int
    verbose: int


class LinearFit(NamedTuple):
    coef: Matrix  # One row for each machine.
    intercept: Vector
    multipliers: list[Matrix]  # For a warm start.
    rounds: int
    optimality: Optimality


class _Machine(NamedTuple):
    rounds: Callable[[], Iterator[Certificate]]  # They improve the other two in place.
    weights: Matrix
    multipliers: Matrix


class LinearTrainer:
    """One fit on the rows `X`. `previous` is a fit to start from; what it holds is used where the shapes agree."""

    def __init__(self, X: Rows, settings: LinearSettings, pool: Pool, previous: LinearFit | None) -> None:
        self.settings, self.pool, self.previous = settings, pool, previous
        self.width = X.shape[1]
        source, self.columns = pack(X)
        source, self.mirror = (source, None) if settings.l1 else gather_offsets(source)
        self.X = Table(source, pool, height=settings.constant)
        self.aim = settings.tol if self.X.n > TOY_ROWS else min(settings.tol, 1e-10)

    def one_vs_rest(self, y: Index, C: Vector, factors: Vector, squared: bool) -> LinearFit:
        """As in LIBLINEAR, with three classes or more a class's factor counts only in its own machine."""
        labels, others = ([1], factors[0]) if len(factors) == 2 else (range(len(factors)), 1.0)

        def problem(k: int) -> LinearProblem:
            own = y == labels[k]
            return classification(self.X, 2.0 * own - 1, C * np.where(own, factors[labels[k]], others), squared)

        return self._separately(len(labels), problem)

    def regress(self, y: Vector, C: Vector, epsilon: float, squared: bool) -> LinearFit:
        return self._separately(1, lambda _: regression(self.X, y, C, epsilon, squared))

    def crammer_singer(self, y: Index, C: Vector, factors: Vector) -> LinearFit:
        if len(factors) == 2:  # The two columns are then -w / 2 and w / 2, so the penalty is half of the usual one.
            return self.one_vs_rest(y, 2 * C, factors, squared=False)
        W = self._start(len(factors))
        P = self._earlier(0, np.eye(len(factors))[y])
        rounds = functools.partial(CrammerSinger(self.X, y, C * factors[y], W, P).rounds, self.aim)
        return self._run(W, 1, lambda _: _Machine(rounds, W, P))

    def _separately(self, count: int, pose: Callable[[int], LinearProblem]) -> LinearFit:
        W = self._start(count)
        solver = l1_rounds if self.settings.l1 else l2_rounds

        def machine(k: int) -> _Machine:
            problem = pose(k)
            a = np.zeros(problem.X.n)
            if self.previous is not None:
                a = self._earlier(k, problem.C * (problem.p - problem.X.times(W[k])) / (problem.softness or 0.1))
                np.clip(a, problem.low, problem.high, out=a)
            return _Machine(functools.partial(solver, problem, W[k], a, self.aim), W[k], a)

        return self._run(W, count, machine)

    def _start(self, count: int) -> Matrix:
        W = np.zeros((count, self.X.d))
        if self.previous is None or self.previous.coef.shape != (count, self.width):
            self.previous = None
        else:
            W[:, :-1] = reflect(self.previous.coef[:, self.columns], self.mirror)
            W[:, -1] = self.previous.intercept / self.X.constant if self.X.constant else 0
        return W

    def _earlier(self, k: int, guess: Matrix) -> Matrix:
        """Machine k's multipliers from the previous fit, if it has any that fit."""
        kept = self.previous.multipliers if self.previous else []
        return kept[k].copy() if k < len(kept) and kept[k].shape == guess.shape else guess

    def _run(self, W: Matrix, count: int, machine: Callable[[int], _Machine]) -> LinearFit:
        """Train `count` machines, whose weights are the rows of `W`."""

        def task(k: int) -> tuple[Outcome, Matrix]:
            def done(certificate: Certificate) -> bool:
                worst = max(*certificate, self.aim)
                if self.settings.verbose:
                    report(k, math.log(worst) / math.log(min(self.aim, 0.5)), f"gap {certificate.gap:.1e}")
                return worst <= self.aim

            with np.errstate(all="ignore"):  # An overflow shows in the certificate.
                rounds, w, multipliers = machine(k)
                return converge(rounds, (w, multipliers), done, self.settings.max_iter, self.pool), multipliers

        with one_blas_thread(), progress(self.settings.verbose, "Training", count) as report:
            small = self.X.size < THREAD_SIZE
            results = [task(k) for k in range(count)] if small else self.pool.map(task, range(count))
        return self._finish(W, *zip(*results))

    def _finish(self, W: Matrix, outcomes: tuple[Outcome, ...], multipliers: tuple[Matrix, ...]) -> LinearFit:
        violation = max(outcome.certificate.violation for outcome in outcomes)
        gap = max(outcome.certificate.gap for outcome in outcomes)
        if not math.isfinite(gap):
            raise ValueError("The objective overflows float64. Scale the features and the targets, or lower C.")
        coef = np.zeros((len(W), self.width), order="F")  # Prediction reads it feature by feature.
        coef[:, self.columns] = reflect(W[:, :-1], self.mirror)
        optimality = Optimality(float(violation), float(gap), bool(gap <= self.settings.tol))
        rounds = max(outcome.rounds for outcome in outcomes)
        return LinearFit(coef, W[:, -1] * self.X.constant, list(multipliers), rounds, optimality)
