"""`save` and `load`: estimators, pipelines and table models as the records that docs/model-file.md lists."""

import dataclasses
import os
import re
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

import dualsvm
from dualsvm.estimators.parameters import check_parameters
from dualsvm.kernels.formulas import Kernel
from dualsvm.model import file
from dualsvm.model.file import Record, need, need_array
from dualsvm.model.model import Model, Optimality
from dualsvm.model.predictor import TASKS, Predictor, from_record
from dualsvm.model.steps import SCALERS, FeatureMap

FITTED = re.compile(r"[a-zA-Z]\w*_")  # scikit-learn's names for what a fit has learned.
STEERING = ("cv", "scoring", "preprocessor")  # Parameters that a fitted model does not need in order to predict.


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file of arrays and JSON. It is written whole or not at all.

    `model` is one of dualsvm's estimators, a pipeline of scikit-learn's scalers that ends in one, or a `TableModel`.

    >>> import tempfile
    >>> from dualsvm import SVC
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(SVC().fit([[0], [1], [3], [4]], ["low", "low", "high", "high"]), f"{folder}/sizes.dsvm")
    ...     load(f"{folder}/sizes.dsvm").predict([[5]])
    array(['high'], dtype='<U4')
    """
    as_predictor(model)  # It refuses what no file can hold.
    file.write(path, model, _pack)


def load(path: str | os.PathLike[str]) -> Any:
    """Return what `save` wrote. No code in the file is run, and a file with any fault raises ValueError.

    >>> import tempfile
    >>> from dualsvm import SVR
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(SVR(C=2).fit([[0], [1], [2]], [0, 1, 2]), f"{folder}/line.dsvm")
    ...     load(f"{folder}/line.dsvm")
    SVR(C=2)
    """
    model = file.read(path, _unpack)
    need(_is_table(model) or is_estimator(model) or type(model) is Pipeline, f"{path} holds no model.")
    return model


def as_predictor(model: Any) -> Predictor:
    """What a fitted model computes. A table model's starts from its cleaned features, and ends in the user's terms."""
    if _is_table(model):
        predictor = as_predictor(model.estimator)
        if model.task == "regression":
            return predictor.rescaled(model.target.scale, model.target.mean)
        labels = ["outlier", "normal"] if model.target is None else model.target.labels
        return dataclasses.replace(predictor, classes_=np.array(labels))
    if type(model) is Pipeline:
        *scalers, (name, last) = model.steps
        steps = [(key, step if _is_skipped(step) else _pack_scaler(step)) for key, step in scalers]
        return from_record({"$": "pipeline", "steps": [*steps, (name, as_predictor(last))]})
    if not is_estimator(model):
        raise TypeError(
            "This takes one of dualsvm's own estimators, a pipeline of scalers that ends in one, or a TableModel, not"
            f" {type(model).__name__}. Of a GridSearchCV, give its best_estimator_. The model is the first argument."
        )
    record = _record("estimator", model)
    fitted = record["fitted"]
    if callable(kernel := getattr(fitted.get("model_"), "kernel", None)) and not isinstance(kernel, Kernel):
        raise _holds_no_code(kernel)
    if "best_estimator_" in fitted:
        fitted["best_estimator_"] = as_predictor(fitted["best_estimator_"])
    return from_record(record)


def without_search(model: Any) -> Any:
    """What a search chose, unless it adds a map of its own."""
    while hasattr(model, "best_estimator_") and not hasattr(model, "feature_map_"):
        model = model.best_estimator_
    return model


def is_estimator(value: Any) -> bool:
    """Whether `value` is one of ours. A subclass is not, since its code would be lost."""
    name = type(value).__name__
    return name in TASKS and type(value) is getattr(dualsvm, name)


def _is_scaler(value: Any) -> bool:
    name = type(value).__name__
    return name in SCALERS and type(value) is getattr(preprocessing, name)


def _is_table(value: Any) -> bool:
    # By its name first: the tables are slow to import, and estimators do not need them.
    return type(value).__name__ == "TableModel" and type(value) is dualsvm.tables.TableModel


def _is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | np.integer | str | range | np.ndarray | None)


def _holds_no_code(function: Any) -> ValueError:
    return ValueError(
        f"A model file holds no code, so it cannot hold {getattr(function, '__name__', type(function).__name__)}. Use a"
        " kernel from dualsvm.kernels or kernel='precomputed', or pickle the model."
    )


def _record(kind: str, estimator: Any) -> Record:
    name = type(estimator).__name__
    parameters = estimator.get_params(deep=False)
    fitted = {key: value for key, value in vars(estimator).items() if FITTED.fullmatch(key) and key not in parameters}
    if not fitted:
        raise NotFittedError(f"This {name} is not fitted yet. Call fit first.")
    return {"$": kind, "class": name, "parameters": parameters, "fitted": fitted}


def _pack(value: Any) -> Record:
    if is_estimator(value):
        return _pack_estimator(value)
    if _is_scaler(value):
        return _pack_scaler(value)
    if type(value) is Pipeline:
        return {"$": "pipeline", "steps": value.steps}
    if _is_table(value):
        return {"$": "table", "state": value.to_state()}
    if isinstance(value, Model):
        return {"$": "model"} | value.fields()
    if isinstance(value, FeatureMap):
        return {"$": "feature_map"} | vars(value)
    if isinstance(value, Optimality):
        return {"$": "optimality"} | value._asdict()
    if isinstance(value, Kernel) and value.is_builtin:
        return {"$": "kernel", "class": type(value).__name__, "parameters": value.get_params()}
    if isinstance(value, np.random.RandomState) and value.get_state(legacy=False)["bit_generator"] == "MT19937":
        _, key, position, has_gauss, gauss = value.get_state()
        return {"$": "mt19937", "key": key, "position": position, "has_gauss": has_gauss, "gauss": gauss}
    if callable(value):
        raise _holds_no_code(value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic):  # A grid given as a pandas Series.
        return {"$": "tuple", "items": np.asarray(value).tolist()}
    raise ValueError(
        f"A model file cannot hold {value!r:.80}, of type {type(value).__name__}. Use numbers and strings."
    )


def _pack_scaler(scaler: Any) -> Record:
    if not _is_scaler(scaler):
        raise TypeError(
            f"Before its last step, a pipeline may hold only {', '.join(SCALERS)}: not {type(scaler).__name__}. Apply"
            " that step yourself and give the rest of the pipeline, or pickle the whole."
        )
    return _record("scaler", scaler) | {"output": getattr(scaler, "_sklearn_output_config", {}).get("transform")}


def _pack_estimator(estimator: Any) -> Record:
    record = _record("estimator", estimator)
    try:
        _check_for_refit(estimator)
    except ValueError as error:
        raise ValueError(f"This {record['class']} would not load again: {error}") from error
    parameters = record["parameters"]
    for key in STEERING:
        # Its description stays, so that fitting again stops with an error instead of searching in another way.
        if not _is_plain(parameters.get(key)):
            parameters[key] = f"not saved: {getattr(parameters[key], '__name__', parameters[key])!s:.200}"
    if getattr(estimator, "_multipliers", None):
        record["multipliers"] = estimator._multipliers
    return record


def _unpack(record: Record) -> Any:
    match record["$"]:
        case "estimator":
            need(record["class"] in TASKS, f"this release has no estimator called {record['class']}")
            estimator = _rebuild(getattr(dualsvm, record["class"]), record)
            if "multipliers" in record:
                estimator._multipliers = record["multipliers"]
            as_predictor(estimator)  # It checks what the estimator has learned.
            _check_for_refit(estimator)
            return estimator
        case "scaler":
            need(record["class"] in SCALERS, f"this release has no scaler {record['class']}")
            return _rebuild(getattr(preprocessing, record["class"]), record).set_output(transform=record["output"])
        case "pipeline":
            as_predictor(pipeline := Pipeline(record["steps"]))
            return pipeline
        case "table":
            return dualsvm.tables.TableModel.from_state(record["state"])
        case "mt19937":
            need(record["key"].shape == (624,) and 0 <= record["position"] <= 624, "a random state is out of range")
            state = np.random.RandomState(0)
            state.set_state(("MT19937", record["key"], record["position"], record["has_gauss"], record["gauss"]))
            return state
    return from_record(record)


def _rebuild(kind: Any, record: Record) -> Any:
    estimator = kind(**record["parameters"])
    for key, value in record["fitted"].items():
        need(FITTED.fullmatch(key) and not callable(getattr(kind, key, None)), f"{key} is no attribute")
        vars(estimator)[key] = value
    return estimator


def _check_for_refit(estimator: Any) -> None:
    """What a new fit reads, and a predictor does not."""
    if "best_estimator_" not in vars(estimator):  # A search may have lost its STEERING.
        check_parameters(estimator)
    multipliers = getattr(estimator, "_multipliers", [])
    need(isinstance(multipliers, list), "the multipliers are not a list")
    for values in multipliers:
        need_array(values, "multipliers", np.float64, *values.shape)
