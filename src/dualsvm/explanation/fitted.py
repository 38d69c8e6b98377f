"""A fitted model with some rows, in the one form that explanations and figures work from."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dualsvm import textbook
from dualsvm.estimators.base import KernelEstimator
from dualsvm.estimators.least_squares import LSSVC, LSSVR
from dualsvm.estimators.linear import LinearSVC, LinearSVR
from dualsvm.estimators.storage import without_search
from dualsvm.estimators.validation import check_labels, check_rows, check_targets
from dualsvm.gram.prediction import CompiledModel, on_cpu
from dualsvm.kernels.formulas import Linear
from dualsvm.model.model import Model, Optimality
from dualsvm.model.numpy_gram import dense
from dualsvm.model.pairs import pair_classes, pair_number
from dualsvm.rows import CHUNK, Index, Matrix, Rows, Vector, row_count, take
from dualsvm.runtime.threads import Pool
from dualsvm.tables import Part, Run, TableModel


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """Machines are numbered as in `Model`: one for each pair of classes, or for each target.

    A row passes from `given` through the `pipeline` to the estimator, and through any `feature_map` to the kernel.
    `model` and `y` are in the user's units, even if the estimator was fitted on z-scores.
    """

    estimator: Any  # The one at the end of any pipeline or search.
    name: str
    kind: Literal["exact", "least squares", "restricted", "linear"]
    task: Literal["classification", "regression", "outliers"]
    parameters: dict[str, Any]
    optimality: Optimality
    model: CompiledModel  # A linear estimator's vectors are its weights, with a machine for each class.
    n_training: int | None  # A linear estimator does not record it, nor does a LIBSVM file.
    outer: Any  # What predicts for `given`.
    given: Any
    X: Rows  # As the kernel sees them.
    y: Matrix  # Positions among `labels`, or -1 for another label; or numbers, with a column for each target.
    row_numbers: Matrix  # As the user knows them.
    labels: list[Any]
    targets: list[str]  # Their names.
    features: list[str]  # The columns that the estimator takes. Empty if the kernel reads no columns.
    inputs_of: Callable[[Any], Rows]  # From rows like `given` to those columns.
    pipeline: bool = False
    feature_map: Any = None
    scale: float = 1.0  # The estimator's unit of y, in the user's units.
    table: TableModel | None = None
    values: Any = None  # A table's rows before cleaning.

    @property
    def has_multipliers(self) -> bool:
        return self.kind in ("exact", "least squares")

    @property
    def has_margins(self) -> bool:
        """Whether f = -1 and f = +1 mean something. Between two of many classes, a linear model has only a boundary."""
        return bool(self.labels) and (self.kind != "linear" or len(self.labels) == 2)

    @property
    def support(self) -> Index:
        """The training rows that the model holds."""
        return self.model.support[: 0 if self.kind == "linear" else None]

    @property
    def kept(self) -> Index:
        """The positions among `features` of the columns of `X`."""
        return self.feature_map.columns if self.feature_map else np.arange(len(self.features))

    def features_of(self, X: Any) -> Rows:
        """Rows like `given`, as the kernel sees them."""
        rows = self.inputs_of(X)
        return self.feature_map.transform(rows) if self.feature_map else rows

    def answers(self, X: Any) -> Index:
        """The position of the class that the model gives to each of some rows like `given`."""
        return np.searchsorted(getattr(self.estimator, "classes_", self.labels), self.outer.predict(X))

    @cached_property
    def is_training(self) -> bool:
        """Whether these can be the training rows: as many, and with each support vector in its place."""
        model = self.model
        if self.kind == "linear":
            return True
        if row_count(self.X) != self.n_training:
            return False
        if self.labels and (self.y[model.support] != np.arange(len(self.labels)).repeat(model.n_support)).any():
            return False
        if not self.features or not len(model.support):
            return True
        some = sample(len(model.support), max(8, CHUNK // len(self.features)))
        ours = take(self.X, model.support[some])
        if not sp.issparse(ours) and np.asarray(ours).dtype.kind not in "biuf":  # A kernel function's own objects.
            return True
        return np.allclose(dense(ours), dense(take(model.support_vectors, some)), 1e-6)

    @property
    def count(self) -> int:
        """Of the machines."""
        return len(self.labels) * (len(self.labels) - 1) // 2 or len(self.targets)

    def number(self, pair: Any = None, target: Any = None) -> int:
        """The machine for two labels, or for a target's name or position. By default the hardest pair, or target 0."""
        if target is not None:
            if self.task == "regression" and target in (*self.targets, *range(self.count)):
                return self.targets.index(target) if isinstance(target, str) else int(target)
            raise ValueError(f"The model has no target {target!r}.")
        if pair is None:
            return int(self.support_counts.argmax()) if self.labels else 0
        for label in pair:
            if label not in self.labels:
                raise ValueError(f"The model has no class {label!r}. Its classes are {self.labels[:20]}.")
        if len(codes := sorted(set(map(self.labels.index, pair)))) != 2:
            raise ValueError(f"A pair is two different classes, not {pair!r}.")
        return pair_number(codes[0], codes[1], len(self.labels))

    @cached_property
    def support_counts(self) -> Index:
        """For each machine."""
        if self.kind == "linear":
            return np.zeros(self.count, np.intp)
        return np.bincount(self.model.coefficients.machines, minlength=self.count)

    def sides(self, number: int) -> tuple[int, int]:
        """A machine's class with y = -1, and the one with y = +1, as scikit-learn has them."""
        if len(self.labels) <= 2:
            return 0, 1
        first, second = pair_classes(len(self.labels))
        return int(second[number]), int(first[number])

    def members(self, number: int) -> Index:
        """The rows that concern one machine."""
        return np.flatnonzero(np.isin(self.y, self.sides(number))) if self.labels else np.arange(len(self.y))

    def machine(self, number: int) -> CompiledModel:
        """One machine as a model of its own, with only its own support vectors."""
        if self.kind != "linear" or len(self.labels) <= 2:
            return on_cpu(self.model.machine(number))
        negative, positive = self.sides(number)
        w = self.model.support_vectors
        b = self.model.intercept
        return on_cpu(_hyperplanes(w[[positive]] - w[[negative]], b[[positive]] - b[[negative]]))

    def decision(self, X: Rows, model: CompiledModel | None = None) -> Matrix:
        """The values of `model`, by default the whole one, at rows as the kernel sees them."""
        model = model or self.model
        if self.kind == "linear":
            return X @ model.support_vectors.T * model.dual_coef.diagonal() + model.intercept
        return model.decision(X, Pool(self.parameters.get("n_jobs")))

    def f(self, machine: CompiledModel, X: Rows) -> Vector:
        """The values of one machine."""
        return self.decision(X, machine)[:, 0]

    @cached_property
    def epsilon(self) -> float:
        """Half the width of the tube. NuSVR does not keep it, but its nearest support vectors lie on the edge."""
        if "nu" not in self.parameters or not self.is_training or not len(self.support):
            return self.parameters.get("epsilon", 0.0) * self.scale
        errors = self.y[self.support, 0] - self.f(self.model, take(self.X, self.support))
        return max(0.0, float(np.min(np.sign(self.model.dual_coef[0]) * errors)))


