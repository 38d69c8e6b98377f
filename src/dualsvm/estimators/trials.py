"""The search that SVCCV, SVRCV and the Auto models share: fit points on folds, score them, and tabulate the scores."""

import copy
import dataclasses
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from dualsvm.estimators.base import KernelEstimator
from dualsvm.gram.base import SMALL
from dualsvm.gram.cache import StoredGram
from dualsvm.kernels.formulas import Kernel, Linear
from dualsvm.rows import Index, Matrix, Rows, Vector, take
from dualsvm.runtime.progress import TaskReport
from dualsvm.runtime.threads import Pool, Stopped
from dualsvm.training.diagnostics import Diagnostic, silenced
from dualsvm.training.fit import Trainer, make_kernel
from dualsvm.training.plans import Parameters, ranks, usable
from dualsvm.training.problems import Problem

Scores = dict[str, float]  # By the metric's name. Higher is better.
Line = list[Parameters]  # Points that differ only in C, which rises.

POINTS_TO_COME = 8  # What the progress bar allows for, since a plan does not know when it will end.
MOMENT = 1e-3  # Seconds. The `max_time` of a fit that starts too late, since that must be positive.


@dataclass(frozen=True, eq=False)
class Fold:
    """What a fit is given, and the rows that it is scored on.

    Folds that have the same `X` share their kernel values. They give weight 0 to the rows that they hold out.
    """

    X: Rows
    y: Matrix
    weight: Vector
    test: Index  # Among the rows that the search was given.
    X_test: Rows | None = None  # None stands for the rows `test` of `X`.


class Verdict(NamedTuple):
    """What a judge says of a fitted estimator."""

    scores: Scores
    answers: Matrix | None = None  # For the held-out rows, if they are to be kept.


class Trial(NamedTuple):
    """One point on one fold."""

    scores: Scores
    answers: Matrix | None = None
    fit_time: float = 0.0
    score_time: float = 0.0
    kkt_violation: float = np.nan
    converged: bool = True
    fault: str = ""

    def score(self, metric: str) -> float:
        return self.scores.get(metric, np.nan)


