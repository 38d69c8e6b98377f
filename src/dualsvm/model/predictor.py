"""A fitted model with no more than it takes to answer: what `load_predictor` returns, and what the exports read."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.kernels.formulas import BUILTIN, Kernel, Linear
from dualsvm.model import file
from dualsvm.model.file import Record, need, need_array
from dualsvm.model.intervals import NO_INTERVALS, Intervals
from dualsvm.model.model import LinearModel, Model, Optimality, squeezed
from dualsvm.model.steps import FeatureMap, Step, check_map, scaler_of
from dualsvm.rows import Matrix, Rows, canonical

# The estimators that a file may hold, by their task. Loading builds no others.
TASKS = {
    **dict.fromkeys(["SVC", "NuSVC", "LSSVC", "LinearSVC", "SVCCV", "AutoSVC"], "classification"),
    **dict.fromkeys(["SVR", "NuSVR", "LSSVR", "LinearSVR", "SVRCV", "AutoSVR"], "regression"),
    "OneClassSVM": "outliers",
}


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A fitted model that answers with NumPy and SciPy alone. `load_predictor` makes one.

    It has those of `predict`, `decision_function`, `predict_proba`, `score_samples` and `predict_interval` that its
    estimator had. Each takes an array, a list of rows, a SciPy sparse matrix or a data frame. Threads may share it.

    Attributes
    ----------
    task : "classification", "regression" or "outliers"
    n_features_in_ : int
    feature_names_in_ : array of str, or None if the model was not fitted on a data frame
    classes_ : array of the labels. For outliers it is [-1, 1], and for regression None.
    """

    task: str
    model: Model
    n_features_in_: int
    feature_names_in_: Matrix | None
    classes_: Matrix | None
    steps: tuple[Step, ...] = ()
    intervals: Intervals | None = None  # Of the rows as they are before the last step.
    break_ties: bool = False
    by_pair: bool = False  # Whether `decision_function` has a column for each pair of classes.
    class_weight: Any = None  # These two are the estimator's. They say how its answers should be judged.
    nu: float | None = None

    def __repr__(self) -> str:
        return f"<Predictor for {self.task} on {self.n_features_in_} features, with the kernel {self.model.kernel!r}>"

    def predict(self, X: Any) -> Matrix:
        """A label or a number for each row."""
        rows = self._rows(X)
        if self.classes_ is None:
            return squeezed(self.model.decision(rows))
        if self.model.predicts_most_probable:
            return self.classes_[self.model.probabilities(rows).argmax(axis=1)]
        if self.break_ties:
            return self.classes_[self.model.scores(rows).argmax(axis=1)]
        return self.classes_[self.model.classify(rows)]

    @property
    def decision_function(self) -> Any:
        """The method that gives the decision values, in the shape that the estimator gave them."""
        _offer(self.task != "regression", "A regression model has no decision_function. Use predict.")
        by_class = len(self.model.n_support) > 2 and not self.by_pair
        return lambda X: squeezed((self.model.scores if by_class else self.model.decision)(self._rows(X)))

    @property
    def predict_proba(self) -> Any:
        """The method that gives a probability for each class in `classes_`."""
        _offer(self.model.calibration is not None, "predict_proba needs a model fitted with probability=True.")
        return lambda X: self.model.probabilities(self._rows(X))

    @property
    def score_samples(self) -> Any:
        """The method that gives the decision values of a model of outliers, without their offset."""
        _offer(self.task == "outliers", "Only a model of outliers has score_samples.")
        return lambda X: self.decision_function(X) - self.model.intercept

    @property
    def predict_interval(self) -> Any:
        """The method that gives a low and a high value for each row, at a `coverage`."""
        intervals = self.intervals
        if intervals is None:
            raise AttributeError(NO_INTERVALS)

        def predict_interval(X: Any, coverage: float = 0.9) -> Matrix:
            rows = self._rows(X, self.steps[:-1])
            return intervals.around(squeezed(self.model.decision(self.steps[-1].transform(rows))), rows, coverage)

        return predict_interval

    def compact(self) -> "Predictor":
        """The same answers. A linear kernel keeps its weights, and drops its support vectors."""
        if not isinstance(self.model.kernel, Linear):
            return self
        return dataclasses.replace(self, model=LinearModel.from_vectors(self.model))

    def rescaled(self, scale: float, mean: float) -> "Predictor":
        """A regression that answers `scale` times as much, plus `mean`."""
        model = self.model
        changes: dict[str, Any] = {"dual_coef": scale * model.dual_coef, "intercept": scale * model.intercept + mean}
        if isinstance(model, LinearModel):
            changes["weights"] = scale * model.w[0], model.w[1]
        intervals = self.intervals
        if intervals:
            intervals = dataclasses.replace(
                intervals, scale=scale * intervals.scale, mean=scale * intervals.mean + mean
            )
        return dataclasses.replace(self, model=dataclasses.replace(model, **changes), intervals=intervals)

    def behind(self, step: Step, width: int, names: Matrix | None) -> "Predictor":
        """The same, for rows of `width` features that go through `step` first."""
        given = width if step.columns is None else len(step.columns)
        need(given == self.n_features_in_, "a step does not give as many features as the next one takes")
        return dataclasses.replace(self, steps=(step, *self.steps), n_features_in_=width, feature_names_in_=names)

    def _rows(self, X: Any, steps: tuple[Step, ...] | None = None) -> Rows:
        """Rows as a user gives them, as the kernel sees them; or after only some `steps`."""
        names = list(getattr(X, "columns", ()))
        expected = [] if self.feature_names_in_ is None else self.feature_names_in_.tolist()
        if expected and any(isinstance(name, str) for name in names) and names != expected:
            raise ValueError(f"The feature names should match those of the fit, in their order: {expected!s:.300}")
        if np.iscomplexobj(X := X if sp.issparse(X) else np.asarray(X)):
            raise ValueError("Complex data is not supported.")
        if X.ndim != 2 or not X.shape[0]:
            raise ValueError(f"X must be 2-D, with at least one row, but has the shape {X.shape}. For one, use [row].")
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"X has {X.shape[1]} features, but the model expects {self.n_features_in_}.")
        X = canonical(X) if sp.issparse(X) else X if X.dtype.kind in "biuf" else X.astype(np.float64)
        if not np.isfinite(X.data if sp.issparse(X) else X).all():
            raise ValueError("X contains NaN or infinity.")
        for step in self.steps if steps is None else steps:
            X = step.transform(X)
        return X


