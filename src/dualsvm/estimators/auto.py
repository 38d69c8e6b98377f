"""SVMs that scale the features, learn how much each matters, and choose the kernel and its parameters."""

import copy
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin, clone, is_classifier
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from dualsvm.estimators.folds import Scoring, Split, is_count, r2, split_rows, usable_splits
from dualsvm.estimators.linear import LinearSVC, LinearSVR
from dualsvm.estimators.parameters import documented
from dualsvm.estimators.search import SEARCH_ATTRIBUTES, SEARCH_TIME, SearchClassifier, SearchEstimator
from dualsvm.estimators.svm import SVC, SVR
from dualsvm.estimators.trials import Fold, Search, Verdict
from dualsvm.estimators.validation import check_labels, check_rows, check_targets, check_weights, class_weights, forget
from dualsvm.gram import backend
from dualsvm.model.intervals import NO_INTERVALS, Intervals
from dualsvm.model.pairs import machine_table
from dualsvm.model.steps import FeatureMap
from dualsvm.rows import CHUNK, Index, MappedRows, Matrix, Rows, Vector, column_moments, spans
from dualsvm.runtime.blas import one_blas_thread
from dualsvm.runtime.threads import Pool
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.intervals import calibrate_intervals
from dualsvm.training.plans import Parameters, central_gamma, choose
from dualsvm.training.relevance import Relevance, apply_map, is_text, learn_relevance, linear_map, mean_relevance

# The search's work. The first three are for each unit of effort.
SAMPLE = 8000  # The most rows that it uses.
HELD_OUT = 2000  # Of its own folds, it takes only enough to hold out this many rows.
STEPS = 96  # Of learning the relevance, in all the folds together,
FEWEST_STEPS = 32  # but no fewer than this in each.
MOST_FOLDS = 5  # There are three at an effort of 1, and one more for each unit beyond.
RARE_SHARE = 0.25  # In the sample, each class has at least this share of an even split, or else all its rows.
TRIAL_TOL = 1e-2  # A tighter one changes no choice. The final model has the usual one.

# Where it starts. The mapped features have a total variance of 1, and a regression's target is a z-score.
CROWDED = 200  # With more rows for each vector, the limit does the regularising: a smaller C is as good, and quicker.
FIRST_C = 10.0
FIRST_GAMMAS = {"laplace": 0.4, "laplace_l1": 1.0, "rbf": 1.0}  # As multiples of each kernel's central gamma.
FIRST_EPSILON = 0.2  # As a share of the leave-one-out error, so that a target with little noise gets a narrow tube.
LEAST_ERROR = 1e-3
FIRST_CUTOFF = 2e-3  # The share of the variance under which a feature is dropped, unless the folds want it back.

TAIL_SHARE = 0.01  # Of the targets, at each end,
FEWEST_WITH_TAILS = 20  # if there are this many.
OUTLIER_REACH = 3.0  # A target is wild if it lies this many times the range of the others beyond them.
SHARPNESSES = 2 ** np.arange(-1, 5.1, 0.5)  # Of the sigmoids that may turn margins into probabilities.

AUTO_ATTRIBUTES = ["feature_importances_", "feature_map_", *SEARCH_ATTRIBUTES, "linear_score_"]
_OWN = {
    "max_time": SEARCH_TIME,
    "max_support_vectors": """int or None: The most vectors that the final model may hold. The rows are then mapped a
        few at a time, so memory does not grow beyond a few numbers a row.""",
    "backend": '{"cpu", "dask", "cuda"}: Where the final fit runs. The search always runs on this machine\'s cores.',
    "feature_importances_": "array of shape (n_features,): How much each feature matters. They add up to 1.",
    "feature_map_": "FeatureMap: The curves. Its `transform` gives the rows that `best_estimator_` takes.",
    "best_params_": """dict: The `kernel` and `C`. Unless it is linear, also `gamma`; a regression's `epsilon`;
        `relevance`, the share of what was learnt that is used; and maybe `cutoff`, the importance under which a
        feature is dropped.""",
    "linear_score_": "float: The mean score on the folds of the best linear model, which wins a tie.",
}


