"""Training for `LinearSVC` and `LinearSVR`: the machines that a model needs, side by side on the pool."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dualsvm.model.model import Optimality
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool
from dualsvm.solvers.linear.crammer_singer import CrammerSinger
from dualsvm.solvers.linear.design_matrix import DesignMatrix, gather_offsets, pack, reflect
from dualsvm.solvers.linear.lasso import l1_rounds
from dualsvm.solvers.linear.problem import DualityCheck, LinearProblem, classification, regression
from dualsvm.solvers.linear.rounds import converge, l2_rounds
from dualsvm.training.calibration import FOLDS, LEAST_CLASS, deal_folds, fit_softmax

TOY_ROWS = 64  # A problem that people may check by hand is solved
TOY_TOL = 1e-10  # almost to rounding, whatever `tol` is.
THREAD_SIZE = 1 << 16  # With fewer entries, threads would only queue for the interpreter.
GUESS_WIDTH = 0.1  # Multipliers are guessed from residuals as if the hinge's corner were so wide.
ENOUGH_ROWS = 50_000  # For a calibration's few parameters. No more folds are fitted than give so many.


class LinearSettings(NamedTuple):
    constant: float  # The intercept is the weight of a feature with this value, which may be 0.
    l1: bool  # Whether the penalty is |w|_1.
    squared: bool  # Whether the loss is.
    joint: bool  # Whether the classes have one machine, Crammer and Singer's. It has neither of the above.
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
    rounds: Callable[[], Iterator[DualityCheck]]  # They improve the other two in place.
    weights: Matrix
    multipliers: Matrix


class LinearTrainer:
    """Fits on the rows `X`. `previous` is a fit to start from; what it holds is used where the shapes agree."""

    def __init__(self, X: Rows, settings: LinearSettings, pool: Pool, previous: LinearFit | None) -> None:
        self.settings = settings
        self.pool = pool
        self.previous = previous
        self.width = X.shape[1]
        source, self.columns = pack(X)
        source, self.mirror = (source, None) if settings.l1 else gather_offsets(source)
        self.X = DesignMatrix(source, pool, height=settings.constant)
        self.tol = settings.tol if self.X.n > TOY_ROWS else min(settings.tol, TOY_TOL)

    def regress(self, y: Vector, C: Vector, epsilon: float) -> LinearFit:
        return self._separately(1, lambda _: regression(self.X, y, C, epsilon, self.settings.squared))

    def classify(self, codes: Index, C: Vector, factors: Vector) -> LinearFit:
        """`factors` multiply C. As in LIBLINEAR, against the rest a class's factor counts only in its own machine."""
        k = len(factors)
        if self.settings.joint and k > 2:
            W = self._start(k)
            P = self._earlier(0, np.eye(k)[codes])
            rounds = functools.partial(CrammerSinger(self.X, codes, C * factors[codes], W, P).rounds, self.tol)
            return self._run(W, 1, lambda _: _Machine(rounds, W, P))
        if self.settings.joint:  # The two rows are then -w / 2 and w / 2, so the penalty is half of the usual one.
            C = 2 * C
        positives = [1] if k == 2 else range(k)
        others = factors[0] if k == 2 else 1.0

        def pose(machine: int) -> LinearProblem:
            own = codes == positives[machine]
            costs = C * np.where(own, factors[positives[machine]], others)
            return classification(self.X, 2.0 * own - 1, costs, self.settings.squared)

        return self._separately(len(positives), pose)

    def calibrate(self, fit: LinearFit, codes: Index, C: Vector, factors: Vector, weight: Vector) -> Matrix:
        """The calibration of what `classify` gave, from scores by cross-validation."""
        folds = np.where(np.bincount(codes)[codes] >= LEAST_CLASS, deal_folds(codes), -1)  # -1 is never left out.

        def hold_out(fold: int) -> tuple[Index, Matrix]:
            rows = np.flatnonzero(folds == fold)
            kept = np.flatnonzero(folds != fold)
            without = self._on_rows(kept, fit).classify(codes[kept], C[kept], factors) if fold >= 0 else fit
            X = self.X.subset(rows)
            return rows, np.column_stack([X.times(w) for w in self._weights(without)])

        needed = np.unique(folds[folds < math.ceil(FOLDS * ENOUGH_ROWS / len(folds))])
        rows, scores = map(np.concatenate, zip(*self._map(hold_out, needed)))
        with one_blas_thread():
            return fit_softmax(scores, codes[rows], weight[rows], folds[rows] >= 0)

    def _on_rows(self, rows: Index, fit: LinearFit) -> "LinearTrainer":
        """A silent trainer on some of the rows, which starts from a `fit` on all."""
        trainer = copy.copy(self)
        trainer.X = self.X.subset(rows)
        trainer.settings = self.settings._replace(verbose=0)
        trainer.previous = fit._replace(multipliers=[a[rows] if len(a) == self.X.n else a for a in fit.multipliers])
        return trainer

    def _separately(self, count: int, pose: Callable[[int], LinearProblem]) -> LinearFit:
        W = self._start(count)
        solver = l1_rounds if self.settings.l1 else l2_rounds

        def machine(k: int) -> _Machine:
            problem = pose(k)
            a = np.zeros(problem.X.n)
            if self.previous is not None:
                residuals = problem.p - problem.X.times(W[k])
                a = self._earlier(k, problem.C * residuals / (problem.softness or GUESS_WIDTH))
                np.clip(a, problem.low, problem.high, out=a)
            return _Machine(functools.partial(solver, problem, W[k], a, self.tol), W[k], a)

        return self._run(W, count, machine)

    def _start(self, count: int) -> Matrix:
        if self.previous is not None and self.previous.coef.shape == (count, self.width):
            return self._weights(self.previous)
        self.previous = None
        return np.zeros((count, self.X.d))

    def _weights(self, fit: LinearFit) -> Matrix:
        """A fit's coefficients and intercepts, as weights of the design matrix's columns."""
        W = np.empty((len(fit.coef), self.X.d))
        W[:, :-1] = reflect(fit.coef[:, self.columns], self.mirror)
        W[:, -1] = fit.intercept / self.X.constant if self.X.constant else 0
        return W

    def _earlier(self, k: int, guess: Matrix) -> Matrix:
        """Machine k's multipliers from the previous fit, if it has any that fit."""
        kept = self.previous.multipliers if self.previous else []
        return kept[k].copy() if k < len(kept) and kept[k].shape == guess.shape else guess

    def _map(self, task: Callable[[int], Any], numbers: Any) -> list[Any]:
        return list(map(task, numbers)) if self.X.size < THREAD_SIZE else self.pool.map(task, numbers)

    def _run(self, W: Matrix, count: int, machine: Callable[[int], _Machine]) -> LinearFit:
        """Train `count` machines, whose weights are the rows of `W`."""

        def train(k: int) -> tuple[float, float, int, Matrix]:
            def is_done(check: DualityCheck) -> bool:
                worst = max(*check, self.tol)
                if self.settings.verbose:
                    report(k, math.log(worst) / math.log(min(self.tol, 0.5)), f"gap {check.gap:.1e}")
                return worst <= self.tol

            with np.errstate(all="ignore"):  # An overflow shows in the gap.
                rounds, w, multipliers = machine(k)
                check, taken = converge(rounds, (w, multipliers), is_done, self.settings.max_iter, self.pool)
            return *check, taken, multipliers

        with one_blas_thread(), progress(self.settings.verbose, "Training", count) as report:
            violations, gaps, rounds, multipliers = zip(*self._map(train, range(count)))
        gap = float(max(gaps))
        if not math.isfinite(gap):
            raise ValueError("The objective overflows float64. Scale the features and the targets, or lower C.")
        coef = np.zeros((len(W), self.width), order="F")  # Prediction reads it feature by feature.
        coef[:, self.columns] = reflect(W[:, :-1], self.mirror)
        optimality = Optimality(float(max(violations)), gap, gap <= self.settings.tol)
        return LinearFit(coef, W[:, -1] * self.X.constant, list(multipliers), max(rounds), optimality)
