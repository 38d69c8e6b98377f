"""A fitted model with some rows, in the one form that figures and explanations work from. It needs no Matplotlib."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dualsvm.estimators.classifiers import SVC
from dualsvm.estimators.validation import check_labels, check_targets
from dualsvm.gram.prediction import CompiledModel, on_cpu
from dualsvm.model.model import Model, Optimality
from dualsvm.model.pairs import pair_number
from dualsvm.plot.shorten import sample
from dualsvm.rows import Index, Matrix, Rows, Vector, float_rows, row_count, take
from dualsvm.runtime.threads import Pool
from dualsvm.textbook import Solution
from dualsvm.training.lineup import assemble, by_class


class Fitted:
    """`model` is a kernel estimator, or a pipeline or a search that ends in one, or what `tables.train` or
    `textbook.train` returned. Those two bring their own rows.

    >>> from dualsvm import SVC
    >>> X, y = [[0], [1], [2]], ["a", "b", "c"]
    >>> fitted = Fitted(SVC().fit(X, y), X, y)
    >>> fitted.task, fitted.y.tolist(), fitted.pair(["c", "a"])
    ('classification', [0, 1, 2], (0, 2))
    """

    def __init__(self, model: Any, X: Any = None, y: Any = None) -> None:
        if hasattr(model, "held_out"):  # A run. Importing its class would import Polars.
            model, X = model.model, model.fitted if X is None else X
        if isinstance(model, Solution):
            X, y = (model.X, model.y) if X is None else (X, y)
            model = _as_estimator(model)
        self.table: Any = model if hasattr(model, "cleaning") else None
        self.before, self.estimator = _unwrap(model.estimator if self.table else model)
        self.model = on_cpu(self.estimator.model_)
        classifies = is_classifier(self.estimator)
        self.task = "classification" if classifies else "regression" if is_regressor(self.estimator) else "outliers"
        self.labels: list[Any] = self.estimator.classes_.tolist() if classifies else []
        self.target, self.mean, self.scale = "target", 0.0, 1.0  # The user's y is the estimator's * scale + mean.
        if self.table and not hasattr(X, "X"):
            raise TypeError("For a model of a table, pass the run that dualsvm.tables.train returned, with no X.")
        self.given, self.X = X, self.features_of(X)
        self.row_numbers: Index = X.rows if self.table else np.arange(row_count(self.X))
        if self.table and (target := self.table.target):
            self.target, self.mean, self.scale, y = target.column.name, target.mean, target.scale, X.y
        elif isinstance(name := getattr(y, "name", None), str) and name:
            self.target = name
        self.y = self._read_target(y)
        if self.table and classifies:
            self.labels = list(self.table.target.labels)

    def _read_target(self, y: Any) -> Matrix:
        """Numbers, or positions among `labels`, with -1 for a label that the model does not have."""
        n = row_count(self.X)
        if self.task != "classification":
            return check_targets(y, n) if self.task == "regression" else np.zeros(n)
        if self.table:  # These are positions already.
            return np.where(y < len(self.labels), y, -1).astype(np.intp)
        found, codes = check_labels(y, n)
        known = {label: code for code, label in enumerate(self.labels)}
        return np.array([known.get(label, -1) for label in found.tolist()])[codes]

    def features_of(self, X: Any) -> Rows:
        """Rows as the user gives them, as the kernel sees them."""
        if X is None:
            raise TypeError("Pass the rows X too: the model keeps only its support vectors.")
        X = X.X if self.table else X
        for transformer in self.before:
            X = transformer.transform(X)
        return self.estimator._check_rows(X, self.model.kernel, reset=False)

    @cached_property
    def features(self) -> list[str]:
        """The name of each column of `X`. Empty if the kernel reads no columns."""
        if self.table:
            return self.table.cleaning.features
        if isinstance(self.model.kernel, str) or len(getattr(self.X, "shape", ())) != 2:
            return []
        try:
            names = self.before[-1].get_feature_names_out() if self.before else self.estimator.feature_names_in_
        except AttributeError:
            names = [f"x{j}" for j in range(self.X.shape[1])]
        return list(map(str, names))

    @cached_property
    def is_training(self) -> bool:
        """Whether these are the training rows: as many, and with each support vector in its place."""
        model = self.model
        if row_count(self.X) != self.estimator.shape_fit_[0]:
            return False
        if self.labels and (self.y[model.support] != np.arange(len(self.labels)).repeat(model.n_support)).any():
            return False
        if not self.features or not len(model.support):
            return True
        some = sample(len(model.support), max(8, 2**20 // len(self.features)))
        ours, theirs = take(self.X, model.support[some]), take(model.support_vectors, some)
        if callable(model.kernel) and np.asarray(ours).dtype.kind not in "biuf":
            return True
        return np.allclose(dense(ours), dense(theirs), 1e-6)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The two classes of each machine. Regression and outliers have one machine, which counts as (0, 1)."""
        return list(itertools.combinations(range(max(2, len(self.labels))), 2))

    def code(self, label: Any) -> int:
        """The position of a label."""
        if label not in self.labels:
            raise ValueError(f"The model has no class {label!r}. Its classes are {self.labels[:20]}.")
        return self.labels.index(label)

    def pair(self, labels: Any = None) -> tuple[int, int]:
        """The positions of two labels. By default, the pair with the most support vectors, which is the hardest."""
        if labels is None:
            return self.pairs[int(self.support_counts.argmax())]
        if len(codes := sorted(set(map(self.code, labels)))) != 2:
            raise ValueError(f"A pair is two different classes, not {labels!r}.")
        return codes[0], codes[1]

    @cached_property
    def support_counts(self) -> Index:
        """For each machine."""
        return np.bincount(self.model.coefficients.machines, minlength=self.model.coefficients.count)

    def sides(self, pair: tuple[int, int]) -> tuple[int, int]:
        """The class with y = -1, and the one with y = +1, as scikit-learn has them."""
        return pair if len(self.labels) <= 2 else (pair[1], pair[0])

    def members(self, pair: tuple[int, int]) -> Index:
        """The rows that concern one machine."""
        return np.flatnonzero((self.y == pair[0]) | (self.y == pair[1])) if self.labels else np.arange(len(self.y))

    def machine(self, pair: tuple[int, int]) -> CompiledModel:
        """One machine as a model of its own, with only its own support vectors."""
        return on_cpu(self.model.machine(pair_number(*pair, max(2, len(self.labels)))))

    def values(self, machine: Model, X: Rows) -> Vector:
        """f(x) of one machine, at rows as the kernel sees them."""
        return machine.decision(X, Pool(self.estimator.n_jobs))[:, 0]

    def answers(self, X: Rows) -> Index:
        """The position of the class that the estimator gives to each of such rows."""
        return self.estimator._choose(self.model, X, Pool(self.estimator.n_jobs))

    @cached_property
    def epsilon(self) -> float | None:
        """Half the width of the tube. NuSVR does not keep it, but its nearest support vectors lie on the edge."""
        if not hasattr(self.estimator, "nu") or not self.is_training or not len(support := self.model.support):
            return getattr(self.estimator, "epsilon", None)
        errors = self.y[support] - self.values(self.model, take(self.X, support))
        return max(0.0, float(np.min(np.sign(self.model.dual_coef[0]) * errors)))


