"""`save` and `load`: each of our objects as a record of the model file. docs/model-file.md lists their fields."""

import os
import re
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import dualsvm
from dualsvm.estimators.parameters import check_parameters
from dualsvm.kernels.formulas import BUILTIN, Kernel
from dualsvm.model import file
from dualsvm.model.file import Record, need
from dualsvm.model.model import Model, Optimality

# Loading builds no estimator but these.
ESTIMATORS = (
    "SVC",
    "NuSVC",
    "SVR",
    "NuSVR",
    "OneClassSVM",
    "LSSVC",
    "LSSVR",
    "LinearSVC",
    "LinearSVR",
    "SVCCV",
    "SVRCV",
)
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
    need(_is_model(model), f"{path} holds no model.")
    return model


def estimator_class(name: str) -> Any:
    need(name in ESTIMATORS, f"this release has no estimator called {name}; a newer one may have written the file")
    return getattr(dualsvm, name)


def is_estimator(value: Any) -> bool:
    """Whether `value` is one of ours. A subclass is not, since its code would be lost."""
    name = type(value).__name__
    return name in ESTIMATORS and type(value) is estimator_class(name)


def _table_class() -> Any:
    return dualsvm.tables.TableModel  # Slow to import, and estimators do not need it.


def _is_model(value: Any) -> bool:
    return is_estimator(value) or (type(value).__name__ == "TableModel" and type(value) is _table_class())


def _pack(value: Any) -> Record:
    name = type(value).__name__
    if is_estimator(value):
        return _pack_estimator(value)
    if _is_model(value):
        return {"$": "table", "state": value.to_state()}
    if isinstance(value, Model):
        return {"$": "model"} | value.fields()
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
        raise NotFittedError(f"This {name} is not fitted yet. Call fit before saving it.")
    if callable(kernel := getattr(fitted.get("model_"), "kernel", None)):
        _pack(kernel)  # Its refusal is the one to give, since the rows of a callable kernel may be anything.
    try:
        _check(estimator)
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
            return Model(**record)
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
    _check(estimator)
    return estimator


def _check(estimator: Any) -> None:
    """What must hold of a fitted estimator before compiled code, which checks no index, may read it."""
    if hasattr(estimator, "_plain"):
        _check_search(estimator)
    elif "model_" in vars(estimator):
        _check_kernel_estimator(estimator)
    else:
        _check_linear_estimator(estimator)


def _check_kernel_estimator(estimator: Any) -> None:
    width, k = _common(estimator)
    model = estimator.model_
    need(isinstance(model, Model), "model_ is not a model")
    count, machines = len(model.support), max(1, k * (k - 1) // 2)
    _array(model.support, "support", np.intp, count)
    _array(model.n_support, "n_support", np.intp, k)
    machines = machines if k > 1 else max(1, len(model.intercept))
    by_machine = k == 1 or (model.restricted and len(model.dual_coef) == machines)
    _array(model.dual_coef, "dual_coef", np.float64, machines if by_machine else k - 1, count)
    _array(model.intercept, "intercept", np.float64, machines)
    need(model.n_support.min() >= 0 and sum(model.n_support.tolist()) == count, "n_support does not add up")
    need(model.support.min(initial=0) >= 0, "support has a negative position")
    if isinstance(model.kernel, Kernel):
        _array(model.support_vectors, "support_vectors", np.float64, count, width, sparse=True)
    else:
        need(isinstance(model.kernel, str) and model.kernel == "precomputed", "the kernel is unknown")
        need(model.support.max(initial=0) < width, "support points past the training rows")
    if model.calibration is not None:
        _array(model.calibration, "calibration", np.float64, machines if k > 1 else -1, 2)
    if model.order is not None:
        _array(model.order, "order", np.intp, k if k > 1 else -1)
        need(np.array_equal(np.sort(model.order), np.arange(k)), "order does not list each class once")


def _check_linear_estimator(estimator: Any) -> None:
    width, k = _common(estimator)
    machines, intercept = k if k > 2 else 1, np.asarray(estimator.intercept_)
    # Users may assign these two, so any type of number will do.
    if k > 1:
        _array(estimator.coef_, "coef_", np.number, machines, width, sparse=True)
    else:
        _array(estimator.coef_, "coef_", np.number, width)
    _array(intercept, "intercept_", np.number, *([machines] if intercept.ndim else []))
    multipliers = getattr(estimator, "_multipliers", [])
    need(isinstance(multipliers, list), "the multipliers are not a list")
    for values in multipliers:
        _array(values, "multipliers", np.float64, *values.shape)


def _check_search(estimator: Any) -> None:
    # The estimator inside has a check of its own.
    need(type(estimator.best_estimator_) is estimator._plain, "best_estimator_ does not suit the search")


def _common(estimator: Any) -> tuple[int, int]:
    """Return the number of features, and the number of classes or else 1."""
    check_parameters(estimator)
    width, names = estimator.n_features_in_, vars(estimator).get("feature_names_in_")
    need(isinstance(width, int | np.integer) and 0 < width < 2**63, "n_features_in_ is not a positive number")
    need(names is None or np.shape(names) == (width,), "feature_names_in_ has the wrong length")
    need(isinstance(vars(estimator).get("optimality_", Optimality(0, 0, True)), Optimality), "optimality_ is wrong")
    if not is_classifier(estimator):
        return width, 1
    classes = estimator.classes_
    need(isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes) > 1, "classes_ has the wrong shape")
    need(len(set(classes.tolist())) == len(classes), "a class is repeated")
    return width, len(classes)


def _array(value: Any, name: str, kind: Any, *shape: int, sparse: bool = False) -> None:
    is_array = type(value) is np.ndarray or (sparse and sp.issparse(value))
    need(is_array and np.issubdtype(value.dtype, kind), f"{name} is not an array of {kind.__name__}")
    need(value.shape == shape, f"{name} has the shape {value.shape}, which does not suit the rest of the model")
    entries = value.data if sp.issparse(value) else value
    with np.errstate(all="ignore"):  # A sum needs no memory, and seldom overflows.
        need(np.isfinite(entries.sum()) or np.isfinite(entries).all(), f"{name} holds NaN or infinity")
