"""SVC and SVR with their parameters chosen by cross-validation, and what they share with the Auto models."""

import contextlib
import copy
import functools
import time
import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, indexable

from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.folds import UNUSABLE, Scoring, Split, Steps, preprocess, split_rows, usable_splits
from dualsvm.estimators.parameters import CONSTRAINTS, Estimator, check_parameters, check_values, documented
from dualsvm.estimators.svm import SVC, SVR, wants_probabilities
from dualsvm.estimators.trials import Fold, Search, Verdict
from dualsvm.estimators.validation import check_labels, check_square, check_targets, check_weights, forget
from dualsvm.gram import backend
from dualsvm.rows import Matrix, Rows, Vector, row_count, take
from dualsvm.runtime.progress import TaskReport, progress
from dualsvm.runtime.threads import Pool
from dualsvm.training.plans import Axis, Parameters, centres, climb, has_gamma, make_axis

SEARCHING = 0.8  # The share of `max_time` that the search gets. The final fit has the rest,
REFIT = 1.0  # and at least this many seconds.
USUAL_EPSILON = 0.1  # SVR's. It goes with a list of Cs, as in `GridSearchCV`, unless the target is small beside it.

SEARCH_ATTRIBUTES = [
    "best_estimator_",
    "best_params_",
    "best_score_",
    "best_index_",
    "cv_results_",
    "n_splits_",
    "refit_time_",
]
SEARCH_TIME = "float or None: Seconds for the search and the final fit together."
_OWN = {
    "max_time": SEARCH_TIME,
    "best_estimator_": """SVC, SVR or Pipeline: The final model, behind the fitted transformers if there are any. Its
        fitted attributes, such as `optimality_` and `support_`, are the search's too.""",
    **{f"{name}_": f"float: The `{name}` that was chosen." for name in ("C", "gamma", "epsilon")},
}


