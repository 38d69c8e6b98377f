"""Fit and score the points of a search on every fold."""

import dataclasses
import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import SMALL, Gram
from dualsvm.gram.cache import StoredGram
from dualsvm.gram.prediction import through
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.model.model import Model
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.solvers.tasks import Settings
from dualsvm.training.fit import Fit, Trainer, make_kernel
from dualsvm.training.formulations import CSVC, EpsilonSVR
from dualsvm.training.problems import Problem
from dualsvm.training.search.axes import Axis
from dualsvm.training.search.plan import Point, plan

Parameters = dict[str, Any]
Line = list[Point]  # Points that differ only in C, which rises.


class Fold(NamedTuple):
    X: Rows
    y: Matrix  # Targets, or classes numbered from 0.
    weight: Vector  # 0 for the rows that are held out.
    score: Callable[[Parameters, Fit, Model | None], float]  # The last takes row numbers in place of rows.


class Trial(NamedTuple):
    """One point on one fold."""

    score: float = np.nan
    fit_time: float = 0.0
    score_time: float = 0.0
    kkt_violation: float = np.nan
    converged: bool = True
    fault: str = ""


def parameters(axes: dict[str, Axis], point: Point) -> Parameters:
    return {name: axis.values[at] for (name, axis), at in zip(axes.items(), point)}


