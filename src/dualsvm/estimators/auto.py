"""SVMs that scale the features, learn how much each matters, and choose the kernel and its parameters."""

import copy
import functools
import math
import time
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils._param_validation import Interval
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.classifiers import SVC, _wants_probabilities
from dualsvm.estimators.folds import Scoring, split_rows
from dualsvm.estimators.linear import LinearSVC, LinearSVR
from dualsvm.estimators.parameters import Estimator, check_parameters
from dualsvm.estimators.regressors import SVR
from dualsvm.estimators.search import REFIT, SEARCHING
from dualsvm.estimators.validation import check_labels, check_rows, check_targets, check_weights
from dualsvm.gram import backend
from dualsvm.kernels.formulas import NAMED
from dualsvm.model.feature_map import FeatureMap
from dualsvm.model.pairs import pair_number
from dualsvm.rows import Index, MappedRows, Matrix, Rows, Vector
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.progress import progress
from dualsvm.runtime.threads import Pool
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.intervals import calibrate_intervals, half_widths
from dualsvm.training.relevance import Relevance, is_text, learn_relevance, linear_map, mean_relevance
from dualsvm.training.search.axes import column_moments
from dualsvm.training.search.plan import Parameters, choose, ranks

SAMPLE = 8000  # Rows that the search uses, for each unit of effort.
HELD_OUT = 2000  # It takes no more of its own folds than it needs to hold out this many.
STEPS = 45  # Of learning the relevance, for each unit of effort, in all the folds together,
FEWEST_STEPS = 20  # but this many in each.
TRIAL_TOL = 1e-2
STARTS = {"laplace": (10.0, 0.4), "laplace_l1": (10.0, 1.0), "rbf": (10.0, 1.0)}  # C, and gamma in the kernel's unit.
TUBE = 0.2  # The first epsilon, as a share of the leave-one-out error.
SHARPNESSES = 2 ** np.arange(-1, 5.1, 0.5)


class Fold:
    """One fold's rows, and the maps that were learnt from its training rows alone."""

    def __init__(self, X: Rows, train: Index, test: Index, relevance: Relevance | None) -> None:
        self.X, self.train, self.test, self.relevance = X, train, test, relevance
        self.mapped = functools.cache(self._mapped)

    def _mapped(self, strength: float | None) -> tuple[FeatureMap, Rows, Rows]:
        training = self.X[self.train]
        feature_map = linear_map(training) if strength is None else self.relevance.feature_map(strength)
        return feature_map, feature_map.transform(training), feature_map.transform(self.X[self.test])