class Sample(NamedTuple):
    """The rows that the search uses."""

    X: Rows
    y: Matrix  # As the user has it.
    target: Matrix  # As the SVM has it: the labels, or z-scores.
    weight: Vector
    cost: Vector  # The weight, times that of the row's class.


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedFold(Fold):
    feature_map: FeatureMap


class Maps:
    """The feature maps of each fold, which know its training rows alone, and the maps for all the rows.

    A point names its map by "relevance" and "cutoff". One that has no relevance gets the linear map.
    """

    def __init__(self, sample: Sample, splits: Sequence[Split], relevances: Sequence[Relevance]) -> None:
        self.sample = sample
        self.splits = splits
        self.relevances = relevances
        self._folds: dict[Any, list[MappedFold]] = {}

    def folds(self, point: Parameters) -> list[MappedFold]:
        key = point.get("relevance"), point.get("cutoff", 0.0)
        if key not in self._folds:
            self._folds[key] = [self._fold(k, *key) for k in range(len(self.splits))]
        return self._folds[key]

    def _fold(self, k: int, strength: Any, cutoff: float) -> MappedFold:
        train, test = self.splits[k]
        X, _, target, weight, _ = self.sample
        is_linear = strength is None or not self.relevances
        feature_map = linear_map(X[train]) if is_linear else self.relevances[k].feature_map(strength, cutoff)
        Z = apply_map(feature_map, X)
        return MappedFold(Z[train], target[train], weight[train], test, Z[test], feature_map=feature_map)

    def final(self, point: Parameters) -> tuple[FeatureMap, FeatureMap]:
        """The point's map, and the same at full strength, which shows what was learnt."""
        if "relevance" not in point or not self.relevances:
            return (linear_map(self.sample.X),) * 2
        relevance = mean_relevance(self.sample.X, self.relevances)
        cutoff = point.get("cutoff", 0.0)
        return relevance.feature_map(point["relevance"], cutoff), relevance.feature_map(1.0, cutoff)


