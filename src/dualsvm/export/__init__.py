"""A fitted model as an ONNX graph or a scikit-learn estimator, and our estimators in the place of scikit-learn's."""

import contextlib
import copy
import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.ensemble import VotingClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline

import dualsvm
from dualsvm.estimators.storage import as_predictor, without_search
from dualsvm.kernels.formulas import Linear
from dualsvm.libsvm.model import has_kernel, libsvm_form
from dualsvm.model.intervals import NO_INTERVALS
from dualsvm.model.model import LinearModel, Model
from dualsvm.model.numpy_gram import dense
from dualsvm.model.predictor import Predictor

ORIGINALS = {name: getattr(svm, name) for name in svm.__all__}  # As they were before any patch.
USE_ONNX = "Use dualsvm.to_onnx or dualsvm.load_predictor, which can."


def to_onnx(model: Any, *, dtype: Any = np.float64, coverage: float | None = None) -> Any:
    """Return a fitted model as an `onnx.ModelProto`. It needs the extra `onnx`.

    The input "X" is a dense matrix of `dtype`. The first output, "prediction", is what `predict` gives. "decision" and
    "probabilities" follow, if the model has them. With float64 the values agree to rounding. With float32 the kernel's
    exponential is float32 too, which is up to three times as fast; all sums stay float64.
    With a `coverage`, the output "interval" is what `predict_interval` gives.
    A table model's graph starts from its cleaned features. The metadata names the "features" and the "classes".

    >>> graph = to_onnx(dualsvm.SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1])).graph
    >>> [output.name for output in graph.output]
    ['prediction', 'decision']
    """
    try:
        from dualsvm.export.operators import add_names, write_model
    except ModuleNotFoundError as error:
        raise ImportError("Exporting to ONNX needs the package onnx: pip install 'dualsvm[onnx]'") from error
    if np.dtype(dtype) not in (np.float64, np.float32):
        raise ValueError(f"dtype must be float64 or float32, not {np.dtype(dtype)}.")
    model = without_search(model)
    predictor = as_predictor(model).compact()
    if coverage is not None and predictor.intervals is None:
        raise ValueError(NO_INTERVALS)
    exported = write_model(predictor, dtype, coverage)
    features = model.cleaning.features if hasattr(model, "cleaning") else predictor.feature_names_in_
    add_names(exported, features=features, classes=predictor.classes_)
    return exported


def to_sklearn(model: Any) -> Any:
    """Return a fitted model as an estimator of `sklearn.svm`, or a pipeline, with the same values and labels.

    The result does not need dualsvm. A model that scikit-learn cannot express raises ValueError with the reason.

    >>> twin = to_sklearn(dualsvm.SVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]))
    >>> type(twin).__module__, twin.predict([[5]])
    ('sklearn.svm._classes', array([1]))
    """
    model = without_search(model)
    if isinstance(model, Pipeline):  # scikit-learn can run any step of its own.
        *steps, (name, last) = model.steps
        twin = copy.copy(model)
        twin.steps = [*copy.deepcopy(steps), (name, to_sklearn(last))]
        return twin
    predictor = as_predictor(model)
    _check_expressible(predictor)
    estimator = getattr(model, "final_estimator", model)
    if isinstance(predictor.model, LinearModel):
        return _linear(predictor, estimator)
    if predictor.task != "regression" or len(predictor.model.intercept) == 1:
        return _kernel(predictor, estimator, predictor.model)
    singles = [_kernel(predictor, estimator, predictor.model.machine(t)) for t in range(len(predictor.model.intercept))]
    several = MultiOutputRegressor(type(singles[0])(**singles[0].get_params()))
    return _fitted(several, predictor, estimators_=singles)


def _check_expressible(predictor: Predictor) -> None:
    model = predictor.model
    k = len(model.n_support)
    lacks = {
        "has no form of the feature map that an Auto model learns": bool(predictor.steps),
        f"has no kernel {model.kernel!r}": not has_kernel(model),
        "has another calibration, which its predict ignores": model.calibration is not None,
        "gives a tied vote to the lowest label, and this LIBSVM model to the first in its file": (
            k > 2 and model.order is not None and (model.order != np.arange(k)).any() and not predictor.break_ties
        ),
    }
    for reason, found in lacks.items():
        if found:
            raise ValueError(f"scikit-learn cannot express this model: it {reason}. {USE_ONNX}")


def _unfitted(name: str, estimator: Any, **parameters: Any) -> Any:
    """scikit-learn's estimator of this name, with the parameters that it shares with ours."""
    twin = ORIGINALS[name]()
    shared = twin.get_params().keys() & vars(estimator).keys() - {"probability"}
    return twin.set_params(**{key: vars(estimator)[key] for key in shared} | parameters)


def _fitted(twin: Any, predictor: Predictor, **attributes: Any) -> Any:
    attributes["n_features_in_"] = predictor.n_features_in_
    if predictor.feature_names_in_ is not None:
        attributes["feature_names_in_"] = predictor.feature_names_in_
    if predictor.task == "classification":
        attributes["classes_"] = predictor.classes_
    vars(twin).update(copy.deepcopy(attributes))
    return twin