@dataclass(eq=False)
class Search:
    """The trials of one search. A point is tried once, on every fold, however often a plan asks for it."""

    estimator: Callable[[Parameters], Any]  # A new, unfitted one.
    folds: Callable[[Parameters], Sequence[Fold]]
    judge: Callable[[Any, Rows, Fold], Verdict]  # Of a fitted estimator, by its fold's held-out rows.
    pool: Pool
    report: TaskReport
    metric: str | None = None  # The one that decides. None means the first.
    reads_rows: bool = True  # Whether the judge does more with the rows than to give them to the estimator.

    def __post_init__(self) -> None:
        self.trials: dict[tuple[Any, ...], Sequence[Trial]] = {}
        self.is_cut_short = False
        self.config = get_config()  # scikit-learn keeps one for each thread, and scorers must see the caller's.

    def __contains__(self, point: Parameters) -> bool:
        return _key(point) in self.trials

    def scores(self, points: Sequence[Parameters]) -> Matrix:
        """The deciding metric, for points by folds. It is NaN where a fit failed, or the time had run out."""
        new = [point for point in points if point not in self]
        expected = len(self.trials) + len(new) + POINTS_TO_COME
        for lines, trainers in self._rounds(new):
            jobs = [(line, fold, trainer) for line, trainer in zip(lines, trainers) for fold in self.folds(line[0])]
            pool = self.pool if _suits_threads(self.estimator(lines[0][0]), jobs[0][1]) else self.pool.resized(1)
            along_lines = iter(pool.map(lambda job: self._try(*job), jobs, sliced=True))
            for line in lines:  # A point that was stopped on any fold is left out.
                by_fold = itertools.islice(along_lines, len(self.folds(line[0])))
                self.trials.update(zip(map(_key, line), zip(*by_fold)))
            self.report(len(self.trials) / expected, f"{len(self.trials)} points")
            del jobs, trainers  # Before the next matrix is stored.
        self.is_cut_short |= self.pool.should_stop() and any(point not in self for point in new)
        return self._table(points, methodcaller("score", self.deciding_metric()))

    def metrics(self) -> list[str]:
        return next((list(trial.scores) for row in self.trials.values() for trial in row if trial.scores), ["score"])

    def deciding_metric(self) -> str:
        return self.metric or self.metrics()[0]

    def points(self) -> list[Parameters]:
        return [dict(key) for key in self.trials]

    def answers(self, point: Parameters) -> list[Matrix | None]:
        """What the judge kept of each fold."""
        return [trial.answers for trial in self.trials.get(_key(point), ())]

    def results(self, points: Sequence[Parameters]) -> dict[str, Any]:
        """scikit-learn's `cv_results_` for these points."""
        results: dict[str, Any] = {"params": list(points)}
        for name in dict.fromkeys(itertools.chain(*points)):
            values = [point.get(name, np.nan) for point in points]
            kind = object if any(isinstance(value, str) for value in values) else float
            results[f"param_{name}"] = np.ma.MaskedArray(values, [name not in point for point in points], kind)
        tables = {name: self._table(points, attrgetter(name)) for name in ("fit_time", "score_time")}
        for metric in self.metrics():
            table = self._table(points, methodcaller("score", metric))
            results |= {f"split{k}_test_{metric}": column.copy() for k, column in enumerate(table.T)}
            tables[f"test_{metric}"] = usable(table)
            results[f"rank_test_{metric}"] = ranks(usable(table).mean(axis=1)).astype(np.int32)
        for name, table in tables.items():
            results[f"mean_{name}"] = table.mean(axis=1)
            results[f"std_{name}"] = table.std(axis=1)
        results["kkt_violation"] = np.fmax.reduce(self._table(points, attrgetter("kkt_violation")), axis=1)
        return results

    def comment(self, max_time: float | None, stacklevel: int) -> None:
        """Say what the search lost. If it lost everything, and not for want of time, that is an error."""
        trials = [(key, trial) for key, row in self.trials.items() for trial in row]
        faults = [(key, trial.fault) for key, trial in trials if trial.fault]
        if trials and not self.is_cut_short and np.isnan(usable(self.scores(self.points())).mean(axis=1)).all():
            absent = f"The metrics are {self.metrics()}." if self.deciding_metric() not in self.metrics() else ""
            cause = faults[0][1] if faults else absent or "All gave NaN."
            raise ValueError(f"No point of the search could be scored. {cause}")
        if faults:
            first = ", ".join(f"{name}={value}" for name, value in faults[0][0])
            message = f"{len(faults)} fits failed, and have the score NaN. The first, at {first}: {faults[0][1]}"
            warnings.warn(message, FitFailedWarning, stacklevel=stacklevel + 1)
        if unfinished := sum(not trial.converged for _, trial in trials):
            Diagnostic("search_unfinished", {"fits": unfinished}).warn(ConvergenceWarning, stacklevel + 1)
        if self.is_cut_short:
            reached = {"max_time": max_time, "points": len(self.trials)}
            Diagnostic("search_max_time", reached).warn(ConvergenceWarning, stacklevel + 1)

    def _table(self, points: Sequence[Parameters], value: Callable[[Trial], float]) -> Matrix:
        untried = [Trial({})] * max(1, len(self.folds(points[0]))) if points else []
        return np.array([list(map(value, self.trials.get(_key(point), untried))) for point in points], float)

    def _rounds(self, points: Sequence[Parameters]) -> Iterator[tuple[list[Line], list[Trainer | None]]]:
        """The lines that may run side by side, each with the trainer that its folds share, until the time is up."""
        lines: list[Line] = []
        trainers: list[Trainer | None] = []
        kernels = _grouped(points, ignoring=("C", "epsilon"))
        for same_kernel in kernels:
            if self.pool.should_stop() or not self.folds(same_kernel[0]):
                return
            trainer = self._shared_trainer(same_kernel)
            if math.isfinite(self.pool.deadline):  # A point is worth nothing until all the folds have it.
                yield from (([[point]], [trainer]) for point in same_kernel)
                trainer = None
                continue
            for line in _grouped(same_kernel, ignoring=("C",)):
                lines.insert(0, sorted(line, key=lambda point: point["C"]))  # The unlikely ones are the slow ones.
                trainers.insert(0, trainer)
            is_stored = trainer is not None and isinstance(trainer.gram, StoredGram)
            if is_stored or len(lines) >= self.pool.threads or same_kernel is kernels[-1]:
                yield lines, trainers
                lines = []
                trainers = []
                trainer = None

    def _shared_trainer(self, points: Sequence[Parameters]) -> Trainer | None:
        estimator = self.estimator(points[0])
        folds = self.folds(points[0])
        if not _takes_trainer(estimator) or estimator.gamma == "scale" or any(f.X is not folds[0].X for f in folds):
            return None
        try:
            trainer = self._trainer(estimator, folds, len(points), estimator.cache_size)
        except Exception:  # The folds will meet the same, and record it.
            return None
        left = trainer.settings.cache_size / self.pool.threads  # Each thread has a cache of its own.
        trainer.settings = dataclasses.replace(trainer.settings, cache_size=left)
        return trainer

    def _trainer(self, estimator: Any, folds: Sequence[Fold], points: int, cache_size: float) -> Trainer:
        X = folds[0].X
        weight = folds[0].weight
        kernel = make_kernel(estimator.kernel, estimator.gamma, estimator.degree, estimator.coef0, X, weight, self.pool)
        settings = dataclasses.replace(estimator._settings(), cache_size=cache_size, verbose=False)
        problems = [_problem(copy.copy(estimator), fold) for fold in folds]
        return Trainer(kernel, X, problems * points, settings, self.pool)

    def _try(self, line: Line, fold: Fold, trainer: Trainer | None) -> list[Trial]:
        """One fold's trials along a line, until the search is stopped."""
        if self.pool.should_stop():
            return []
        began = time.perf_counter()
        try:
            estimators, X_test = self._fit(line, fold, trainer)
        except Stopped:
            return []
        except Exception as error:
            if len(line) > 1:  # The others may be sound.
                return [trial for point in line for trial in self._try([point], fold, trainer)]
            return [Trial({}, fault=str(error) or repr(error))]
        steps = np.array([np.sum(estimator.n_iter_) + 1 for estimator in estimators])
        trials = []
        for estimator, fit_time in zip(estimators, (time.perf_counter() - began) * steps / steps.sum()):
            violation, _, converged = estimator.optimality_
            if self.pool.interrupted or (not converged and self.pool.should_stop()):
                break
            began = time.perf_counter()
            try:
                with config_context(**self.config):
                    verdict = self.judge(estimator, X_test, fold)
                trials.append(Trial(*verdict, fit_time, time.perf_counter() - began, violation, converged))
            except Exception as error:
                trials.append(Trial({}, fault=str(error) or repr(error)))
        return trials

    def _fit(self, line: Line, fold: Fold, trainer: Trainer | None) -> tuple[list[Any], Rows]:
        """A fitted estimator for each point, and the held-out rows as they take them."""
        sharers = min(self.pool.threads, len(self.folds(line[0])))
        estimators = list(map(self.estimator, line))
        for estimator in estimators:
            estimator.n_jobs = self.pool.threads // sharers
        if _takes_trainer(estimators[0]):
            trainer = trainer or self._trainer(estimators[0], [fold], len(line), estimators[0].cache_size / sharers)
            return estimators, self._follow_path(estimators, fold, trainer)
        with silenced():
            for estimator in estimators:
                estimator.max_time = max(self.pool.deadline - time.monotonic(), MOMENT)
                estimator.fit(fold.X, fold.y, fold.weight)
        return estimators, _held_out(fold)

    def _follow_path(self, estimators: Sequence[Any], fold: Fold, trainer: Trainer) -> Rows:
        """Fit estimators that differ in a rising C, each from the one before. Return the held-out rows."""
        first = estimators[0]
        formulation = dataclasses.replace(first._formulation(), C=1.0)
        seed = first._seed() if is_classifier(first) else None
        fits = trainer.fit(_problem(first, fold), formulation, [estimator.C for estimator in estimators], seed=seed)
        if not self.reads_rows and fold.X_test is None and _is_stored_exactly(trainer):
            # The held-out rows' kernel values are at hand, so the models become precomputed ones.
            X_test = trainer.gram.block(fold.test, np.arange(len(fold.y)), self.pool)
            fits = [fit._replace(model=dataclasses.replace(fit.model, kernel="precomputed")) for fit in fits]
        else:
            X_test = _held_out(fold)
        first._check_rows(X_test, fits[0].model.kernel, reset=True)
        learnt = {name: value for name, value in vars(first).items() if name.endswith("_")}  # The classes and width.
        for estimator, fit in zip(estimators, fits):
            vars(estimator).update(learnt)
            estimator._keep(fit, fold.X)
        return X_test