class AutoSVM(SearchEstimator):
    """Sample the rows, learn a feature map in each fold, descend from each kernel's start, and fit the winner."""

    _not_shared = ("coef_",)  # They are the mapped features', and `SelectFromModel` would take them for the user's.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def refit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Return a new model for other rows, with `best_params_` and no search. It keeps this one's scores."""
        check_is_fitted(self, "best_params_")
        fitted = clone(self).set_params(cv=None, scoring=None)
        fitted._fit(X, y, sample_weight, groups, {}, self.best_params_)
        for name in ("scoring", "cv_results_", "best_index_", "best_score_", "linear_score_", "n_splits_"):
            setattr(fitted, name, getattr(self, name))
        return fitted

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, metadata: dict[str, Any], given: Parameters | None = None
    ) -> None:
        began = time.monotonic()
        to_host = backend(self.backend).to_host
        X = check_rows(self, to_host(X), reset=True)
        weight = None if sample_weight is None else check_weights(to_host(sample_weight), X.shape[0])
        y, target = self._check_target(to_host(y), check_weights(weight, X.shape[0]))
        check_consistent_length(y, groups, *metadata.values())

        rows, sample = self._sample(X, y, target, check_weights(weight, len(y)))
        splits = self._splits(X, y, groups, rows, sample)
        metadata = {name: np.asarray(values)[rows] for name, values in metadata.items()}
        scoring = Scoring(self.scoring, self, metadata | {"sample_weight": None if weight is None else sample.weight})
        judge = functools.partial(self._judge, sample, scoring)
        with self._searching() as (pool, report):
            learns = not is_text(sample.X) and (given is None or "relevance" in given)
            maps = Maps(sample, splits, self._learn(sample, splits, pool) if learns else [])
            search = Search(self._trial, maps.folds, judge, pool, report)
            linear, best = self._choose(search, maps, given)
        search.comment(self.max_time, stacklevel=3)
        if not splits and not given:
            Diagnostic("no_folds").warn(stacklevel=3)

        points = search.points() + ([] if best in search else [best])
        results = search.results(points)
        metric = "score" if "mean_test_score" in results else search.deciding_metric()
        self._keep_results(results, points.index(best), metric, len(splits))
        self.linear_score_ = float(results[f"mean_test_{metric}"][points.index(linear)] if linear in search else np.nan)

        self.feature_map_, learnt = maps.final(best)
        final = self._estimator(best).set_params(verbose=self.verbose)
        if self.max_support_vectors and best["kernel"] != "linear":
            final.C *= min(1.0, math.sqrt(CROWDED * self.max_support_vectors / X.shape[0]))
        self.best_estimator_ = self._fit_best(final, began, self._final_rows(X), target, weight)
        self.feature_importances_ = self._importances(learnt, sample)
        if not is_classifier(self):
            self._calibrate(sample, splits, search.answers(best))

    def _sample(self, X: Rows, y: Matrix, target: Matrix, weight: Vector) -> tuple[Index, Sample]:
        """A rare class has more than its share of the rows, and less weight on each to make up for it."""
        codes, class_weight = self._strata(y, weight)
        is_used = (weight > 0) & (class_weight > 0)[codes]
        counts = np.bincount(codes[is_used], minlength=len(class_weight))
        size = SAMPLE * self.effort
        usual = min(1.0, size / counts.sum())
        chances = np.clip(RARE_SHARE * size / len(counts) / np.maximum(counts, 1), usual, 1).astype(np.float32)
        rows = np.flatnonzero(is_used & (np.random.default_rng(0).random(len(y), np.float32) < chances[codes]))
        weight = weight[rows] * (chances.min() / chances)[codes[rows]]
        return rows, Sample(X[rows], y[rows], target[rows], weight, weight * class_weight[codes[rows]])

    def _splits(self, X: Rows, y: Matrix, groups: Any, rows: Index, sample: Sample) -> list[Split]:
        """Positions in the sample. There are none if the rows are too few to hold any out."""
        classifies = is_classifier(self)
        if not is_count(self.cv):  # It may name rows, so it splits them all.
            whole = split_rows(self.cv, X, y, groups, classifies)
            splits = [(np.isin(rows, train).nonzero()[0], np.isin(rows, test).nonzero()[0]) for train, test in whole]
            return usable_splits(splits, sample.y, sample.weight, classifies)
        groups = None if groups is None else np.asarray(groups)[rows]
        largest = np.unique(sample.y, return_counts=True)[1].max() if classifies else len(rows)
        count = min(2 + math.ceil(self.effort), MOST_FOLDS, largest, len(rows if groups is None else set(groups)))
        if count < 2:
            return []
        splits = split_rows(self.cv, rows, sample.y, groups, classifies, default=count)
        splits = usable_splits(splits, sample.y, sample.weight, classifies)
        if self.cv is not None:
            return splits
        splits.sort(key=lambda split: len(split[1]))  # A fold that holds out a huge group has little to learn from.
        enough = np.cumsum([len(test) for _, test in splits]).searchsorted(HELD_OUT * self.effort) + 1
        return splits[:enough]

    def _learn(self, sample: Sample, splits: Sequence[Split], pool: Pool) -> list[Relevance]:
        Y, chance = self._outputs(sample.target)

        def learn(split: Split) -> Relevance:
            train = split[0]
            steps = max(FEWEST_STEPS, round(STEPS * self.effort / len(splits)))
            return learn_relevance(sample.X[train], Y[train], sample.cost[train], chance[train], steps, pool)

        with one_blas_thread():
            return pool.map(learn, splits)

    def _choose(self, search: Search, maps: Maps, given: Parameters | None) -> tuple[Parameters, Parameters]:
        """The best linear point, and the best of all."""

        def score(point: Parameters) -> float:
            scores = search.scores([point])
            return -np.inf if np.isnan(scores).all() else float(np.nanmean(scores))

        sample = maps.sample
        first_C = FIRST_C / float(sample.weight.mean())
        linear = {"kernel": "linear", "C": first_C}
        if given or not maps.splits:
            score(given or linear)
            return linear, given or linear

        shared: Parameters = {"relevance": 1.0} if maps.relevances else {}
        if any(relevance.has_idle(FIRST_CUTOFF) for relevance in maps.relevances):
            shared["cutoff"] = FIRST_CUTOFF
        if not is_classifier(self):
            error = np.mean([relevance.error for relevance in maps.relevances] or [1.0])
            shared["epsilon"] = FIRST_EPSILON * max(float(error), LEAST_ERROR)
        fold = maps.folds(shared)[0]
        starts = [
            {"kernel": kernel, "C": first_C, "gamma": gamma * central_gamma(kernel, fold.X, fold.weight)} | shared
            for kernel, gamma in FIRST_GAMMAS.items()
            if maps.relevances or kernel != "laplace_l1"  # Among texts it is slow, and never the best.
        ]
        held_out = sample.y[np.concatenate([test for _, test in maps.splits])]
        common = np.unique(held_out, return_counts=True)[1].max() if is_classifier(self) else 0
        # A tie is a difference of about one standard error, which only the rows of the rarer classes bring down.
        tie = 1 / math.sqrt(len(held_out) - common + 1)
        # A limited model would spend its few vectors, and its time, on features that are all but idle.
        return choose(linear, starts, score, self.effort, tie, sparing=self.max_support_vectors is not None)

    def _judge(self, sample: Sample, scoring: Scoring, estimator: Any, Z: Rows, fold: Any) -> Verdict:
        verdict = self._usual_verdict(estimator, Z, sample, fold.test)
        if self.scoring is None:
            return verdict
        twin = self._scored()  # A scorer must see the user's rows and units.
        forget(twin, "feature_names_in_")
        twin.feature_map_ = fold.feature_map
        twin.best_estimator_ = estimator
        return verdict._replace(scores=scoring(twin, sample.X[fold.test], sample.y[fold.test], fold.test))

    def _estimator(self, point: Parameters) -> Any:
        """The plain estimator for a point, with the parameters that the two share."""
        plain = self._linear() if point["kernel"] == "linear" else self._plain()
        wanted = self.get_params(deep=False) | point | {"max_time": None, "verbose": False}
        plain._store({name: wanted[name] for name in vars(plain).keys() & wanted})
        plain.tol = min(plain.tol, point.get("epsilon", np.inf) / 2)
        return plain

    def _trial(self, point: Parameters) -> Any:
        trial = self._estimator(point)
        if point["kernel"] != "linear":
            trial.tol = min(TRIAL_TOL, point.get("epsilon", np.inf) / 2)
            trial.max_support_vectors = None  # On a sample the exact fit is the quicker, and it chooses as well.
            trial.backend = "cpu"  # The sample is too small to gain from another.
        if is_classifier(self) and self.scoring is None:
            trial.probability = False
        return trial

    def _final_rows(self, X: Rows) -> Rows:
        """A limit is for tables that must not be copied to float64."""
        if self.max_support_vectors is None:
            return apply_map(self.feature_map_, X)
        if self.best_params_["kernel"] == "linear":  # Its solver needs all the rows at once.
            return apply_map(self.feature_map_, X, np.promote_types(X.dtype, np.float32))
        return MappedRows(X, functools.partial(apply_map, self.feature_map_))

    def _importances(self, learnt: FeatureMap, sample: Sample) -> Vector:
        """Each feature's share of the mapped rows' variance; in a linear model, of its terms' variances."""
        variances = column_moments(apply_map(learnt, sample.X), sample.weight)[0]
        if self.best_params_["kernel"] == "linear":
            variances *= (np.atleast_2d(self.best_estimator_.coef_) ** 2).sum(axis=0)
        importances = np.zeros(self.n_features_in_)
        importances[learnt.columns] = variances / variances.sum() if variances.any() else 1 / len(variances)
        return importances

    def _check_rows(self, X: Any) -> Rows:
        return check_rows(self, backend(self.backend).to_host(X), reset=False)

    def _for_best(self, X: Any) -> Rows:
        return apply_map(self.feature_map_, self._check_rows(X))