class SearchEstimator(Estimator):
    """A subclass stores its parameters and gives `_fit`. A fitted attribute that it lacks is `best_estimator_`'s."""

    _not_shared: ClassVar[tuple[str, ...]] = ()

    def __getattr__(self, name: str) -> Any:
        is_fitted_attribute = name.endswith("_") and not name.startswith("_")
        if is_fitted_attribute and name not in self._not_shared and "best_estimator_" in vars(self):
            best = self.best_estimator_
            return getattr(best[-1] if isinstance(best, Pipeline) and not hasattr(Pipeline, name) else best, name)
        return super().__getattribute__(name)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **metadata: Any) -> Self:
        """Search, then fit the best point on all the rows. If that fails or is interrupted, nothing changes.

        A weight counts as that many copies of its row, in the fits and in the scores. `groups` go to the splitter.
        Other `metadata` goes to the scorers that request it through scikit-learn's metadata routing.
        """
        check_parameters(self)
        fitted: Any = copy.copy(self)
        forget(fitted, "best_estimator_")
        fitted._fit(X, y, sample_weight, groups, metadata)
        self.__dict__ = vars(fitted)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, metadata: dict[str, Any]) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _searching(self) -> Iterator[tuple[Pool, TaskReport]]:
        """The search's threads, share of the time and progress bar."""
        with (
            Pool(self.n_jobs, self.max_time and SEARCHING * self.max_time) as pool,
            progress(self.verbose, "Searching", 1) as report,
        ):
            with backend(self.backend).running():
                yield pool, functools.partial(report, 0)
            report(0, 1.0, "")

    def _fit_best(self, best: Any, began: float, X: Rows, y: Matrix, weight: Vector | None) -> Any:
        """The final fit, in the time that is left."""
        searched = time.monotonic()
        best.max_time = self.max_time and max(REFIT, self.max_time - (searched - began))
        best.fit(X, y, weight)
        best.max_time = None
        self.refit_time_ = time.monotonic() - searched
        return best

    def _keep_results(self, results: dict[str, Any], index: int, metric: str, folds: int) -> None:
        self.cv_results_ = results
        self.best_index_ = index
        self.best_params_ = results["params"][index]
        self.best_score_ = float(results[f"mean_test_{metric}"][index])
        self.n_splits_ = folds

    def _ask(self, method: str, X: Any) -> Matrix:
        """Call a method of `best_estimator_`."""
        if "best_estimator_" not in vars(self):
            check_is_fitted(self, "best_estimator_")
        rows = self._for_best(X)
        return getattr(self.best_estimator_, method)(rows)

    def _for_best(self, X: Any) -> Any:
        """New rows as `best_estimator_` takes them."""
        return X

    def _metric(self) -> str | None:
        """The one that decides. None means the first."""
        return None

    def predict(self, X: Any) -> Matrix:
        """The answers of `best_estimator_`."""
        return self._ask("predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score by `scoring`; of several, the one that chose the model."""
        if self.scoring is None:
            return (ClassifierMixin if is_classifier(self) else RegressorMixin).score(self, X, y, sample_weight)
        scores = Scoring(self.scoring, self, {"sample_weight": sample_weight})(self._scored(), X, np.asarray(y))
        return scores[self._metric() or next(iter(scores))]

    def _scored(self) -> Any:
        """A twin whose own `score` is the usual one, since a scorer may call that."""
        return copy.copy(self).set_params(scoring=None)


class SearchClassifier(ClassifierMixin, SearchEstimator):
    score = SearchEstimator.score

    def _check_labels(self, y: Any, weight: Vector) -> Matrix:
        labels = np.take(*check_labels(y, len(weight)))
        SVC(class_weight=self.class_weight)._encode(labels, weight)  # It refuses one class, and misspelt class weights.
        return labels

    def decision_function(self, X: Any) -> Matrix:
        """The decision values of `best_estimator_`."""
        return self._ask("decision_function", X)

    @available_if(wants_probabilities)
    def predict_proba(self, X: Any) -> Matrix:
        """A probability for each class in `classes_`. Needs `probability=True`."""
        return self._ask("predict_proba", X)

    @available_if(wants_probabilities)
    def predict_log_proba(self, X: Any) -> Matrix:
        """The logarithm of `predict_proba`."""
        return self._ask("predict_log_proba", X)


class GridSearch(SearchEstimator):
    """A search over one kernel's C, gamma and epsilon."""

    _plain: ClassVar[type[KernelEstimator]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        plain = self._estimator({}).__sklearn_tags__()
        tags.input_tags = plain.input_tags
        tags.target_tags = plain.target_tags
        return tags

    def _estimator(self, point: Parameters) -> Any:
        """The plain estimator with the parameters that the two share."""
        plain = self._plain()
        plain._store({name: vars(self)[name] for name in vars(plain).keys() & vars(self)} | point)
        return plain

    def _metric(self) -> str | None:
        return self.refit if isinstance(self.refit, str) else None

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, metadata: dict[str, Any]) -> None:
        began = time.monotonic()
        to_host = backend(self.backend).to_host
        given = self._check_rows(X) if self.preprocessor is None else indexable(to_host(X))[0]
        weight = check_weights(to_host(sample_weight), row_count(given))
        y = self._check_target(to_host(y), weight)
        stated = None if sample_weight is None else weight
        scoring = Scoring(self.scoring, self, metadata | {"sample_weight": stated})

        classifies = is_classifier(self)
        splits = usable_splits(split_rows(self.cv, given, y, groups, classifies), y, weight, classifies)
        if not splits:
            raise ValueError(f"No fold can be used: each has {UNUSABLE}. Shuffle or stratify the folds.")
        if self.preprocessor is None:
            folds = [Fold(given, y, weight * np.bincount(train, minlength=len(y)), test) for train, test in splits]
            steps = Steps()
            final_X = X
            final_y = y
            axes = self._axes(given, y, weight)
        else:
            folds = [self._preprocessed(given, y, stated, split) for split in splits]
            steps, final_X, final_y = preprocess(self.preprocessor, given, y, stated)
            axes = self._axes(folds[0].X, folds[0].y, folds[0].weight)

        def judge(estimator: Any, X_test: Rows, fold: Fold) -> Verdict:
            return Verdict(scoring(estimator, X_test, y[fold.test], fold.test))

        with self._searching() as (pool, report):
            search = Search(self._estimator, lambda _: folds, judge, pool, report, self._metric(), scoring.reads_rows)
            planned = climb(axes, search.scores)
        search.comment(self.max_time, stacklevel=3)
        central = {name: axis.values[axis.coarse[(len(axis.coarse) - 1) // 2]] for name, axis in axes.items()}
        results = search.results([point for point in planned if point in search] or [central])
        metric = search.deciding_metric() if search.trials else "score"
        self._keep_results(results, int(results[f"rank_test_{metric}"].argmin()), metric, len(folds))
        best = self._fit_best(self._estimator(self.best_params_), began, final_X, final_y, stated)
        self.best_estimator_ = Pipeline([*steps, ("svm", best)]) if steps else best

    def _check_rows(self, X: Any, *, square: bool = True) -> Rows:
        X = self._estimator({})._check_rows(X, self.kernel, reset=True)
        if square:
            check_square(X, self.kernel)
        return X

    def _check_target(self, y: Any, weight: Vector) -> Matrix:
        raise NotImplementedError

    def _preprocessed(self, X: Any, y: Matrix, weight: Vector | None, split: Split) -> Fold:
        """The preprocessor sees the training rows alone."""
        train, test = split
        weight = None if weight is None else weight[train]
        steps, X_train, y_train = preprocess(self.preprocessor, take(X, train), y[train], weight)
        X_test = take(X, test)
        for _, step in steps:
            X_test = step.transform(X_test)
        weight = check_weights(weight, len(y_train))
        return Fold(self._check_rows(X_train), y_train, weight, test, self._check_rows(X_test, square=False))

    def _axes(self, X: Rows, y: Matrix, weight: Vector) -> dict[str, Axis]:
        wanted = {"C": self._check_grid("C", self.Cs)}
        if has_gamma(self.kernel):
            wanted["gamma"] = self._check_grid("gamma", self.gammas)
        elif self.gammas is not None:
            warnings.warn(f"gammas is not used: kernel={self.kernel!r} has no gamma to search.", stacklevel=4)
        middle = centres(self.kernel, X, None if is_classifier(self) else y, weight)
        if not is_classifier(self):
            epsilons = self._check_grid("epsilon", self.epsilons)
            if epsilons is None and None not in wanted.values():  # A grid does not search what it was not asked to.
                is_usual = isinstance(wanted["C"], list) and 2 * middle["epsilon"] >= USUAL_EPSILON
                epsilons = [USUAL_EPSILON] if is_usual else 1
            wanted["epsilon"] = epsilons
        return {name: make_axis(name, values, middle[name]) for name, values in wanted.items()}

    def _check_grid(self, name: str, values: Any) -> list[Any] | int | None:
        if values is None or isinstance(values, Integral):
            return None if values is None else int(values)
        values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        if not values:
            raise ValueError(f"{name}s is empty. Give some values, or None to take them from the data.")
        for value in values:
            check_values(CONSTRAINTS, {name: value}, type(self).__name__)
        return [value if isinstance(value, str) else float(value) for value in values]

    @property
    def C_(self) -> float:
        return self.best_params_["C"]

    @property
    def gamma_(self) -> float | str:
        return self.best_params_.get("gamma", "scale")


@documented([*SEARCH_ATTRIBUTES, "C_", "gamma_"], **_OWN)
class SVCCV(SearchClassifier, GridSearch):
    """`SVC` with `C` and `gamma` chosen by cross-validation, and then fitted on all the rows.

    By default it makes five folds, and takes its ranges from the data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = SVCCV(Cs=[0.01, 1], gammas=[0.001, 0.25], cv=5).fit(*load_iris(return_X_y=True))
    >>> model.best_params_, round(model.best_score_, 2)
    ({'C': 1.0, 'gamma': 0.25}, 0.98)
    """

    _plain = SVC

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: str | bool = True,
        preprocessor: Any = None,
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
        max_support_vectors: int | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _check_target(self, y: Any, weight: Vector) -> Matrix:
        return self._check_labels(y, weight)


@documented([*SEARCH_ATTRIBUTES, "C_", "gamma_", "epsilon_"], **_OWN)
class SVRCV(RegressorMixin, GridSearch):
    """`SVR` with `C`, `gamma` and `epsilon` chosen by cross-validation, and then fitted on all the rows.

    By default it makes five folds, and takes its ranges from the data. Several targets get one point for all.

    Examples
    --------
    >>> x = np.random.default_rng(0).uniform(-3, 3, (100, 1))
    >>> SVRCV().fit(x, 1000 * np.sin(x[:, 0])).best_score_ > 0.999
    True
    """

    _plain = SVR
    score = SearchEstimator.score

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: str | bool = True,
        preprocessor: Any = None,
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
        max_support_vectors: int | None = None,
        backend: str = "cpu",
    ) -> None:
        self._store(locals())

    def _check_target(self, y: Any, weight: Vector) -> Matrix:
        return check_targets(y, len(weight), several=True)

    @property
    def epsilon_(self) -> float:
        return self.best_params_["epsilon"]
