"""From scikit-learn's splitters and scorers to the folds of a search."""

import contextlib
import copy
import inspect
import threading
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils import check_random_state

from dualsvm.model.model import Model
from dualsvm.rows import Index, Matrix, Rows, Vector, take
from dualsvm.runtime.threads import Pool
from dualsvm.training.diagnostics import Diagnostic
from dualsvm.training.fit import Fit
from dualsvm.training.search.trials import Fold, Parameters

Split = tuple[Index, Index]


def split_rows(cv: Any, plain: Any, X: Rows, y: Matrix, groups: Any) -> list[Split]:
    """The training and the held-out rows of each fold."""
    splitter, rows = check_cv(cv, y, classifier=is_classifier(plain)), np.arange(len(y))
    is_count = cv is None or isinstance(cv, Integral)
    if is_count and groups is not None:  # scikit-learn would ignore them, and leak each group into its own test.
        splitter = (StratifiedGroupKFold if is_classifier(plain) else GroupKFold)(splitter.n_splits)
    elif cv is None:  # Files are often sorted.
        splitter.shuffle, splitter.random_state = True, 0
    if is_classifier(plain):
        classes, sizes = np.unique(y, return_counts=True)
        if is_count and 1 < sizes.max() < splitter.n_splits:
            warnings.warn(f"No class has more than {sizes.max()} rows, so there are only as many folds.", stacklevel=4)
            splitter.n_splits = int(sizes.max())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # Ours names it.
        splits = [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]
    if not splits:
        raise ValueError("cv gave no folds. If it is a generator, it may have been used up; give a list.")
    if is_classifier(plain) and sizes.min() < len(splits) <= max(sizes.max(), 2):
        rare = ", ".join(f"{name!r} has {size}" for name, size in zip(classes.tolist(), sizes) if size < len(splits))
        Diagnostic("rare_classes", {"folds": len(splits), "rare": rare}).warn(stacklevel=4)
    return splits


class Scoring:
    """scikit-learn's `scoring`. Accuracy and R2 are computed here, since its checks cost more than a small fit."""

    def __init__(self, scoring: Any, plain: Any, weighted: bool) -> None:
        usual, self.weighted = "accuracy" if is_classifier(plain) else "r2", weighted
        self.scorer = {"accuracy": _accuracy, "r2": _r2}[usual] if scoring in (None, usual) else None
        self.seed = None  # With one, each fold's model is calibrated, at the price of five more fits.
        self.turn: Any = threading.Lock() if self.scorer is None else contextlib.nullcontext()
        if self.scorer is None:
            self.scorer = scorer = check_scoring(plain, scoring)
            if getattr(scorer, "_response_method", "predict_proba") == "predict_proba":
                if hasattr(plain, "predict_proba"):
                    self.seed = check_random_state(plain.random_state).randint(2**31 - 1)
                elif hasattr(scorer, "_response_method"):
                    raise ValueError(f"scoring={scoring!r} needs probabilities: use SVCCV(probability=True).")
            if weighted and "sample_weight" not in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters:
                warnings.warn(f"scoring={scoring!r} takes no sample_weight, so only the fits use it.", stacklevel=4)
                self.weighted = False

    def __call__(self, estimator: Any, X: Rows, y: Matrix, weight: Vector) -> float:
        assert self.scorer is not None
        with self.turn:  # Not every scorer is thread-safe.
            return float(self.scorer(estimator, X, y, **({"sample_weight": weight} if self.weighted else {})))


def _accuracy(estimator: Any, X: Rows, y: Matrix, sample_weight: Vector | None = None) -> float:
    return np.average(estimator.predict(X) == y, weights=sample_weight)


def _r2(estimator: Any, X: Rows, y: Vector, sample_weight: Vector | None = None) -> float:
    error = np.average((estimator.predict(X) - y) ** 2, weights=sample_weight)
    variance = np.average((y - np.average(y, weights=sample_weight)) ** 2, weights=sample_weight)
    return 1 - error / variance if variance else float(not error)


def make_folds(
    plain: Any,
    X: Rows,
    y: Matrix,
    weight: Vector,
    splits: list[Split],
    scoring: Scoring,
    prepare: Callable[[Index], Rows] | None,
) -> list[Fold]:
    """Each fold keeps all the rows, and gives weight 0 to those that it does not train on."""

    def fold(train: Index, test: Index) -> Fold:
        rows, test, blank = X if prepare is None else prepare(train), test[weight[test] > 0], copy.copy(plain)
        target, counts = y, weight * np.bincount(train, minlength=len(y))
        if is_classifier(plain):
            target, counts = blank._encode(y, counts)
        vars(blank).pop("feature_names_in_", None)  # The rows are an array by now.
        blank._check_rows(rows, plain.kernel, reset=True)

        def score(chosen: Parameters, fit: Fit, recalled: Model | None) -> float:
            fitted, held_out = copy.copy(blank), take(rows, test)
            vars(fitted).update(chosen, model_=fit.model, optimality_=fit.optimality, n_jobs=1)
            if recalled is not None:  # The kernel values at the held-out rows are known. A scorer may ask for others.
                apply = copy.copy(fitted)._apply
                fitted._apply = lambda how, X: how(recalled, test, Pool(1)) if X is held_out else apply(how, X)
            return scoring(fitted, held_out, y[test], weight[test])

        return Fold(rows, target, counts, score)

    def is_usable(train: Index, test: Index) -> bool:
        seen = y[train[weight[train] > 0]]
        return bool(len(seen) and weight[test].any() and (not is_classifier(plain) or (seen != seen[0]).any()))

    folds = [fold(*split) for split in splits if is_usable(*split)]
    cause = "one class to train on, or no rows with weight on one side"
    if not folds:
        raise ValueError(f"No fold can be used: each has only {cause}. Shuffle or stratify the folds.")
    if len(folds) < len(splits):
        warnings.warn(f"The search uses {len(folds)} of {len(splits)} folds. The rest have only {cause}.", stacklevel=4)
    return folds