def weights(machine: Model) -> Vector:
    """The w of one machine with the linear kernel, with an entry for every feature."""
    w, columns = machine.w
    full = np.zeros(machine.support_vectors.shape[1])
    full[slice(None) if columns is None else columns] = dense(w)[:, 0]
    return full


def sample(n: int, most: int) -> Index:
    """At most `most` of `range(n)`, in order: at random, but the same each time."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))


def fitted_of(model: Any, X: Any = None, y: Any = None) -> Fitted:
    """`model` is one of our estimators, or a pipeline or a search that ends in one, or what `tables.train` or
    `textbook.train` returned. Those two bring their own rows.

    >>> from dualsvm import SVC
    >>> X, y = [[0], [1], [2]], ["a", "b", "c"]
    >>> fitted = fitted_of(SVC().fit(X, y), X, y)
    >>> fitted.task, fitted.y.tolist(), fitted.sides(fitted.number(["c", "a"]))
    ('classification', [0, 1, 2], (2, 0))
    """
    if isinstance(model, Run):
        return _of_table(model.model, model.fitted if X is None else X)
    if isinstance(model, TableModel):
        return _of_table(model, X)
    if isinstance(model, textbook.Solution):
        return _of_textbook(model, *((model.X, model.y) if X is None else (X, y)))
    return _of_estimator(model, X, y)


def _of_estimator(outer: Any, given: Any, y: Any, mean: float = 0.0, scale: float = 1.0) -> Fitted:
    """The user's target is `mean + scale * outer.predict(...)`."""
    transformers, front, estimator = _unwrap(outer)
    if given is None:
        raise TypeError("Pass the rows X too: the model keeps only its support vectors.")
    is_linear = not isinstance(estimator, KernelEstimator)
    model = _hyperplanes(dense(estimator.coef_), estimator.intercept_) if is_linear else estimator.model_
    mean += scale * getattr(front, "target_mean_", 0.0)
    scale *= getattr(front, "target_scale_", 1.0)
    if (mean, scale) != (0, 1):
        model = dataclasses.replace(model, dual_coef=scale * model.dual_coef, intercept=scale * model.intercept + mean)
    check = partial(check_rows, front)
    if isinstance(front, KernelEstimator):  # Its kernel may take any objects.
        check = partial(front._check_rows, kernel=model.kernel)

    def inputs_of(X: Any) -> Rows:
        return check(reduce(lambda rows, step: step.transform(rows), transformers, X), reset=False)

    inputs = inputs_of(given)
    n = row_count(inputs)
    feature_map = getattr(front, "feature_map_", None)
    labels = estimator.classes_.tolist() if is_classifier(estimator) else []
    targets = [name if isinstance(name := getattr(y, "name", None), str) and name else "target"]
    if labels:
        y = _positions(y, n, labels)
    elif not is_regressor(estimator):
        y = np.zeros((n, 1))
    elif (count := len(model.intercept)) == 1:
        y = check_targets(y, n)[:, None]
    elif np.shape(y) == (n, count):
        targets = list(map(str, getattr(y, "columns", [f"target {j}" for j in range(count)])))
        y = np.asarray(y, float)
    else:
        raise ValueError(f"The model has {count} targets, so y needs the shape {(n, count)}, not {np.shape(y)}.")
    exact: Any = "least squares" if isinstance(estimator, LSSVC | LSSVR) else "exact"
    return Fitted(
        estimator=estimator,
        name=type(estimator).__name__,
        kind="linear" if is_linear else "restricted" if model.restricted else exact,
        task="classification" if labels else "regression" if is_regressor(estimator) else "outliers",
        parameters=_parameters(estimator),
        optimality=estimator.optimality_,
        model=on_cpu(model),
        n_training=getattr(estimator, "shape_fit_", [None])[0],
        outer=outer,
        given=given,
        X=feature_map.transform(inputs) if feature_map else inputs,
        y=y,
        row_numbers=np.arange(n),
        labels=labels,
        targets=targets,
        features=[] if isinstance(model.kernel, str) else _names(inputs, transformers, front),
        inputs_of=inputs_of,
        pipeline=bool(transformers),
        feature_map=feature_map,
        scale=scale,
    )


