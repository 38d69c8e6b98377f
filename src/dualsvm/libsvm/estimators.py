"""LIBSVM's model files as our estimators, and the reverse."""

import dataclasses
import os
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.estimators.storage import estimator_class, is_estimator
from dualsvm.kernels.formulas import Linear
from dualsvm.libsvm.model import TYPES, LibsvmModel, read_model, write_model
from dualsvm.model.model import Model, Optimality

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
    precomputed, count = model.kernel == "precomputed", len(model.support)
    least = int(model.support.max(initial=0)) + 1 if precomputed else model.support_vectors.shape[1]
    width = least if n_features is None else int(n_features)
    if width < least:
        raise ValueError(f"{path} uses {least} features, so n_features cannot be {n_features}.")
    parameters = {"kernel": model.kernel}
    if not precomputed:
        model.support_vectors.resize((count, width))
        parameters = {"kernel": model.kernel.name, **vars(model.kernel)}
    estimator = estimator_class(CLASSES[saved.svm_type])(**parameters)
    estimator.model_, estimator.n_features_in_ = model, width
    estimator.optimality_ = Optimality(np.nan, np.nan, False)
    if saved.labels is not None:
        estimator.classes_, estimator.probability = np.sort(saved.labels), model.calibration is not None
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
    from sklearn.utils.validation import check_is_fitted

    estimator = getattr(model, "best_estimator_", model)
    if not is_estimator(estimator):
        raise TypeError(
            f"A LIBSVM model file holds one of dualsvm's estimators, with no scaling or cleaning, not a"
            f" {type(estimator).__name__}. The model is the first argument, and the path the second."
        )
    check_is_fitted(estimator)
    machines = estimator.model_ if hasattr(estimator, "model_") else _from_weights(estimator)
    svm_type = {name: svm_type for svm_type, name in CLASSES.items()}.get(type(estimator).__name__)
    if not hasattr(estimator, "classes_"):
        return write_model(path, LibsvmModel(svm_type or "epsilon_svr", machines), first_index)
    classes, k = estimator.classes_, len(estimator.classes_)
    for label in classes.tolist():
        if not isinstance(label, int | float) or label % 1 or not -(2**31) <= label < 2**31:
            raise ValueError(f"LIBSVM's labels are whole numbers of 32 bits, and {label!r} is not. Encode the labels.")
    if k > 2 and getattr(estimator, "break_ties", False) and machines.calibration is None:
        raise ValueError("LIBSVM gives a tied vote to the first class, so it cannot hold break_ties=True.")
    # With the second of two classes listed first, a value of exactly 0 gets the same label there as here.
    if machines.order is None:
        machines = dataclasses.replace(machines, order=np.array([1, 0]) if k == 2 else np.arange(k))
    saved = LibsvmModel(svm_type or "c_svc", machines, classes.astype(np.intp))
    write_model(path, saved, first_index)


def _from_weights(estimator: Any) -> Model:
    """A linear estimator as a kernel model whose vectors are its weights."""
    w = sp.csr_array(estimator.coef_.reshape(-1, estimator.n_features_in_), dtype=np.float64)
    k, b = w.shape[0], np.zeros(w.shape[0]) + estimator.intercept_
    model = Model(Linear(), np.arange(k), w, np.ones(k, np.intp), np.ones((1, 1)), b)
    if k == 1:
        return dataclasses.replace(model, n_support=np.array([0, 1])) if hasattr(estimator, "classes_") else model
    # The class with the highest score is the one that wins each of its pairs, by w_i - w_j.
    i, j = np.triu_indices(k, 1)
    signs = np.where(np.arange(k - 1)[:, None] >= np.arange(k), 1.0, -1.0)
    return dataclasses.replace(model, dual_coef=signs, intercept=b[i] - b[j])