def _offer(condition: bool, reason: str) -> None:
    """Make `hasattr` false for a method that does not apply."""
    if not condition:
        raise AttributeError(reason)


def load_predictor(path: str | os.PathLike[str]) -> Predictor:
    """Open a file that `save` wrote, for prediction only. It imports only NumPy and SciPy, and compiles nothing.

    The labels are the estimator's, and the values agree to rounding. A table model raises ValueError.

    >>> import tempfile
    >>> from dualsvm import SVC, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(SVC().fit([[0], [1], [3], [4]], ["low", "low", "high", "high"]), f"{folder}/sizes.dsvm")
    ...     load_predictor(f"{folder}/sizes.dsvm").predict([[5]])
    array(['high'], dtype='<U4')
    """
    root = file.read(path, from_record)
    if isinstance(root, dict) and root.get("$") == "table":
        raise ValueError(
            f"{path} is a table model, and cleaning a table needs Polars. Use dualsvm.load, or dualsvm export for the"
            " model of its cleaned features."
        )
    need(isinstance(root, Predictor), f"{path} holds no model.")
    return root.compact()


def from_record(record: Record) -> Any:
    """Build and check what a record of the file stands for. An estimator or a pipeline becomes a `Predictor`."""
    fields = {key: value for key, value in record.items() if key != "$"}
    match record["$"]:
        case "estimator":
            need(record["class"] in TASKS, f"this release has no estimator called {record['class']}")
            parameters = record["parameters"]
            predictor = _from_estimator(TASKS[record["class"]], parameters, record["fitted"])
            return dataclasses.replace(predictor, class_weight=parameters.get("class_weight"), nu=parameters.get("nu"))
        case "pipeline":
            return _from_steps([step for _, step in record["steps"] if step not in (None, "passthrough")])
        case "model":
            return Model(**fields)
        case "feature_map":
            return FeatureMap(**fields)
        case "optimality":
            return Optimality(float(record["kkt_violation"]), float(record["duality_gap"]), bool(record["converged"]))
        case "kernel":
            need(record["class"] in BUILTIN, f"this release has no kernel called {record['class']}")
            return BUILTIN[record["class"]](**record["parameters"])
        case "scaler" | "table" | "mt19937":
            return record
        case kind:
            raise ValueError(f"this release does not know records of the kind {kind!r}")


def _from_steps(steps: list[Any]) -> Predictor:
    *scalers, predictor = steps
    need(isinstance(predictor, Predictor), "a pipeline does not end in an estimator")
    for record in reversed(scalers):
        need(isinstance(record, dict) and record["$"] == "scaler", "a step of a pipeline is not a scaler")
        width, names = _inputs(record["fitted"])
        predictor = predictor.behind(scaler_of(record, width), width, names)
    return predictor