def _of_table(table: TableModel, part: Any) -> Fitted:
    if not isinstance(part, Part):
        raise TypeError("For a model of a table, pass the run that dualsvm.tables.train returned, with no X.")
    changes: dict[str, Any] = {"table": table, "values": part.values, "row_numbers": part.rows}
    if (target := table.target) is None or part.y is None:
        fitted = _of_estimator(table.estimator, part.X, None)
    elif target.labels:
        fitted = _of_estimator(table.estimator, part.X, part.y)
        changes |= {"targets": [target.column.name], "labels": [target.labels[code] for code in fitted.labels]}
    else:
        y = target.mean + target.scale * part.y
        fitted = _of_estimator(table.estimator, part.X, y, target.mean, target.scale)
        changes |= {"targets": [target.column.name]}
    return dataclasses.replace(fitted, features=table.cleaning.features, **changes)


def _of_textbook(found: textbook.Solution, X: Any, y: Any) -> Fitted:
    by_class = [np.flatnonzero((found.alpha > 0) & (found.y == side)) for side in (-1, 1)]
    support = np.concatenate(by_class)
    coef = (found.alpha * found.y)[None, support]
    model = Model(found.kernel, support, found.X[support], np.array([*map(len, by_class)]), coef, np.array([found.b]))
    rows = np.asarray(X, found.X.dtype)
    return Fitted(
        estimator=found,
        name="SVC",
        kind="exact",
        task="classification",
        parameters={"C": found.C, "tol": found.tol},
        optimality=Optimality(found.violation, np.nan, found.violation < found.tol),
        model=on_cpu(model),
        n_training=len(found.y),
        outer=found,
        given=X,
        X=rows,
        y=_positions(y, len(rows), [-1, 1]),
        row_numbers=np.arange(len(rows)),
        labels=[-1, 1],
        targets=["target"],
        features=_names(rows, [], found),
        inputs_of=partial(np.asarray, dtype=float if found.X.dtype == float else None),
    )


def _unwrap(model: Any) -> tuple[list[Any], Any, Any]:
    """The transformers that a row passes through, the estimator that takes their output, and the one at the end.

    The last two differ for an Auto model, which has a feature map between them.
    """
    transformers = []
    while isinstance(model := without_search(model), Pipeline):
        if len(model) > 1:
            transformers.append(model[:-1])
        model = model[-1]
    if hasattr(model, "fit"):
        check_is_fitted(model)
    estimator = getattr(model, "best_estimator_", model)
    if not isinstance(estimator, KernelEstimator | LinearSVC | LinearSVR):
        raise TypeError(f"This needs one of dualsvm's estimators, not {type(model).__module__}.{type(model).__name__}.")
    return transformers, model, estimator


def _parameters(estimator: Any) -> dict[str, Any]:
    """With Python's numbers. A float32 from a grid would round the checks, and JSON takes no number of NumPy's."""
    parameters = estimator.get_params(deep=False)
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in parameters.items()}


def _hyperplanes(w: Matrix, b: Any) -> Model:
    """A linear estimator's weights as a `Model`. Each row of `w` is a machine."""
    w = np.atleast_2d(w)
    return Model(Linear(), np.arange(len(w)), w, np.array([len(w)]), np.eye(len(w)), np.zeros(len(w)) + b)


def _positions(y: Any, n: int, labels: list[Any]) -> Index:
    found, codes = check_labels(y, n)
    known = {label: code for code, label in enumerate(labels)}
    return np.array([known.get(label, -1) for label in found.tolist()])[codes]


def _names(inputs: Rows, transformers: list[Any], estimator: Any) -> list[str]:
    if len(getattr(inputs, "shape", ())) != 2:
        return []
    try:
        return list(map(str, transformers[-1].get_feature_names_out() if transformers else estimator.feature_names_in_))
    except AttributeError:
        return [f"x{j}" for j in range(inputs.shape[1])]
