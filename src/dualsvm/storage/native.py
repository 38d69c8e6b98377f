"""`save` and `load`: each of our objects as a record of the model file. docs/model-file.md lists their fields."""

import dataclasses
import os
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from dualsvm.formats import model_file
from dualsvm.formats.libsvm_model import ImportedModel
from dualsvm.formats.model_file import Record, need
from dualsvm.kernels.formulas import BUILTIN, Kernel
from dualsvm.model.model import Model
from dualsvm.solvers.problems import Optimality
from dualsvm.storage import checks

# Loading builds nothing but these. Each has its module, and the check of its fitted attributes.
ESTIMATORS: dict[str, tuple[str, Callable[[Any], None]]] = {
    "SVC": ("classifiers", checks.kernel_estimator),
    "NuSVC": ("classifiers", checks.kernel_estimator),
    "SVR": ("regressors", checks.kernel_estimator),
    "NuSVR": ("regressors", checks.kernel_estimator),
    "OneClassSVM": ("one_class", checks.kernel_estimator),
    "LSSVC": ("least_squares", checks.kernel_estimator),
    "LSSVR": ("least_squares", checks.kernel_estimator),
    "LinearSVC": ("linear", checks.linear_estimator),
    "LinearSVR": ("linear", checks.linear_estimator),
    "SVCCV": ("search", checks.search),
    "SVRCV": ("search", checks.search),
}
FITTED = re.compile(r"[a-zA-Z]\w*_")  # scikit-learn's names for what a fit has learned.
STEERING = ("cv", "scoring")  # Parameters that a fitted model does not need in order to predict.


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or a `TableModel` to one file of arrays and JSON. It is written whole or not at all.

    >>> import tempfile
    >>> from dualsvm import SVC
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(SVC().fit([[0], [1], [3], [4]], ["low", "low", "high", "high"]), f"{folder}/sizes.dsvm")
    ...     load(f"{folder}/sizes.dsvm").predict([[5]])
    array(['high'], dtype='<U4')
    """
    if not _is_model(model):
        raise TypeError(
            f"save(model, path) takes one of dualsvm's own estimators or a TableModel, not {type(model).__name__}."
            " Of a Pipeline or a GridSearchCV, save the estimator inside, or pickle the whole."
        )
    model_file.write(path, model, _pack)


def load(path: str | os.PathLike[str]) -> Any:
    """Return what `save` wrote. No code in the file is run, and a file with any fault raises ValueError.

    >>> import tempfile
    >>> from dualsvm import SVR
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(SVR(C=2).fit([[0], [1], [2]], [0, 1, 2]), f"{folder}/line.dsvm")
    ...     load(f"{folder}/line.dsvm")
    SVR(C=2)
    """
    model = model_file.read(path, _unpack)
    need(_is_model(model), f"{path} holds no model.")
    return model


def estimator_class(name: str) -> Any:
    need(name in ESTIMATORS, f"this release has no estimator called {name}; a newer one may have written the file")
    return getattr(import_module(f"dualsvm.estimators.{ESTIMATORS[name][0]}"), name)


def is_estimator(value: Any) -> bool:
    """Whether `value` is one of ours. A subclass is not, since its code would be lost."""
    name = type(value).__name__
    return name in ESTIMATORS and type(value) is estimator_class(name)


def _table_class() -> Any:
    return import_module("dualsvm.tables").TableModel  # Slow to import, and estimators do not need it.


def _is_model(value: Any) -> bool:
    return is_estimator(value) or (type(value).__name__ == "TableModel" and type(value) is _table_class())


def _pack(value: Any) -> Record:
    name = type(value).__name__
    if is_estimator(value):
        return _pack_estimator(value)
    if _is_model(value):
        return {"$": "table", "state": value.to_state()}
    if type(value) in (Model, ImportedModel):
        return {"$": "model"} | {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Optimality):
        return {"$": "optimality"} | value._asdict()
    if isinstance(value, Kernel) and value.is_builtin:
        return {"$": "kernel", "class": name, "parameters": value.get_params()}
    if isinstance(value, np.random.RandomState) and value.get_state(legacy=False)["bit_generator"] == "MT19937":
        _, key, position, has_gauss, gauss = value.get_state()
        return {"$": "mt19937", "key": key, "position": position, "has_gauss": has_gauss, "gauss": gauss}
    if callable(value):
        raise ValueError(
            f"A model file holds no code, so it cannot hold {getattr(value, '__name__', name)}. Use a kernel from"
            " dualsvm.kernels or kernel='precomputed', or pickle the model."
        )
    if hasattr(value, "__array__") and not isinstance(value, np.generic):  # A grid given as a pandas Series.
        return {"$": "tuple", "items": np.asarray(value).tolist()}
    raise ValueError(f"A model file cannot hold {value!r:.80}, of type {name}. Use numbers and strings.")


def _pack_estimator(estimator: Any) -> Record:
    name, parameters = type(estimator).__name__, estimator.get_params(deep=False)
    fitted = {key: value for key, value in vars(estimator).items() if FITTED.fullmatch(key) and key not in parameters}
    if not fitted:
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {name} is not fitted yet. Call fit before saving it.")
    if callable(kernel := getattr(fitted.get("model_"), "kernel", None)):
        _pack(kernel)  # Its refusal is the one to give, since the rows of a callable kernel may be anything.
    try:
        ESTIMATORS[name][1](estimator)
    except ValueError as error:
        raise ValueError(f"This {name} would not load again: {error}") from error
    for key in STEERING:
        # Its description stays, so that fitting again stops with an error instead of searching in another way.
        if not isinstance(parameters.get(key), int | np.integer | str | list | tuple | None):
            parameters[key] = f"not saved: {getattr(parameters[key], '__name__', parameters[key])!s:.200}"
    record = {"$": "estimator", "class": name, "parameters": parameters, "fitted": fitted}
    if getattr(estimator, "_multipliers", None):
        record["multipliers"] = estimator._multipliers
    return record


def _unpack(record: Record) -> Any:
    match record.pop("$"):
        case "estimator":
            return _unpack_estimator(record)
        case "table":
            return _table_class().from_state(record["state"])
        case "model":
            return (ImportedModel if "order" in record else Model)(**record)
        case "optimality":
            return Optimality(float(record["kkt_violation"]), float(record["duality_gap"]), bool(record["converged"]))
        case "kernel":
            need(record["class"] in BUILTIN, f"this release has no kernel called {record['class']}")
            return BUILTIN[record["class"]](**record["parameters"])
        case "mt19937":
            need(record["key"].shape == (624,) and 0 <= record["position"] <= 624, "a random state is out of range")
            state = np.random.RandomState(0)
            state.set_state(("MT19937", record["key"], record["position"], record["has_gauss"], record["gauss"]))
            return state
        case kind:
            raise ValueError(f"this release does not know records of the kind {kind!r}")


def _unpack_estimator(record: Record) -> Any:
    estimator = estimator_class(record["class"])(**record["parameters"])
    for key, value in record["fitted"].items():
        need(FITTED.fullmatch(key) and not callable(getattr(type(estimator), key, None)), f"{key} is no attribute")
        vars(estimator)[key] = value
    if "multipliers" in record:
        estimator._multipliers = record["multipliers"]
    ESTIMATORS[record["class"]][1](estimator)
    return estimator