class AutoSVM(Estimator):
    """A fitted attribute that it lacks is that of `best_estimator_`."""

    _parameter_constraints: ClassVar[dict[str, Any]] = KernelEstimator._parameter_constraints | {
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "effort": [Interval(Real, 0, None, closed="neither")],
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        return super().__getattribute__(name)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Search, then fit the best model on all the rows. If that fails or is interrupted, nothing changes."""
        fitted = copy.copy(self)
        vars(fitted).pop("best_estimator_", None)
        fitted._fit(X, y, sample_weight, groups, None)
        self.__dict__ = vars(fitted)
        return self

    def refit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Return a new model, fitted on other rows with `best_params_` and no search. It has this one's scores."""
        check_is_fitted(self, "best_params_")
        fitted = clone(self).set_params(cv=None, scoring=None)
        fitted._fit(X, y, sample_weight, groups, self.best_params_)
        for name in ("scoring", "cv_results_", "best_index_", "best_score_", "linear_score_", "n_splits_"):
            setattr(fitted, name, getattr(self, name))
        return fitted

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, given: Parameters | None) -> None:
        check_parameters(self)
        began = time.monotonic()
        to_host = backend(self.backend).to_host
        X = check_rows(self, to_host(X), reset=True)
        weight = check_weights(to_host(sample_weight), X.shape[0])
        y, target, cost = self._check_target(to_host(y), weight)
        rows, share = self._sample(target, weight * cost)
        splits = self._splits(X, y, groups, rows)
        Xs, ys, ts, ws = X[rows], y[rows], target[rows], weight[rows] * share
        costs = ws * (cost[rows] if np.ndim(cost) else 1)
        splits = [(a, b) for a, b in splits if len(a) and len(b) and (not is_classifier(self) or np.ptp(ts[a]))]
        splits = splits or [(np.arange(len(rows)),) * 2]
        scoring = Scoring(self.scoring, self, sample_weight is not None)
        trials: dict[Any, Any] = {}
        with (
            Pool(self.n_jobs, self.max_time and SEARCHING * self.max_time) as pool,
            progress(self.verbose, "Searching", 1) as report,
            warnings.catch_warnings(action="ignore"),
        ):
            steps = max(FEWEST_STEPS, round(STEPS * self.effort / len(splits)))
            learns = not is_text(Xs) and (given is None or "relevance" in given)
            Y, chance = self._outputs(ts)

            def make_fold(split: tuple[Index, Index]) -> Fold:
                a, b = split
                return Fold(
                    Xs, a, b, learn_relevance(Xs[a], Y[a], costs[a], chance[a], steps, pool) if learns else None
                )

            with one_blas_thread():
                folds = pool.map(make_fold, splits)
            error = folds[0].relevance.error if learns else 0.5

            def trial(point: Parameters, fold: Fold) -> Any:
                feature_map, Z, held = fold.mapped(point.get("relevance"))
                options = {"n_jobs": self.n_jobs if len(folds) == 1 else 1}
                if self.max_time:
                    options["max_time"] = max(pool.deadline - time.monotonic(), 1e-3)
                model = self._plain(point, True, scoring.seed is not None).set_params(**options)
                model.fit(Z, self._fitted_on(ys, ts)[fold.train], ws[fold.train])
                loss, score, answers = self._judge(
                    model, held, ys[fold.test], ts[fold.test], costs[fold.test], ws[fold.test]
                )
                if self.scoring is not None:
                    twin = copy.copy(self)
                    vars(twin).pop("feature_names_in_", None)
                    twin.feature_map_, twin.best_estimator_ = feature_map, model
                    score = scoring(twin, Xs[fold.test], ys[fold.test], ws[fold.test])
                    loss = abs(1 - score) if 0 < score <= 1 else -score
                return loss, score, answers

            def loss(point: Parameters) -> float:
                key = tuple(point.items())
                if key not in trials:
                    if trials and pool.should_stop():
                        return math.inf
                    trials[key] = pool.map(functools.partial(trial, point), folds)
                    report(0, len(trials) / (len(trials) + 8), point["kernel"])
                return float(np.nan_to_num(np.nanmean([t[0] for t in trials[key]]), nan=np.inf))

            if given:
                loss(best := given)
                linear = best
            else:
                more = {"relevance": 1.0} if learns else {}
                more |= {} if is_classifier(self) else {"epsilon": TUBE * max(error, 1e-3)}
                moments = column_moments(folds[0].mapped(more.get("relevance"))[1], ws[folds[0].train])
                starts = [
                    {"kernel": k, "C": C / ws.mean(), "gamma": gamma / (NAMED[k].gamma_unit(*moments) or 1.0)} | more
                    for k, (C, gamma) in STARTS.items()
                    if learns or k != "laplace_l1"
                ]
                held = np.concatenate([ts[fold.test] for fold in folds])
                evidence = len(held) - np.bincount(held).max() if is_classifier(self) else len(held)
                start = {"kernel": "linear", "C": 10 / ws.mean()}
                linear, best = choose(start, starts, loss, self.effort, 1 / np.sqrt(evidence + 1))
            report(0, 1.0, f"{len(trials)} points")
            if pool.should_stop() and not pool.interrupted:
                stopped = Diagnostic("search_max_time", {"max_time": self.max_time, "points": len(trials)})
            else:
                stopped = None
        if stopped:
            stopped.warn(ConvergenceWarning, stacklevel=3)
        keys = list(trials)
        table = np.array([[t[:2] for t in row] for row in trials.values()])
        means = np.nanmean(table, axis=1)
        self.cv_results_ = {
            "params": [dict(key) for key in keys],
            "mean_test_score": means[:, 1],
            "std_test_score": table[:, :, 1].std(axis=1),
            "mean_test_loss": means[:, 0],
            "rank_test_score": ranks(means[:, 1]).astype(np.int32),
        }
        self.best_index_ = keys.index(tuple(best.items()))
        self.best_params_ = best
        self.best_score_ = float(means[self.best_index_, 1])
        self.linear_score_ = float(means[keys.index(tuple(linear.items())), 1])
        self.n_splits_ = len(folds)

        if "relevance" in best:
            relevance = mean_relevance(Xs, [fold.relevance for fold in folds])
            self.feature_map_ = relevance.feature_map(best["relevance"])
        else:
            self.feature_map_ = linear_map(Xs)
        left = self.max_time and max(REFIT, self.max_time - (time.monotonic() - began))
        model = self._plain(best, False, True).set_params(n_jobs=self.n_jobs, max_time=left, verbose=self.verbose)
        is_limited = self.max_support_vectors is not None and best["kernel"] != "linear"
        if is_limited:
            model.max_support_vectors = self.max_support_vectors
        Z = MappedRows(X, self.feature_map_.transform) if is_limited else self.feature_map_.transform(X)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The model (predicts|only)")
            model.fit(Z, self._fitted_on(y, target), None if sample_weight is None else weight)
        self.best_estimator_ = model.set_params(max_time=None)

        shown = relevance.feature_map(1.0) if "relevance" in best else self.feature_map_
        variances = column_moments(shown.transform(Xs), ws, keep=True)[0]
        if best["kernel"] == "linear":
            variances *= (np.atleast_2d(model.coef_) ** 2).sum(axis=0)
        self.feature_importances_ = np.zeros(X.shape[1])
        self.feature_importances_[shown.columns] = (
            variances / variances.sum() if variances.any() else 1 / len(variances)
        )
        if not is_classifier(self):
            held = np.concatenate([fold.test for fold in folds])
            predicted = np.concatenate([t[2] for t in trials[keys[self.best_index_]]])
            columns = np.argsort(-self.feature_importances_, kind="stable")
            self.intervals_ = calibrate_intervals(Xs[held], predicted, ts[held] - predicted, ws[held], columns)

    def _sample(self, target: Matrix, weight: Vector) -> tuple[Index, Any]:
        """The rows for the search, and a factor for each one's weight. A rare class has more than its share of them."""
        is_used = weight > 0
        wanted = SAMPLE * self.effort
        usual = wanted / np.count_nonzero(is_used)
        if usual >= 1:
            return np.flatnonzero(is_used), 1.0
        draws = np.random.default_rng(0).random(len(target), np.float32)
        if not is_classifier(self):
            return np.flatnonzero(is_used & (draws < usual)), 1.0
        counts = np.bincount(target[is_used], minlength=target.max() + 1)
        chances = np.clip(wanted / (4 * len(counts) * np.maximum(counts, 1)), usual, 1).astype(np.float32)
        rows = np.flatnonzero(is_used & (draws < chances[target]))
        return rows, usual / chances[target[rows]].astype(float)

    def _splits(self, X: Rows, y: Matrix, groups: Any, rows: Index) -> list[tuple[Index, Index]]:
        """Positions in the sample `rows`."""
        if self.cv is not None and not isinstance(self.cv, Integral):
            splits = split_rows(self.cv, self, X, y, groups)
            return [tuple(np.flatnonzero(np.isin(rows, side)) for side in split) for split in splits]
        count = self.cv or min(5, 2 + math.ceil(self.effort), len(rows))
        if count < 2:
            return []
        if groups is not None:
            groups = np.asarray(groups)[rows]
            cv = self.cv or min(count, len(np.unique(groups)))
        elif is_classifier(self) and np.unique(y[rows], return_counts=True)[1].max() >= count:
            cv = StratifiedKFold(count, shuffle=True, random_state=0)
        else:
            cv = KFold(count, shuffle=True, random_state=0)
        splits = split_rows(cv, self, rows, y[rows], groups)
        return splits if self.cv else splits[: math.ceil(HELD_OUT * self.effort * count / len(rows))]

    def _mapped(self, X: Any) -> Rows:
        check_is_fitted(self, "best_estimator_")
        return self.feature_map_.transform(check_rows(self, backend(self.backend).to_host(X), reset=False))


