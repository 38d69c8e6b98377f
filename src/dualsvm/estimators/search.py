"""SVC and SVR with their parameters chosen by cross-validation."""

import copy
import time
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.utils._param_validation import Interval, validate_parameter_constraints
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.classifiers import SVC, _wants_probabilities
from dualsvm.estimators.folds import Scoring, make_folds, split_rows
from dualsvm.estimators.parameters import Estimator, check_parameters
from dualsvm.estimators.regressors import SVR
from dualsvm.estimators.validation import check_labels, check_targets, check_weights
from dualsvm.gram import backend
from dualsvm.rows import Matrix, Rows, Vector, row_count
from dualsvm.runtime.threads import Pool
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.search.axes import Axis, centres, has_gamma, make_axis
from dualsvm.training.search.plan import Point, ranks, usable
from dualsvm.training.search.trials import Search, Trial, parameters

GRID = [Interval(Integral, 1, None, closed="left"), Interval(Real, 0, None, closed="both"), str, "array-like", None]
SEARCHING = 0.8  # The share of `max_time` that the search gets. The final fit has the rest,
REFIT = 1.0  # and at least this many seconds.


class KernelSearch(Estimator):
    """A subclass stores its parameters. A fitted attribute that it lacks is that of `best_estimator_`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = KernelEstimator._parameter_constraints | {
        "Cs": GRID,
        "gammas": GRID,
        "epsilons": GRID,
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
    }
    _plain: ClassVar[type[KernelEstimator]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._estimator().__sklearn_tags__().input_tags
        return tags

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        return super().__getattribute__(name)

    def _estimator(self, **chosen: Any) -> Any:
        """The plain estimator with the parameters that the two share."""
        plain = self._plain()
        plain._store({name: vars(self)[name] for name in vars(plain).keys() & vars(self)} | chosen)
        return plain

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Search, then fit the best point on all the rows. If that fails or is interrupted, nothing changes.

        A weight counts as that many copies of its row, in the fits and in the scores. `groups` go to the splitter.
        """
        return self._fit(X, y, sample_weight, groups)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, prepare: Callable[[Any], Rows] | None = None
    ) -> Self:
        """`prepare(train)`, if given, returns all the rows as features that were fitted on the rows `train` alone."""
        check_parameters(self)
        began, plain = time.monotonic(), self._estimator(max_time=None, verbose=False)
        to_host = backend(self.backend).to_host
        rows = plain._check_rows(to_host(X), self.kernel, reset=True)
        weight = check_weights(to_host(sample_weight), row_count(rows))
        y = self._check_target(plain, to_host(y), weight)
        if self.kernel == "precomputed" and rows.shape[0] != rows.shape[1]:
            plain.fit(rows, y)  # For its refusal.
        axes, splits = self._axes(rows, y, weight), split_rows(self.cv, plain, rows, y, groups)
        scoring = Scoring(self.scoring, plain, sample_weight is not None)
        folds = make_folds(plain, rows, y, weight, splits, scoring, prepare)
        settings = self._estimator()._run()[0]
        with Pool(self.n_jobs, self.max_time and SEARCHING * self.max_time) as pool:
            trials = Search(axes, folds, (self.kernel, self.degree, self.coef0), settings, scoring.seed, pool).run()
        results = _tabulate(axes, trials, len(folds))
        self._comment(results, trials, pool.should_stop())
        index, searched = int(results["rank_test_score"].argmin()), time.monotonic()
        left = self.max_time and max(REFIT, self.max_time - (searched - began))
        best = self._estimator(**results["params"][index], max_time=left)
        best.fit(X, y, None if sample_weight is None else weight)
        self.best_estimator_, self.refit_time_ = best.set_params(max_time=None), time.monotonic() - searched
        self.cv_results_, self.best_index_, self.n_splits_ = results, index, len(folds)
        self.best_params_, self.best_score_ = results["params"][index], float(results["mean_test_score"][index])
        return self

    def _check_target(self, plain: Any, y: Any, weight: Vector) -> Matrix:
        raise NotImplementedError

    def _axes(self, X: Rows, y: Matrix, weight: Vector) -> dict[str, Axis]:
        wanted = {"C": self.Cs}
        if has_gamma(self.kernel):
            wanted["gamma"] = self.gammas
        elif self.gammas is not None:
            warnings.warn(f"gammas is not used: kernel={self.kernel!r} has no gamma to search.", stacklevel=4)
        if isinstance(self, SVRCV):
            is_grid = all(values is not None for values in wanted.values())
            wanted["epsilon"] = SVR().epsilon if is_grid and self.epsilons is None else self.epsilons
        middle = centres(self.kernel, X, y if "epsilon" in wanted else None, weight)
        return {name: make_axis(name, self._check_grid(name, wanted[name]), middle[name]) for name in wanted}

    def _check_grid(self, name: str, values: Any) -> list[Any] | int | None:
        if values is None or isinstance(values, Integral):
            return None if values is None else int(values)
        values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        if not values:
            raise ValueError(f"{name}s is empty. Give some values, or None to take them from the data.")
        for value in values:
            validate_parameter_constraints(self._parameter_constraints, {name: value}, type(self).__name__)
        return [value if isinstance(value, str) else float(value) for value in values]

    def _comment(self, results: dict[str, Any], trials: dict[Point, list[Trial]], stopped: bool) -> None:
        """Say what the search lost. If it lost everything, and not for want of time, that is an error."""
        rows = [trials[point] for point in sorted(trials)]
        faults = [(at, trial.fault) for at, row in zip(results["params"], rows) for trial in row if trial.fault]
        lost = np.isnan(results["mean_test_score"])
        if lost.all() and not stopped:
            raise ValueError(f"No point of the search could be scored. {faults[0][1] if faults else 'All gave NaN.'}")
        if faults:
            first = ", ".join(f"{name}={value}" for name, value in faults[0][0].items())
            message = f"{len(faults)} fits failed, and have the score NaN. The first, at {first}: {faults[0][1]}"
            warnings.warn(message, FitFailedWarning, stacklevel=4)
        if unfinished := sum(not trial.converged for row in rows for trial in row):
            Diagnostic("search_unfinished", {"fits": unfinished}).warn(ConvergenceWarning, stacklevel=4)
        if stopped:
            reached = {"max_time": self.max_time, "points": len(rows)}
            Diagnostic("search_max_time", reached).warn(ConvergenceWarning, stacklevel=4)

    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: Any) -> Matrix:
        """The answers of `best_estimator_`."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        if self.scoring is None:
            return self._best().score(X, y, sample_weight)
        return Scoring(self.scoring, self._best(), sample_weight is not None)(self._best(), X, y, sample_weight)

    @property
    def C_(self) -> float:
        return self.best_estimator_.C

    @property
    def gamma_(self) -> float | str:
        return self.best_estimator_.gamma


def _tabulate(axes: dict[str, Axis], trials: dict[Point, list[Trial]], folds: int) -> dict[str, Any]:
    """scikit-learn's `cv_results_`, with the smoothest point first. With no trials, a central point stands unscored."""
    trials = trials or {tuple(axis.coarse[(len(axis.coarse) - 1) // 2] for axis in axes.values()): [Trial()] * folds}
    points = sorted(trials)
    scores, fit_times, score_times, violations = np.array([[trial[:4] for trial in trials[at]] for at in points]).T
    results: dict[str, Any] = {"params": [parameters(axes, point) for point in points]}
    for name, axis in axes.items():
        kind = object if any(isinstance(value, str) for value in axis.values) else float
        results[f"param_{name}"] = np.ma.MaskedArray([row[name] for row in results["params"]], False, kind)
    results |= {f"split{k}_test_score": column.copy() for k, column in enumerate(scores)}
    for name, table in (("test_score", usable(scores.T)), ("fit_time", fit_times.T), ("score_time", score_times.T)):
        results[f"mean_{name}"], results[f"std_{name}"] = table.mean(axis=1), table.std(axis=1)
    results["rank_test_score"] = ranks(results["mean_test_score"]).astype(np.int32)
    return results | {"kkt_violation": np.fmax.reduce(violations)}


class SVCCV(ClassifierMixin, KernelSearch):
    """`SVC` with `C` and `gamma` chosen by cross-validation, and then fitted on all the rows.

    `Cs` and `gammas` are each a list of values, a number of values, or None to search as far as the scores lead.
    `cv` and `scoring` are as in `GridSearchCV`, except that the default folds are shuffled. The other parameters are
    those of `SVC`. See docs/tuning.md.

    >>> from sklearn.datasets import load_iris
    >>> model = SVCCV(Cs=[0.01, 1], gammas=[0.001, 0.25], cv=5).fit(*load_iris(return_X_y=True))
    >>> model.best_params_, round(model.best_score_, 2)
    ({'C': 1.0, 'gamma': 0.25}, 0.98)
    """

    _plain, score = SVC, KernelSearch.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool | str = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _check_target(self, plain: Any, y: Any, weight: Vector) -> Matrix:
        classes, codes = check_labels(y, len(weight))
        copy.copy(plain)._encode(classes[codes], weight)
        return classes[codes]

    def decision_function(self, X: Any) -> Matrix:
        """The decision values of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> Matrix:
        """A probability for each class in `classes_`. Needs `probability=True`."""
        return self._best().predict_proba(X)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> Matrix:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


class SVRCV(RegressorMixin, KernelSearch):
    """`SVR` with `C`, `gamma` and `epsilon` chosen by cross-validation. In all else it is like `SVCCV`.

    If `Cs` and `gammas` are given and `epsilons` is not, `epsilon` is 0.1, as in `SVR`.

    >>> x = np.random.default_rng(0).uniform(-3, 3, (100, 1))
    >>> SVRCV().fit(x, 1000 * np.sin(x[:, 0])).best_score_ > 0.999
    True
    """

    _plain, score = SVR, KernelSearch.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _check_target(self, plain: Any, y: Any, weight: Vector) -> Matrix:
        return check_targets(y, len(weight))

    @property
    def epsilon_(self) -> float:
        return self.best_estimator_.epsilon
