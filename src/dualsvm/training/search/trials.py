"""Fit and score the points of a search on every fold."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualsvm.gram import backend
from dualsvm.gram.base import SMALL
from dualsvm.kernels.formulas import Kernel
from dualsvm.model.model import Model
from dualsvm.rows import Matrix, Rows, Vector
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.training.grams import make_kernel
from dualsvm.training.search.axes import Axis
from dualsvm.training.search.path import Path
from dualsvm.training.search.plan import Point, plan
from dualsvm.training.search.shared import Grams, StoredGram
from dualsvm.training.settings import Fit, Settings

Parameters = dict[str, Any]
Line = list[Point]  # Points that differ only in C, which rises.


class Fold(NamedTuple):
    X: Rows
    y: Matrix  # Targets, or classes numbered from 0.
    weight: Vector  # 0 for the rows that are held out.
    score: Callable[[Parameters, Fit, Model | None], float]  # The last is from `StoredGram.recall`.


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
        self.settings = settings
        named = "gamma" in axes and "scale" in axes["gamma"].values  # Each fold has its own.
        self.grams = Grams(settings, not named and all(fold.X is folds[0].X for fold in folds), pool)
        is_ours = isinstance(kernel[0], str | Kernel)  # A user's function need not be thread-safe.
        self.threaded = settings.backend != "dask" and is_ours and len(folds[0].y) > SMALL
        self.trials: dict[Point, list[Trial]] = {}
        self.expected, self.finished = 0, itertools.count(1)

    def run(self) -> dict[Point, list[Trial]]:
        """The points that were tried on all the folds before the plan or the time ran out."""
        scores: dict[Point, Vector] = {}
        is_open = not all(axis.given for axis in self.axes.values())
        with progress(self.settings.verbose, "Searching", 1) as self.report:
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
        gram = None
        if self.grams.may_store:
            with contextlib.suppress(ValueError, Stopped):  # The folds will meet the same, and record it.
                gram = self.grams.get(self._kernel(lines[0], self.folds[0]), self.folds[0].X)
        count = len(lines)
        if isinstance(gram, StoredGram) or not self.threaded:  # There is room for one matrix at a time.
            count = sum(line[0][1:2] == lines[0][0][1:2] for line in lines) if "gamma" in self.axes else count
        else:
            gram = None
        if math.isinf(self.pool.deadline):
            paths = self._each(list, [self._follow(line, fold) for line in lines[:count] for fold in self.folds])
            for k, line in enumerate(lines[:count]):
                for point, *row in zip(line, *paths[k * len(self.folds) : (k + 1) * len(self.folds)]):
                    self.trials[point] = row
            return lines[count:]
        for line in lines[:count]:  # The folds keep in step, since a point is worth nothing until all have it.
            paths = [self._follow(line, fold) for fold in self.folds]
            for point in line:
                if None not in (row := self._each(lambda path: next(path, None), paths)):
                    self.trials[point] = row
        return lines[count:]

    def _each(self, task: Callable[[Any], Any], paths: list[Any]) -> list[Any]:
        return self.pool.map(task, paths, backend(self.settings.backend).side_by_side if self.threaded else 1)

    def _kernel(self, line: Line, fold: Fold) -> Any:
        (kernel, degree, coef0), gamma = self.kernel, parameters(self.axes, line[0]).get("gamma", 1.0)
        return make_kernel(kernel, gamma, degree, coef0, fold.X, fold.weight, self.pool)

    def _follow(self, line: Line, fold: Fold) -> Iterator[Trial]:
        """One fold's trials along a line, until the search is stopped."""
        path = None
        for point in line:
            chosen, began = parameters(self.axes, point), time.perf_counter()
            try:
                self.pool.check()
                if path is None:
                    kernel = self._kernel(line, fold)
                    path = Path(kernel, self.grams.get(kernel, fold.X), *fold[:3], chosen.get("epsilon"), self.seed)
                fit, fitted = path.fit(chosen["C"], self.settings, self.pool), time.perf_counter()
                violation, _, converged = fit.optimality
                if not converged and self.pool.should_stop():
                    return
                score = fold.score(
                    chosen, fit, path.gram.recall(fit.model) if isinstance(path.gram, StoredGram) else None
                )
                trial = Trial(score, fitted - began, time.perf_counter() - fitted, violation, converged)
            except Stopped:
                return
            except ValueError as error:
                trial = Trial(fault=str(error))
            remark = ", ".join(f"{name}={x if isinstance(x, str) else format(x, '.3g')}" for name, x in chosen.items())
            self.report(0, next(self.finished) / self.expected, remark)
            yield trial
