"""A model in the one form that LIBSVM's code reads, in its own programs and inside scikit-learn."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from dualsvm.kernels.formulas import RBF, Gaussian, Linear, Polynomial, Sigmoid
from dualsvm.model import pairs
from dualsvm.model.model import Model
from dualsvm.model.numpy_gram import central_row, shift, squared_norms
from dualsvm.model.predictor import LinearModel

KERNELS: dict[str, Any] = {"linear": Linear, "polynomial": Polynomial, "rbf": RBF, "sigmoid": Sigmoid}
NEGLIGIBLE = 1e-8  # An error in f. The margin is 1, and `tol` a thousandth of that.


def has_kernel(model: Model) -> bool:
    return model.kernel == "precomputed" or type(model.kernel) in (*KERNELS.values(), Gaussian)


def libsvm_form(model: Model, width: int) -> Model:
    """The same machines with one of `KERNELS`, and with `dual_coef` laid out by pairs. Rows have this width."""
    if isinstance(model, LinearModel):
        return _weights_as_vectors(model, width)
    if type(model.kernel) is Gaussian:
        model = dataclasses.replace(model, kernel=RBF(model.kernel.gamma))
    if isinstance(model.kernel, Linear):
        model = _without_cancellation(model)
    by_machine = len(model.n_support) > 2 and len(model.dual_coef) == len(model.intercept)
    return _repeated_by_class(model) if by_machine else model


def _without_cancellation(model: Model) -> Model:
    """LIBSVM sums a linear kernel's terms as they come. If the coefficients add up to 0, the vectors may be moved."""
    if not model.support_vectors.size or model.coefficient_sums.any():
        return model
    centre = central_row(model.support_vectors)
    rounding = np.finfo(float).eps * squared_norms(centre)[0] * np.abs(model.dual_coef).sum(axis=1).max()
    if rounding < NEGLIGIBLE:
        return model
    return dataclasses.replace(model, support_vectors=shift(model.support_vectors, centre))


def _weights_as_vectors(model: LinearModel, width: int) -> Model:
    w, columns = model.w
    vectors = w.T.tocsr() if sp.issparse(w) else w.T
    if columns is not None:
        vectors = sp.csr_array(vectors)
        vectors = sp.csr_array((vectors.data, columns[vectors.indices], vectors.indptr), (vectors.shape[0], width))
    k = len(model.n_support)
    first, second = pairs.pair_classes(max(2, k))
    intercept = model.intercept
    if model.one_vs_rest:  # The class with the highest score is the one that wins each of its pairs, by w_i - w_j.
        n_support = np.ones(k, np.intp)
        dual_coef = np.where(pairs.is_second(k), -1.0, 1.0).T
        intercept = intercept[first] - intercept[second]
    elif k == 1:
        n_support = np.array([len(intercept)])
        dual_coef = np.eye(len(intercept))
    else:  # Each pair's weights are a vector of its first class.
        n_support = np.bincount(first, minlength=k)
        dual_coef = 1.0 * (np.arange(k - 1)[:, None] == pairs.coefficient_row(first, second))
    support = np.arange(vectors.shape[0])
    return Model(Linear(), support, vectors, n_support, dual_coef, intercept, model.calibration, model.order)


def _repeated_by_class(model: Model) -> Model:
    """Where every machine uses every vector, each class gets a copy of them all, for the pairs that it is first in."""
    k = len(model.n_support)
    count = len(model.support)
    first, second = pairs.pair_classes(k)
    blocks = np.zeros((k - 1, k - 1, count))
    blocks[pairs.coefficient_row(first, second), first] = model.dual_coef
    used = np.tile(np.arange(count), k - 1)
    return dataclasses.replace(
        model,
        support=model.support[used],
        support_vectors=model.vectors_at(used),
        n_support=np.append(np.full(k - 1, count), 0),
        dual_coef=blocks.reshape(k - 1, -1),
    )