def _linear(predictor: Predictor, estimator: Any) -> Any:
    classifies = predictor.task == "classification"
    coef = predictor.model.w[0].T
    coef = coef.tocsr() if sp.issparse(coef) else coef if classifies else coef[0]
    twin = _unfitted("LinearSVC" if classifies else "LinearSVR", estimator)
    return _fitted(
        twin, predictor, coef_=coef, intercept_=predictor.model.intercept, n_iter_=getattr(estimator, "n_iter_", 0)
    )


def _kernel(predictor: Predictor, estimator: Any, model: Model) -> Any:
    """scikit-learn has no constructor for a fitted SVM, so this sets what its `fit` does, private names included."""
    width = predictor.n_features_in_
    has_fewer_weights = isinstance(model.kernel, Linear) and len(model.intercept) < len(model.support)
    model = libsvm_form(LinearModel.from_vectors(model) if has_fewer_weights else model, width)
    k = len(model.n_support)
    kernel = model.kernel
    parameters = {"kernel": kernel} if kernel == "precomputed" else {"kernel": kernel.name, **vars(kernel)}
    name = type(estimator).__name__
    twin = _unfitted(name if name in ORIGINALS else "SVC" if k > 1 else "SVR", estimator, **parameters)
    is_sparse = sp.issparse(model.support_vectors)
    vectors, dual_coef = _as_sparse(model) if is_sparse else _as_dense(model)
    sign = -1 if k == 2 else 1  # Inside, the positive side is always the first class.
    attributes = {
        "support_": model.support.astype(np.int32),
        "support_vectors_": vectors,
        "dual_coef_": dual_coef,
        "intercept_": model.intercept,
        "fit_status_": 0,
        "n_iter_": getattr(estimator, "n_iter_", 0),
        "shape_fit_": (width, width) if kernel == "precomputed" else getattr(estimator, "shape_fit_", (0, width)),
        "_n_support": np.resize(model.n_support, max(2, k)).astype(np.int32),
        "_dual_coef_": sign * dual_coef,
        "_intercept_": sign * model.intercept,
        "_gamma": parameters.get("gamma", 0.0),
        "_sparse": is_sparse,
        "_probA": np.empty(0),
        "_probB": np.empty(0),
        "_effective_probability": False,
        "class_weight_": getattr(estimator, "class_weight_", np.ones(k if k > 1 else 0)),
    }
    if predictor.task == "outliers":
        attributes["offset_"] = -model.intercept
    return _fitted(twin, predictor, **attributes)


def _as_dense(model: Model) -> tuple[Any, Any]:
    return np.ascontiguousarray(dense(model.support_vectors)), np.ascontiguousarray(model.dual_coef)


def _as_sparse(model: Model) -> tuple[Any, Any]:
    """Its compiled code wants 32-bit indices, and reads the coefficients' entries as if they were dense."""
    vectors = sp.csr_matrix(model.support_vectors)
    vectors.indices = vectors.indices.astype(np.int32)
    vectors.indptr = vectors.indptr.astype(np.int32)
    dual_coef = sp.csr_matrix(np.ones(model.dual_coef.shape))
    dual_coef.data[:] = model.dual_coef.ravel()
    return vectors, dual_coef


def patch_sklearn() -> None:
    """Make the names in `sklearn.svm` ours, for code that you cannot edit. Call it before that code is imported.

    skl2onnx, if it is installed, is taught to convert our estimators.

    >>> patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is dualsvm.SVC
    True
    >>> unpatch_sklearn()
    """
    with contextlib.suppress(ImportError):
        _teach_skl2onnx()  # First, so that it imports the originals.
    vars(svm).update({name: getattr(dualsvm, name) for name in ORIGINALS if hasattr(dualsvm, name)})


def unpatch_sklearn() -> None:
    """Put scikit-learn's own names back. A module that has already imported ours keeps them.

    >>> unpatch_sklearn()
    >>> svm.SVC is dualsvm.SVC
    False
    """
    vars(svm).update(ORIGINALS)


def _calibrated_twin(model: Any) -> Any:
    """For skl2onnx, which needs no decision values. A soft vote of one estimator gives its most probable class."""
    plain = copy.copy(model)
    plain.model_ = dataclasses.replace(model.model_, calibration=None)
    twin = to_sklearn(plain)
    vars(twin).update(probability=True, _effective_probability=True, _probA=model.probA_, _probB=model.probB_)
    if not model.model_.predicts_most_probable:
        return twin
    vote = VotingClassifier([("svm", twin)], voting="soft", flatten_transform=False)
    vars(vote).update(estimators_=[twin], classes_=twin.classes_)
    return vote


def _teach_skl2onnx() -> None:
    """Where skl2onnx meets one of our estimators, it converts the twin from `to_sklearn`."""
    from skl2onnx import _parse, get_model_alias, update_registered_converter
    from skl2onnx.common._registration import get_converter, get_shape_calculator

    def parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        twin = _calibrated_twin(model) if len(getattr(model, "probA_", ())) else to_sklearn(model)
        scope.add_options(id(twin), scope.get_options(model, fail=False))
        return _parse._parse_sklearn(scope, twin, inputs, custom_parsers=custom_parsers)

    for name, original in ORIGINALS.items():
        if isinstance(original, type):
            alias = get_model_alias(original)
            converter = get_converter(alias)
            options = converter.get_allowed_options()
            update_registered_converter(
                getattr(dualsvm, name),
                f"Dualsvm{name}",
                get_shape_calculator(alias),
                converter._fct,
                parser=parse,
                options=options,
            )