class AutoSVC(ClassifierMixin, AutoSVM):
    """Support vector classification with nothing to set."""

    def __init__(
        self,
        *,
        effort: float = 1,
        cv: Any = None,
        scoring: Any = None,
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        max_support_vectors: int | None = None,
        cache_size: float = 200,
        random_state: Any = None,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _check_target(self, y: Any, weight: Vector) -> tuple[Matrix, Matrix, Any]:
        plain = SVC(class_weight=self.class_weight)
        classes, codes = check_labels(y, len(weight))
        y = classes[codes]
        costs = plain._encode(y, weight)[1]
        return y, codes, np.divide(costs, weight, out=costs, where=weight > 0)

    def _fitted_on(self, y: Matrix, target: Matrix) -> Matrix:
        return y

    def _outputs(self, codes: Index) -> tuple[Matrix, Vector]:
        counts = np.bincount(codes)
        return np.equal.outer(codes, np.flatnonzero(counts)[int(len(counts) == 2) :]) * 1.0, counts[codes] ** -0.5

    def _plain(self, point: Parameters, is_trial: bool, calibrated: bool) -> Any:
        shared = {"class_weight": self.class_weight, "C": point["C"], "random_state": self.random_state}
        shared |= {"probability": True} if calibrated and self.probability else {}
        if point["kernel"] == "linear" and "probability" in shared and not hasattr(LinearSVC(), "probability"):
            return SVC(kernel="linear", **shared)
        if point["kernel"] == "linear":
            return LinearSVC(**shared)
        shared |= {"tol": TRIAL_TOL} if is_trial else {"backend": self.backend}
        return SVC(kernel=point["kernel"], gamma=point["gamma"], cache_size=self.cache_size, **shared)

    def _judge(self, model: Any, Z: Rows, y: Matrix, codes: Index, costs: Vector, weight: Vector) -> Any:
        k = len(model.classes_)
        own = np.minimum(model.classes_.searchsorted(y), k - 1)
        is_pairwise = isinstance(model, SVC)
        values = (
            copy.copy(model).set_params(decision_function_shape="ovo") if is_pairwise else model
        ).decision_function(Z)
        if k == 2:
            margins = np.where(own == 1, values, -values)
        else:
            others = np.arange(k - 1) + (np.arange(k - 1) >= own[:, None])
            if is_pairwise:
                pairs = pair_number(np.minimum(own[:, None], others), np.maximum(own[:, None], others), k)
                leads = np.take_along_axis(values, pairs, 1) * np.sign(others - own[:, None])
            else:
                leads = np.take_along_axis(values, own[:, None], 1) - np.take_along_axis(values, others, 1)
            margins = leads.min(axis=1)
        margins[model.classes_[own] != y] = -1
        loss = (np.log1p(np.exp(np.minimum(-SHARPNESSES[:, None] * margins, 50))) @ costs).min() / costs.sum()
        return loss, np.average(margins > 0, weights=weight), None

    def decision_function(self, X: Any) -> Matrix:
        """The decision values of `best_estimator_`."""
        Z = self._mapped(X)
        return self.best_estimator_.decision_function(Z)

    def predict(self, X: Any) -> Matrix:
        """A class for each row."""
        Z = self._mapped(X)
        return self.best_estimator_.predict(Z)

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> Matrix:
        """A probability for each class in `classes_`. Needs `probability=True`."""
        Z = self._mapped(X)
        return self.best_estimator_.predict_proba(Z)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> Matrix:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))


