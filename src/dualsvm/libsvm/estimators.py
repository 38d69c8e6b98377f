"""LIBSVM's model files as our estimators, and the reverse."""

import dataclasses
import os
from typing import Any

import numpy as np

import dualsvm
from dualsvm.estimators.storage import as_predictor, is_estimator, without_search
from dualsvm.kernels.formulas import Kernel
from dualsvm.libsvm.model import KERNEL_TYPES, TYPES, LibsvmModel, read_model, write_model
from dualsvm.model.model import LinearModel, Optimality
from dualsvm.rows import Index, Matrix

CLASSES = dict(zip(TYPES, ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR")))


def read_libsvm_model(
    path: str | os.PathLike[str], *, n_features: int | None = None, first_index: int | None = None
) -> Any:
    """Return a LIBSVM model file as a fitted `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR`.

    The file does not say how wide the rows were, so `n_features` is by default the least that its vectors need.
    `first_index` is as in `read_libsvm_data`. Nor does it hold C, nu or epsilon, and `optimality_` is NaN.

    >>> import tempfile
    >>> from dualsvm import SVC
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_libsvm_model(SVC(gamma=0.5).fit([[0], [1], [3], [4]], [7, 7, 9, 9]), f"{folder}/sizes.model")
    ...     model = read_libsvm_model(f"{folder}/sizes.model")
    >>> model, model.predict([[5]])
    (SVC(gamma=0.5), array([9]))
    """
    saved = read_model(path, first_index)
    if saved.labels is not None and len(saved.labels) < 2:
        raise ValueError(f"{path} was trained on one class, and always answers {saved.labels[0]}. An SVC needs two.")
    model = saved.model if saved.labels is None else saved.model.reordered(saved.labels.argsort())
    precomputed = model.kernel == "precomputed"
    least = int(model.support.max(initial=0)) + 1 if precomputed else model.support_vectors.shape[1]
    width = least if n_features is None else int(n_features)
    if width < least:
        raise ValueError(f"{path} uses {least} features, so n_features cannot be {n_features}.")
    parameters = {"kernel": model.kernel}
    if not precomputed:
        model.support_vectors.resize((len(model.support), width))
        parameters = {"kernel": model.kernel.name, **vars(model.kernel)}
    estimator = getattr(dualsvm, CLASSES[saved.svm_type])(**parameters)
    estimator.model_ = model
    estimator.n_features_in_ = width
    estimator.optimality_ = Optimality(np.nan, np.nan, False)
    if saved.labels is not None:
        estimator.classes_ = np.sort(saved.labels)
        estimator.probability = model.calibration is not None
    return estimator


def write_libsvm_model(model: Any, path: str | os.PathLike[str], *, first_index: int = 1) -> None:
    """Write a fitted estimator as a LIBSVM model file, in which column 0 has the index `first_index`.

    A model that the format cannot hold raises ValueError with the reason.

    >>> import pathlib, tempfile
    >>> from dualsvm import SVC
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_libsvm_model(SVC(gamma=0.5).fit([[0], [4]], [7, 9]), path := pathlib.Path(folder, "sizes.model"))
    ...     path.read_text().splitlines()[:3]
    ['svm_type c_svc', 'kernel_type rbf', 'gamma 0.5']
    """
    model = without_search(model)
    if not is_estimator(model):
        raise TypeError(
            f"A LIBSVM model file holds one of dualsvm's estimators, with no scaling or cleaning, not a"
            f" {type(model).__name__}. The model is the first argument, and the path the second."
        )
    if callable(getattr(model, "kernel", None)) and not isinstance(model.kernel, Kernel):
        raise ValueError(f"LIBSVM has only these kernels: {', '.join(KERNEL_TYPES)}. The model's is a function.")
    predictor = as_predictor(model)
    machines = predictor.model
    if predictor.steps:
        raise ValueError("A LIBSVM model file cannot hold the map that this model puts its rows through. Use to_onnx.")
    if predictor.break_ties and not machines.predicts_most_probable:
        raise ValueError("LIBSVM gives a tied vote to the first class, so it cannot hold break_ties=True.")
    if predictor.task == "regression" and len(machines.intercept) > 1:
        raise ValueError("A LIBSVM model file holds one target. Fit a model for each, or use to_onnx.")
    if isinstance(machines, LinearModel) and machines.has_softmax:
        raise ValueError("LIBSVM cannot hold a LinearSVC's probabilities. Fit without them, or use to_onnx.")
    labels = None
    if predictor.task == "classification":
        labels = _whole_labels(model.classes_)
        if machines.order is None:
            # LIBSVM gives f = 0 to the class that it lists later. Unless pairs vote, we give it to the lower.
            by_pairs = len(labels) > 2 and not isinstance(machines, LinearModel)
            order = np.arange(len(labels))
            machines = dataclasses.replace(machines, order=order if by_pairs else order[::-1])
    svm_types = {name: svm_type for svm_type, name in CLASSES.items()}
    svm_type = svm_types.get(type(model).__name__, "epsilon_svr" if labels is None else "c_svc")
    write_model(path, LibsvmModel(svm_type, machines, labels), predictor.n_features_in_, first_index)


def _whole_labels(classes: Matrix) -> Index:
    for label in classes.tolist():
        if not isinstance(label, int | float) or label % 1 or not -(2**31) <= label < 2**31:
            raise ValueError(f"LIBSVM's labels are whole numbers of 32 bits, and {label!r} is not. Encode the labels.")
    return classes.astype(np.intp)