@documented(
    AUTO_ATTRIBUTES,
    scoring="""str, callable, list, dict or None: The metric to choose by; of several, the first. None chooses by the
        log loss of the margins, which is steadier than accuracy, and reports accuracy.""",
    best_estimator_="""SVC or LinearSVC: The final model. Its fitted attributes, such as `classes_` and `optimality_`,
        are this one's too.""",
    **_OWN,
)
class AutoSVC(SearchClassifier, AutoSVM):
    """Support vector classification with nothing to set.

    It evens out the raw features, learns how much each matters, and chooses a linear, Laplace or RBF kernel and its
    parameters, all by cross-validation. The result is one ordinary SVM behind a curve for each feature.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 10))
    >>> model = AutoSVC().fit(X, X[:, 2] * X[:, 7] > 0)
    >>> sorted(model.feature_importances_.argsort()[-2:].tolist()), model.best_score_ > 0.9 > model.linear_score_
    ([2, 7], True)
    """

    _plain = SVC
    _linear = LinearSVC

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

    def _check_target(self, y: Any, weight: Vector) -> tuple[Matrix, Matrix]:
        y = self._check_labels(y, weight)
        return y, y

    def _strata(self, y: Matrix, weight: Vector) -> tuple[Index, Vector]:
        classes, codes = check_labels(y, len(y))
        return codes, class_weights(self.class_weight, classes, codes, weight)

    def _outputs(self, y: Matrix) -> tuple[Matrix, Vector]:
        """What the relevance is learnt for, and each row's chance of a place in a batch. A rare class's is higher."""
        _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        return np.equal.outer(codes, [1] if len(counts) == 2 else range(len(counts))), counts[codes] ** -0.5

    def _usual_verdict(self, estimator: Any, Z: Rows, sample: Sample, test: Index) -> Verdict:
        parts = spans(len(test), 8 * CHUNK // len(estimator.classes_) ** 2)  # A row has a value for each pair.
        margins = np.concatenate([_margins(estimator, Z[part], sample.y[test[part]]) for part in parts])
        losses = np.log1p(np.exp(np.minimum(-SHARPNESSES[:, None] * margins, 50)))
        loss = np.average(losses, axis=1, weights=sample.cost[test]).min()
        return Verdict({"neg_loss": -loss, "score": np.average(margins > 0, weights=sample.weight[test])})


def _margins(classifier: Any, Z: Rows, y: Matrix) -> Vector:
    """By how much each row's own class leads its nearest rival. It is -1 for a class that the fit never saw."""
    classes = classifier.classes_
    own = classes.searchsorted(y).clip(max=len(classes) - 1)[:, None]
    rivals = np.arange(len(classes) - 1)
    rivals = rivals + (rivals >= own)
    if len(classes) == 2:
        leads = classifier.decision_function(Z)[:, None] * (own - rivals)
    elif isinstance(classifier, SVC):
        values = copy.copy(classifier).set_params(decision_function_shape="ovo").decision_function(Z)
        pairs = machine_table(len(classes))[own[:, 0]]
        leads = np.take_along_axis(values, pairs, axis=1) * np.sign(rivals - own)
    else:
        values = classifier.decision_function(Z)
        leads = np.take_along_axis(values, own, axis=1) - np.take_along_axis(values, rivals, axis=1)
    return np.where(classes[own[:, 0]] == y, leads.min(axis=1), -1.0)


def _clip_outliers(y: Vector) -> Vector:
    """One wild target must not set the unit, the relevance or the choice. The fits themselves get it as it is."""
    tail = math.ceil(TAIL_SHARE * len(y)) if len(y) >= FEWEST_WITH_TAILS else 0
    low, high = np.partition(y, [tail, -1 - tail])[[tail, -1 - tail]]
    reach = OUTLIER_REACH * (high - low)
    return y.clip(low - reach, high + reach) if reach > 0 else y


@documented(
    [*AUTO_ATTRIBUTES, "target_mean_", "target_scale_", "intervals_"],
    scoring="""str, callable, list, dict or None: The metric to choose by; of several, the first. None chooses by the
        squared error, and reports R2.""",
    best_estimator_="""SVR or LinearSVR: The final model, which predicts the target's z-score. `C` and `epsilon` are in
        that unit. Its fitted attributes, such as `optimality_`, are this one's too.""",
    target_mean_="float: The target's mean, with any wild value pulled in.",
    target_scale_="float: Its standard deviation, likewise.",
    intervals_="dict or None: What `predict_interval` knows of the errors on the folds.",
    **_OWN,
)
class AutoSVR(RegressorMixin, AutoSVM):
    """Support vector regression with nothing to set, and an interval for each prediction.

    It works as `AutoSVC` does, and also chooses `epsilon`. The target may have any unit.

    Examples
    --------
    >>> x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 600))
    >>> model = AutoSVR().fit(x[:, None], 100 * np.sin(3 * x) + 10 * (1.1 + x) * noise)
    >>> quiet, noisy = np.diff(model.predict_interval([[-0.9], [0.9]], coverage=0.9))[:, 0]
    >>> model.best_score_ > 0.98, bool(noisy > 3 * quiet)
    (True, True)
    """

    _plain = SVR
    _linear = staticmethod(functools.partial(LinearSVR, loss="squared_epsilon_insensitive"))  # Or 3.14 would bind it.
    score = SearchEstimator.score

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

    def _check_target(self, y: Any, weight: Vector) -> tuple[Matrix, Matrix]:
        y = check_targets(y, len(weight))
        usual = _clip_outliers(y[weight > 0])
        unit = np.ptp(usual) or 1.0  # So that no square overflows.
        variance, mean = column_moments(usual[:, None] / unit, weight[weight > 0])
        self.target_mean_ = float(mean[0] * unit)
        self.target_scale_ = float(np.sqrt(variance[0]) * unit) or 1.0
        return y, (y - self.target_mean_) / self.target_scale_

    def _strata(self, y: Matrix, weight: Vector) -> tuple[Index, Vector]:
        return np.zeros(len(y), np.uint8), np.ones(1)

    def _outputs(self, target: Vector) -> tuple[Matrix, Vector]:
        return _clip_outliers(target)[:, None], np.ones(len(target))

    def _usual_verdict(self, estimator: Any, Z: Rows, sample: Sample, test: Index) -> Verdict:
        target = sample.target[test]
        weight = sample.weight[test]
        predicted = estimator.predict(Z)
        loss = np.average((predicted - _clip_outliers(target)) ** 2, weights=weight)
        return Verdict({"neg_loss": -loss, "score": r2(target, predicted, weight)}, predicted)

    def _calibrate(self, sample: Sample, splits: Sequence[Split], predictions: Sequence[Vector | None]) -> None:
        self.intervals_ = None
        if answered := [(test, some) for (_, test), some in zip(splits, predictions) if some is not None]:
            rows, predicted = map(np.concatenate, zip(*answered))
            errors = sample.target[rows] - predicted
            columns = np.argsort(-self.feature_importances_, kind="stable")
            self.intervals_ = calibrate_intervals(sample.X[rows], predicted, errors, sample.weight[rows], columns)

    def predict(self, X: Any) -> Vector:
        """The fitted function at each row, in the target's unit."""
        return self._ask("predict", X) * self.target_scale_ + self.target_mean_

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Matrix:
        """A low and a high value for each row, between which its target lies with the probability `coverage`.

        The widths come from the errors on the folds, so they hold for rows like the training rows.
        """
        predictions = self.predict(X)
        if self.intervals_ is None:
            raise ValueError(NO_INTERVALS)
        intervals = Intervals(**self.intervals_, scale=self.target_scale_, mean=self.target_mean_)
        return intervals.around(predictions, self._check_rows(X), coverage)