class AutoSVR(RegressorMixin, AutoSVM):
    """Support vector regression with nothing to set."""

    def __init__(
        self,
        *,
        effort: float = 1,
        cv: Any = None,
        scoring: Any = None,
        max_support_vectors: int | None = None,
        cache_size: float = 200,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _check_target(self, y: Any, weight: Vector) -> tuple[Matrix, Matrix, Any]:
        y = check_targets(y, len(weight))
        variance, mean = column_moments(y[:, None], weight)
        self.target_mean_ = float(mean[0])
        self.target_scale_ = float(np.sqrt(variance[0])) or 1.0
        return y, (y - self.target_mean_) / self.target_scale_, 1.0

    def _fitted_on(self, y: Matrix, target: Matrix) -> Matrix:
        return target

    def _outputs(self, target: Vector) -> tuple[Matrix, Vector]:
        return target[:, None], np.ones(len(target))

    def _plain(self, point: Parameters, is_trial: bool, calibrated: bool) -> Any:
        if point["kernel"] == "linear":
            return LinearSVR(C=point["C"], loss="squared_epsilon_insensitive")
        tol = min(TRIAL_TOL if is_trial else 1e-3, point["epsilon"] / 2)
        chosen = {name: point[name] for name in ("kernel", "C", "gamma", "epsilon")}
        return SVR(**chosen, tol=tol, cache_size=self.cache_size, backend="cpu" if is_trial else self.backend)

    def _judge(self, model: Any, Z: Rows, y: Matrix, target: Vector, costs: Vector, weight: Vector) -> Any:
        predicted = model.predict(Z)
        loss = np.average((predicted - target) ** 2, weights=weight)
        variance = column_moments(target[:, None], weight)[0][0]
        return loss, 1 - loss / variance if variance else float(not loss), predicted

    def predict(self, X: Any) -> Vector:
        """The fitted function at each row."""
        Z = self._mapped(X)
        return self.best_estimator_.predict(Z) * self.target_scale_ + self.target_mean_

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Matrix:
        """A low and a high value for each row, between which its target lies with the probability `coverage`."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage!r}.")
        check_is_fitted(self, "best_estimator_")
        X = check_rows(self, backend(self.backend).to_host(X), reset=False)
        predicted = self.best_estimator_.predict(self.feature_map_.transform(X))
        reach = half_widths(self.intervals_, X, predicted, coverage)
        return np.column_stack([predicted - reach, predicted + reach]) * self.target_scale_ + self.target_mean_
