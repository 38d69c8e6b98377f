"""From scikit-learn's splitters, transformers and scorers to the folds of a search, and their scores."""

import inspect
import threading
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dualsvm.estimators.trials import Scores
from dualsvm.rows import Index, Matrix, Rows, Vector
from dualsvm.training.diagnostics import Diagnostic

Split = tuple[Index, Index]  # The training rows, and the held-out ones.
Steps = list[tuple[str, Any]]

UNUSABLE = "only one class to train on, or no rows with weight on one side"


def is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def split_rows(cv: Any, X: Rows, y: Matrix, groups: Any, classifies: bool, default: int = 5) -> list[Split]:
    """`cv` is as in `GridSearchCV`, except that a count keeps groups whole, and None is `default` shuffled folds."""
    splitter = check_cv(default if cv is None else cv, y, classifier=classifies)
    if is_count(cv) and groups is not None:  # scikit-learn would ignore them, and leak each group into its own test.
        splitter = (StratifiedGroupKFold if classifies else GroupKFold)(splitter.n_splits)
    elif cv is None:  # Files are often sorted.
        splitter.shuffle = True
        splitter.random_state = 0
    if classifies:
        classes, sizes = np.unique(y, return_counts=True)
        if is_count(cv) and 1 < sizes.max() < splitter.n_splits:
            warnings.warn(f"No class has more than {sizes.max()} rows, so there are only as many folds.", stacklevel=4)
            splitter.n_splits = int(sizes.max())
    rows = np.arange(len(y))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # Ours names it.
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
    if not splits:
        raise ValueError("cv gave no folds. If it is a generator, it may have been used up; give a list.")
    if classifies and sizes.min() < len(splits) <= max(sizes.max(), 2):
        rare = ", ".join(f"{name!r} has {size}" for name, size in zip(classes.tolist(), sizes) if size < len(splits))
        Diagnostic("rare_classes", {"folds": len(splits), "rare": rare}).warn(stacklevel=4)
    return splits


def usable_splits(splits: Sequence[Split], y: Matrix, weight: Vector, classifies: bool) -> list[Split]:
    """The splits that can be fitted and scored, without their rows of no weight."""
    weighted = [(train[weight[train] > 0], test[weight[test] > 0]) for train, test in splits]
    usable = [(train, test) for train, test in weighted if len(train) and len(test)]
    usable = [(train, test) for train, test in usable if not classifies or (y[train] != y[train[0]]).any()]
    if 0 < len(usable) < len(splits):
        warnings.warn(f"The search uses {len(usable)} of {len(splits)} folds. The rest have {UNUSABLE}.", stacklevel=4)
    return usable


def preprocess(preprocessor: Any, X: Any, y: Matrix, weight: Vector | None) -> tuple[Steps, Any, Matrix]:
    """Fit copies of a transformer or sampler, or of a pipeline or list of them, on some training rows.

    Return the steps that new rows must pass, which leaves out the samplers, and the rows and targets that came out.
    """
    if isinstance(preprocessor, Pipeline):
        steps = preprocessor.steps
    else:
        listed = preprocessor if isinstance(preprocessor, list | tuple) else [preprocessor]
        steps = [(f"step{k}", step) for k, step in enumerate(listed)]
    fitted = []
    for name, step in steps:
        if hasattr(step, "fit_resample"):
            if weight is not None:
                raise ValueError(f"{type(step).__name__} changes the rows, so sample_weight cannot follow them.")
            X, y = clone(step).fit_resample(X, y)
        elif hasattr(step, "fit_transform"):
            is_weighted = weight is not None and has_fit_parameter(step, "sample_weight")
            fitted.append((name, clone(step)))
            X = fitted[-1][1].fit_transform(X, y, **{"sample_weight": weight} if is_weighted else {})
        elif step not in (None, "passthrough"):
            raise TypeError(f"A preprocessor needs fit_transform or fit_resample, and {step!r:.80} has neither.")
    return fitted, X, np.asarray(y)


class Scoring:
    """scikit-learn's `scoring`: one metric or several. `metadata` is what `fit` was given for each row, by name."""

    def __init__(self, scoring: Any, estimator: Any, metadata: Mapping[str, Any]) -> None:
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
        named = scoring if isinstance(scoring, dict) else {"score": scoring}
        if not named:
            raise ValueError("scoring is empty. Name a metric, or give None.")
        self.scorers = {name: _scorer(one, estimator) for name, one in named.items()}
        self.reads_rows = any(map(callable, named.values()))
        self.metadata = {name: np.asarray(values) for name, values in metadata.items() if values is not None}
        self.routes = {name: _routes(scorer, self.metadata) for name, scorer in self.scorers.items()}
        if unused := set(self.metadata).difference(["sample_weight"], *map(dict.values, self.routes.values())):
            raise TypeError(f"fit got {sorted(unused)}, which no scorer requests through metadata routing.")
        self.turn = threading.Lock()

    def __call__(self, estimator: Any, X: Rows, y: Matrix, rows: Any = slice(None)) -> Scores:
        """`rows` picks the metadata of `X` and `y`."""
        scores: Scores = {}
        for name, scorer in self.scorers.items():
            extra = {parameter: self.metadata[key][rows] for parameter, key in self.routes[name].items()}
            if scorer in (_accuracy, _r2):
                found = scorer(estimator, X, y, **extra)
            else:
                with self.turn:  # Not every scorer is thread-safe.
                    found = scorer(estimator, X, y, **extra)
            scores |= found if isinstance(found, dict) else {name: found}
        return {name: float(score) for name, score in scores.items()}


def _scorer(scoring: Any, estimator: Any) -> Any:
    """Accuracy and R2 are computed here, since scikit-learn's checks cost more than a small fit."""
    if scoring in (None, "accuracy" if is_classifier(estimator) else "r2"):
        return _accuracy if is_classifier(estimator) else _r2
    scorer = check_scoring(estimator, scoring)
    if getattr(scorer, "_response_method", None) == "predict_proba" and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"scoring={scoring!r} needs probabilities: use a classifier with probability=True.")
    return scorer


def _routes(scorer: Any, metadata: Mapping[str, Any]) -> dict[str, str]:
    """The metadata for each of a scorer's parameters: what it requests, and the weights unless it declines them."""
    requests = {}
    if get_config()["enable_metadata_routing"] and hasattr(scorer, "set_score_request"):
        requests = get_routing_for_object(scorer).score.requests
    routes = {name: name if alias is True else alias for name, alias in requests.items()}
    if "sample_weight" in metadata and routes.get("sample_weight") is None:
        if "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters:
            routes["sample_weight"] = "sample_weight"
        else:
            warnings.warn(f"scoring={scorer!r} takes no sample_weight, so only the fits use it.", stacklevel=6)
    return {name: key for name, key in routes.items() if key in metadata}


def _accuracy(estimator: Any, X: Rows, y: Matrix, sample_weight: Vector | None = None) -> float:
    return np.average(estimator.predict(X) == y, weights=sample_weight)


def _r2(estimator: Any, X: Rows, y: Matrix, sample_weight: Vector | None = None) -> float:
    return r2(y, estimator.predict(X), sample_weight)


def r2(y: Matrix, predicted: Matrix, weight: Vector | None) -> float:
    """The mean over the targets. One that is constant scores 1 if it is met exactly, and otherwise 0."""
    errors = np.average((predicted - y) ** 2, axis=0, weights=weight)
    variances = np.average((y - np.average(y, axis=0, weights=weight)) ** 2, axis=0, weights=weight)
    return float(np.mean(np.where(variances > 0, 1 - errors / np.where(variances > 0, variances, 1), errors == 0)))