def _key(point: Parameters) -> tuple[Any, ...]:
    return tuple(point.items())


def _grouped(points: Iterable[Parameters], ignoring: Sequence[str]) -> list[list[Parameters]]:
    """The points that differ only in some parameters, in the order in which they first come."""
    groups: dict[tuple[Any, ...], list[Parameters]] = {}
    for point in points:
        groups.setdefault(_key(point | dict.fromkeys(ignoring)), []).append(point)
    return list(groups.values())


def _held_out(fold: Fold) -> Rows:
    return take(fold.X, fold.test) if fold.X_test is None else fold.X_test


def _problem(estimator: Any, fold: Fold) -> Problem:
    """This also gives a classifier its classes."""
    if is_classifier(estimator):
        codes, weight = estimator._encode(fold.y, fold.weight)
        return Problem(weight, codes, class_weights=estimator.class_weight_ if estimator.class_weight else None)
    return Problem(fold.weight, targets=fold.y.reshape(len(fold.y), -1))


def _takes_trainer(estimator: Any) -> bool:
    """Whether it is an exact kernel model. Those follow a rising C on one Gram; any other is simply fitted."""
    return isinstance(estimator, KernelEstimator) and not getattr(estimator, "max_support_vectors", None)


def _suits_threads(estimator: Any, fold: Fold) -> bool:
    """A user's kernel need not be thread-safe, Dask serves one fit at a time, and a tiny fit is mostly Python."""
    is_ours = isinstance(getattr(estimator, "kernel", ""), str | Kernel)
    return is_ours and getattr(estimator, "backend", "") != "dask" and len(fold.y) > SMALL


def _is_stored_exactly(trainer: Trainer) -> bool:
    gram = trainer.gram
    is_whole = isinstance(gram, StoredGram) and gram.dtype == np.float64 and gram.positions.min() >= 0
    return is_whole and isinstance(trainer.kernel, Kernel) and not isinstance(trainer.kernel, Linear)
