"""What must hold of a fitted estimator before compiled code, which checks no index, may read it."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.formats.libsvm_model import ImportedModel
from dualsvm.formats.model_file import need
from dualsvm.kernels.formulas import Kernel
from dualsvm.model.model import Model
from dualsvm.solvers.problems import Optimality


def kernel_estimator(estimator: Any) -> None:
    width, k = _common(estimator)
    model = estimator.model_
    need(isinstance(model, Model), "model_ is not a model")
    count, machines = len(model.support), max(1, k * (k - 1) // 2)
    _array(model.support, "support", np.intp, count)
    _array(model.n_support, "n_support", np.intp, k)
    _array(model.dual_coef, "dual_coef", np.float64, max(1, k - 1), count)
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
    if isinstance(model, ImportedModel):
        _array(model.order, "order", np.intp, k if k > 1 else -1)
        need(np.array_equal(np.sort(model.order), np.arange(k)), "order does not list each class once")


def linear_estimator(estimator: Any) -> None:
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


def search(estimator: Any) -> None:
    # The estimator inside has a check of its own.
    need(type(estimator.best_estimator_) is estimator._plain, "best_estimator_ does not suit the search")


def _common(estimator: Any) -> tuple[int, int]:
    """Return the number of features, and the number of classes or else 1."""
    from sklearn.base import is_classifier

    from dualsvm.estimators.parameters import check_parameters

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