def _from_estimator(task: str, parameters: dict[str, Any], fitted: dict[str, Any]) -> Predictor:
    """These checks must pass before compiled code, which checks no index, may read the estimator."""
    need(isinstance(fitted.get("optimality_", Optimality(0, 0, True)), Optimality), "optimality_ is wrong")
    if "best_estimator_" in fitted:
        return _from_search(task, fitted)
    width, names = _inputs(fitted)
    classes = np.array([-1, 1]) if task == "outliers" else None
    k = 1
    if task == "classification":
        classes = fitted["classes_"]
        need(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes) > 1, "classes_ has the wrong shape")
        k = len(classes)
        need(len(set(classes.tolist())) == k, "a class is repeated")
    model = _checked(fitted["model_"], width, k) if "model_" in fitted else _from_weights(fitted, width, k)
    break_ties = k > 2 and bool(parameters.get("break_ties"))
    by_pair = parameters.get("decision_function_shape") == "ovo"
    return Predictor(task, model, width, names, classes, break_ties=break_ties, by_pair=by_pair)


def _from_search(task: str, fitted: dict[str, Any]) -> Predictor:
    best = fitted["best_estimator_"]
    need(isinstance(best, Predictor) and best.task == task, "best_estimator_ does not suit the search")
    if "feature_map_" not in fitted:
        return best
    width, names = _inputs(fitted)
    check_map(fitted["feature_map_"], width)
    if task == "regression":
        if arrays := fitted.get("intervals_"):
            best = dataclasses.replace(best, intervals=Intervals(**arrays, scale=1.0, mean=0.0))
        best = best.rescaled(float(fitted["target_scale_"]), float(fitted["target_mean_"]))
    return best.behind(fitted["feature_map_"], width, names)


def _inputs(fitted: dict[str, Any]) -> tuple[int, Matrix | None]:
    """The number of features, and their names."""
    width = fitted["n_features_in_"]
    names = fitted.get("feature_names_in_")
    need(isinstance(width, int | np.integer) and 0 < width < 2**63, "n_features_in_ is not a positive number")
    need(names is None or names.shape == (width,), "feature_names_in_ has the wrong length")
    return int(width), names


def _checked(model: Any, width: int, k: int) -> Model:
    need(isinstance(model, Model), "model_ is not a model")
    count = len(model.support)
    machines = k * (k - 1) // 2 if k > 1 else max(1, len(model.intercept))
    by_machine = k == 1 or (model.restricted and len(model.dual_coef) == machines)
    need_array(model.support, "support", np.intp, count)
    need_array(model.n_support, "n_support", np.intp, k)
    need_array(model.dual_coef, "dual_coef", np.float64, machines if by_machine else k - 1, count)
    need_array(model.intercept, "intercept", np.float64, machines, infinite=True)  # LIBSVM's can be.
    need(model.n_support.min() >= 0 and sum(model.n_support.tolist()) == count, "n_support does not add up")
    need(model.support.min(initial=0) >= 0, "support has a negative position")
    if isinstance(model.kernel, Kernel):
        need_array(model.support_vectors, "support_vectors", np.float64, count, width, sparse=True)
    else:
        need(isinstance(model.kernel, str) and model.kernel == "precomputed", "the kernel is unknown")
        need(model.support.max(initial=0) < width, "support points past the training rows")
    if model.calibration is not None:
        need_array(model.calibration, "calibration", np.float64, machines if k > 1 else -1, 2)
    if model.order is not None:
        need_array(model.order, "order", np.intp, k if k > 1 else -1)
        need(np.array_equal(np.sort(model.order), np.arange(k)), "order does not list each class once")
    return model


def _from_weights(fitted: dict[str, Any], width: int, k: int) -> LinearModel:
    """Users may assign `coef_` and `intercept_`, so any type of number will do."""
    machines = k if k > 2 else 1
    coef = fitted["coef_"]
    intercept = np.asarray(fitted["intercept_"])
    need_array(coef, "coef_", np.number, *([machines, width] if k > 1 else [width]), sparse=k > 1)
    need_array(intercept, "intercept_", np.number, *([machines] if intercept.ndim else []))
    w = canonical(coef.T) if sp.issparse(coef) else np.asarray(coef, np.float64).reshape(machines, width).T
    if (calibration := fitted.get("calibration_")) is not None:
        need_array(calibration, "calibration_", np.float64, k if k > 1 else -1, 3)
    decisions = {"one_vs_rest": k > 2, "calibration": calibration, "by_votes": not fitted.get("most_probable_")}
    return LinearModel.of((w, None), intercept + np.zeros(machines), k, **decisions)