def dense(X: Rows) -> Matrix:
    """A few rows of numbers, from any container."""
    return float_rows(X if hasattr(X, "toarray") else np.asarray(X))


def _as_estimator(found: Solution) -> SVC:
    """The textbook solver's answer, as if `SVC` had found it."""
    svc = SVC(C=found.C, kernel=found.kernel, tol=found.tol)
    rows, starts = by_class((found.y > 0).astype(np.intp), np.ones(len(found.y)))
    coef = (found.alpha * found.y)[None, rows]
    svc.model_ = assemble(found.kernel, found.X, rows, starts, coef, np.array([found.b]), None, Pool(1))
    svc.classes_, svc.class_weight_ = np.array([-1, 1]), np.ones(2)
    svc.shape_fit_, svc.n_features_in_ = found.X.shape, found.X[0].size
    svc.optimality_ = Optimality(found.violation, np.nan, found.violation < found.tol)
    return svc


def _unwrap(model: Any) -> tuple[list[Any], Any]:
    """The transformers that a row passes through, and the estimator at the end."""
    before = []
    while hasattr(model, "best_estimator_") or isinstance(model, Pipeline):
        if isinstance(model, Pipeline) and len(model) > 1:
            before.append(model[:-1])
        model = model[-1] if isinstance(model, Pipeline) else model.best_estimator_
    if not hasattr(model, "model_"):
        if hasattr(model, "fit"):
            check_is_fitted(model)
        raise TypeError(
            f"This needs one of dualsvm's kernel estimators, which keep their multipliers, not {type(model).__module__}"
            f'.{type(model).__name__}. For a linear model, use dualsvm.SVC or dualsvm.SVR with kernel="linear".'
        )
    return before, model