class Search:
    """`kernel` is as an estimator has it, with its degree and coef0. With a `seed`, the models are calibrated."""

    def __init__(
        self,
        axes: dict[str, Axis],
        folds: Sequence[Fold],
        kernel: tuple[Any, int, float],
        settings: Settings,
        seed: int | None,
        pool: Pool,
    ) -> None:
        self.axes, self.folds, self.kernel, self.seed, self.pool = axes, folds, kernel, seed, pool
        self.verbose, self.settings = settings.verbose, dataclasses.replace(settings, verbose=False)
        is_regression = "epsilon" in axes
        self.problems = [
            Problem(fold.weight, targets=fold.y[:, None]) if is_regression else Problem(fold.weight, fold.y)
            for fold in folds
        ]
        # Each trainer lives only as long as some fold is using it, so memory does not grow with the grid.
        self._trainers: weakref.WeakValueDictionary[tuple[Any, int], Trainer] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        is_ours = isinstance(kernel[0], str | Kernel)  # A user's function need not be thread-safe.
        self.threaded = settings.backend != "dask" and is_ours and len(folds[0].y) > SMALL
        self.trials: dict[Point, list[Trial]] = {}
        self.expected, self.finished = 0, itertools.count(1)

    def run(self) -> dict[Point, list[Trial]]:
        """The points that were tried on all the folds before the plan or the time ran out."""
        scores: dict[Point, Vector] = {}
        is_open = not all(axis.given for axis in self.axes.values())
        with progress(self.verbose, "Searching", 1) as self.report:
            for batch in plan(list(self.axes.values()), scores):
                self.expected = (len(scores) + len(batch) + 8 * is_open) * len(self.folds)
                lines = self._lines(batch)
                while lines and not self.pool.should_stop():
                    with backend(self.settings.backend).running():
                        lines = self._try_some(lines)
                if self.pool.should_stop():
                    return self.trials
                scores.update((point, np.array([trial.score for trial in self.trials[point]])) for point in batch)
            self.report(0, 1.0, f"{len(scores)} points")
        return self.trials

    def _lines(self, batch: list[Point]) -> list[Line]:
        """The slowest first, so that the threads end together. Against the clock, the likeliest first."""
        ordered = sorted(batch, key=lambda point: (point[1:], point[0]))
        lines = [list(line) for _, line in itertools.groupby(ordered, lambda point: point[1:])]
        if math.isinf(self.pool.deadline) or not lines:
            return lines[::-1]
        middle = lines[(len(lines) - 1) // 2][0][1:2]
        return sorted(lines, key=lambda line: math.dist(line[0][1:2], middle))

    def _try_some(self, lines: list[Line]) -> list[Line]:
        """Try as many lines as may run side by side, and return the others."""
        try:
            trainer = self._trainer(lines[0], 0)
        except (ValueError, Stopped):  # The folds will meet the same, and record it.
            trainer = None
        count = len(lines)
        if (trainer and isinstance(trainer.gram, StoredGram)) or not self.threaded:  # One matrix at a time.
            count = sum(line[0][1:2] == lines[0][0][1:2] for line in lines) if "gamma" in self.axes else count
        # Against the clock the folds keep in step, since a point is worth nothing until all have it.
        steps = (
            [lines[:count]]
            if math.isinf(self.pool.deadline)
            else [[[point]] for line in lines[:count] for point in line]
        )
        folds = range(len(self.folds))
        for step in steps:
            pool = self.pool if self.threaded else self.pool.resized(1)
            paths = pool.map(lambda job: self._follow(*job), list(itertools.product(step, folds)), sliced=True)
            for k, line in enumerate(step):
                for point, *row in zip(line, *paths[k * len(folds) : (k + 1) * len(folds)]):
                    self.trials[point] = row
        return lines[count:]

    def _trainer(self, line: Line, number: int) -> Trainer:
        """The folds that have the same rows and kernel share one."""
        fold, (name, degree, coef0) = self.folds[number], self.kernel
        gamma = parameters(self.axes, line[0]).get("gamma", 1.0)
        kernel = make_kernel(name, gamma, degree, coef0, fold.X, fold.weight, self.pool)
        is_shared = gamma != "scale" and all(other.X is fold.X for other in self.folds)
        key = kernel if isinstance(kernel, Kernel) else None, -1 if is_shared else number
        with self._lock:
            if (trainer := self._trainers.get(key)) is None:
                problems = self.problems if is_shared else [self.problems[number]]
                sharers = 1 if is_shared or not self.threaded else self.pool.threads
                settings = dataclasses.replace(self.settings, cache_size=self.settings.cache_size / sharers)
                trainer = self._trainers[key] = Trainer(kernel, fold.X, problems * len(line), settings, self.pool)
                if is_shared and self.threaded:  # Each thread has blocks of its own.
                    left = trainer.settings.cache_size / self.pool.threads
                    trainer.settings = dataclasses.replace(settings, cache_size=left)
        return trainer

    def _follow(self, line: Line, number: int) -> list[Trial]:
        """One fold's trials along a line, until the search is stopped."""
        chosen, began = [parameters(self.axes, point) for point in line], time.perf_counter()
        formulation = EpsilonSVR(1.0, chosen[0]["epsilon"]) if "epsilon" in self.axes else CSVC(1.0)
        if self.pool.should_stop():
            return []
        try:
            trainer = self._trainer(line, number)
            fits = trainer.fit(self.problems[number], formulation, [point["C"] for point in chosen], seed=self.seed)
        except Stopped:
            return []
        except ValueError as error:
            return [Trial(fault=str(error))] * len(line)
        steps = np.array([fit.outcomes["steps"].sum() + 1 for fit in fits])
        trials = []
        for point, fit, seconds in zip(chosen, fits, (time.perf_counter() - began) * steps / steps.sum()):
            violation, _, converged = fit.optimality
            if not converged and self.pool.should_stop():
                break
            began = time.perf_counter()
            try:
                score = self.folds[number].score(point, fit, _recalled(trainer, fit.model))
                trials.append(Trial(score, seconds, time.perf_counter() - began, violation, converged))
            except Stopped:
                break
            except ValueError as error:
                trials.append(Trial(fault=str(error)))
            remark = ", ".join(f"{name}={x if isinstance(x, str) else format(x, '.3g')}" for name, x in point.items())
            self.report(0, next(self.finished) / self.expected, remark)
        return trials


def _recalled(trainer: Trainer, model: Model) -> Model | None:
    """If the matrix is stored, a twin of `model` that takes the numbers of its rows in place of new rows."""
    gram = trainer.gram
    is_whole = isinstance(gram, StoredGram) and gram.dtype == np.float64 and gram.positions.min() >= 0
    return through(model, _Recalled(gram, model.support)) if is_whole and not isinstance(model.kernel, Linear) else None


class _Recalled(Gram):
    def __init__(self, gram: Gram, support: Index) -> None:
        self.gram, self.support, self.size = gram, support, len(support)

    def cross(self, rows: Index, X: Rows, pool: Pool) -> Matrix:
        return self.gram.block(self.support[rows], X, pool)
